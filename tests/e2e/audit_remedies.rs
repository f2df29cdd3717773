//! Each of `audit`'s remedies suits its workload, and ends the finding when it is followed.

use crate::audit::findings;
use crate::outages::{expose, single};
use crate::prelude::*;

const KEEP_OFF: &str = "keep it off the nodes that can be reclaimed";

fn audit(scene: &Scene) -> Value {
    let mut audit = scene.command(&format!("audit {} -o json", scene.node));
    audit.env("KUBECONFIG", testbed().join("admin.kubeconfig")).run().with_status(0).json()
}

#[track_caller]
fn remedy(report: &Value, name: &str) -> String {
    let workload = report["workloads"].as_array().unwrap().iter().find(|it| it["name"] == name);
    text(&workload.unwrap_or_else(|| panic!("no {name} in {report:#}"))["findings"][0]["remedy"])
}

#[test]
fn a_second_replica_is_advised_only_where_two_may_run_and_there_is_none() {
    let scene = Scene::new();
    let declining = |name| scene.pod(name).annotated("last-call/replace", "false");
    let no_surge = json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    let recreate = single(&scene, scene.pod("recreate"));
    App::deploy(&scene, scene.pod("no-surge"), no_surge, 0).exposed(&json!({}));
    App::deploy(&scene, scene.pod("disk").claim("data"), json!({}), 0).exposed(&json!({}));
    scene.pod("db").owned_by("StatefulSet").start();
    expose(&scene, "db", &json!({"clusterIP": "None"}));
    let [alone, limping] = ["alone", "limping"]
        .map(|name| App::deploy(&scene, declining(name), json!({}), 0).exposed(&json!({})));
    api::patch(&limping.path(), &json!({"spec": {"replicas": 2}}));
    let pending = limping.unscheduled();

    let report = audit(&scene);

    for name in ["recreate", "no-surge", "disk", "db"] {
        assert!(remedy(&report, name).starts_with(KEEP_OFF), "{report:#}");
    }
    assert_has(&remedy(&report, "alone"), &["run a second replica, on another node"]);
    assert_has(&remedy(&report, "limping"), &["get its other replica Ready", &pending.name]);

    api::patch(&alone.path(), &json!({"spec": {"replicas": 2}}));
    api::delete(&recreate.pods[0].path(), 0);
    for app in [alone, limping, recreate] {
        app.start_one_elsewhere();
    }
    assert_eq!(
        findings(&audit(&scene)),
        ["StatefulSet/db: outage", "Deployment/disk: outage", "Deployment/no-surge: outage"]
    );
}

#[test]
fn the_spread_that_is_advised_makes_the_real_scheduler_part_the_replicas() {
    let scene = Scene::new();
    let (other, _kubelet) = scene.add_to_pool("other");
    let room = json!({"pods": "10"});
    for node in [&scene.node, &other] {
        api::patch(&format!("/api/v1/nodes/{node}"), &json!({"metadata": {"labels": {"stage": scene.name}}}));
        api::patch(
            &format!("/api/v1/nodes/{node}/status"),
            &json!({"status": {"capacity": room, "allocatable": room}}),
        );
    }
    let draft = scene.pod("pair").set(&["spec", "nodeSelector", "stage"], &*scene.name);
    let pair = App::deploy(&scene, draft, json!({"replicas": 2, "strategy": {"type": "Recreate"}}), 0)
        .exposed(&json!({}));
    let advice = remedy(&audit(&scene), "pair");
    let field =
        |name: &str| advice.split_once(&format!("{name}: ")).unwrap().1.split([',', ' ']).next().unwrap();

    let constraint = json!({
        "topologyKey": field("topologyKey"), "maxSkew": field("maxSkew").parse::<u32>().unwrap(),
        "whenUnsatisfiable": field("whenUnsatisfiable"), "labelSelector": api::get(&pair.path())["spec"]["selector"],
    });
    assert_has(&advice, &["its own selector as the labelSelector"]);
    let spec = json!({"schedulerName": "default-scheduler", "topologySpreadConstraints": [constraint]});
    api::patch(&pair.path(), &json!({"spec": {"template": {"spec": spec}}}));

    wait_until("the rollout", || {
        pair.deleted() == 2
            && pair.all().iter().filter(|pod| api::condition(pod, "Ready")["status"] == "True").count() == 2
            && pair.pods.iter().all(Pod::is_gone)
    });
    assert!(findings(&audit(&scene)).is_empty());
}

