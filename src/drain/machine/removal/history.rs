//! What has happened to one pod, and what the result says about it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{PodRemoval, State};
use crate::clock::Moment;
use crate::cluster::Written;
use crate::drain::queue::WriteEvent;
use crate::model::{Grace, Method, Pod, PodOutcome, PodReport};

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct History {
    /// The grace of the latest eviction, and of the latest delete.
    graces: BTreeMap<Method, Grace>,
    /// The method of the request that has no reply yet, or was accepted.
    in_flight: Option<Method>,
    /// That of an earlier one that may have taken effect although it failed.
    in_doubt: Option<Method>,
    /// Why the server last said no.
    pub reason: Option<String>,
    /// Why the last request failed, if it did.
    pub failure: Option<String>,
    /// With no deadline, when the drain stops waiting for a removal that is not accepted.
    pub stuck_at: Option<Moment>,
    /// It has come to a plain delete.
    pub was_deleting: bool,
    /// A budget, or a webhook that acts as one, has turned down its eviction.
    pub was_blocked: bool,
    /// A webhook or a policy has turned down its delete.
    pub is_denied: bool,
    /// It has been reported that its budget is overridden.
    pub is_overriding: bool,
    /// Its replacement was Ready before it was told to stop.
    pub was_replaced: bool,
    /// Why it goes without the replacement that it should have had.
    pub not_replaced: Option<String>,
    /// It has been seen Ready.
    has_served: bool,
    /// A replica was Ready elsewhere when they were last counted, or its Deployment has been deleted.
    pub is_dispensable: bool,
    /// Its `last_exit` from before the delete. Those exits are not the drain's doing.
    earlier_exit: Option<Timestamp>,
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
    pub fn observe(&mut self, pod: &Pod) {
        self.has_served |= pod.ready;
        if pod.terminating.is_none() {
            self.earlier_exit = pod.last_exit;
        }
    }

    pub fn sent(&mut self, method: Method, grace: Option<Grace>) {
        self.graces.extend(grace.map(|grace| (method, grace)));
        self.in_flight = Some(method);
    }

    pub fn replied(&mut self, method: Method, event: &WriteEvent) {
        let failure = if let WriteEvent::Failed { error, .. } = event { Some(error) } else { None };
        let may_have_landed = matches!(event, WriteEvent::Answered(Written::Accepted))
            || failure.is_some_and(|error| error.code().is_none() || error.is_server_error());
        // If a delete may have passed a budget, the result must say so.
        if may_have_landed && self.in_doubt != Some(Method::Delete) {
            self.in_doubt = Some(method);
        }
        self.in_flight.take_if(|in_flight| *in_flight == method);
        self.failure = failure.map(ToString::to_string);
    }

    pub fn stuck_by(&mut self, time: Moment) {
        self.stuck_at = Some(self.stuck_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn forget_request(&mut self) {
        for method in [&mut self.in_flight, &mut self.in_doubt] {
            method.take_if(|method| *method == Method::Request);
        }
    }

    pub fn grace_ends(&self) -> Option<Moment> {
        self.deletion.map(|deletion| deletion.at + deletion.grace.duration())
    }

    /// Returns false if the pod had been deleted before.
    pub fn deleted(&mut self, pod: &Pod, grace_asked: Duration, now: Moment) -> bool {
        let method = self.in_flight.or(self.in_doubt).unwrap_or(Method::Wait);
        let grace = self.graces.get(&method).copied().unwrap_or(Grace::within(grace_asked));
        // The first delete is final, so the grace that the API server shows is the one that counts.
        let grace = pod.terminating.filter(|stored| !stored.is_zero()).map_or(grace, Grace::within);
        let deletion = Deletion { method, grace, at: now, was_marked_as_override: pod.marked_as_override };
        self.deletion.replace(deletion).is_none()
    }

    /// Whether it was last-call that told the pod to stop.
    pub fn was_interrupted(&self) -> bool {
        self.deletion.is_some_and(|deletion| matches!(deletion.method, Method::Evict | Method::Delete))
    }
}

impl PodRemoval {
    /// When the drain ends its serving: at SIGTERM, which follows its `preStop` sleep. `None` if it has not been deleted,
    /// was not serving, or was going for a reason of its owner's, such as a rollout.
    pub fn serves_until(&self, pod: &Pod) -> Option<Moment> {
        let Deletion { method, grace, at, .. } = self.history.deletion.filter(|_| self.is_deleted())?;
        let sigterm = at + pod.pre_stop_sleep.unwrap_or_default().min(grace.duration());
        let is_disrupted = self.history.has_served && (method != Method::Wait || pod.is_disruption_target);
        is_disrupted.then(|| self.history.stopped_at.map_or(sigterm, |stopped| stopped.min(sigterm)))
    }

    pub fn report(&self, pod: &Pod) -> PodReport {
        let history = &self.history;
        // A list may have shown that a removal which was accepted did not happen.
        let deletion = history.deletion.filter(|_| self.is_deleted());
        let method = deletion.map(|deletion| deletion.method);
        let was_replaced = history.was_replaced && deletion.is_some() && history.was_interrupted();
        let outcome = match (history.gone_at, deletion) {
            (Some(_), _) => PodOutcome::Gone,
            (None, Some(_)) => PodOutcome::NotConfirmedGone,
            (None, None) => PodOutcome::NotRemoved,
        };
        let mut report = PodReport {
            tier: Some(self.plan.tier),
            method: if was_replaced { Some(Method::Replace) } else { method },
            grace_seconds: deletion.map(|deletion| deletion.grace),
            grace_asked_seconds: Some(Grace::within(self.plan.grace_asked)),
            reason: history.gone_at.is_none().then(|| self.reason(pod)),
            not_replaced: history.not_replaced.clone().or(self.plan.obstacle.map(String::from)),
            budget_overridden: match method {
                Some(Method::Delete) => self.is_under_a_closed_budget(),
                Some(Method::Wait) => deletion.is_some_and(|deletion| deletion.was_marked_as_override),
                _ => false,
            },
            deleted_at: deletion.map(|deletion| deletion.at),
            stopped_at: history.stopped_at,
            gone_at: history.gone_at,
            ..PodReport::new(pod.id.clone(), pod.workload(), outcome)
        };
        if deletion.is_some() {
            report.note_exits(pod, history.earlier_exit);
        }
        report
    }

    /// Whether it is being kept alive, by a budget or until it has a replacement, and needs the node's traffic.
    pub fn is_protected(&self) -> bool {
        let is_going = self.is_deleted() || matches!(self.state, State::Deleting { .. });
        self.needs_node_for_traffic() || (self.is_under_a_closed_budget() && !is_going)
    }

    pub(super) fn is_under_a_closed_budget(&self) -> bool {
        self.history.was_blocked || self.plan.exhausted_budget.is_some()
    }

    /// Why it has not gone.
    fn reason(&self, pod: &Pod) -> String {
        match (self.state, &self.history.reason, &self.history.failure) {
            _ if self.is_deleted() && pod.has_stopped() => {
                "it has stopped, but the kubelet has not yet removed its object".into()
            }
            _ if self.is_deleted() => "still terminating".into(),
            (State::HandingOver { .. }, ..) => "its hand-over has not finished".into(),
            (State::Replacing { .. }, ..) => "no replacement is Ready yet".into(),
            (State::Deleting { .. }, _, Some(why)) | (_, None, Some(why)) => {
                format!("its removal failed: {why}")
            }
            (_, Some(reason), _) => reason.clone(),
            (State::Waiting, ..) => "its tier has not begun".into(),
            _ => "the API server has not accepted its removal".into(),
        }
    }
}
