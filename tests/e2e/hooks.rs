//! `--before-drain` and `--after-drain`.

use std::process::Command;

use crate::check::answer;
use crate::prelude::*;
use crate::support::vm::Vm;

fn with(mut command: Command, hooks: &[(&str, &str)]) -> Command {
    for (point, hook) in hooks {
        command.arg(format!("--{point}-drain={hook}"));
    }
    command
}

fn body(request: &Request) -> Value {
    serde_json::from_str(&request.body).unwrap()
}

/// A hook that adds the time to a file, and then takes so many seconds.
fn stamp(scene: &Scene, file: &str, takes: u32) -> String {
    format!("sh -c 'date +%s.%N >>$0; sleep {takes}' {}", scene.write(file, ""))
}

fn stamps(scene: &Scene, file: &str) -> Vec<f64> {
    std::fs::read_to_string(scene.folder.join(file))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

#[test]
fn hooks_run_in_order_around_the_pods_and_get_the_clouds_words_as_data() {
    let (scene, cloud, receiver) = (Scene::new(), Cloud::start("azure"), Recorder::accepting());
    let web = scene.pod("web").needs(1).start();
    let (input, url) = (scene.write("the input", ""), receiver.server.url());
    let (first, last, keep) = (stamp(&scene, "first", 2), stamp(&scene, "last", 2), format!("tee '{input}'"));
    let hooks = [("before", &*first), ("before", &keep), ("before", &url), ("after", &url), ("after", &last)];
    let agent = with(scene.agent_command(&cloud, ""), &hooks).start().armed();
    let mut event = azure_event("a", "Preempt", Some(now() + 120.0));
    event["Description"] = format!("'; touch {0}/x; $(touch {0}/x)", scene.folder.display()).into();

    cloud.schedule(&[event]);

    scene.wait_until_drained();
    let (calls, drained, told) = (scene.calls(), now(), receiver.requests());
    let ([first], [last]) = (&stamps(&scene, "first")[..], &stamps(&scene, "last")[..]) else { panic!() };
    assert!(calls.of("patch", "nodes")[0].at < *first && first + 2.0 < calls.mark(&web).at);
    assert!(seconds(&agent.result()["endedAt"]) <= *last && last + 2.0 < drained);
    let [before, after] = [0, 1].map(|nth| body(&told[nth]));
    assert_eq!(before, serde_json::from_slice::<Value>(&std::fs::read(input).unwrap()).unwrap());
    assert!(before["event"] == "before-drain" && before["result"].is_null() && before["node"] == *scene.node);
    assert_has(&text(&before["notice"]["description"]), &["$(touch"]);
    assert!(after["event"] == "after-drain" && after["result"]["outcome"] == "drained" && told.len() == 2);
    assert!(!scene.folder.join("x").exists() && agent.stdout().lines().count() == 1);
}

#[test]
fn no_broken_hook_keeps_a_pod_or_shows_its_url() {
    let scene = Scene::new();
    let web = scene.pod("web").start();
    let silent = Recorder::start(None, |_| Reply::Hang);
    let refusing = Recorder::start(None, |_| Reply::text(500, "hunter2"));
    let [hangs, refuses] = [&silent, &refusing].map(|receiver| format!("{}/hunter2", receiver.server.url()));
    let orphan = scene.write("orphan", "");
    let forks = format!("sh -c 'sleep 600 & echo $! >$0; wait' {orphan}");
    let hooks = [
        ("before", "/no/such/program", "1 (/no/such/program) failed: it cannot be started"),
        (
            "before",
            r"sh -c 'printf no\\033[2J >&2; exit 7'",
            r"2 (sh) failed: exit status: 7; it said: no\u{1b}[2J",
        ),
        ("before", "sh -c 'yes & yes >&2'", "3 (sh) did not finish in 1s"),
        ("before", &forks, "4 (sh) did not finish in 1s"),
        ("before", &hangs, "5 (a URL) did not finish in 1s"),
        ("after", &refuses, "1 (a URL) failed: it answered 500"),
        ("after", "http://127.0.0.1:1/hunter2", "2 (a URL) failed"),
        ("after", "sh -c 'sleep 3 & exit 0'", "3 (sh) finished"),
    ];
    let drain = scene.command("drain --deadline 2m --hook-timeout 1s --log-format json");

    let ended = with(drain, &hooks.map(|(point, hook, _)| (point, hook))).run().with_status(0);

    let lines =
        ended.stderr.lines().map(|line| text(&serde_json::from_str::<Value>(line).unwrap()["message"]));
    let log = lines.collect::<Vec<_>>().join("\n");
    for (point, _, said) in hooks {
        assert_has(&log, &[&format!("{point}-drain hook {said}")]);
    }
    assert!(web.is_gone() && !log.contains("hunter2") && log.len() < 5000, "{log}");
    let orphan =
        std::fs::read_to_string(format!("/proc/{}/cmdline", std::fs::read_to_string(orphan).unwrap().trim()));
    assert_eq!(orphan.unwrap_or_default(), "");
}

#[test]
fn a_hook_that_hangs_is_cut_so_that_a_pod_keeps_its_minimum_grace() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").annotated("last-call/min-grace", "12s").start();
    let hooks = [("before", "sleep 600"); 4];
    let agent = with(scene.agent_command(&cloud, "--hook-timeout 5m"), &hooks).start().armed();

    cloud.preempt(20.0);

    assert_eq!(agent.result()["outcome"], "drained");
    assert_within("the grace", scene.calls().removal(&web).grace(), 12.0..13.5);
    agent.wait_for_log("before-drain hook 4 (sleep) did not finish in 1s");
}

