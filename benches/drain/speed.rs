//! From a notice to the last delete, by the API server's audit log.

use std::process::Command;

use serde_json::json;

use crate::footprint::memory;
use crate::support::cloud::{Cloud, GCE_PREEMPTED};
use crate::support::distance::distant_port;
use crate::support::pod::Pod;
use crate::support::process::{Launch, binary};
use crate::support::scene::Scene;
use crate::support::survival::Survival;
use crate::support::{api, kubelet, now, sleep, wait_for, wait_until};
use crate::{RUNS, at_most, cpu, floor, judge, show};

const FULL_NODE: usize = 110;
/// A run of under a second is cheap, and is easily disturbed.
const SHORT_RUNS: usize = 3 * RUNS;
const LONG_RUNS: usize = 3;
const ROUND_TRIP: f64 = 0.05;

/// Nodes with running pods and no kubelet, whose work would only compete for this machine's cores.
/// All use the first one's credential, as a DaemonSet's agents share one service account.
struct Fleet(Vec<(Scene, Vec<Pod>)>, u16);

struct Timed {
    seconds: f64,
    cpu: [f64; cpu::PARTS.len()],
}

struct Drained {
    timed: Timed,
    requests: f64,
    throttled: f64,
    /// Writes to a pod that were throttled, and sent again sooner than the least that a 429 asks for.
    hasty_retries: f64,
    peak_memory: f64,
}

impl Fleet {
    fn new(nodes: usize, pods: usize, port: u16) -> Self {
        Self::of_size(nodes, pods, 0, port)
    }

    /// Each pod has so many bytes of variables, as real ones that are large do.
    fn of_size(nodes: usize, pods: usize, bytes: usize, port: u16) -> Self {
        let variable = |nth| json!({"name": format!("SETTING_{nth:04}"), "value": "x".repeat(66)});
        let variables = json!((0..bytes / 100).map(variable).collect::<Vec<_>>());
        let node = |_| {
            let mut scene = Scene::extra();
            (scene.kubelet, scene.server) = (None, format!("https://127.0.0.1:{port}"));
            // With no owner, as the garbage collector would keep looking the tests' made-up one up.
            let start = |index| {
                let mut draft = scene.pod(&format!("web-{index}")).bare();
                draft.object["spec"]["containers"][0]["env"] = variables.clone();
                let pod = draft.create();
                kubelet::run(&pod);
                pod
            };
            let pods = std::thread::scope(|threads| {
                let halves = [0, 1].map(|half| {
                    threads.spawn(move || (half..pods).step_by(2).map(start).collect::<Vec<_>>())
                });
                halves.map(|half| half.join().unwrap()).concat()
            });
            (scene, pods)
        };
        let nodes = (0..nodes).map(node).collect();
        // The controllers catch up with the new pods.
        sleep(1.0);
        Self(nodes, port)
    }

    fn first(&self) -> &Scene {
        &self.0[0].0
    }

    fn pods(&self) -> usize {
        self.0.iter().map(|(_, pods)| pods.len()).sum()
    }

    /// Fails if a pod was missed.
    fn last_removal(&self) -> f64 {
        wait_for("every pod's removal", || {
            let calls = self.first().calls();
            let mut removals = calls.removals();
            removals.sort_by_key(|call| (&call.namespace, &call.name));
            removals.dedup_by_key(|call| (&call.namespace, &call.name));
            (removals.len() == self.pods())
                .then(|| removals.iter().map(|call| call.ended).fold(0.0, f64::max))
        })
    }

    /// `work` returns when the last delete is in. Also returns when it began.
    fn time(&self, work: impl FnOnce()) -> (Timed, f64) {
        let mut began = 0.0;
        let cpu = cpu::during(|| {
            began = now();
            work();
        });
        (Timed { seconds: self.last_removal() - began, cpu }, began)
    }

    fn by_the_floor(self) -> Timed {
        let (token, port) = (&self.first().token, self.1);
        let work = || {
            std::thread::scope(|threads| {
                for (_, pods) in &self.0 {
                    threads.spawn(move || floor::mark_and_delete(port, token, pods));
                }
            });
        };
        self.time(work).0
    }

