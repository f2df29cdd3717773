//! Every kind of notice through its life: hints, leads, moves, withdrawals, signals and the release.

use crate::prelude::*;

fn aws_event(state: &str, not_before: f64) -> Value {
    let not_before = timestamp(not_before).strftime("%-d %b %Y %T GMT").to_string();
    json!({"Code": "system-reboot", "State": state, "EventId": "instance-event-1", "NotBefore": not_before, "Novel": 1})
}

#[test]
fn a_state_that_stays_is_one_notice_and_one_drain() {
    let (scene, cloud, receiver) = (Scene::new(), Cloud::start("aws"), Recorder::accepting());
    scene.pod("web").start();
    cloud.set(AWS_TARGET_STATE, 200, "Terminated");
    let agent = scene.agent(&cloud, &format!("--window scale-in=5m --webhook-url {}", receiver.server.url()));
    assert_eq!(agent.result()["cause"], "scale-in");
    scene.wait_until_drained();
    let record = scene.record();

    cloud.wait_for_polls(AWS_TARGET_STATE, 2);

    assert_eq!((agent.stdout().lines().count(), receiver.requests().len(), scene.record()), (1, 2, record));
}

#[test]
fn a_hint_deletes_nothing_and_the_real_notice_escalates() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    cloud.set(AWS_REBALANCE, 200, json!({"noticeTime": timestamp(now())}));
    let reporting = scene.agent(&cloud, "");
    reporting.wait_for_log("rebalance notice");
    wait_until("the record", || scene.record()["notices"][0]["kind"] == "rebalance");
    assert!(!scene.is_cordoned());
    drop(reporting);

    let agent = scene.agent(&cloud, "--on rebalance=cordon");
    wait_until("the cordon", || scene.is_cordoned());
    assert!(web.is_untouched() && scene.read_node()["spec"]["taints"].is_null());

    cloud.preempt(120.0);
    assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
}

#[test]
fn a_hints_cordon_lapses_after_an_hour() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    cloud.set(AWS_REBALANCE, 200, json!({"noticeTime": timestamp(now())}));
    let first = scene.agent(&cloud, "--on rebalance=cordon");
    wait_until("the cordon", || scene.is_cordoned());
    drop(first);
    let mut record = scene.record();
    record["notices"][0]["firstSeen"] = json!(timestamp(now() - 3597.0));
    scene.edit_node(&json!({"metadata": {"annotations": {"last-call/state": record.to_string()}}}));

    let agent = scene.agent(&cloud, "--on rebalance=cordon");

    agent.wait_for_log("has lapsed");
    cloud.wait_for_polls(AWS_REBALANCE, 1);
    assert!(!scene.is_cordoned());
}

#[test]
fn only_this_vms_real_events_drain_and_a_withdrawal_undoes_it() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let web = scene.pod("web").start();
    let found = scene.marks();
    let agent = scene.agent(&cloud, "--annotation example.com/going");
    let mut sibling = azure_event("sibling", "Preempt", Some(now() + 30.0));
    sibling["Resources"] = json!(["vmss_10"]);

    cloud.schedule(&[
        azure_event("freeze", "Freeze", Some(now() + 30.0)),
        sibling,
        json!({"EventId": 7}),
        azure_event("new", "Novel", None),
    ]);
    agent.wait_for_log("pause notice");
    cloud.wait_for_polls(AZURE_EVENTS, 1);
    assert!(web.is_untouched() && !scene.is_cordoned());
    assert_has(&agent.log(), &["skipped an event", "Novel"]);

    cloud.schedule(&[azure_event("reboot", "Reboot", Some(now() + 900.0))]);
    assert_eq!(agent.result()["cause"], "maintenance");
    scene.wait_until_drained();
    assert_eq!(scene.read_node()["metadata"]["annotations"]["example.com/going"], "true");

    cloud.withdraw();
    scene.wait_for_marks(&found);
    cloud.schedule(&[azure_event("delete", "Terminate", Some(now() + 300.0))]);
    assert_eq!(agent.nth_result(1)["cause"], "scale-in");
    assert!(cloud.state().approvals.is_empty(), "an event was approved without --release");
}

