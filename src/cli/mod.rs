//! Flags and environment into validated settings, and one file for each subcommand, which wires the parts together.

mod audit;
mod check;
mod drain;
mod flags;
mod help;
mod hooks;
mod names;
mod operator;
mod other_handlers;
mod output;
mod parse;
mod pod_flags;
mod restore;
mod run;
mod simulate;
mod status;
#[cfg(test)]
mod tests;
mod values;
mod webhook;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use futures::{Stream, StreamExt, stream};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;

pub use self::parse::{Stop, parse};
use crate::host;
use crate::model::Outcome;
use crate::progress::Reporter;
use crate::report::output as terminal;

const EXAMPLES: &str = "\
Examples:
  last-call run                                   wait for notices, and act on them
  last-call check                                 prove that the agent would work here
  last-call status                                show which nodes are protected
  last-call audit --deadline 30s                  show which workloads a notice would hurt
  last-call simulate node-1                       hold a game day through the running agent
  last-call drain node-1 --deadline 2m --dry-run  show what two minutes' notice would do
  last-call drain node-1                          drain as kubectl does, in tiers
  last-call restore node-1                        undo what last-call did to the node

Exit status: 0 done, 1 could not do it, 2 usage, 3 the drain ended with pods left.";

/// Stops a Kubernetes node's pods cleanly, and in order, before its machine goes away
#[derive(Parser)]
#[command(name = "last-call", version, after_help = EXAMPLES, max_term_width = 100, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Wait for notices and act on them: the agent
    #[command(after_help = run::EXAMPLES)]
    Run(run::Flags),
    /// Drain nodes now: against a deadline, or voluntarily
    #[command(after_help = drain::EXAMPLES)]
    Drain(drain::Flags),
    /// Undo what last-call did to nodes, and nothing else
    #[command(after_help = restore::EXAMPLES)]
    Restore(restore::Flags),
    /// Prove that the agent would work here, and change nothing
    #[command(after_help = check::EXAMPLES)]
    Check(run::Flags),
    /// Show which nodes are protected, and which have a notice
    #[command(after_help = status::EXAMPLES)]
    Status(status::Flags),
    /// Show what a notice would cost each workload
    #[command(after_help = audit::EXAMPLES)]
    Audit(audit::Flags),
    /// Hold a game day: give a node's agent a notice
    #[command(after_help = simulate::EXAMPLES)]
    Simulate(simulate::Flags),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(last-call completions bash)")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// How a command ended that got to do its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Done = 0,
    Unable = 1,
    Usage = 2,
    PodsLeft = 3,
}

/// Why a command could not do its work, in one line that says what to do.
#[derive(Debug)]
pub enum Failure {
    Usage(String),
    Unable(String),
}

impl Cli {
    pub async fn execute(self) -> Result<ExitStatus, Failure> {
        let reporter = Reporter::default();
        let ended = match self.command {
            Command::Run(_) | Command::Check(_) if !host::IS_LINUX => Err(Failure::Usage(
                "run and check are for a Linux node; from here, see last-call status".into(),
            )),
            Command::Run(flags) => Box::pin(run::execute(flags, &reporter)).await,
            Command::Drain(flags) => Box::pin(drain::execute(flags, &reporter)).await,
            Command::Restore(flags) => Box::pin(restore::execute(flags, &reporter)).await,
            Command::Check(flags) => Box::pin(check::execute(flags, &reporter)).await,
            Command::Status(flags) => Box::pin(status::execute(flags, &reporter)).await,
            Command::Audit(flags) => Box::pin(audit::execute(flags, &reporter)).await,
            Command::Simulate(flags) => Box::pin(simulate::execute(flags, &reporter)).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "last-call", &mut script);
                terminal::print([String::from_utf8_lossy(&script).into()]);
                Ok(ExitStatus::Done)
            }
        };
        reporter.close();
        ended
    }
}

/// An empty variable is unset. Stray spaces and a carriage return, as editors leave them, do not count.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// The command as the user has typed it. kubectl runs a plugin by its file's name.
fn program() -> &'static str {
    let path = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    if path.ends_with("kubectl-last_call") { "kubectl last-call" } else { "last-call" }
}

/// Ctrl-C, and what counts as one. A terminal that closes may send SIGHUP twice, which is no call to hurry.
fn interrupts() -> std::io::Result<impl Stream<Item = i32> + Unpin> {
    let heeded_hangups = usize::from(!host::ignores_hangups());
    Ok(stream::select(Signals::new([SIGINT, SIGTERM])?, Signals::new([SIGHUP])?.take(heeded_hangups)))
}

/// Asks on the terminal. Anything but a yes is an error.
async fn confirm(context: Vec<String>, question: String) -> Result<(), Failure> {
    if tokio::task::spawn_blocking(move || terminal::confirm(&context, &question)).await? {
        Ok(())
    } else {
        Err(Failure::Unable("not confirmed; nothing was changed".into()))
    }
}

/// For a value that may be a secret, and so is not quoted.
fn invalid(flag: &str, problem: &str) -> Failure {
    Failure::Usage(format!("invalid value for {flag} ({}): {problem}", parse::variable_of(flag)))
}

impl Failure {
    pub fn tell(self) -> ExitStatus {
        let (problem, status) = match self {
            Self::Usage(problem) => (problem, ExitStatus::Usage),
            Self::Unable(problem) => (problem, ExitStatus::Unable),
        };
        terminal::print_error(&problem);
        status
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Unable(error.to_string())
    }
}

impl From<Outcome> for ExitStatus {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Drained => Self::Done,
            Outcome::Incomplete => Self::PodsLeft,
        }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(status: ExitStatus) -> Self {
        Self::from(status as u8)
    }
}
