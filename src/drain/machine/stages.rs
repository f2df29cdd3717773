//! The stages of a drain. Each begins when its gate opens, or at its cut-off if that comes first.

use std::sync::Arc;
use std::time::Duration;

use super::ledger::{Ledger, Role};
use super::messages::{Claim, Command, Context, Volumes};
use crate::clock::Moment;
use crate::format::span;
use crate::model::{Plan, Tier};
use crate::progress::Progress;

/// How long before the deadline a drain ends, so that its result still gets out.
pub const REPORTING_TIME: Duration = Duration::from_millis(500);
/// How long the pods wait for the node's marks, which keep their replacements off the node.
const NODE_WAIT: Duration = Duration::from_millis(500);
/// With no deadline to end it, how long a volume that is stuck may hold up the drain.
const VOLUME_WAIT: Duration = Duration::from_mins(1);

const STAGES: &[Stage] = &[
    Stage { gate: Gate::NodeMarked, cut_off: CutOff::After(NODE_WAIT), work: Work::Wait },
    Stage { gate: Gate::NoPods, cut_off: CutOff::Deregistration, work: Work::Remove(Tier::Regular) },
    Stage {
        gate: Gate::Stopped(Tier::Regular),
        cut_off: CutOff::Of(Tier::Regular, None),
        work: Work::Remove(Tier::System),
    },
    Stage {
        gate: Gate::Gone(Tier::System),
        cut_off: CutOff::Of(Tier::System, None),
        work: Work::WatchVolumes,
    },
    Stage {
        gate: Gate::VolumesReleased,
        cut_off: CutOff::Of(Tier::System, Some(VOLUME_WAIT)),
        work: Work::Remove(Tier::Node),
    },
    Stage {
        gate: Gate::VolumesReleased,
        cut_off: CutOff::Of(Tier::Node, Some(Duration::ZERO)),
        work: Work::Wait,
    },
    Stage { gate: Gate::Gone(Tier::Node), cut_off: CutOff::Report, work: Work::Wait },
];

struct Stage {
    gate: Gate,
    cut_off: CutOff,
    work: Work,
}

#[derive(Clone, Copy)]
enum Gate {
    NodeMarked,
    NoPods,
    /// The pods of this tier and of those ahead of it.
    Stopped(Tier),
    Gone(Tier),
    VolumesReleased,
}

#[derive(Clone, Copy)]
enum CutOff {
    /// So long after the stage ahead has begun.
    After(Duration),
    /// The end of the pause for load balancers.
    Deregistration,
    /// The tier's cut-off. With no deadline, so long after the stage ahead has begun, or never.
    Of(Tier, Option<Duration>),
    Report,
}

#[derive(Clone, Copy)]
enum Work {
    Wait,
    Remove(Tier),
    WatchVolumes,
}

/// What the gates go by, beside the pods.
#[derive(Default)]
pub struct Facts {
    /// When the node's marks were first written or refused, the load balancers' label among them if there is a pause.
    pub labelled: Option<Moment>,
    pub deregistration_delay: Duration,
    /// Whether pods could be missing from the ledger.
    pub may_lag: bool,
    pub volumes: Volumes,
}

impl Facts {
    fn pause_end(&self) -> Option<Moment> {
        Some(self.labelled? + self.deregistration_delay)
    }
}

/// One pass through the stages, under one plan.
pub struct Round {
    pub plan: Arc<Plan>,
    /// The real deadline has passed, and the plan has one of its own.
    pub is_overdue: bool,
    /// Whether it reports its tiers.
    pub is_announced: bool,
    ahead: &'static [Stage],
    /// When the latest stage began.
    since: Moment,
    begun: Option<Tier>,
}

impl Round {
    pub fn new(plan: Arc<Plan>, is_overdue: bool, is_announced: bool, now: Moment) -> Self {
        Self { plan, is_overdue, is_announced, ahead: STAGES, since: now, begun: None }
    }

    pub fn is_over(&self) -> bool {
        self.ahead.is_empty()
    }

    pub fn has_begun(&self, tier: Tier) -> bool {
        self.begun >= Some(tier)
    }

