//! A voluntary drain, side by side with `kubectl drain`.

use std::process::Command;

use crate::prelude::*;

/// Whether the command succeeded, and each pod that it removed with the grace and the way.
fn outcome(pods: &[&str], flags: &str, with_kubectl: bool) -> (bool, Vec<(String, bool, f64)>) {
    let scene = Scene::new();
    scene.bind("cluster-admin");
    let pods: Vec<_> = pods
        .iter()
        .map(|name| {
            let pod = scene.pod(name).grace(7);
            match *name {
                "bare" => pod.bare(),
                "scratch" => pod.empty_dir(),
                "mirror" => pod.bare().empty_dir().annotated("kubernetes.io/config.mirror", "hash"),
                "daemon" => {
                    // kubectl looks the owner up, so it must be real.
                    pod.empty_dir().deploy("DaemonSet", json!({}));
                    return scene.deployed(name, 1).remove(0);
                }
                _ => pod,
            }
            .start()
        })
        .collect();
    for (name, app, least) in [("shield", "shielded", 1), ("one", "twice", 0), ("other", "twice", 0)] {
        if pods.iter().any(|pod| pod.name == app) {
            scene.budget(name, app, least);
        }
    }
    let words = format!("drain {} {flags}", scene.node);
    let mut kubectl = scene.aim(Command::new("kubectl"));
    kubectl.args(words.split_whitespace());

    let succeeded = if with_kubectl { kubectl.run() } else { scene.command(&words).run() }.status == 0;

    let calls = scene.calls();
    let removed = pods.iter().filter_map(|pod| {
        let removal = calls.try_removal(pod)?;
        let options = if removal.is_eviction() { &removal.body["deleteOptions"] } else { &removal.body };
        Some((pod.name.clone(), removal.is_eviction(), options["gracePeriodSeconds"].as_f64().unwrap_or(7.0)))
    });
    (succeeded, removed.collect())
}

#[track_caller]
fn same_as_kubectl(pods: &[&str], flags: &str, succeeds: bool, removed: &[&str]) {
    let ours = outcome(pods, flags, false);
    assert_eq!(ours, outcome(pods, flags, true), "{flags}");
    assert_eq!(
        (ours.0, ours.1.iter().map(|(name, ..)| name.as_str()).collect()),
        (succeeds, removed.to_vec()),
        "{flags}"
    );
}

#[test]
fn refuses_what_kubectl_refuses() {
    same_as_kubectl(&["web", "bare"], "", false, &[]);
    same_as_kubectl(&["web", "bare", "scratch"], "--force", false, &[]);
    same_as_kubectl(&["web", "daemon"], "--ignore-daemonsets=false", false, &[]);
}

#[test]
fn removes_what_kubectl_removes() {
    let all = ["web", "bare", "scratch", "mirror", "daemon"];
    same_as_kubectl(
        &all,
        "--force --delete-emptydir-data --ignore-daemonsets",
        true,
        &["web", "bare", "scratch"],
    );
    same_as_kubectl(&all, "--pod-selector app=web --grace-period 60", true, &["web"]);
}

#[test]
fn treats_budgets_as_kubectl_does() {
    same_as_kubectl(&["web", "shielded"], "--timeout 3s", false, &["web"]);
    same_as_kubectl(&["web", "twice"], "", false, &["web"]);
    same_as_kubectl(&["web", "shielded"], "--disable-eviction --grace-period -1", true, &["web", "shielded"]);
}

#[test]
fn differs_from_kubectl_in_four_ways() {
    let scene = Scene::new();
    let web = scene.pod("web").needs(1).start();
    let dns = scene.pod("dns").system().start();
    let daemon = scene.pod("daemon").owned_by("DaemonSet").start();
    let finished = scene.pod("finished").bare().empty_dir().start();
    finished.finish("Succeeded");

    scene.command("drain --grace-period 0").run().with_status(0);

    let calls = scene.calls();
    assert!(calls.removal(&dns).at > scene.calls_by("admin").stopped(&web).unwrap());
    assert!(finished.is_untouched() && daemon.is_untouched() && calls.removal(&web).grace() == 1.0);
}

#[test]
fn a_refusal_changes_nothing_and_names_the_flag() {
    let scene = Scene::new();
    let [bare, scratch] = [scene.pod("bare").bare(), scene.pod("scratch").empty_dir()].map(Draft::start);

    let complaint = scene.command("drain").run().complaint(1);

    assert_has(&complaint, &[&bare.id(), "--force", &scratch.id(), "--delete-emptydir-data"]);
    assert!(scene.calls().writes().is_empty());
}

#[test]
fn its_only_mark_is_the_cordon_and_a_timeout_is_status_3() {
    let scene = Scene::new();
    let db = scene.pod("db").start();
    scene.budget("db", "db", 1);
    let mut expected = scene.marks();

    let ended = scene.command("drain --timeout 2s").run().with_status(3);

    assert_has(&ended.stdout, &["Not removed: disruption budget", &db.id()]);
    let mut marks = scene.marks();
    marks[3].as_object_mut().unwrap().remove("last-call/state");
    expected[0] = json!(true);
    assert!(marks == expected && db.is_untouched(), "{marks}");
}

#[test]
fn a_pod_that_arrives_later_needs_its_flag_too() {
    let scene = Scene::new();
    let slow = scene.pod("slow").never_stops().start();
    let drain = scene.command("drain").start();
    wait_until("the eviction", || slow.is_deleted());

    let debugger = scene.pod("debugger").bare().start();
    drain.wait_for_log("use --force");
    api::delete(&slow.path(), 0);

    assert_has(&drain.end().with_status(3).stdout, &[&debugger.id()]);
    assert!(debugger.is_untouched());
}

#[test]
fn a_cordon_that_is_refused_stops_neither() {
    let scene = Scene::new();
    scene.deny(&[("patch", "nodes")]);
    let mut kubectl = scene.aim(Command::new("kubectl"));
    kubectl.args(["drain", &scene.node]);

    for (name, mut command) in [("theirs", kubectl), ("ours", scene.command("drain"))] {
        let web = scene.pod(name).start();

        assert_has(&command.run().stderr, &["cordon", "forbidden"]);

        assert!(web.is_deleted());
    }
}

#[test]
fn daemonset_pods_go_last_if_asked() {
    let scene = Scene::new();
    let [web, daemon] = [scene.pod("web"), scene.pod("daemon").owned_by("DaemonSet")].map(Draft::start);

    scene.command("drain --daemonsets last").run().with_status(0);

    assert!(scene.calls().removal(&daemon).at > scene.calls_by("admin").stopped(&web).unwrap());
}
