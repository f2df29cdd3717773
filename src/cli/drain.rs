//! `last-call drain`

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures::{FutureExt, StreamExt};
use kube::core::Selector;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::sync::watch;
use tokio::time::timeout;

use super::flags::{ClusterFlags, NodeFlags, OutputFlags, PodFlags};
use super::values::{self, Maybe};
use super::webhook::WebhookFlags;
use super::{Failure, Status, names};
use crate::clock::{Moment, until};
use crate::cluster::{Cluster, LOOKUP_TIMEOUT, NodeError};
use crate::drain::{Drainer, Survey, Whose, rollback};
use crate::format::count;
use crate::model::{DrainReport, DrainSpec, Objection, Outcome, Record};
use crate::node::{DesiredState, NodeReconciler};
use crate::plan::{Removal, Rules};
use crate::progress::{FLUSH_TIMEOUT, Progress, Reporter};
use crate::report::{self, Events, Format, Webhook, output};

pub const EXAMPLES: &str = "\
Examples:
  last-call drain node-1 --deadline 2m --dry-run          show the plan
  last-call drain node-1 --deadline 2m --yes -o json      the machine goes in two minutes
  last-call drain node-1 --delete-emptydir-data --timeout 10m   a voluntary drain";

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are switches")]
pub struct Flags {
    /// The node to drain [default: --node-name]
    #[arg(value_name = "NODE", value_parser = names::node)]
    name: Option<String>,

    /// When the machine goes away: a duration or an RFC 3339 time. Budgets give way to it.
    /// Without it the drain is voluntary, like kubectl's
    #[arg(long, value_name = "WHEN", value_parser = values::deadline)]
    deadline: Option<Moment>,

    /// Do not ask before a drain with a deadline
    #[arg(short, long)]
    yes: bool,

    /// Give up after this long, with status 3. 0 is never
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = values::duration)]
    timeout: Duration,

    /// Voluntary: remove pods that no controller will replace
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "false", hide_default_value = true, action = clap::ArgAction::Set, value_parser = values::boolean)]
    force: bool,

    /// Voluntary: remove pods that have an emptyDir, and its data
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "false", hide_default_value = true, action = clap::ArgAction::Set, value_parser = values::boolean)]
    delete_emptydir_data: bool,

    /// Voluntary: go on although DaemonSet pods stay
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "true", action = clap::ArgAction::Set, value_parser = values::boolean)]
    ignore_daemonsets: bool,

    /// The same as --removal delete
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "false", hide_default_value = true, action = clap::ArgAction::Set, value_parser = values::boolean)]
    disable_eviction: bool,

    /// The grace for every pod. Negative is each pod's own; 0 is sent as 1
    #[arg(long, value_name = "SECONDS", default_value = "-1", allow_negative_numbers = true, value_parser = values::grace)]
    grace_period: Maybe<Duration>,

    /// Remove only the pods that match this label selector
    #[arg(long, value_name = "SELECTOR", value_parser = names::selector)]
    pod_selector: Option<Selector>,

    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    node: NodeFlags,
    #[command(flatten)]
    webhook: WebhookFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<Status, Failure> {
    let (name, dry_run) = (flags.cluster.node(flags.name.as_deref())?, flags.output.dry_run);
    let receiver = flags.webhook.receiver()?;
    let cluster = Cluster::new(flags.cluster.credentials(), &name, dry_run, reporter).await?;
    let drainer =
        Drainer { cluster: cluster.clone(), rules: Arc::new(flags.rules()), reporter: reporter.clone() };

    // Against a deadline there is no second try, so an API server that is away is waited for.
    let limit = || {
        flags
            .deadline
            .filter(|_| dry_run.is_none())
            .map_or(LOOKUP_TIMEOUT, |deadline| deadline.since(Moment::now()))
    };
    let node = cluster.find_node(limit()).await?;
    let survey = Survey::take(&cluster, limit()).await.map_err(|error| NodeError::new(&cluster, error))?;
    flags.agree(&drainer, &survey).await?;

    flags.output.show(&name, reporter);
    if let Err(error) = Record::of(&node) {
        reporter.warn(error.to_string());
    }
    let spec = DrainSpec::manual(Moment::now(), flags.deadline);
    let reconciler = NodeReconciler::new(&cluster, flags.node.marking(), reporter);
    reconciler.set_desired(flags.desired(None));
    if dry_run.is_some() {
        let (plan, report) = drainer.rehearse(&survey, &spec).await;
        timeout(FLUSH_TIMEOUT, reconciler.wait_synced()).await.ok();
        reporter.close();
        let mut lines = report::timeline(&name, &plan, Some(&report));
        lines.extend([String::new(), "Dry run: nothing was changed.".into()]);
        return Ok(flags.print(&report, lines));
    }

    reporter.add(Events::new(&cluster, reporter));
    if let Some(receiver) = receiver {
        reporter.add(Webhook::new(receiver, &name, reporter));
    }
    reporter.emit(Progress::NodeSeen { labels: node.metadata.labels });
    flags.carry_out(&drainer, &reconciler, spec).await
}

