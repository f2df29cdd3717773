//! What each reply means for the way in which a pod goes. When a write is sent again is the queue's business.

use std::time::Duration;

use super::{ANSWER_TIMEOUT, PodRemoval, State};
use crate::clock::Moment;
use crate::cluster::{ApiError, Written};
use crate::drain::machine::{FAILURE_TIMEOUT, News};
use crate::drain::queue::{Feedback, Goal, WriteEvent};
use crate::model::{DrainMode, Method, Pod};

/// With no deadline, how long a pod that is refused delays later tiers. It outlasts an API server's restart.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(30);

impl PodRemoval {
    pub fn handle_write(&mut self, pod: &Pod, feedback: Feedback, now: Moment, news: &mut News) {
        let (method, timing) = match (feedback.goal, &feedback.event) {
            (Goal::Request { .. }, _) => (Method::Request, None),
            (Goal::Evict(timing, _), _) => (Method::Evict, Some(timing)),
            (Goal::Delete(timing), _) => (Method::Delete, Some(timing)),
            (Goal::Detach { .. }, WriteEvent::Refused { error, is_final: true, .. }) => {
                return self.give_up_replacing(
                    pod,
                    format!("its label cannot be changed: {error}"),
                    now,
                    news,
                );
            }
            (Goal::MarkEarly { .. }, WriteEvent::Refused { .. }) => {
                return self.replacement.is_mark_refused = true;
            }
            _ => return,
        };
        match (feedback.event, self.state) {
            (WriteEvent::Sent(at), _) => self.history.sent(method, timing.map(|timing| timing.grace(at))),
            (WriteEvent::Unconfirmed, State::Accepted(_)) => {
                self.state = State::Waiting;
                self.history.stuck_by(now + FAILURE_TIMEOUT);
            }
            (WriteEvent::NeedsList | WriteEvent::Unconfirmed, _)
            | (_, State::Accepted(_) | State::Terminating) => {}
            (event, _) if method == Method::Request => self.request_replied(pod, &event, now, news),
            (WriteEvent::Answered(Written::Accepted), _) => {
                self.history.sent(method, None);
                self.deleted(State::Accepted(method), pod, now, news);
            }
            (event, _) => self.not_accepted(pod, method, event, now, news),
        }
    }

    fn request_replied(&mut self, pod: &Pod, event: &WriteEvent, now: Moment, news: &mut News) {
        let State::HandingOver { answer_by, .. } = &mut self.state else { return };
        self.history.replied(Method::Request, event);
        match event {
            WriteEvent::Answered(_) => *answer_by = now + ANSWER_TIMEOUT,
            WriteEvent::Refused { error, is_final: true, .. } => {
                self.end_hand_over(pod, format!("no EvictionRequest could be made: {error}"), now, news);
            }
            WriteEvent::Refused { error, .. } => self.history.failure = Some(error.to_string()),
            _ => {}
        }
    }

    /// For an eviction or a delete. A denial counts whatever the pod's state is by now.
    fn not_accepted(&mut self, pod: &Pod, method: Method, event: WriteEvent, now: Moment, news: &mut News) {
        self.history.replied(method, &event);
        self.history.stuck_by(now + FAILURE_TIMEOUT);
        let is_evicting = matches!(self.state, State::Evicting { .. });
        if let (State::Deleting { also_evicts }, Method::Delete) = (&mut self.state, method) {
            *also_evicts = matches!(event, WriteEvent::Failed { deletes_are_broken: true, .. })
                && !self.history.is_denied;
        }
        match event {
            WriteEvent::Answered(Written::Blocked(reply)) => self.blocked(pod, &reply, news),
            WriteEvent::Answered(Written::SeveralBudgets) => {
                self.history.was_blocked = true;
                if is_evicting {
                    self.refused(pod, "several disruption budgets select it".into(), true, now, news);
                }
            }
            WriteEvent::Answered(Written::NamespaceTerminating) if is_evicting && self.plan.may_override => {
                self.delete(pod, news);
            }
            WriteEvent::Answered(Written::NamespaceTerminating) => {
                self.explain(pod, "its namespace is being deleted".into(), news);
            }
            WriteEvent::Refused { error, is_final, .. } if method == Method::Delete => {
                self.history.is_denied |= error.is_denial();
                self.refused(pod, format!("its deletion was refused: {error}"), is_final, now, news);
            }
            WriteEvent::Refused { error, is_final, .. } if is_evicting || error.is_denial() => {
                self.history.was_blocked |= error.is_denial();
                let why = format!("its eviction was refused: {error}");
                self.refused(pod, why, is_final && is_evicting, now, news);
            }
            _ => {}
        }
        if matches!(self.state, State::Evicting { .. }) && now.is_past(self.waits_until()) {
            self.delete(pod, news);
        }
    }

    /// A budget is waited for, however long that takes.
    fn blocked(&mut self, pod: &Pod, reply: &ApiError, news: &mut News) {
        self.history.was_blocked = true;
        if matches!(self.state, State::Evicting { .. }) {
            self.history.stuck_at = None;
            let budget = self.plan.exhausted_budget.as_ref().filter(|_| !reply.is_denial());
            let why = budget
                .map_or(reply.to_string(), |budget| format!("disruption budget {budget} allows no eviction"));
            self.explain(pod, why, news);
        }
    }

    fn refused(&mut self, pod: &Pod, why: String, is_final: bool, now: Moment, news: &mut News) {
        self.explain(pod, why, news);
        self.history.stuck_by(now + REFUSAL_TIMEOUT);
        if is_final && self.plan.mode == DrainMode::Voluntary {
            self.state = State::GivenUp;
        }
    }
}
