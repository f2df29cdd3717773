//! The running agent: its loop, its effects, the ways in which it ends, and its self-check.

mod arming;
mod effects;
mod heartbeat;
mod kubelet;
mod pruning;
mod self_check;
mod watchdog;

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{Fuse, FusedFuture, FutureExt};
use futures::{Stream, StreamExt};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use signal_hook_tokio::Signals;
use tokio::sync::mpsc;

use self::arming::Arming;
use self::effects::Effects;
use self::heartbeat::Heartbeat;
use self::kubelet::KubeletSettings;
use self::watchdog::Watchdog;
use crate::agent::{Agent, Boot, Input, Policy};
use crate::check::{Hearing, Settings};
use crate::clock::{Moment, until};
use crate::cluster::{Cluster, NodeError};
use crate::drain::{Drainer, OtherDrains};
use crate::hold::{Approval, AwsSettings, Hold, LifecycleHook, ShutdownLock};
use crate::host::{self, Service};
use crate::model::{
    Action, FlagValues, Kind, LifecycleTimeouts, NODE_SOURCE, Node, NoticeId, Observation, Outcome, Profile,
    Reading, Record, Simulation, SourceError,
};
use crate::node::NodeReconciler;
use crate::notice::node::NodeRule;
use crate::notice::shutdown::Shutdown;
use crate::notice::{self, Cloud, CloudSettings, Readings};
use crate::plan::OVERDUE_WINDOW;
use crate::progress::{Progress, Reporter};
use crate::report::History;

/// The idle loop goes round this often, to show that it can.
const IDLE_TICK: Duration = Duration::from_secs(5);
/// Readings wait here until the node's record has been read. Sources send only what has changed.
const BACKLOG: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    Source(#[from] SourceError),
}

/// Call it first of all: until they are caught, SIGHUP, SIGUSR1 and SIGPWR end the process.
pub fn catch_signals() -> std::io::Result<Signals> {
    Signals::new([SIGTERM, SIGINT, SIGHUP, SIGUSR1, host::SIGPWR])
}

/// Acts on notices until it is asked to end. Returns the outcome of a drain that was under way then.
///
/// `flags` are those that gave the settings' rules.
pub async fn run(
    settings: Settings,
    flags: FlagValues,
    cluster: Cluster,
    signals: Signals,
    reporter: &Reporter,
) -> Result<Option<Outcome>, Error> {
    let (pod, taint) = (settings.rules.agent.clone(), settings.marking.taint.clone());
    let profile = Profile { pod, taint, flags, ..Profile::default() };
    let arming = Arming::follow(Hearing::new(&settings, cluster.dry_run()), profile, reporter);
    if let (Some(history), None) = (settings.history, cluster.dry_run()) {
        tokio::spawn(pruning::prune(cluster.clone(), history, arming.clone()));
    }
    let heartbeat = cluster.dry_run().is_none().then(|| Heartbeat::start(&cluster, arming, reporter));
    for (source, kinds) in notice::host_kinds(&settings.notice_on) {
        reporter.emit(Progress::Listening { source, kinds });
    }
    let mut daemon =
        Daemon::new(settings, cluster, Boot { id: host::boot_id(), at: host::booted_at() }, reporter);
    // The sources start before the API server has answered, so that a notice is dated by its first sight.
    daemon.watch_cloud(None)?;
    if daemon.policy.response(Kind::Shutdown).action != Action::Ignore {
        let limit = daemon.policy.window(Kind::Shutdown).unwrap_or_default() + OVERDUE_WINDOW;
        daemon.add_hold(ShutdownLock::take(limit, reporter).await);
        tokio::spawn(daemon.shutdown.clone().listen(reporter.clone()));
    }
    Service::ready();
    daemon.watchdog = Some(Watchdog::start());
    let outcome = daemon.serve(signals).await?;
    if let Some(heartbeat) = heartbeat {
        heartbeat.stop().await;
    }
    Ok(outcome)
}

type Channel<T> = (mpsc::UnboundedSender<T>, mpsc::UnboundedReceiver<T>);

pub struct Daemon {
    policy: Policy,
    cloud_settings: CloudSettings,
    notice_on: Vec<NodeRule>,
    aws: Option<AwsSettings>,
    lifecycle_timeouts: Channel<(NoticeId, Option<LifecycleTimeouts>)>,
    reporter: Reporter,
    boot: Boot,
    cloud: Arc<OnceLock<Cloud>>,
    shutdown: Shutdown,
    readings: Readings,
    observations: mpsc::Receiver<Observation>,
    /// The sources that are read, and that the agent has yet to hear of.
    new_sources: Vec<&'static str>,
    /// As the Node last showed it.
    recorded: Record,
    is_cordoned: bool,
    kubelet: KubeletSettings,
    /// The Node's annotation for a game day, as last read.
    simulation: Option<String>,
    /// `None` until the API server has answered.
    agent: Option<Agent>,
    effects: Effects,
    watchdog: Option<Watchdog>,
}

