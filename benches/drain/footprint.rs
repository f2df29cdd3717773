//! What the agent costs while it waits, and whether that stays so.

use crate::lists::in_parallel;
use crate::support::cloud::{AWS_SPOT, Cloud};
use crate::support::history::{self, INTERRUPTIONS};
use crate::support::http::free_port;
use crate::support::process::{Process, binary};
use crate::support::scene::Scene;
use crate::support::{api, now, sleep, wait_until};
use crate::{RUNS, at_most, cpu, show};

const IDLE_SECONDS: f64 = 30.0;
/// Interruptions.
const STORED: usize = 10_000;
/// The starts of agents from which the cost of pruning is worked out.
const ROUNDS: usize = 500;

/// A field of `/proc/PID/status`, such as `VmRSS`, in MiB.
pub fn memory(process: &Process, field: &str) -> f64 {
    let status = std::fs::read_to_string(process.proc("status")).unwrap();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<f64>().ok());
    kib.unwrap() / 1024.0
}

fn cpu_seconds(process: &Process) -> f64 {
    cpu::of_process(process.proc(""))
}

pub fn idle() {
    at_most("the static binary, MB", std::fs::metadata(binary()).unwrap().len() as f64 / 1e6, 14.0);
    let scene = Scene::new();
    in_parallel(STORED, |nth| drop(api::create(INTERRUPTIONS, &history::sample("gone", nth))));
    let clouds = ["aws", "gce", "azure"].map(Cloud::start);
    let agents = clouds
        .each_ref()
        .map(|cloud| [(); RUNS].map(|()| scene.agent(cloud, &format!("--listen 127.0.0.1:{}", free_port()))));
    // Until the threads of the start have ended.
    sleep(12.0);
    let (began, before) = (now(), agents.each_ref().map(|agents| agents.each_ref().map(cpu_seconds)));
    sleep(IDLE_SECONDS);
    let elapsed = now() - began;
    for ((cloud, agents), before) in clouds.iter().zip(&agents).zip(before) {
        let shares =
            agents.iter().zip(before).map(|(agent, before)| 100.0 * (cpu_seconds(agent) - before) / elapsed);
        at_most("CPU", show(&format!("{}, % of a core", cloud.provider), shares), 0.1);
        at_most(
            "memory",
            show(
                &format!("{}, MiB resident", cloud.provider),
                agents.iter().map(|agent| memory(agent, "VmRSS")),
            ),
            11.0,
        );
    }
    drop(agents);
    pruning(&scene, &clouds[0]);
}

fn pruning(scene: &Scene, cloud: &Cloud) {
    let lists = || scene.calls().of("list", "interruptions").len();
    let before = lists();
    let start = |_| {
        let agent = scene.agent(cloud, "--log-level debug");
        agent.wait_for_log("a round of pruning is over");
    };
    in_parallel(ROUNDS, start);
    let per_round = (lists() - before) as f64 / ROUNDS as f64;
    println!("  lists for each round, in {ROUNDS} rounds: {per_round:.2}");
    // A round comes every 36 hours on average.
    at_most("lists an hour, for 5,000 agents", per_round * 5000.0 / 36.0, 600.0);

    let agent = scene.agent(cloud, "--history 5s --listen 127.0.0.1:0");
    let left = || api::get(&format!("{INTERRUPTIONS}?limit=1"))["metadata"]["remainingItemCount"].as_u64();
    while let Some(earlier) = left() {
        wait_until("the pruning to go on", || left() < Some(earlier.saturating_sub(500)));
    }
    // Until the threads of the start have ended.
    sleep(12.0);
    at_most("MiB resident, after it has deleted them all", memory(&agent, "VmRSS"), 11.0);
}

pub fn soak() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let agent = scene.agent(&cloud, "--poll-interval 1us");
    let poll = |polls: usize| {
        for _ in 0..polls / 1000 {
            cloud.wait_for_polls(AWS_SPOT, 1000);
        }
    };
    poll(5000);
    stays_flat("100,000 polls", &agent, || poll(100_000));
    drop(agent);

    let agent = scene.agent(&cloud, "--poll-interval 20ms");
    let notify = |notices: usize| {
        for _ in 0..notices {
            let pod = scene.pod("web").start();
            cloud.preempt(120.0);
            scene.wait_until_drained();
            cloud.withdraw();
            wait_until("the restore", || pod.is_gone() && scene.record().is_null());
        }
    };
    notify(20);
    stays_flat("100 withdrawn notices", &agent, || notify(100));
}

/// The heap counts, and not the binary's pages, which come and go with the page cache.
fn stays_flat(what: &str, agent: &Process, work: impl Fn()) {
    let before = (memory(agent, "RssAnon"), agent.descriptors());
    work();
    let after = (memory(agent, "RssAnon"), agent.descriptors());
    println!("  {what}: heap {:.2} to {:.2} MiB, descriptors {} to {}", before.0, after.0, before.1, after.1);
    at_most("heap's growth, MiB", after.0 - before.0, 0.5);
    at_most("descriptors' growth (the pool's size varies)", after.1 as f64 - before.1 as f64, 4.0);
}
