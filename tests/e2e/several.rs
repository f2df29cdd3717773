//! `drain` and `restore` for several nodes, and kubectl's other habits.

use crate::command::{on_a_terminal, wait_for_screen};
use crate::prelude::*;
use crate::support::kubelet::Kubelet;
use crate::support::process::{binary, launched_by};

struct Pool {
    nodes: Vec<String>,
    /// One on each node.
    pods: Vec<Pod>,
    selector: String,
    _kubelets: Vec<Kubelet>,
    scene: Scene,
}

impl Pool {
    fn new(size: usize, shape: impl Fn(Draft) -> Draft) -> Self {
        let scene = Scene::new();
        let (nodes, kubelets): (Vec<_>, _) =
            (0..size).map(|nth| scene.add_to_pool(&format!("n{nth}"))).unzip();
        let pods =
            nodes.iter().map(|node| shape(scene.pod(&format!("on-{node}")).on(node)).start()).collect();
        Self { nodes, pods, selector: format!("-l pool={}", scene.name), _kubelets: kubelets, scene }
    }

    fn cordoned(&self) -> usize {
        self.nodes
            .iter()
            .filter(|node| api::get(&format!("/api/v1/nodes/{node}"))["spec"]["unschedulable"] == true)
            .count()
    }

    fn command(&self, words: &str) -> std::process::Command {
        self.scene.command(&format!("{words} {}", self.selector))
    }
}

