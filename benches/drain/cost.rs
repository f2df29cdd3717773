//! What one run has cost, from the notice to the last delete, by the kernel's count and the API server's audit log.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::audit::Call;
use crate::support::scene::Scene;
use crate::support::{now, sleep, wait_for};
use crate::{cpu, show};

pub struct Cost {
    pub seconds: f64,
    pub cpu: [f64; cpu::PARTS.len()],
    /// Those that any server of the testbed has accepted.
    connections: f64,
    /// The requests that had arrived by the last delete.
    calls: Vec<Call>,
}

impl Cost {
    /// `work` uses the scene's credential, and returns when so many pods have been deleted. Fails if one was missed.
    pub fn of(scene: &Scene, pods: usize, work: impl FnOnce()) -> Self {
        let (mut began, before) = (0.0, accepted_connections());
        let cpu = cpu::during(|| {
            began = now();
            work();
        });
        let connections = accepted_connections() - before;
        let ended = last_removal(scene, pods);
        let calls = scene.calls().0.into_iter().filter(|call| (began..=ended).contains(&call.at)).collect();
        Self { seconds: ended - began, cpu, connections, calls }
    }

    fn throttled(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.code == 429)
    }

    pub fn throttled_count(&self) -> f64 {
        self.throttled().count() as f64
    }

    /// Writes to a pod that were throttled, and sent again sooner than the least that a 429 asks for.
    pub fn hasty_retries(&self) -> f64 {
        let is_hasty = |first: &&Call| {
            let is_same = |next: &&Call| next.uri == first.uri && next.verb == first.verb;
            self.calls.iter().filter(is_same).any(|next| next.at > first.at && next.at < first.ended + 1.0)
        };
        self.throttled()
            .filter(|call| call.resource.starts_with("pods") && !call.name.is_empty())
            .filter(is_hasty)
            .count() as f64
    }

    /// The pods that had no `DisruptionTarget` when their delete was accepted.
    pub fn unmarked(&self) -> f64 {
        let accepted = || self.calls.iter().filter(|call| call.code < 300);
        let marks =
            accepted().filter(|call| call.body["status"]["conditions"][0]["type"] == "DisruptionTarget");
        let marked_at: BTreeMap<_, _> =
            marks.rev().map(|call| ((&call.namespace, &call.name), call.ended)).collect();
        let is_unmarked =
            |call: &&Call| marked_at.get(&(&call.namespace, &call.name)).is_none_or(|at| *at > call.ended);
        accepted().filter(|call| call.verb == "delete" && call.resource == "pods").filter(is_unmarked).count()
            as f64
    }
}

pub fn last_removal(scene: &Scene, pods: usize) -> f64 {
    wait_for("every pod's removal", || {
        let calls = scene.calls();
        // A delete whose caller has hung up is logged as a timeout, although it may have been carried out. It
        // counts if it needed no second attempt.
        let cut_off = calls.0.iter().filter(|call| call.is_removal() && call.code == 504);
        let removals = cut_off.chain(calls.removals().into_iter().rev());
        let ends: BTreeMap<_, _> = removals.map(|call| ((&call.namespace, &call.name), call.ended)).collect();
        if ends.len() < pods {
            sleep(0.2);
            return None;
        }
        ends.into_values().reduce(f64::max)
    })
}

fn accepted_connections() -> f64 {
    let counters = std::fs::read_to_string("/proc/net/snmp").unwrap();
    let mut tcp = counters.lines().filter(|line| line.starts_with("Tcp:")).map(str::split_whitespace);
    let mut named = tcp.next().unwrap().zip(tcp.next().unwrap());
    named.find(|(name, _)| *name == "PassiveOpens").unwrap().1.parse().unwrap()
}

/// Returns the median of the seconds.
pub fn show_costs(who: &str, runs: &[&Cost]) -> f64 {
    let seconds = show(&format!("{who}, seconds"), runs.iter().map(|run| run.seconds));
    for (index, (part, _)) in cpu::PARTS.iter().enumerate() {
        show(&format!("  CPU seconds of {part}"), runs.iter().map(|run| run.cpu[index]));
    }
    show("  connections", runs.iter().map(|run| run.connections));
    show("  requests that were throttled", runs.iter().map(|run| run.throttled_count()));
    show_requests(runs);
    seconds
}

/// Each kind's mean count, and its share of the time that all requests spent in the API server, queues included.
/// A watch counts only until its reply has begun.
fn show_requests(runs: &[&Cost]) {
    let calls = || runs.iter().flat_map(|run| &run.calls);
    let time = |call: &Call| call.ended - call.at;
    let total: f64 = calls().map(time).sum();
    for (resource, verb) in calls().map(|call| (&call.resource, &call.verb)).collect::<BTreeSet<_>>() {
        let of_kind = || calls().filter(|call| call.resource == *resource && call.verb == *verb);
        let (count, share) =
            (of_kind().count() as f64 / runs.len() as f64, of_kind().map(time).sum::<f64>() / total);
        println!("      {:48} {count:8.1}  {:4.1}% of the time", format!("{verb} {resource}"), 100.0 * share);
    }
}
