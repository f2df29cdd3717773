//! What a process wants of its node, and how it tells that someone has overruled it.

use super::conditions::{self, Stage};
use crate::agent::Intent;
use crate::model::{ActiveNotice, Lease, Node, NodeMark, Outcome, Record};

/// What one process wants of the node. It leaves the claims of the others alone.
#[derive(Clone, Debug)]
pub enum DesiredState {
    Agent(Box<Intent>),
    ByHand(ByHand),
    /// Undo the claims of a drain by hand.
    CalledOff,
    /// Undo every claim, and tell the agent to drop the notices behind them. While one of those is imminent,
    /// nothing is undone without `force`.
    Restore {
        force: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct ByHand {
    /// It has no deadline, and wants only the cordon.
    pub is_voluntary: bool,
    /// It leaves pods out by `--pod-selector`.
    pub is_partial: bool,
    /// `None` while it runs.
    pub outcome: Option<Outcome>,
    /// `None` while it waits its turn. It comes off the record with the outcome.
    pub lease: Option<Lease>,
}

impl DesiredState {
    /// What the conditions should show, if anything.
    pub(super) fn stage(&self, node: &Node, record: &Record) -> Option<Stage> {
        let outcome = match self {
            Self::Agent(intent) => intent.state.drain.as_ref()?.state.outcome,
            Self::ByHand(drain) => {
                // A voluntary drain takes the conditions on only to correct a `Drained` that is true.
                let has_them =
                    record.marks.iter().any(|entry| entry.by_hand && entry.mark == NodeMark::Conditions);
                if drain.is_voluntary && !has_them && !conditions::says_drained(node) {
                    return None;
                }
                if drain.is_partial && drain.outcome == Some(Outcome::Drained) {
                    return Some(Stage::PartlyDrained);
                }
                drain.outcome
            }
            Self::CalledOff | Self::Restore { .. } => return None,
        };
        Some(outcome.map_or(Stage::InProgress, Stage::Ended))
    }

    pub(super) fn has_drain(&self) -> bool {
        match self {
            Self::Agent(intent) => intent.state.drain.is_some(),
            Self::ByHand(drain) => !drain.is_voluntary,
            Self::CalledOff | Self::Restore { .. } => false,
        }
    }

    /// The notices that `restore` has called off, if this agent still acts on one of them.
    pub(super) fn restored_in(&self, record: &Record) -> Option<Vec<ActiveNotice>> {
        let Self::Agent(intent) = self else { return None };
        let restored = &record.state.restored;
        intent.state.notices.iter().any(|notice| notice.is_among(restored)).then(|| restored.clone())
    }
}

/// Follows whether a drain by hand still stands, through views of the node in the order in which it changed.
#[derive(Clone, Default)]
pub struct Standing {
    was_cordoned: bool,
    was_claimed: bool,
}

impl Standing {
    /// Whether the cordon, or the drain's part of the record, was there in an earlier view and is gone in this one.
    pub fn is_lost_in(&mut self, node: &Node) -> bool {
        let is_cordoned = NodeMark::Cordon.is_on(node);
        let is_claimed = is_cordoned && Record::of(node).is_ok_and(|record| record.is_claimed_by_hand());
        self.was_cordoned |= is_cordoned;
        self.was_claimed |= is_claimed;
        (self.was_cordoned && !is_cordoned) || (self.was_claimed && !is_claimed)
    }

    /// The drain has taken its own claim off.
    pub(super) fn release(&mut self) {
        self.was_claimed = false;
    }
}
