//! `last-call check`

use serde_json::json;

use super::run::Flags;
use super::{Failure, Status};
use crate::check;
use crate::model::Verdict;
use crate::progress::Reporter;
use crate::report::{self, Context, Format, output};

pub const EXAMPLES: &str = "\
It takes the flags and variables of run. The status is 1 if no drain would work; warnings leave it 0.

Examples:
  last-call check --node-name node-1 --provider none
  kubectl exec -n kube-system daemonset/last-call -- /last-call check";

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<Status, Failure> {
    let name = flags.cluster.node(None)?;
    flags.output.log_if_debugging(&name, reporter);
    flags.webhook.receiver()?;
    let settings = flags.settings(&Context::new(&name))?;
    let findings = check::ask_all(flags.cluster.credentials(), &name, &settings).await?;

    let verdict = findings.iter().map(|finding| finding.verdict).max();
    match flags.output.output {
        Format::Text => output::print(report::findings(&findings)),
        Format::Json => {
            output::print_json(&json!({ "node": name, "verdict": verdict, "findings": findings }));
        }
    }
    Ok(if verdict == Some(Verdict::Failure) { Status::Unable } else { Status::Done })
}
