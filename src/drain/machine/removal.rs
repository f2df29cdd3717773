//! One pod's way off the node. No reply ends it: only the watch does, or a refusal in a voluntary drain.

use std::time::Duration;

use super::history::History;
use super::messages::{Attempt, Command, Context, HeadStart, Timing, Write};
use super::pace::{Delay, MARK_WAIT};
use crate::clock::Moment;
use crate::cluster::{ApiError, EvictionRequest, Lane, RequestState, Written};
use crate::model::{Method, Pod, PodId, RemovalPlan, Schedule};
use crate::progress::Progress;

/// How long an EvictionRequest may go without a status. A controller that is running writes one within a second.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long deletes may stay unanswered, after the first is presumed lost, before an eviction is tried too.
/// That is at the second, some 4 s in: a slow webhook gets to say no until then.
const HANG_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the watch may take to show a removal that was accepted. It outlasts a stalled watch.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a mark is relied on. The control plane erases that of a pod that is not deleted after two minutes.
const MARK_LIFETIME: Duration = Duration::from_secs(90);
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
    /// The Eviction API is asked, for as long as there is time.
    Evicting,
    /// It is marked and deleted.
    Deleting { head_start: HeadStart },
    /// A voluntary drain was refused, and leaves it running.
    GivenUp,
    /// A reply says that it is terminating. The watch has yet to show it.
    Accepted { confirm_by: Moment },
    /// The watch has shown it terminating, or gone.
    Terminating,
}

