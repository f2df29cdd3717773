//! Whole drains under seeded schedules of faults, judged on the audit log. `scripts/faults --real` runs many.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use crate::prelude::*;
use crate::support::audit::Calls;
use crate::support::proxy::Proxy;

const WINDOW: f64 = 24.0;
const SYSTEM_GRACE: u32 = 3;
const NODE_GRACE: u32 = 1;
const BUDGETED_GRACE: u32 = 8;
/// The cut-offs, in seconds before the deadline. The reserve is the sum of the two graces above.
const CUT_OFFS: [f64; 3] = [6.0, 3.0, 2.0];
/// For the two clocks that a record's times pass through.
const ROUNDING: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
enum Blow {
    /// This share of the requests meets the fault.
    Requests(Fault, f64),
    Refuse,
    StallConnections,
    DropConnections,
    KillAgent,
    /// The metadata service fails.
    Metadata,
}

/// Each blow with the pause before it and its length.
fn schedule(rng: &mut Rng) -> Vec<(f64, Blow, f64)> {
    let blow = |rng: &mut Rng| {
        let faults = [
            Fault::Latency(rng.f64() * 2.5),
            Fault::Reset,
            Fault::Stall,
            Fault::Throttle(1),
            Fault::Status(500),
            Fault::Expired,
            Fault::LoseReply,
        ];
        let others = [
            Blow::Refuse,
            Blow::StallConnections,
            Blow::DropConnections,
            Blow::KillAgent,
            Blow::KillAgent,
            Blow::Metadata,
        ];
        let share = if rng.bool() { 1.0 } else { 0.4 };
        rng.choice(
            faults.map(|fault| Blow::Requests(fault, share)).into_iter().chain(others).collect::<Vec<_>>(),
        )
        .unwrap()
    };
    (0..rng.usize(1..=4)).map(|_| (rng.f64().powi(3) * 2.0, blow(rng), 0.2 + rng.f64() * 4.0)).collect()
}

/// The rules count on an API server that is prompt between the blows, so the runs must not crowd it.
fn wait_at_leisure(what: &str, holds: impl Fn() -> bool) {
    wait_until(what, || {
        sleep(0.4);
        holds()
    });
}

struct Run {
    scene: Scene,
    proxy: Proxy,
    /// Regular, system and node.
    tiers: [Vec<Pod>; 3],
    budgeted: Option<Pod>,
    strangers: Vec<Pod>,
    deadline: f64,
    /// When the last blow ended.
    calm: f64,
    results: String,
}

impl Run {
    fn set_up(rng: &mut Rng) -> Self {
        let mut scene = Scene::extra();
        let mut regular: Vec<_> = (0..rng.u32(1..5))
            .map(|index| {
                let pod = scene.pod(&format!("web-{index}")).grace(rng.choice([0, 2, 30, 600]).unwrap());
                if rng.u8(..12) == 0 { pod.never_stops() } else { pod.needs(rng.u32(0..3)) }.start()
            })
            .collect();
        regular.push(scene.pod("reborn").owned_by("StatefulSet").start());
        let budgeted = rng.bool().then(|| scene.pod("db").grace(BUDGETED_GRACE).start());
        if let Some(pod) = &budgeted {
            scene.budget("db", "db", 1);
            regular.push(pod.clone());
        }
        let system = vec![scene.pod("dns").system().grace(SYSTEM_GRACE).needs(rng.u32(0..2)).start()];
        let node = vec![scene.pod("cni").node_critical_daemon().grace(NODE_GRACE).start()];
        let strangers = vec![scene.pod("bystander").on(&scene.add_node("other")).create()];
        let proxy = scene.proxy();
        Self {
            scene,
            proxy,
            tiers: [regular, system, node],
            budgeted,
            strangers,
            deadline: 0.0,
            calm: 0.0,
            results: String::new(),
        }
    }

    fn play(&mut self, rng: &mut Rng) {
        let (scene, cloud) = (&self.scene, Cloud::start("aws"));
        let start_agent = || scene.agent_command(&cloud, "--poll-interval 250ms").start();
        let mut agent = start_agent().armed();
        let over = std::sync::atomic::AtomicBool::new(false);
        self.deadline = cloud.preempt(WINDOW);
        let successor = std::thread::scope(|threads| {
            // As a StatefulSet does: the same name, on another node, as soon as the pod has gone.
            let successor = threads.spawn(|| {
                let first = self.tiers[0].iter().find(|pod| pod.name == "reborn").unwrap();
                wait_at_leisure("the pod to go", || first.is_gone() || over.load(Ordering::SeqCst));
                first.is_gone().then(|| scene.pod("reborn").on(&format!("{}-other", scene.name)).create())
            });
            let mut restarted = false;
            for (pause, blow, length) in schedule(rng) {
                sleep(pause);
                match blow {
                    Blow::Requests(fault, share) => {
                        let dice = Mutex::new(rng.fork());
                        self.proxy.only(move |_| dice.lock().unwrap().f64() < share, fault);
                    }
                    Blow::Refuse => self.proxy.server.close(),
                    Blow::StallConnections => self.proxy.server.stall_connections(),
                    Blow::DropConnections => self.proxy.server.drop_connections(),
                    Blow::KillAgent => agent.signal("KILL"),
                    Blow::Metadata => cloud.misbehave(|_| Some(Reply::text(503, ""))),
                }
                sleep(length);
                self.proxy.heal();
                cloud.misbehave(|_| None);
                if matches!(blow, Blow::KillAgent) {
                    self.results += &std::mem::replace(&mut agent, start_agent()).stdout();
                    restarted = true;
                }
                // A request that is being delayed is still a fault.
                self.calm =
                    now() + if let Blow::Requests(Fault::Latency(seconds), _) = blow { seconds } else { 0.0 };
            }
            let ended_before = || restarted && scene.record()["drain"]["outcome"].is_string();
            wait_at_leisure("the drain to end", || !agent.stdout().is_empty() || ended_before());
            over.store(true, Ordering::SeqCst);
            successor.join().unwrap()
        });
        self.strangers.extend(successor);
        self.results += &agent.stdout();
        scene.write("agent.log", agent.log());
    }

