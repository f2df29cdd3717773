//! `last-call run`

use std::net::SocketAddr;
use std::time::Duration;

use clap::Args;

use super::flags::{ClusterFlags, NodeFlags, NoticeFlags};
use super::hooks::HookFlags;
use super::output::{DryRunFlag, OutputFlags, add_remote_sinks};
use super::pod_flags::PodFlags;
use super::values::{self, Maybe};
use super::webhook::WebhookFlags;
use super::{ExitStatus, Failure};
use crate::check::Settings;
use crate::cluster::Cluster;
use crate::daemon;
use crate::progress::Reporter;
use crate::report::output::JsonLines;
use crate::report::{Context, Format, Listener};

pub const EXAMPLES: &str = "\
Every flag is also a variable: --node-name is LAST_CALL_NODE_NAME. An empty one is unset.

Examples:
  last-call run --listen :9797
  last-call run --provider gce --window preemption=150s
  last-call run --on rebalance=cordon,maintenance=drain:10m";

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    notices: NoticeFlags,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    node: NodeFlags,
    #[command(flatten)]
    hooks: HookFlags,
    #[command(flatten)]
    pub webhook: WebhookFlags,
    #[command(flatten)]
    pub dry_run: DryRunFlag,
    #[command(flatten)]
    pub output: OutputFlags,

    /// Serve /healthz, /readyz and /metrics on ADDRESS:PORT, or on :PORT of every address
    #[arg(long, value_name = "ADDRESS", default_value = "off", value_parser = values::listen)]
    listen: Maybe<SocketAddr>,

    /// How long the Interruption that each drain leaves in the cluster is kept. off writes none
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = values::history)]
    history: Maybe<Duration>,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<ExitStatus, Failure> {
    let signals = daemon::catch_signals()?;
    let name = flags.cluster.node(None)?;
    let context = Context::new(&name);
    let settings = flags.settings(&context)?;
    let cluster = flags.connect(&name, context, reporter).await?;
    let pod_flags = flags.pods.departures_from_defaults();
    let outcome = Box::pin(daemon::run(settings, pod_flags, cluster, signals, reporter)).await?;
    Ok(outcome.map_or(ExitStatus::Done, ExitStatus::from))
}

impl Flags {
    pub fn settings(&self, context: &Context) -> Result<Settings, Failure> {
        Ok(Settings {
            policy: self.notices.policy(),
            cloud: self.notices.cloud(),
            notice_on: self.notices.notice_on.clone(),
            aws: self.notices.aws(),
            rules: self.pods.rules(),
            hooks: self.hooks.hooks(context)?,
            marking: self.node.marking(),
            history: self.history,
        })
    }

    async fn connect(&self, name: &str, context: Context, reporter: &Reporter) -> Result<Cluster, Failure> {
        let receiver = self.webhook.receiver()?;
        let cluster =
            Cluster::new(self.cluster.kubeconfig.agents_credentials(), name, self.dry_run.mode, reporter)
                .await?;
        let cluster = cluster.named(self.webhook.cluster_name.clone());
        reporter.add(self.output.log(name));
        if let Some(address) = self.listen {
            reporter.add(Listener::start(address, reporter).await);
        }
        if self.output.output == Format::Json {
            reporter.add(JsonLines::new());
        }
        add_remote_sinks(&cluster, context, receiver, reporter);
        reporter.info(format!(
            "last-call {} on node {name}, in {}",
            env!("CARGO_PKG_VERSION"),
            cluster.client.target()
        ));
        super::parse::unknown_variables()
            .for_each(|name| reporter.warn(format!("ignored {name}, as last-call has no such setting")));
        Ok(cluster)
    }
}
