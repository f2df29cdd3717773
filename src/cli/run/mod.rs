//! `last-call run`

mod effects;
mod vigil;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::Args;
use futures::StreamExt;
use futures::future::{Fuse, FusedFuture, FutureExt};
use k8s_openapi::api::core::v1::Node;
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook_tokio::Signals;
use tokio::sync::mpsc;

use self::effects::Effects;
use super::flags::{ClusterFlags, NodeFlags, NoticeFlags, OutputFlags, PodFlags};
use super::values::{self, Maybe};
use super::webhook::WebhookFlags;
use super::{Failure, Status};
use crate::agent::{Action, Agent, Boot, Input};
use crate::clock::{Moment, until};
use crate::cluster::Cluster;
use crate::drain::Drainer;
use crate::host::{self, Service};
use crate::node::{Keeper, Record};
use crate::notice::shutdown::Shutdown;
use crate::notice::{self, Cloud, Kind, Observation, Readings};
use crate::report::output::JsonLines;
use crate::report::{Events, Format, Listener, Progress, Reporter, Webhook};

pub const EXAMPLES: &str = "\
Every flag is also a variable: --node-name is LAST_CALL_NODE_NAME. An empty one is unset.

Examples:
  last-call run --listen :9797
  last-call run --provider gce --window preemption=150s
  last-call run --on rebalance=cordon,maintenance=drain:10m";

/// The idle loop goes round this often, to show that it can.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Readings wait here until the node's record has been read. Sources send only what has changed.
const BACKLOG: usize = 256;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub notices: NoticeFlags,
    #[command(flatten)]
    pub pods: PodFlags,
    #[command(flatten)]
    pub node: NodeFlags,
    #[command(flatten)]
    pub webhook: WebhookFlags,
    #[command(flatten)]
    pub output: OutputFlags,

    /// Serve /healthz, /readyz and /metrics on ADDRESS:PORT, or on :PORT of every address
    #[arg(long, value_name = "ADDRESS", default_value = "off", value_parser = values::listen)]
    listen: Maybe<SocketAddr>,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<Status, Failure> {
    // First of all: until they are caught, SIGUSR1 and SIGPWR end the process.
    let signals = Signals::new([SIGTERM, SIGINT, SIGUSR1, libc::SIGPWR])?;
    let cluster = flags.connect(reporter).await?;

    // The sources start before the API server has answered, so that a notice is dated by its first sight.
    let (readings, observations) = mpsc::channel(BACKLOG);
    let boot = Boot { id: host::boot_id(), at: host::booted_at() };
    let cloud = Arc::new(OnceLock::new());
    let shutdown = Shutdown::new(&boot.id, cloud.clone(), readings.clone());
    let keeper = Keeper::new(&cluster, flags.node.marking(), reporter);
    let drainer = Drainer { cluster, rules: Arc::new(flags.pods.rules()), reporter: reporter.clone() };
    let effects = Effects::new(drainer, keeper, cloud.clone(), shutdown.clone());
    let run = Run { flags, reporter: reporter.clone(), boot, cloud, shutdown, readings, effects };
    run.watch_cloud(None)?;
    if run.flags.notices.policy().response(Kind::Shutdown).action != Action::Ignore {
        run.shutdown.arm(reporter).await;
    }
    Service::ready();
    run.serve(signals, observations).await
}

impl Flags {
    async fn connect(&self, reporter: &Reporter) -> Result<Cluster, Failure> {
        let name = self.cluster.node(None)?;
        let receiver = self.webhook.receiver()?;
        let cluster = Cluster::new(self.cluster.credentials(), &name, self.output.dry_run, reporter).await?;
        if let Some(address) = self.listen {
            let unable = |error| {
                Failure::Unable(format!("cannot listen on {address}: {error}; choose another with --listen"))
            };
            reporter.add(Listener::bind(address).await.map_err(unable)?);
        }
        self.output.log(&name, reporter);
        if self.output.output == Format::Json {
            reporter.add(JsonLines::new());
        }
        if self.output.dry_run.is_none() {
            reporter.add(Events::new(&cluster, reporter));
            if let Some(receiver) = receiver {
                reporter.add(Webhook::new(receiver, &name, reporter));
            }
        }
        reporter.info(format!(
            "last-call {} on node {name}, in {}",
            env!("CARGO_PKG_VERSION"),
            cluster.target()
        ));
        super::parse::unknown_variables()
            .for_each(|name| reporter.warn(format!("ignored {name}, which is no flag's variable")));
        Ok(cluster)
    }
}

