//! `kubectl get interruptions`

use reqwest::Method;

use crate::chart::token_of;
use crate::check::answer;
use crate::outages::single;
use crate::prelude::*;
use crate::support::history::{self, INTERRUPTIONS};
use crate::support::release::{Release, helm};

fn is_history(request: &Request) -> bool {
    request.path().starts_with(INTERRUPTIONS)
}

/// Each workload as `NAME PODS`.
fn workloads(interruption: &Value) -> Vec<String> {
    let all = interruption["status"]["workloads"].as_array().unwrap().iter();
    all.map(|it| format!("{} {}", text(&it["name"]), it["pods"])).collect()
}

#[test]
fn it_outlives_the_node_and_says_what_happened_to_each_workload() {
    let (_kept, scene, cloud) = (history::keep(), Scene::new(), Cloud::start("aws"));
    let labels =
        json!({"node.kubernetes.io/instance-type": "m7g.large", "topology.kubernetes.io/zone": "eu-west-1a"});
    scene.edit_node(
        &json!({"metadata": {"labels": labels}, "spec": {"providerID": "aws:///eu-west-1a/i-07"}}),
    );
    let web = App::serving(&scene, 1);
    single(&scene, scene.pod("zoo"));
    let _agent = scene.agent(&cloud, "");

    let deadline = cloud.preempt(120.0);
    web.start_one_elsewhere();

    let stored = history::ended(&scene.node, "drained");
    api::delete(&scene.node_path(), 0);
    let (spec, status) = (&stored["spec"], &stored["status"]);
    assert_eq!(
        json!([spec["providerID"], spec["instanceType"], spec["zone"], spec["source"]]),
        json!(["aws:///eu-west-1a/i-07", "m7g.large", "eu-west-1a", "aws/spot"])
    );
    assert_within("the deadline", seconds(&spec["deadline"]) - deadline, -1.5..1.5);
    assert!(
        seconds(&spec["noticedAt"]) <= seconds(&status["startedAt"])
            && seconds(&status["startedAt"]) < seconds(&status["endedAt"])
    );
    let expected = json!([
        {"namespace": scene.name, "kind": "Deployment", "name": "zoo", "pods": 1, "outage": true},
        {"namespace": scene.name, "kind": "Deployment", "name": "web", "pods": 1, "replaced": 1},
    ]);
    assert_eq!(status["workloads"], expected);
    let table = tool("kubectl", &["get", "interruptions", "-l", &format!("last-call/node={}", scene.node)]);
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["NAME", "NODE", "CAUSE", "OUTCOME", "PODS", "KILLED", "OUTAGES", "AGE"]);
    assert_eq!(rows[1][1..7], [&scene.node, "preemption", "drained", "2", "0", "1"]);
}

#[test]
fn it_has_no_outcome_while_the_agent_is_dead_and_a_restart_completes_the_same_one() {
    let (_kept, scene, cloud) = (history::keep(), Scene::new(), Cloud::start("aws"));
    let (quick, slow) = (scene.pod("quick").start(), scene.pod("slow").grace(90).never_stops().start());
    let agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    let begun = wait_for("the Interruption", || history::of(&scene.node).pop());
    wait_until("the drain", || quick.is_gone() && slow.is_deleted() && scene.record()["drain"].is_object());
    drop(agent);
    assert!(begun["status"]["outcome"].is_null() && begun["status"]["killed"].is_null(), "{begun}");
    assert_eq!(workloads(&begun), ["quick 1", "slow 1"]);

    let agent = scene.agent(&cloud, "");
    api::delete(&slow.path(), 0);
    let ended = history::ended(&scene.node, "drained");
    // As the shutdown that follows a preemption does, this notice finds nothing left to drain.
    agent.signal("USR1");
    agent.nth_result(1);
    agent.signal("TERM");
    agent.end();

    assert_eq!(workloads(&ended), ["quick 1", "slow 1"]);
    assert_eq!(history::of(&scene.node), [ended]);
}