    fn by_kubectl(self) -> f64 {
        let scene = self.first();
        scene.bind("cluster-admin");
        let began = now();
        let kubectl = scene.aim(Command::new("kubectl")).args(["drain", "--force", &scene.node]).start();
        wait_until("kubectl to begin", || kubectl.stdout().contains("evicting"));
        wait_until("kubectl's evictions", || {
            sleep(1.0);
            scene.calls().removals().len() >= self.pods()
        });
        self.last_removal() - began
    }

    fn by_last_call(self) -> Drained {
        self.by(&binary())
    }

    fn by(self, binary: &str) -> Drained {
        let cloud = Cloud::start("gce");
        let start = |(scene, _): &(Scene, _)| {
            let words = format!("run {} -o json --node-name {}", cloud.flags(), scene.node);
            let mut agent = Command::new(binary);
            agent.env_clear().args(words.split_whitespace());
            self.first().aim(agent).start().armed()
        };
        let agents: Vec<_> = self.0.iter().map(start).collect();
        wait_until("the long polls", || cloud.asked(GCE_PREEMPTED) >= 2 * agents.len());
        // An agent is idle once it has written its first heartbeat, and its watch has shown that.
        for (scene, _) in &self.0 {
            wait_until("the heartbeat", || {
                !api::condition(&scene.read_node(), "TerminationHandlerReady").is_null()
            });
        }
        sleep(4.0 * ROUND_TRIP);
        let (timed, began) = self.time(|| {
            cloud.preempt(30.0);
            // The logs are cheap to read. The audit log is not, and is left alone until it is over.
            for (agent, (_, pods)) in agents.iter().zip(&self.0) {
                wait_until("the deletes", || agent.log().matches(" with grace ").count() == pods.len());
            }
        });
        if let ([agent], [(_, pods)]) = (&agents[..], &self.0[..]) {
            for pod in pods {
                api::delete(&pod.path(), 0);
            }
            agent.result();
            wait_until("the Events", || self.first().calls().of("create", "events").len() >= pods.len() + 3);
        }
        let calls: Vec<_> = self.first().calls().0.into_iter().filter(|call| call.at > began).collect();
        let throttled: Vec<_> = calls.iter().filter(|call| call.code == 429).collect();
        let hasty = throttled
            .iter()
            .filter(|first| first.resource.starts_with("pods") && !first.name.is_empty())
            .filter(|first| {
                calls.iter().any(|next| {
                    next.uri == first.uri
                        && next.verb == first.verb
                        && next.at > first.at
                        && next.at < first.ended + 1.0
                })
            });
        Drained {
            timed,
            requests: calls.len() as f64,
            throttled: throttled.len() as f64,
            hasty_retries: hasty.count() as f64,
            peak_memory: memory(&agents[0], "VmHWM"),
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for (scene, _) in &self.0 {
            api::delete(&format!("/api/v1/namespaces/{}/pods", scene.name), 0);
        }
    }
}

struct Compared {
    ours: Vec<Drained>,
    seconds: f64,
    times_the_floor: f64,
}

/// This machine's speed drifts, so the two run in pairs, and take turns at going first.
/// With `BASELINE`, that binary runs next to each of last-call's runs, and those two take turns too.
fn beside_the_floor(pairs: usize, fleet: impl Fn() -> Fleet) -> Compared {
    let (baseline, mut theirs) = (std::env::var("BASELINE").ok(), Vec::new());
    let pair = |nth: usize| {
        let early = nth.is_multiple_of(2).then(|| fleet().by_the_floor());
        let mut run_baseline = |is_due: bool| {
            theirs.extend(baseline.iter().filter(|_| is_due).map(|binary| fleet().by(binary).timed));
        };
        run_baseline(nth % 4 < 2);
        let ours = fleet().by_last_call();
        run_baseline(nth % 4 >= 2);
        (ours, early.unwrap_or_else(|| fleet().by_the_floor()))
    };
    let (ours, floor): (Vec<_>, Vec<_>) = (0..pairs).map(pair).unzip();
    let seconds = show_timed("last-call", ours.iter().map(|run| &run.timed));
    let ratio_to = |who: &str, others: &[Timed]| {
        show_timed(who, others.iter());
        show(
            "each pair's ratio",
            ours.iter().zip(others).map(|(ours, other)| ours.timed.seconds / other.seconds),
        )
    };
    if baseline.is_some() {
        at_most("times the baseline", ratio_to("the baseline", &theirs), 1.0);
    }
    let times_the_floor = ratio_to("the floor", &floor);
    show("requests that were throttled", ours.iter().map(|run| run.throttled));
    at_most("of those, sent again within their second", ours.iter().map(|run| run.hasty_retries).sum(), 0.0);
    Compared { ours, seconds, times_the_floor }
}

/// Returns the median of the seconds.
fn show_timed<'a>(who: &str, runs: impl Iterator<Item = &'a Timed>) -> f64 {
    let runs: Vec<_> = runs.collect();
    let seconds = show(&format!("{who}, seconds"), runs.iter().map(|run| run.seconds));
    for (index, (part, _)) in cpu::PARTS.iter().enumerate() {
        show(&format!("  CPU seconds of {part}"), runs.iter().map(|run| run.cpu[index]));
    }
    seconds
}

