//! `last-call drain`: its flags, and its steps. One node is a drain of several with one name.

mod consent;
mod result;

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use kube::core::Selector;

use self::result::Printer;
use super::flags::{ClusterFlags, NodeFlags};
use super::hooks::HookFlags;
use super::operator::{KubectlFlags, SelectionFlags};
use super::output::{DryRunFlag, OutputFlags, add_remote_sinks};
use super::pod_flags::PodFlags;
use super::values::{self, Maybe};
use super::webhook::WebhookFlags;
use super::{ExitStatus, Failure, interrupts, names};
use crate::clock::Moment;
use crate::cluster::Fleet;
use crate::drain::{Drainer, Survey};
use crate::fleet::Drains;
use crate::model::{DrainReport, DrainSpec, Node, Objection, Record};
use crate::node::NodeReconciler;
use crate::open_files;
use crate::plan::{Removal, Rules};
use crate::progress::{Progress, Reporter};
use crate::report::{self, Context, Receiver};

pub const EXAMPLES: &str = "\
Without NODE or -l it drains the node of --node-name.

Examples:
  last-call drain node-1 --deadline 2m --dry-run          show the plan
  last-call drain node-1 --deadline 2m --yes -o json      the machine goes in two minutes
  last-call drain node-1 --delete-emptydir-data --timeout 10m   a voluntary drain
  last-call drain -l pool=blue --max-nodes 3              a whole node pool";

const AS_IN_KUBECTL: &str = "As in kubectl drain";

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are switches")]
pub struct Flags {
    #[command(flatten)]
    pub nodes: SelectionFlags,

    /// How many nodes to drain at a time. All are cordoned first
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = values::positive_count)]
    max_nodes: usize,

    /// When the machine goes away: a duration or an RFC 3339 time. Budgets give way to it.
    /// Without it the drain is voluntary, like kubectl's
    #[arg(long, value_name = "WHEN", value_parser = values::deadline)]
    deadline: Option<Moment>,

    /// Do not ask before a drain with a deadline
    #[arg(short, long)]
    yes: bool,

    /// Give up on a node after this long, with status 3. 0 is never
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = values::duration)]
    timeout: Duration,

    /// Without --deadline: also remove pods that no controller will replace
    #[arg(long, help_heading = AS_IN_KUBECTL, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "false", hide_default_value = true, action = clap::ArgAction::Set, value_parser = values::boolean)]
    force: bool,

    /// Without --deadline: also remove pods that have an emptyDir, and its data
    #[arg(long, help_heading = AS_IN_KUBECTL, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "false", hide_default_value = true, action = clap::ArgAction::Set, value_parser = values::boolean)]
    delete_emptydir_data: bool,

    /// Without --deadline: go on although DaemonSet pods stay
    #[arg(long, help_heading = AS_IN_KUBECTL, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "true", action = clap::ArgAction::Set, value_parser = values::boolean)]
    ignore_daemonsets: bool,

    /// The same as --removal delete
    #[arg(long, help_heading = AS_IN_KUBECTL, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "false", hide_default_value = true, action = clap::ArgAction::Set, value_parser = values::boolean)]
    disable_eviction: bool,

    /// Seconds that each pod gets to stop. A negative number means the pod's own setting, and 0 is sent as 1
    #[arg(long, help_heading = AS_IN_KUBECTL, value_name = "SECONDS", default_value = "-1", allow_negative_numbers = true, value_parser = values::grace)]
    grace_period: Maybe<Duration>,

    /// Stop waiting for a terminating pod this long after its grace is over. 0 is never
    #[arg(long, help_heading = AS_IN_KUBECTL, value_name = "SECONDS", default_value = "0", value_parser = values::duration)]
    skip_wait_for_delete_timeout: Duration,

    /// Remove only the pods that match this label selector
    #[arg(long, help_heading = AS_IN_KUBECTL, value_name = "SELECTOR", value_parser = names::selector)]
    pod_selector: Option<Selector>,

    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    kubectl: KubectlFlags,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    pub node: NodeFlags,
    #[command(flatten)]
    hooks: HookFlags,
    #[command(flatten)]
    webhook: WebhookFlags,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    output: OutputFlags,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<ExitStatus, Failure> {
    let single = flags.nodes.single(&flags.cluster)?;
    let printer = Printer { format: flags.output.output, is_single: single.is_some() };
    let (display, receiver) =
        (flags.output.display(single.as_deref().unwrap_or_default()), flags.webhook.receiver()?);
    open_files::raise_limit();
    let fleet = flags.connect(reporter).await?;
    let nodes = match &single {
        Some(name) => vec![fleet.node(name, reporter).find_node(fleet.lookup_timeout).await?],
        None => flags.nodes.selection().find(&fleet).await?,
    };
    let drainers = nodes.iter().map(|node| {
        let reporter = if printer.is_single { reporter.clone() } else { Reporter::default() };
        flags.drainer(&fleet, &node.metadata.name, &reporter)
    });
    let (drainers, contexts): (_, Vec<_>) = drainers.collect::<Result<_, _>>()?;
    let timeout = Some(flags.timeout).filter(|timeout| !timeout.is_zero());
    let drains = Drains { drainers, max_nodes: flags.max_nodes, deadline: flags.deadline, timeout };

    let begin = || {
        for Drainer { cluster, reporter, .. } in drains.drainers.iter().filter(|_| !printer.is_single) {
            display.of_node(cluster.node_name()).show(reporter);
        }
        display.show(reporter);
        for ((drainer, node), context) in drains.drainers.iter().zip(&nodes).zip(contexts) {
            begin_reporting(drainer, node, context, receiver.clone());
        }
    };
    let close = || {
        drains.drainers.iter().map(|drainer| &drainer.reporter).chain([reporter]).for_each(Reporter::close);
    };
    if flags.dry_run.mode.is_some() {
        let surveys = drains.survey_for_plans(fleet.lookup_timeout).await?;
        flags.check(&surveys)?;
        begin();
        let (reports, text) = Box::pin(rehearse(&drains, &surveys)).await;
        close();
        return Ok(printer.print(&reports, text));
    }
    let shown_at = flags.consent(&drains, &fleet).await?;
    begin();
    warn_of_turns(&drains, reporter);
    let ended = Box::pin(drains.run(shown_at, interrupts()?)).await;
    close();
    Ok(printer.print_ended(&ended))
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
            terminating_timeout: Some(self.skip_wait_for_delete_timeout).filter(|timeout| !timeout.is_zero()),
            pod_selector: self.pod_selector.clone(),
            ..rules
        }
    }

    async fn connect(&self, reporter: &Reporter) -> Result<Fleet, Failure> {
        // A mistake in them is a usage error, and so comes ahead of any other.
        self.hooks.hooks(&Context::new(""))?;
        let mut fleet =
            self.kubectl.connect(self.cluster.kubeconfig.credentials(), self.dry_run.mode, reporter).await?;
        // Against a deadline there is no second try.
        if let (Some(deadline), None) = (self.deadline, self.dry_run.mode) {
            fleet.lookup_timeout = deadline.since(Moment::now());
        }
        Ok(fleet)
    }

    /// With the context of its hooks, which [`begin_reporting`] takes.
    fn drainer(&self, fleet: &Fleet, name: &str, reporter: &Reporter) -> Result<(Drainer, Context), Failure> {
        let (cluster, context) =
            (fleet.node(name, reporter).named(self.webhook.cluster_name.clone()), Context::new(name));
        let node = NodeReconciler::new(&cluster, self.node.marking(), reporter);
        let (rules, hooks) = (Arc::new(self.rules()), self.hooks.hooks(&context)?);
        Ok((Drainer { cluster, node, rules, hooks, reporter: reporter.clone() }, context))
    }
}

