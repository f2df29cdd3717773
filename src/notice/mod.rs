//! Where notices come from. Each source yields its present notices, or says that it does not know.

mod alibaba;
mod aws;
mod azure;
mod gce;
mod metadata;
mod poll;
mod provider;
pub mod shutdown;
pub mod signal;
mod tencent;
#[cfg(test)]
mod tests;
mod token;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::metadata::SourceError;
pub use self::provider::{Cloud, Provider};
use crate::clock::{Moment, Skew};

/// The same for as long as its source lists the notice, also across restarts of the agent.
pub type NoticeId = String;

/// Carries readings from every source to the agent.
pub type Readings = tokio::sync::mpsc::Sender<Observation>;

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
    /// logind holds the shutdown back for this long at most.
    Held(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub id: NoticeId,
    pub kind: Kind,
    pub due: Due,
    /// The vendor's own words: untrusted text.
    pub description: String,
    /// Whether the cloud can be told that it need not wait, with no effect on another machine.
    pub releasable: bool,
}

impl Notice {
    /// Descriptions are stored on the Node, whose annotations have 256 KiB between them.
    const LONGEST_DESCRIPTION: usize = 200;

    pub fn new(id: NoticeId, kind: Kind, due: Due, description: &str) -> Self {
        let description = description.trim().chars().take(Self::LONGEST_DESCRIPTION).collect();
        Self { id, kind, due, description, releasable: false }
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

impl Observation {
    fn now(source: &'static str, answer: Result<Listing, SourceError>) -> Self {
        Self { source, reading: answer.map_or_else(Reading::Unknown, Reading::Known), at: Moment::now() }
    }
}
