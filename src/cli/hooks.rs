//! The hooks' flags. They are checked here and not by clap, whose errors quote the value.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::{Failure, invalid, values};
use crate::hook::{self, Hooks, Payload};
use crate::report::Context;

#[derive(Args)]
#[command(next_help_heading = "Hooks")]
pub struct HookFlags {
    /// Run once the node is marked, before any pod goes: a URL to POST to, or a program with its arguments.
    /// Repeat the flag, or put one on each line
    #[arg(long, value_name = "HOOK")]
    before_drain: Vec<String>,

    /// The same, after the drain and before the machine is let go
    #[arg(long, value_name = "HOOK")]
    after_drain: Vec<String>,

    /// How long each hook may take. It gets less where a pod, or the deadline, cannot wait
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::positive_duration)]
    hook_timeout: Duration,
}

impl HookFlags {
    pub fn hooks(&self, context: &Context) -> Result<Hooks, Failure> {
        let context = context.clone();
        let payload: Payload = Arc::new(move |call| context.for_hook(call));
        let parse = |flag: &str, given: &[String]| {
            let hooks: Result<_, _> =
                values::lines(given).map(|line| hook::parse(line, payload.clone())).collect();
            hooks.map_err(|expected| invalid(flag, expected))
        };
        Ok(Hooks {
            before: parse("--before-drain", &self.before_drain)?,
            after: parse("--after-drain", &self.after_drain)?,
            timeout: self.hook_timeout,
        })
    }
}