#[test]
fn a_notice_that_is_withdrawn_is_called_off_even_if_it_was_pruned_and_the_next_gets_its_own() {
    let (_kept, scene, cloud) = (history::keep(), Scene::new(), Cloud::start("aws"));
    let web = App::serving(&scene, 1);
    let _agent = scene.agent(&cloud, "");
    cloud.preempt(600.0);
    web.wait_until_detached(1);

    let begun = wait_for("the Interruption", || history::of(&scene.node).pop());
    api::delete(&format!("{INTERRUPTIONS}/{}", text(&begun["metadata"]["name"])), 0);
    cloud.withdraw();
    history::ended(&scene.node, "called-off");
    web.wait_until_put_back();
    cloud.preempt(15.0);

    history::ended(&scene.node, "drained");
    assert_eq!(history::of(&scene.node).len(), 2);
}

#[test]
fn without_the_crd_or_the_right_or_an_answer_the_drain_is_the_same_and_check_says_so_once() {
    let _kept = history::keep();
    for (fault, why) in
        [(Fault::Status(404), "lacks the CRD"), (Fault::None, "may not create"), (Fault::Stall, "unknown")]
    {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
        let web = scene.pod("web").start();
        if why == "may not create" {
            scene.deny(&[("create", "interruptions"), ("list", "interruptions")]);
        }
        let proxy = scene.proxy();
        proxy.only(is_history, fault);
        let agent = scene.agent(&cloud, "");

        cloud.preempt(600.0);

        assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
        assert!(
            history::of(&scene.node).is_empty() && !agent.log().contains("Interruption"),
            "{}",
            agent.log()
        );
        let checked = scene.command(&format!("check {}", cloud.flags())).run().with_status(0).stdout;
        assert_has(&answer(&checked, "history:"), &["warn", why]);
        assert_eq!(checked.lines().filter(|line| line.contains("history")).count(), 1, "{checked}");
    }
}

#[test]
fn off_a_dry_run_and_a_drain_by_hand_leave_none_and_a_bad_value_shows_the_form() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    cloud.preempt(120.0);
    for flags in ["--dry-run=server", "--history off"] {
        scene.agent(&cloud, flags).result();
    }
    scene.command("drain --deadline 1m").run().with_status(0);

    assert!(scene.calls().0.iter().all(|call| call.resource != "interruptions"));
    for wrong in ["30", "0", "0d", "-1d", "month", "2y", "on"] {
        let complaint = scene.command(&format!("run --provider none --history={wrong}")).run().complaint(2);
        assert_has(&complaint, &["--history", "such as 30d", "off"]);
    }
}

#[test]
fn an_agent_deletes_any_nodes_that_are_older_than_its_history_and_no_younger_one() {
    let (_alone, scene, cloud) = (history::may_prune(), Scene::new(), Cloud::start("aws"));
    let gone = format!("{}-gone", scene.name);
    for nth in 0..250 {
        api::create(INTERRUPTIONS, &history::sample(&gone, nth));
    }
    let agent = scene.agent(&cloud, "");
    wait_until("a round", || !scene.calls().of("list", "interruptions").is_empty());
    drop(agent);
    assert_eq!(history::of(&gone).len(), 250);

    let _agent = scene.agent(&cloud, "--history 2s");

    wait_until("the pruning", || history::of(&gone).is_empty());
    assert!(scene.calls().of("list", "interruptions").iter().all(|call| call.uri.contains("limit=100")));
}

#[test]
fn the_crd_keeps_every_field_of_version_1_explains_it_and_bounds_the_size() {
    let scene = Scene::new();
    let mut sample = history::sample(&scene.node, 0);
    let path = format!("{INTERRUPTIONS}?dryRun=All&fieldValidation=Strict");

    let stored = api::create(&path, &sample);

    assert_eq!([&stored["spec"], &stored["status"]], [&sample["spec"], &sample["status"]]);
    let explained = wait_for("the schema", || {
        try_tool(
            "kubectl",
            &["explain", "interruptions.status.workloads", "--api-version=history.last-call/v1"],
        )
        .ok()
    });
    assert_has(&explained, &["budgetOverridden", "no Ready pod"]);
    sample["status"]["workloads"] = vec![sample["status"]["workloads"][0].clone(); 129].into();
    assert_eq!(api::call(&api::ADMIN, Method::POST, &path, &sample).0, 422);
}

