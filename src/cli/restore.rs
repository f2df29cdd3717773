//! `last-call restore`

use clap::Args;
use serde_json::json;
use tokio::time::timeout;

use super::flags::{ClusterFlags, OutputFlags};
use super::{Failure, Status, names};
use crate::cluster::{Cluster, LOOKUP_TIMEOUT};
use crate::drain::restore;
use crate::model::Record;
use crate::node::ANNOTATION;
use crate::progress::{FLUSH_TIMEOUT, Reporter};
use crate::report::{Events, Format, output};

pub const EXAMPLES: &str = "\
Examples:
  last-call restore node-1
  last-call restore node-1 --dry-run";

#[derive(Args)]
pub struct Flags {
    /// The node to restore [default: --node-name]
    #[arg(value_name = "NODE", value_parser = names::node)]
    name: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<Status, Failure> {
    let (name, dry_run) = (flags.cluster.node(flags.name.as_deref())?, flags.output.dry_run);
    flags.output.log_if_debugging(&name, reporter);
    let cluster = Cluster::new(flags.cluster.credentials(), &name, dry_run, reporter).await?;
    let record = Record::of(&cluster.find_node(LOOKUP_TIMEOUT).await?).map_err(|error| {
        Failure::Unable(format!(
            "{error}; use the release that wrote it, or remove the marks and {ANNOTATION} with kubectl"
        ))
    })?;
    flags.output.show(&name, reporter);
    reporter.add(Events::new(&cluster, reporter));

    let Some(kept) = restore(&cluster, reporter).await else {
        return Err(Failure::Unable(format!(
            "node {name} is not fully restored; mend the cause above and try again"
        )));
    };
    timeout(FLUSH_TIMEOUT, reporter.delivered()).await.ok();
    reporter.close();

    let removed: Vec<_> = record.marks.iter().map(|entry| entry.mark.to_string()).collect();
    let sentence = match (removed.join(", "), dry_run) {
        (marks, _) if marks.is_empty() => format!("node {name} has no marks of last-call's"),
        (marks, Some(_)) => format!("dry run: node {name} would lose its {marks}"),
        (marks, None) => format!("node {name} restored: removed its {marks}"),
    };
    let foreign_cordon =
        (kept.cordoned && dry_run.is_none()).then(|| "it stays cordoned, as someone else did that".into());
    match flags.output.output {
        Format::Text => output::print([sentence].into_iter().chain(foreign_cordon)),
        Format::Json => output::print_json(
            &json!({ "node": name, "removed": removed, "cordoned": kept.cordoned, "dryRun": dry_run }),
        ),
    }
    Ok(Status::Done)
}
