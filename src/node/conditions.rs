//! The node conditions `DrainInProgress` and `Drained`.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use serde_json::{Value, json};

use crate::plan::Outcome;

const IN_PROGRESS: &str = "DrainInProgress";
const DRAINED: &str = "Drained";
/// Anyone may set these conditions. The message tells last-call's own from the others.
const SIGNATURE: &str = "last-call: ";

/// The changes that make the conditions show a drain with this outcome, or one still under way.
pub fn showing(node: &Node, outcome: Option<Outcome>, now: &str) -> Vec<Value> {
    let (reason, message) = match outcome {
        None => ("NodeTermination", "pods are being stopped before the machine goes away"),
        Some(Outcome::Drained) => ("DrainCompleted", "every pod is gone"),
        Some(Outcome::Incomplete) => ("DrainIncomplete", "some pods are not confirmed gone"),
    };
    let change = |(kind, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let leave = find(node, kind).is_some_and(|found| match is_ours(found) {
            true => found.status == status && found.reason.as_deref() == Some(reason),
            false => found.status == "True",
        });
        (!leave).then(|| {
            json!({
                "type": kind, "status": status, "reason": reason, "message": format!("{SIGNATURE}{message}"),
                "lastHeartbeatTime": now, "lastTransitionTime": now,
            })
        })
    };
    [(IN_PROGRESS, outcome.is_none()), (DRAINED, outcome == Some(Outcome::Drained))]
        .into_iter()
        .filter_map(change)
        .collect()
}

/// The changes that remove last-call's conditions.
pub fn cleared(node: &Node) -> Vec<Value> {
    let ours = [IN_PROGRESS, DRAINED].into_iter().filter(|kind| find(node, kind).is_some_and(is_ours));
    ours.map(|kind| json!({ "type": kind, "$patch": "delete" })).collect()
}

fn find<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

fn is_ours(condition: &NodeCondition) -> bool {
    condition.message.as_deref().is_some_and(|message| message.starts_with(SIGNATURE))
}
