//! `last-call check`

use serde_json::json;

use super::run::Flags;
use super::{Failure, Status};
use crate::check::{Finding, Verdict, api, pods, sources};
use crate::cluster::{Cluster, DryRun};
use crate::drain::Survey;
use crate::host;
use crate::notice::{Cloud, Kind};
use crate::report::{self, Format, Reporter, output};

pub const EXAMPLES: &str = "\
It takes the flags and variables of run. The status is 1 if no drain would work; warnings leave it 0.

Examples:
  last-call check --node-name node-1 --provider none
  kubectl exec -n kube-system daemonset/last-call -- /last-call check";

pub async fn execute(flags: Flags) -> Result<Status, Failure> {
    let name = flags.cluster.node(None)?;
    flags.webhook.receiver()?;
    let reached = async {
        let cluster =
            Cluster::new(flags.cluster.credentials(), &name, Some(DryRun::Client), &Reporter::default())
                .await;
        let cluster = cluster.map_err(|error| error.to_string())?;
        let node = api::find_node(&cluster, api::LIMIT).await.map_err(|error| error.to_string())?;
        Ok::<_, String>((cluster, node))
    };
    let reached = reached.await;
    let provider_id = reached.as_ref().ok().and_then(|(_, node)| node.spec.as_ref()?.provider_id.as_deref());
    let cloud = flags.notices.cloud(&host::boot_id(), provider_id)?;

    let mut findings = Vec::new();
    match &reached {
        Ok((cluster, _)) => {
            findings.push(Finding::ok("API server", format!("{} has node {name}", cluster.target())));
            findings
                .extend(api::permissions(cluster, flags.pods.rules().removal, &flags.node.marking()).await);
        }
        Err(problem) => {
            let (answer, remedy) = problem.rsplit_once("; ").unwrap_or((problem, "check again"));
            findings.push(Finding::bad(Verdict::Failure, "API server", answer, remedy));
        }
    }
    findings.extend(sources::metadata(cloud.as_ref(), !flags.notices.detects_provider()).await);
    findings.extend(sources::shutdown(flags.notices.policy().response(Kind::Shutdown).action).await);
    if let Ok((cluster, _)) = &reached {
        findings.extend(about_pods(cluster, cloud.as_ref(), &flags).await);
    }

    let verdict = findings.iter().map(|finding| finding.verdict).max();
    match flags.output.output {
        Format::Text => output::print(report::findings(&findings)),
        Format::Json => {
            output::print_json(&json!({ "node": name, "verdict": verdict, "findings": findings }));
        }
    }
    Ok(if verdict == Some(Verdict::Failure) { Status::Unable } else { Status::Done })
}

async fn about_pods(cluster: &Cluster, cloud: Option<&Cloud>, flags: &Flags) -> Vec<Finding> {
    let survey = match Survey::take(cluster, api::LIMIT).await {
        Ok(survey) => survey,
        Err(error) => {
            let answer = format!("cannot be listed: {error}");
            return vec![Finding::bad(
                Verdict::Failure,
                "pods",
                answer,
                "docs/security.md lists the rules to grant",
            )];
        }
    };
    let policy = flags.notices.policy();
    let window = match cloud {
        Some(cloud) => cloud.provider.preemption_window.or(policy.window(Kind::Preemption)),
        None => policy.window(Kind::Shutdown),
    };
    let fit = pods::fit(&survey, &flags.pods.rules(), window.unwrap_or_default());
    [pods::other_handlers(&survey)].into_iter().chain(fit).collect()
}
