//! One goal of one pod, and when it is sent again after each kind of reply.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::goal::Goal;
use super::slots::Lane;
use crate::clock::Moment;
use crate::cluster::{ApiError, FORBIDDEN_TIMEOUT, Written};
use crate::model::PodId;

/// In milliseconds. The wait doubles from the first value to the last, and jitter then doubles it at most.
type Backoff = RangeInclusive<u64>;

/// A server that is back is noticed within a second.
const AFTER_FAILURE: Backoff = 50..=500;
/// A budget opens when a replacement becomes Ready, which takes seconds at best. Its `Retry-After` is ignored.
const AFTER_BUDGET: Backoff = 500..=2000;
const AFTER_EARLY_403: Backoff = 500..=500;
const AFTER_REFUSAL: Backoff = 2000..=2000;
/// For what only a person can mend, such as two budgets on one pod.
const AFTER_MISCONFIGURATION: Backoff = 15_000..=15_000;
/// The least time before a write that someone has undone is made again.
const AFTER_UNDOING: Duration = Duration::from_secs(2);
/// When a write that was accepted, and is still a goal, is sent again if no list has settled the matter.
const AFTER_ACCEPTANCE: Duration = Duration::from_secs(40);

/// It outlives its goal until its backoff has passed, so that a new plan does not reset that.
pub struct Job {
    pub pod: PodId,
    pub goal: Goal,
    /// When it last became a goal. `None` while it is not one.
    pub wanted_since: Option<Moment>,
    /// The queue's, when the goal was last named.
    pub generation: u64,
    pub status: Status,
    /// The earliest time for its next request.
    pub due: Moment,
    /// The end of the server's `Retry-After`, which nothing cuts short. A pod's eviction and its delete heed each other's.
    pub not_before: Moment,
    /// The serial number and the time of its latest request.
    pub last_sent: Option<(u64, Moment)>,
    pub replied_at: Moment,
    pub in_flight: Option<InFlight>,
    /// A request that is presumed lost, and stays open in case its reply still comes.
    pub lost: Option<InFlight>,
    /// When a request first went without a reply.
    pub unanswered_since: Option<Moment>,
    forbidden_since: Option<Moment>,
    /// How many replies in a row have not accepted it.
    setbacks: u32,
}

/// What the latest reply said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Untried,
    Failed,
    Throttled,
    /// By a budget, or by a webhook that acts as one.
    Blocked,
    Refused,
    Accepted {
        awaits_list: bool,
    },
}

pub struct InFlight {
    pub serial: u64,
    pub goal: Goal,
    pub sent: Moment,
    /// Empty once it has stalled.
    pub lanes: Vec<Lane>,
    /// It is a mark whose head start is over, so the delete follows whatever the reply.
    pub is_late_mark: bool,
}

impl Job {
    pub fn new(pod: PodId, goal: Goal, now: Moment) -> Self {
        Self {
            pod,
            goal,
            wanted_since: Some(now),
            generation: 0,
            status: Status::Untried,
            due: now,
            not_before: now,
            last_sent: None,
            replied_at: now,
            in_flight: None,
            lost: None,
            unanswered_since: None,
            forbidden_since: None,
            setbacks: 0,
        }
    }

    pub fn set_goal(&mut self, goal: Goal, now: Moment) {
        if !goal.is_reached_by(&self.goal) {
            (self.status, self.due, self.forbidden_since) = (Status::Untried, self.not_before.max(now), None);
        } else if self.wanted_since.is_none() && self.is_accepted() && !goal.is_removal() {
            (self.status, self.due) = (Status::Untried, self.replied_at + AFTER_UNDOING);
        }
        self.wanted_since.get_or_insert(now);
        self.goal = goal;
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted_since.is_some()
    }

    pub fn is_accepted(&self) -> bool {
        matches!(self.status, Status::Accepted { .. })
    }

    /// Whether it is a goal that the server has yet to accept.
    pub fn is_pending(&self) -> bool {
        self.is_wanted() && !self.is_accepted()
    }

    /// Whether its next request counts against the retry budget.
    pub fn is_retry(&self) -> bool {
        matches!(self.status, Status::Failed | Status::Throttled)
    }

    /// Where a pod's eviction and its delete are both goals they take turns, as one of them is enough.
    pub fn goes_before(&self, other: &Self, now: Moment) -> bool {
        let is_next = self.due <= now && self.last_sent < other.last_sent;
        self.is_wanted() && (is_next || self.in_flight.is_some() || self.is_accepted())
    }

    pub fn can_be_forgotten(&self, now: Moment) -> bool {
        !self.is_wanted() && self.in_flight.is_none() && self.lost.is_none() && self.due <= now
    }

    /// A 403 may come from an API server that is still loading its roles, and so is not believed at once.
    pub fn is_refused_for_good(&self, now: Moment) -> bool {
        self.forbidden_since.is_none_or(|since| since + FORBIDDEN_TIMEOUT <= now)
    }

    /// A `Retry-After` holds for the next request, whichever goal that is for.
    pub fn heed(&mut self, retry_after: Duration, now: Moment) {
        self.not_before = self.not_before.max(now + retry_after);
        self.due = self.due.max(self.not_before);
    }

    /// Sets the time of the next request.
    pub fn record(&mut self, reply: &Result<Written, ApiError>, now: Moment, jitter: &mut fastrand::Rng) {
        let error = reply.as_ref().err();
        self.replied_at = now;
        self.forbidden_since =
            error.filter(|e| e.is_forbidden()).map(|_| self.forbidden_since.unwrap_or(now));
        let (status, backoff) = match reply {
            Ok(Written::Accepted) => {
                (self.status, self.setbacks) = (Status::Accepted { awaits_list: false }, 0);
                return self.due = now + AFTER_ACCEPTANCE;
            }
            // It has waited long enough already.
            Err(ApiError::Silent) => return (self.status, self.due) = (Status::Failed, now),
            Err(error) if error.is_throttled() => (Status::Throttled, AFTER_FAILURE),
            Err(error) if error.is_transient() => (Status::Failed, AFTER_FAILURE),
            Ok(Written::Blocked(_) | Written::NamespaceTerminating) => (Status::Blocked, AFTER_BUDGET),
            Ok(Written::SeveralBudgets) => (Status::Refused, AFTER_MISCONFIGURATION),
            Err(_) if !self.is_refused_for_good(now) => (Status::Refused, AFTER_EARLY_403),
            Err(_) if matches!(self.goal, Goal::Deadline(_)) => (Status::Refused, AFTER_MISCONFIGURATION),
            Ok(Written::Absent) | Err(_) => (Status::Refused, AFTER_REFUSAL),
        };
        let millis = 2_u64.saturating_pow(self.setbacks).saturating_mul(*backoff.start()).min(*backoff.end());
        (self.status, self.setbacks) = (status, self.setbacks.saturating_add(1));
        self.due = self.not_before + Duration::from_millis(millis + jitter.u64(..millis));
        tracing::debug!(pod = %self.pod, subject = ?self.goal.subject(), delay = ?self.due.since(now), "retrying");
    }
}
