//! The questions behind `last-call check` and the agent's self-check. Asking them changes nothing.

pub mod api;
mod hearing;
mod lifecycle_hook;
mod pods;
mod shutdown;
mod sources;

use std::time::Duration;

pub use self::hearing::{Hearing, NO_SOURCE};
use crate::agent::Policy;
use crate::clock::Moment;
use crate::cluster::{Cluster, Credentials, LOOKUP_TIMEOUT};
use crate::drain::Survey;
use crate::hold::AwsSettings;
use crate::hook::Hooks;
use crate::host;
use crate::model::{Action, DrainSpec, DryRun, Finding, Kind, KubeletGrace, SourceError, Verdict};
use crate::node::Marking;
use crate::notice::CloudSettings;
use crate::notice::node::NodeRule;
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
    /// How long Interruptions are kept. `None` writes none.
    pub history: Option<Duration>,
}

#[cfg(test)]
impl Settings {
    /// With no cloud.
    pub fn for_tests() -> Self {
        let provider = crate::notice::ProviderChoice::Named(None);
        Self {
            policy: Policy::default(),
            cloud: CloudSettings { provider, metadata_url: None, poll_interval: None },
            notice_on: Vec::new(),
            aws: None,
            rules: Rules::for_tests(),
            hooks: Hooks::default(),
            marking: Marking::default(),
            history: Some(Duration::from_hours(24)),
        }
    }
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
            findings.push(api::history(cluster, settings.history).await);
        }
        Err(problem) => {
            let (answer, remedy) = problem.rsplit_once("; ").unwrap_or((problem, "check again"));
            findings.push(Finding::bad(Verdict::Failure, "API server", answer, remedy));
        }
    }
    let (mut hearing, provider) =
        (Hearing::new(settings, dry_run), cloud.as_ref().map(|cloud| cloud.provider));
    let configured = async { cloud.as_ref()?.kubelet_grace().await.ok()? }.await;
    let by_labels = reached.as_ref().ok().and_then(|(_, node)| KubeletGrace::by_labels(node));
    let kubelet_grace = KubeletGrace::in_force(configured, by_labels);
    hearing.policy.kubelet_grace = kubelet_grace;
    findings.extend(kubelet_grace.map(pods::kubelet_grace));
    findings.extend(hearing.findings(provider));
    let heeds_preemptions = settings.policy.response(Kind::Preemption).action != Action::Ignore;
    match &cloud {
        Some(cloud) => findings.extend(sources::metadata(cloud, heeds_preemptions).await),
        None => findings.push(sources::no_cloud(&hearing, &settings.cloud, provider_id).await),
    }
    if let Some(aws) = &settings.aws {
        findings.push(lifecycle_hook::ask(aws, cloud.as_ref(), settings.policy.window(Kind::ScaleIn)).await);
    }
    findings.extend(shutdown::ask(settings.policy.response(Kind::Shutdown).action).await);
    findings.extend(about_hooks(&settings.hooks));
    if let Ok((cluster, _)) = &reached {
        let window = provider.map(|provider| hearing.window(provider));
        let window = window.or(settings.policy.window(Kind::Shutdown)).unwrap_or_default();
        findings.extend(about_pods(cluster, &settings.rules, window, kubelet_grace).await);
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

async fn about_pods(
    cluster: &Cluster,
    rules: &Rules,
    window: Duration,
    kubelet_grace: Option<KubeletGrace>,
) -> Vec<Finding> {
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
    let now = Moment::now();
    let spec = DrainSpec::manual(now, Some(now + window)).with_kubelet_grace(kubelet_grace);
    survey.read_workloads(cluster, rules, &spec).await;
    let plan = survey.plan(rules, &spec);
    let outages = pods::outages(cluster, &survey, &plan, window).await;
    [pods::other_handlers(&survey), outages].into_iter().chain(pods::fit(&survey, &plan, window)).collect()
}
