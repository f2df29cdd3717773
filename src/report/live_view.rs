//! The live picture of a drain: the tier, pods gone, time left, and who is being waited for.

use std::collections::BTreeMap;

use super::text::fit;
use crate::clock::Moment;
use crate::format::{count, span};
use crate::model::{Method, PodId, Tier};
use crate::progress::Progress;

/// With the status line and the count of the others, this fits any terminal's height.
const MAX_SHOWN: usize = 8;
const BAR_WIDTH: usize = 20;
/// Two spaces before a pod's name, and two after.
const GAPS: usize = 4;

#[derive(Clone, Default)]
pub struct LiveView {
    deadline: Option<Moment>,
    tier: Option<Tier>,
    waiting: BTreeMap<PodId, (Tier, Wait)>,
    gone: usize,
    volumes: usize,
}

/// The most remarkable first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    Held(String),
    HandOver,
    Stopping { until: Option<Moment> },
    Turn,
}

impl LiveView {
    pub fn take(&mut self, progress: &Progress) {
        let mut set = |pod: &PodId, wait| {
            self.waiting.get_mut(pod).into_iter().for_each(|(_, known)| *known = Wait::clone(&wait));
        };
        match progress {
            Progress::PodHeld { pod, why } => set(pod, Wait::Held(why.clone())),
            Progress::PodDeleted(pod) => {
                let ours = pod.deleted_at.zip(pod.grace_seconds).filter(|_| pod.method != Some(Method::Wait));
                set(&pod.id, Wait::Stopping { until: ours.map(|(at, grace)| at + grace.duration()) });
            }
            Progress::Planned(plan) => {
                self.deadline = plan.spec.deadline;
                for step in &plan.steps {
                    let wait = if step.method == Method::Request { Wait::HandOver } else { Wait::Turn };
                    self.waiting.entry(step.pod.clone()).or_insert((step.removal_plan.tier, wait));
                }
            }
            Progress::TierBegan { tier, .. } => self.tier = Some(*tier),
            Progress::PodAdded { pod, tier } => drop(self.waiting.insert(pod.clone(), (*tier, Wait::Turn))),
            Progress::PodSkipped { pod, .. } => drop(self.waiting.remove(pod)),
            Progress::PodGone(pod) => self.gone += usize::from(self.waiting.remove(&pod.id).is_some()),
            Progress::AwaitingVolumes(volumes) => self.volumes = volumes.len(),
            Progress::DrainEnded(_) => *self = Self::default(),
            _ => {}
        }
    }

    pub fn lines(&self, now: Moment, width: usize) -> Vec<String> {
        let total = self.gone + self.waiting.len();
        let Some(filled) = (self.gone * BAR_WIDTH).checked_div(total) else { return Vec::new() };
        let tier = self.tier.map_or("starting".into(), |tier| format!("{tier} tier"));
        let left =
            self.deadline.map_or("no deadline".into(), |deadline| format!("{} left", whole(deadline, now)));
        let bar = "█".repeat(filled) + &"░".repeat(BAR_WIDTH - filled);
        let mut lines = vec![fit(
            &format!("{tier}  {bar}  {} of {} gone, {left}", self.gone, count(total, "pod")),
            width,
        )];

        let mut awaited: Vec<_> =
            self.waiting.iter().filter(|(_, (tier, _))| Some(*tier) <= self.tier).collect();
        awaited.sort_by_key(|(_, (_, wait))| wait);
        let others = awaited.split_off(MAX_SHOWN.min(awaited.len())).len();
        let names =
            awaited.iter().map(|(pod, _)| pod.to_string().len()).max().unwrap_or_default().min(width / 2);
        lines.extend(awaited.iter().map(|(pod, (_, wait))| {
            let why = match wait {
                Wait::Held(why) => why.clone(),
                Wait::HandOver => "its responder is handing over".into(),
                Wait::Stopping { until: Some(until) } if now < *until => {
                    format!("stopping, {} of grace left", whole(*until, now))
                }
                Wait::Stopping { until: Some(_) } => "waiting for the kubelet".into(),
                Wait::Stopping { until: None } => "was already terminating".into(),
                Wait::Turn => "being removed".into(),
            };
            format!(
                "  {:names$}  {}",
                fit(&pod.to_string(), names),
                fit(&why, width.saturating_sub(names + GAPS))
            )
        }));
        lines.extend((others > 0).then(|| format!("  and {others} more")));
        lines.extend(
            (awaited.is_empty() && self.volumes > 0)
                .then(|| format!("  {} still in use", count(self.volumes, "volume"))),
        );
        lines
    }
}

fn whole(until: Moment, now: Moment) -> String {
    span(std::time::Duration::from_secs(until.since(now).as_secs()))
}
