//! A drain's decisions, as one pure step: events and the time go in, commands come out.
//!
//! A drain goes through its `stages` in a round, and reports a result. It then goes on following the pods,
//! and begins another round if one lands, or is still running once the deadline has passed.

#![deny(clippy::disallowed_methods)]

mod announcement;
mod delay;
mod entry;
mod hooks;
mod ledger;
mod messages;
mod removal;
mod replacements;
mod stages;
mod view;

use std::collections::VecDeque;
use std::sync::Arc;

pub use self::delay::MARK_WAIT;
use self::hooks::HookQueue;
pub use self::hooks::{HookCall, HookId, HookPoint};
use self::ledger::Ledger;
use self::messages::Context;
pub use self::messages::{Attempt, Claim, Command, Event, HeadStart, Status, Staying, Terms, Volumes, Write};
use self::stages::{Facts, REPORTING_TIME, Round};
pub use self::view::BUDGETS_WAIT;
use self::view::{Source, View};
use crate::clock::Moment;
use crate::cluster::{Change, EvictionRequest, RequestState, Written};
use crate::model::{DrainReport, DrainSpec, Method, Origin, Outcome, Pod, PodOutcome, Tier};
use crate::plan::{OVERDUE_WINDOW, Removal, Rules};
use crate::progress::Progress;

pub struct Machine {
    origin: Origin,
    spec: DrainSpec,
    view: View,
    ledger: Ledger,
    facts: Facts,
    phase: Phase,
    /// The latest result. `None` while one is due.
    reported: Option<Reported>,
    is_excluded_from_load_balancers: Option<bool>,
    cx: Context,
}

enum Phase {
    /// There is no plan yet. What the watch brings is kept for it.
    Listing {
        changes: Vec<Change<Pod>>,
        awaits_budgets: bool,
    },
    Draining(Round),
}

/// As much of a result as decides whether the next one is news.
struct Reported {
    outcome: Outcome,
    /// `None` if an earlier process reported it.
    details: Option<Details>,
    /// Whether a later round has been reported as begun.
    is_reopened: bool,
}

/// Whether there was an error, and each pod's outcome.
type Details = (bool, Vec<(crate::model::Uid, PodOutcome)>);

impl Machine {
    /// Expects a list from the cache first, unless `terms` needs current pods.
    pub fn new(origin: Origin, rules: Arc<Rules>, terms: Terms, hooks: VecDeque<HookId>, seed: u64) -> Self {
        let source = if terms.needs_current_pods() { Source::Current } else { Source::Cache };
        let Terms { spec, outcome, .. } = terms;
        Self {
            origin,
            view: View::new(source),
            facts: Facts::new(rules.deregistration_delay, HookQueue::new(hooks)),
            phase: Phase::Listing { changes: Vec::new(), awaits_budgets: rules.removal != Removal::Delete },
            ledger: Ledger::new(rules),
            reported: outcome.map(|outcome| Reported { outcome, details: None, is_reopened: false }),
            is_excluded_from_load_balancers: None,
            cx: Context {
                now: spec.start,
                is_voluntary: spec.is_manual() && spec.deadline.is_none(),
                failed_deletes: 0,
                jitter: fastrand::Rng::with_seed(seed),
                commands: Vec::new(),
            },
            spec,
        }
    }

    pub fn step(&mut self, events: impl IntoIterator<Item = Event>, now: Moment) -> Vec<Command> {
        self.cx.now = now;
        let mut is_stopped = false;
        for event in events {
            is_stopped |= matches!(event, Event::Stop);
            self.take(event);
        }
        if is_stopped {
            self.stop();
        } else {
            self.await_first_plan();
            while self.advance() {}
        }
        let report_by = self.report_by();
        self.facts.hooks.advance(&self.spec.cause, report_by, &mut self.cx);
        std::mem::take(&mut self.cx.commands)
    }

    /// When a step is due even if nothing happens.
    pub fn wakes_at(&self) -> Option<Moment> {
        let own = match &self.phase {
            Phase::Listing { .. } => [self.view.listed.map(|listed| listed + BUDGETS_WAIT), None],
            Phase::Draining(round) => [round.next_cut_off(&self.facts), round.plan.spec.deadline],
        };
        own.into_iter()
            .chain([self.report_by()])
            .chain(self.ledger.timers(&self.spec))
            .flatten()
            .filter(|time| *time > self.cx.now)
            .min()
    }

    pub fn spec(&self) -> &DrainSpec {
        &self.spec
    }

    pub fn has_result(&self) -> bool {
        self.reported.is_some() && !self.facts.hooks.holds_result()
    }

