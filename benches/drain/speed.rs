//! From a notice to the last delete, by the API server's audit log.

use std::process::Command;

use serde_json::json;

use crate::comparison::{Compared, Drainable, Drained, beside_the_floor, start_agents, wait_for_deletes};
use crate::cost::{Cost, last_removal};
use crate::footprint::memory;
use crate::support::cloud::Cloud;
use crate::support::distance::distant_port;
use crate::support::pod::Pod;
use crate::support::process::{Launch, binary};
use crate::support::scene::Scene;
use crate::support::survival::Survival;
use crate::support::{api, kubelet, now, sleep, wait_until};
use crate::{RUNS, at_most, floor, judge, show};

const FULL_NODE: usize = 110;
/// A run of under a second is cheap, and is easily disturbed.
const SHORT_RUNS: usize = 3 * RUNS;
const LONG_RUNS: usize = 3;
const ROUND_TRIP: f64 = 0.05;

/// Nodes with running pods and no kubelet, whose work would only compete for this machine's cores.
/// All use the first one's credential.
struct Fleet(Vec<(Scene, Vec<Pod>)>, u16);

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
        last_removal(scene, self.pods()) - began
    }
}

impl Drainable for Fleet {
    fn by_the_floor(self) -> Cost {
        let (token, port) = (&self.first().token, self.1);
        Cost::of(self.first(), self.pods(), || {
            std::thread::scope(|threads| {
                for (_, pods) in &self.0 {
                    threads.spawn(move || floor::mark_and_delete(port, token, pods));
                }
            });
        })
    }

    fn by(self, binary: &str) -> Drained {
        let (cloud, nodes): (_, Vec<_>) =
            (Cloud::start("gce"), self.0.iter().map(|(scene, _)| &*scene.node).collect());
        let agents = start_agents(binary, self.first(), &cloud, &nodes, "");
        let began = now();
        let cost = Cost::of(self.first(), self.pods(), || {
            cloud.preempt(30.0);
            wait_for_deletes(&agents, self.pods() / agents.len());
        });
        if let ([agent], [(_, pods)]) = (&agents[..], &self.0[..]) {
            for pod in pods {
                api::delete(&pod.path(), 0);
            }
            agent.result();
            wait_until("the Events", || self.first().calls().of("create", "events").len() >= pods.len() + 3);
        }
        let requests = self.first().calls().0.iter().filter(|call| call.at > began).count() as f64;
        Drained { cost, requests, peak_memory: memory(&agents[0], "VmHWM") }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for (scene, _) in &self.0 {
            api::delete(&format!("/api/v1/namespaces/{}/pods", scene.name), 0);
        }
    }
}

pub fn drain() {
    let Compared { ours: runs, seconds: ours, time_ratio, .. } =
        beside_the_floor(SHORT_RUNS, || Fleet::new(1, FULL_NODE, 443));
    let kubectl =
        show("kubectl drain, seconds", (0..RUNS).map(|_| Fleet::new(1, FULL_NODE, 443).by_kubectl()));
    at_most("times the floor", time_ratio, 1.1);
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
    at_most("round trips of 50 ms", compared.seconds / ROUND_TRIP, 12.0);
}

pub fn large() {
    let run = |_| [FULL_NODE, 10 * FULL_NODE].map(|pods| Fleet::new(1, pods, 443).by(&binary()));
    let runs: Vec<_> = (0..RUNS).map(run).collect();
    let small = show("110 pods, seconds", runs.iter().map(|[small, _]| small.cost.seconds));
    at_most(
        "times the time for 110",
        show("1,100 pods, seconds", runs.iter().map(|[_, large]| large.cost.seconds)) / small,
        11.0,
    );
    at_most("peak memory", show("peak memory, MiB", runs.iter().map(|[_, large]| large.peak_memory)), 24.0);
}

pub fn fleet() {
    judge_many(&beside_the_floor(RUNS, || Fleet::new(20, FULL_NODE, 443)), 1.15);
}

pub fn crowd() {
    judge_many(&beside_the_floor(LONG_RUNS, || Fleet::new(100, 30, 443)), 1.25);
}

fn judge_many(compared: &Compared, time_limit: f64) {
    at_most("times the floor, with no pod missed", compared.time_ratio, time_limit);
    at_most("times the floor's CPU in the API server", compared.server_cpu_ratio, 1.1);
    if let Some(ratio) = compared.agents_cpu_ratio {
        at_most("times the CPU of the baseline's agents", ratio, 0.5);
    }
}

pub fn heavy() {
    let compared = beside_the_floor(RUNS, || Fleet::of_size(1, FULL_NODE, 50_000, 443));
    at_most("times the floor", compared.time_ratio, 1.15);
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
