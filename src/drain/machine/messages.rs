//! What goes into a drain's step, and what comes out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::hooks::{HookCall, HookId};
use crate::clock::Moment;
use crate::cluster::{ApiError, Change, EvictionRequest, Lane, Written};
use crate::model::{Budgets, DrainReport, DrainSpec, Grace, Method, Outcome, Pod, PodId, ReplicaSet};
use crate::plan::Timing;
use crate::progress::Progress;

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub spec: DrainSpec,
    /// The result that has already been reported for this drain. There is another only if something changes.
    pub outcome: Option<Outcome>,
    /// An earlier process has worked on this drain.
    pub is_resumed: bool,
    /// The keys of the hooks that are on record as finished, and so are not run again.
    pub finished_hooks: Vec<String>,
}

impl Terms {
    /// A cache could still show a pod that has gone, or one that has been released as if it had not.
    pub fn needs_current_pods(&self) -> bool {
        self.outcome.is_some() || self.is_resumed
    }
}

#[derive(Debug)]
pub enum Event {
    Terms(Terms),
    Pods(Change<Pod>),
    /// `None` if they cannot be known.
    Budgets(Option<Budgets>),
    Requests(Change<EvictionRequest>),
    Replicas(ReplicaSet, Change<Pod>),
    Volumes(Volumes),
    /// The node's marks have been written, or refused.
    NodeMarked,
    /// The hook that was running has finished, failed or been stopped.
    HookEnded,
    /// Comes before each request, as the watch may show its effect before the reply does, or instead.
    Sent {
        uid: crate::model::Uid,
        write: Write,
    },
    /// A request that is presumed lost gets [`ApiError::Silent`], and perhaps its real reply later.
    Replied {
        uid: crate::model::Uid,
        attempt: u32,
        write: Write,
        reply: Result<Written, ApiError>,
    },
    /// Give up, and report how far it has got.
    Stop,
}

#[derive(Debug)]
pub enum Command {
    /// Takes the place of the pod's last attempt.
    Attempt(Box<Attempt>),
    /// Send nothing more for the pod of this UID. What is in flight may finish.
    Cancel(crate::model::Uid),
    Retract(EvictionRequest),
    /// Write the deadline that the pod can read. A refusal is worth a warning if it `is_news`.
    Announce {
        pod: PodId,
        deadline: Option<String>,
        is_news: bool,
    },
    /// Follow the pods anew, from a list that does not come from a cache.
    ListPods,
    ListBudgets,
    /// So many pods are about to be removed, once the node is marked.
    WarmUp(usize),
    WatchRequests,
    /// Follow the pods that these have elsewhere, and no others.
    WatchReplicas(BTreeSet<ReplicaSet>),
    /// Follow the node until it uses no volume but these.
    WatchVolumes(Staying),
    ExcludeFromLoadBalancers(bool),
    RunHook(HookCall),
    Report(Progress),
    Status(Status),
}

/// What a drain's owner hears from it.
#[derive(Debug)]
pub enum Status {
    /// It has a result, or a new one. It goes on watching the node's pods.
    Ended(Arc<DrainReport>),
    /// A pod has landed on the drained node.
    Resumed,
    HookEnded(HookId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Mark,
    Request,
    Release,
    Evict(Grace),
    Delete(Grace),
}

/// One try at a pod: its mark, then its removal, under one permit.
#[derive(Debug)]
pub struct Attempt {
    pub pod: PodId,
    /// Counts the pod's attempts.
    pub serial: u32,
    pub delay: Duration,
    pub lane: Lane,
    /// Whether the last one has failed, so that this one draws on the retry budget.
    pub is_retry: bool,
    pub mark: Option<HeadStart>,
    /// Whether a delete would go against a budget.
    pub overrides: bool,
    /// [`Method::Wait`] sends only the mark.
    pub method: Method,
    /// The one that [`Method::Replace`] releases it from.
    pub replica_set: Option<ReplicaSet>,
    /// Gives the grace at the moment of sending, which may be long after the decision.
    pub timing: Timing,
}

/// Until when a removal waits for the pod's mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadStart {
    pub if_failing: Moment,
    pub if_slow: Moment,
}

/// The volumes of the pods that stay for now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Staying {
    pub claims: BTreeSet<Claim>,
    /// How many are written into a pod's spec. Only their plugin can work out their names.
    pub inline: usize,
}

/// A persistent volume claim's namespace and name.
pub type Claim = (String, String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Volumes {
    #[default]
    NotSeenYet,
    InUse,
    Released,
    /// The credential may not look, so there is nothing to wait for.
    Hidden,
}

/// What every part of a step works with, and where it leaves its commands.
pub struct Context {
    pub now: Moment,
    /// A drain by hand with no deadline, which alone gives up on a pod that is refused.
    pub is_voluntary: bool,
    /// How many deletes, of any pod, have hung or met a server error since one was last accepted.
    pub failed_deletes: u32,
    pub jitter: fastrand::Rng,
    pub commands: Vec<Command>,
}

impl Context {
    pub fn push(&mut self, command: Command) {
        self.commands.push(command);
    }

    pub fn report(&mut self, progress: Progress) {
        self.push(Command::Report(progress));
    }

    pub fn has_passed(&self, moment: Option<Moment>) -> bool {
        moment.is_some_and(|moment| moment <= self.now)
    }
}
