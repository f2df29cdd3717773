//! A drain's decisions, with no I/O and no clock. After each step it says what should become of each pod,
//! what else it needs, and whether the drain has ended.
//!
//! A drain goes through its `stages` in a round, and reports a result. It then goes on following the pods,
//! and begins another round if one lands, or is still running once the deadline has passed.

#![deny(clippy::disallowed_methods)]

mod entry;
mod hand_over;
mod hooks;
mod ledger;
mod messages;
mod outages;
mod removal;
mod replacements;
mod result;
mod stages;
mod view;

use std::sync::Arc;
use std::time::Duration;

use self::hooks::{HookLimits, HookQueue};
use self::ledger::Ledger;
pub use self::messages::{DrainInput, Need, Staying, Terms, Volumes};
pub use self::outages::Departure;
use self::outages::Outages;
use self::result::Reported;
use self::stages::{Gates, REPORTING_TIME, Round};
pub use self::view::BUDGETS_WAIT;
use self::view::View;
use super::queue::Goal;
use crate::clock::Moment;
use crate::cluster::Change;
use crate::hook::Hooks;
use crate::model::{
    DrainSpec, DrainState, HookCall, HookId, HookPoint, Method, Origin, Outcome, Pod, PodId, Tier,
};
use crate::plan::{OVERDUE_WINDOW, Removal, Rules};
use crate::progress::Progress;

/// With no deadline, how long a list of the pods, or a pod's removal, may keep failing before the drain
/// goes on without it. It outlasts the upgrade of a control plane.
const FAILURE_TIMEOUT: Duration = Duration::from_mins(10);

/// What a step has to tell the sinks.
type News = Vec<Progress>;

pub struct Machine {
    origin: Origin,
    pub spec: DrainSpec,
    view: View,
    ledger: Ledger,
    gates: Gates,
    /// `None` until the first plan.
    round: Option<Round>,
    /// The latest result. `None` while one is due.
    reported: Option<Reported>,
    state: DrainState,
    /// `None` until the first plan.
    excludes_from_load_balancers: Option<bool>,
    now: Moment,
    news: News,
}

impl Machine {
    pub fn new(origin: Origin, rules: Arc<Rules>, hooks: &Hooks, terms: Terms) -> Self {
        let may_use_cache = terms.may_use_cache();
        let Terms { spec, recorded, is_resumed } = terms;
        Self {
            origin,
            view: View::new(may_use_cache, rules.removal != Removal::Delete),
            gates: Gates::new(rules.deregistration_delay, HookQueue::new(hooks, &recorded), is_resumed),
            ledger: Ledger::new(rules, Outages::resumed(&recorded.outages)),
            round: None,
            reported: recorded.outcome.map(Reported::earlier),
            state: recorded,
            excludes_from_load_balancers: None,
            now: spec.start,
            news: Vec::new(),
            spec,
        }
    }

    pub fn step(&mut self, inputs: impl IntoIterator<Item = DrainInput>, now: Moment) -> News {
        self.now = now;
        for input in inputs {
            self.handle(input);
        }
        self.await_first_plan();
        while self.advance() || self.conclude_if_late() || self.advance_hooks() {}
        self.ledger.settle_requests();
        let outcome = self.reported.as_ref().map(|reported| reported.outcome);
        self.state.outcome = outcome.filter(|_| self.gates.hooks.have_ended());
        self.state.outages = self.ledger.outages.for_record();
        if self.round.is_some() {
            self.state.replacements = self.ledger.kept_replacements();
        }
        std::mem::take(&mut self.news)
    }

    /// The one place that says whether the drain has ended. Its outcome waits for the hooks, as it lets the machine go.
    pub fn state(&self) -> &DrainState {
        &self.state
    }

    /// What should become of the pods.
    pub fn goals(&self) -> Vec<(&PodId, Goal)> {
        self.ledger.goals(&self.spec.explain(&self.origin.node).into(), self.spec.is_manual())
    }

    /// Whether only the first lists and the cordon stand between it and its first goals.
    pub fn is_preparing(&self) -> bool {
        self.reported.is_none() && self.round.as_ref().map_or(!self.view.has_failed(), Round::awaits_cordon)
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        let about_to_remove = match &self.round {
            None => self.view.listed_pods(),
            Some(round) => (!round.has_begun(Tier::Regular)).then(|| self.ledger.count(Tier::Regular)),
        };
        let needs = [
            self.spec.may_come_back.then_some(Need::KeptPods),
            self.excludes_from_load_balancers.map(|exclude| Need::Cordon { exclude }),
            about_to_remove.filter(|_| self.gates.deregistration_delay.is_zero()).map(Need::Connections),
            self.round.as_ref().and_then(|round| round.volumes_need(&self.gates)),
            self.gates.hooks.running().map(Need::Hook),
        ];
        self.view.needs().chain(needs.into_iter().flatten()).chain(self.ledger.needs())
    }

