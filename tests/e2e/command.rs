//! `last-call drain` as a person uses it: the question, rehearsals, the terminal, Ctrl-C and JSON.

use std::process::Command;

use crate::prelude::*;
use crate::support::process::binary;

/// Runs on a terminal of 80 columns, whose whole output arrives as stdout.
pub fn on_a_terminal(scene: &Scene, variables: &str, words: &str) -> Process {
    let line = format!("stty cols 80 rows 24; exec env TERM=xterm {variables} {} {words}", binary());
    scene
        .aim(Command::new("script"))
        .env_remove("NO_COLOR")
        .env("SHELL", "/bin/sh")
        .args(["-qefc", &line, "/dev/null"])
        .start()
}

#[track_caller]
pub fn wait_for_screen(terminal: &Process, text: &str) {
    wait_until(text, || terminal.stdout().contains(text));
}

#[test]
fn on_a_terminal_it_shows_the_context_and_the_plan_and_asks() {
    let scene = Scene::new();
    let web = scene.pod("web").start();
    for (answer, status) in [("\n", 1), ("y\n", 0)] {
        let mut terminal = on_a_terminal(&scene, "", "drain --deadline 2m");
        wait_for_screen(&terminal, "[y/N]");
        assert_has(&terminal.stdout(), &["context scene", "Plan for node", &web.id()]);
        assert!(scene.calls().writes().is_empty());

        terminal.type_in(answer);

        terminal.end().with_status(status);
        assert_eq!(web.is_gone(), status == 0);
    }
}

#[test]
fn the_cut_offs_that_were_confirmed_are_those_that_apply() {
    let scene = Scene::new();
    let web = scene.pod("web").owned_by("StatefulSet").grace(600).start();
    scene.pod("dns").system().start();
    let deadline = now().ceil() + 78.0;
    let mut terminal = on_a_terminal(&scene, "", &format!("drain --deadline {}", timestamp(deadline)));
    wait_for_screen(&terminal, "[y/N]");
    let asked = now();
    assert_has(&terminal.stdout(), &["left, and the deadline does not wait"]);
    sleep(6.0);

    terminal.type_in("y\n");

    terminal.end().with_status(0);
    // The reserve is a third of the window. A plan made after the answer would have 2 s less of it.
    let (calls, reserve) = (scene.calls(), (deadline - asked) / 3.0);
    let end = calls.removal(&web).at + calls.removal(&web).grace();
    assert_within("the time left after its grace", deadline - end, reserve + 1.5..reserve + 4.5);
}

#[test]
fn a_plan_that_has_become_much_worse_is_asked_about_again() {
    let scene = Scene::new();
    let db = scene.pod("db").grace(5).start();
    let mut terminal = on_a_terminal(&scene, "", "drain --deadline 2m");
    wait_for_screen(&terminal, "[y/N]");
    scene.budget("db", "db", 1);

    terminal.type_in("y\n");

    wait_until("the second question", || terminal.stdout().matches("[y/N]").count() == 2);
    assert_has(&terminal.stdout(), &["has become worse", "/db is overridden"]);
    terminal.type_in("n\n");
    terminal.end().with_status(1);
    assert!(db.is_untouched() && scene.calls().writes().is_empty());
}

#[test]
fn live_progress_says_who_is_machine_held_and_ctrl_c_says_how_to_restore() {
    let scene = Scene::new();
    scene.pod("quick").start();
    scene.pod("slow").never_stops().start();
    scene.pod("db").start();
    scene.budget("db", "db", 1);
    let mut terminal = on_a_terminal(&scene, "NO_COLOR=1", "drain --deadline 5m --yes");

    for shown in ["regular tier", "1 of 3 pods gone", " left", "slow  stopping", "allows no eviction"] {
        wait_for_screen(&terminal, shown);
    }
    terminal.type_in("\x03");

    let screen = terminal.end().with_status(3).stdout;
    assert_has(
        &screen,
        &["is cordoned", "2 pods deleted and 1 left running", &format!("last-call restore {}", scene.node)],
    );
    let is_colour =
        |code: &str| code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m');
    assert!(!screen.split("\x1b[").skip(1).any(is_colour), "{screen:?}");
}