/// The pod's `DisruptionTarget` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mark {
    /// None has been sent. An eviction sets its own.
    Unneeded,
    InFlight,
    Failed,
    Set(Moment),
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
        let is_endless = self.timing?.schedule.cut_offs.is_none() && !self.is_deleted();
        Some(self.history.refused_since.filter(|_| is_endless)? + REFUSAL_TIMEOUT)
    }

    /// When [`Self::tick`] or [`Self::is_stuck`] has news even if nothing happens.
    pub fn timers(&self) -> [Option<Moment>; 2] {
        let gentle_until = || self.timing?.gentle_until();
        match self.state {
            State::HandingOver { answer_by } => [Some(answer_by), gentle_until()],
            State::Evicting => [self.stuck_at(), gentle_until()],
            State::Deleting { .. } => [self.stuck_at(), None],
            State::Accepted { confirm_by } => [Some(confirm_by), None],
            State::Waiting | State::GivenUp | State::Terminating => [None, None],
        }
    }

    /// Makes it wait for its tier again, under new terms. A request in flight may still take effect.
    pub fn replan(&mut self, plan: RemovalPlan, cx: &mut Context) {
        (self.plan, self.state) = (plan, State::Waiting);
        self.cancel(cx);
    }

    /// Its tier has begun: it takes the gentlest way that is open.
    pub fn begin(&mut self, schedule: Schedule, is_overdue: bool, cx: &mut Context) {
        self.timing =
            Some(Timing { schedule, tier: self.plan.tier, grace_asked: self.plan.grace_asked, is_overdue });
        if let Some(objection) = self.plan.objection {
            self.state = State::GivenUp;
            self.hold(objection.to_string(), cx);
        } else if self.plan.method(&schedule, cx.now) == Method::Request && !self.history.is_denied {
            self.state = State::HandingOver { answer_by: cx.now + ANSWER_TIMEOUT };
            self.request.get_or_insert(RequestState::Unanswered);
            self.attempt(Method::Request, Delay::None, cx);
        } else {
            self.evict_or_delete(cx);
        }
    }

    fn evict_or_delete(&mut self, cx: &mut Context) {
        self.retract(RequestState::InProgress, cx);
        let is_late = cx.has_passed(self.timing.and_then(|timing| timing.gentle_until()));
        // An eviction would get round the denial of a delete. Such a pod only waits out its budget's time.
        let is_denied = self.history.is_denied && self.plan.may_override;
        if !self.plan.evict
            || (is_late && self.plan.may_override)
            || (is_denied && self.plan.budget.is_none())
        {
            return self.delete(cx);
        }
        self.state = State::Evicting;
        if !is_denied {
            self.attempt(Method::Evict, Delay::None, cx);
        }
    }

    fn delete(&mut self, cx: &mut Context) {
        let cut_off = self.timing.and_then(|timing| timing.schedule.cut_off(timing.tier));
        let share = cut_off.map_or(SLOW_MARK_WAIT, |cut_off| cut_off.since(cx.now) / SLOW_MARK_DIVISOR);
        let head_start = HeadStart { if_failing: cx.now + MARK_WAIT, if_slow: cx.now + share };
        self.state = State::Deleting { head_start };
        self.attempt(Method::Delete, Delay::None, cx);
    }

    /// Does what is due by the clock, or by the state of its EvictionRequest.
    pub fn tick(&mut self, cx: &mut Context) {
        let is_late = |removal: &Self| cx.has_passed(removal.timing.and_then(|timing| timing.gentle_until()));
        match self.state {
            State::HandingOver { answer_by } => {
                let why = match &self.request {
                    Some(RequestState::Failed(reason)) => format!("its EvictionRequest failed: {reason}"),
                    Some(RequestState::Unanswered) if answer_by <= cx.now => match &self.history.failure {
                        Some(failure) => format!("no EvictionRequest could be made: {failure}"),
                        None => "no controller answers its EvictionRequest".into(),
                    },
                    _ if is_late(self) => "the hand-over did not finish in time".into(),
                    _ => return,
                };
                self.end_hand_over(why, cx);
            }
            State::Evicting if self.plan.may_override && is_late(self) => self.delete(cx),
            State::Accepted { confirm_by } if confirm_by <= cx.now => self.state = State::Waiting,
            _ => {}
        }
    }

    fn end_hand_over(&mut self, why: String, cx: &mut Context) {
        self.history.forget_request();
        self.hold(why, cx);
        self.evict_or_delete(cx);
    }

    pub fn request_changed(&mut self, state: RequestState) {
        if let Some(request) = &mut self.request {
            *request = state;
        }
    }

    pub fn sent(&mut self, write: Write) {
        match write {
            Write::Mark => self.mark = Mark::InFlight,
            write => self.history.sent(write),
        }
    }

    pub fn replied(
        &mut self,
        pod: &Pod,
        attempt: u32,
        write: Write,
        reply: Result<Written, ApiError>,
        cx: &mut Context,
    ) {
        if write == Write::Mark {
            return self.mark_replied(pod, reply, cx);
        }
        let is_accepted = matches!(reply, Ok(Written::Accepted)) && write != Write::Request;
        // A denial holds, however late it comes.
        let is_denied = matches!(write, Write::Delete(_)) && reply.as_ref().is_err_and(ApiError::is_denial);
        self.history.is_denied |= is_denied;
        self.history.was_blocked |=
            matches!(write, Write::Evict(_)) && reply.as_ref().is_err_and(ApiError::is_denial);
        if is_accepted && matches!(write, Write::Delete(_)) {
            cx.failed_deletes = 0;
        }
        if is_accepted && !self.is_deleted() {
            self.state = State::Accepted { confirm_by: cx.now + CONFIRM_TIMEOUT };
            self.history.sent(write);
            self.deleted(pod, cx);
        } else if attempt == self.attempts || (is_denied && matches!(self.state, State::Deleting { .. })) {
            self.history.replied(write, &reply);
            match self.state {
                State::HandingOver { .. } => self.request_replied(reply, cx),
                State::Evicting => self.eviction_replied(reply, cx),
                State::Deleting { .. } => self.deletion_replied(write, reply, cx),
                State::Waiting | State::GivenUp | State::Accepted { .. } | State::Terminating => {}
            }
        }
    }

    fn request_replied(&mut self, reply: Result<Written, ApiError>, cx: &mut Context) {
        match reply {
            Ok(_) => cx.push(Command::WatchRequests),
            Err(error) if error.is_transient() => self.attempt(Method::Request, Delay::after(&error), cx),
            Err(error) => {
                self.request = None;
                self.end_hand_over(format!("no EvictionRequest could be made: {error}"), cx);
            }
        }
    }

    fn eviction_replied(&mut self, reply: Result<Written, ApiError>, cx: &mut Context) {
        let delay = match reply {
            Ok(Written::Accepted | Written::Absent) => Delay::Refusal,
            Ok(Written::NamespaceTerminating) if self.plan.may_override => return self.delete(cx),
            Ok(Written::NamespaceTerminating) => {
                self.hold("its namespace is being deleted".into(), cx);
                Delay::Budget
            }
            Ok(Written::Blocked(reply)) => {
                let by_name = self
                    .plan
                    .exhausted_budget
                    .as_ref()
                    .map(|budget| format!("disruption budget {budget} allows no eviction"));
                self.history.was_blocked = true;
                self.hold(by_name.filter(|_| !reply.is_denial()).unwrap_or_else(|| reply.to_string()), cx);
                Delay::Budget
            }
            Ok(Written::SeveralBudgets) => {
                self.history.was_blocked = true;
                return self.refused(
                    Method::Evict,
                    "several disruption budgets select it".into(),
                    Delay::Misconfiguration,
                    cx,
                );
            }
            Err(error) if error.is_transient() => Delay::after(&error),
            Err(error) => {
                return self.refused(
                    Method::Evict,
                    format!("its eviction was refused: {error}"),
                    Delay::Refusal,
                    cx,
                );
            }
        };
        self.attempt(Method::Evict, delay, cx);
    }

    /// Deletes that fail or hang alternate with evictions, which pass through other webhooks.
    fn deletion_replied(&mut self, write: Write, reply: Result<Written, ApiError>, cx: &mut Context) {
        match (write, reply) {
            (Write::Delete(_), Err(error)) if error.is_transient() => {
                let may_evict = self.deletes_are_broken(&error, cx) && !self.history.is_denied;
                self.attempt(
                    if may_evict { Method::Evict } else { Method::Delete },
                    Delay::after(&error),
                    cx,
                );
            }
            (Write::Delete(_), Err(error)) => {
                self.refused(
                    Method::Delete,
                    format!("its deletion was refused: {error}"),
                    Delay::Refusal,
                    cx,
                );
            }
            (_, Err(error)) if error.is_denial() => {
                self.hold(format!("its eviction was refused: {error}"), cx);
                self.attempt(Method::Delete, Delay::Refusal, cx);
            }
            (_, Ok(Written::Absent)) => self.attempt(Method::Delete, Delay::Refusal, cx),
            (_, Err(error)) => self.attempt(Method::Delete, Delay::after(&error), cx),
            (_, Ok(reply)) => {
                self.history.was_blocked |= matches!(reply, Written::Blocked(_) | Written::SeveralBudgets);
                self.attempt(Method::Delete, Delay::Failure(Duration::ZERO), cx);
            }
        }
    }

    /// One failure is a hiccup. But once a broken webhook is evident, no pod need find that out for itself.
    fn deletes_are_broken(&mut self, error: &ApiError, cx: &mut Context) -> bool {
        let is_unanswered = error.code().is_none();
        let hangs =
            is_unanswered && *self.history.unanswered_since.get_or_insert(cx.now) + HANG_TIMEOUT <= cx.now;
        if hangs || error.is_server_error() {
            cx.failed_deletes = cx.failed_deletes.saturating_add(1);
        }
        hangs || ((is_unanswered || error.is_server_error()) && cx.failed_deletes > 1)
    }

    fn refused(&mut self, method: Method, why: String, delay: Delay, cx: &mut Context) {
        self.hold(why, cx);
        self.history.refused_since.get_or_insert(cx.now);
        if cx.is_voluntary {
            self.state = State::GivenUp;
            self.cancel(cx);
        } else {
            self.attempt(method, delay, cx);
        }
    }

    fn hold(&mut self, why: String, cx: &mut Context) {
        if self.history.reason.as_ref() != Some(&why) {
            self.history.reason = Some(why.clone());
            cx.report(Progress::PodHeld { pod: self.id.clone(), why });
        }
    }

    fn mark_replied(&mut self, pod: &Pod, reply: Result<Written, ApiError>, cx: &mut Context) {
        let delay = match reply {
            Ok(Written::Accepted) => return self.mark = Mark::Set(cx.now),
            _ if matches!(self.mark, Mark::Set(_)) => return,
            Err(error) if error.is_transient() => Delay::Budget,
            Ok(_) => Delay::Refusal,
            Err(error) => {
                if !std::mem::replace(&mut self.history.mark_was_refused, true) {
                    cx.report(Progress::Warning(format!(
                        "pod {} was not marked with DisruptionTarget: {error}",
                        self.id
                    )));
                }
                if cx.is_voluntary {
                    return self.mark = Mark::Unneeded;
                }
                Delay::Refusal
            }
        };
        self.mark = Mark::Failed;
        self.mark_again(pod, delay, cx);
    }

    /// The watch shows that someone has taken its mark off.
    pub fn mark_was_removed(&mut self, pod: &Pod, cx: &mut Context) {
        if matches!(self.mark, Mark::Set(_)) {
            self.mark = Mark::Failed;
            self.mark_again(pod, Delay::Refusal, cx);
        }
    }

    /// A mark still counts after the delete, until the pod has stopped. Before it, each attempt brings its own.
    fn mark_again(&mut self, pod: &Pod, delay: Delay, cx: &mut Context) {
        if self.mark == Mark::Failed
            && self.is_deleted()
            && !pod.is_disruption_target
            && !pod.has_stopped()
            && self.history.gone_at.is_none()
        {
            self.attempt(Method::Wait, delay, cx);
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
        let needs_mark = match self.mark {
            Mark::InFlight => false,
            Mark::Set(at) => at + MARK_LIFETIME <= cx.now,
            Mark::Unneeded | Mark::Failed => true,
        };
        let (lane, mark) = match (method, self.state, &self.plan.budget) {
            (Method::Wait, ..) => (Lane::Background, None),
            (Method::Evict, _, Some(budget)) => (Lane::Budget(budget.clone()), None),
            (Method::Delete, State::Deleting { head_start }, _) => {
                (Lane::Removals, needs_mark.then_some(head_start))
            }
            _ => (Lane::Removals, None),
        };
        let attempt = Attempt {
            pod: self.id.clone(),
            serial: self.attempts,
            delay: delay.duration(self.setbacks, &mut cx.jitter),
            lane,
            is_retry: matches!(delay, Delay::Failure(_)),
            mark,
            method,
            timing,
        };
        cx.push(Command::Attempt(Box::new(attempt)));
    }
}
