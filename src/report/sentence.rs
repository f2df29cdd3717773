//! The sentence and the log level for each kind of [`Progress`].

use tracing::Level;

use super::summary::{exits, headline, seconds};
use super::text::deadline;
use crate::clock::Moment;
use crate::format::{count, span};
use crate::model::{
    Action, ActiveNotice, Exposure, Method, NodeMark, Outcome, PodId, PodReport, Response, SourceState,
};
use crate::progress::Progress;

impl Progress {
    pub fn level(&self) -> Level {
        match self {
            Self::Armed(Err(unarmed)) if unarmed.exposure == Exposure::CannotDrain => Level::ERROR,
            Self::DrainEnded(report)
                if report.outcome == Outcome::Incomplete || !report.outages.is_empty() =>
            {
                Level::WARN
            }
            Self::PodGone(pod) if pod.killed => Level::WARN,
            Self::PodDeleted(pod) if pod.budget_overridden => Level::WARN,
            Self::Source { state: SourceState::Unknown(_), .. }
            | Self::Armed(Err(_))
            | Self::Noticed(..)
            | Self::Overriding(_)
            | Self::MayOverride(_)
            | Self::JobCutShort(_)
            | Self::Outage(_)
            | Self::ApiFailed { .. }
            | Self::Warning(_) => Level::WARN,
            _ => Level::INFO,
        }
    }

    pub fn pod(&self) -> Option<&PodId> {
        match self {
            Self::PodAdded { pod, .. }
            | Self::PodSkipped { pod, .. }
            | Self::PodBlocked { pod, .. }
            | Self::Overriding(pod)
            | Self::MayOverride(pod)
            | Self::JobCutShort(pod) => Some(pod),
            Self::PodDeleted(pod) | Self::PodGone(pod) => Some(&pod.id),
            _ => None,
        }
    }

    /// One line for people, not yet made safe for any medium. `None` for what only machines need.
    pub fn sentence(&self) -> Option<String> {
        Some(match self {
            Self::LoopRan
            | Self::NodeSeen { .. }
            | Self::MayDrain(_)
            | Self::Lacks(_)
            | Self::KubeletGrace(_)
            | Self::Listening { .. }
            | Self::Causes(_)
            | Self::Source { state: SourceState::Starting, .. } => {
                return None;
            }
            // Whoever made the call says what a refusal means.
            Self::ApiFailed { transient: false, .. } => return None,
            Self::Armed(Ok(())) => "armed".into(),
            Self::Armed(Err(unarmed)) => format!("not armed: {}", unarmed.why),
            Self::Source { name, state: SourceState::Up } => format!("source {name} is up"),
            Self::Source { name, state: SourceState::Unknown(why) } => {
                format!("source {name} is unknown: {why}")
            }
            Self::Source { name, state: SourceState::Off(why) } => format!("source {name} is off: {why}"),
            Self::Noticed(notice, response) => noticed(notice, *response),
            Self::NoticeMoved(notice) => {
                format!("the {} notice has moved: {}", notice.kind, deadline(notice.deadline, Moment::now()))
            }
            Self::NoticeEnded(notice, ending) => {
                format!("the {} notice from {} {ending}", notice.kind, notice.source)
            }
            Self::NodeMarked(marks) => {
                format!(
                    "node marked: {}",
                    marks.iter().map(NodeMark::to_string).collect::<Vec<_>>().join(", ")
                )
            }
            Self::NodeRestored => "node restored: last-call's marks are removed".into(),
            Self::Rehearsed(..) => "dry run: nothing was changed".into(),
            Self::Planned(plan) => format!(
                "draining {}, skipping {} ({}, {})",
                count(plan.steps.len(), "pod"),
                plan.skipped.len(),
                plan.spec.reason(),
                deadline(plan.spec.deadline, Moment::now().max(plan.spec.start)),
            ),
            Self::TierBegan { tier, pods } => format!("{tier} tier begins: {}", count(*pods, "pod")),
            Self::PodAdded { pod, tier } => format!("{pod} joins the {tier} tier"),
            Self::PodSkipped { pod, skip } => format!("{pod} is skipped: {skip}"),
            Self::PodBlocked { pod, why } => format!("{pod} is held up: {why}"),
            Self::Overriding(pod) => format!("{pod} can wait no longer for its disruption budget"),
            Self::MayOverride(pod) => format!(
                "{pod} could not be evicted in time, and is deleted; that may override a disruption budget"
            ),
            Self::PodDeleted(pod) => format!("{} {}", pod.id, removal(pod)),
            Self::PodGone(pod) => {
                let took = pod.gone_at.zip(pod.deleted_at).map(|(gone, deleted)| gone.since(deleted));
                let killed =
                    if pod.killed { format!(", and was killed: {}", exits(pod)) } else { String::new() };
                format!("{} is gone after {}{killed}", pod.id, span(took.unwrap_or_default()))
            }
            Self::JobCutShort(pod) => {
                format!(
                    "{pod} exited 0 on SIGTERM: its Job counts it as complete, although its work was cut short"
                )
            }
            Self::Outage(workload) => format!("outage: {workload} has no Ready pod"),
            Self::AwaitingVolumes(volumes) => format!("waiting for volumes: {}", volumes.join(", ")),
            Self::DrainEnded(report) => headline(report),
            Self::DrainCalledOff => "the drain is called off".into(),
            Self::ApiFailed { operation, message, .. } => format!("{operation} failed: {message}"),
            Self::Released(text) | Self::Info(text) | Self::Warning(text) => text.clone(),
        })
    }
}

fn noticed(notice: &ActiveNotice, Response { action, lead }: Response) -> String {
    let waits = lead.zip(notice.deadline).filter(|(lead, deadline)| notice.first_seen + *lead < *deadline);
    let response = match waits {
        Some((lead, _)) if action > Action::Report => format!("{action} {} before it", span(lead)),
        _ => action.to_string(),
    };
    let ActiveNotice { kind, source, description, .. } = notice;
    format!(
        "{kind} notice from {source} ({description}), {}; action: {response}",
        deadline(notice.deadline, notice.first_seen)
    )
}

/// What was done to a pod, as a predicate.
pub(super) fn removal(pod: &PodReport) -> String {
    let [grace, asked] = [pod.grace_seconds, pod.grace_asked_seconds].map(seconds);
    let verb = match pod.method {
        Some(Method::Delete) => "deleted",
        Some(Method::Evict) => "evicted",
        Some(Method::Replace) => "replaced, and then removed",
        Some(Method::Request) => return "handed over to its responder".into(),
        Some(Method::Wait | Method::Finish) | None => return "is already terminating".into(),
    };
    let shortened = if pod.is_shortened() { format!(" of {asked}s") } else { String::new() };
    let overridden = if pod.budget_overridden { ", overriding its disruption budget" } else { "" };
    format!("{verb} with grace {grace}s{shortened}{overridden}")
}
