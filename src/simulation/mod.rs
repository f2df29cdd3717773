//! A deterministic simulation of the whole agent, and of a drain by hand, on tokio's paused clock.
//!
//! The real daemon, drain, node writer and client run against an API server in memory. A seed decides
//! the scenario and every random choice, so a run can be replayed. `CONTRIBUTING.md` has the rules.

mod api;
mod deployments;
mod director;
mod holds;
mod network;
mod processes;
mod rules;
mod scenario;
mod services;
mod waits;
mod world;

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::runtime::{Builder, RngSeed};

use self::deployments::App;
use self::director::Director;
use self::rules::Judge;
use self::scenario::{Fault, Incident, Kind, START, Scenario, Trouble, Workload};
use self::world::World;
use crate::model::{Outcome, Tier};

fn run(scenario: &Scenario, seed: u64, traces: bool) -> Judge {
    let mut runtime = Builder::new_current_thread();
    runtime.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
    runtime.build().unwrap().block_on(async {
        crate::clock::simulate();
        fastrand::seed(seed);
        let world = World::new(scenario.clone(), seed, traces);
        let story = Box::pin(Director::play(&world)).await;
        Judge { scenario: scenario.clone(), state: std::mem::take(&mut world.state()), story }
    })
}

fn trace(scenario: &Scenario, seed: u64) -> String {
    run(scenario, seed, true).state.trace.unwrap().join("\n")
}

