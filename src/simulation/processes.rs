//! last-call's own processes in a run: the real daemon, or the real drain by hand.

use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::director::moment;
use super::holds::{MachineHold, hooks};
use super::network::connect;
use super::scenario::START;
use super::world::{NODE, TWIN, World, wait};
use crate::agent::Boot;
use crate::check::Settings;
use crate::clock::Moment;
use crate::cluster::Cluster;
use crate::daemon::Daemon;
use crate::drain::{Cut, Drainer};
use crate::hook::Hooks;
use crate::model::{DrainSpec, Listing, Notice, Observation, Reading, SourceError, Taint};
use crate::node::{Marking, NodeReconciler};
use crate::notice::Readings;
use crate::plan::Rules;
use crate::progress::{Progress, Reporter, Sink};
use crate::report::Events;

const SOURCE: &str = "cloud";

/// What the cloud lists. `None` while its metadata service is failing.
type Cloud = watch::Receiver<Option<Vec<Notice>>>;

fn rules(world: &World) -> Rules {
    Rules {
        deregistration_delay: Duration::from_secs_f64(world.scenario.deregistration_delay),
        ..Rules::for_tests()
    }
}

fn marking() -> Marking {
    let taint =
        Taint { key: "last-call/terminating".into(), value: String::new(), effect: "NoSchedule".into() };
    Marking { taint: Some(taint), annotation: None, exclude_from_load_balancers: true }
}

/// One process's log. It also keeps the results.
struct Witness(World, CancellationToken);

impl Sink for Witness {
    fn take(&mut self, progress: &Progress) {
        let Self(world, killed) = self;
        if killed.is_cancelled() {
            return;
        }
        match progress {
            Progress::Overriding(pod) | Progress::MayOverride(pod) => {
                world.state().reported_overrides.insert(pod.uid.to_string());
            }
            Progress::Outage(workload) => _ = world.state().reported_outages.insert(workload.name.clone()),
            Progress::DrainEnded(report) => world.state().results.push((world.now(), report.outcome)),
            _ => {}
        }
        let is_traced = world.state().trace.is_some();
        if let Some(sentence) = is_traced.then(|| progress.sentence()).flatten() {
            world.note(format_args!("last-call: {sentence}"));
        }
    }
}

fn process(world: &World) -> (Cluster, Reporter, CancellationToken) {
    let (reporter, killed) = (Reporter::default(), CancellationToken::new());
    let cluster = connect(world, NODE, Some(killed.clone()), &reporter);
    reporter.add(Witness(world.clone(), killed.clone()));
    reporter.add(Events::new(&cluster, &reporter));
    (cluster, reporter, killed)
}

fn daemon(world: &World, cluster: Cluster, hooks: Hooks, reporter: &Reporter) -> Daemon {
    let settings = Settings { rules: rules(world), hooks, marking: marking(), ..Settings::for_tests() };
    let boot = Boot { id: "boot".into(), at: Moment::TEST - Duration::from_hours(1) };
    Daemon::new(settings, cluster, boot, reporter)
}

/// Returns when the run is over.
async fn poll(cloud: &mut Cloud, readings: Readings) {
    loop {
        let listed = cloud.borrow_and_update().clone();
        let reading = listed
            .map_or(Reading::Unknown(SourceError::Silent), |notices| Reading::Known(Listing::of(notices)));
        readings.send(Observation { source: SOURCE, reading, at: Moment::now() }).await.ok();
        if cloud.changed().await.is_err() {
            return;
        }
    }
}

/// The agent of another node that goes at the same time.
pub async fn run_twin(world: World, mut cloud: Cloud) {
    let reporter = Reporter::default();
    let mut daemon = daemon(&world, connect(&world, TWIN, None, &reporter), Hooks::default(), &reporter);
    let readings = daemon.add_sources(&[SOURCE]);
    tokio::select! {
        ended = Box::pin(daemon.serve(stream::pending())) => panic!("the twin's agent has ended: {ended:?}"),
        () = poll(&mut cloud, readings) => {}
    }
}

/// Keeps an agent running, as systemd or the kubelet does.
pub async fn supervise(world: World, mut cloud: Cloud, mut kills: watch::Receiver<f64>) {
    loop {
        let (cluster, reporter, killed) = process(&world);
        let mut daemon = daemon(&world, cluster, hooks(&world), &reporter);
        daemon.add_hold(Arc::new(MachineHold(world.clone(), killed.clone())));
        let readings = daemon.add_sources(&[SOURCE]);
        let downtime = tokio::select! {
            ended = Box::pin(daemon.serve(stream::pending())) => {
                world.note(format_args!("== the agent ends: {ended:?}"));
                1.0
            }
            () = poll(&mut cloud, readings) => return,
            Ok(()) = kills.changed() => *kills.borrow(),
            () = killed.cancelled() => 0.5,
        };
        killed.cancel();
        reporter.close();
        world.note(format_args!("== the agent is down for {downtime:.1} s"));
        world.disturb(downtime);
        wait(downtime).await;
        kills.mark_unchanged();
    }
}

pub async fn drain_by_hand(world: World) -> (f64, Option<Cut>) {
    let (cluster, reporter, killed) = process(&world);
    let node = NodeReconciler::new(&cluster, marking(), &reporter);
    let drainer = Drainer {
        cluster,
        node,
        rules: Arc::new(rules(&world)),
        hooks: hooks(&world),
        reporter: reporter.clone(),
    };
    let spec = DrainSpec::manual(Moment::now(), world.scenario.window.map(|window| moment(START + window)));
    let ended = Box::pin(drainer.drain_by_hand(spec, None, watch::channel(false).1)).await;
    killed.cancel();
    reporter.close();
    (world.now(), ended.cut)
}
