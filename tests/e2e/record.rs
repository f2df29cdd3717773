//! The node's record: resuming, restoring, and living beside other writers.

use crate::prelude::*;
use crate::support::pki::Identity;
use crate::support::process::launched_by;

/// An agent that finds itself in another boot, which began `uptime` seconds ago.
fn agent_after_reboot(scene: &Scene, cloud: &Cloud, uptime: u32) -> Process {
    let (id, uptime) =
        (scene.write("boot_id", "another-boot\n"), scene.write("uptime", format!("{uptime}.00 0.00\n")));
    let script = format!(
        r#"mount --bind {id} /proc/sys/kernel/random/boot_id; mount --bind {uptime} /proc/uptime; exec "$@""#
    );
    scene
        .aim(launched_by(
            &["unshare", "--mount", "sh", "-ec", &script, "sh"],
            &format!("run -o json {}", cloud.flags()),
        ))
        .start()
}

fn set_record(scene: &Scene, record: &str) {
    scene.edit_node(&json!({"metadata": {"annotations": {"last-call/state": record}}}));
}

/// The credential of this node's kubelet, and its user's name.
pub fn kubelet_credential(scene: &Scene) -> (String, String) {
    let user = format!("system:node:{}", scene.node);
    let subject = format!("/O=system:nodes/CN={user}");
    let identity =
        Identity::issue(&scene.folder.join("kubelet"), &subject, Some(&Identity::of_testbed("ca")));
    let entry = format!("client-certificate: {}, client-key: {}", identity.certificate(), identity.key());
    (scene.write("kubelet.kubeconfig", scene.kubeconfig_for(&entry)), user)
}

#[test]
fn a_killed_agent_resumes_with_the_first_deadline() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").never_stops().start();
    let dns = scene.pod("dns").system().start();
    let first = scene.agent(&cloud, "--window preemption=18s");
    cloud.preempt(18.0);
    wait_until("the delete", || web.is_deleted() && !scene.record()["drain"].is_null());
    let drain = scene.record()["drain"].clone();
    sleep(3.0);
    drop(first);

    let result = scene.agent(&cloud, "--window preemption=18s").result();

    assert_eq!((&result["startedAt"], &result["deadline"]), (&drain["start"], &drain["deadline"]));
    let calls = scene.calls();
    assert_within("the system tier's start", calls.mark(&dns).at - seconds(&drain["start"]), 9.99..11.5);
    assert_eq!(calls.to(&web).len(), 2);
    assert_eq!(
        calls
            .of("patch", "nodes")
            .iter()
            .filter(|call| call.code == 200 && call.body["spec"].get("unschedulable").is_some())
            .count(),
        1
    );
}

#[test]
fn marks_of_an_earlier_boot_are_undone_once_the_api_answers() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let found = scene.marks();
    let first = scene.agent(&cloud, "");
    cloud.schedule(&[azure_event("reboot", "Reboot", Some(now() + 11.0))]);
    scene.wait_until_drained();
    drop(first);
    let web = scene.pod("web").start();
    cloud.schedule(&[azure_event("reboot", "Reboot", None)]);
    sleep(seconds(&scene.record()["notices"][0]["deadline"]) + 1.0 - now());
    let proxy = scene.proxy();
    proxy.server.close();

    let agent = agent_after_reboot(&scene, &cloud, 0);
    agent.wait_for_log("source azure/scheduled-events is up");
    agent.wait_for_log("not armed");
    proxy.heal();

    agent.wait_for_log("node restored");
    cloud.wait_for_polls(AZURE_EVENTS, 1);
    assert!(!scene.is_cordoned() && web.is_untouched() && scene.record()["served"][0]["id"] == "reboot");
    cloud.withdraw();
    scene.wait_for_marks(&found);
}

#[test]
fn maintenance_that_has_started_is_over_only_just_after_a_boot() {
    for (uptime, drains) in [(60, false), (86400, true)] {
        let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
        let web = scene.pod("web").start();
        cloud.schedule(&[azure_event("failure", "Reboot", None)]);

        let agent = agent_after_reboot(&scene, &cloud, uptime);

        agent.wait_for_log(if drains { "drained in" } else { "action: report" });
        cloud.wait_for_polls(AZURE_EVENTS, 1);
        assert_eq!((web.is_deleted(), scene.is_cordoned()), (drains, drains));
    }
}

