//! last-call beside a bare client, and beside another build, in one run.

use std::process::Command;

use crate::cost::{Cost, show_costs};
use crate::support::cloud::{Cloud, GCE_PREEMPTED};
use crate::support::process::{Launch, Process, binary};
use crate::support::scene::Scene;
use crate::support::{api, sleep, wait_until};
use crate::{at_most, cpu, show};

/// Pods that can be drained once.
pub trait Drainable {
    fn by_the_floor(self) -> Cost;
    fn by(self, binary: &str) -> Drained;
}

pub struct Drained {
    pub cost: Cost,
    /// In the whole drain.
    pub requests: f64,
    pub peak_memory: f64,
}

/// Each ratio is the median of the pairs' ratios.
pub struct Compared {
    pub ours: Vec<Drained>,
    pub seconds: f64,
    pub time_ratio: f64,
    pub server_cpu_ratio: f64,
    /// To the baseline's, if there is one.
    pub agents_cpu_ratio: Option<f64>,
}

pub fn pairs_or(usual: usize) -> usize {
    std::env::var("PAIRS").map_or(usual, |pairs| pairs.parse().unwrap())
}

/// This machine's speed drifts, so the two run in pairs, and take turns at going first.
/// With `BASELINE`, that binary runs next to each of last-call's runs, and those two take turns too.
pub fn beside_the_floor<D: Drainable>(pairs: usize, pods: impl Fn() -> D) -> Compared {
    let (baseline, mut theirs) = (std::env::var("BASELINE").ok(), Vec::new());
    let pair = |nth: usize| {
        let early = nth.is_multiple_of(2).then(|| pods().by_the_floor());
        let mut run_baseline = |is_due: bool| {
            theirs.extend(baseline.iter().filter(|_| is_due).map(|binary| pods().by(binary).cost));
        };
        run_baseline(nth % 4 < 2);
        let ours = pods().by(&binary());
        run_baseline(nth % 4 >= 2);
        (ours, early.unwrap_or_else(|| pods().by_the_floor()))
    };
    let (drains, floor): (Vec<_>, Vec<_>) = (0..pairs_or(pairs)).map(pair).unzip();
    let ours: Vec<_> = drains.iter().map(|run| &run.cost).collect();
    let seconds = show_costs("last-call", &ours);
    let ratio = |what: &str, others: &[Cost], of: fn(&Cost) -> f64| {
        show(
            &format!("each pair's ratio of {what}"),
            ours.iter().zip(others).map(|(ours, other)| of(ours) / of(other)),
        )
    };
    let compare = |who: &str, others: &[Cost]| {
        show_costs(who, &others.iter().collect::<Vec<_>>());
        (
            ratio("time", others, |run| run.seconds),
            ratio("the API server's CPU", others, |run| run.cpu[cpu::API_SERVER]),
        )
    };
    let agents_cpu_ratio = baseline.map(|_| {
        at_most("times the baseline", compare("the baseline", &theirs).0, 1.0);
        ratio("the agents' CPU", &theirs, |run| run.cpu[cpu::AGENTS])
    });
    let (time_ratio, server_cpu_ratio) = compare("the floor", &floor);
    let in_all = |of: fn(&Cost) -> f64| ours.iter().map(|run| of(run)).sum();
    at_most("429s in all runs", in_all(Cost::throttled_count), floor.iter().map(Cost::throttled_count).sum());
    at_most("of those, sent again within their second", in_all(Cost::hasty_retries), 0.0);
    at_most("pods deleted without their mark", in_all(Cost::unmarked), 0.0);
    Compared { ours: drains, seconds, time_ratio, server_cpu_ratio, agents_cpu_ratio }
}

/// An idle agent on each node. All use the scene's credential, as a DaemonSet's agents share one service account.
pub fn start_agents(binary: &str, scene: &Scene, cloud: &Cloud, nodes: &[&str], flags: &str) -> Vec<Process> {
    let start = |node| {
        let words = format!("run {} -o json --node-name {node} {flags}", cloud.flags());
        let mut agent = Command::new(binary);
        agent.env_clear().args(words.split_whitespace());
        scene.aim(agent).start().armed()
    };
    let agents: Vec<_> = nodes.iter().map(start).collect();
    wait_until("the long polls", || cloud.asked(GCE_PREEMPTED) >= 2 * agents.len());
    // An agent is idle once it has written its first heartbeat, and its watch has shown that.
    for node in nodes {
        wait_until("the heartbeat", || {
            !api::condition(&api::get(&format!("/api/v1/nodes/{node}")), "TerminationHandlerReady").is_null()
        });
    }
    sleep(0.2);
    agents
}

/// The logs are cheap to read. The audit log is not, and is left alone until it is over.
pub fn wait_for_deletes(agents: &[Process], each: usize) {
    for agent in agents {
        wait_until("the deletes", || agent.log().matches(" with grace ").count() >= each);
    }
}