#[test]
fn maintenance_waits_for_its_lead_follows_a_move_and_is_undone_when_cancelled() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let found = scene.marks();
    cloud.set(AWS_EVENTS, 200, json!([aws_event("active", now() + 14.0 * 86400.0)]));
    let agent = scene.agent(&cloud, "--on maintenance=drain:10m");
    agent.wait_for_log("action: drain 10m before it");
    assert!(web.is_untouched() && !scene.is_cordoned());

    let moved = now().ceil() + 608.0;
    cloud.set(AWS_EVENTS, 200, json!([aws_event("active", moved)]));
    assert_within("the lead", moved - seconds(&agent.result()["startedAt"]), 597.0..600.01);

    wait_until("the move's Event", || {
        api::events("default", &scene.node).iter().any(|event| event["reason"] == "TerminationNoticeMoved")
    });

    cloud.set(AWS_EVENTS, 200, json!([aws_event("canceled", moved)]));
    scene.wait_for_marks(&found);
}

#[test]
fn gce_maintenance_drains_only_a_vm_that_cannot_migrate() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let window = json!({"maintenanceStatus": "PENDING", "windowStartTime": timestamp(now().ceil() + 1800.0)});
    cloud.set(GCE_UPCOMING, 200, &window);
    cloud.set(GCE_MAINTENANCE, 200, "MIGRATE_ON_HOST_MAINTENANCE");
    let agent = scene.agent(&cloud, "--regular-vm-timeout 20m");
    agent.wait_for_log("pause notice from gce/upcoming-maintenance");
    agent.wait_for_log("pause notice from gce/maintenance-event");
    assert!(!scene.is_cordoned());

    cloud.set(GCE_MAINTENANCE, 200, "TERMINATE_ON_HOST_MAINTENANCE");
    let result = agent.result();
    assert_within(
        "the window",
        seconds(&result["deadline"]) - seconds(&result["startedAt"]),
        1199.0..1200.01,
    );

    cloud.set(GCE_ON_MAINTENANCE, 200, "TERMINATE");
    agent.wait_for_log("maintenance notice from gce/upcoming-maintenance");
}

#[test]
fn a_signal_drains_gently_until_a_deadline_comes_on_top() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let bare = scene.pod("bare").bare().empty_dir().grace(600).start();
    let db = scene.pod("db").start();
    let daemon = scene.pod("daemon").owned_by("DaemonSet").start();
    scene.budget("db", "db", 1);
    let agent = scene.agent(&cloud, "");

    agent.signal("USR1");
    agent.wait_for_log("is held up");
    wait_until("the bare pod to go", || bare.is_gone());
    assert!(scene.calls().removal(&bare).is_eviction() && scene.calls().removal(&bare).grace() == 600.0);
    assert!(db.is_untouched() && daemon.is_untouched());

    cloud.preempt(20.0);
    let result = agent.result();
    assert_eq!((&result["cause"], &result["outcome"]), (&json!("preemption"), &json!("drained")));
    assert!(db.is_gone() && daemon.is_gone() && entry(&result, &bare)["method"] == "evict");
}

#[test]
fn a_withdrawal_leaves_no_survivor_marked() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let dns = scene.pod("dns").system().start();
    let (found, proxy) = (scene.marks(), scene.proxy());
    proxy.only(is_removal, Fault::Status(500));
    let agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    wait_until("the mark", || web.is_marked());

    cloud.withdraw();

    agent.wait_for_log("the drain is called off");
    scene.wait_for_marks(&found);
    wait_until("the mark to be taken back", || web.is_untouched());
    assert!(dns.is_untouched());
}

#[test]
fn a_source_that_fails_withdraws_nothing() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    scene.wait_until_drained();
    let marked = scene.marks();

    cloud.set(AWS_SPOT, 500, "");

    agent.wait_for_log("source aws/spot is unknown");
    cloud.wait_for_polls(AWS_SPOT, 1);
    assert_eq!(scene.marks(), marked);
}

#[test]
fn an_event_is_released_only_once_drained_and_only_if_it_names_this_vm_alone() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let web = scene.pod("web").needs(3).start();
    let agent = scene.agent(&cloud, "--release");
    let mut shared = azure_event("shared", "Redeploy", Some(now() + 600.0));
    shared["Resources"] = json!([AZURE_VM.to_uppercase(), "vmss_2"]);

    cloud.schedule(&[shared, azure_event("alone", "Reboot", Some(now() + 900.0))]);

    agent.wait_for_log("told the cloud");
    cloud.wait_for_polls(AZURE_EVENTS, 1);
    let approvals = cloud.state().approvals.clone();
    assert_eq!(
        approvals.iter().map(|request| request.body.as_str()).collect::<Vec<_>>(),
        [r#"{"StartRequests":[{"EventId":"alone"}]}"#]
    );
    assert!(approvals[0].at > scene.calls_by("admin").removal(&web).at);
}

