//! What goes into the queue, and what comes out of it.

use std::sync::Arc;

use crate::clock::Moment;
use crate::cluster::{ApiError, EvictionRequest, Written};
use crate::model::{PodId, Uid};
use crate::plan::Timing;

/// Something that should become true of a pod. One write makes it so.
#[derive(Clone, Debug, PartialEq)]
pub enum Goal {
    /// Its deadline annotation has this value, or is absent.
    Deadline(Option<String>),
    /// It has an EvictionRequest.
    Request { by_hand: bool },
    /// This EvictionRequest is withdrawn and deleted.
    Retract(Box<EvictionRequest>),
    /// Its ReplicaSet has let go of it, and starts a replacement. `sync_options` are its own, for Argo CD.
    Detach { template_hash: String, sync_options: Option<String> },
    /// It has its label back, so that its ReplicaSet can adopt it.
    Reattach { template_hash: String },
    /// Its annotations are as they were before it was detached, unless it has changed since this revision.
    Tidy { revision: String, sync_options: Option<String> },
    /// It has the condition `DisruptionTarget` while it still serves, so that no other drain counts on it.
    MarkEarly { explanation: Arc<str> },
    /// It has the condition `DisruptionTarget`, which says whether its budget is overridden.
    Mark { explanation: Arc<str>, overrides: bool },
    /// That condition is taken off, unless the pod has changed since this revision.
    Unmark { revision: String },
    /// The timing gives the grace at the moment of sending.
    Evict(Arc<Timing>, Peers),
    /// Like an eviction, but no budget is asked.
    Delete(Arc<Timing>),
}

/// The pods whose evictions depend on one another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peers {
    /// Those under the PodDisruptionBudget of this name.
    Budget(String),
    /// Those of one controller, which probably share a budget if they have any.
    Owner(Uid),
}

/// What a goal is about. A pod has at most one goal for each subject, so a write cannot overtake its own undoing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Deadline,
    Request,
    Owner,
    Mark,
    Deletion,
    Eviction,
}

impl Goal {
    pub fn subject(&self) -> Subject {
        match self {
            Self::Deadline(_) => Subject::Deadline,
            Self::Request { .. } | Self::Retract(_) => Subject::Request,
            Self::Detach { .. } | Self::Reattach { .. } | Self::Tidy { .. } => Subject::Owner,
            Self::MarkEarly { .. } | Self::Mark { .. } | Self::Unmark { .. } => Subject::Mark,
            Self::Evict(..) => Subject::Eviction,
            Self::Delete(_) => Subject::Deletion,
        }
    }

    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Evict(..) | Self::Delete(_))
    }

    /// Whether a write for `other` reaches this goal too. A removal does, whatever its grace.
    pub(super) fn is_reached_by(&self, other: &Self) -> bool {
        self == other || (self.is_removal() && self.subject() == other.subject())
    }
}

pub(super) type JobId = (Uid, Subject);

/// Names a request, so that its reply finds the way back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId {
    pub(super) job: JobId,
    /// Counts all requests of the queue.
    pub(super) serial: u64,
}

/// What the driver must do.
#[derive(Debug)]
pub enum Transmit {
    /// Make the write that reaches the goal.
    Send { id: RequestId, pod: PodId, goal: Goal },
    /// Close the connection of a lost request.
    Abort(RequestId),
    /// Send later requests on new connections, as the open ones may be dead.
    Reconnect,
    /// Read something cheap on a new connection, once a second at most, to learn whether the server answers at all.
    Probe,
}

/// What has come of a goal.
#[derive(Debug)]
pub struct Feedback {
    pub pod: PodId,
    pub goal: Goal,
    pub event: WriteEvent,
}

#[derive(Debug)]
pub enum WriteEvent {
    /// A request leaves now. The watch may show its effect before the reply does, or instead.
    Sent(Moment),
    /// Only [`Written::Accepted`] ends the attempts.
    Answered(Written),
    /// A 5xx, a 429 or no reply. `deletes_are_broken` means that they keep failing, as behind a dead webhook.
    Failed { error: ApiError, deletes_are_broken: bool },
    /// The server has said no. A 403 is final only once it has lasted 5 s, and any other refusal at once.
    Refused { error: ApiError, is_first: bool, is_final: bool },
    /// A removal was accepted 10 s ago and is still a goal. The pods must be listed, to see whether it was kept.
    NeedsList,
    /// The list has come, or will not. If the removal remains a goal, it is sent again.
    Unconfirmed,
}

impl Feedback {
    /// For the first refusal of a write without which the pod goes all the same.
    pub fn warning(&self) -> Option<String> {
        let WriteEvent::Refused { error, is_first: true, .. } = &self.event else { return None };
        match self.goal {
            Goal::MarkEarly { .. } | Goal::Mark { .. } => {
                Some(format!("pod {} was not marked with DisruptionTarget: {error}", self.pod))
            }
            Goal::Deadline(_) => Some(format!("pod {} was not told its deadline: {error}", self.pod)),
            _ => None,
        }
    }
}
