//! One pod's way off the node. No reply ends it: only the watch does, or a refusal in a voluntary drain.

mod history;
mod replace;
mod replies;

use std::sync::Arc;
use std::time::Duration;

use self::history::History;
use self::replace::Replacement;
pub use self::replace::{Advice, Outlook};
use super::News;
use super::hand_over::HandOver;
use crate::clock::Moment;
use crate::cluster::RequestState;
use crate::drain::queue::{Goal, Peers};
use crate::model::{DrainMode, Method, Pod, RemovalPlan, Schedule};
use crate::plan::{LAST_RESORT, Timing};
use crate::progress::Progress;

/// How long an EvictionRequest may take to be made, and then to get a status. A running controller needs under a second.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// With no deadline, how long a hand-over may take.
const HAND_OVER_TIMEOUT: Duration = Duration::from_hours(1);
/// Under a notice with no deadline, how long after the end of its grace a pod is still waited for.
const TERMINATION_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Its tier has not begun.
    Waiting,
    /// It may be unable to run anywhere else, and is left alone while the deadline is far.
    Pinned,
    /// An EvictionRequest asks its own operator to remove it.
    HandingOver { answer_by: Moment, until: Moment },
    /// It serves on until enough replicas stay.
    Replacing { since: Moment },
    /// It is left to complete.
    Finishing,
    /// The Eviction API is asked, until the pod is deleted instead, if it ever is.
    Evicting { until: Option<Moment> },
    /// It is marked and deleted. While deletes are broken it is evicted too, which passes through other webhooks.
    Deleting { also_evicts: bool },
    /// A voluntary drain was refused, and leaves it running.
    GivenUp,
    /// A reply to this method says that it is terminating. The watch has yet to show it.
    Accepted(Method),
    /// The watch has shown it terminating, or gone.
    Terminating,
}

pub struct PodRemoval {
    pub plan: RemovalPlan,
    pub state: State,
    pub history: History,
    replacement: Replacement,
    /// `None` until its tier has begun for the first time.
    timing: Option<Timing>,
}

impl PodRemoval {
    pub fn new(plan: RemovalPlan) -> Self {
        let (history, replacement) = Default::default();
        Self { plan, state: State::Waiting, history, replacement, timing: None }
    }

    /// The writes that its state calls for, as far as the watch has not shown them.
    pub fn goals(&self, pod: &Pod, explanation: &Arc<str>) -> [Option<Goal>; 3] {
        let Some(timing) = self.timing_of_grace() else { return Default::default() };
        let overrides = self.is_under_a_closed_budget();
        let mark = || Goal::Mark { explanation: explanation.clone(), overrides };
        // A mark still counts after the delete, until the pod has stopped. An eviction sets its own.
        let late_mark =
            || (self.history.was_deleting && !pod.is_disruption_target && !pod.has_stopped()).then(mark);
        let evict = || {
            let owner = pod.controller.as_ref().map_or(&pod.id.uid, |owner| &owner.uid);
            let budget = self.plan.budget.clone().map(Peers::Budget);
            Goal::Evict(timing.into(), budget.unwrap_or_else(|| Peers::Owner(owner.clone())))
        };
        match self.state {
            State::Evicting { .. } => [(!self.eviction_is_barred()).then(evict), None, None],
            State::Deleting { also_evicts } => {
                let is_marked = pod.marked && pod.marked_as_override == overrides;
                [(!is_marked).then(mark), Some(Goal::Delete(timing.into())), also_evicts.then(evict)]
            }
            State::Accepted(Method::Delete) => [late_mark(), Some(Goal::Delete(timing.into())), None],
            State::Accepted(_) => [late_mark(), Some(evict()), None],
            State::Terminating => [late_mark(), None, None],
            _ => Default::default(),
        }
    }

    pub fn is_deleted(&self) -> bool {
        matches!(self.state, State::Accepted(_) | State::Terminating)
    }

    /// Whether the later tiers and the result have stopped waiting for it.
    pub fn is_stuck(&self, now: Moment) -> bool {
        self.state == State::GivenUp || self.stuck_at().is_some_and(|stuck| stuck <= now)
    }

    /// `None` where a cut-off ends the wait.
    fn stuck_at(&self) -> Option<Moment> {
        match self.state {
            State::Terminating if self.plan.mode == DrainMode::NoDeadline => {
                Some(self.history.grace_ends()? + TERMINATION_TIMEOUT)
            }
            State::Terminating => None,
            _ if self.timing?.cut_off().is_some() => None,
            _ => self.history.stuck_at,
        }
    }

    /// The times at which [`Self::tick`] must be called, or [`Self::is_stuck`] changes.
    pub fn timers(&self) -> [Option<Moment>; 2] {
        match self.state {
            State::HandingOver { answer_by, until } => [Some(answer_by), Some(until)],
            State::Pinned => [self.limit(Timing::stays_until), None],
            State::Replacing { since } => [Some(self.replacing_until(since)), None],
            State::Finishing => [self.fits_until(), None],
            State::Evicting { until } => [self.stuck_at(), until],
            _ => [self.stuck_at(), None],
        }
    }

    fn fits_until(&self) -> Option<Moment> {
        self.timing?.fits_until()
    }

    fn waits_until(&self) -> Option<Moment> {
        self.limit(Timing::waits_until).filter(|_| self.plan.may_override)
    }

    /// An eviction would get round the denial of its delete, so it only waits out its budget's time.
    fn eviction_is_barred(&self) -> bool {
        self.history.is_denied && self.plan.may_override
    }