/// Runs the scenarios of `count` seeds on every core. A failure names each seed, and has the first one's trace.
fn explore(count: u64, scenarios: impl Fn(u64) -> Vec<Scenario> + Sync) {
    let first = setting("SIMULATION_SEED", 0);
    let (next, runs) = (AtomicU64::new(first), AtomicU64::new(0));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < first + count);
        let judged = seeds.flat_map(|seed| {
            scenarios(seed)
                .into_iter()
                .map(move |scenario| (seed, run(&scenario, seed, false).broken_rules(), scenario))
        });
        judged
            .inspect(|_| _ = runs.fetch_add(1, Ordering::Relaxed))
            .filter(|(_, broken, _)| !broken.is_empty())
            .collect::<Vec<_>>()
    };
    let mut failures: Vec<_> = std::thread::scope(|threads| {
        let workers: Vec<_> =
            (0..std::thread::available_parallelism().unwrap().get()).map(|_| threads.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    failures.sort_by_key(|(seed, ..)| *seed);
    eprintln!("{} schedules from seed {first}: {} broke a rule", runs.into_inner(), failures.len());
    let Some((seed, _, scenario)) = failures.first() else { return };
    eprintln!("{scenario:?}\n{}", trace(scenario, *seed));
    for (seed, broken, _) in &failures {
        eprintln!("seed {seed} broke: {}", broken.join("; "));
    }
    panic!("the trace above is of seed {seed}; replay it with: scripts/faults 1 {seed}");
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn schedules() -> u64 {
    setting("SIMULATION_COUNT", 1000)
}

#[test]
fn every_rule_holds_under_seeded_faults() {
    explore(schedules(), |seed| vec![Scenario::new(seed)]);
}

#[test]
fn every_rule_holds_when_something_never_comes() {
    explore(schedules().div_ceil(10), |seed| vec![Scenario::endless(seed)]);
}

#[test]
fn every_rule_holds_when_nothing_fails_and_only_deployments_change() {
    explore(schedules().div_ceil(10), |seed| vec![Scenario::calm(seed)]);
}

#[test]
fn every_rule_holds_with_a_kill_after_each_write_in_turn() {
    explore(schedules().div_ceil(100), |seed| {
        let scenario = Scenario { by_hand: false, kill_after_write: None, ..Scenario::new(seed) };
        let writes = 1..=run(&scenario, seed, false).state.network.writes;
        writes.map(|nth| Scenario { kill_after_write: Some(nth), ..scenario.clone() }).collect()
    });
}

/// Chance seldom brings these about. Each fault is played in 40 scenarios, and must have its effect in some.
fn assert_rules_hold_under(fault: Fault, calls: Kind, has_had_its_effect: fn(&Judge) -> bool) {
    let incidents =
        vec![(START - 0.1, Incident::Trouble(Trouble { fault, calls: Some(calls), share: 1.0 }, 20.0))];
    let judges = (0..40).map(|seed| {
        let scenario = Scenario {
            window: Some(24.0),
            chronic: None,
            incidents: incidents.clone(),
            ..Scenario::new(seed)
        };
        let judge = run(&scenario, seed, false);
        assert_eq!(judge.broken_rules(), [""; 0], "seed {seed}");
        judge
    });
    assert!(judges.filter(has_had_its_effect).count() >= 5);
}

#[test]
fn a_first_list_from_a_cache_that_lacks_every_pod_breaks_no_rule() {
    assert_rules_hold_under(Fault::StaleCache(3.0), Kind::ListPods, |judge| {
        let first_removal = judge.removals().next().unwrap().sent;
        let lists = judge.calls(&[Kind::ListPods]).filter(|list| list.sent < first_removal);
        lists.map(|list| list.call.parameter("resourceVersion")).eq([Some("0"), None])
    });
}

#[test]
fn every_rule_holds_when_two_agents_list_the_replicas_ahead_of_their_marks() {
    let slow_marks = Trouble { fault: Fault::Latency(0.7), calls: Some(Kind::Mark), share: 1.0 };
    explore(schedules().div_ceil(10), |seed| {
        let incidents = vec![(START - 0.1, Incident::Trouble(slow_marks, 2.0))];
        let scenario = Scenario { incidents, ..Scenario::calm(seed) };
        if scenario.apps.iter().any(|app| app.placed[1] > 0) { vec![scenario] } else { Vec::new() }
    });
}

#[test]
fn a_delete_after_an_unanswered_eviction_is_reported_and_breaks_no_rule() {
    assert_rules_hold_under(Fault::Hang, Kind::Evict, |judge| {
        let overridden: Vec<_> = judge.state.pods.iter().filter(|(_, life)| life.was_overridden).collect();
        assert!(overridden.iter().all(|(uid, _)| judge.state.reported_overrides.contains(*uid)));
        !overridden.is_empty()
    });
}

#[test]
fn a_list_that_fails_during_the_hook_after_a_drain_by_hand_leaves_its_result() {
    let refusals = Trouble { fault: Fault::Status(403), calls: None, share: 1.0 };
    let scenario = Scenario {
        by_hand: true,
        hooks: Some((0.2, 999.0)),
        chronic: None,
        incidents: vec![(START + 4.5, Incident::Trouble(refusals, 20.0))],
        ..Scenario::full_node(refusals)
    };

    let judge = run(&scenario, 0, false);

    assert!(judge.calls(&[Kind::ListPods]).any(|list| list.code == Some(403)));
    assert!(matches!(judge.state.results[..], [(_, Outcome::Drained)]));
}

#[test]
fn a_pod_that_arrives_while_outages_are_being_read_is_waited_for() {
    let slow_reads = Trouble { fault: Fault::Hang, calls: Some(Kind::ReadWorkload), share: 1.0 };
    let pod = |name, needs| Workload {
        grace: 30,
        needs: Some(needs),
        ..Workload::regular(name, &mut fastrand::Rng::with_seed(0))
    };
    let scenario = Scenario {
        by_hand: true,
        window: None,
        pods: vec![pod("web", 1.0)],
        incidents: vec![(START + 2.0, Incident::LatePod(pod("late", 5.0)))],
        ..Scenario::full_node(slow_reads)
    };

    let judge = run(&scenario, 0, false);

    assert!(matches!(judge.state.results[..], [(at, Outcome::Drained)] if at > START + 7.0));
}

#[test]
fn terminating_pods_that_a_cache_lacked_are_not_taken_for_replacements() {
    let stale = Trouble { fault: Fault::StaleCache(3.0), calls: None, share: 1.0 };
    let app = App {
        name: "app".into(),
        tier: Tier::Regular,
        placed: [3, 0, 0],
        starts_in: 0.01,
        has_service: false,
        asks: false,
        is_at_quota: false,
    };
    let pods = app.pods_here(0, &mut fastrand::Rng::with_seed(0));
    let scenario = Scenario {
        pods: pods.into_iter().map(|pod| Workload { needs: Some(3.0), ..pod }).collect(),
        apps: vec![app],
        chronic: None,
        incidents: vec![(START - 0.5, Incident::RollOut), (START - 0.1, Incident::Trouble(stale, 5.0))],
        ..Scenario::full_node(stale)
    };

    let judge = run(&scenario, 0, false);

    assert!(judge.state.pods.values().all(|life| life.deleted < Some(START) && !life.was_on_record));
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    for seed in 0..20 {
        let trace = move || trace(&Scenario::new(seed), seed);
        let (here, on_another_thread) = (trace(), std::thread::spawn(trace).join().unwrap());
        assert!(here.lines().count() > 10 && here == on_another_thread, "seed {seed}");
    }
}

#[test]
fn a_full_node_gets_past_a_slow_or_dead_webhook_in_a_few_of_its_answers() {
    // With 16 pods at once there would be seven rounds, and behind a dead webhook no removal at all.
    let troubles = [
        (Fault::Latency(0.6), Kind::Delete, 4.0 * 0.6),
        (Fault::Latency(3.0), Kind::Delete, 3.0 * 3.0),
        (Fault::Hang, Kind::Delete, 10.0),
        (Fault::Status(500), Kind::Delete, 1.0),
        (Fault::Latency(10.0), Kind::Mark, 5.0),
        (Fault::Throttle, Kind::Mark, 5.0),
    ];
    for (fault, calls, within) in troubles {
        let judge = run(&Scenario::full_node(Trouble { fault, calls: Some(calls), share: 1.0 }), 0, false);

        let last = judge.state.pods.values().map(|life| life.deleted.unwrap() - START).fold(0.0, f64::max);
        assert!(last <= within, "{fault:?} on {calls:?}: the last removal came after {last:.1} s");
    }
}