/// From here on the drain is reported, in Events and to the webhook too.
fn begin_reporting(drainer: &Drainer, node: &Node, context: Context, receiver: Option<Arc<Receiver>>) {
    let Drainer { cluster, reporter, .. } = drainer;
    cluster.identify(node);
    if let Err(error) = Record::of(node) {
        reporter.warn(error.to_string());
    }
    add_remote_sinks(cluster, context, receiver, reporter);
    reporter.emit(Progress::NodeSeen { origin: cluster.origin(), labels: node.metadata.labels.clone() });
}

fn warn_of_turns(drains: &Drains, reporter: &Reporter) {
    let (nodes, at_once) = (drains.drainers.len(), drains.at_once());
    if at_once < drains.max_nodes.min(nodes) {
        reporter.warn(format!(
            "only {at_once} nodes are drained at a time, for lack of file descriptors; see ulimit -Hn"
        ));
    }
    if at_once < nodes && drains.deadline.is_some() {
        reporter.warn(
            "all nodes share the deadline, so those that wait their turn get less time; see --max-nodes",
        );
    }
}

async fn rehearse(drains: &Drains, surveys: &[Survey]) -> (Vec<Arc<DrainReport>>, Vec<String>) {
    let (mut reports, mut text) = (Vec::new(), Vec::new());
    for (drainer, survey) in drains.drainers.iter().zip(surveys) {
        let (plan, report) =
            drainer.rehearse_by_hand(survey, &DrainSpec::manual(Moment::now(), drains.deadline)).await;
        text.extend(report::timeline(drainer.cluster.node_name(), &plan, Some(&report)));
        text.push(String::new());
        reports.push(Arc::new(report));
    }
    text.push("Dry run: nothing was changed.".into());
    (reports, text)
}