    /// Its tier has begun: it takes the gentlest way that is open.
    pub fn begin(&mut self, pod: &Pod, schedule: Schedule, is_overdue: bool, now: Moment, news: &mut News) {
        let timing = Timing::new(&schedule, &self.plan, now);
        self.timing = Some(if is_overdue { timing.frozen_at(schedule.start) } else { timing });
        if let Some(objection) = self.plan.objection {
            self.state = State::GivenUp;
            self.explain(pod, objection.to_string(), news);
        } else if self.plan.may_stay_put && self.limit(Timing::stays_until).is_some_and(|until| now < until) {
            self.state = State::Pinned;
        } else {
            self.set_off(pod, now, news);
        }
    }

    /// For a pod in [`State::Pinned`]. `is_pinned` is `None` while its volumes are being read.
    pub fn stay_put(&mut self, pod: &Pod, is_pinned: Option<bool>, now: Moment, news: &mut News) {
        if is_pinned == Some(false) || now.is_past(self.limit(Timing::stays_until)) {
            self.history.reason = None;
            self.set_off(pod, now, news);
        } else if is_pinned.is_some() {
            self.explain(
                pod,
                "it can run on this node only, and stays until the deadline is near".into(),
                news,
            );
        }
    }

    fn set_off(&mut self, pod: &Pod, now: Moment, news: &mut News) {
        // Every other way would get round the denial of a delete, or has had its turn.
        let has_waited = self.history.is_denied || self.replacement.is_over;
        self.proceed(pod, if has_waited { Method::Evict } else { Method::Request }, now, news);
    }

    /// Takes the first way that is open, from `gentlest` down.
    fn proceed(&mut self, pod: &Pod, gentlest: Method, now: Moment, news: &mut News) {
        let Some(timing) = self.timing else { return };
        match timing.method(pod, &self.plan, gentlest, now) {
            Method::Request => {
                let until = timing.fits_until().unwrap_or(now + HAND_OVER_TIMEOUT);
                self.state = State::HandingOver { answer_by: now + ANSWER_TIMEOUT, until };
            }
            Method::Replace => self.state = State::Replacing { since: now },
            Method::Finish => {
                self.state = State::Finishing;
                self.explain(pod, "it is left to finish".into(), news);
            }
            Method::Wait | Method::Evict | Method::Delete => self.evict_or_delete(pod, now, news),
        }
    }

    fn evict_or_delete(&mut self, pod: &Pod, now: Moment, news: &mut News) {
        let has_no_time = now.is_past(self.waits_until());
        // With no time to wait it still gets one answer, so that an override is known.
        let needs_no_answer = has_no_time && (self.history.was_blocked || self.history.was_deleting);
        let has_nothing_to_wait_for =
            self.eviction_is_barred() && (has_no_time || self.plan.budget.is_none());
        if !self.plan.evict || needs_no_answer || has_nothing_to_wait_for {
            self.delete(pod, news);
        } else {
            // The delete that may follow must still be ahead of the next tier's.
            let latest = self.limit(Timing::cut_off).map(|cut_off| cut_off - LAST_RESORT / 2);
            let answer_by =
                latest.into_iter().filter(|latest| now < *latest).chain([now + LAST_RESORT]).min();
            let until = if has_no_time { answer_by } else { self.waits_until() };
            self.state = State::Evicting { until };
        }
    }

    fn delete(&mut self, pod: &Pod, news: &mut News) {
        // Ahead of the delete, as the process may not live to see its reply.
        if self.is_under_a_closed_budget() && !std::mem::replace(&mut self.history.is_overriding, true) {
            news.push(Progress::Overriding(pod.id.clone()));
        }
        (self.state, self.history.was_deleting) = (State::Deleting { also_evicts: false }, true);
    }

    /// Does what is due by the clock, or by the state of its EvictionRequest.
    pub fn tick(&mut self, pod: &Pod, request: &HandOver, now: Moment, news: &mut News) {
        match self.state {
            State::HandingOver { answer_by, until } => {
                let why = match (request, &self.history.failure) {
                    (HandOver::Open(RequestState::Failed(reason)), _) => {
                        format!("its EvictionRequest failed: {reason}")
                    }
                    _ if until <= now => "the hand-over did not finish in time".into(),
                    (HandOver::Open(state), _) if *state != RequestState::Unanswered => return,
                    _ if now < answer_by => return,
                    (_, Some(failure)) => format!("no EvictionRequest could be made: {failure}"),
                    (_, None) => "no controller answers its EvictionRequest".into(),
                };
                self.end_hand_over(pod, why, now, news);
            }
            State::Finishing if now.is_past(self.fits_until()) => {
                self.explain(pod, "it did not finish in time".into(), news);
                self.proceed(pod, Method::Evict, now, news);
            }
            State::Evicting { until } if now.is_past(until) => {
                if !self.is_under_a_closed_budget() {
                    news.push(Progress::MayOverride(pod.id.clone()));
                }
                self.delete(pod, news);
            }
            _ => {}
        }
    }

    fn end_hand_over(&mut self, pod: &Pod, why: String, now: Moment, news: &mut News) {
        self.history.forget_request();
        self.explain(pod, why, news);
        self.proceed(pod, Method::Replace, now, news);
    }

    /// Says why the pod is still there, unless that has been said.
    fn explain(&mut self, pod: &Pod, why: String, news: &mut News) {
        if self.history.reason.as_ref() != Some(&why) {
            self.history.reason = Some(why.clone());
            news.push(Progress::PodBlocked { pod: pod.id.clone(), why });
        }
    }

    /// A reply or the watch says that it is terminating, which `state` tells apart.
    pub fn deleted(&mut self, state: State, pod: &Pod, now: Moment, news: &mut News) {
        let was_deleted = self.is_deleted();
        self.state = state;
        if !was_deleted && self.history.deleted(pod, self.plan.grace_asked, now) {
            news.push(Progress::PodDeleted(self.report(pod)));
        }
    }
}
