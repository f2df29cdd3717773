//! `last-call status`

use clap::Args;
use serde_json::json;

use super::operator::{ConnectionFlags, SelectionFlags};
use super::output::OutputFlags;
use super::{ExitStatus, Failure};
use crate::clock::Moment;
use crate::fleet::{self, Agents};
use crate::progress::Reporter;
use crate::report::{self, Format, output};

pub const EXAMPLES: &str = "\
Without NODE or -l it shows every node. The status is 1 if one of them is not armed.

Examples:
  last-call status
  last-call status -l karpenter.sh/capacity-type=spot -o json";

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    nodes: SelectionFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<ExitStatus, Failure> {
    let display = flags.output.display("");
    let fleet = flags.connection.connect(reporter).await?;
    let nodes = flags.nodes.selection().find(&fleet).await?;
    display.show(reporter);
    let agents = Agents::find(&fleet, &nodes, reporter).await;
    reporter.close();
    let nodes: Vec<_> = nodes.iter().map(|node| fleet::summarize(node, &agents)).collect();
    match flags.output.output {
        Format::Text => output::print(report::status(&nodes, Moment::now(), output::is_terminal())),
        Format::Json => output::print_json(&json!({ "nodes": nodes })),
    }
    Ok(if nodes.iter().all(|node| node.armed) { ExitStatus::Done } else { ExitStatus::Unable })
}
