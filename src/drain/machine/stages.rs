//! The stages of a drain. Each begins when its gate opens, or at its cut-off if that comes first.

use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Role};
use super::hooks::HookQueue;
use super::ledger::Ledger;
use super::{Need, News, Staying, Volumes};
use crate::clock::Moment;
use crate::format::span;
use crate::model::{Plan, Tier};
use crate::progress::Progress;

/// How long before the deadline a drain ends, so that its result still gets out.
pub const REPORTING_TIME: Duration = Duration::from_millis(500);
/// How long the pods wait for the cordon, which keeps their replacements off the node.
const CORDON_WAIT: Duration = Duration::from_millis(500);
/// How long a replacement waits for it. One that lands on this node again is of no use.
const DETACH_WAIT: Duration = Duration::from_secs(2);
/// How long the pause for load balancers waits for their label, from which it is counted.
const LABEL_WAIT: Duration = Duration::from_secs(5);
/// With no deadline to end it, how long a volume that is stuck may delay the drain.
const VOLUME_WAIT: Duration = Duration::from_mins(1);
/// How long the result waits to learn of outages, and for pods that come back to a node which has no cordon.
const AFTERMATH_WAIT: Duration = Duration::from_secs(2);

#[rustfmt::skip]
const STAGES: &[Stage] = {
    use Tier::{Node, Regular, System};
    const fn stage(gate: Gate, cut_off: CutOff, work: Work) -> Stage {
        Stage { gate, cut_off, work }
    }
    &[
        stage(Gate::Cordoned,         CutOff::After(CORDON_WAIT),             Work::RunHooks),
        stage(Gate::HooksEnded,       CutOff::PauseLimit,                     Work::Wait),
        stage(Gate::NoPods,           CutOff::Deregistration,                 Work::Remove(Regular)),
        stage(Gate::Stopped(Regular), CutOff::Of(Regular, None),              Work::WatchVolumes(Regular)),
        stage(Gate::VolumesUnmounted, CutOff::Of(Regular, Some(VOLUME_WAIT)), Work::Remove(System)),
        stage(Gate::Gone(System),     CutOff::Of(System, None),               Work::WatchVolumes(System)),
        stage(Gate::VolumesUnmounted, CutOff::Of(System, Some(VOLUME_WAIT)),  Work::Remove(Node)),
        stage(Gate::VolumesUnmounted, CutOff::Of(Node, Some(Duration::ZERO)), Work::Wait),
        stage(Gate::Gone(Node),       CutOff::Report(None),                   Work::Wait),
        stage(Gate::AftermathKnown,   CutOff::Report(Some(AFTERMATH_WAIT)),   Work::Wait),
        // A pod may have arrived meanwhile.
        stage(Gate::Gone(Node),       CutOff::Report(None),                   Work::Wait),
    ]
};

struct Stage {
    gate: Gate,
    cut_off: CutOff,
    work: Work,
}

#[derive(Clone, Copy)]
enum Gate {
    Cordoned,
    HooksEnded,
    NoPods,
    /// The pods of this tier and of those ahead of it.
    Stopped(Tier),
    Gone(Tier),
    VolumesUnmounted,
    AftermathKnown,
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
    /// When the result is due, or so long after the stage ahead has begun if that is sooner.
    Report(Option<Duration>),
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
#[derive(Default)]
pub struct Gates {
    /// The cordon has been written or refused, and with it the load balancers' label if there is a pause.
    is_cordon_settled: bool,
    pub is_cordoned: bool,
    /// `None` until the first plan.
    pause_begins: Option<Moment>,
    /// When pods may be detached. `None` until the first plan.
    pub detaching_begins: Option<Moment>,
    pub deregistration_delay: Duration,
    /// Whether pods could be missing from the ledger.
    pub may_lag: bool,
    pub volumes: Volumes,
    volumes_serial: u32,
    pub hooks: HookQueue,
}

impl Gates {
    pub fn new(deregistration_delay: Duration, hooks: HookQueue, is_cordoned: bool) -> Self {
        Self { is_cordoned, deregistration_delay, hooks, ..Self::default() }
    }

    pub fn cordon_is_due(&mut self, now: Moment) {
        (self.pause_begins, self.detaching_begins) = (Some(now + LABEL_WAIT), Some(now + DETACH_WAIT));
    }

    pub fn cordoned(&mut self, is_cordoned: bool, now: Moment) {
        self.is_cordoned = is_cordoned;
        (self.is_cordon_settled, self.pause_begins) = (true, self.pause_begins.min(Some(now)));
        self.detaching_begins = self.detaching_begins.min(Some(now));
    }

