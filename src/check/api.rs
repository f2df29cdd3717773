//! Is each needed permission granted?

use std::time::Duration;

use futures::future::join_all;
use http::StatusCode;

use crate::cluster::{
    ApiError, Cluster, GET_OWNERS, INTERRUPTIONS, LIST_SERVICES, LOOKUP_TIMEOUT, Permission, Scope, kubelet,
};
use crate::format::rough_span;
use crate::model::{Ability, Finding, Verdict};
use crate::node::Marking;
use crate::plan::{Removal, Rules};

const REMEDY: &str = "grant it in the ClusterRole; docs/security.md lists every rule";

const fn may(verb: &'static str, resource: &'static str, scope: Scope) -> Permission {
    Permission { verb, resource, scope }
}

/// No drain works without these.
const ESSENTIAL: [Permission; 3] = [
    may("list", "pods", Scope::PodsOfOwnNode),
    may("watch", "pods", Scope::PodsOfOwnNode),
    may("delete", "pods", Scope::Any),
];
const MARK: Permission = may("patch", "pods/status", Scope::Any);
const EVICT: Permission = may("create", "pods/eviction", Scope::Any);
const REPLACE: [Permission; 3] = [LIST_SERVICES, GET_OWNERS[0], GET_OWNERS[1]];
const REQUESTS: &str = "evictionrequests.lifecycle.k8s.io";
/// Each with what is lost without it.
const OPTIONAL: [(&[Permission], &str); 10] = [
    (&[MARK], "pods get no DisruptionTarget, so Jobs count the disruption as a failure"),
    (&[EVICT], "a pod that would be evicted waits until its time runs out, and is then deleted"),
    (&[may("patch", "nodes", Scope::OwnNode)], "the node is not cordoned, and a restart forgets the drain"),
    (
        &[may("patch", "nodes/status", Scope::OwnNode)],
        "the node gets no conditions, and last-call status does not see the agent",
    ),
    (
        &[may("list", "nodes", Scope::OwnNode), may("watch", "nodes", Scope::OwnNode)],
        "volumes are not waited for, and a restore takes minutes to reach the agent",
    ),
    (&[may("list", "poddisruptionbudgets.policy", Scope::Any)], "every pod goes through the Eviction API"),
    (&[may("create", "events", Scope::Any)], "no Events are written"),
    (
        &[may("get", "persistentvolumeclaims", Scope::Any), may("get", "persistentvolumes", Scope::Any)],
        "it cannot tell which volume belongs to which pod, and goes by their number",
    ),
    (
        &[
            may("list", "validatingwebhookconfigurations.admissionregistration.k8s.io", Scope::Any),
            may("list", "mutatingwebhookconfigurations.admissionregistration.k8s.io", Scope::Any),
            may("get", "services", Scope::Any),
        ],
        "the last pod of a webhook on Nodes goes too, and the node may stay cordoned after a reboot",
    ),
    (
        &[
            may("create", REQUESTS, Scope::Any),
            may("list", REQUESTS, Scope::Any),
            may("watch", REQUESTS, Scope::Any),
            may("patch", REQUESTS, Scope::Any),
            may("delete", REQUESTS, Scope::Any),
        ],
        "no pod is handed over to its responder",
    ),
];

/// The idle agent's proof that it could still drain.
pub async fn may_drain(cluster: &Cluster) -> Result<(), String> {
    match missing(cluster, &ESSENTIAL).await {
        Ok(missing) if missing.is_empty() => Ok(()),
        Ok(missing) => Err(format!("may not {missing}; {REMEDY}")),
        Err(error) => Err(format!("permissions cannot be reviewed: {error}")),
    }
}

/// What the agent tells `audit` that it cannot do.
pub async fn lacks(cluster: &Cluster) -> Result<Vec<Ability>, ApiError> {
    let may_mark = missing(cluster, &[MARK]).await?.is_empty();
    let may_replace = may_mark && missing(cluster, &REPLACE).await?.is_empty();
    let abilities = [
        (Ability::Mark, may_mark),
        (Ability::Replace, may_replace),
        (Ability::Taint, !is_kubelet(cluster).await),
    ];
    Ok(abilities.into_iter().filter_map(|(ability, has)| (!has).then_some(ability)).collect())
}

async fn is_kubelet(cluster: &Cluster) -> bool {
    let user = cluster.client.retry_with_timeout(LOOKUP_TIMEOUT, || cluster.user_name()).await;
    user.is_ok_and(|user| user.starts_with(kubelet::NODE_USER))
}

