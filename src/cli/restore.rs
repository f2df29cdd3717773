//! `last-call restore`

use clap::Args;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::timeout;

use super::flags::ClusterFlags;
use super::operator::{KubectlFlags, SelectionFlags};
use super::output::{DryRunFlag, OutputFlags};
use super::{ExitStatus, Failure, values};
use crate::clock::Moment;
use crate::cluster::Cluster;
use crate::drain::restore;
use crate::model::{ActiveNotice, Node, NoticeSummary, Record};
use crate::node::{ANNOTATION, Synced};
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

    /// Also call off a real preemption or shutdown whose deadline is still ahead. Its pods then get no drain
    #[arg(long)]
    force: bool,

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
    if failed.is_empty() { Ok(ExitStatus::Done) } else { Err(Failure::Unable(failed.join("; "))) }
}

fn describe(ActiveNotice { kind, source, deadline, .. }: &ActiveNotice) -> String {
    format!("the {kind} notice from {source} ({})", report::deadline(*deadline, Moment::now()))
}

fn explain(Synced { called_off, spared, .. }: &Synced, node: &str) -> String {
    let called_off: Vec<_> = called_off.iter().map(describe).collect();
    let state = match (called_off.as_slice(), spared) {
        ([], Some(_)) => "is left as it is".into(),
        ([], None) => "is not fully restored".into(),
        (notices, _) => {
            format!("is not fully restored, although {} may be called off", notices.join(" and "))
        }
    };
    match spared {
        Some(notice) => format!(
            "node {node} {state}: {} is real, and the machine is about to go; --force calls it off",
            describe(notice)
        ),
        None => format!("node {node} {state}; fix the cause above and try again"),
    }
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
    /// Prints the result. The error says why there is none.
    async fn restore(
        &self,
        cluster: &Cluster,
        record: &Record,
        reporter: &Reporter,
        is_one_of_several: bool,
    ) -> Result<(), String> {
        let (name, dry_run) = (cluster.node_name(), cluster.dry_run());
        reporter.add(Events::new(cluster, reporter));
        let kept = Box::pin(restore(cluster, self.force, reporter)).await;
        if kept.is_ok() {
            timeout(FLUSH_TIMEOUT, reporter.delivered()).await.ok();
        }
        reporter.close();
        let kept = kept.map_err(|synced| explain(&synced, name))?;

        let removed: Vec<_> = record.marks.iter().map(|entry| entry.mark.to_string()).collect();
        let sentence = match (removed.join(", "), dry_run) {
            (marks, _) if marks.is_empty() => format!("node {name} has no marks of last-call's"),
            (marks, Some(_)) => format!("dry run: node {name} would lose its {marks}"),
            (marks, None) => format!("node {name} restored: removed its {marks}"),
        };
        let foreign_cordon = (kept.cordoned && dry_run.is_none())
            .then(|| "it stays cordoned, as someone else did that".into());
        let verb = if dry_run.is_some() { "would call off" } else { "called off" };
        let called_off = kept.called_off.iter().map(|notice| format!("{verb} {}", describe(notice)));
        let lines = [sentence].into_iter().chain(called_off).chain(foreign_cordon);
        let notices: Vec<_> = kept.called_off.iter().map(|notice| NoticeSummary::new(notice, true)).collect();
        let result = json!({
            "node": name, "removed": removed, "calledOff": notices, "cordoned": kept.cordoned, "dryRun": dry_run,
        });
        match self.output.output {
            Format::Text if is_one_of_several && output::is_terminal() => {
                output::print(lines.flat_map(|line| report::wrap("", &line)));
            }
            Format::Text => output::print(lines.map(|line| report::escape_control(&line))),
            Format::Json if is_one_of_several => output::print_json_line(&result),
            Format::Json => output::print_json(&result),
        }
        Ok(())
    }
}
