//! Whether a node is protected, as its condition `TerminationHandlerReady` says.

use std::time::Duration;

use jiff::Timestamp;

use super::{Condition, Node};

/// Why a node is not protected. The names are the condition's reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Exposure {
    CannotDrain,
    PreemptionSourceDown,
    PreemptionsNotDrained,
    AgentStopped,
}

/// What the readers of the condition make of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protection {
    Armed,
    /// An agent is running, and says why it would not protect the node.
    Unarmed(String),
    NoAgent(&'static str),
}

impl Protection {
    pub const CONDITION: &str = "TerminationHandlerReady";
    /// An agent writes a heartbeat at least every six minutes, so one may be lost.
    const STALE_AFTER: Duration = Duration::from_mins(15);

    /// `now` is by the API server's clock, as the heartbeat is.
    pub fn of(node: &Node, now: Timestamp) -> Self {
        let Some(condition) = node.status.conditions.get(Self::CONDITION) else {
            return Self::NoAgent("no agent has reported; there is none, or it is in a dry run");
        };
        let heartbeat =
            condition.last_heartbeat_time.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
        if condition.reason == Exposure::AgentStopped.to_string() {
            Self::NoAgent("its agent has stopped")
        } else if heartbeat
            .is_none_or(|heartbeat| now.duration_since(heartbeat).unsigned_abs() > Self::STALE_AFTER)
        {
            Self::NoAgent("its agent has not reported for 15 minutes")
        } else if condition.status == "True" {
            Self::Armed
        } else {
            Self::Unarmed(condition.message.trim_start_matches(Condition::SIGNATURE).into())
        }
    }

    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Armed => None,
            Self::Unarmed(why) => Some(why),
            Self::NoAgent(why) => Some(why),
        }
    }
}
