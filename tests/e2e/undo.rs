//! Who may undo a drain, and that it then stays undone.

use crate::prelude::*;

#[test]
fn marks_that_are_removed_under_a_standing_notice_come_back() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let agent = scene.agent(&cloud, "");
    cloud.preempt(600.0);
    scene.wait_until_drained();
    let marked = scene.marks();

    scene.edit_node(&json!({"spec": {"unschedulable": null, "taints": null}}));

    scene.wait_for_marks(&marked);
    agent.wait_for_log(&format!("last-call restore {}", scene.node));
}

#[test]
fn restore_stops_the_agent_for_good_and_a_later_notice_drains() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let slow = scene.pod("slow").never_stops().start();
    let dns = scene.pod("dns").system().start();
    let agent = scene.agent(&cloud, "");
    let reboot = azure_event("reboot", "Reboot", Some(now() + 900.0));
    cloud.schedule(std::slice::from_ref(&reboot));
    wait_until("the drain", || slow.is_deleted() && scene.is_cordoned());

    scene.command("restore").run().with_status(0);

    agent.wait_for_log("the drain is called off");
    api::delete(&slow.path(), 0);
    cloud.schedule(&[reboot.clone(), azure_event("freeze", "Freeze", Some(now() + 60.0))]);
    wait_until("the agent's next write", || scene.record()["notices"][0]["id"] == "freeze");
    drop(agent);
    let agent = scene.agent(&cloud, "");
    cloud.wait_for_polls(AZURE_EVENTS, 2);
    assert!(!scene.is_cordoned() && dns.is_untouched());

    cloud.schedule(&[reboot, azure_event("spot", "Preempt", Some(now() + 30.0))]);
    assert_eq!(entry(&agent.result(), &dns)["outcome"], "gone");
}

#[test]
fn restore_is_final_for_an_agent_that_is_down_and_spares_a_notice_that_is_still_waiting() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let agent = scene.agent(&cloud, "");
    cloud.schedule(&[
        azure_event("soon", "Reboot", Some(now() + 900.0)),
        azure_event("next-week", "Reboot", Some(now() + 604_800.0)),
    ]);
    scene.wait_until_drained();
    drop(agent);

    scene.command("restore").run().with_status(0);

    let _agent = scene.agent(&cloud, "");
    wait_until("the agent to take note", || scene.record()["served"][0]["id"] == "soon");
    cloud.wait_for_polls(AZURE_EVENTS, 1);
    assert!(!scene.is_cordoned() && scene.record()["notices"][0]["id"] == "next-week");
}

#[test]
fn an_uncordon_or_a_restore_calls_off_a_drain_by_hand() {
    for words in ["drain", "drain --deadline 10m"] {
        for (by_restore, was_cordoned) in [(false, false), (true, false), (true, true)] {
            let scene = Scene::new();
            let slow = scene.pod("slow").never_stops().start();
            let dns = scene.pod("dns").system().start();
            scene.edit_node(&json!({"spec": {"unschedulable": was_cordoned}}));
            let found = scene.marks();
            let drain = scene.command(words).start();
            wait_until("the drain", || slow.is_deleted() && !scene.record().is_null());

            if by_restore {
                scene.command("restore").run().with_status(0);
            } else {
                tool("kubectl", &["uncordon", &scene.node]);
            }

            assert_has(
                &drain.end().with_status(3).stderr,
                &["called off", "1 pod deleted and 1 left running"],
            );
            assert_eq!((scene.marks(), dns.is_untouched()), (found, true), "{words}");
        }
    }
}

#[test]
fn an_agent_leaves_the_notices_of_a_source_that_it_does_not_read() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let first = scene.agent(&cloud, "");
    cloud.preempt(600.0);
    scene.wait_until_drained();
    drop(first);
    let notices = || scene.record()["notices"].as_array().map_or(0, Vec::len);

    let other = scene.command("run --provider none --on preemption=ignore,signal=report").start().armed();
    other.signal("USR1");

    wait_until("its own write", || notices() == 2);
    assert!(scene.is_cordoned() && scene.record()["drain"]["outcome"] == "drained");
    cloud.withdraw();
    drop(other);
    let _agent = scene.agent(&cloud, "--on signal=report");
    wait_until("the uncordon", || !scene.is_cordoned());
}

#[test]
fn a_second_agent_leaves_the_first_ones_signal_alone() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let [first, _second] = [scene.command("run --provider none"), scene.agent_command(&cloud, "")]
        .map(|mut agent| agent.start().armed());
    first.signal("USR1");
    scene.wait_until_drained();
    drop(first);

    cloud.set(AWS_REBALANCE, 200, json!({"noticeTime": timestamp(now())}));

    wait_until("the second one's write", || scene.record()["notices"].to_string().contains("rebalance"));
    assert!(scene.is_cordoned() && scene.record()["drain"]["outcome"] == "drained");
}

#[test]
fn restore_fails_if_it_cannot_look_at_the_pods() {
    let scene = Scene::new();
    scene.command("drain --deadline 60s").run().with_status(0);
    scene.deny(&[("list", "pods")]);

    let ended = scene.command("restore").run().with_status(1);

    assert_has(&ended.stderr, &["may still be marked", "forbidden", "not fully restored"]);
}

#[test]
fn a_lasting_conflict_on_the_node_is_retried_with_a_backoff() {
    let mut scene = Scene::new();
    scene.pod("web").never_stops().start();
    let proxy = scene.proxy();
    let writes_node = |request: &Request| request.method == "PATCH" && request.path().contains("/nodes/");
    let requests =
        proxy.record(move |request| if writes_node(request) { Fault::Status(409) } else { Fault::None });

    scene.command("drain --deadline 4s").run().with_status(3);

    let writes = requests.lock().unwrap().iter().filter(|request| writes_node(request)).count();
    assert!((3..25).contains(&writes), "{writes} writes");
}