#[test]
fn someone_elses_marks_neither_prevent_a_drain_nor_are_undone() {
    let scene = Scene::new();
    let web = scene.pod("web").start();
    let taints = json!([{"key": "last-call/terminating", "value": "theirs", "effect": "NoSchedule"}]);
    let metadata =
        json!({"labels": {LOAD_BALANCER_LABEL: "karpenter"}, "annotations": {"example.com/going": "false"}});
    scene.edit_node(&json!({"metadata": metadata, "spec": {"unschedulable": true, "taints": taints}}));
    let found = scene.marks();

    scene.command("drain --deadline 60s --annotation example.com/going").run().with_status(0);
    assert!(web.is_gone() && scene.read_node()["metadata"]["annotations"]["example.com/going"] == "true");

    assert_has(&scene.command("restore").run().with_status(0).stdout, &["restored", "stays cordoned"]);
    assert_eq!(scene.marks(), found);
}

#[test]
fn restore_undoes_a_drain_and_its_dry_run_does_not() {
    let scene = Scene::new();
    let found = scene.marks();
    scene.command("drain --deadline 60s --taint example.com/going:soon:PreferNoSchedule --exclude-from-load-balancers=false").run().with_status(0);
    let (node, marked) = (scene.read_node(), scene.marks());
    assert_eq!(
        node["spec"]["taints"],
        json!([{"key": "example.com/going", "value": "soon", "effect": "PreferNoSchedule"}])
    );
    assert!(node["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null());

    for dry_run in ["client", "server"] {
        assert_has(
            &scene.command(&format!("restore --dry-run={dry_run}")).run().with_status(0).stdout,
            &["would lose its cordon"],
        );
        assert_eq!(scene.marks(), marked);
    }

    let result = scene.command(&format!("restore {} -o json", scene.node)).run().with_status(0).json();
    assert_eq!(
        result,
        json!({"node": scene.node, "removed": ["cordon", "taint example.com/going", "conditions"], "calledOff": [], "cordoned": false, "dryRun": null})
    );
    assert_eq!(scene.marks(), found);
    assert_has(&scene.command("restore").run().with_status(0).stdout, &["has no marks"]);
}

#[test]
fn a_drain_by_hand_outlasts_a_notice_and_ends_with_an_uncordon() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let found = scene.marks();
    scene.command("drain").run().with_status(0);
    let _agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    scene.wait_until_drained();

    cloud.withdraw();
    wait_until("the notice's marks to go", || api::condition(&scene.read_node(), "Drained").is_null());
    assert!(scene.is_cordoned() && scene.read_node()["spec"]["taints"].is_null());

    tool("kubectl", &["uncordon", &scene.node]);
    scene.wait_for_marks(&found);
}

#[test]
fn concurrent_writers_lose_nothing() {
    let mut scene = Scene::new();
    let (proxy, path) = (scene.proxy(), scene.node_path());
    let written = std::sync::Arc::new(std::sync::Mutex::new(0));
    let count = written.clone();
    // Someone else gets in between every other read and write of last-call's.
    proxy.set(move |request| {
        let mut count = count.lock().unwrap();
        if request.method == "PATCH" && request.path() == path && (*count == 0 || fastrand::bool()) {
            let mut taints = api::get(&path)["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.push(json!({"key": format!("other-{count}"), "effect": "NoSchedule"}));
            api::patch(&path, &json!({"spec": {"taints": taints}}));
            *count += 1;
        }
        Fault::None
    });
    let taints = || scene.read_node()["spec"]["taints"].as_array().unwrap().len();

    scene.command("drain --deadline 60s").run().with_status(0);
    assert_eq!(taints(), *written.lock().unwrap() + 1);

    scene.command("restore").run().with_status(0);
    assert_eq!(taints(), *written.lock().unwrap());
}

#[test]
fn a_record_that_cannot_be_read_is_reported_kept_and_prevents_no_drain() {
    for (record, report) in
        [("{not json", "is corrupt"), (r#"{"version": 2, "novel": true}"#, "has version 2")]
    {
        let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
        let web = scene.pod("web").start();
        set_record(&scene, record);
        let found = scene.marks();
        assert_has(&scene.command("restore").run().complaint(1), &[report]);
        let agent = scene.agent(&cloud, "");

        cloud.preempt(120.0);
        scene.wait_until_drained();
        assert!(web.is_gone() && scene.is_cordoned() && agent.log().contains(report));

        cloud.withdraw();
        scene.wait_for_marks(&found);
    }
}

#[test]
fn the_version_1_sample_is_restored() {
    let scene = Scene::new();
    let taints = json!([{"key": "last-call/terminating", "effect": "NoSchedule"}]);
    let metadata =
        json!({"labels": {LOAD_BALANCER_LABEL: "true"}, "annotations": {"example.com/going": "true"}});
    scene.edit_node(&json!({"metadata": metadata, "spec": {"unschedulable": true, "taints": taints}}));
    set_record(&scene, include_str!("../fixtures/state-v1.json"));

    scene.command("restore --force").run().with_status(0);

    let node = scene.read_node();
    assert!(
        !scene.is_cordoned()
            && node["spec"]["taints"].is_null()
            && node["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null()
    );
    assert_eq!(node["metadata"]["annotations"]["example.com/going"], "false");
}

#[test]
fn the_kubelets_credential_does_all_but_taint() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").grace(5).start();
    // With no time to wait for its budget, it is marked and deleted.
    let slow = scene.pod("slow").grace(600).annotated("last-call/min-grace", "10m").start();
    scene.budget("slow", "slow", 1);
    let (found, (kubeconfig, user)) = (scene.marks(), kubelet_credential(&scene));
    let agent = scene.agent(&cloud, &format!("--kubeconfig {kubeconfig}"));

    cloud.preempt(120.0);

    assert_eq!(
        (&agent.result()["outcome"], &agent.result()["volumesReleased"]),
        (&json!("drained"), &json!(true))
    );
    scene.wait_until_drained();
    let (node, calls) = (scene.read_node(), scene.calls_by(&user));
    assert!(node["spec"]["unschedulable"] == true && node["spec"]["taints"].is_null());
    assert_eq!(node["metadata"]["labels"][LOAD_BALANCER_LABEL], "true");
    assert!(calls.removal(&web).is_eviction() && calls.mark(&slow).at < calls.removal(&slow).at);
    assert_eq!(agent.log().matches("taint last-call/terminating was refused").count(), 1);
    wait_until("Events", || {
        !api::events(&scene.name, &web.name).is_empty() && api::events("default", &scene.node).len() >= 3
    });

    cloud.withdraw();
    scene.wait_for_marks(&found);
}

#[test]
fn a_node_that_cannot_be_written_holds_up_no_pod() {
    let scene = Scene::new();
    let web = scene.pod("web").start();
    scene.deny(&[
        ("patch", "nodes"),
        ("patch", "nodes/status"),
        ("patch", "pods/status"),
        ("create", "events"),
    ]);

    let ended = scene.command("drain --deadline 60s").run().with_status(0);

    assert!(web.is_gone());
    assert_has(&ended.stderr, &["cordon was refused", "was not marked", "Events cannot be written"]);
    for format in ["text", "json"] {
        let said = |level| {
            scene
                .command(&format!("drain --deadline 60s --log-format {format} --log-level {level}"))
                .run()
                .stderr
        };
        let warnings = said("warn");
        assert!(warnings.contains("cordon was refused") && !warnings.contains("draining"));
        assert_eq!(said("error"), "");
    }
}

#[test]
fn a_mark_that_the_server_does_not_keep_is_given_up() {
    let mut scene = Scene::new();
    let proxy = scene.proxy();
    proxy.only(|request| request.body.contains("\"taints\""), Fault::DropTaints);

    let ended = scene.command("drain --deadline 60s").run().with_status(0);

    assert_has(&ended.stderr, &["taint last-call/terminating was refused", "did not keep it"]);
    assert!(scene.is_cordoned() && scene.calls().of("patch", "nodes").len() < 10);
}

#[test]
fn taint_none_sets_no_taint() {
    let scene = Scene::new();

    scene.command("drain --deadline 60s --taint none").run().with_status(0);

    assert!(scene.is_cordoned() && scene.read_node()["spec"]["taints"].is_null());
}
