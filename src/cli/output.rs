//! The flags that say how a command speaks.

use std::sync::Arc;

use clap::Args;

use super::values::{self, Maybe};
use crate::cluster::Cluster;
use crate::model::DryRun;
use crate::progress::Reporter;
use crate::report::{Context, Events, Format, Log, Receiver, Terminal, Webhook};

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct DryRunFlag {
    /// Change nothing, and show the plan. With =server, the API server also validates each write
    #[arg(id = "dry_run", long = "dry-run", value_name = "client|server", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "none", default_missing_value = "client", hide_default_value = true, value_parser = values::dry_run)]
    pub mode: Maybe<DryRun>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Results, on stdout: text or json
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = values::choice::<Format>)]
    pub output: Format,

    /// Logs, on stderr: text or json
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = values::choice::<Format>)]
    log_format: Format,

    /// debug, info, warn or error. debug shows each request, retry and reconnect
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = values::level)]
    log_level: tracing::Level,
}

/// Where the progress of a command that someone is watching goes.
pub enum Display {
    Terminal(Terminal),
    Log(Log),
}

impl OutputFlags {
    /// For the agent, whose reader comes later.
    pub fn log(&self, node: &str) -> Log {
        Log::new(node, self.log_format, self.log_level)
    }

    /// Call it first of all, as the debug level shows every request from then on. `node` is empty for several.
    pub fn display(&self, node: &str) -> Display {
        if self.log_format == Format::Text && self.log_level != tracing::Level::DEBUG {
            Display::Terminal(Terminal::new(self.log_level))
        } else {
            Display::Log(self.log(node))
        }
    }
}

impl Display {
    pub fn of_node(&self, node: &str) -> Self {
        match self {
            Self::Terminal(terminal) => Self::Terminal(terminal.of_node(node)),
            Self::Log(log) => Self::Log(log.of_node(node)),
        }
    }

    /// Call it once the command has begun its work. Until then, a failure is its one line of output.
    pub fn show(self, reporter: &Reporter) {
        match self {
            Self::Terminal(terminal) => reporter.add(terminal),
            Self::Log(log) => reporter.add(log),
        }
    }
}

/// Events and the webhook, which outlive the machine. A dry run has neither.
pub fn add_remote_sinks(
    cluster: &Cluster,
    context: Context,
    receiver: Option<Arc<Receiver>>,
    reporter: &Reporter,
) {
    if cluster.dry_run().is_some() {
        return;
    }
    reporter.add(Events::new(cluster, reporter));
    reporter.add(context.clone());
    if let Some(receiver) = receiver {
        reporter.add(Webhook::new(receiver, context, reporter));
    }
}
