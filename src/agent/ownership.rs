//! Which part of the node's record is this agent's. Another agent on the node may read other sources.

use std::time::Duration;

use crate::model::{ActiveNotice, AgentState};

/// How much later one agent may see a notice than another that reads the same source.
const SIGHTING_SPREAD: Duration = Duration::from_secs(10);

impl AgentState {
    /// The part that comes from `sources`, or the rest.
    pub fn part(&self, sources: &[&str], from_them: bool) -> Self {
        let belongs = |source: &str| sources.contains(&source) == from_them;
        let filter = |notices: &[ActiveNotice]| -> Vec<_> {
            notices.iter().filter(|notice| belongs(&notice.source)).cloned().collect()
        };
        let notices = filter(&self.notices);
        // A drain that names no notice in force is left over, and anyone's to clear away.
        let names =
            |notices: &[ActiveNotice], ids: &[String]| notices.iter().any(|notice| ids.contains(&notice.id));
        let drain = self.drain.clone().filter(|drain| {
            names(&notices, &drain.notices) || (from_them && !names(&self.notices, &drain.notices))
        });
        Self {
            boot_id: self.boot_id.clone(),
            drain,
            notices,
            restored: filter(&self.restored),
            served: self.served.iter().filter(|served| belongs(&served.source)).cloned().collect(),
        }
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