#[test]
fn a_hook_follows_a_deadline_that_comes_while_it_runs() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let (slow, last) = (stamp(&scene, "slow", 600), stamp(&scene, "last", 0));
    let hooks = [("before", &*slow), ("after", &last)];
    let agent = with(scene.agent_command(&cloud, "--hook-timeout 5m"), &hooks).start().armed();
    agent.signal("USR1");
    wait_until("the hook", || !stamps(&scene, "slow").is_empty());

    let deadline = cloud.preempt(20.0);

    agent.wait_for_log("before-drain hook 1 (sh) did not finish");
    scene.wait_until_drained();
    assert!(web.is_gone() && stamps(&scene, "last")[0] < deadline && stamps(&scene, "slow").len() == 1);
}

#[test]
fn a_restarted_agent_repeats_only_the_hook_that_had_not_finished() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let [quick, slow, last] =
        [("quick", 0), ("slow", 4), ("last", 0)].map(|(file, takes)| stamp(&scene, file, takes));
    let hooks = [("before", &*quick), ("before", &slow), ("after", &last)];
    let start = || with(scene.agent_command(&cloud, ""), &hooks).start().armed();
    let agent = start();
    cloud.preempt(120.0);
    wait_until("the record", || scene.record()["drain"]["finishedHooks"] == json!(["before-drain/1"]));

    drop(agent);
    assert!(web.is_untouched());
    let agent = start();
    scene.wait_until_drained();
    drop(agent);
    let agent = start();
    let late = scene.pod("late").create();

    wait_until("the late pod's result", || agent.stdout().contains(&late.uid));
    assert_eq!(["quick", "slow", "last"].map(|file| stamps(&scene, file).len()), [1, 2, 1]);
}

#[test]
fn check_fails_on_a_missing_program_and_neither_it_nor_a_dry_run_runs_a_hook() {
    let scene = Scene::new();
    let good = stamp(&scene, "ran", 0);
    let check =
        |hook| with(scene.command("check --provider none"), &[("before", &good), ("after", hook)]).run();

    let said = check("no-such-program --flag").with_status(1).stdout;

    assert!(answer(&said, "before-drain hook 1").starts_with("ok"), "{said}");
    assert_has(&answer(&said, "after-drain hook 1"), &["no-such-program: there is no such program"]);
    assert!(!check("http://127.0.0.1:1/hunter2").with_status(0).stdout.contains("hunter2"));
    for bad in ["htps://example.com/hunter2", "https://example.com/hunter2 x", "echo 'hunter2"] {
        let complaint = check(bad).complaint(2);
        assert!(complaint.contains("--after-drain") && !complaint.contains("hunter2"), "{complaint}");
    }
    with(scene.command("drain --deadline 1m --dry-run"), &[("before", &good), ("after", &good)])
        .run()
        .with_status(0);
    assert!(stamps(&scene, "ran").is_empty());
}

#[test]
fn a_hook_gets_past_the_units_sandbox_by_starting_another_unit_before_the_power_goes() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    let unit = "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nExecStart=sh -c 'sleep 2; touch /var/flushed'\n";
    vm.sh(&format!("cp {} /etc/systemd/system/", scene.write("flush-cache.service", unit)));
    let hooks =
        "LAST_CALL_BEFORE_DRAIN=touch /var/direct\nLAST_CALL_AFTER_DRAIN=systemctl start flush-cache.service";
    vm.install(&scene, &format!("LAST_CALL_PROVIDER=none\n{hooks}"));

    vm.sh("systemctl poweroff");

    vm.wait_until_off();
    vm.boot_again();
    vm.sh("test -e /var/flushed; test ! -e /var/direct");
}
