//! `last-call audit`

use std::time::Duration;

use clap::Args;

use super::operator::{ConnectionFlags, SelectionFlags};
use super::output::OutputFlags;
use super::pod_flags::PodFlags;
use super::{ExitStatus, Failure, names, values};
use crate::fleet::audit::Inventory;
use crate::progress::Reporter;
use crate::report::{self, Format, output};

pub const EXAMPLES: &str = "\
Without NODE or -l it looks at every node. Give it the same flags for pods as the agents have.

Examples:
  last-call audit --deadline 2m -l karpenter.sh/capacity-type=spot
  last-call audit -n shop --strict";

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    nodes: SelectionFlags,

    /// The time from the notice until the machine goes
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::lead_time)]
    deadline: Duration,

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
    display.show(reporter);
    let inventory = Inventory::take(&fleet, reporter).await?;
    reporter.close();

    let audit = inventory.audit(&nodes, flags.namespace.as_deref(), &flags.pods.rules(), flags.deadline);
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
