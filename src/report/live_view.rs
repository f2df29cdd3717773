//! The live picture of a drain: the tier, pods gone, time left, and who is being waited for.

use std::collections::BTreeMap;

use super::text::fit;
use crate::clock::Moment;
use crate::format::{count, whole_span};
use crate::model::{Method, PodId, Tier};
use crate::progress::Progress;

/// With the status line and the count of the others, this fits any terminal's height.
const MAX_SHOWN: usize = 8;
const BAR_WIDTH: usize = 20;
/// Two spaces before a pod's name, and two after.
const GAPS: usize = 4;

/// One node's drain in detail, or a line for each of several.
#[derive(Default)]
pub struct LiveView {
    /// `None` if the command is about one node.
    pub nodes: Option<usize>,
    ended: usize,
    /// By node.
    draining: BTreeMap<String, NodeView>,
}

impl LiveView {
    pub fn take(&mut self, node: &str, progress: &Progress) {
        match progress {
            Progress::Planned(_) => self.draining.entry(node.into()).or_default().take(progress),
            Progress::DrainEnded(_) => {
                self.draining.remove(node);
                self.ended += 1;
            }
            _ => self.draining.get_mut(node).into_iter().for_each(|view| view.take(progress)),
        }
    }

    pub fn lines(&self, now: Moment, width: usize) -> Vec<String> {
        let Some(first) = self.draining.values().next() else { return Vec::new() };
        let Some(total) = self.nodes else { return first.lines(now, width) };
        let (bar, left) = (bar(self.ended, total).unwrap_or_default(), time_left(first.deadline, now));
        let mut lines =
            vec![fit(&format!("{bar}  {} of {} done, {left}", self.ended, count(total, "node")), width)];
        let names = self.draining.keys().map(String::len).max().unwrap_or_default().min(width / 2);
        let rows = self.draining.iter().take(MAX_SHOWN);
        lines.extend(rows.map(|(node, view)| row(node, names, &view.brief(), width)));
        let others = self.draining.len().saturating_sub(MAX_SHOWN);
        lines.extend((others > 0).then(|| format!("  and {others} more")));
        lines
    }
}

#[derive(Default)]
struct NodeView {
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

impl NodeView {
    fn take(&mut self, progress: &Progress) {
        let mut set = |pod: &PodId, wait| {
            self.waiting.get_mut(pod).into_iter().for_each(|(_, known)| *known = Wait::clone(&wait));
        };
        match progress {
            Progress::PodBlocked { pod, why } => set(pod, Wait::Held(why.clone())),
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
            _ => {}
        }
    }

    fn stage(&self) -> String {
        self.tier.map_or("starting".into(), |tier| format!("{tier} tier"))
    }

    /// For a view of several nodes.
    fn brief(&self) -> String {
        let held = self.waiting.values().filter(|(_, wait)| matches!(wait, Wait::Held(_))).count();
        let held = if held > 0 { format!(", {held} held up") } else { String::new() };
        format!("{}, {} of {} gone{held}", self.stage(), self.gone, self.gone + self.waiting.len())
    }

    fn lines(&self, now: Moment, width: usize) -> Vec<String> {
        let total = self.gone + self.waiting.len();
        let Some(bar) = bar(self.gone, total) else { return Vec::new() };
        let (tier, left) = (self.stage(), time_left(self.deadline, now));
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
                    format!("stopping, {} of grace left", whole_span(until.since(now)))
                }
                Wait::Stopping { until: Some(_) } => "waiting for the kubelet".into(),
                Wait::Stopping { until: None } => "was already terminating".into(),
                Wait::Turn => "being removed".into(),
            };
            row(&pod.to_string(), names, &why, width)
        }));
        lines.extend((others > 0).then(|| format!("  and {others} more")));
        lines.extend(
            (awaited.is_empty() && self.volumes > 0)
                .then(|| format!("  {} still in use", count(self.volumes, "volume"))),
        );
        lines
    }
}

fn row(name: &str, name_width: usize, text: &str, width: usize) -> String {
    format!("  {:name_width$}  {}", fit(name, name_width), fit(text, width.saturating_sub(name_width + GAPS)))
}

/// `None` if there is nothing to count.
fn bar(done: usize, total: usize) -> Option<String> {
    let filled = (done * BAR_WIDTH).checked_div(total)?.min(BAR_WIDTH);
    Some("█".repeat(filled) + &"░".repeat(BAR_WIDTH - filled))
}

fn time_left(deadline: Option<Moment>, now: Moment) -> String {
    deadline.map_or("no deadline".into(), |deadline| format!("{} left", whole_span(deadline.since(now))))
}