#[test]
fn sigterm_ends_an_idle_agent_and_drains_nothing() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").start();
    let agent = scene.agent(&cloud, "");

    agent.signal("TERM");

    agent.end().with_status(0);
    let calls = scene.calls();
    assert!(web.is_untouched() && calls.writes().is_empty());
    // Five reviews of optional rights and the round of pruning come only at the start.
    assert!(
        calls.0.iter().filter(|call| !call.is_heartbeat()).count() <= 7 + 6
            && calls.0.iter().all(|call| call.verb != "watch" || call.resource == "nodes"),
        "{:#?}",
        calls.0
    );
}

#[test]
fn sigterm_in_mid_drain_lets_it_finish_and_a_second_ends_it() {
    for signals in [1, 2] {
        let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
        let web = scene.pod("web").never_stops().start();
        let dns = scene.pod("dns").system().start();
        let agent = scene.agent(&cloud, "--window preemption=2m");
        cloud.preempt(120.0);
        wait_until("the delete", || web.is_deleted());

        agent.signal("TERM");
        agent.wait_for_log("the drain comes first");
        if signals == 1 {
            api::delete(&web.path(), 0);
            agent.end().with_status(0);
            assert!(dns.is_gone() && scene.record()["drain"]["outcome"] == "drained");
        } else {
            agent.signal("TERM");
            agent.end().with_status(3);
            assert!(dns.is_untouched());
        }
    }
}

#[test]
fn sigpwr_is_a_shutdown_which_spares_bare_pods_unless_the_cloud_knows_better() {
    for preempted in [false, true] {
        let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
        let [web, bare] = [scene.pod("web"), scene.pod("bare").bare()].map(Draft::start);
        let agent = scene.agent(&cloud, "--poll-interval 1h --window shutdown=50s");
        agent.wait_for_log("source aws/spot is up");
        agent.wait_for_log("source logind is off");
        if preempted {
            cloud.preempt(40.0);
            // By then the usual interval would have come round ten times.
            wait_until("a slow key's second poll", || cloud.asked(AWS_REBALANCE) > 1);
            assert_eq!(cloud.asked(AWS_SPOT), 1);
        }

        agent.signal("PWR");

        assert_eq!(agent.result()["cause"], if preempted { "preemption" } else { "shutdown" });
        assert!(web.is_gone() && bare.is_gone() == preempted);
        if !preempted {
            let result = agent.result();
            assert_within(
                "the window",
                seconds(&result["deadline"]) - seconds(&result["startedAt"]),
                45.0..50.01,
            );
        }
    }
}

#[test]
fn a_dry_run_agent_logs_the_plan_and_stores_nothing() {
    let (scene, cloud, receiver) = (Scene::new(), Cloud::start("azure"), Recorder::accepting());
    let web = scene.pod("web").start();
    let agent = scene.agent(&cloud, &format!("--dry-run --release --webhook-url {}", receiver.server.url()));

    cloud.preempt(30.0);

    agent.wait_for_log("dry run: nothing was changed");
    cloud.wait_for_polls(AZURE_EVENTS, 2);
    assert_has(&agent.log(), &["Plan for node", "regular tier, 1 pod", &web.id()]);
    assert!(
        scene.calls().writes().is_empty()
            && receiver.requests().is_empty()
            && cloud.state().approvals.is_empty()
    );
}

#[test]
fn a_server_dry_run_agent_has_each_write_checked_and_stores_nothing() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let found = scene.marks();
    cloud.set(AWS_REBALANCE, 200, json!({"noticeTime": timestamp(now())}));

    let result = scene.agent(&cloud, "--dry-run=server --on rebalance=drain --window rebalance=4m").result();

    assert_eq!((&result["dryRun"], &result["cause"]), (&json!("server"), &json!("rebalance")));
    assert_within("the window", seconds(&result["deadline"]) - seconds(&result["startedAt"]), 230.0..240.01);
    let calls = scene.calls();
    assert!(calls.to(&web).len() == 2 && calls.writes().iter().all(|call| call.is_dry_run()));
    assert!(web.is_untouched() && scene.marks() == found);
}
