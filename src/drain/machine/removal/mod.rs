//! One pod's way off the node. No reply ends it: only the watch does, or a refusal in a voluntary drain.

mod history;
mod mark;
mod replace;
mod replies;

use std::time::Duration;

use self::history::History;
use self::mark::Mark;
use super::delay::{Delay, MARK_WAIT};
use super::messages::{Attempt, Command, Context, HeadStart};
use crate::clock::Moment;
use crate::cluster::{EvictionRequest, Lane, RequestState};
use crate::model::{Method, Pod, PodId, RemovalPlan, Schedule};
use crate::plan::{LAST_RESORT, Timing};
use crate::progress::Progress;

/// How long an EvictionRequest may go without a status. A controller that is running writes one within a second.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A slow mark may take an eighth of the time that its pod's tier has left.
const SLOW_MARK_DIVISOR: u32 = 8;
/// What it may take where there is no deadline.
const SLOW_MARK_WAIT: Duration = Duration::from_secs(10);
/// With no deadline, how long a pod that is refused holds up later tiers. It outlasts an API server's restart.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Its tier has not begun.
    Waiting,
    /// An EvictionRequest asks its own operator to remove it.
    HandingOver { answer_by: Moment },
    /// It serves on, released from its ReplicaSet. `release_at` is `None` while that write is on its way.
    Replacing { until: Moment, release_at: Option<Moment> },
    /// It is left to complete.
    Finishing,
    /// The Eviction API is asked, until the pod is deleted instead, if it ever is.
    Evicting { until: Option<Moment>, is_poller: bool },
    /// It is marked and deleted.
    Deleting { head_start: HeadStart },
    /// A voluntary drain was refused, and leaves it running.
    GivenUp,
    /// A reply says that it is terminating. The watch has yet to show it.
    Accepted { confirm_by: Moment },
    /// The watch has shown it terminating, or gone.
    Terminating,
}

pub struct PodRemoval {
    id: PodId,
    pub plan: RemovalPlan,
    pub state: State,
    pub history: History,
    /// `None` until its tier has begun for the first time.
    timing: Option<Timing>,
    mark: Mark,
    /// Its EvictionRequest, unless it has none or that has been retracted.
    request: Option<RequestState>,
    attempts: u32,
    /// How many attempts in a row have not been accepted.
    setbacks: u32,
}

impl PodRemoval {
    pub fn new(id: PodId, plan: RemovalPlan) -> Self {
        Self {
            id,
            plan,
            state: State::Waiting,
            history: History::default(),
            timing: None,
            mark: Mark::Unneeded,
            request: None,
            attempts: 0,
            setbacks: 0,
        }
    }

    pub fn is_deleted(&self) -> bool {
        matches!(self.state, State::Accepted { .. } | State::Terminating)
    }

    /// Whether waiting for it would be in vain. A deadline ends every wait by itself.
    pub fn is_stuck(&self, now: Moment) -> bool {
        self.state == State::GivenUp || self.stuck_at().is_some_and(|stuck| stuck <= now)
    }

    fn stuck_at(&self) -> Option<Moment> {
        let is_endless = self.timing?.cut_off().is_none() && !self.is_deleted();
        Some(self.history.refused_since.filter(|_| is_endless)? + REFUSAL_TIMEOUT)
    }

    /// When [`Self::tick`] or [`Self::is_stuck`] has news even if nothing happens.
    pub fn timers(&self) -> [Option<Moment>; 2] {
        match self.state {
            State::HandingOver { answer_by } => [Some(answer_by), self.fits_until()],
            State::Replacing { until, release_at } => [Some(until), release_at],
            State::Finishing => [self.fits_until(), None],
            State::Evicting { until, .. } => [self.stuck_at(), until],
            State::Deleting { .. } => [self.stuck_at(), None],
            State::Accepted { confirm_by } => [Some(confirm_by), None],
            State::Waiting | State::GivenUp | State::Terminating => [None, None],
        }
    }

    fn fits_until(&self) -> Option<Moment> {
        self.timing?.fits_until()
    }

    fn waits_until(&self) -> Option<Moment> {
        self.timing?.waits_until().filter(|_| self.plan.may_override)
    }

