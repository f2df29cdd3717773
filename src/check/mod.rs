//! The questions behind `last-call check` and the agent's self-check. Asking them changes nothing.

pub mod api;
mod holds;
mod pods;
mod sources;

use crate::agent::Policy;
use crate::clock::Moment;
use crate::cluster::{Cluster, Credentials, LOOKUP_TIMEOUT};
use crate::drain::Survey;
use crate::hold::AwsSettings;
use crate::hook::Hooks;
use crate::host;
use crate::model::{Action, DrainSpec, DryRun, Finding, Kind, SourceError, Verdict};
use crate::node::Marking;
use crate::notice::node::NodeRule;
use crate::notice::{Cloud, CloudSettings};
use crate::plan::Rules;
use crate::progress::Reporter;

/// What an agent runs with.
pub struct Settings {
    pub policy: Policy,
    pub cloud: CloudSettings,
    pub notice_on: Vec<NodeRule>,
    /// `None` without a lifecycle hook.
    pub aws: Option<AwsSettings>,
    pub rules: Rules,
    pub hooks: Hooks,
    pub marking: Marking,
}

/// Whether an agent with these settings would work on node `name`.
pub async fn ask_all(
    credentials: Credentials,
    name: &str,
    settings: &Settings,
    dry_run: Option<DryRun>,
) -> Result<Vec<Finding>, SourceError> {
    let reached = async {
        let cluster = Cluster::new(credentials, name, Some(DryRun::Client), &Reporter::default()).await;
        let cluster = cluster.map_err(|error| error.to_string())?;
        let node = cluster.find_node(LOOKUP_TIMEOUT).await.map_err(|error| error.to_string())?;
        Ok::<_, String>((cluster, node))
    };
    let reached = reached.await;
    let provider_id = reached.as_ref().ok().and_then(|(_, node)| node.spec.provider_id.as_deref());
    let cloud = settings.cloud.cloud(&host::boot_id(), provider_id)?;

    let mut findings = Vec::new();
    match &reached {
        Ok((cluster, _)) => {
            findings.push(Finding::ok("API server", format!("{} has node {name}", cluster.client.target())));
            findings.extend(api::permissions(cluster, &settings.rules, &settings.marking).await);
        }
        Err(problem) => {
            let (answer, remedy) = problem.rsplit_once("; ").unwrap_or((problem, "check again"));
            findings.push(Finding::bad(Verdict::Failure, "API server", answer, remedy));
        }
    }
    findings.push(match settings.policy.passivity(dry_run) {
        Some(why) => {
            Finding::bad(Verdict::Warning, "preemptions", why, "remove that setting unless it is intended")
        }
        None => Finding::ok("preemptions", "are drained"),
    });
    let heeds_preemptions = settings.policy.response(Kind::Preemption).action != Action::Ignore;
    findings.extend(
        sources::metadata(cloud.as_ref(), !settings.cloud.detects_provider(), heeds_preemptions).await,
    );
    if let Some(aws) = &settings.aws {
        findings.push(holds::lifecycle_hook(aws, cloud.as_ref()).await);
    }
    findings.extend(holds::shutdown(settings.policy.response(Kind::Shutdown).action).await);
    findings.extend(about_hooks(&settings.hooks));
    if let Ok((cluster, _)) = &reached {
        findings.extend(about_pods(cluster, cloud.as_ref(), settings).await);
    }
    Ok(findings)
}

fn about_hooks(hooks: &Hooks) -> impl Iterator<Item = Finding> {
    hooks.all().map(|(id, hook)| match hook.obstacle() {
        None => Finding::ok(id.to_string(), format!("{}, which is not tried here", hook.name())),
        Some(obstacle) => Finding::bad(
            Verdict::Failure,
            id.to_string(),
            format!("{}: {obstacle}", hook.name()),
            "install it, or give its full path. The image holds no program but last-call",
        ),
    })
}

async fn about_pods(cluster: &Cluster, cloud: Option<&Cloud>, settings: &Settings) -> Vec<Finding> {
    let mut survey = match Survey::take(cluster, LOOKUP_TIMEOUT).await {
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
    let policy = &settings.policy;
    let window = match cloud {
        Some(cloud) => cloud.provider.preemption_window.or(policy.window(Kind::Preemption)),
        None => policy.window(Kind::Shutdown),
    };
    let (rules, window, now) = (&settings.rules, window.unwrap_or_default(), Moment::now());
    survey.read_workloads(cluster, rules, &DrainSpec::manual(now, Some(now + window))).await;
    [pods::other_handlers(&survey)].into_iter().chain(pods::fit(&survey, rules, window)).collect()
}