#[test]
fn work_that_runs_to_completion_gets_a_remedy_that_its_user_can_apply() {
    let scene = Scene::new();
    let jobs = format!("/apis/batch/v1/namespaces/{}/jobs", scene.name);
    scene.pod("build").owned_from("tekton.dev", "TaskRun").that_can_complete().start();
    scene.pod("plain").that_can_complete().deploy("Job", json!({}));
    scene.pod("retrying").set(&["spec", "restartPolicy"], "OnFailure").deploy("Job", json!({}));
    scene.pod("made").that_can_complete().deploy("Job", json!({}));
    let owner = json!({"apiVersion": "test.example/v0", "kind": "Backup", "name": "nightly", "uid": "1", "controller": true});
    api::patch(&format!("{jobs}/made"), &json!({"metadata": {"ownerReferences": [owner]}}));
    let [_, retrying, _] = ["plain", "retrying", "made"].map(|name| scene.deployed(name, 1).remove(0));

    let report = audit(&scene);

    let expected = [
        "TaskRun/build: work-lost",
        "Backup/nightly: job-charged",
        "Job/plain: job-charged",
        "Job/retrying: job-charged",
    ];
    assert_eq!(findings(&report), expected);
    assert!(["build", "nightly"].iter().all(|name| remedy(&report, name).starts_with(KEEP_OFF)));
    assert!(!remedy(&report, "plain").contains("restartPolicy"));
    assert_has(&remedy(&report, "retrying"), &["restartPolicy: Never", "action: Ignore", "DisruptionTarget"]);

    api::call(
        &api::ADMIN,
        reqwest::Method::DELETE,
        &format!("{jobs}/retrying"),
        &json!({"propagationPolicy": "Background"}),
    );
    wait_until("the old Job to go", || {
        retrying.is_gone() && api::find(&format!("{jobs}/retrying")).is_none()
    });
    let ignore = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    scene.pod("retrying").that_can_complete().deploy("Job", json!({"podFailurePolicy": ignore}));
    scene.deployed("retrying", 1);
    assert_eq!(findings(&audit(&scene)), expected[..3]);
}

#[test]
fn a_pod_that_tolerates_the_cordon_and_the_taint_is_named_and_a_daemon_is_not() {
    let scene = Scene::new();
    let tolerating =
        |name, toleration: Value| scene.pod(name).set(&["spec", "tolerations"], json!([toleration]));
    tolerating("all", json!({"operator": "Exists"})).start();
    tolerating("no-schedule", json!({"operator": "Exists", "effect": "NoSchedule"})).start();
    tolerating("daemon", json!({"operator": "Exists"})).owned_by("DaemonSet").start();
    tolerating("cordon", json!({"operator": "Exists", "key": "node.kubernetes.io/unschedulable"})).start();
    tolerating("no-execute", json!({"operator": "Exists", "effect": "NoExecute"})).start();
    tolerating("mended", json!({"operator": "Exists", "key": "CriticalAddonsOnly"})).start();

    assert_eq!(
        findings(&audit(&scene)),
        ["ReplicaSet/all: ignores-cordon", "ReplicaSet/no-schedule: ignores-cordon"]
    );
}

#[test]
fn a_default_grace_that_is_cut_is_no_finding_and_the_advised_grace_and_budget_fit() {
    let scene = Scene::new();
    let mut sleeper = scene.pod("sleeper");
    sleeper.object["spec"]["containers"][0]["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["sleep", "29"]}}});
    let (sleeper, slow) = (sleeper.start(), scene.pod("slow").grace(90).start());
    scene.pod("plain").start();
    App::deploy(&scene, scene.pod("strict"), json!({"replicas": 2}), 1);
    let budget = scene.add_budget("strict", "strict", json!({"minAvailable": 2}));
    wait_until("the budget's status", || api::get(&budget)["status"]["currentHealthy"] == 2);
    let report = audit(&scene);
    assert_eq!(
        findings(&report),
        [
            "Deployment/strict: budget-overridden",
            "ReplicaSet/slow: grace-cut",
            "ReplicaSet/sleeper: grace-cut"
        ]
    );
    assert_has(&remedy(&report, "strict"), &["maxUnavailable: 1"]);
    let advised =
        remedy(&report, "slow").split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());

    for pod in [sleeper, slow] {
        api::delete(&pod.path(), 0);
    }
    scene.pod("mended").grace(advised.unwrap()).start();
    api::patch(&budget, &json!({"spec": {"minAvailable": null, "maxUnavailable": 1}}));
    wait_until("the budget's status", || api::get(&budget)["status"]["disruptionsAllowed"] == 1);

    assert!(findings(&audit(&scene)).is_empty());
}
