//! `last-call check`

use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use super::flags::AS_UNIT;
use super::parse::unknown_variables;
use super::run::Flags;
use super::{ExitStatus, Failure, variable};
use crate::check;
use crate::host::{self, UNIT};
use crate::model::{Finding, Verdict};
use crate::progress::Reporter;
use crate::report::{self, Context, Format, output};

pub const EXAMPLES: &str = "\
It takes the flags and variables of run. The status is 1 if no drain would work, or a
preemption would not be heard; warnings leave it 0.
On a host with the systemd unit, it takes the unit's settings and credential unless you name a kubeconfig.

Examples:
  sudo last-call check
  last-call check --node-name node-1 --provider none
  kubectl exec -n kube-system daemonset/last-call -- /last-call check";

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<ExitStatus, Failure> {
    if !flags.cluster.kubeconfig.names_a_credential() {
        adopt_the_units_variables()?;
    }
    let name = flags.cluster.node(None)?;
    flags.output.display(&name).show(reporter);
    flags.webhook.receiver()?;
    let settings = flags.settings(&Context::new(&name))?;
    let credentials = flags.cluster.kubeconfig.agents_credentials();
    let mut findings = check::ask_all(credentials, &name, &settings, flags.dry_run.mode).await?;
    findings.extend(unknown_variables().map(|name| {
        let remedy = "correct its name; docs/reference.md lists them";
        Finding::bad(
            Verdict::Warning,
            format!("variable {name}"),
            "ignored, as there is no such setting",
            remedy,
        )
    }));

    let verdict = findings.iter().map(|finding| finding.verdict).max();
    match flags.output.output {
        Format::Text => output::print(report::findings(&findings)),
        Format::Json => {
            output::print_json(&json!({ "node": name, "verdict": verdict, "findings": findings }));
        }
    }
    Ok(if verdict == Some(Verdict::Failure) { ExitStatus::Unable } else { ExitStatus::Done })
}

/// Starts this command anew with the variables of the systemd unit, if there is one. Those that are set already stay.
fn adopt_the_units_variables() -> Result<(), Failure> {
    match variable(AS_UNIT).map_or_else(host::unit_variables, |_| None) {
        None => {}
        Some(Err(why)) => {
            output::print_error(&format!("the settings of {UNIT} are not used; try sudo: {why}"));
        }
        Some(Ok(variables)) => {
            output::print_error(&format!("using the settings and the credential of {UNIT}"));
            let unset = variables.into_iter().filter(|(name, _)| variable(&name.to_string_lossy()).is_none());
            let mut anew = Command::new(std::env::current_exe()?);
            return Err(anew.args(std::env::args_os().skip(1)).envs(unset).env(AS_UNIT, "1").exec().into());
        }
    }
    Ok(())
}