    /// The next time at which [`Self::step`] must be called.
    pub fn wakes_at(&self) -> Option<Moment> {
        let own = match &self.round {
            None => [self.view.plans_at(&self.spec), None],
            Some(round) => [round.next_cut_off(&self.gates), round.plan.spec.deadline],
        };
        let timers = own.into_iter().chain([
            self.result_due(),
            self.gates.hooks.stops_at,
            self.gates.detaching_begins,
        ]);
        timers.chain(self.ledger.timers(&self.spec)).flatten().filter(|time| *time > self.now).min()
    }

    pub fn hook_call(&self, id: HookId) -> HookCall {
        let reported = self.reported.as_ref().filter(|_| id.point == HookPoint::AfterDrain);
        HookCall { id, cause: self.spec.cause.clone(), result: reported.and_then(|last| last.report.clone()) }
    }

    /// Whether a pod that is still there may have been marked early, or taken out of its ReplicaSet.
    pub fn may_have_detached(&self) -> bool {
        self.ledger.running().any(|entry| {
            let may_be_replaced = entry.removal().is_some_and(|removal| removal.plan.may_replace());
            entry.pod.is_active() && (may_be_replaced || entry.pod.saved_hash().is_some())
        })
    }

    /// Whether it has not ended, or has reported another round as begun since.
    pub fn is_busy(&self) -> bool {
        self.state.outcome.is_none() || self.reported.as_ref().is_some_and(|reported| reported.is_reopened)
    }

    fn handle(&mut self, input: DrainInput) {
        let now = self.now;
        match input {
            DrainInput::Terms(terms) => self.set_terms(terms),
            DrainInput::Pods(change) => self.apply(change),
            DrainInput::Budgets(budgets) => {
                self.view.awaits_budgets = false;
                if self.ledger.replace_budgets(budgets, now) && self.round.is_some() {
                    self.begin_round(Vec::new());
                }
            }
            DrainInput::KeptPods(kept) => {
                self.view.awaits_webhooks = false;
                if std::mem::replace(&mut self.spec.kept, kept) != self.spec.kept && self.round.is_some() {
                    self.begin_round(Vec::new());
                }
            }
            DrainInput::Cordoned(is_cordoned) => self.gates.cordoned(is_cordoned, now),
            DrainInput::FollowedUp(departure, answer) => {
                self.ledger.outages.take_answer(departure, answer, &mut self.news);
            }
            DrainInput::Requests(change) => self.ledger.apply_requests(change, self.spec.is_manual()),
            DrainInput::Found(found) => self.ledger.replacements.workloads.insert(found),
            DrainInput::Volumes(volumes) => self.gates.volumes = volumes,
            DrainInput::HookEnded => self.state.finished_hooks.extend(self.gates.hooks.end()),
            DrainInput::Write(feedback) => {
                self.view.observe_write(&feedback);
                self.ledger.handle_write(feedback, now, &mut self.news);
            }
        }
    }

    fn set_terms(&mut self, Terms { mut spec, recorded, .. }: Terms) {
        let kubelet_has_joined = spec.kubelet_is_stopping && !self.spec.kubelet_is_stopping;
        if kubelet_has_joined && recorded.outcome != Some(Outcome::Drained) {
            let news = "the kubelet is stopping the pods too, so none waits any longer";
            self.news.push(Progress::Info(news.into()));
        }
        if spec.may_come_back {
            spec.kept = std::mem::take(&mut self.spec.kept);
        }
        self.spec = spec;
        if recorded.outcome.is_some() {
            return;
        }
        let is_new_drain = self.reported.take().is_some();
        (self.state.replacements, self.state.outages_error) = (recorded.replacements, None);
        if self.round.is_some() {
            let mut replacements = Vec::new();
            if is_new_drain {
                replacements = self.ledger.forget();
                self.view.refresh();
            }
            if self.ledger.budgets_are_stale(self.now) {
                self.view.list_budgets_again();
            }
            self.begin_round(replacements);
        }
    }

    fn apply(&mut self, change: Change<Pod>) {
        let may_be_catching_up = self.view.may_be_catching_up(self.now);
        self.view.observe(&change, self.now, &mut self.news);
        if matches!(change, Change::Failed(_)) {
            return;
        }
        let Some(Round { plan, .. }) = &self.round else { return self.view.changes.push(change) };
        self.ledger.apply(change, &self.spec, self.now, &mut self.news);
        // If the cache lacked a whole tier, the plan has no reserve for it.
        let longest = plan.schedule.longest;
        if may_be_catching_up
            && self.ledger.remaining().any(|(_, removal)| longest.of(removal.plan.tier).is_zero())
        {
            self.begin_round(Vec::new());
        }
    }

    /// When the first result must be out.
    fn report_by(&self) -> Option<Moment> {
        Some(self.spec.deadline? - REPORTING_TIME)
    }

