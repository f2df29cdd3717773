//! Reads the command line and the `LAST_CALL_*` variables, and puts any fault in one line.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};

use super::{Cli, help, other_handlers, program, values};

const PREFIX: &str = "LAST_CALL_";

pub enum Stop {
    /// Help or the version was asked for, or nothing at all.
    Show(clap::Error),
    Usage(String),
}

pub fn variable_of(flag: &str) -> String {
    format!("{PREFIX}{}", flag.trim_start_matches('-').replace('-', "_").to_uppercase())
}

/// Each variable becomes its flag, unless that is on the command line. Clap's own support would
/// take an empty variable for a value, and would not name the variable in an error.
pub fn parse(mut arguments: Vec<OsString>, variable: impl Fn(&str) -> Option<String>) -> Result<Cli, Stop> {
    free_node_names(&mut arguments);
    let mut command = help::arrange(Cli::command(), program());
    let typed = command
        .try_get_matches_from_mut(&arguments)
        .map_err(|error| stop(&error, &arguments).unwrap_or(Stop::Show(error)))?;
    let mut matches = typed.clone();
    if let Some((name, typed)) = typed.subcommand() {
        let is_unset =
            |flag: &&clap::Arg| typed.value_source(flag.get_id().as_str()) != Some(ValueSource::CommandLine);
        let flags = command.find_subcommand(name).into_iter().flat_map(clap::Command::get_arguments);
        let flags = flags
            .filter(|flag| flag.get_action().takes_values())
            .filter(is_unset)
            .filter_map(clap::Arg::get_long);
        let of_run = flags_of(&command, "run");
        for flag in flags.filter(|flag| of_run.contains(flag)) {
            let name = variable_of(flag);
            let Some(value) = variable(&name) else { continue };
            // Right after the subcommand, and so ahead of any `--`.
            arguments.insert(2, format!("--{flag}={value}").into());
            matches = command
                .clone()
                .try_get_matches_from(&arguments)
                .map_err(|error| Stop::Usage(format!("{name}: {}", one_line(&error))))?;
        }
    }
    Cli::from_arg_matches(&matches).map_err(|error| Stop::Usage(one_line(&error)))
}

/// These switches may have their value as the next word, and so would take a node's name for one.
fn free_node_names(arguments: &mut [OsString]) {
    const SWITCHES: [&str; 2] = ["--exclude-from-load-balancers", "--replace"];
    let mut words = arguments.iter_mut().peekable();
    while let Some(word) = words.next() {
        if SWITCHES.iter().any(|switch| word == switch)
            && words.peek().is_some_and(|next| values::boolean(&next.to_string_lossy()).is_err())
        {
            word.push("=true");
        }
    }
}

/// Variables that look like ours and have no effect.
pub fn unknown_variables() -> impl Iterator<Item = String> {
    let known: Vec<_> = flags_of(&Cli::command(), "run").into_iter().map(variable_of).collect();
    // Kubernetes sets these for a Service named last-call.
    let is_service_link =
        |name: &str| ["SERVICE_", "PORT"].iter().any(|link| name.starts_with(&format!("{PREFIX}{link}")));
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(move |name| name.starts_with(PREFIX) && !known.contains(name) && !is_service_link(name))
}

fn flags_of<'a>(command: &'a clap::Command, subcommand: &str) -> Vec<&'a str> {
    command
        .find_subcommand(subcommand)
        .into_iter()
        .flat_map(clap::Command::get_arguments)
        .filter_map(clap::Arg::get_long)
        .collect()
}

pub fn takes_a_secret(flag: &str) -> bool {
    flag.starts_with("--webhook") || ["--before-drain", "--after-drain"].contains(&flag)
}

fn stop(error: &clap::Error, arguments: &[OsString]) -> Option<Stop> {
    let words = arguments.iter().filter_map(|argument| argument.to_str()?.split('=').next());
    // Clap takes a long flag with one dash for its first letter.
    let foreign =
        |start: &str| words.clone().filter(|word| word.starts_with(start)).find_map(other_handlers::advice);
    let problem = match error.kind() {
        ErrorKind::DisplayHelp => foreign("-h")?,
        ErrorKind::DisplayVersion | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => return None,
        ErrorKind::UnknownArgument => {
            let stray = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
            let may_be_secret = !stray.starts_with('-') && words.clone().any(takes_a_secret);
            match foreign(&stray) {
                Some(advice) => advice,
                None if may_be_secret => {
                    "unexpected argument; put a webhook's or a hook's value in quotes".into()
                }
                None => format!("{}; see --help", one_line(error)),
            }
        }
        _ => one_line(error),
    };
    Some(Stop::Usage(problem))
}

fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more information"));
    let line = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    line.trim_start_matches("error: ").replace(" tip: ", "; ")
}
