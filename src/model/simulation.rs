//! The Node annotation by which `last-call simulate` gives the running agent a notice.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Kind, NoticeId};

/// Its times are by the API server's clock, which the command and the agent share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Simulation {
    pub kind: Kind,
    pub requested_at: Timestamp,
    pub deadline: Timestamp,
}

impl Simulation {
    pub const ANNOTATION: &str = "last-call/simulate";
    /// The source of its notice.
    pub const SOURCE: &str = "simulation";
    pub const MAX_WINDOW: Duration = Duration::from_hours(24);
    /// How long after its deadline the notice ends by itself, in case the command has died.
    pub const LAPSE: Duration = Duration::from_mins(15);

    pub fn id(&self) -> NoticeId {
        format!("{}/{}", Self::SOURCE, self.requested_at.as_millisecond())
    }
}