    /// Makes it wait for its tier again, under new terms. A request in flight may still take effect.
    pub fn replan(&mut self, plan: RemovalPlan, cx: &mut Context) {
        (self.plan, self.state) = (plan, State::Waiting);
        self.cancel(cx);
    }

    /// Its tier has begun: it takes the gentlest way that is open.
    pub fn begin(&mut self, pod: &Pod, schedule: Schedule, is_overdue: bool, cx: &mut Context) {
        let timing = Timing::new(&schedule, &self.plan, cx.now);
        self.timing = Some(if is_overdue { timing.frozen_at(schedule.start) } else { timing });
        if let Some(objection) = self.plan.objection {
            self.state = State::GivenUp;
            self.hold(objection.to_string(), cx);
        } else {
            // Every other way would get round the denial of a delete, or has had its turn.
            let has_waited = self.history.is_denied || self.history.was_replaced;
            self.proceed(pod, if has_waited { Method::Evict } else { Method::Request }, cx);
        }
    }

    /// Takes the first way that is open, from `gentlest` down.
    fn proceed(&mut self, pod: &Pod, gentlest: Method, cx: &mut Context) {
        let Some(timing) = self.timing else { return };
        let method = timing.method(pod, &self.plan, gentlest, cx.now);
        if method != Method::Request {
            self.retract(RequestState::InProgress, cx);
        }
        match method {
            Method::Request => {
                self.state = State::HandingOver { answer_by: cx.now + ANSWER_TIMEOUT };
                self.request.get_or_insert(RequestState::Unanswered);
                self.attempt(Method::Request, Delay::None, cx);
            }
            Method::Replace => self.replace(cx),
            Method::Finish => {
                self.state = State::Finishing;
                self.hold("it is left to finish".into(), cx);
            }
            Method::Wait | Method::Evict | Method::Delete => self.evict_or_delete(cx),
        }
    }

    fn evict_or_delete(&mut self, cx: &mut Context) {
        // An eviction would get round the denial of a delete. Such a pod only waits out its budget's time.
        let is_denied = self.history.is_denied && self.plan.may_override;
        let has_no_wait = self.plan.budget.is_none() || cx.has_passed(self.waits_until());
        if !self.plan.evict || (is_denied && has_no_wait) {
            return self.delete(cx);
        }
        // With no time to wait it still gets one answer, so that an override is known.
        let until =
            self.waits_until().map(|until| if until <= cx.now { cx.now + LAST_RESORT } else { until });
        self.state = State::Evicting { until, is_poller: false };
        if !is_denied {
            self.attempt(Method::Evict, Delay::None, cx);
        }
    }

    /// Of the pods that one budget holds, only one, its poller, asks often. When that has gone, the next asks at once.
    pub fn become_poller(&mut self, cx: &mut Context) {
        if let State::Evicting { is_poller, .. } = &mut self.state
            && !std::mem::replace(is_poller, true)
            && self.history.is_waiting_for_its_budget()
        {
            self.attempt(Method::Evict, Delay::None, cx);
        }
    }

    fn delete(&mut self, cx: &mut Context) {
        // Ahead of the delete, as the process may not live to see its reply.
        if self.is_under_a_closed_budget() && !std::mem::replace(&mut self.history.is_overriding, true) {
            cx.report(Progress::Overriding(self.id.clone()));
        }
        let cut_off = self.timing.and_then(|timing| timing.cut_off());
        let share = cut_off.map_or(SLOW_MARK_WAIT, |cut_off| cut_off.since(cx.now) / SLOW_MARK_DIVISOR);
        let head_start = HeadStart { if_failing: cx.now + MARK_WAIT, if_slow: cx.now + share };
        self.state = State::Deleting { head_start };
        self.attempt(Method::Delete, Delay::None, cx);
    }