impl Daemon {
    pub fn new(settings: Settings, cluster: Cluster, boot: Boot, reporter: &Reporter) -> Self {
        let Settings { policy, cloud: cloud_settings, notice_on, aws, rules, hooks, marking, history } =
            settings;
        let (readings, observations) = mpsc::channel(BACKLOG);
        let cloud = Arc::new(OnceLock::new());
        let shutdown = Shutdown::new(&boot.id, cloud.clone(), readings.clone());
        if history.is_some() && cluster.dry_run().is_none() {
            reporter.add(History::new(&cluster, reporter));
        }
        let node = NodeReconciler::new(&cluster, marking, reporter);
        let drainer = Drainer { cluster, node, rules: Arc::new(rules), hooks, reporter: reporter.clone() };
        Self {
            policy,
            cloud_settings,
            reporter: reporter.clone(),
            boot,
            effects: Effects::new(drainer),
            cloud,
            shutdown,
            readings,
            observations,
            new_sources: notice::HOST_SOURCES
                .into_iter()
                .chain((!notice_on.is_empty()).then_some(NODE_SOURCE))
                .collect(),
            notice_on,
            aws,
            lifecycle_timeouts: mpsc::unbounded_channel(),
            recorded: Record::default(),
            is_cordoned: false,
            kubelet: KubeletSettings::new(reporter),
            simulation: None,
            agent: None,
            watchdog: None,
        }
    }