#[test]
fn with_the_whole_chart_an_agent_writes_its_own_nodes_only_and_may_delete_any() {
    let (_kept, scene, cloud) = (history::keep(), Scene::real(), Cloud::start("aws"));
    let release = Release::install(&scene, &cloud, "");
    let token = token_of(&release.agent(None));
    let (own, other) = (history::sample(&scene.node, 0), history::sample(&scene.name, 0));
    let attempt = |method, path: &str, body: &Value| {
        api::call(&token, method, &format!("{INTERRUPTIONS}{path}?dryRun=All"), body).0
    };
    let mut forged = [own.clone(), own.clone(), own.clone()];
    forged[0]["metadata"]["finalizers"] = json!(["example.com/keep"]);
    forged[1]["metadata"]["labels"] = other["metadata"]["labels"].clone();
    forged[2]["metadata"]["name"] = other["metadata"]["name"].clone();

    wait_until("the policy", || attempt(Method::POST, "", &other) == 403);
    assert_eq!(attempt(Method::POST, "", &own), 201);
    assert_eq!(forged.map(|body| attempt(Method::POST, "", &body)), [403; 3]);
    let theirs = format!("/{}", text(&api::create(INTERRUPTIONS, &other)["metadata"]["name"]));
    for change in [json!({"status": {"killed": 0}}), json!({"spec": {"node": scene.node}})] {
        assert_eq!(attempt(Method::PATCH, &theirs, &change), 403, "{change}");
    }
    assert_eq!(attempt(Method::DELETE, &theirs, &Value::Null), 200);

    scene.pod("web").start();
    cloud.preempt(60.0);
    wait_until("its own", || {
        history::of(&scene.node).iter().any(|it| {
            it["status"]["outcome"] == "drained" && it["status"]["workloads"][0]["namespace"] == *scene.name
        })
    });
}

/// The cluster is shared, so this copy of the chart has a CRD of its own. Returns its folder and the CRD's group.
pub fn chart_of_its_own(scene: &Scene) -> (String, String) {
    let (chart, group) =
        (scene.folder.join("chart").display().to_string(), format!("{}.last-call", scene.name));
    tool("cp", &["-r", &repository("charts/last-call"), &chart]);
    tool("sed", &["-i", &format!("s/history.last-call/{group}/"), &format!("{chart}/files/crd.yaml")]);
    (chart, group)
}

#[test]
fn helm_brings_the_crd_on_an_upgrade_keeps_it_up_to_date_and_leaves_the_history_on_an_uninstall() {
    let scene = Scene::new();
    let (chart, group) = chart_of_its_own(&scene);
    let edit = |script: &str| tool("sed", &["-i", script, &format!("{chart}/files/crd.yaml")]);
    let (first, second) = (format!("{}-a", scene.name), format!("{}-b", scene.name));
    let install = |release: &str, values: &str| {
        helm(&format!("upgrade --install {release} {chart} -n {} --set nodeSelector.no=where,confine.enabled=false {values}", scene.name)).unwrap();
    };
    let uninstall = |release: &str| helm(&format!("uninstall {release} -n {}", scene.name)).unwrap();
    let crd = || {
        api::find(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/interruptions.{group}"))
    };
    let stored = format!("/apis/{group}/v1/interruptions");
    install(&first, "--set history=off");
    assert!(crd().is_none());

    install(&first, "--set history=null");
    wait_for("the CRD", || api::find(&stored));
    let mut sample = history::sample(&scene.node, 0);
    sample["apiVersion"] = format!("{group}/v1").into();
    api::create(&stored, &sample);
    edit("s/It outlives the Node/It is newer/");
    install(&first, "");
    assert_has(&crd().unwrap().to_string(), &["It is newer"]);

    install(&second, "");
    uninstall(&second);
    uninstall(&first);
    assert_eq!(api::list(&stored).len(), 1);
    edit("s/It is newer/It is the newest/");
    install(&first, "");
    assert_has(&crd().unwrap().to_string(), &["It is the newest"]);
    uninstall(&first);
}
