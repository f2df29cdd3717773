//! The node conditions `DrainInProgress`, `Drained` and `MaintenancePlanned`.

use serde_json::{Value, json};

use crate::model::{Condition, DrainSummary, Kind, Node, Outcome, Record};

const IN_PROGRESS: &str = "DrainInProgress";
const DRAINED: &str = "Drained";
const MAINTENANCE: &str = "MaintenancePlanned";
/// The reason of both conditions while a drain is running.
const UNDER_WAY: &str = "NodeTermination";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    InProgress,
    Ended(Outcome),
    /// The pods that `--pod-selector` chose are gone, and others may be running.
    PartlyDrained,
}

/// The changes that make the conditions show this stage of a drain.
pub fn showing(node: &Node, record: &Record, stage: Stage, now: &str) -> Vec<Value> {
    let (reason, message) = match stage {
        Stage::InProgress => (UNDER_WAY, "pods are being stopped before the machine goes away"),
        Stage::Ended(Outcome::Drained) => ("DrainCompleted", "every pod that was to go is gone"),
        Stage::Ended(Outcome::Incomplete) => ("DrainIncomplete", "some pods are not confirmed gone"),
        Stage::PartlyDrained => ("DrainIncomplete", "only the selected pods are gone"),
    };
    let message =
        format!("{message}{}", if record.state.is_simulating() { " (simulated notice)" } else { "" });
    let change = |(kind, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let leave = node.status.conditions.get(kind).is_some_and(|found| {
            if found.is_ours() {
                found.status == status && found.reason == reason && found.message.ends_with(&message)
            } else {
                // Someone else's drain may be in progress too. But only the pods say whether the node is drained.
                found.status == "True" && (holds || kind == IN_PROGRESS)
            }
        });
        (!leave).then(|| set(kind, status, reason, &message, now))
    };
    [(IN_PROGRESS, stage == Stage::InProgress), (DRAINED, stage == Stage::Ended(Outcome::Drained))]
        .into_iter()
        .filter_map(change)
        .collect()
}

/// The changes that remove the conditions of last-call's drain.
pub fn cleared(node: &Node) -> Vec<Value> {
    let ours = [IN_PROGRESS, DRAINED]
        .into_iter()
        .filter(|kind| node.status.conditions.get(kind).is_some_and(Condition::is_ours));
    ours.map(delete).collect()
}

/// The change that makes `MaintenancePlanned` true for as long as the record has a maintenance notice.
pub fn maintenance(node: &Node, record: &Record, now: &str) -> Option<Value> {
    let found = node.status.conditions.get(MAINTENANCE);
    let notices = record.state.notices.iter().filter(|notice| notice.kind == Kind::Maintenance);
    let Some(next) = notices.min_by_key(|notice| notice.deadline) else {
        return found.is_some_and(Condition::is_ours).then(|| delete(MAINTENANCE));
    };
    let when = next.deadline.map(|deadline| format!(" for {:.0}", deadline.wall())).unwrap_or_default();
    let message = format!("{} has announced maintenance{when}", next.source);
    let stands =
        |found: &Condition| found.status == "True" && (!found.is_ours() || found.message.ends_with(&message));
    (!found.is_some_and(stands)).then(|| set(MAINTENANCE, "True", "MaintenanceScheduled", &message, now))
}

fn set(kind: &str, status: &str, reason: &str, message: &str, now: &str) -> Value {
    json!({
        "type": kind, "status": status, "reason": reason, "message": format!("{}{message}", Condition::SIGNATURE),
        "lastHeartbeatTime": now, "lastTransitionTime": now,
    })
}

fn delete(kind: &str) -> Value {
    json!({ "type": kind, "$patch": "delete" })
}

/// Whether `MaintenancePlanned` is missing or left over. Another tool may rightly have set it false.
pub fn contradict_maintenance(node: &Node, record: &Record) -> bool {
    let is_planned = record.state.notices.iter().any(|notice| notice.kind == Kind::Maintenance);
    node.status.conditions.get(MAINTENANCE).map_or(is_planned, |found| found.is_ours() && !is_planned)
}

/// What the conditions of last-call's own drain say, if it has any.
pub fn drain_state(node: &Node) -> Option<DrainSummary> {
    // `DrainInProgress` may be another tool's, so the reason of `Drained` says how far the drain has got.
    let drained = node.status.conditions.get(DRAINED).filter(|condition| condition.is_ours())?;
    Some(match (drained.status.as_str(), drained.reason.as_str()) {
        ("True", _) => DrainSummary::Drained,
        (_, UNDER_WAY) => DrainSummary::Draining,
        _ => DrainSummary::Incomplete,
    })
}

pub fn says_drained(node: &Node) -> bool {
    node.status.conditions.get_true(DRAINED).is_some()
}

/// Whether `Drained` has been removed, or is true ahead of time. Another drain may rightly have set it false.
pub fn contradict(node: &Node, stage: Stage) -> bool {
    node.status.conditions.get(DRAINED).is_none()
        || (says_drained(node) && stage != Stage::Ended(Outcome::Drained))
}
