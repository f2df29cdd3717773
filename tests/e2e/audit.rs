//! `last-call audit`

use crate::outages::expose;
use crate::prelude::*;
use crate::status::wait_for_reason;
use crate::support::kubelet;

/// Each workload as `KIND/NAME: FINDING...`, in the order of the report.
pub fn findings(audit: &Value) -> Vec<String> {
    let line = |workload: &Value| {
        let kinds: Vec<_> =
            workload["findings"].as_array().unwrap().iter().map(|harm| text(&harm["kind"])).collect();
        format!("{}/{}: {}", text(&workload["kind"]), text(&workload["name"]), kinds.join(" "))
    };
    audit["workloads"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn each_fault_is_found_by_workload_with_the_worst_first_and_sound_workloads_are_not() {
    let scene = Scene::new();
    scene.bind("cluster-admin");
    let (other, _kubelet) = scene.add_to_pool("other");
    let pod = |name| scene.pod(name).grace(5);
    for (name, replicas) in [("solo", 1), ("crowd", 2), ("rolling", 3)] {
        let strategy = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        pod(name).deploy("Deployment", json!({"replicas": replicas, "strategy": strategy}));
        scene.deployed(name, replicas);
        expose(&scene, name, &json!({"clusterIP": "None"}));
    }
    scene.budget("rolling", "rolling", 2);
    pod("replaced").annotated("last-call/removal", "replace").deploy("Deployment", json!({}));
    App::deploy(&scene, pod("served"), json!({"replicas": 2}), 0).exposed(&json!({}));
    App::deploy(&scene, pod("single"), json!({"strategy": {"type": "Recreate"}}), 0).exposed(&json!({}));
    App::deploy(&scene, pod("worker"), json!({}), 0);
    let ignore = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    pod("charged").that_can_complete().deploy("Job", json!({}));
    pod("spared").that_can_complete().deploy("Job", json!({"podFailurePolicy": ignore}));
    for name in ["replaced", "charged", "spared"] {
        scene.deployed(name, 1);
    }
    pod("bare").bare().start();
    for (name, grace) in [("spread", 5), ("strict", 5), ("slow", 90), ("typo", 5)] {
        for node in [&scene.node, &other] {
            let tier = if name == "typo" { "\x1b[2J" } else { "regular" };
            let draft = pod(name).grace(grace).annotated("last-call/tier", tier).on(node);
            draft.set(&["metadata", "name"], format!("{name}-{node}")).start();
        }
    }
    scene.add_budget("strict", "strict", json!({"minAvailable": 2}));
    let audit = |words: &str| scene.command(&format!("audit {} {other} {words}", scene.node)).run();

    let report = audit("--strict --chunk-size 7 -o json").with_status(3).json();

    let expected = [
        "Deployment/crowd: outage",
        "Deployment/single: outage",
        "Deployment/solo: outage",
        "Pod/bare: pod-lost",
        "ReplicaSet/strict: budget-overridden",
        "Job/charged: job-charged",
        "Deployment/rolling: budget-at-risk",
        "ReplicaSet/slow: grace-cut",
        "ReplicaSet/typo: setting-ignored",
    ];
    assert_eq!(findings(&report), expected);
    assert_eq!(report["workloads"][7]["findings"][0]["nodes"], json!([scene.node, other]));
    let calls = scene.calls();
    for resource in ["pods", "poddisruptionbudgets", "jobs", "services", "replicasets", "deployments"] {
        let lists = calls.of("list", resource);
        assert!(lists.iter().all(|list| list.uri.contains("limit=7")));
        assert_eq!(lists.iter().filter(|list| !list.uri.contains("continue=")).count(), 1);
    }
    assert!(calls.writes().is_empty());

    let words = audit("").with_status(0).stdout;
    assert_has(&words, &["only 27s of its 90s", "Ready within 11s", "remedy", "would hurt 9", "Recreate"]);
    assert_has(
        &words,
        &["a replacement is Ready within 22s", "/served (Deployment)", "the defaults are assumed"],
    );
    assert!(words.lines().all(|line| line.chars().count() <= 80) && !words.contains('\x1b'), "{words}");
    let later =
        findings(&audit("--deadline 2m --replace-selector app=solo -o json").with_status(0).json()).join(" ");
    assert!(!later.contains("slow") && !later.contains("solo"), "{later}");
}

#[test]
fn a_namespace_narrows_the_report_and_one_with_no_pods_is_an_error() {
    let scene = Scene::new();
    scene.bind("cluster-admin");
    scene.pod("task").grace(5).that_can_complete().start();
    scene.pod("dns").system().bare().start();
    let audit = |words: &str| scene.command(&format!("audit {} --strict {words}", scene.node)).run();

    assert_has(
        &audit(&format!("-n {}", scene.name)).with_status(0).stdout,
        &["1 pod on 1 node", "no workload"],
    );
    audit("-n kube-system").with_status(3);
    assert_has(&audit("-n typo").complaint(1), &["namespace typo has no pod"]);
}

#[test]
fn a_pod_that_is_replaced_first_is_no_finding_unless_two_budgets_select_it() {
    let scene = Scene::new();
    scene.bind("cluster-admin");
    App::serving(&scene, 1);
    App::deploy(&scene, scene.pod("twice").grace(5), json!({}), 0).exposed(&json!({}));
    for (name, app) in [("web", "web"), ("one", "twice"), ("other", "twice")] {
        scene.budget(name, app, 1);
    }

    let report =
        scene.command(&format!("audit {} --deadline 2m -o json", scene.node)).run().with_status(0).json();

    assert_eq!(findings(&report), ["Deployment/twice: budget-overridden"]);
}

#[test]
fn it_goes_by_each_agents_settings_window_and_rights_unless_flags_say_otherwise() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    App::serving(&scene, 1);
    scene.pod("slow").grace(60).start();
    let audit = |words: &str| {
        let mut audit = scene.command(&format!("audit {} -o json {words}", scene.node));
        audit.env("KUBECONFIG", testbed().join("admin.kubeconfig")).run().with_status(0).json()
    };
    let with_agent = |flags: &str, judge: &dyn Fn()| {
        let agent = scene.agent(&cloud, flags);
        wait_for_reason(&scene, "Armed");
        judge();
        agent.signal("TERM");
        agent.end().with_status(0);
    };
    assert_eq!(findings(&audit("")), ["ReplicaSet/slow: grace-cut"]);

    with_agent("--replace=false", &|| {
        let report = audit("");
        assert!(report["deadlineSeconds"] == 120 && report["remarks"] == json!([]), "{report}");
        assert_eq!(findings(&report), ["Deployment/web: outage"]);
        assert_has(&text(&report["workloads"][0]["findings"][0]["detail"]), &["its agent replaces no pod"]);
        assert_eq!(findings(&audit("--replace --deadline 30s")), ["ReplicaSet/slow: grace-cut"]);
    });
    with_agent("--exclude-selector app=slow", &|| assert!(findings(&audit("--deadline 30s")).is_empty()));
    scene.deny(&[("get", "deployments")]);
    with_agent("", &|| {
        assert_eq!(findings(&audit("")), ["Deployment/web: outage"]);
        assert_has(&audit("")["remarks"].to_string(), &["lacks the rights"]);
    });
}

#[test]
fn by_a_label_takes_its_nodes_away_together() {
    let scene = Scene::new();
    scene.bind("cluster-admin");
    let nodes = [("a1", "a"), ("a2", "a"), ("b1", "b")].map(|(name, zone)| {
        let node = scene.add_node(name);
        api::patch(&format!("/api/v1/nodes/{node}"), &json!({"metadata": {"labels": {"zone": zone}}}));
        node
    });
    for (app, on) in [("narrow", [0, 1]), ("wide", [0, 2]), ("guarded", [0, 1])] {
        for nth in on {
            kubelet::run(
                &scene.pod(app).set(&["metadata", "name"], format!("{app}-{nth}")).on(&nodes[nth]).create(),
            );
        }
        expose(&scene, app, &json!({"clusterIP": "None"}));
    }
    let budget = scene.add_budget("guarded", "guarded", json!({"minAvailable": 1}));
    wait_until("the budget's status", || api::get(&budget)["status"]["disruptionsAllowed"] == 1);
    let rolling = App::deploy(&scene, scene.pod("rolling"), json!({}), 0).exposed(&json!({}));
    api::patch(&rolling.path(), &json!({"spec": {"replicas": 2}}));
    kubelet::run(&rolling.place(&nodes[0]));
    scene.edit_node(&json!({"metadata": {"labels": {"zone": "a"}}}));
    let audit = |words: &str| {
        scene.command(&format!("audit {} {} -o json {words}", scene.node, nodes.join(" "))).run()
    };

    let (alone, together) = (audit("").with_status(0).json(), audit("--by zone").with_status(0).json());

    assert!(findings(&alone).is_empty() && alone["replaced"] == json!([]), "{alone}");
    assert_eq!(findings(&together), ["ReplicaSet/narrow: outage", "ReplicaSet/guarded: budget-at-risk"]);
    let outage = &together["workloads"][0]["findings"][0];
    assert!(
        outage["nodes"] == json!(nodes[..2]) && text(&outage["remedy"]).contains("topologyKey: zone"),
        "{outage}"
    );
    assert_eq!(
        json!([together["replaced"][0]["name"], together["replaced"][0]["readyWithinSeconds"]]),
        json!(["rolling", 22])
    );
    assert_has(&audit("--by zome").complaint(1), &["no node has the label zome"]);
    assert_has(&audit("--by zone=a").complaint(2), &["with no value"]);
}
