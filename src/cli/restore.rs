//! `last-call restore`

use clap::Args;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::timeout;

use super::flags::ClusterFlags;
use super::operator::{KubectlFlags, SelectionFlags};
use super::output::{DryRunFlag, OutputFlags};
use super::{ExitStatus, Failure, values};
use crate::cluster::Cluster;
use crate::drain::restore;
use crate::model::{Node, Record};
use crate::node::ANNOTATION;
use crate::progress::{FLUSH_TIMEOUT, Reporter};
use crate::report::{self, Events, Format, output};

pub const EXAMPLES: &str = "\
Without NODE or -l it restores the node of --node-name.

Examples:
  last-call restore node-1
  last-call restore -l pool=blue --dry-run";

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    nodes: SelectionFlags,

    /// How many nodes to restore at a time
    #[arg(long, value_name = "COUNT", default_value = "8", value_parser = values::positive_count)]
    max_nodes: usize,

    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    kubectl: KubectlFlags,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    output: OutputFlags,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<ExitStatus, Failure> {
    let single = flags.nodes.single(&flags.cluster)?;
    let display = flags.output.display(single.as_deref().unwrap_or_default());
    let fleet =
        flags.kubectl.connect(flags.cluster.kubeconfig.credentials(), flags.dry_run.mode, reporter).await?;
    let mut failed = Vec::new();
    if let Some(name) = single {
        let cluster = fleet.node(&name, reporter);
        let record = readable(&cluster.find_node(fleet.lookup_timeout).await?)?;
        display.show(reporter);
        failed.extend(flags.restore(&cluster, &record, reporter, false).await.err());
    } else {
        let nodes = flags.nodes.selection().find(&fleet).await?;
        let records = nodes.iter().map(readable).collect::<Result<Vec<_>, _>>()?;
        let restores = nodes.iter().zip(&records).map(async |(node, record)| {
            let (name, reporter) = (&node.metadata.name, Reporter::default());
            display.of_node(name).show(&reporter);
            flags.restore(&fleet.node(name, &reporter), record, &reporter, true).await.err()
        });
        failed.extend(
            stream::iter(restores).buffered(flags.max_nodes).collect::<Vec<_>>().await.into_iter().flatten(),
        );
    }
    if failed.is_empty() {
        return Ok(ExitStatus::Done);
    }
    Err(Failure::Unable(format!(
        "node {} is not fully restored; fix the cause above and try again",
        failed.join(", ")
    )))
}

fn readable(node: &Node) -> Result<Record, Failure> {
    Record::of(node).map_err(|error| {
        let name = &node.metadata.name;
        Failure::Unable(format!(
            "node {name}: {error}; use the release that wrote it, or remove the marks and {ANNOTATION} with kubectl"
        ))
    })
}

impl Flags {
    /// Prints the result. The error is the node's name.
    async fn restore(
        &self,
        cluster: &Cluster,
        record: &Record,
        reporter: &Reporter,
        is_one_of_several: bool,
    ) -> Result<(), String> {
        let (name, dry_run) = (cluster.node_name(), cluster.dry_run());
        reporter.add(Events::new(cluster, reporter));
        let kept = Box::pin(restore(cluster, reporter)).await;
        if kept.is_some() {
            timeout(FLUSH_TIMEOUT, reporter.delivered()).await.ok();
        }
        reporter.close();
        let kept = kept.ok_or(name)?;

        let removed: Vec<_> = record.marks.iter().map(|entry| entry.mark.to_string()).collect();
        let sentence = match (report::escape_control(&removed.join(", ")), dry_run) {
            (marks, _) if marks.is_empty() => format!("node {name} has no marks of last-call's"),
            (marks, Some(_)) => format!("dry run: node {name} would lose its {marks}"),
            (marks, None) => format!("node {name} restored: removed its {marks}"),
        };
        let foreign_cordon = (kept.cordoned && dry_run.is_none())
            .then(|| "it stays cordoned, as someone else did that".into());
        let result =
            json!({ "node": name, "removed": removed, "cordoned": kept.cordoned, "dryRun": dry_run });
        match self.output.output {
            Format::Text if is_one_of_several && output::is_terminal() => {
                output::print(report::wrap("", &sentence).into_iter().chain(foreign_cordon));
            }
            Format::Text => output::print([sentence].into_iter().chain(foreign_cordon)),
            Format::Json if is_one_of_several => output::print_json_line(&result),
            Format::Json => output::print_json(&result),
        }
        Ok(())
    }
}
