//! Notices, and what a source can say about them.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::{Moment, Skew};

/// The same for as long as its source lists the notice, also across restarts of the agent.
pub type NoticeId = String;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    Preemption,
    Maintenance,
    ScaleIn,
    Rebalance,
    Pause,
    Shutdown,
    Signal,
}

/// What a source says about the time that is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// Nothing: the window of the notice's kind applies.
    Unnamed,
    /// A time by the source's own clock.
    At(Timestamp),
    /// The event has begun.
    Started,
    /// The warning has begun. The window of the notice's kind applies from now, unless less time was named before.
    Imminent,
    /// logind holds the shutdown back for this long at most.
    Held(Duration),
}

impl Due {
    pub fn named(self) -> Option<Timestamp> {
        if let Self::At(named) = self { Some(named) } else { None }
    }
}

/// The source of the shutdown that SIGPWR announces, which need not come.
pub const SIGPWR: &str = "sigpwr";
/// The source of an AWS Auto Scaling group's scale-in.
pub const AUTO_SCALING: &str = "aws/auto-scaling";
/// The source of the notices that other software writes on the Node.
pub const NODE_SOURCE: &str = "node";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub id: NoticeId,
    pub kind: Kind,
    pub due: Due,
    /// The vendor's own words: untrusted text.
    pub description: String,
    /// Whether the cloud can be told that it need not wait, with no effect on another machine.
    pub releasable: bool,
    /// What this machine gets in place of its kind's default window.
    pub window: Option<Duration>,
}

impl Notice {
    /// Descriptions are stored on the Node, whose annotations have 256 KiB between them.
    const MAX_DESCRIPTION: usize = 200;

    pub fn new(id: NoticeId, kind: Kind, due: Due, description: &str) -> Self {
        let description = description.trim().chars().take(Self::MAX_DESCRIPTION).collect();
        Self { id, kind, due, description, releasable: false, window: None }
    }
}

/// A source's whole answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    pub notices: Vec<Notice>,
    /// Entries that are there but prove nothing. They neither start a notice nor withdraw one.
    pub unclear: Vec<NoticeId>,
    /// What an operator should hear about this answer, such as an entry that was skipped.
    pub remarks: Vec<String>,
    pub skew: Skew,
}

impl Listing {
    pub fn of(notices: impl IntoIterator<Item = Notice>) -> Self {
        Self { notices: notices.into_iter().collect(), ..Self::default() }
    }

    pub fn mentions(&self, id: &str) -> bool {
        self.notices.iter().map(|notice| &notice.id).chain(&self.unclear).any(|listed| listed == id)
    }
}

/// What a source knows right now. Only `Known` can withdraw an earlier notice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    Known(Listing),
    Unknown(SourceError),
}

/// A reading, with where and when it was taken.
#[derive(Clone, Debug)]
pub struct Observation {
    pub source: &'static str,
    pub reading: Reading,
    pub at: Moment,
}

/// Why a source does not know.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    #[error("the metadata service did not answer in time")]
    Silent,
    #[error("the metadata service cannot be reached: {0}")]
    Unreachable(String),
    #[error("the metadata service answered {0}")]
    Status(StatusCode),
    #[error("the reply cannot be read: {0}")]
    Malformed(String),
    #[error("{0}; a pod needs hostNetwork: true to reach the real metadata service")]
    PodNetwork(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceState {
    Starting,
    Up,
    Unknown(String),
    /// This machine does not have it. That is no fault.
    Off(String),
}

/// From the weakest to the strongest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Ignore,
    Report,
    Cordon,
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    pub action: Action,
    /// Until this long before its deadline, the notice is only reported.
    pub lead: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Ending {
    #[strum(to_string = "was withdrawn")]
    Withdrawn,
    #[strum(to_string = "has lapsed")]
    Lapsed,
    #[strum(to_string = "ended with the reboot")]
    Rebooted,
    #[strum(to_string = "was called off by last-call restore")]
    Restored,
}
