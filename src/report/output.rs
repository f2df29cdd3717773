//! Results on stdout, and the few words that go straight to stderr.

use std::io::{self, BufRead, IsTerminal, Write};

use serde::Serialize;
use tracing_appender::non_blocking::{NonBlocking, WorkerGuard};

use super::text::escape_control;
use crate::progress::{Progress, Sink};

/// A reader that has closed the pipe has chosen not to hear the rest, so errors are dropped.
pub fn print(lines: impl IntoIterator<Item = String>) {
    let mut stdout = io::stdout().lock();
    lines.into_iter().try_for_each(|line| writeln!(stdout, "{line}")).ok();
}

pub fn print_json(result: &impl Serialize) {
    print(serde_json::to_string_pretty(result));
}

/// Takes one line, so that the results of several nodes can follow one another.
pub fn print_json_line(result: &impl Serialize) {
    print(serde_json::to_string(result));
}

pub fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

/// One line on standard error, in the name of the program.
pub fn print_error(problem: &impl std::fmt::Display) {
    writeln!(io::stderr(), "last-call: {}", escape_control(&problem.to_string())).ok();
}

/// Whether there is someone to answer a question.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Shows `context` and blocks until the answer. Only a yes is one.
pub fn confirm(context: &[String], question: &str) -> bool {
    write!(io::stderr(), "{}\n\n{question} [y/N] ", context.join("\n")).ok();
    let mut answer = String::new();
    io::stdin().lock().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}

/// The agent's results: a line of JSON for each drain.
pub struct JsonLines {
    stdout: NonBlocking,
    _flush: WorkerGuard,
}

impl JsonLines {
    pub fn new() -> Self {
        let (stdout, flush) = super::log::in_background(io::stdout());
        Self { stdout, _flush: flush }
    }
}

impl Sink for JsonLines {
    fn take(&mut self, progress: &Progress) {
        if let Progress::DrainEnded(report) | Progress::Rehearsed(_, report) = progress
            && let Ok(line) = serde_json::to_string(report)
        {
            self.stdout.write_all(format!("{line}\n").as_bytes()).ok();
        }
    }
}
