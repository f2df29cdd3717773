//! The running agent: its loop, its effects, the ways in which it ends, and its self-check.

mod effects;
mod self_check;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{Fuse, FusedFuture, FutureExt};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook_tokio::Signals;
use tokio::sync::mpsc;

use self::effects::Effects;
use crate::agent::{Agent, Boot, Input, Policy};
use crate::check::Settings;
use crate::clock::{Moment, until};
use crate::cluster::{Cluster, NodeError};
use crate::drain::Drainer;
use crate::host::{self, Service};
use crate::model::{Action, Kind, Node, Observation, Outcome, Record, SourceError};
use crate::node::NodeReconciler;
use crate::notice::shutdown::Shutdown;
use crate::notice::{self, Cloud, CloudSettings, Readings};
use crate::progress::{Progress, Reporter};

/// The idle loop goes round this often, to show that it can.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Readings wait here until the node's record has been read. Sources send only what has changed.
const BACKLOG: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    Source(#[from] SourceError),
}

/// Call it first of all: until they are caught, SIGUSR1 and SIGPWR end the process.
pub fn catch_signals() -> std::io::Result<Signals> {
    Signals::new([SIGTERM, SIGINT, SIGUSR1, libc::SIGPWR])
}

/// Acts on notices until it is asked to end. Returns the outcome of a drain that was under way then.
pub async fn run(
    settings: Settings,
    cluster: Cluster,
    signals: Signals,
    reporter: &Reporter,
) -> Result<Option<Outcome>, Error> {
    let Settings { policy, cloud: cloud_settings, rules, marking } = settings;
    // The sources start before the API server has answered, so that a notice is dated by its first sight.
    let (readings, observations) = mpsc::channel(BACKLOG);
    let boot = Boot { id: host::boot_id(), at: host::booted_at() };
    let cloud = Arc::new(OnceLock::new());
    let shutdown = Shutdown::new(&boot.id, cloud.clone(), readings.clone());
    let reconciler = NodeReconciler::new(&cluster, marking, reporter);
    let drainer = Drainer { cluster, rules: Arc::new(rules), reporter: reporter.clone() };
    let effects = Effects::new(drainer, reconciler, cloud.clone(), shutdown.clone());
    let daemon = Daemon {
        policy,
        cloud_settings,
        reporter: reporter.clone(),
        boot,
        cloud,
        shutdown,
        readings,
        effects,
    };
    daemon.watch_cloud(None)?;
    if daemon.policy.response(Kind::Shutdown).action != Action::Ignore {
        daemon.shutdown.arm(reporter).await;
    }
    Service::ready();
    daemon.serve(signals, observations).await
}

struct Daemon {
    policy: Policy,
    cloud_settings: CloudSettings,
    reporter: Reporter,
    boot: Boot,
    cloud: Arc<OnceLock<Cloud>>,
    shutdown: Shutdown,
    readings: Readings,
    effects: Effects,
}

impl Daemon {
    /// The agent's loop: wait for something to happen, take a step, carry out its effects.
    async fn serve(
        mut self,
        mut signals: Signals,
        mut observations: mpsc::Receiver<Observation>,
    ) -> Result<Option<Outcome>, Error> {
        let (cluster, reconciler) = self.effects.parts();
        let mut first_contact =
            Box::pin(self_check::first_contact(cluster.clone(), self.reporter.clone()).fuse());
        let (seen, mut sightings) = mpsc::channel(1);
        let mut heartbeat =
            tokio::time::interval(Service::watchdog_interval().unwrap_or(HEARTBEAT).min(HEARTBEAT));
        let mut agent = None::<Agent>;
        let (mut terminated, mut asking_why) = (false, Fuse::terminated());
        let (mut wake, mut status) = (None, None);
        loop {
            let mut inputs = Vec::new();
            tokio::select! {
                node = &mut first_contact => {
                    agent = Some(self.take_up(&node?)?);
                    tokio::spawn(self_check::run(cluster.clone(), seen.clone(), self.reporter.clone()));
                }
                Some(node) = sightings.recv() => {
                    reconciler.review(&node);
                    self.look_at(&node)?;
                }
                Some(observation) = observations.recv(), if agent.is_some() => inputs.push(Input::Observed(observation)),
                outcome = self.effects.drain_ended() => {
                    inputs.push(Input::DrainEnded(outcome));
                    status = terminated.then_some(outcome);
                }
                Some(signal) = signals.next() => match signal {
                    SIGUSR1 => drop(self.readings.try_send(notice::signal::user(&self.boot.id))),
                    libc::SIGPWR => drop(tokio::spawn(self.shutdown.clone().power_failed())),
                    _ if terminated => return Ok(if self.effects.is_draining() { Some(Outcome::Incomplete) } else { status }),
                    _ => (terminated, asking_why) = (true, self.shutdown.clone().terminated().boxed().fuse()),
                },
                stopping = &mut asking_why => {
                    // A shutdown is only acted on once the API server has answered.
                    let window = self.policy.window(Kind::Shutdown);
                    wake = window.filter(|_| stopping && agent.is_none()).map(|window| Moment::now() + window);
                    let busy = stopping || self.effects.is_draining();
                    self.reporter.info(if busy { "asked to end; the drain comes first, unless asked again" } else { "asked to end" });
                }
                () = until(wake) => {}
                _ = heartbeat.tick() => {}
            }
            if let Some(agent) = &mut agent {
                inputs.extend(std::iter::from_fn(|| observations.try_recv().ok().map(Input::Observed)));
                let now = Moment::now();
                agent.step(inputs, now).into_iter().for_each(|effect| self.effects.apply(effect));
                wake = agent.wakes_at(now);
            }
            self.reporter.emit(Progress::Turned);
            Service::alive();
            let awaits_contact = agent.is_none() && wake.is_some_and(|wake| Moment::now() < wake);
            if terminated && asking_why.is_terminated() && !awaits_contact && !self.effects.is_draining() {
                self.effects.flush().await;
                return Ok(status);
            }
        }
    }

    /// Starts the agent from what its node says.
    fn take_up(&self, node: &Node) -> Result<Agent, Error> {
        self.look_at(node)?;
        if self.cloud.get().is_none() && self.cloud_settings.detects_provider() {
            self.reporter
                .warn("no cloud was detected, so only shutdowns and signals are heard; set --provider");
        }
        let record =
            Record::of(node).inspect_err(|error| self.reporter.warn(error.to_string())).unwrap_or_default();
        Ok(Agent::new(self.policy.clone(), self.boot.clone(), record.state))
    }

    /// A cloud's controller may set `providerID` well after the Node has appeared.
    fn look_at(&self, node: &Node) -> Result<(), Error> {
        self.reporter.emit(Progress::NodeSeen { labels: node.metadata.labels.clone() });
        match self.cloud.get() {
            None => self.watch_cloud(node.spec.provider_id.as_deref()),
            Some(_) => Ok(()),
        }
    }

    fn watch_cloud(&self, provider_id: Option<&str>) -> Result<(), Error> {
        if let Some(cloud) = self.cloud_settings.cloud(&self.boot.id, provider_id)? {
            self.reporter.info(format!("watching provider {}", cloud.provider.name));
            self.cloud.get_or_init(|| cloud).watch(
                self.cloud_settings.poll_interval,
                &self.readings,
                &self.reporter,
            );
        }
        Ok(())
    }
}