    /// Makes the agent answer for the notices of these sources. Returns where their readings go.
    pub fn add_sources(&mut self, names: &[&'static str]) -> Readings {
        self.new_sources.extend(names);
        self.readings.clone()
    }

    pub fn add_hold(&mut self, hold: Arc<dyn Hold>) {
        self.effects.add_hold(hold);
    }

    /// The agent's loop: wait for something to happen, take a step, carry out its effects.
    pub async fn serve(
        mut self,
        mut signals: impl Stream<Item = i32> + Unpin,
    ) -> Result<Option<Outcome>, Error> {
        let Drainer { cluster, node: reconciler, .. } = self.effects.drainer.clone();
        let mut nodes = pin!(self_check::follow_node(cluster, self.reporter.clone()));
        let mut idle =
            tokio::time::interval(Service::watchdog_interval().unwrap_or(IDLE_TICK).min(IDLE_TICK));
        let (mut terminated, mut asking_why) = (false, Fuse::terminated());
        let (mut wake, mut status) = (None, None);
        loop {
            let mut inputs = Vec::new();
            tokio::select! {
                Some(node) = nodes.next() => inputs = self.look_at(node?)?,
                notices = reconciler.overruled() => inputs.push(Input::Restored(notices)),
                Some(observation) = self.observations.recv(), if self.agent.is_some() => inputs.push(Input::Observed(observation)),
                Some((id, timeouts)) = self.lifecycle_timeouts.1.recv() => inputs.push(Input::LifecycleTimeouts(id, timeouts)),
                () = self.kubelet.answered() => {}
                state = self.effects.drain_changed() => {
                    status = state.outcome.filter(|_| terminated).or(status);
                    inputs.push(Input::Drain(state));
                }
                Some(signal) = signals.next() => match signal {
                    SIGHUP => {
                        self.reporter.info("SIGHUP: reading the credential again; other settings need a restart");
                        self.effects.drainer.cluster.client.reload();
                    }
                    SIGUSR1 => drop(self.readings.try_send(notice::signal::user(&self.boot.id))),
                    host::SIGPWR => drop(tokio::spawn(self.shutdown.clone().power_failed())),
                    _ if terminated => return Ok(if self.is_draining() { Some(Outcome::Incomplete) } else { status }),
                    _ => (terminated, asking_why) = (true, self.shutdown.clone().terminated().boxed().fuse()),
                },
                stopping = &mut asking_why => {
                    // A shutdown is only acted on once the API server has answered.
                    let window = self.policy.window(Kind::Shutdown);
                    wake = window.filter(|_| stopping && self.agent.is_none()).map(|window| Moment::now() + window);
                    let busy = stopping || self.is_draining();
                    self.reporter.info(if busy { "asked to exit; the drain comes first, and a second signal exits at once" } else { "asked to exit" });
                }
                () = until(wake) => {}
                _ = idle.tick() => {}
            }
            if self.agent.is_some() {
                wake = self.step(inputs);
            }
            self.reporter.emit(Progress::LoopRan);
            self.watchdog.iter().for_each(Watchdog::feed);
            Service::alive();
            let awaits_contact = self.agent.is_none() && wake.is_some_and(|wake| Moment::now() < wake);
            if terminated && asking_why.is_terminated() && !awaits_contact && !self.is_draining() {
                self.effects.flush().await;
                return Ok(status);
            }
        }
    }

    fn is_draining(&self) -> bool {
        self.agent.as_ref().is_some_and(Agent::is_draining)
    }

    /// It also changes by the clock, when the lease of a drain by hand runs out.
    fn other_drains(&self) -> OtherDrains {
        let is_other_agents =
            self.agent.iter().any(|agent| agent.leaves_a_drain_to_others(&self.recorded.state));
        if is_other_agents
            || self.recorded.live_leases(self.effects.drainer.cluster.client.now()).next().is_some()
        {
            OtherDrains::Running
        } else if self.recorded.is_claimed_by_hand() && self.is_cordoned {
            OtherDrains::Ended
        } else {
            OtherDrains::None
        }
    }

    /// Returns when the next step is due.
    fn step(&mut self, mut inputs: Vec<Input>) -> Option<Moment> {
        self.effects.set_other_drains(self.other_drains());
        let (agent, now) = (self.agent.as_mut()?, Moment::now());
        inputs.insert(0, Input::KubeletGrace(self.kubelet.grace));
        inputs.extend(std::iter::from_fn(|| self.observations.try_recv().ok().map(Input::Observed)));
        for input in &inputs {
            // logind is read only where there is a bus, and so from its first reading on.
            if let Input::Observed(Observation { source, .. }) = input
                && !agent.reads(source)
            {
                agent.adopt(&[source], &self.recorded.state);
            }
        }
        for effect in agent.step(inputs, now) {
            self.effects.apply(effect);
        }
        agent.wakes_at(now)
    }

    /// Takes in a view of the Node. The first one starts the agent from its record.
    fn look_at(&mut self, node: Node) -> Result<Vec<Input>, Error> {
        let cluster = &self.effects.drainer.cluster;
        cluster.identify(&node);
        self.reporter
            .emit(Progress::NodeSeen { origin: cluster.origin(), labels: node.metadata.labels.clone() });
        if self.cloud.get().is_none() {
            // A cloud's controller may set `providerID` well after the Node has appeared.
            self.watch_cloud(node.spec.provider_id.as_deref())?;
        }
        if self.agent.is_none() && self.cloud.get().is_none() && self.cloud_settings.detects_provider() {
            self.reporter.warn("no cloud was detected, so no preemption would be heard; set --provider");
        }
        let record = Record::of(&node);
        if let (Err(error), None) = (&record, &self.agent) {
            self.reporter.warn(error.to_string());
        }
        let record = record.unwrap_or_default();
        let marked =
            (!self.notice_on.is_empty()).then(|| notice::node::read(&self.notice_on, &node, &record));
        let mut inputs: Vec<_> = marked
            .map(Input::Observed)
            .into_iter()
            .chain([Input::KubeletStopping(node.is_shutting_down())])
            .collect();
        inputs.extend(self.read_simulation(&node));
        self.kubelet.look_at(&node);
        (self.recorded, self.is_cordoned) = (record, node.spec.unschedulable);
        self.effects.found_a_drain |= self.agent.is_none() && self.recorded.state.drain.is_some();
        if self.agent.is_none() && self.recorded.state.boot_id != self.boot.id {
            // A shutdown of an earlier boot is over, whether or not logind can be heard.
            self.new_sources.push(notice::shutdown::LOGIND);
        }
        let agent = self.agent.get_or_insert_with(|| Agent::new(self.policy.clone(), self.boot.clone()));
        if !self.new_sources.is_empty() {
            agent.adopt(&std::mem::take(&mut self.new_sources), &self.recorded.state);
        }
        self.effects.drainer.node.review(node);
        Ok(inputs)
    }

    /// `None` if the agent has been told of this annotation already.
    fn read_simulation(&mut self, node: &Node) -> Option<Input> {
        let annotation = node.metadata.annotations.get(Simulation::ANNOTATION);
        if self.agent.is_some() && self.simulation.as_ref() == annotation {
            return None;
        }
        self.simulation = annotation.cloned();
        let observation =
            notice::simulation::read(self.simulation.as_deref(), self.effects.drainer.cluster.client.skew());
        if let Reading::Known(listing) = &observation.reading {
            listing.remarks.iter().for_each(|remark| self.reporter.warn(remark));
        }
        Some(Input::Observed(observation))
    }

    fn add_holds_of(&mut self, cloud: &Cloud) {
        let reporter = self.reporter.clone();
        if self.effects.drainer.cluster.dry_run().is_some() {
            return;
        }
        self.add_hold(Arc::new(Approval { cloud: cloud.clone(), reporter: reporter.clone() }));
        match (self.aws.clone(), cloud.ec2_session()) {
            (Some(settings), Some(metadata)) => {
                let hook = Arc::new(LifecycleHook::new(
                    settings,
                    metadata,
                    self.lifecycle_timeouts.0.clone(),
                    &reporter,
                ));
                tokio::spawn(hook.clone().keep_credentials());
                self.add_hold(hook);
            }
            (Some(_), None) => reporter.warn("ignored --lifecycle-hook, as this machine is not on AWS"),
            (None, _) => {}
        }
    }

    fn watch_cloud(&mut self, provider_id: Option<&str>) -> Result<(), Error> {
        if let Some(cloud) = self.cloud_settings.cloud(&self.boot.id, provider_id)? {
            self.reporter.info(format!("watching provider {}", cloud.provider.name));
            self.add_holds_of(&cloud);
            self.kubelet.ask(cloud.clone());
            let readings = self.add_sources(&cloud.source_names());
            self.cloud.get_or_init(|| cloud).watch(
                self.cloud_settings.poll_interval,
                &readings,
                &self.reporter,
            );
        }
        Ok(())
    }
}