pub fn drain() {
    let Compared { ours: runs, seconds: ours, times_the_floor } =
        beside_the_floor(SHORT_RUNS, || Fleet::new(1, FULL_NODE, 443));
    let kubectl =
        show("kubectl drain, seconds", (0..RUNS).map(|_| Fleet::new(1, FULL_NODE, 443).by_kubectl()));
    at_most("times the floor", times_the_floor, 1.1);
    judge("times sooner than kubectl drain", kubectl / ours, kubectl / ours >= 25.0, "at least 25");
    at_most(
        "requests",
        show("requests in the whole drain", runs.iter().map(|run| run.requests)),
        3.0 * 110.0 + 30.0,
    );
    show("peak memory, MiB", runs.iter().map(|run| run.peak_memory));
}

pub fn latency() {
    let port = distant_port(443, ROUND_TRIP);
    let compared = beside_the_floor(SHORT_RUNS, || Fleet::new(1, FULL_NODE, port));
    at_most("round trips of 50 ms", compared.seconds / ROUND_TRIP, 15.0);
}

pub fn large() {
    let run = |_| [FULL_NODE, 10 * FULL_NODE].map(|pods| Fleet::new(1, pods, 443).by_last_call());
    let runs: Vec<_> = (0..RUNS).map(run).collect();
    let small = show("110 pods, seconds", runs.iter().map(|[small, _]| small.timed.seconds));
    at_most(
        "times the time for 110",
        show("1,100 pods, seconds", runs.iter().map(|[_, large]| large.timed.seconds)) / small,
        12.0,
    );
    at_most("peak memory", show("peak memory, MiB", runs.iter().map(|[_, large]| large.peak_memory)), 48.0);
}

pub fn fleet() {
    let compared = beside_the_floor(RUNS, || Fleet::new(20, FULL_NODE, 443));
    at_most("times the floor, with no pod missed", compared.times_the_floor, 1.15);
}

pub fn crowd() {
    let compared = beside_the_floor(LONG_RUNS, || Fleet::new(100, 30, 443));
    at_most("times the floor, with no pod missed", compared.times_the_floor, 1.25);
}

pub fn heavy() {
    let compared = beside_the_floor(RUNS, || Fleet::of_size(1, FULL_NODE, 50_000, 443));
    at_most("times the floor", compared.times_the_floor, 1.15);
    at_most("peak memory", show("peak memory, MiB", compared.ours.iter().map(|run| run.peak_memory)), 16.0);
}

pub fn survival() {
    let (scene, cloud) = (Scene::real(), Cloud::start("gce"));
    let workloads = Survival::deploy(&scene, 60);
    let agent = scene.agent(&cloud, "");

    cloud.preempt(30.0);

    let (result, misses) = (agent.result(), workloads.misses(&scene));
    println!("  60 web pods on the real kubelet: {}; promises not kept: {misses:?}", result["outcome"]);
    at_most("promises not kept", misses.len() as f64, 0.0);
}