struct Run {
    flags: Flags,
    reporter: Reporter,
    boot: Boot,
    cloud: Arc<OnceLock<Cloud>>,
    shutdown: Shutdown,
    readings: Readings,
    effects: Effects,
}

impl Run {
    /// The agent's loop: wait for something to happen, take a step, carry out its effects.
    async fn serve(
        mut self,
        mut signals: Signals,
        mut observations: mpsc::Receiver<Observation>,
    ) -> Result<Status, Failure> {
        let (cluster, keeper) = self.effects.parts();
        let mut first_contact = Box::pin(vigil::first_contact(cluster.clone(), self.reporter.clone()).fuse());
        let (seen, mut sightings) = mpsc::channel(1);
        let mut heartbeat =
            tokio::time::interval(Service::watchdog_interval().unwrap_or(HEARTBEAT).min(HEARTBEAT));
        let mut agent = None::<Agent>;
        let (mut terminated, mut asking_why) = (false, Fuse::terminated());
        let (mut wake, mut status) = (None, Status::Done);
        loop {
            let mut inputs = Vec::new();
            tokio::select! {
                node = &mut first_contact => {
                    agent = Some(self.take_up(&node?)?);
                    tokio::spawn(vigil::keep(cluster.clone(), seen.clone(), self.reporter.clone()));
                }
                Some(node) = sightings.recv() => {
                    keeper.review(&node);
                    self.look_at(&node)?;
                }
                Some(observation) = observations.recv(), if agent.is_some() => inputs.push(Input::Observed(observation)),
                outcome = self.effects.drain_ended() => {
                    inputs.push(Input::DrainEnded(outcome));
                    status = if terminated { outcome.into() } else { Status::Done };
                }
                Some(signal) = signals.next() => match signal {
                    SIGUSR1 => drop(self.readings.try_send(notice::signal::user(&self.boot.id))),
                    libc::SIGPWR => drop(tokio::spawn(self.shutdown.clone().power_failed())),
                    _ if terminated => return Ok(if self.effects.is_draining() { Status::PodsLeft } else { status }),
                    _ => (terminated, asking_why) = (true, self.shutdown.clone().terminated().boxed().fuse()),
                },
                stopping = &mut asking_why => {
                    // A shutdown is only acted on once the API server has answered.
                    let window = self.flags.notices.policy().window(Kind::Shutdown);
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
                self.effects.part().await;
                return Ok(status);
            }
        }
    }

    /// Starts the agent from what its node says.
    fn take_up(&self, node: &Node) -> Result<Agent, Failure> {
        self.look_at(node)?;
        if self.cloud.get().is_none() && self.flags.notices.detects_provider() {
            self.reporter
                .warn("no cloud was detected, so only shutdowns and signals are heard; set --provider");
        }
        let record =
            Record::of(node).inspect_err(|error| self.reporter.warn(error.to_string())).unwrap_or_default();
        Ok(Agent::new(self.flags.notices.policy(), self.boot.clone(), record.memory))
    }

    /// A cloud's controller may set `providerID` well after the Node has appeared.
    fn look_at(&self, node: &Node) -> Result<(), Failure> {
        self.reporter.emit(Progress::NodeSeen { labels: node.metadata.labels.clone().unwrap_or_default() });
        match self.cloud.get() {
            None => self.watch_cloud(node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref())),
            Some(_) => Ok(()),
        }
    }

    fn watch_cloud(&self, provider_id: Option<&str>) -> Result<(), Failure> {
        if let Some(cloud) = self.flags.notices.cloud(&self.boot.id, provider_id)? {
            self.reporter.info(format!("watching provider {}", cloud.provider.name));
            self.cloud.get_or_init(|| cloud).watch(
                self.flags.notices.poll_interval,
                &self.readings,
                &self.reporter,
            );
        }
        Ok(())
    }
}
