//! What has happened to one pod, and what the result says about it.

use std::time::Duration;

use super::{PodRemoval, State};
use crate::clock::Moment;
use crate::cluster::{ApiError, Written};
use crate::drain::machine::messages::Write;
use crate::model::{Grace, Method, Pod, PodOutcome, PodReport};

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct History {
    /// The request that has no reply yet.
    in_flight: Option<Write>,
    /// An earlier one that may have taken effect although it failed.
    in_doubt: Option<Write>,
    /// Why the server last said no.
    pub reason: Option<String>,
    /// Why the last request failed, if it did.
    pub failure: Option<String>,
    /// When a delete was first presumed lost, or lost its connection.
    pub unanswered_since: Option<Moment>,
    pub refused_since: Option<Moment>,
    /// A budget, or a webhook that acts as one, has turned down its eviction.
    pub was_blocked: bool,
    /// A webhook or a policy has turned down its delete.
    pub is_denied: bool,
    pub mark_was_refused: bool,
    /// It has been reported that its budget is overridden.
    pub is_overriding: bool,
    /// Its replacement was Ready before it was told to stop.
    pub was_replaced: bool,
    deletion: Option<Deletion>,
    pub stopped_at: Option<Moment>,
    pub gone_at: Option<Moment>,
}

#[derive(Clone, Copy)]
struct Deletion {
    method: Method,
    grace: Grace,
    at: Moment,
    /// The kubelet may rewrite the mark later.
    was_marked_as_override: bool,
}

impl History {
    pub fn sent(&mut self, write: Write) {
        self.in_flight = Some(write);
    }

    pub fn replied(&mut self, write: Write, reply: &Result<Written, ApiError>) {
        let failure = reply.as_ref().err().filter(|error| error.is_transient());
        let may_have_landed = match reply {
            Ok(written) => matches!(written, Written::Accepted),
            Err(error) => error.code().is_none() || error.is_server_error(),
        };
        // If a delete may have passed a budget, the result must say so.
        if may_have_landed && !matches!(self.in_doubt, Some(Write::Delete(_))) {
            self.in_doubt = Some(write);
        }
        if reply.as_ref().is_ok_and(|written| matches!(written, Written::Blocked(_))) {
            self.refused_since = None;
        }
        (self.in_flight, self.failure) = (None, failure.map(ApiError::to_string));
    }

    pub fn is_waiting_for_its_budget(&self) -> bool {
        self.was_blocked && self.in_flight.is_none() && self.refused_since.is_none() && !self.is_denied
    }

    pub fn forget_request(&mut self) {
        for write in [&mut self.in_flight, &mut self.in_doubt] {
            write.take_if(|write| *write == Write::Request);
        }
    }

    /// Returns false if the pod had been deleted before.
    pub fn deleted(&mut self, pod: &Pod, grace_asked: Duration, now: Moment) -> bool {
        let (method, grace) = match self.in_flight.or(self.in_doubt) {
            Some(Write::Delete(grace)) => (Method::Delete, grace),
            Some(Write::Evict(grace)) => (Method::Evict, grace),
            Some(Write::Request) => (Method::Request, Grace::within(grace_asked)),
            Some(Write::Mark | Write::Release) | None => (Method::Wait, Grace::within(grace_asked)),
        };
        // The first delete is final, so the grace that the API server shows is the one that counts.
        let grace = pod.terminating.filter(|stored| !stored.is_zero()).map_or(grace, Grace::within);
        self.deletion
            .replace(Deletion { method, grace, at: now, was_marked_as_override: pod.marked_as_override })
            .is_none()
    }

    /// Whether it was last-call that told the pod to stop.
    pub fn was_interrupted(&self) -> bool {
        self.deletion.is_some_and(|deletion| matches!(deletion.method, Method::Evict | Method::Delete))
    }
}

impl PodRemoval {
    pub fn report(&self, pod: &Pod) -> PodReport {
        let history = &self.history;
        let method = history.deletion.map(|deletion| deletion.method);
        let (outcome, reason) = self.outcome(pod);
        PodReport {
            tier: Some(self.plan.tier),
            method: if history.was_replaced && history.was_interrupted() {
                Some(Method::Replace)
            } else {
                method
            },
            grace_seconds: history.deletion.map(|deletion| deletion.grace),
            grace_asked_seconds: Some(Grace::within(self.plan.grace_asked)),
            reason,
            budget_overridden: match method {
                Some(Method::Delete) => self.is_under_a_closed_budget(),
                Some(Method::Wait) => {
                    history.deletion.is_some_and(|deletion| deletion.was_marked_as_override)
                }
                _ => false,
            },
            killed: method.is_some() && pod.was_killed(),
            exit_codes: method.map(|_| pod.exit_codes.clone()).unwrap_or_default(),
            deleted_at: history.deletion.map(|deletion| deletion.at),
            stopped_at: history.stopped_at,
            gone_at: history.gone_at,
            ..PodReport::new(pod.id.clone(), outcome)
        }
    }

    /// Whether it is being kept alive, by a budget or until it has a replacement.
    pub fn is_protected(&self) -> bool {
        let is_going = self.is_deleted() || matches!(self.state, State::Deleting { .. });
        self.awaited().is_some() || (self.is_under_a_closed_budget() && !is_going)
    }

    pub(super) fn is_under_a_closed_budget(&self) -> bool {
        self.history.was_blocked || self.plan.exhausted_budget.is_some()
    }

    fn outcome(&self, pod: &Pod) -> (PodOutcome, Option<String>) {
        let History { reason, failure, deletion, gone_at, .. } = &self.history;
        let (outcome, why) = match (self.state, reason, failure) {
            _ if gone_at.is_some() => return (PodOutcome::Gone, None),
            _ if deletion.is_some() && pod.has_stopped() => (
                PodOutcome::NotConfirmedGone,
                "it has stopped, but the kubelet has not yet removed its object".into(),
            ),
            _ if deletion.is_some() => (PodOutcome::NotConfirmedGone, "still terminating".into()),
            (State::HandingOver { .. }, ..) => {
                (PodOutcome::NotRemoved, "its hand-over has not finished".into())
            }
            (State::Replacing { .. }, ..) => (PodOutcome::NotRemoved, "no replacement is Ready yet".into()),
            (State::Deleting { .. }, _, Some(failure)) | (_, None, Some(failure)) => {
                (PodOutcome::NotRemoved, format!("its removal failed: {failure}"))
            }
            (_, Some(reason), _) => (PodOutcome::NotRemoved, reason.clone()),
            (State::Waiting, ..) => (PodOutcome::NotRemoved, "its tier has not begun".into()),
            _ => (PodOutcome::NotRemoved, "the API server has not accepted its removal".into()),
        };
        (outcome, Some(why))
    }
}
