//! last-call stops a Kubernetes node's pods cleanly, and in order, before its machine goes away.
//!
//! ```text
//! notice ──readings──▶ agent ──effects──▶ drain ──▶ cluster      every part ──Progress──▶ report
//!                      (pure)       │       └─ asks plan (pure)
//!                                   └───▶ node ───▶ cluster
//! ```

mod agent;
mod backoff;
mod check;
mod cli;
mod clock;
mod cluster;
mod daemon;
mod drain;
mod error;
mod fleet;
mod format;
mod hold;
mod hook;
mod host;
mod http_client;
mod model;
mod node;
mod notice;
mod open_files;
mod panic;
mod plan;
mod progress;
mod report;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;
mod tls;

use std::process::ExitCode;

use cli::{ExitStatus, Failure, Stop};

fn main() -> ExitCode {
    panic::exit_on_panic();
    run().unwrap_or_else(Failure::tell).into()
}

fn run() -> Result<ExitStatus, Failure> {
    let cli = match cli::parse(std::env::args_os().collect(), cli::variable) {
        Ok(cli) => cli,
        Err(Stop::Usage(problem)) => return Err(Failure::Usage(problem)),
        Err(Stop::Show(help)) => {
            help.print().ok();
            return Ok(if help.use_stderr() { ExitStatus::Usage } else { ExitStatus::Done });
        }
    };
    host::confine_name_lookups();
    tls::install();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(cli.execute());
    // A name lookup or a credential plugin that hangs must not keep the process alive.
    runtime.shutdown_background();
    ended
}