    fn pause_end(&self) -> Option<Moment> {
        Some(self.pause_begins? + self.deregistration_delay)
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

    pub fn awaits_cordon(&self) -> bool {
        self.ahead.first().is_some_and(|stage| matches!(stage.gate, Gate::Cordoned))
    }

    pub fn has_begun(&self, tier: Tier) -> bool {
        self.begun >= Some(tier)
    }

    pub fn volumes_need(&self, gates: &Gates) -> Option<Need> {
        self.watched.clone().map(|(_, staying)| Need::Volumes(gates.volumes_serial, staying))
    }

    /// Begins every stage that is due.
    pub fn advance(&mut self, ledger: &mut Ledger, gates: &mut Gates, now: Moment, news: &mut News) {
        ledger.drive(self, now, news);
        ledger.review_outages(now);
        if let Some((tier, _)) = self.watched
            && matches!(gates.volumes, Volumes::NotSeenYet | Volumes::InUse)
        {
            // A pod that stays may have come since.
            self.watch_volumes(tier, ledger, gates, now);
        }
        while let Some((stage, ahead)) = self.ahead.split_first()
            && (self.is_open(stage.gate, ledger, gates, now) || now.is_past(self.next_cut_off(gates)))
        {
            (self.ahead, self.since) = (ahead, now);
            if matches!(stage.cut_off, CutOff::Deregistration) {
                self.report_cut_pause(ledger, gates, now, news);
            }
            match stage.work {
                Work::Wait => {}
                Work::RunHooks => gates.hooks.may_begin = true,
                Work::Remove(tier) => self.remove(tier, ledger, now, news),
                Work::WatchVolumes(tier) => {
                    self.watched = None;
                    // The last watch also serves the result. An earlier one is only for pods that wait for it.
                    if tier != Tier::Regular || ledger.count(Tier::System) > 0 {
                        self.watch_volumes(tier, ledger, gates, now);
                    }
                }
            }
        }
        ledger.replace_first(&self.plan.spec, now.is_past(gates.detaching_begins), now, news);
    }

    fn watch_volumes(&mut self, tier: Tier, ledger: &Ledger, gates: &mut Gates, now: Moment) {
        let watched = (tier, staying(tier, ledger, now));
        if self.watched.as_ref() != Some(&watched) && gates.volumes != Volumes::Hidden {
            (gates.volumes, gates.volumes_serial) = (Volumes::NotSeenYet, gates.volumes_serial + 1);
            self.watched = Some(watched);
        }
    }

    fn report_cut_pause(&self, ledger: &Ledger, gates: &Gates, now: Moment, news: &mut News) {
        let is_cut = !gates.deregistration_delay.is_zero() && !now.is_past(gates.pause_end());
        if is_cut && self.is_announced && ledger.remaining().next().is_some() {
            let lasted = span(gates.pause_begins.map(|began| now.since(began)).unwrap_or_default());
            let delay = span(gates.deregistration_delay);
            news.push(Progress::Info(format!(
                "the pause for load balancers ends after {lasted} of {delay}, so that a pod keeps its minimum grace"
            )));
        }
    }

    fn remove(&mut self, tier: Tier, ledger: &mut Ledger, now: Moment, news: &mut News) {
        self.begun = Some(tier);
        if tier == Tier::Node {
            ledger.settle_node_tier(&self.plan.spec, now, news);
        }
        let pods = ledger.count(tier);
        if pods > 0 && self.is_announced {
            news.push(Progress::TierBegan { tier, pods });
        }
        ledger.drive(self, now, news);
    }

    pub fn next_cut_off(&self, gates: &Gates) -> Option<Moment> {
        let schedule = &self.plan.schedule;
        match self.ahead.first()?.cut_off {
            CutOff::After(wait) => Some(self.since + wait),
            CutOff::PauseLimit => self.plan.pause_limit,
            CutOff::Deregistration if gates.deregistration_delay.is_zero() => Some(self.since),
            CutOff::Deregistration => gates.pause_end().into_iter().chain(self.plan.pause_limit).min(),
            CutOff::Of(tier, wait) => schedule.cut_off(tier).or(wait.map(|wait| self.since + wait)),
            CutOff::Report(wait) => {
                let due = self.plan.spec.deadline.map(|deadline| deadline - REPORTING_TIME);
                due.into_iter().chain(wait.map(|wait| self.since + wait)).min()
            }
        }
    }

    fn is_open(&self, gate: Gate, ledger: &Ledger, gates: &Gates, now: Moment) -> bool {
        match gate {
            Gate::Cordoned => gates.is_cordon_settled,
            Gate::HooksEnded => !gates.hooks.blocks_pods(),
            Gate::NoPods => are_gone(Tier::Node, ledger, now) && !gates.may_lag,
            Gate::Stopped(tier) => have_stopped(tier, ledger, now) && !gates.may_lag,
            Gate::Gone(tier) => are_gone(tier, ledger, now) && !gates.may_lag,
            Gate::VolumesUnmounted => {
                self.watched.is_none() || matches!(gates.volumes, Volumes::Unmounted | Volumes::Hidden)
            }
            Gate::AftermathKnown => {
                ledger.outages.are_known() && (gates.is_cordoned || !ledger.expects_replacements())
            }
        }
    }
}

pub fn have_stopped(tier: Tier, ledger: &Ledger, now: Moment) -> bool {
    let mut ahead = ledger.remaining().filter(|(_, removal)| removal.plan.tier <= tier);
    ahead.all(|(pod, removal)| pod.has_stopped() || removal.is_stuck(now))
}

fn are_gone(tier: Tier, ledger: &Ledger, now: Moment) -> bool {
    ledger.remaining().all(|(_, removal)| removal.plan.tier > tier || removal.is_stuck(now))
}

/// The volumes of the pods that still run when those up to `tier` have gone.
fn staying(tier: Tier, ledger: &Ledger, now: Moment) -> Staying {
    let mut staying = Staying::default();
    for Entry { pod, role, .. } in ledger.running() {
        if !matches!(role, Role::Drained(removal) if removal.plan.tier <= tier && !removal.is_stuck(now)) {
            staying.claims.extend(pod.volume_claims.iter().map(|claim| pod.beside(claim)));
            staying.inline += pod.inline_disks;
        }
    }
    staying
}