    fn cut_off(&self, tier: usize) -> f64 {
        self.deadline - CUT_OFFS[tier]
    }

    /// The rules that were broken.
    fn judge(&self) -> Vec<String> {
        let (calls, kubelet) = (self.scene.calls(), self.scene.calls_by("admin"));
        let pods = || self.tiers.iter().flatten();
        let is_ours =
            |call: &&crate::support::audit::Call| pods().any(|pod| call.is_to(pod) && call.pin() == pod.uid);
        let writes: Vec<_> =
            calls.writes().into_iter().filter(|call| call.resource.starts_with("pods")).collect();
        let successes = self.results.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let successes = successes
            .filter(|result| result["outcome"] == "drained")
            .map(|result| seconds(&result["endedAt"]));
        let drained = calls
            .of("patch", "nodes/status")
            .into_iter()
            .filter(|call| call.body.to_string().contains("DrainCompleted"));
        let first_success = successes.chain(drained.map(|call| call.at)).fold(f64::MAX, f64::min);
        let went = |pod| kubelet.try_removal(pod).map_or(f64::MAX, |call| call.at);
        let override_from = self.cut_off(0) - f64::from(BUDGETED_GRACE) - 1.0;

        let rules = [
            (
                "no pod of another node or UID is touched",
                writes.iter().all(is_ours) && self.strangers.iter().all(Pod::is_untouched),
            ),
            (
                "grace 0 is never sent",
                writes.iter().filter(|call| call.is_removal()).all(|call| call.grace() >= 1.0),
            ),
            (
                "no tier starts before the one ahead has stopped or is cut off",
                (1..3).all(|tier| self.waits_its_turn(tier, &calls, &kubelet)),
            ),
            (
                "no budget is overridden early",
                self.budgeted
                    .iter()
                    .flat_map(|pod| calls.to(pod))
                    .all(|call| call.is_eviction() || call.at > override_from - ROUNDING),
            ),
            (
                "success is never reported with a pod left",
                pods().all(|pod| went(pod) <= first_success + ROUNDING),
            ),
            (
                "a tier is deleted if the API is back 5 s before its cut-off",
                (0..3).all(|tier| self.is_deleted_in_time(tier, &calls)),
            ),
        ];
        rules.into_iter().filter(|(_, kept)| !kept).map(|(rule, _)| rule.into()).collect()
    }

    fn waits_its_turn(&self, tier: usize, calls: &Calls, kubelet: &Calls) -> bool {
        let began = self.tiers[tier]
            .iter()
            .flat_map(|pod| calls.to(pod))
            .map(|call| call.at)
            .fold(f64::MAX, f64::min);
        let stopped = self.tiers[..tier]
            .iter()
            .flatten()
            .map(|pod| kubelet.stopped(pod).unwrap_or(f64::MAX))
            .fold(0.0, f64::max);
        began + ROUNDING >= stopped.min(self.cut_off(tier - 1))
    }

    fn is_deleted_in_time(&self, tier: usize, calls: &Calls) -> bool {
        let in_time = |pod| calls.try_removal(pod).is_some_and(|call| call.at <= self.cut_off(tier));
        self.calm + 5.0 > self.cut_off(tier) || self.tiers[tier].iter().all(in_time)
    }
}

#[test]
fn every_rule_holds_under_seeded_faults() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (first, count) = (setting("FAULT_SEED", 0), setting("FAULT_COUNT", 6));
    let (next, failures) = (AtomicU64::new(first), Mutex::new(Vec::new()));
    let _seat = Scene::new();
    let worker = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst))
            .take_while(|seed| *seed < first + count)
        {
            let verdict = std::panic::catch_unwind(|| {
                let mut rng = Rng::with_seed(seed);
                let mut run = Run::set_up(&mut rng);
                let blows = schedule(&mut rng.clone());
                run.play(&mut rng);
                let broken = run.judge();
                if !broken.is_empty() {
                    let log = std::fs::read_to_string(run.scene.folder.join("agent.log")).unwrap();
                    eprintln!(
                        "seed {seed}: {broken:?}\n{blows:?}\ndeadline {}\n{log}",
                        timestamp(run.deadline)
                    );
                }
                broken
            });
            let broken = verdict.unwrap_or(vec!["the run did not finish".into()]);
            failures
                .lock()
                .unwrap()
                .extend(broken.into_iter().map(|rule| format!("scripts/faults --real 1 {seed}: {rule}")));
        }
    };
    // A run mostly waits, and so a dozen fit on a core. The suite has other tests to run beside its few.
    let workers = if count > 6 { 12 * std::thread::available_parallelism().unwrap().get() } else { 3 };
    std::thread::scope(|threads| {
        for _ in 0..workers {
            threads.spawn(worker);
            sleep(0.3);
        }
    });

    let failures = failures.into_inner().unwrap();
    eprintln!("{count} schedules from seed {first}: {} rules broken", failures.len());
    assert!(failures.is_empty(), "{failures:#?}");
}
