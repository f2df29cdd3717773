//! What each reply to a removal leads to.

use std::time::Duration;

use super::mark::Mark;
use super::{PodRemoval, State};
use crate::cluster::{ApiError, Written};
use crate::drain::machine::delay::Delay;
use crate::drain::machine::messages::{Command, Context, Write};
use crate::model::{Method, Pod};

/// How long deletes may stay unanswered, after the first is presumed lost, before an eviction is tried too.
/// That is at the second, some 4 s in: a slow webhook gets to say no until then.
const HANG_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the watch may take to show a removal that was accepted. It outlasts a stalled watch.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);

impl PodRemoval {
    pub fn sent(&mut self, write: Write) {
        match write {
            Write::Mark => self.mark = Mark::InFlight,
            Write::Release => {}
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
        match write {
            Write::Mark => return self.mark_replied(pod, reply, cx),
            Write::Release if attempt == self.attempts => return self.release_replied(pod, reply, cx),
            Write::Release => return,
            Write::Request | Write::Evict(_) | Write::Delete(_) => {}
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
                State::HandingOver { .. } => self.request_replied(pod, reply, cx),
                State::Evicting { is_poller, .. } => {
                    self.eviction_replied(reply, is_poller, cx);
                    if matches!(self.state, State::Evicting { .. }) && cx.has_passed(self.waits_until()) {
                        self.delete(cx);
                    }
                }
                State::Deleting { .. } => self.deletion_replied(write, reply, cx),
                _ => {}
            }
        }
    }

    fn request_replied(&mut self, pod: &Pod, reply: Result<Written, ApiError>, cx: &mut Context) {
        match reply {
            Ok(_) => cx.push(Command::WatchRequests),
            Err(error) if error.is_transient() => self.attempt(Method::Request, Delay::after(&error), cx),
            Err(error) => {
                self.request = None;
                self.end_hand_over(pod, format!("no EvictionRequest could be made: {error}"), cx);
            }
        }
    }

    fn eviction_replied(&mut self, reply: Result<Written, ApiError>, is_poller: bool, cx: &mut Context) {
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
                if is_poller { Delay::BudgetPoll } else { Delay::Budget }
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
}
