//! What goes into a drain's machine, and what it needs from the world beside writes to pods.

use std::collections::BTreeSet;

use super::Departure;
use crate::cluster::{Change, EvictionRequest, Written};
use crate::drain::queue::{Feedback, WriteEvent};
use crate::model::{Budgets, DrainSpec, DrainState, HookId, ObjectName, Pod, Uid};
use crate::plan::{Found, Lookup};

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub spec: DrainSpec,
    /// What is on record of this drain. With an outcome, there is another result only if something changes.
    pub recorded: DrainState,
    /// An earlier process has worked on this drain.
    pub is_resumed: bool,
}

impl Terms {
    /// After an earlier drain, the API server's cache could still show a pod that has gone, or one that has been detached as if it had not.
    pub fn may_use_cache(&self) -> bool {
        !self.is_resumed && self.recorded.outcome.is_none()
    }
}

#[derive(Debug)]
pub enum DrainInput {
    Terms(Terms),
    Write(Feedback),
    Pods(Change<Pod>),
    /// `None` if they cannot be listed.
    Budgets(Option<Budgets>),
    /// The pods that a webhook on Nodes needs.
    KeptPods(BTreeSet<Uid>),
    /// The cordon, and all that goes with it, has been written or refused. Says whether the node is cordoned.
    Cordoned(bool),
    Requests(Change<EvictionRequest>),
    Found(Found),
    /// Whether it was an outage, or why that cannot be told.
    FollowedUp(Departure, Result<bool, String>),
    Volumes(Volumes),
    /// The hook that was running has finished or failed.
    HookEnded,
}

impl DrainInput {
    /// Whether it is of a kind that comes for every pod, and can wait up to a tenth of a second for the next step.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Write(Feedback {
                event: WriteEvent::Sent(_) | WriteEvent::Answered(Written::Accepted),
                ..
            }) | Self::Pods(Change::Changed(_) | Change::Removed(_))
                | Self::Found(Found::Replicas(..))
                | Self::FollowedUp(..)
        )
    }
}

/// Work that is begun when the machine first names it, and dropped when the machine no longer does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A list of the node's pods, and a watch from there. Number 0 may come from the API server's cache.
    Pods(Serial),
    Budgets(Serial),
    KeptPods,
    /// The cordon and all that goes with it. `exclude` says whether load balancers may drop the node.
    Cordon {
        exclude: bool,
    },
    /// Connections for so many pods, which are about to be removed.
    Connections(usize),
    /// A watch of the node's EvictionRequests.
    Requests,
    /// One answer, or for replicas a new one whenever they change.
    Lookup(Lookup),
    /// This ReplicaSet and its Deployment, again and again. It begins anew whenever the number of replicas changes, as the controller is then at work.
    Recheck {
        replica_set: ObjectName,
        replicas: usize,
    },
    FollowUp(Departure),
    /// A watch of the node, until it uses no volume but these.
    Volumes(Serial, Staying),
    Hook(HookId),
}

/// Another number begins the same work anew.
pub type Serial = u32;

/// The volumes of the pods that stay for now.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Staying {
    pub claims: BTreeSet<ObjectName>,
    /// How many are written into a pod's spec. Only their plugin can work out their names.
    pub inline: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Volumes {
    #[default]
    NotSeenYet,
    InUse,
    Unmounted,
    /// The credential may not look, so there is nothing to wait for.
    Hidden,
}
