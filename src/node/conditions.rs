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
    /// The pods that `--pod-selector` chose are gone, and others may be running.
    PartlyDrained,
}

/// The changes that make the conditions show this stage of a drain.
pub fn showing(node: &Node, stage: Stage, now: &str) -> Vec<Value> {
    let (reason, message) = match stage {
        Stage::InProgress => ("NodeTermination", "pods are being stopped before the machine goes away"),
        Stage::Ended(Outcome::Drained) => ("DrainCompleted", "every pod is gone"),
        Stage::Ended(Outcome::Incomplete) => ("DrainIncomplete", "some pods are not confirmed gone"),
        Stage::PartlyDrained => ("DrainIncomplete", "only the selected pods are gone"),
    };
    let change = |(kind, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let leave = node.status.conditions.get(kind).is_some_and(|found| {
            if is_ours(found) {
                found.status == status && found.reason == reason
            } else {
                // Someone else's drain may be in progress too. But only the pods say whether the node is drained.
                found.status == "True" && (holds || kind == IN_PROGRESS)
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
    let ours = [IN_PROGRESS, DRAINED]
        .into_iter()
        .filter(|kind| node.status.conditions.get(kind).is_some_and(is_ours));
    ours.map(|kind| json!({ "type": kind, "$patch": "delete" })).collect()
}

pub fn says_drained(node: &Node) -> bool {
    node.status.conditions.get_true(DRAINED).is_some()
}

/// Whether `Drained` has been removed, or is true ahead of time. Another drain may rightly have set it false.
pub fn belie(node: &Node, stage: Stage) -> bool {
    node.status.conditions.get(DRAINED).is_none()
        || (says_drained(node) && stage != Stage::Ended(Outcome::Drained))
}

fn is_ours(condition: &Condition) -> bool {
    condition.message.starts_with(SIGNATURE)
}