impl Flags {
    fn rules(&self) -> Rules {
        let rules = self.pods.rules();
        let removal = if self.disable_eviction { Removal::Delete } else { rules.removal };
        let waivers = [
            (Objection::NoController, self.force),
            (Objection::EmptyDir, self.delete_emptydir_data),
            (Objection::DaemonSet, self.ignore_daemonsets),
        ];
        let objections = waivers
            .into_iter()
            .filter(|(_, waived)| !waived && self.deadline.is_none())
            .map(|(objection, _)| objection)
            .collect();
        Rules {
            removal,
            objections,
            grace: self.grace_period,
            pod_selector: self.pod_selector.clone(),
            ..rules
        }
    }

    fn desired(&self, outcome: Option<Outcome>) -> DesiredState {
        self.deadline.map_or(DesiredState::Cordon, |_| DesiredState::Drain(outcome))
    }

    /// Everything that can stop the drain before it has changed anything.
    async fn agree(&self, Drainer { cluster, rules, .. }: &Drainer, survey: &Survey) -> Result<(), Failure> {
        let spec = DrainSpec::manual(Moment::now(), self.deadline);
        let Some(deadline) = self.deadline else { return refuse_as_kubectl_does(survey, rules, &spec) };
        if !self.yes && cluster.dry_run().is_none() && output::is_interactive() {
            let mut context = report::wrap("Cluster: ", cluster.client.target());
            context.extend(report::timeline(cluster.node_name(), &survey.plan(rules, &spec), None));
            let question = format!("Drain node {}?", cluster.node_name());
            if !tokio::task::spawn_blocking(move || output::confirm(&context, &question)).await? {
                return Err(Failure::Unable("not confirmed; nothing was changed".into()));
            }
        }
        if Moment::now() >= deadline {
            return Err(Failure::Unable(
                "the deadline has passed and nothing was changed; give a later one".into(),
            ));
        }
        Ok(())
    }

    async fn carry_out(
        &self,
        drainer: &Drainer,
        reconciler: &NodeReconciler,
        spec: DrainSpec,
    ) -> Result<Status, Failure> {
        let Drainer { cluster, reporter, .. } = drainer;
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let give_up =
            Some(self.timeout).filter(|timeout| !timeout.is_zero()).map(|timeout| spec.start + timeout);
        let mut interrupted = false;
        let stop = async {
            tokio::select! {
                _ = signals.next() => interrupted = true,
                () = until(give_up) => {}
            }
        };
        let report = drainer
            .drain(&mut watch::channel(spec).1, |shed| reconciler.exclude_from_load_balancers(shed), stop)
            .await;

        reconciler.set_desired(self.desired(Some(report.outcome)));
        let flushing = async {
            tokio::join!(
                reconciler.wait_synced(),
                reporter.delivered(),
                futures::future::OptionFuture::from(interrupted.then(|| rollback(
                    cluster,
                    Whose::ByHand,
                    reporter
                )))
            )
        };
        // Someone who interrupts again has waited enough.
        futures::future::select(std::pin::pin!(timeout(FLUSH_TIMEOUT, flushing)), signals.next()).await;
        reporter.close();
        let status = self.print(&report, report::summary(&report));
        if interrupted {
            let state = match reconciler.wait_synced().now_or_never() {
                Some(kept) if kept.cordoned => "is cordoned",
                Some(_) => "is not cordoned",
                None => "may be cordoned",
            };
            let name = cluster.node_name();
            let deleted = report.pods.iter().filter(|pod| pod.deleted_at.is_some()).count();
            let kept = report.stragglers().filter(|pod| pod.deleted_at.is_none()).count();
            output::complain(&format!(
                "interrupted; node {name} {state}, with {} deleted and {kept} left running. Undo its marks with: last-call restore {name}",
                count(deleted, "pod"),
            ));
        }
        Ok(status)
    }

    fn print(&self, report: &DrainReport, text: Vec<String>) -> Status {
        match self.output.output {
            Format::Text => output::print(text),
            Format::Json => output::print_json(report),
        }
        report.outcome.into()
    }
}

fn refuse_as_kubectl_does(survey: &Survey, rules: &Rules, spec: &DrainSpec) -> Result<(), Failure> {
    let refusals = survey
        .pods
        .iter()
        .flat_map(|pod| rules.objections_to(pod, spec).map(|objection| format!("{}: {objection}", pod.id)));
    match refusals.collect::<Vec<_>>().join("; ") {
        refusals if refusals.is_empty() => Ok(()),
        refusals => Err(Failure::Unable(format!("nothing was changed; {refusals}"))),
    }
}