pub async fn permissions(cluster: &Cluster, rules: &Rules, marking: &Marking) -> Vec<Finding> {
    let essential = ESSENTIAL.iter().map(|permission| (std::slice::from_ref(permission), None));
    let optional = OPTIONAL.iter().map(|(permissions, loss)| {
        let indispensable = rules.removal == Removal::Evict && permissions.contains(&EVICT);
        (*permissions, Some(*loss).filter(|_| !indispensable))
    });
    let loss = "no pod is replaced first, and a Service whose pods are all here goes dark";
    let replace =
        (rules.replace && rules.removal != Removal::Delete).then_some((REPLACE.as_slice(), Some(loss)));
    let asked =
        essential.chain(optional).chain(replace).map(|(permissions, loss)| ask(cluster, permissions, loss));
    let mut findings = join_all(asked).await;
    if !is_kubelet(cluster).await {
        return findings;
    }
    // The kubelet's rights come from no ClusterRole.
    for remedy in
        findings.iter_mut().flat_map(|finding| &mut finding.remedy).filter(|remedy| *remedy == REMEDY)
    {
        *remedy = "the kubelet's credential cannot; docs/install.md shows how to make one of last-call's own"
            .into();
    }
    findings.extend(marking.taint.is_some().then(|| {
        let answer =
            "not with the kubelet's credential, so DaemonSet pods are started once more after their removal";
        Finding::bad(
            Verdict::Warning,
            "may taint the node",
            answer,
            "use a credential of last-call's own, or --taint none",
        )
    }));
    findings
}

/// One answer, whether it is the rights that are missing, the CRD, or both.
pub async fn history(cluster: &Cluster, kept_for: Option<Duration>) -> Finding {
    const QUESTION: &str = "history";

    let Some(kept_for) = kept_for else { return Finding::ok(QUESTION, "off, so no Interruption is written") };
    let rights =
        ["create", "get", "patch", "list", "delete"].map(|verb| may(verb, INTERRUPTIONS, Scope::Any));
    let listed = cluster.client.retry_with_timeout(LOOKUP_TIMEOUT, || cluster.interruptions(1, None)).await;
    let (answer, remedy) = match (missing(cluster, &rights).await, listed) {
        (Ok(missing), _) if !missing.is_empty() => (format!("may not {missing}"), REMEDY),
        (_, Err(error)) if error.code() == Some(StatusCode::NOT_FOUND) => (
            format!("not kept, as the cluster lacks the CRD {INTERRUPTIONS}"),
            "kubectl apply -f charts/last-call/files/crd.yaml, or set --history off",
        ),
        (Err(error), _) | (_, Err(error)) => (format!("unknown: {error}"), "check again"),
        _ => return Finding::ok(QUESTION, format!("each Interruption is kept for {}", rough_span(kept_for))),
    };
    Finding::bad(Verdict::Warning, QUESTION, answer, remedy)
}

/// `loss` is what is lost without the permissions, or `None` if no drain works then.
async fn ask(cluster: &Cluster, permissions: &[Permission], loss: Option<&str>) -> Finding {
    let question = format!("may {}", describe(permissions));
    let verdict = if loss.is_some() { Verdict::Warning } else { Verdict::Failure };
    match missing(cluster, permissions).await {
        Ok(missing) if missing.is_empty() => Finding::ok(question, "yes"),
        Ok(missing) => {
            let no =
                if missing == describe(permissions) { "no".into() } else { format!("may not {missing}") };
            Finding::bad(
                verdict,
                question,
                format!("{no}, so {}", loss.unwrap_or("no drain can work")),
                REMEDY,
            )
        }
        Err(error) => Finding::bad(verdict, question, format!("unknown: {error}"), "check again"),
    }
}

/// The permissions that are not granted, in words.
async fn missing(cluster: &Cluster, permissions: &[Permission]) -> Result<String, ApiError> {
    let mut missing = Vec::new();
    for permission in permissions {
        if !cluster.client.retry_with_timeout(LOOKUP_TIMEOUT, || cluster.may(*permission)).await? {
            missing.push(*permission);
        }
    }
    Ok(describe(&missing))
}

fn describe(permissions: &[Permission]) -> String {
    let by_resource = permissions.chunk_by(|a, b| a.resource == b.resource).filter_map(|same| {
        let verbs: Vec<_> = same.iter().map(|permission| permission.verb).collect();
        Some(format!("{} {}", verbs.join("/"), same.first()?.resource))
    });
    by_resource.collect::<Vec<_>>().join(", ")
}
