//! A row of `last-call status`.

use serde::Serialize;

use super::{ActiveNotice, Kind, Workload};
use crate::clock::Moment;

#[derive(Debug, Serialize)]
pub struct NodeSummary {
    pub node: String,
    pub armed: bool,
    /// Why it is not.
    pub reason: Option<String>,
    /// Those that its agent hears, beside signals. `None` if no agent says.
    pub sources: Option<Vec<String>>,
    /// The earliest deadline first.
    pub notices: Vec<NoticeSummary>,
    pub drain: Option<DrainSummary>,
    /// Those of the agent's drain, so far.
    pub outages: Vec<Workload>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NoticeSummary {
    pub kind: Kind,
    pub source: String,
    pub deadline: Option<Moment>,
    pub simulated: bool,
    /// `restore` has ended it, so it drains nothing.
    pub called_off: bool,
}

impl NoticeSummary {
    pub fn new(notice: &ActiveNotice, called_off: bool) -> Self {
        let ActiveNotice { kind, source, deadline, .. } = notice.clone();
        Self { kind, source, deadline, simulated: notice.is_simulated(), called_off }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DrainSummary {
    /// last-call has marked the node, and records no drain: a voluntary one never does.
    Cordoned,
    Draining,
    Drained,
    Incomplete,
    /// The node's record cannot be read.
    Unknown,
}