    /// Whether it has reported a round as begun since its result.
    pub fn is_reopened(&self) -> bool {
        self.reported.as_ref().is_some_and(|reported| reported.is_reopened)
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Terms(terms) => self.take_terms(terms),
            Event::Pods(change) => self.take_pods(change),
            Event::Budgets(budgets) => {
                self.ledger.set_budgets(budgets, self.cx.now);
                if let Phase::Listing { awaits_budgets, .. } = &mut self.phase {
                    *awaits_budgets = false;
                }
            }
            Event::Requests(change) => self.take_requests(change),
            Event::Replicas(set, change) => self.ledger.replacements.take(&set, change),
            Event::Volumes(volumes) => self.facts.volumes = volumes,
            Event::NodeMarked => _ = self.facts.labelled.get_or_insert(self.cx.now),
            Event::HookEnded => self.facts.hooks.ended(&mut self.cx),
            Event::Sent { uid, write } => {
                if let Some((_, removal)) = self.ledger.removal(&uid) {
                    removal.sent(write);
                }
            }
            Event::Replied { uid, attempt, write, reply } => {
                if matches!((write, &reply), (Write::Evict(_) | Write::Delete(_), Ok(Written::Accepted))) {
                    self.view.will_catch_up();
                }
                if let Some((pod, removal)) = self.ledger.removal(&uid) {
                    removal.replied(pod, attempt, write, reply, &mut self.cx);
                }
            }
            Event::Stop => {}
        }
    }

    fn take_terms(&mut self, Terms { spec, outcome, .. }: Terms) {
        let kubelet_has_joined = spec.kubelet_is_stopping && !self.spec.kubelet_is_stopping;
        self.spec = spec;
        if kubelet_has_joined && outcome != Some(Outcome::Drained) {
            let news = "the kubelet is stopping the pods too, so none waits any longer, and each keeps its own grace";
            self.cx.report(Progress::Info(news.into()));
        }
        if outcome.is_none() {
            let is_new_drain = self.reported.take().is_some();
            self.facts.hooks.set_result(None);
            if matches!(self.phase, Phase::Draining(_)) {
                let mut replacements = Vec::new();
                if is_new_drain {
                    replacements = self.ledger.forget();
                    self.view.refresh(&mut self.cx);
                }
                if self.ledger.budgets_are_stale(self.cx.now) {
                    self.cx.push(Command::ListBudgets);
                }
                self.begin_round(replacements);
            }
        }
    }

    fn take_pods(&mut self, change: Change<Pod>) {
        let may_be_catching_up = self.view.may_be_catching_up(self.cx.now);
        self.view.take(&change, &mut self.cx);
        match &mut self.phase {
            Phase::Listing { .. } if matches!(change, Change::Failed(_)) => {}
            Phase::Listing { changes, .. } => changes.push(change),
            Phase::Draining(Round { plan, .. }) => {
                self.ledger.apply(change, &self.spec, &mut self.cx);
                // If the cache lacked a whole tier, the plan has no reserve for it.
                let longest = plan.schedule.longest;
                if may_be_catching_up
                    && self.ledger.remaining().any(|(_, removal)| longest.of(removal.plan.tier).is_zero())
                {
                    self.begin_round(Vec::new());
                }
            }
        }
    }

    fn take_requests(&mut self, change: Change<EvictionRequest>) {
        let states = match change {
            Change::Listed(requests) => {
                requests.into_iter().map(|request| (request.pod_uid, request.state)).collect()
            }
            Change::Changed(request) => vec![(request.pod_uid, request.state)],
            Change::Removed(request) => {
                vec![(request.pod_uid, RequestState::Failed("it was deleted".into()))]
            }
            // The request then stays unanswered, and its pod goes another way.
            Change::Unreadable | Change::Failed(_) => return,
        };
        for (uid, state) in states {
            if let Some((_, removal)) = self.ledger.removal(&uid) {
                removal.request_changed(state);
            }
        }
    }

    /// When the first result must be out.
    fn report_by(&self) -> Option<Moment> {
        Some(self.spec.deadline? - REPORTING_TIME)
    }

    fn await_first_plan(&mut self) {
        let is_late = self.cx.has_passed(self.report_by());
        let Phase::Listing { changes, awaits_budgets } = &mut self.phase else { return };
        let Some(listed) = self.view.listed else {
            if is_late && self.reported.is_none() {
                self.conclude();
            }
            return;
        };
        if *awaits_budgets && self.cx.now < listed + BUDGETS_WAIT && !(is_late && self.reported.is_none()) {
            return;
        }
        let mut changes = std::mem::take(changes).into_iter();
        let Some(Change::Listed(pods)) = changes.next() else { return };
        self.begin_round(pods);
        if self.reported.is_none() && self.facts.deregistration_delay.is_zero() {
            let first =
                self.ledger.remaining().filter(|(_, removal)| removal.plan.tier == Tier::Regular).count();
            self.cx.push(Command::WarmUp(first));
        }
        let details = details(&self.result());
        if let Some(reported) = &mut self.reported {
            reported.details.get_or_insert(details);
        }
        for change in changes {
            self.ledger.apply(change, &self.spec, &mut self.cx);
        }
    }

    /// Returns whether it has begun another round, which must be advanced too.
    fn advance(&mut self) -> bool {
        if matches!(&self.phase, Phase::Draining(round) if round.has_begun(Tier::Node)) {
            self.ledger.settle_node_tier(&self.spec, &mut self.cx);
        }
        if self.reported.as_ref().is_some_and(|reported| reported.outcome == Outcome::Drained)
            && self.ledger.remaining().next().is_some()
        {
            self.reported = None;
            self.facts.hooks.set_result(None);
            self.cx.push(Command::Status(Status::Resumed));
            self.begin_round(Vec::new());
        }
        self.steer_load_balancers();
        let Phase::Draining(round) = &mut self.phase else { return false };
        let was_over = round.is_over();
        self.facts.may_lag = self.view.may_lag();
        round.advance(&mut self.ledger, &mut self.facts, &mut self.cx);
        let (is_over, has_expired) = (round.is_over(), self.cx.has_passed(round.plan.spec.deadline));
        let is_late = self.cx.has_passed(round.plan.spec.deadline.map(|deadline| deadline - REPORTING_TIME));
        self.steer_load_balancers();
        if stages::have_stopped(Tier::Regular, &self.ledger, self.cx.now) {
            self.view.verify(&mut self.cx);
        }
        if !is_over {
            // Where the kubelet keeps the time no stage is cut off, but the result is due all the same.
            if is_late && self.reported.is_none() {
                self.conclude();
            }
            return false;
        }
        if !was_over
            || self
                .reported
                .as_ref()
                .is_none_or(|reported| reported.outcome != self.outcome() && !self.view.may_lag())
        {
            self.conclude();
        }
        let is_overdue = has_expired && !self.spec.is_manual() && self.has_pods_to_remove();
        if is_overdue {
            self.begin_round(Vec::new());
        }
        is_overdue
    }

    fn has_pods_to_remove(&self) -> bool {
        self.ledger.remaining().any(|(_, removal)| !removal.is_deleted())
    }

    fn begin_round(&mut self, newcomers: Vec<Pod>) {
        let now = self.cx.now;
        let is_overdue = !self.spec.is_manual() && self.cx.has_passed(self.report_by());
        let mut spec = self.spec.clone();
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
            self.cx.report(Progress::Planned(plan.clone()));
        }
        self.ledger.adopt(&plan, newcomers, &mut self.cx);
        self.phase = Phase::Draining(Round::new(plan, is_overdue, is_announced, now));
    }

    /// A pod that a budget is keeping alive keeps its traffic too, unless a pause must be counted from the label.
    /// Once on, the label stays.
    fn steer_load_balancers(&mut self) {
        if !matches!(self.phase, Phase::Draining(_)) || self.is_excluded_from_load_balancers == Some(true) {
            return;
        }
        let exclude = !self.facts.deregistration_delay.is_zero()
            || !self.ledger.remaining().any(|(_, removal)| removal.is_protected());
        if self.is_excluded_from_load_balancers.replace(exclude) != Some(exclude) {
            self.cx.push(Command::ExcludeFromLoadBalancers(exclude));
        }
    }

    fn stop(&mut self) {
        for (_, removal) in self.ledger.remaining_mut() {
            removal.close(false, &mut self.cx);
        }
        self.facts.hooks.abandon();
        // A result that only waited for hooks has been reported already.
        if !self.facts.hooks.holds_result() {
            self.reported = None;
        }
        self.conclude();
    }

    fn outcome(&self) -> Outcome {
        let is_known =
            matches!(self.phase, Phase::Draining(_)) && !self.view.may_lag() && self.view.doubt().is_none();
        if is_known && self.ledger.remaining().next().is_none() {
            Outcome::Drained
        } else {
            Outcome::Incomplete
        }
    }

    fn result(&self) -> DrainReport {
        DrainReport {
            error: self.view.doubt(),
            volumes_released: match self.facts.volumes {
                Volumes::InUse => Some(false),
                Volumes::Released => Some(true),
                Volumes::NotSeenYet | Volumes::Hidden => None,
            },
            pods: self.ledger.reports(),
            ..DrainReport::new(self.origin.clone(), &self.spec, self.outcome(), self.cx.now)
        }
    }

    /// Reports the result, unless it says nothing new.
    fn conclude(&mut self) {
        let report = Arc::new(self.result());
        let details = Some(details(&report));
        if self
            .reported
            .as_ref()
            .is_some_and(|reported| reported.outcome == report.outcome && reported.details == details)
        {
            return;
        }
        self.reported = Some(Reported { outcome: report.outcome, details, is_reopened: false });
        self.cx.report(Progress::DrainEnded(report.clone()));
        self.facts.hooks.set_result(Some(report));
    }
}

fn details(report: &DrainReport) -> Details {
    let drained = report.pods.iter().filter(|pod| pod.outcome != PodOutcome::Skipped);
    (report.error.is_some(), drained.map(|pod| (pod.id.uid.clone(), pod.outcome)).collect())
}
