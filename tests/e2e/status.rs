//! The condition `TerminationHandlerReady`, and `last-call status`.

use crate::check::answer;
use crate::listen::Endpoint;
use crate::prelude::*;

const READY: &str = "TerminationHandlerReady";

#[track_caller]
pub fn wait_for_reason(scene: &Scene, reason: &str) -> Value {
    wait_for(reason, || {
        Some(api::condition(&scene.read_node(), READY)).filter(|ready| ready["reason"] == reason)
    })
}

pub fn status(scene: &Scene, expected: i32) -> Value {
    let ended = scene.command(&format!("status {} -o json", scene.node)).run().with_status(expected);
    ended.json()["nodes"][0].take()
}

#[test]
fn it_follows_an_agent_from_its_start_through_a_blind_source_and_a_drain_to_its_end() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    assert_has(&text(&status(&scene, 1)["reason"]), &["no agent has reported"]);
    cloud.set(AWS_SPOT, 500, "");
    let agent = scene.agent(&cloud, "");

    assert_eq!(wait_for_reason(&scene, "PreemptionSourceDown")["status"], "False");
    assert_has(&text(&status(&scene, 1)["reason"]), &["aws/spot", "500"]);

    let deadline = cloud.preempt(30.0);
    scene.wait_until_drained();
    assert_eq!(wait_for_reason(&scene, "Armed")["status"], "True");
    let row = status(&scene, 0);
    assert!(row["armed"] == true && row["drain"] == "drained" && row["notices"][0]["kind"] == "preemption");
    assert_within("the deadline", seconds(&row["notices"][0]["deadline"]) - deadline, -1.0..4.0);

    agent.signal("TERM");
    agent.end().with_status(0);
    assert_eq!(status(&scene, 1)["reason"], "its agent has stopped");
}

#[test]
fn an_agent_that_may_not_delete_is_not_armed() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.deny(&[("delete", "pods")]);

    let _agent = scene.agent_command(&cloud, "").start();

    assert_has(&text(&wait_for_reason(&scene, "CannotDrain")["message"]), &["may not delete pods"]);
}

#[test]
fn an_agent_that_would_not_drain_on_a_preemption_says_so_everywhere() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    for (flags, why) in [("--dry-run", "dry run"), ("--on preemption=ignore", "preemption=ignore")] {
        let endpoint = Endpoint::new();

        let agent = scene.agent(&cloud, &format!("{flags} {}", endpoint.flag()));

        assert_has(&answer(&agent.log(), "not armed"), &["WARN", why]);
        assert_has(&endpoint.get("/metrics").1, &["last_call_passive 1", "last_call_armed 0"]);
        let checked = scene.command(&format!("check {} {flags}", cloud.flags())).run().with_status(0).stdout;
        assert_has(&answer(&checked, "preemptions:"), &["warn", why]);
        if flags == "--dry-run" {
            assert!(api::condition(&scene.read_node(), READY).is_null());
        } else {
            wait_for_reason(&scene, "PreemptionsNotDrained");
        }
        assert_has(&text(&status(&scene, 1)["reason"]), &[why]);
    }
}

#[test]
fn the_table_has_a_row_for_each_selected_node_and_keeps_the_clusters_words_as_text() {
    let scene = Scene::new();
    let beat = |name: &str, status: &str, age: f64, message: &str| {
        let (node, _) = scene.add_to_pool(name);
        let heartbeat = format!("{:.0}", timestamp(now() - age));
        let ready =
            json!({"type": READY, "status": status, "lastHeartbeatTime": heartbeat, "message": message});
        api::patch(&format!("/api/v1/nodes/{node}/status"), &json!({"status": {"conditions": [ready]}}));
        node
    };
    let [good, stale, hostile] = [
        ("good", "True", 400.0, ""),
        ("stale", "True", 1000.0, ""),
        ("hostile", "False", 0.0, "a\x1b[2J\nb"),
    ]
    .map(|(name, status, age, message)| beat(name, status, age, message));
    scene.command(&format!("drain {good} --deadline 1m")).run().with_status(0);
    scene.command(&format!("drain {stale}")).run().with_status(0);
    api::patch(
        &format!("/api/v1/nodes/{hostile}"),
        &json!({"metadata": {"annotations": {"last-call/state": "{"}}}),
    );

    let table =
        scene.command(&format!("status -l pool={} --chunk-size 2", scene.name)).run().with_status(1).stdout;

    let row = |node: &str| answer(&table, node).split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
    assert_eq!(
        [&good, &stale, &hostile].map(|node| row(node)),
        ["yes - - drained -", "NO - - cordoned -", "NO - - unknown -"]
    );
    assert_has(&table, &["not reported for 15 minutes", r"a\u{1b}[2J\nb", "1 of 3 nodes armed"]);
    let calls = scene.calls();
    assert!(
        calls
            .of("list", "nodes")
            .iter()
            .any(|call| call.uri.contains("limit=2") && call.uri.contains("continue="))
    );
    scene.command(&format!("status {good}")).run().with_status(0);
}

#[test]
fn a_selector_that_matches_nothing_or_an_unknown_node_is_an_error_that_changes_nothing() {
    let scene = Scene::new();
    for command in ["status", "audit", "drain", "restore"] {
        assert_has(
            &scene.command(&format!("{command} -l pool=none")).run().complaint(1),
            &["no node matches", "pool=none"],
        );
        let complaint = scene.command(&format!("{command} {} gone lost", scene.node)).run().complaint(1);
        assert_has(&complaint, &["not found: node gone, lost"]);
        scene.command(&format!("{command} {} -l a=b", scene.node)).run().complaint(2);
    }
    assert!(scene.calls().writes().is_empty());
}

#[test]
fn a_drain_by_hand_shows_as_running_beside_another_tools_condition() {
    let scene = Scene::new();
    let stuck = scene.pod("stuck").never_stops().start();
    let theirs = json!({"type": "DrainInProgress", "status": "True", "reason": "AdminRequested"});
    api::patch(&(scene.node_path() + "/status"), &json!({"status": {"conditions": [theirs]}}));

    let _drain = scene.command("drain --deadline 2m").start();

    wait_until("the drain", || {
        stuck.is_deleted() && !api::condition(&scene.read_node(), "Drained").is_null()
    });
    assert_eq!(status(&scene, 1)["drain"], "draining");
}
