//! What pods and controllers are told ahead of a drain: a pod's deadline, and `MaintenancePlanned`.

use crate::prelude::*;

const DEADLINE: &str = "last-call/deadline";
const DAY: f64 = 86_400.0;

fn wait_for_deadline(pod: &Pod, deadline: f64) {
    wait_until("the pod's deadline", || pod.annotation(DEADLINE) == timestamp(deadline).to_string());
}

#[test]
fn a_pod_reads_its_own_end_when_it_gets_sigterm() {
    let (scene, cloud) = (Scene::real(), Cloud::start("aws"));
    let trainer = scene.pod("trainer").reading_its_deadline();
    let trainer = trainer.on_sigterm("echo deadline $(date -u -D %Y-%m-%dT%T -d $(cut -c-19 /info/deadline) +%s) >>/diary/$HOSTNAME; exit").start();
    let other = scene.pod("other").start();
    let agent = scene.agent(&cloud, "");

    let deadline = cloud.preempt(120.0);

    agent.result();
    assert_within(
        "the pod's end, before the machine's",
        deadline - trainer.noted(&scene, "deadline").unwrap(),
        2.0..3.1,
    );
    let calls = scene.calls();
    assert!(calls.removal(&trainer).at - calls.to(&trainer)[0].ended >= 0.45);
    assert_eq!(calls.to(&other).len(), 2, "a pod that does not read it gets only its mark and its delete");
}

#[test]
fn the_deadline_comes_ahead_of_the_lead_follows_a_move_and_goes_with_the_notice() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let trainer = scene.pod("trainer").reading_its_deadline().start();
    let (_agent, found) = (scene.agent(&cloud, ""), scene.marks());
    let planned = || api::condition(&scene.read_node(), "MaintenancePlanned");
    let first = (now() + DAY).floor();

    for time in [first, first + DAY] {
        cloud.schedule(&[azure_event("redeploy", "Redeploy", Some(time))]);
        wait_for_deadline(&trainer, time - 2.0);
        wait_until("the condition", || text(&planned()["message"]).contains(&timestamp(time).to_string()));
    }
    let late = scene.pod("late").reading_its_deadline().start();
    wait_for_deadline(&late, first + DAY - 2.0);
    assert!(planned()["status"] == "True" && trainer.is_untouched() && !scene.is_cordoned());

    cloud.withdraw();
    wait_until("the deadlines to go", || {
        [&trainer, &late].iter().all(|pod| pod.annotation(DEADLINE).is_null())
    });
    scene.wait_for_marks(&found);
}

#[test]
fn in_a_drain_each_pod_is_told_its_own_end_until_the_node_is_restored() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let held = scene.pod("held").reading_its_deadline().owned_by("StatefulSet").start();
    let dns = scene.pod("dns").reading_its_deadline().system().start();
    let kept = scene.pod("kept").reading_its_deadline().start();
    scene.budget("held", "held", 1);
    let _agent = scene.agent(&cloud, "--exclude-selector app=kept");

    for window in [600.0, 300.0] {
        let deadline = cloud.preempt(window);
        for (pod, lead) in [(&held, 32.0), (&dns, 2.0), (&kept, 0.0)] {
            wait_for_deadline(pod, deadline - lead);
        }
    }

    scene.command("restore --force").run().with_status(0);
    wait_until("the deadlines to go", || {
        [&held, &dns, &kept].iter().all(|pod| pod.annotation(DEADLINE).is_null())
    });
    assert!(held.is_untouched() && dns.is_untouched());
}

#[test]
fn a_deadline_that_cannot_be_written_holds_no_pod_back_for_long() {
    let scene = Scene::new();
    let trainer = scene.pod("trainer").reading_its_deadline().start();
    scene.deny(&[("patch", "pods/status")]);

    let ended = scene.command("drain --deadline 1h").run().with_status(0);

    assert!(trainer.is_gone() && ended.stderr.contains("was not told its deadline"));
}

#[test]
fn another_tools_maintenance_condition_is_left_alone() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let theirs = json!({"type": "MaintenancePlanned", "status": "True", "reason": "Firmware"});
    api::patch(&format!("{}/status", scene.node_path()), &json!({"status": {"conditions": [theirs]}}));
    let (_agent, found) = (scene.agent(&cloud, ""), scene.marks());

    cloud.schedule(&[azure_event("redeploy", "Redeploy", Some(now() + 600.0))]);
    scene.wait_until_drained();
    cloud.withdraw();

    scene.wait_for_marks(&found);
}
