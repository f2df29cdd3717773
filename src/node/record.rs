//! Reads and writes the Node annotation `last-call/state`.

use serde::{Deserialize, Serialize};

use crate::model::{Node, Record};

pub const ANNOTATION: &str = "last-call/state";
const VERSION: u64 = 1;
/// A node's annotations have 256 KiB between them, and a record that does not fit would block every mark.
const MAX_DISPLACED: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("the annotation {ANNOTATION} is corrupt: {0}")]
    Corrupt(#[from] serde_json::Error),
    #[error("the annotation {ANNOTATION} has version {0}, and this release reads version {VERSION}")]
    Version(u64),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    record: T,
}

impl Record {
    /// Empty for a node that has none.
    pub fn of(node: &Node) -> Result<Self, RecordError> {
        text(node).map_or_else(|| Ok(Self::default()), Self::parse)
    }

    /// The record to build on. One that cannot be read is set aside, and not lost.
    pub(super) fn to_edit(node: &Node) -> Self {
        let displaced = text(node).filter(|text| text.len() <= MAX_DISPLACED).map(str::to_owned);
        Self::of(node).unwrap_or(Self { displaced, ..Self::default() })
    }

    pub(super) fn parse(text: &str) -> Result<Self, RecordError> {
        match serde_json::from_str::<Versioned<serde::de::IgnoredAny>>(text)?.version {
            VERSION => Ok(serde_json::from_str::<Versioned<Self>>(text)?.record),
            other => Err(RecordError::Version(other)),
        }
    }

    /// `None` if the node should have no annotation.
    pub(super) fn to_text(&self) -> Option<String> {
        if self.state.is_empty()
            && self.marks.is_empty()
            && self.leases.is_empty()
            && !self.is_draining_by_hand
        {
            return self.displaced.clone();
        }
        serde_json::to_string(&Versioned { version: VERSION, record: self }).ok()
    }
}

pub(super) fn text(node: &Node) -> Option<&str> {
    node.metadata.annotations.get(ANNOTATION).map(String::as_str)
}
