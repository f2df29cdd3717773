//! Is another handler here? Which pods would a notice treat roughly?

use std::time::Duration;

use crate::cluster::Cluster;
use crate::drain::Survey;
use crate::format::span;
use crate::model::{Finding, Grace, KubeletGrace, Plan, Pod, Tier, Verdict, Workload};

/// AWS's, Google's and the AKS handler all have this in their name and in their image's.
const HANDLER: &str = "termination-handler";

pub fn other_handlers(survey: &Survey) -> Finding {
    const QUESTION: &str = "other termination handlers";

    let is_handler = |pod: &&Pod| pod.images.iter().chain([&pod.id.name]).any(|name| name.contains(HANDLER));
    let found: Vec<_> = survey
        .pods
        .iter()
        .filter(|pod| !pod.has_stopped())
        .filter(is_handler)
        .map(|pod| pod.id.to_string())
        .collect();
    if found.is_empty() {
        return Finding::ok(QUESTION, "none on this node");
    }
    Finding::bad(
        Verdict::Warning,
        QUESTION,
        found.join(", "),
        "remove it, as it would stop every tier at once; see docs/migrating.md",
    )
}

pub async fn outages(cluster: &Cluster, survey: &Survey, plan: &Plan, window: Duration) -> Finding {
    let question = format!("outages in a window of {}", span(window));
    let (outages, doubt) = survey.foresee_outages(cluster, plan).await;
    let found: Vec<_> = outages
        .iter()
        .map(Workload::to_string)
        .chain(doubt.map(|why| format!("unknown, as {why}")))
        .collect();
    if found.is_empty() {
        return Finding::ok(question, "none, if each replacement is Ready in time");
    }
    Finding::bad(Verdict::Warning, question, found.join(", "), "last-call audit has a remedy for each")
}

pub fn kubelet_grace(grace: KubeletGrace) -> Finding {
    let [regular, critical] = [Tier::Regular, Tier::System].map(|tier| span(grace.limit(tier)));
    let answer = format!(
        "the kubelet stops all pods at once, with up to {regular}, and then the critical ones with up to {critical}"
    );
    Finding::ok("in a preemption on GKE", answer)
}

pub fn fit(survey: &Survey, plan: &Plan, window: Duration) -> [Finding; 4] {
    let now = plan.spec.start;
    let shortened = plan.steps.iter().filter(|step| step.is_shortened()).map(|step| {
        format!(
            "{} gets {}s of {}s",
            step.pod,
            step.grace_if_prompt.seconds(),
            Grace::within(step.removal_plan.grace_asked).seconds()
        )
    });
    let overridden = plan.steps.iter().filter_map(|step| {
        let when =
            step.waits_until.map_or("at once".into(), |until| format!("after {}", span(until.since(now))));
        Some(format!("{} is overridden for {} {when}", step.overrides()?, step.pod))
    });
    let waits = plan.steps.iter().filter_map(|step| {
        Some(format!("{} up to {} ({})", step.pod, span(step.waits_until?.since(now)), step.method))
    });
    let waits = Some(waits.collect::<Vec<_>>().join(", ")).filter(|waits| !waits.is_empty());
    let obstacles =
        plan.steps.iter().filter_map(|step| Some(format!("{}, as {}", step.pod, step.obstacle.as_ref()?)));
    let obstacles = Some(obstacles.collect::<Vec<_>>().join("; ")).filter(|all| !all.is_empty());
    let finding = |question: &str, found: Vec<String>, fine: &str, remedy: &str| {
        let question = format!("{question} in a window of {}", span(window));
        if found.is_empty() {
            Finding::ok(question, fine)
        } else {
            Finding::bad(Verdict::Warning, question, found.join(", "), remedy)
        }
    };
    let budgets = if survey.knows_budgets() {
        let remedy = "add replicas on other nodes, or loosen the budget";
        finding("budgets overridden", overridden.collect(), "none would be overridden", remedy)
    } else {
        let remedy = "let it list PodDisruptionBudgets, or run last-call audit";
        finding("budgets overridden", vec!["unknown, as they cannot be listed".into()], "", remedy)
    };
    [
        Finding::ok(format!("waits in a window of {}", span(window)), waits.unwrap_or("no pod waits".into())),
        Finding::ok("pods that cannot be replaced first", obstacles.unwrap_or("none".into())),
        finding(
            "grace",
            shortened.collect(),
            "every pod gets its whole terminationGracePeriodSeconds",
            "lower terminationGracePeriodSeconds, or move the pod to another kind of node",
        ),
        budgets,
    ]
}