    /// When the drain reports a result, however far it has got.
    fn result_due(&self) -> Option<Moment> {
        let deadline = self.round.as_ref().map_or(self.spec.deadline, |round| round.plan.spec.deadline);
        deadline
            .map(|deadline| deadline - REPORTING_TIME)
            .or(self.view.blind_since.map(|since| since + FAILURE_TIMEOUT))
    }

    fn await_first_plan(&mut self) {
        let is_late = self.reported.is_none() && self.now.is_past(self.report_by());
        if self.round.is_some() || !(is_late || self.now.is_past(self.view.plans_at(&self.spec))) {
            return;
        }
        let mut changes = std::mem::take(&mut self.view.changes).into_iter();
        let Some(Change::Listed(mut pods)) = changes.next() else { return };
        for pod in pods.extract_if(.., |pod| self.state.replacements.contains(&pod.id.uid)) {
            self.ledger.keep_replacement(pod);
        }
        self.gates.cordon_is_due(self.now);
        self.begin_round(pods);
        for change in changes {
            self.ledger.apply(change, &self.spec, self.now, &mut self.news);
        }
    }

    /// Returns whether it has begun another round, which must be advanced too.
    fn advance(&mut self) -> bool {
        let now = self.now;
        if self.round.as_ref().is_some_and(|round| round.has_begun(Tier::Node)) {
            self.ledger.settle_node_tier(&self.spec, now, &mut self.news);
        }
        let has_pods = self.ledger.remaining().next().is_some();
        if self.reported.take_if(|reported| reported.outcome == Outcome::Drained && has_pods).is_some() {
            self.begin_round(Vec::new());
        }
        self.steer_load_balancers();
        let Some(round) = &mut self.round else { return false };
        let was_over = round.is_over();
        self.gates.may_lag = self.view.may_lag();
        round.advance(&mut self.ledger, &mut self.gates, now, &mut self.news);
        let (is_over, has_expired) = (round.is_over(), now.is_past(round.plan.spec.deadline));
        self.steer_load_balancers();
        if stages::have_stopped(Tier::Regular, &self.ledger, now) {
            self.view.verify();
        }
        if !is_over {
            return false;
        }
        let is_outdated = |reported: &Reported| {
            (reported.outcome != self.outcome() && !self.view.may_lag())
                || reported.lacks_one_of(self.ledger.outages.found.len())
        };
        if !was_over || self.reported.as_ref().is_none_or(is_outdated) {
            self.conclude();
        }
        let has_pods_to_remove = self.ledger.remaining().any(|(_, removal)| !removal.is_deleted());
        let is_overdue = has_expired && !self.spec.is_manual() && has_pods_to_remove;
        if is_overdue {
            self.begin_round(Vec::new());
        }
        is_overdue
    }

    fn begin_round(&mut self, newcomers: Vec<Pod>) {
        let (now, mut spec) = (self.now, self.spec.clone());
        let is_overdue = !spec.is_manual() && now.is_past(self.report_by());
        if is_overdue {
            (spec.start, spec.deadline, spec.held_until) = (now, Some(now + OVERDUE_WINDOW), None);
        }
        let plan = Arc::new(self.ledger.plan(&newcomers, &spec, now));
        // Rounds follow one another for as long as a pod cannot be removed. Only the first is news.
        let is_announced = self.reported.as_mut().is_none_or(|reported| {
            let has_work = plan.steps.iter().any(|step| step.method != Method::Wait);
            reported.outcome == Outcome::Incomplete
                && has_work
                && !std::mem::replace(&mut reported.is_reopened, true)
        });
        if is_announced {
            self.news.push(Progress::Planned(plan.clone()));
        }
        self.ledger.adopt(&plan, newcomers, now, &mut self.news);
        self.round = Some(Round::new(plan, is_overdue, is_announced, now));
    }

    /// A pod that a budget is keeping alive keeps its traffic too, unless a pause must be counted from the label.
    /// Once on, the label stays.
    fn steer_load_balancers(&mut self) {
        if self.round.is_some() && self.excludes_from_load_balancers != Some(true) {
            let is_protected = self.ledger.remaining().any(|(_, removal)| removal.is_protected());
            self.excludes_from_load_balancers =
                Some(!is_protected || !self.gates.deregistration_delay.is_zero());
        }
    }

    /// For where no stage is cut off, as when the kubelet keeps the time or the pods cannot be listed.
    fn conclude_if_late(&mut self) -> bool {
        self.view.tick(self.now);
        let is_late = self.reported.is_none() && self.now.is_past(self.result_due());
        if is_late {
            self.conclude();
        }
        is_late
    }

    /// Returns whether it has stopped one, which may open a gate.
    fn advance_hooks(&mut self) -> bool {
        let pause_limit = self.round.as_ref().and_then(|round| round.plan.pause_limit);
        let limits =
            HookLimits { pause_limit, report_by: self.report_by(), has_result: self.reported.is_some() };
        let stopped = self.gates.hooks.advance(limits, self.now, &mut self.news);
        self.state.finished_hooks.extend(stopped);
        stopped.is_some()
    }
}
