//! `last-call audit`

use std::time::Duration;

use clap::Args;

use super::flags::DEFAULT_TAINT;
use super::operator::{ConnectionFlags, SelectionFlags};
use super::output::OutputFlags;
use super::pod_flags::PodFlags;
use super::{ExitStatus, Failure, names, values};
use crate::agent::Policy;
use crate::fleet::Agents;
use crate::fleet::audit::{Inventory, Subject};
use crate::model::{KubeletGrace, Node, Profile, Protection, Simulation};
use crate::progress::Reporter;
use crate::report::{self, Format, output};

pub const EXAMPLES: &str = "\
Without NODE or -l it looks at every node. It goes by each agent's own settings and rights, unless
flags say otherwise. A node with no agent counts as having a default one.

Examples:
  last-call audit -l karpenter.sh/capacity-type=spot
  last-call audit --by topology.kubernetes.io/zone --deadline 2m
  last-call audit -n shop --strict";

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    nodes: SelectionFlags,

    /// The time from the notice until the machine goes [default: what the agent's cloud gives, else 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::lead_time)]
    deadline: Option<Duration>,

    /// Take away together the nodes that share this label's value, such as a zone or all spot nodes
    #[arg(long, value_name = "LABEL", value_parser = names::label)]
    by: Option<String>,

    /// Report only on the workloads of this namespace
    #[arg(short, long, value_name = "NAME", value_parser = names::namespace)]
    namespace: Option<String>,

    /// End with status 3 if there is a finding
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<ExitStatus, Failure> {
    let display = flags.output.display("");
    let fleet = flags.connection.connect(reporter).await?;
    let nodes = flags.nodes.selection().find(&fleet).await?;
    let is_unknown = |label: &&String| nodes.iter().all(|node| !node.metadata.labels.contains_key(*label));
    if let Some(label) = flags.by.as_ref().filter(is_unknown) {
        return Err(Failure::Unable(format!(
            "no node has the label {label}, of those that are audited; see kubectl get nodes --show-labels"
        )));
    }
    display.show(reporter);
    let (inventory, agents) =
        tokio::join!(Inventory::take(&fleet, reporter), Agents::find(&fleet, &nodes, reporter));
    reporter.close();

    let subjects: Vec<_> = nodes.iter().map(|node| flags.subject(node, &agents)).collect();
    let audit = inventory?.audit(&subjects, flags.by.as_deref(), flags.namespace.as_deref());
    if let (Some(namespace), 0) = (&flags.namespace, audit.pods) {
        return Err(Failure::Unable(format!(
            "namespace {namespace} has no pod on these nodes; check its name"
        )));
    }
    match flags.output.output {
        Format::Text => output::print(report::audit(&audit)),
        Format::Json => output::print_json(&audit),
    }
    Ok(if flags.strict && !audit.workloads.is_empty() { ExitStatus::PodsLeft } else { ExitStatus::Done })
}

impl Flags {
    fn subject<'a>(&self, node: &'a Node, agents: &Agents) -> Subject<'a> {
        let told = agents.profile(node);
        let is_known = told.is_some();
        let agent = told.unwrap_or_else(|| Profile {
            taint: names::taint(DEFAULT_TAINT).unwrap_or_default(),
            kubelet_grace: KubeletGrace::by_labels(node),
            ..Profile::default()
        });
        let window =
            agent.window_seconds.map(|seconds| Duration::from_secs(seconds).min(Simulation::MAX_WINDOW));
        Subject {
            node,
            is_known,
            is_armed: agents.protection(node) == Protection::Armed,
            rules: self.pods.rules_of(&agent),
            window: self.deadline.or(window).unwrap_or(Policy::PREEMPTION_WINDOW),
            kubelet_grace: agent.kubelet_grace,
            taint: agent.taint,
            lacks: agent.lacks,
        }
    }
}