    /// Does what is due by the clock, or by the state of its EvictionRequest.
    pub fn tick(&mut self, pod: &Pod, cx: &mut Context) {
        match self.state {
            State::HandingOver { answer_by } => {
                let why = match &self.request {
                    Some(RequestState::Failed(reason)) => format!("its EvictionRequest failed: {reason}"),
                    Some(RequestState::Unanswered) if answer_by <= cx.now => match &self.history.failure {
                        Some(failure) => format!("no EvictionRequest could be made: {failure}"),
                        None => "no controller answers its EvictionRequest".into(),
                    },
                    _ if cx.has_passed(self.fits_until()) => "the hand-over did not finish in time".into(),
                    _ => return,
                };
                self.end_hand_over(pod, why, cx);
            }
            State::Finishing if cx.has_passed(self.fits_until()) => {
                self.hold("it did not finish in time".into(), cx);
                self.proceed(pod, Method::Evict, cx);
            }
            State::Evicting { until, .. } if cx.has_passed(until) => {
                if !self.is_under_a_closed_budget() {
                    cx.report(Progress::MayOverride(self.id.clone()));
                }
                self.delete(cx);
            }
            State::Accepted { confirm_by } if confirm_by <= cx.now => self.state = State::Waiting,
            _ => {}
        }
    }

    fn end_hand_over(&mut self, pod: &Pod, why: String, cx: &mut Context) {
        self.history.forget_request();
        self.hold(why, cx);
        self.cancel(cx);
        self.proceed(pod, Method::Replace, cx);
    }

    pub fn request_changed(&mut self, state: RequestState) {
        if let Some(request) = &mut self.request {
            *request = state;
        }
    }

    fn hold(&mut self, why: String, cx: &mut Context) {
        if self.history.reason.as_ref() != Some(&why) {
            self.history.reason = Some(why.clone());
            cx.report(Progress::PodHeld { pod: self.id.clone(), why });
        }
    }

    /// The watch shows it terminating, or gone.
    pub fn terminating(&mut self, pod: &Pod, cx: &mut Context) {
        let was_deleted = self.is_deleted();
        self.state = State::Terminating;
        if !was_deleted {
            self.deleted(pod, cx);
        }
    }

    fn deleted(&mut self, pod: &Pod, cx: &mut Context) {
        self.cancel(cx);
        self.setbacks = 0;
        self.mark_again(pod, Delay::Budget, cx);
        if self.history.deleted(pod, self.plan.grace_asked, cx.now) {
            cx.report(Progress::PodDeleted(self.report(pod)));
        }
    }

    /// There is nothing more to send for it.
    pub fn close(&mut self, has_stopped: bool, cx: &mut Context) {
        self.cancel(cx);
        self.retract(if has_stopped { RequestState::Evicted } else { RequestState::InProgress }, cx);
    }

    fn retract(&mut self, state: RequestState, cx: &mut Context) {
        if self.request.take().is_some() {
            let mut request = EvictionRequest::of(&self.id);
            request.state = state;
            cx.push(Command::Retract(request));
        }
    }

    fn cancel(&mut self, cx: &mut Context) {
        if self.attempts > 0 {
            self.attempts += 1;
            cx.push(Command::Cancel(self.id.uid.clone()));
        }
    }

    fn attempt(&mut self, method: Method, delay: Delay, cx: &mut Context) {
        let Some(timing) = self.timing else { return };
        self.attempts += 1;
        self.setbacks = if delay == Delay::None { 0 } else { self.setbacks.saturating_add(1) };
        let mut wait = delay.duration(self.setbacks, &mut cx.jitter);
        if let (Method::Wait, Mark::Failed { retry_at }) = (method, self.mark) {
            wait = wait.max(retry_at.since(cx.now));
        }
        let (lane, mark) = match (method, self.state, &self.plan.budget) {
            (Method::Wait, ..) => (Lane::Background, None),
            (Method::Evict, _, Some(budget)) => (Lane::Budget(budget.clone()), None),
            (Method::Delete, State::Deleting { head_start }, _) => {
                (Lane::Removals, self.needs_mark(cx.now + wait).then_some(head_start))
            }
            _ => (Lane::Removals, None),
        };
        let attempt = Attempt {
            pod: self.id.clone(),
            serial: self.attempts,
            delay: wait,
            lane,
            is_retry: matches!(delay, Delay::Failure(_)),
            mark,
            overrides: self.is_under_a_closed_budget(),
            method,
            replica_set: self.plan.replace.clone(),
            timing,
        };
        cx.push(Command::Attempt(Box::new(attempt)));
    }
}
