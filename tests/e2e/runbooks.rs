//! The commands of `docs/runbooks.md`, run as they are written.

use std::path::Path;
use std::process::Command;

use crate::outages::single;
use crate::prelude::*;
use crate::status::wait_for_reason;
use crate::support::history;
use crate::support::process::binary;

const RUNBOOKS: [&str; 3] =
    ["Hold a game day", "Upgrade a node pool", "Find out what happened on a node that is gone"];

/// Runs each of a runbook's blocks on a terminal, as the administrator, and returns what each has printed.
fn follow(scene: &Scene, title: &str) -> Vec<String> {
    let page = std::fs::read_to_string(repository("docs/runbooks.md")).unwrap();
    let sections: Vec<_> =
        page.split("\n## ").skip(1).filter_map(|section| section.split_once('\n')).collect();
    assert!(sections.iter().map(|(title, _)| *title).eq(RUNBOOKS), "each runbook needs its test");
    let (_, section) = sections.into_iter().find(|(found, _)| *found == title).unwrap();
    let path =
        format!("{}:{}", Path::new(&binary()).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let run = |block: &str| {
        let script = scene.write("block.sh", block.split("```").next().unwrap());
        let mut shell = Command::new("script");
        shell.args(["-qec", &format!("bash -euo pipefail {script}"), "/dev/null"]);
        let mut shell = shell.env("PATH", &path).env("NODE", &scene.node).env("NO_COLOR", "1").start();
        if block.contains("last-call simulate") {
            wait_until("the question", || shell.stdout().contains("[y/N]"));
            shell.type_in("y\n");
        }
        shell.end().with_status(0).stdout
    };
    section.split("```sh\n").skip(1).map(run).collect()
}

#[test]
fn a_game_day_foresees_the_outage_shows_it_and_leaves_the_node_as_it_was() {
    let (_kept, scene, cloud) = (history::keep(), Scene::new(), Cloud::start("aws"));
    let (app, found) = (single(&scene, scene.pod("single")), scene.marks());
    let _agent = scene.agent(&cloud, "");
    wait_for_reason(&scene, "Armed");

    let said = follow(&scene, RUNBOOKS[0]);

    assert_has(&said[0], &["1 of 1 node armed", "single (Deployment)", "1 outage", "notice of 2m"]);
    assert_has(&said[1], &["Outage: its Service had no Ready pod", "marks are off"]);
    assert_has(&said[2], &["has no marks"]);
    assert!(app.pods[0].is_gone() && scene.marks() == found);
}

#[test]
fn a_pool_is_drained_and_can_be_taken_back() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (old, _kubelet) = scene.add_to_pool("old");
    api::patch(&format!("/api/v1/nodes/{old}"), &json!({"metadata": {"labels": {"pool": "old"}}}));
    scene.edit_node(&json!({"metadata": {"labels": {"pool": "new"}}}));
    let web = scene.pod("web").on(&old).start();
    let _agent = scene.agent(&cloud, "");
    wait_for_reason(&scene, "Armed");

    let said = follow(&scene, RUNBOOKS[1]);

    for (said, expected) in
        said.iter().zip(["1 of 1 node armed", "nothing was changed", "1 of 1 node drained", "restored"])
    {
        assert_has(said, &[expected]);
    }
    assert!(said.len() == 4 && web.is_gone());
}

#[test]
fn what_happened_on_a_node_that_is_gone_is_found_in_the_history_first() {
    let (_kept, scene, cloud) = (history::keep(), Scene::new(), Cloud::start("aws"));
    single(&scene, scene.pod("checkout"));
    let agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    agent.result();
    agent.signal("TERM");
    agent.end();
    api::delete(&scene.node_path(), 0);

    let said = follow(&scene, RUNBOOKS[2]);

    assert_has(&said[0], &["preemption", "drained", "name: checkout", "outage: true"]);
    assert_has(&said[1], &["TerminationNotice", "NodeTermination", "checkout"]);
}
