//! Notices that other software writes on the Node.

use crate::prelude::*;

fn agent(scene: &Scene, flags: &str) -> Process {
    scene.command(&format!("run --provider none -o json {flags}")).start().armed()
}

fn set_condition(scene: &Scene, kind: &str, status: &str) {
    let conditions =
        json!({"status": {"conditions": [{"type": kind, "status": status, "message": "theirs"}]}});
    api::patch(&format!("{}/status", scene.node_path()), &conditions);
}

#[test]
fn a_label_a_taint_or_a_condition_is_a_notice_for_as_long_as_it_is_there() {
    let scene = Scene::new();
    let rules = "--notice-on preemption=label:example.com/state=reclaimed,scale-in=taint:leaving --notice-on maintenance=condition:Sick";
    let agent = agent(&scene, &format!("{rules} --window preemption=7m --taint none"));
    let label = |value: &str| scene.edit_node(&json!({"metadata": {"labels": {"example.com/state": value}}}));
    let taint = |taints: Value| scene.edit_node(&json!({"spec": {"taints": taints}}));
    let set = |cause, is_on| match cause {
        "preemption" => label(if is_on { "reclaimed" } else { "fine" }),
        "scale-in" => taint(if is_on {
            json!([{"key": "leaving", "value": "1", "effect": "NoSchedule"}])
        } else {
            Value::Null
        }),
        _ => set_condition(&scene, "Sick", if is_on { "True" } else { "False" }),
    };

    for (nth, cause) in ["preemption", "scale-in", "maintenance"].into_iter().enumerate() {
        let web = scene.pod(cause).start();
        set(cause, true);
        assert!(agent.nth_result(nth)["cause"] == cause && web.is_gone());
        set(cause, false);
        wait_until("the node to be restored", || !scene.is_cordoned() && scene.record().is_null());
    }

    let first = agent.result();
    assert_within("the window", seconds(&first["deadline"]) - seconds(&first["startedAt"]), 419.0..420.1);
}

#[test]
fn a_mark_keeps_its_deadline_over_a_restart_and_stays_called_off_after_a_restore() {
    let scene = Scene::new();
    scene.edit_node(&json!({"metadata": {"labels": {"going": ""}}}));
    let start = || agent(&scene, "--notice-on shutdown=label:going");
    let deadline = start().result()["deadline"].clone();

    let restarted = start();
    assert_eq!(scene.record()["notices"][0]["deadline"], deadline);
    scene.command("restore --force").run().with_status(0);

    restarted.wait_for_log("was called off");
    scene.edit_node(&json!({"metadata": {"labels": {"other": "change"}}}));
    sleep(2.0);
    assert!(!scene.is_cordoned());
}

#[test]
fn last_calls_own_marks_are_no_notice() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let own = format!(
        "taint:last-call/terminating label:{LOAD_BALANCER_LABEL} condition:Drained condition:MaintenancePlanned"
    );
    let rules: Vec<_> = own.split(' ').map(|mark| format!("maintenance={mark}")).collect();
    let (agent, found) = (scene.agent(&cloud, &format!("--notice-on {}", rules.join(","))), scene.marks());
    cloud.schedule(&[azure_event("redeploy", "Redeploy", Some(now() + 600.0))]);
    scene.wait_until_drained();

    cloud.withdraw();

    scene.wait_for_marks(&found);
    assert!(!agent.log().contains("from node"));
}

#[test]
fn a_rule_that_cannot_be_read_shows_the_form() {
    for rule in [
        "label:a",
        "soon=label:a",
        "pause=annotation:a",
        "pause=taint:a:NoSchedule",
        "pause=condition:Sick=yes",
    ] {
        let complaint = last_call(&format!("run --provider none --notice-on {rule}")).run().complaint(2);
        assert_has(&complaint, &["--notice-on", "KIND=label:KEY[=VALUE]"]);
    }
}
