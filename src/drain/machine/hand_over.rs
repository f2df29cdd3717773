//! A pod's EvictionRequest, from its creation until it has been withdrawn and deleted.

use crate::cluster::{EvictionRequest, RequestState};
use crate::drain::queue::{Goal, WriteEvent};
use crate::model::PodId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HandOver {
    #[default]
    None,
    /// It may exist.
    Sent,
    Open(RequestState),
    /// It is deleted, and withdrawn first unless its pod has been evicted.
    Retracting(RequestState),
}

impl HandOver {
    pub fn goal(&self, pod: &PodId, is_handing_over: bool, by_hand: bool) -> Option<Goal> {
        match self {
            Self::None | Self::Sent => is_handing_over.then_some(Goal::Request { by_hand }),
            Self::Open(_) => None,
            Self::Retracting(state) => Some(Goal::Retract(EvictionRequest::of(pod, state.clone()).into())),
        }
    }

    pub fn handle_write(&mut self, goal: &Goal, event: &WriteEvent) {
        use WriteEvent::{Answered, Refused, Sent};
        *self = match (&*self, goal, event) {
            (Self::None, Goal::Request { .. }, Sent(_)) => Self::Sent,
            (Self::Sent, Goal::Request { .. }, Answered(_)) => Self::Open(RequestState::Unanswered),
            // A request that is left behind goes with its pod, which owns it.
            (Self::Sent, Goal::Request { .. }, Refused { .. })
            | (_, Goal::Retract(_), Answered(_) | Refused { is_final: true, .. }) => Self::None,
            _ => return,
        };
    }

    /// The watch has shown it in this state.
    pub fn observe(&mut self, state: RequestState) {
        // One that is unanswered may be left from an earlier drain, and withdrawn. Our own write opens it again.
        let is_ours = *self == Self::Sent && state != RequestState::Unanswered;
        if is_ours || matches!(self, Self::Open(_)) {
            *self = Self::Open(state);
        }
    }

    pub fn retract(&mut self, has_stopped: bool) {
        if matches!(self, Self::Sent | Self::Open(_)) {
            *self =
                Self::Retracting(if has_stopped { RequestState::Evicted } else { RequestState::InProgress });
        }
    }
}
