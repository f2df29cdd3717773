//! Every wait has an end, nothing optional keeps a pod from going, and a 403 may pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::prelude::*;

type Matcher = fn(&Request) -> bool;

#[test]
fn the_pause_for_load_balancers_ends_although_their_label_is_never_written() {
    for fault in [Fault::Status(500), Fault::Stall] {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
        let web = scene.pod("web").start();
        let proxy = scene.proxy();
        let agent = scene.agent(&cloud, "--deregistration-delay 2s");
        proxy.only(|request| request.method == "PATCH" && request.path().contains("/nodes/"), fault);
        let began = now();

        agent.signal("USR1");

        assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
        assert_within(
            "its wait for the label and the pause",
            scene.calls().removal(&web).at - began,
            7.0..12.0,
        );
    }
}

#[test]
fn a_403_in_the_first_seconds_stops_no_command() {
    let by_label = |scene: &Scene| format!("drain -l kubernetes.io/hostname={} --deadline 1m", scene.node);
    let commands: [&dyn Fn(&Scene) -> String; 3] =
        [&|_| "drain --deadline 1m".into(), &|_| "drain".into(), &by_label];
    let firsts: [Matcher; 3] = [|_| true, |request| request.path() == "/api/v1/pods", is_removal];
    for (command, is_refused) in commands.into_iter().flat_map(|command| firsts.map(|first| (command, first)))
    {
        let mut scene = Scene::new();
        let web = scene.pod("web").start();
        let (proxy, since) = (scene.proxy(), std::sync::OnceLock::new());
        proxy.only(
            move |request| is_refused(request) && now() < since.get_or_init(now) + 2.0,
            Fault::Status(403),
        );

        scene.command(&command(&scene)).run().with_status(0);

        assert!(web.is_gone());
    }
}

#[test]
fn a_403_that_lasts_is_final_after_five_seconds_and_is_named() {
    let firsts: [(Matcher, i32); 2] = [(|_| true, 1), (is_removal, 3)];
    for (is_refused, status) in firsts {
        let mut scene = Scene::new();
        let web = scene.pod("web").start();
        let proxy = scene.proxy();
        let requests =
            proxy.record(move |request| if is_refused(request) { Fault::Status(403) } else { Fault::None });

        let ended = scene.command("drain").run().with_status(status);

        let requests = requests.lock().unwrap();
        let times: Vec<_> =
            requests.iter().filter(|request| is_refused(request)).map(|request| request.at).collect();
        assert_within("the time that it was tried", times[times.len() - 1] - times[0], 4.5..8.0);
        assert_has(&(ended.stdout + &ended.stderr), &["injected (403)"]);
        assert!(web.is_untouched());
    }
}

#[test]
fn an_agent_outlasts_a_403_at_its_start() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (proxy, since) = (scene.proxy(), std::sync::OnceLock::new());
    proxy.only(move |_| now() < since.get_or_init(now) + 2.0, Fault::Status(403));

    let mut agent = scene.agent(&cloud, "");

    assert!(agent.is_running());
}

#[test]
fn a_confirming_list_that_fails_does_not_cost_the_watch() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").start();
    let (proxy, is_starved) = (scene.proxy(), Arc::new(AtomicBool::new(true)));
    let starves = is_starved.clone();
    let requests = proxy.record(move |request| match request.query("resourceVersion") {
        _ if request.path() != "/api/v1/pods" => Fault::None,
        None => Fault::Status(503),
        Some(_) if is_watch(request) && starves.load(SeqCst) => Fault::Stale(""),
        Some(_) => Fault::None,
    });
    let is_current_list =
        |request: &Request| request.path() == "/api/v1/pods" && request.query("resourceVersion").is_none();
    let agent = scene.agent(&cloud, "--window preemption=40s");
    cloud.preempt(40.0);
    wait_until("the list", || requests.lock().unwrap().iter().any(is_current_list));

    is_starved.store(false, SeqCst);

    let result = agent.result();
    assert!(result["outcome"] == "drained" && entry(&result, &web)["outcome"] == "gone", "{result}");
}

#[test]
fn a_delete_that_was_accepted_and_dropped_does_not_hide_the_refusals_that_follow() {
    let mut scene = Scene::new();
    let web = scene.pod("web").start();
    let (proxy, first) = (scene.proxy(), AtomicBool::new(true));
    proxy.set(move |request| match request {
        _ if !is_delete(request) => Fault::None,
        _ if first.swap(false, SeqCst) => Fault::Stale("{}"),
        _ => Fault::Denial(403),
    });

    let result = scene.command("drain --deadline 15s -o json").run().with_status(3).json();

    let entry = entry(&result, &web);
    assert!(entry["outcome"] == "not-removed" && entry["deletedAt"].is_null(), "{entry}");
    assert_has(&text(&entry["reason"]), &["denied the request"]);
}

#[test]
fn an_undo_that_keeps_failing_ends_with_its_cause() {
    let mut scene = Scene::new();
    let web = scene.pod("web").start();
    let proxy = scene.proxy();
    proxy.only(is_delete, Fault::Denial(403));
    scene.command("drain --deadline 3s").run().with_status(3);
    proxy.only(is_mark, Fault::Status(500));

    let ended = scene.command("restore").run().with_status(1);

    assert_has(&ended.stderr, &["may still be marked", "injected (500)"]);
    assert!(web.is_marked());
}
