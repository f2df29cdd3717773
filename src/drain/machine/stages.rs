//! The stages of a drain. Each begins when its gate opens, or at its cut-off if that comes first.

use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Role};
use super::hooks::HookQueue;
use super::ledger::Ledger;
use super::messages::{Command, Context, Staying, Volumes};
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

#[rustfmt::skip]
const STAGES: &[Stage] = {
    use Tier::{Node, Regular, System};
    const fn stage(gate: Gate, cut_off: CutOff, work: Work) -> Stage {
        Stage { gate, cut_off, work }
    }
    &[
        stage(Gate::NodeMarked,       CutOff::After(NODE_WAIT),               Work::RunHooks),
        stage(Gate::HooksEnded,       CutOff::PauseLimit,                     Work::Wait),
        stage(Gate::NoPods,           CutOff::Deregistration,                 Work::Remove(Regular)),
        stage(Gate::Stopped(Regular), CutOff::Of(Regular, None),              Work::WatchVolumes(Regular)),
        stage(Gate::VolumesReleased,  CutOff::Of(Regular, Some(VOLUME_WAIT)), Work::Remove(System)),
        stage(Gate::Gone(System),     CutOff::Of(System, None),               Work::WatchVolumes(System)),
        stage(Gate::VolumesReleased,  CutOff::Of(System, Some(VOLUME_WAIT)),  Work::Remove(Node)),
        stage(Gate::VolumesReleased,  CutOff::Of(Node, Some(Duration::ZERO)), Work::Wait),
        stage(Gate::Gone(Node),       CutOff::Report,                         Work::Wait),
    ]
};

struct Stage {
    gate: Gate,
    cut_off: CutOff,
    work: Work,
}

#[derive(Clone, Copy)]
enum Gate {
    NodeMarked,
    HooksEnded,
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
    /// When the first regular pod can wait no longer.
    PauseLimit,
    /// The end of the pause for load balancers.
    Deregistration,
    /// The tier's cut-off. With no deadline, so long after the stage ahead has begun, or never.
    Of(Tier, Option<Duration>),
    Report,
}

#[derive(Clone, Copy)]
enum Work {
    Wait,
    RunHooks,
    Remove(Tier),
    /// For the volumes of this tier and of those ahead of it, as later tiers may serve them.
    WatchVolumes(Tier),
}

/// What the gates go by, beside the pods.
pub struct Facts {
    /// When the node's marks were first written or refused, the load balancers' label among them if there is a pause.
    pub labelled: Option<Moment>,
    pub deregistration_delay: Duration,
    /// Whether pods could be missing from the ledger.
    pub may_lag: bool,
    pub volumes: Volumes,
    pub hooks: HookQueue,
}

impl Facts {
    pub fn new(deregistration_delay: Duration, hooks: HookQueue) -> Self {
        Self { labelled: None, deregistration_delay, may_lag: false, volumes: Volumes::NotSeenYet, hooks }
    }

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
    /// Up to which tier volumes are being waited for, and which volumes are not.
    watched: Option<(Tier, Staying)>,
}

impl Round {
    pub fn new(plan: Arc<Plan>, is_overdue: bool, is_announced: bool, now: Moment) -> Self {
        Self { plan, is_overdue, is_announced, ahead: STAGES, since: now, begun: None, watched: None }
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
        if let Some((tier, _)) = self.watched
            && matches!(facts.volumes, Volumes::NotSeenYet | Volumes::InUse)
        {
            // A pod that stays may have come since.
            self.watch_volumes(tier, ledger, facts, cx);
        }
        while let Some((stage, ahead)) = self.ahead.split_first()
            && (self.is_open(stage.gate, ledger, facts, cx.now) || cx.has_passed(self.next_cut_off(facts)))
        {
            (self.ahead, self.since) = (ahead, cx.now);
            if matches!(stage.cut_off, CutOff::Deregistration) {
                self.report_cut_pause(ledger, facts, cx);
            }
            match stage.work {
                Work::Wait => {}
                Work::RunHooks => facts.hooks.open(self.plan.pause_limit),
                Work::Remove(tier) => self.remove(tier, ledger, cx),
                Work::WatchVolumes(tier) => {
                    self.watched = None;
                    let next = if tier == Tier::Regular { Some(Tier::System) } else { None };
                    // The last watch also serves the result. An earlier one is only for pods that it holds back.
                    if next
                        .is_none_or(|next| ledger.remaining().any(|(_, removal)| removal.plan.tier == next))
                    {
                        self.watch_volumes(tier, ledger, facts, cx);
                    }
                }
            }
        }
    }

    fn watch_volumes(&mut self, tier: Tier, ledger: &Ledger, facts: &mut Facts, cx: &mut Context) {
        let watched = (tier, staying(tier, ledger, cx.now));
        if self.watched.as_ref() != Some(&watched) && facts.volumes != Volumes::Hidden {
            facts.volumes = Volumes::NotSeenYet;
            cx.push(Command::WatchVolumes(watched.1.clone()));
            self.watched = Some(watched);
        }
    }

    fn report_cut_pause(&self, ledger: &Ledger, facts: &Facts, cx: &mut Context) {
        let is_cut = !facts.deregistration_delay.is_zero() && !cx.has_passed(facts.pause_end());
        if is_cut && self.is_announced && ledger.remaining().next().is_some() {
            let lasted = span(facts.labelled.map(|labelled| cx.now.since(labelled)).unwrap_or_default());
            let delay = span(facts.deregistration_delay);
            cx.report(Progress::Info(format!(
                "the pause for load balancers ends after {lasted} of {delay}, so that a pod keeps its minimum grace"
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
            CutOff::PauseLimit => self.plan.pause_limit,
            CutOff::Deregistration if facts.deregistration_delay.is_zero() => Some(self.since),
            CutOff::Deregistration => facts.pause_end().into_iter().chain(self.plan.pause_limit).min(),
            CutOff::Of(tier, wait) => schedule.cut_off(tier).or(wait.map(|wait| self.since + wait)),
            CutOff::Report => Some(self.plan.spec.deadline? - REPORTING_TIME),
        }
    }

    fn is_open(&self, gate: Gate, ledger: &Ledger, facts: &Facts, now: Moment) -> bool {
        match gate {
            Gate::NodeMarked => facts.labelled.is_some(),
            Gate::HooksEnded => !facts.hooks.holds_pods(),
            Gate::NoPods => are_gone(Tier::Node, ledger, now) && !facts.may_lag,
            Gate::Stopped(tier) => have_stopped(tier, ledger, now) && !facts.may_lag,
            Gate::Gone(tier) => are_gone(tier, ledger, now) && !facts.may_lag,
            Gate::VolumesReleased => {
                self.watched.is_none() || matches!(facts.volumes, Volumes::Released | Volumes::Hidden)
            }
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

/// The volumes of the pods that still run when those up to `tier` have gone.
fn staying(tier: Tier, ledger: &Ledger, now: Moment) -> Staying {
    let mut staying = Staying::default();
    for Entry { pod, role, .. } in ledger.running() {
        if !matches!(role, Role::Drained(removal) if removal.plan.tier <= tier && !removal.is_stuck(now)) {
            staying
                .claims
                .extend(pod.volume_claims.iter().map(|claim| (pod.id.namespace.clone(), claim.clone())));
            staying.inline += pod.inline_disks;
        }
    }
    staying
}
