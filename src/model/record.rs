//! The whole schema of the Node annotation `last-call/state`. `docs/record.md` describes it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HookId, Kind, NoticeId, Outcome, Simulation, Uid, Workload};
use crate::clock::Moment;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub state: AgentState,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Entry>,
    /// A voluntary drain is running on a node that someone else has cordoned. It has no mark by which to tell
    /// that `restore` has been run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not", rename = "drainingByHand")]
    pub is_draining_by_hand: bool,
    /// One for each drain by hand that is running, or was when it was killed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leases: Vec<Lease>,
    /// A record that could not be read. It is put back once this one is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub displaced: Option<String>,
}

impl Record {
    pub fn claims(&self, mark: &NodeMark) -> bool {
        self.marks.iter().any(|entry| entry.mark == *mark)
    }

    pub fn is_claimed_by_hand(&self) -> bool {
        self.is_draining_by_hand || self.marks.iter().any(|entry| entry.by_hand)
    }

    /// The notices that have marked the node or begun a drain. Next week's maintenance has done neither.
    pub fn notices_acted_on(&self) -> Vec<ActiveNotice> {
        let marking = self.marks.iter().flat_map(|entry| &entry.for_notices);
        let ids = marking.chain(self.state.drain.iter().flat_map(|drain| &drain.notices));
        self.state.notices.iter().filter(|notice| ids.clone().any(|id| *id == notice.id)).cloned().collect()
    }

    /// `now` is by the API server's clock.
    pub fn live_leases(&self, now: Timestamp) -> impl Iterator<Item = &Lease> {
        self.leases.iter().filter(move |lease| !lease.has_expired(now))
    }
}

/// Shows that a drain by hand is still running, so that no other process puts its pods back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// A random number.
    pub holder: u32,
    /// By the API server's clock.
    pub renewed_at: Timestamp,
}

impl Lease {
    pub const RENEWAL: Duration = Duration::from_secs(15);
    /// It outlasts two renewals that fail.
    const DURATION: Duration = Duration::from_secs(45);

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now.duration_since(self.renewed_at).unsigned_abs() > Self::DURATION
    }
}

/// A mark that last-call added, and for whom.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub mark: NodeMark,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub for_notices: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_hand: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum NodeMark {
    Cordon,
    LoadBalancerLabel,
    Annotation {
        key: String,
    },
    Taint(Taint),
    /// These live in the status, and are written by a request of their own.
    Conditions,
}

impl NodeMark {
    pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    /// The taint with which the control plane answers a cordon.
    pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
}

impl fmt::Display for NodeMark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cordon => f.write_str("cordon"),
            Self::LoadBalancerLabel => f.write_str("load balancer label"),
            Self::Annotation { key } => write!(f, "annotation {key}"),
            Self::Taint(taint) => write!(f, "taint {}", taint.key),
            Self::Conditions => f.write_str("conditions"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl Taint {
    pub fn of_cordon() -> Self {
        Self { key: NodeMark::CORDON_TAINT.into(), value: String::new(), effect: "NoSchedule".into() }
    }
}

/// What the agent must still know after a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentState {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<ActiveNotice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub served: Vec<Served>,
    /// Notices that `restore` has called off, until their agent has seen that.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restored: Vec<ActiveNotice>,
}

impl AgentState {
    /// Whether its drain is for a game day.
    pub fn is_simulating(&self) -> bool {
        let is_cause =
            |notice: &ActiveNotice| self.drain.iter().any(|drain| drain.notices.contains(&notice.id));
        self.notices.iter().any(|notice| notice.is_simulated() && is_cause(notice))
    }

    pub fn is_empty(&self) -> bool {
        self.notices.is_empty() && self.drain.is_none() && self.served.is_empty() && self.restored.is_empty()
    }
}

/// A notice that is in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveNotice {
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

impl ActiveNotice {
    pub fn is_simulated(&self) -> bool {
        self.source == Simulation::SOURCE
    }

    /// Whether the machine is really about to go, so that calling the notice off would cost its pods their drain.
    pub fn is_imminent(&self, now: Moment) -> bool {
        matches!(self.kind, Kind::Preemption | Kind::Shutdown)
            && !self.is_simulated()
            && self.deadline.is_some_and(|deadline| now < deadline)
    }
}

/// The one drain that the notices in force have called for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub notices: Vec<NoticeId>,
    pub start: Moment,
    pub deadline: Option<Moment>,
    #[serde(flatten)]
    pub state: DrainState,
}

/// How far a drain has got. The drain itself works this out, and the agent only puts it on record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainState {
    /// `None` until it has ended.
    pub outcome: Option<Outcome>,
    /// They are not run again for as long as any notice calls for a drain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finished_hooks: Vec<HookId>,
    /// The pods that are left running, because their controllers would only put them on the node again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replacements: Vec<Uid>,
    /// As in its result, for a restart and for `simulate`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<Workload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outages_error: Option<String>,
}

/// A notice that is over although its source still lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Served {
    pub id: NoticeId,
    pub source: String,
    /// The time as the source wrote it. Another one, in the future, makes it a notice again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_time: Option<Timestamp>,
    /// The notice, if it is `restore` that ended it. The machine may go all the same, and `status` says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub called_off: Option<ActiveNotice>,
}
