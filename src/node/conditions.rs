//! The node conditions `DrainInProgress` and `Drained`.

use serde_json::{Value, json};

use crate::model::{Condition, Node, Outcome};

const IN_PROGRESS: &str = "DrainInProgress";
const DRAINED: &str = "Drained";
/// Anyone may set these conditions. The message tells last-call's own from the others.
const SIGNATURE: &str = "last-call: ";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    InProgress,
    Ended(Outcome),
}

/// The changes that make the conditions show this stage of a drain.
pub fn showing(node: &Node, stage: Stage, now: &str) -> Vec<Value> {
    let (reason, message) = match stage {
        Stage::InProgress => ("NodeTermination", "pods are being stopped before the machine goes away"),
        Stage::Ended(Outcome::Drained) => ("DrainCompleted", "every pod is gone"),
        Stage::Ended(Outcome::Incomplete) => ("DrainIncomplete", "some pods are not confirmed gone"),
    };
    let change = |(kind, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let leave = find(node, kind).is_some_and(|found| {
            if is_ours(found) {
                found.status == status && found.reason == reason
            } else {
                found.status == "True"
            }
        });
        (!leave).then(|| {
            json!({
                "type": kind, "status": status, "reason": reason, "message": format!("{SIGNATURE}{message}"),
                "lastHeartbeatTime": now, "lastTransitionTime": now,
            })
        })
    };
    [(IN_PROGRESS, stage == Stage::InProgress), (DRAINED, stage == Stage::Ended(Outcome::Drained))]
        .into_iter()
        .filter_map(change)
        .collect()
}

/// The changes that remove last-call's conditions.
pub fn cleared(node: &Node) -> Vec<Value> {
    let ours = [IN_PROGRESS, DRAINED].into_iter().filter(|kind| find(node, kind).is_some_and(is_ours));
    ours.map(|kind| json!({ "type": kind, "$patch": "delete" })).collect()
}

fn find<'a>(node: &'a Node, kind: &str) -> Option<&'a Condition> {
    node.status.conditions.get(kind)
}

fn is_ours(condition: &Condition) -> bool {
    condition.message.starts_with(SIGNATURE)
}