#[test]
fn in_a_pipe_there_are_plain_lines_and_a_summary() {
    let scene = Scene::new();
    let db = scene.pod("db").grace(600).start();
    scene.budget("db", "db", 1);

    let ended = scene.command("drain --deadline 30s").run().with_status(0);

    assert_has(
        &ended.stderr,
        &["regular tier begins", &format!("{} deleted with grace", db.id()), "is gone after"],
    );
    assert_has(&ended.stdout, &["1 pod gone", "Budget overridden", "Grace shortened: 1", "s of 600s"]);
    assert!(!ended.stderr.contains('\x1b') && !ended.stdout.contains('\x1b'));
}

#[test]
fn json_has_the_promised_fields_and_logs_can_be_json_too() {
    let scene = Scene::new();
    let web = scene.pod("web").grace(9).start();
    let deadline = timestamp(now().ceil() + 120.0);

    let ended = scene
        .command(&format!("drain node/{} --deadline {deadline} -o JSON --log-format json", scene.node))
        .run()
        .with_status(0);

    let (result, reference) =
        (ended.json(), std::fs::read_to_string(repository("docs/reference.md")).unwrap());
    assert_eq!(
        [&result["node"], &result["cause"], &result["outcome"]],
        [&json!(scene.node), &json!("manual"), &json!("drained")]
    );
    assert_eq!(seconds(&result["deadline"]), seconds(&json!(deadline)));
    let pod = entry(&result, &web);
    let facts =
        ["namespace", "name", "tier", "method", "graceSeconds", "outcome"].map(|field| pod[field].clone());
    assert_eq!(json!(facts), json!([scene.name, "web", "regular", "delete", 9, "gone"]));
    assert!(
        ["startedAt", "deletedAt", "stoppedAt", "goneAt"]
            .map(|time| seconds(pod.get(time).unwrap_or(&result[time])))
            .is_sorted()
    );
    for field in result.as_object().unwrap().keys().chain(pod.as_object().unwrap().keys()) {
        assert!(reference.contains(&format!("`{field}`")), "docs/reference.md lacks {field}");
    }
    let logs: Vec<Value> = ended.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        logs.iter().any(|line| line["event"] == "pod-deleted"
            && line["pod"] == *web.id()
            && line["level"] == "INFO")
    );
    assert_eq!(scene.command("drain --deadline 1m --log-level warn").run().with_status(0).stderr, "");
}

#[test]
fn a_dry_run_stores_nothing() {
    let scene = Scene::new();
    let pods = [scene.pod("web"), scene.pod("db").grace(5), scene.pod("dns").system()].map(Draft::start);
    scene.budget("db", "db", 1);
    let found = scene.marks();

    let plan = scene.command("drain --deadline 30s --dry-run").run().with_status(0).stdout;
    assert_has(
        &plan,
        &[
            "regular tier, 2 pods",
            "evict",
            "/db is overridden at 1",
            "system tier, 1 pod",
            "nothing was changed",
        ],
    );
    assert!(scene.calls().writes().is_empty());

    let result = scene.command("drain --deadline 30s --dry-run=server -o json").run().with_status(0).json();
    assert_eq!(
        (&result["dryRun"], &entry(&result, &pods[0])["outcome"]),
        (&json!("server"), &json!("planned"))
    );
    assert_has(&text(&entry(&result, &pods[1])["reason"]), &["disruption budget"]);
    let calls = scene.calls();
    assert!(calls.writes().iter().all(|call| call.is_dry_run()) && !calls.of("patch", "nodes").is_empty());
    assert!(pods.iter().all(|pod| calls.to(pod).len() >= 2 && pod.is_untouched()) && scene.marks() == found);

    scene.deny(&[("delete", "pods")]);
    assert_has(
        &scene.command("drain --deadline 30s --dry-run=server").run().with_status(3).stdout,
        &["its deletion was refused"],
    );
}
