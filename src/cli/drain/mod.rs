//! `last-call drain`

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use kube::core::Selector;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::time::timeout;

use super::flags::{ClusterFlags, NodeFlags, OutputFlags, PodFlags};
use super::hooks::HookFlags;
use super::values::{self, Maybe};
use super::webhook::WebhookFlags;
use super::{Failure, Status, names};
use crate::clock::Moment;
use crate::cluster::{Cluster, LOOKUP_TIMEOUT, NodeError};
use crate::drain::{Cut, Drainer, EndedByHand, Survey};
use crate::format::{count, span};
use crate::model::{DrainReport, DrainSpec, Objection, Plan, Record};
use crate::node::NodeReconciler;
use crate::plan::{Removal, Rules};
use crate::progress::{FLUSH_TIMEOUT, Progress, Reporter};
use crate::report::{self, Context, Events, Format, Webhook, output};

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
    pub node: NodeFlags,
    #[command(flatten)]
    hooks: HookFlags,
    #[command(flatten)]
    webhook: WebhookFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<Status, Failure> {
    let (name, dry_run) = (flags.cluster.node(flags.name.as_deref())?, flags.output.dry_run);
    let receiver = flags.webhook.receiver()?;
    let context = Context::new(&name);
    let hooks = flags.hooks.hooks(&context)?;
    flags.output.log_if_debugging(&name, reporter);
    let cluster = Cluster::new(flags.cluster.credentials(), &name, dry_run, reporter)
        .await?
        .named(flags.webhook.cluster_name.clone());
    let node = NodeReconciler::new(&cluster, flags.node.marking(), reporter);
    let drainer = Drainer {
        cluster: cluster.clone(),
        node,
        rules: Arc::new(flags.rules()),
        hooks,
        reporter: reporter.clone(),
    };

    let node = cluster.find_node(flags.patience()).await?;
    let (survey, spec) = flags.agree(&drainer).await?;

    flags.output.show(&name, reporter);
    if let Err(error) = Record::of(&node) {
        reporter.warn(error.to_string());
    }
    if dry_run.is_some() {
        drainer.mark_by_hand(&spec, None);
        let (plan, report) = drainer.rehearse(&survey, &spec).await;
        timeout(FLUSH_TIMEOUT, drainer.node.wait_synced()).await.ok();
        reporter.close();
        let mut lines = report::timeline(&name, &plan, Some(&report));
        lines.extend([String::new(), "Dry run: nothing was changed.".into()]);
        return Ok(flags.print(&report, lines));
    }

    reporter.add(Events::new(&cluster, reporter));
    reporter.add(context.clone());
    if let Some(receiver) = receiver {
        reporter.add(Webhook::new(receiver, context, reporter));
    }
    reporter.emit(Progress::NodeSeen { origin: cluster.origin(), labels: node.metadata.labels });
    let give_up = (!flags.timeout.is_zero()).then(|| spec.start + flags.timeout);
    let ended = Box::pin(drainer.drain_by_hand(spec, give_up, Signals::new([SIGINT, SIGTERM])?)).await;
    reporter.close();
    Ok(flags.tell(&ended))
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

    /// How long an API server that is away is waited for. Against a deadline there is no second try.
    fn patience(&self) -> Duration {
        let deadline = self.deadline.filter(|_| self.output.dry_run.is_none());
        deadline.map_or(LOOKUP_TIMEOUT, |deadline| deadline.since(Moment::now()))
    }

    /// Everything that can stop the drain before it has changed anything.
    async fn agree(&self, Drainer { cluster, rules, .. }: &Drainer) -> Result<(Survey, DrainSpec), Failure> {
        let asks = !self.yes && cluster.dry_run().is_none() && output::is_interactive();
        let mut confirmed = None::<Plan>;
        loop {
            let survey = Survey::take(cluster, self.patience())
                .await
                .map_err(|error| NodeError::new(cluster, error))?;
            let spec = DrainSpec::manual(Moment::now(), self.deadline);
            let Some(deadline) = self.deadline else {
                return refuse_as_kubectl_does(&survey, rules, &spec).map(|()| (survey, spec));
            };
            in_time(deadline)?;
            let as_shown =
                DrainSpec { shown_at: confirmed.as_ref().map(|plan| plan.spec.start), ..spec.clone() };
            if !asks
                || confirmed
                    .as_ref()
                    .is_some_and(|plan| !survey.plan(rules, &as_shown).is_much_worse_than(plan))
            {
                return Ok((survey, as_shown));
            }
            let plan = survey.plan(rules, &spec);
            ask(cluster, &plan, deadline, confirmed.is_some()).await?;
            in_time(deadline)?;
            confirmed = Some(plan);
        }
    }

    fn tell(&self, EndedByHand { report, cut, is_cordoned }: &EndedByHand) -> Status {
        let status = self.print(report, report::summary(report));
        let name = &report.origin.node;
        let deleted = count(report.pods.iter().filter(|pod| pod.deleted_at.is_some()).count(), "pod");
        let kept = report.stragglers().filter(|pod| pod.deleted_at.is_none()).count();
        let tally = format!("with {deleted} deleted and {kept} left running");
        match cut {
            Some(Cut::CalledOff) => {
                output::complain(&format!("called off, as node {name} was uncordoned or restored, {tally}"));
                return Status::PodsLeft;
            }
            Some(Cut::Interrupted) => {
                let state = match is_cordoned {
                    Some(true) => "is cordoned",
                    Some(false) => "is not cordoned",
                    None => "may be cordoned",
                };
                output::complain(&format!(
                    "interrupted; node {name} {state}, {tally}. Undo its marks with: last-call restore {name}"
                ));
            }
            Some(Cut::Timeout) | None => {}
        }
        status
    }

    fn print(&self, report: &DrainReport, text: Vec<String>) -> Status {
        match self.output.output {
            Format::Text => output::print(text),
            Format::Json => output::print_json(report),
        }
        report.outcome.into()
    }
}

async fn ask(cluster: &Cluster, plan: &Plan, deadline: Moment, again: bool) -> Result<(), Failure> {
    let mut context = if again {
        vec![String::new(), "The plan has become worse while you were deciding.".into()]
    } else {
        report::wrap("Cluster: ", cluster.client.target())
    };
    context.extend(report::timeline(cluster.node_name(), plan, None));
    let left = span(Duration::from_secs(deadline.since(Moment::now()).as_secs()));
    let question = format!(
        "{left} left, and the deadline does not wait for your answer.\nDrain node {}?",
        cluster.node_name()
    );
    if tokio::task::spawn_blocking(move || output::confirm(&context, &question)).await? {
        Ok(())
    } else {
        Err(Failure::Unable("not confirmed; nothing was changed".into()))
    }
}

fn in_time(deadline: Moment) -> Result<(), Failure> {
    if Moment::now() < deadline {
        Ok(())
    } else {
        Err(Failure::Unable("the deadline has passed and nothing was changed; give a later one".into()))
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
