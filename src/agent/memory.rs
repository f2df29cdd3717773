//! What the agent must still know after a restart. It is stored as part of the node's record.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::notice::{Kind, NoticeId};
use crate::plan::Outcome;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Memory {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Tracked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub served: Vec<Served>,
}

impl Memory {
    pub fn is_empty(&self) -> bool {
        self.notices.is_empty() && self.drain.is_none() && self.served.is_empty()
    }
}

/// A notice that is in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tracked {
    pub id: NoticeId,
    pub kind: Kind,
    pub source: String,
    pub description: String,
    pub first_seen: Moment,
    pub deadline: Option<Moment>,
    /// The time as the source wrote it. Only another one moves the deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named_time: Option<Timestamp>,
    /// When logind's delay is up, if that is before the deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_until: Option<Moment>,
}

/// The one drain that the notices in force have called for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub notices: Vec<NoticeId>,
    pub start: Moment,
    pub deadline: Option<Moment>,
    /// `None` until it has ended.
    pub outcome: Option<Outcome>,
}

/// A notice that is over although its source still lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub id: NoticeId,
    pub source: String,
}