fn json_lines(stdout: &str) -> Vec<Value> {
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn all_nodes_are_cordoned_first_and_then_drained_so_many_at_a_time_and_restored() {
    let pool = Pool::new(3, |pod| pod.needs(3));

    let results = json_lines(&pool.command("drain --max-nodes 2 -o json").run().with_status(0).stdout);

    assert_eq!(results.iter().map(|result| text(&result["node"])).collect::<Vec<_>>(), pool.nodes);
    assert!(results.iter().zip(&pool.pods).all(|(result, pod)| entry(result, pod)["outcome"] == "gone"));
    let calls = pool.scene.calls();
    let [first, second, third] = [0, 1, 2].map(|nth| calls.removal(&pool.pods[nth]).at);
    let cordons =
        calls.of("patch", "nodes").into_iter().filter(|call| call.body["spec"]["unschedulable"] == true);
    assert_eq!(cordons.filter(|call| call.code == 200 && call.at < first.min(second)).count(), 3);
    assert!((first - second).abs() < 3.0 && third > first.min(second) + 3.0);
    assert!(
        pool.nodes
            .iter()
            .all(|node| api::events("default", node).iter().any(|event| event["reason"] == "Drained"))
    );

    let restored = json_lines(&pool.command("restore --max-nodes 1 -o json").run().with_status(0).stdout);
    assert!(
        restored.len() == 3
            && restored.iter().all(|result| result["removed"][0] == "cordon")
            && pool.cordoned() == 0
    );
}

#[test]
fn what_kubectl_would_refuse_on_any_node_stops_all_and_a_dry_run_shows_each() {
    let pool = Pool::new(2, |pod| pod);
    let bare = pool.scene.pod("bare").bare().on(&pool.nodes[1]).start();

    assert_has(&pool.command("drain").run().complaint(1), &[&bare.id(), "--force"]);
    let plans = pool.command("drain --force --dry-run").run().with_status(0).stdout;

    assert!(plans.matches("Plan for node").count() == 2 && pool.scene.calls().writes().is_empty());
}

#[test]
fn a_node_that_cannot_be_drained_holds_up_no_other_and_is_named_last() {
    let pool = Pool::new(2, |pod| pod);
    let stuck = pool.scene.pod("stuck").never_stops().on(&pool.nodes[0]).start();

    let ended = pool
        .scene
        .command(&format!("drain {0} {1} {0} --timeout 3s", pool.nodes[0], pool.nodes[1]))
        .run()
        .with_status(3);

    assert!(pool.pods.iter().all(Pod::is_gone));
    assert_has(&ended.stderr, &[&format!("{}: {} ", pool.nodes[0], stuck.id())]);
    assert!(
        ended.stdout.ends_with(&format!("1 of 2 nodes drained; not drained: {}\n", pool.nodes[0])),
        "{}",
        ended.stdout
    );
}

#[test]
fn a_node_whose_turn_comes_too_near_the_deadline_is_left_running() {
    let pool = Pool::new(2, |pod| pod.needs(6));

    let ended = pool.command("drain --deadline 15s -o json").run().with_status(3);

    assert_has(&ended.stderr, &["share the deadline"]);
    assert_has(&text(&json_lines(&ended.stdout)[1]["error"]), &["not begun"]);
    assert!(pool.pods[0].is_gone() && pool.pods[1].is_untouched() && pool.cordoned() == 2);
}

#[test]
fn neither_budgets_nor_cordons_nor_one_nodes_pods_that_fail_delay_the_others() {
    let failing: [fn(&Request) -> bool; 3] = [
        |request| request.path().ends_with("/poddisruptionbudgets"),
        |request| request.method == "PATCH" && request.path().contains("/nodes/"),
        |request| {
            request.path() == "/api/v1/pods"
                && request.query("fieldSelector").is_some_and(|node| node.ends_with("n0"))
        },
    ];
    for fails in failing {
        let mut pool = Pool::new(2, |pod| pod);
        let proxy = pool.scene.proxy();
        proxy.only(fails, Fault::Status(503));
        let began = now();

        let _drain = pool.command("drain --deadline 24s --max-nodes 2").start();

        wait_until("the second node's pod", || pool.pods[1].is_gone());
        assert_within("its wait", pool.scene.calls().removal(&pool.pods[1]).at - began, 0.0..8.0);
    }
}

#[test]
fn a_voluntary_drain_of_several_does_without_the_list_of_budgets() {
    let mut pool = Pool::new(2, |pod| pod);
    let proxy = pool.scene.proxy();
    proxy.only(|request| request.path().ends_with("/poddisruptionbudgets"), Fault::Status(503));

    pool.command("drain").run().with_status(0);

    assert!(pool.pods.iter().all(|pod| pool.scene.calls().removal(pod).is_eviction()));
}

#[test]
fn a_pool_is_drained_within_a_low_limit_on_open_files_be_it_soft_or_hard() {
    for (limit, takes_turns) in [("--nofile=64:", false), ("--nofile=64:64", true)] {
        let pool = Pool::new(20, |pod| pod);
        let crowd = pool.scene.pods("more", 60, |pod| pod.on(&pool.nodes[fastrand::usize(..4)]));
        let words = format!("drain {} --deadline 2m --max-nodes 20 --log-level debug", pool.selector);

        let ended = pool.scene.aim(launched_by(&["prlimit", limit], &words)).run().with_status(0);

        assert!(pool.pods.iter().chain(&crowd).all(Pod::is_gone) && !ended.stderr.contains("open files"));
        assert_eq!(ended.stderr.contains("only 8 nodes are drained at a time"), takes_turns);
    }
}

#[test]
fn on_a_terminal_it_asks_once_shows_one_live_view_and_ctrl_c_begins_no_other_node() {
    let pool = Pool::new(3, |pod| pod.grace(60).never_stops());
    let mut terminal =
        on_a_terminal(&pool.scene, "", &format!("drain {} --deadline 5m --max-nodes 2", pool.selector));
    wait_for_screen(&terminal, "Drain 3 nodes? [y/N]");
    assert_eq!(pool.cordoned(), 0);

    terminal.type_in("y\n");
    wait_for_screen(&terminal, "0 of 3 nodes done");
    for node in &pool.nodes[..2] {
        wait_for_screen(&terminal, &format!("{node}  regular tier, 0 of 1 gone"));
    }
    terminal.type_in("\x03");

    assert_has(&terminal.end().with_status(3).stdout, &["0 of 3 nodes drained", "the nodes stay cordoned"]);
    assert!(pool.pods[2].is_untouched() && pool.cordoned() == 3);
}

#[test]
fn a_second_ctrl_c_ends_the_wait_for_a_server_that_has_stalled() {
    let mut pool = Pool::new(6, |pod| pod.grace(60).never_stops());
    let proxy = pool.scene.proxy();
    let drain = pool.command("drain").start();
    wait_until("the first node's drain", || pool.pods[0].is_deleted());
    proxy.set(|_| Fault::Stall);

    let began = now();
    drain.signal("INT");
    sleep(1.0);
    drain.signal("INT");

    assert_has(&drain.end().with_status(3).stderr, &["interrupted"]);
    assert_within("the time to exit", now() - began, 1.0..15.0);
}

#[test]
fn it_acts_as_another_user_and_in_their_groups() {
    let scene = Scene::new();
    let web = scene.pod("web").start();
    let drain = |words: &str| {
        scene
            .command(&format!("drain --as {words}"))
            .env("KUBECONFIG", testbed().join("admin.kubeconfig"))
            .run()
    };

    assert_has(&drain("somebody").complaint(1), &["User \"somebody\" cannot get"]);
    assert!(web.is_untouched());
    drain("somebody --as-group others --as-group system:masters").with_status(0);
    assert!(web.is_gone());
    scene.command("drain --as-group others").run().complaint(2);
}

#[test]
fn the_request_timeout_bounds_the_wait_for_an_answer_both_ways() {
    let mut scene = Scene::new();
    let proxy = scene.proxy();
    let status = |timeout| scene.command(&format!("status {} --request-timeout {timeout}", scene.node)).run();
    proxy.set(|_| Fault::Latency(1.5));
    assert_has(&status("1s").complaint(1), &["did not answer in time"]);

    proxy.set(|_| Fault::Latency(13.0));

    assert_has(&status("30s").stdout, &["0 of 1 node armed"]);
}

#[test]
fn a_pod_that_is_stuck_terminating_is_given_up_on_when_asked() {
    let scene = Scene::new();
    let [old, new] = ["old", "new"].map(|name| scene.pod(name).grace(1).never_stops().start());
    api::delete(&old.path(), 1);
    sleep(3.1);

    let result = scene
        .command("drain --skip-wait-for-delete-timeout 2 --chunk-size 1 -o json")
        .run()
        .with_status(0)
        .json();

    for pod in [&old, &new] {
        assert_has(&text(&entry(&result, pod)["reason"]), &["terminating for too long"]);
    }
    assert!(seconds(&result["endedAt"]) > scene.calls().removal(&new).at + 2.0 && !new.is_gone());
}

#[test]
fn as_a_plugin_of_kubectl_its_help_says_so() {
    let scene = Scene::new();
    std::os::unix::fs::symlink(binary(), scene.folder.join("kubectl-last_call")).unwrap();
    let help = |words| {
        tool(
            "sh",
            &[
                "-c",
                &format!("PATH=$0:$PATH kubectl last-call {words} --help"),
                &scene.folder.display().to_string(),
            ],
        )
    };

    assert_has(&help(""), &["Usage: kubectl last-call <COMMAND>", "\n  kubectl last-call status"]);
    assert_has(&help("drain"), &["Usage: kubectl last-call drain", "\n  kubectl last-call drain node-1"]);
}