    /// Begins every stage that is due.
    pub fn advance(&mut self, ledger: &mut Ledger, facts: &mut Facts, cx: &mut Context) {
        ledger.drive(self.begun, &self.plan, self.is_overdue, cx);
        while let Some((stage, ahead)) = self.ahead.split_first()
            && (stage.gate.is_open(ledger, facts, cx.now) || cx.has_passed(self.next_cut_off(facts)))
        {
            (self.ahead, self.since) = (ahead, cx.now);
            if matches!(stage.cut_off, CutOff::Deregistration) {
                self.report_cut_pause(ledger, facts, cx);
            }
            match stage.work {
                Work::Wait => {}
                Work::Remove(tier) => self.remove(tier, ledger, cx),
                Work::WatchVolumes => {
                    facts.volumes = Volumes::NotSeenYet;
                    cx.push(Command::WatchVolumes(staying_claims(ledger, cx.now).collect()));
                }
            }
        }
    }

    fn report_cut_pause(&self, ledger: &Ledger, facts: &Facts, cx: &mut Context) {
        let is_cut = !facts.deregistration_delay.is_zero() && !cx.has_passed(facts.pause_end());
        if is_cut && self.is_announced && ledger.remaining().next().is_some() {
            let lasted = span(facts.labelled.map(|labelled| cx.now.since(labelled)).unwrap_or_default());
            let delay = span(facts.deregistration_delay);
            cx.report(Progress::Info(format!(
                "the pause for load balancers ends after {lasted} of {delay}, as a pod's wait is over"
            )));
        }
    }

    fn remove(&mut self, tier: Tier, ledger: &mut Ledger, cx: &mut Context) {
        self.begun = Some(tier);
        if tier == Tier::Node {
            ledger.settle_node_tier(&self.plan.spec, cx);
        }
        let pods = ledger.remaining().filter(|(_, removal)| removal.plan.tier == tier).count();
        if pods > 0 && self.is_announced {
            cx.report(Progress::TierBegan { tier, pods });
        }
        ledger.drive(self.begun, &self.plan, self.is_overdue, cx);
    }

    pub fn next_cut_off(&self, facts: &Facts) -> Option<Moment> {
        let schedule = &self.plan.schedule;
        match self.ahead.first()?.cut_off {
            CutOff::After(wait) => Some(self.since + wait),
            CutOff::Deregistration if facts.deregistration_delay.is_zero() => Some(self.since),
            CutOff::Deregistration => facts.pause_end().into_iter().chain(self.plan.pause_limit).min(),
            CutOff::Of(tier, wait) => schedule.cut_off(tier).or(wait.map(|wait| self.since + wait)),
            CutOff::Report => Some(self.plan.spec.deadline? - REPORTING_TIME),
        }
    }
}

impl Gate {
    fn is_open(self, ledger: &Ledger, facts: &Facts, now: Moment) -> bool {
        match self {
            Self::NodeMarked => facts.labelled.is_some(),
            Self::NoPods => are_gone(Tier::Node, ledger, now) && !facts.may_lag,
            Self::Stopped(tier) => have_stopped(tier, ledger, now) && !facts.may_lag,
            Self::Gone(tier) => are_gone(tier, ledger, now) && !facts.may_lag,
            Self::VolumesReleased => matches!(facts.volumes, Volumes::Released | Volumes::Hidden),
        }
    }
}

pub fn have_stopped(tier: Tier, ledger: &Ledger, now: Moment) -> bool {
    ledger
        .remaining()
        .all(|(pod, removal)| removal.plan.tier > tier || pod.has_stopped() || removal.is_stuck(now))
}

fn are_gone(tier: Tier, ledger: &Ledger, now: Moment) -> bool {
    ledger.remaining().all(|(_, removal)| removal.plan.tier > tier || removal.is_stuck(now))
}

/// The claims of the pods that still run when the `node` tier is due.
fn staying_claims(ledger: &Ledger, now: Moment) -> impl Iterator<Item = Claim> {
    let staying = ledger.running().filter(move |entry| match &entry.role {
        Role::Skipped(_) => true,
        Role::Drained(removal) => removal.is_stuck(now) || removal.plan.tier == Tier::Node,
    });
    staying.flat_map(|entry| {
        entry.pod.volume_claims.iter().map(|claim| (entry.pod.id.namespace.clone(), claim.clone()))
    })
}
