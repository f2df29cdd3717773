//! Which part of the node's record is this agent's. Another agent on the node may read other sources.

use std::time::Duration;

use super::{Agent, Intent};
use crate::model::{ActiveNotice, AgentState, Drain};

/// How much later one agent may see a notice than another that reads the same source.
const SIGHTING_SPREAD: Duration = Duration::from_secs(10);

impl Agent {
    /// Whether `recorded` has a drain for a notice from a source that this agent does not read.
    pub fn leaves_a_drain_to_others(&self, recorded: &AgentState) -> bool {
        recorded.filtered(|notice| !self.reads(&notice.source), |_| false).drain.is_some()
    }
}

impl AgentState {
    /// The part that comes from `sources`.
    pub fn of_sources(&self, sources: &[&str]) -> Self {
        let mut part = self
            .filtered(|notice| sources.contains(&notice.source.as_str()), |source| sources.contains(&source));
        // A drain that names no notice in force is left over, and anyone's to clear away.
        if self.drain_for(&self.notices).is_none() {
            part.drain.clone_from(&self.drain);
        }
        part
    }

    /// The part that an agent with this intent must leave as it is.
    pub fn of_others(&self, intent: &Intent) -> Self {
        self.filtered(|notice| !intent.held.contains(&notice.id), |source| !intent.sources.contains(&source))
    }

    fn filtered(
        &self,
        has_notice: impl Fn(&ActiveNotice) -> bool,
        has_source: impl Fn(&str) -> bool,
    ) -> Self {
        let notices: Vec<_> = self.notices.iter().filter(|notice| has_notice(notice)).cloned().collect();
        Self {
            boot_id: self.boot_id.clone(),
            drain: self.drain_for(&notices).cloned(),
            notices,
            restored: self.restored.iter().filter(|notice| has_source(&notice.source)).cloned().collect(),
            served: self.served.iter().filter(|served| has_source(&served.source)).cloned().collect(),
        }
    }

    fn drain_for(&self, notices: &[ActiveNotice]) -> Option<&Drain> {
        self.drain.as_ref().filter(|drain| notices.iter().any(|notice| drain.notices.contains(&notice.id)))
    }

    /// Adds the part of other sources.
    pub fn merge(&mut self, other: Self) {
        self.notices.extend(other.notices);
        self.restored.extend(other.restored);
        self.served.extend(other.served);
        self.drain = self.drain.take().or(other.drain);
    }
}

impl ActiveNotice {
    /// Whether it is one of `notices`, and not a later one to which its source has given the same ID.
    pub fn is_among(&self, notices: &[Self]) -> bool {
        notices.iter().any(|other| {
            other.id == self.id && self.first_seen.wall() <= (other.first_seen + SIGHTING_SPREAD).wall()
        })
    }
}
