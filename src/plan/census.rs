//! Counts a Deployment's replicas, and says how long each of its pods on this node waits for them.

use super::Candidate;
use crate::clock::Moment;
use crate::model::{Replica, Wish};

/// How long a pod serves on while too few replicas stay, from the shortest up.
/// [`super::Timing::waits_for_replicas`] gives the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patience {
    /// Without it there would be fewer than a rollout leaves. This wait costs it none of its grace.
    WhileGraceFits,
    /// Without it there would be fewer than half.
    AsForBudget,
    /// Without it there would be none.
    AsLastReplica,
}

/// The pods on the node itself count only in `owned`.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Census {
    wanted: usize,
    max_unavailable: usize,
    /// Those that are available on another node, and that no drain has marked.
    staying: usize,
    /// Those that a ReplicaSet owns, wherever they are.
    owned: usize,
    /// One that no drain has marked is Ready on another node, though perhaps not for `minReadySeconds` yet.
    pub has_ready: bool,
    /// One is bound to another node, is not Ready yet, and has had no restart and no pull error.
    pub has_starting: bool,
    /// One may yet come to stay, with no help from this node.
    pub has_coming: bool,
    pub has_unschedulable: bool,
    /// One is not Ready, and has had a restart or a pull error.
    has_failing: bool,
    /// When the next one has been Ready for `minReadySeconds`.
    pub next_available: Option<Moment>,
}

impl Census {
    pub fn take(
        Candidate { deployment, .. }: &Candidate,
        replicas: &[Replica],
        node: &str,
        now: Moment,
    ) -> Self {
        let mut census = Self {
            wanted: deployment.replicas,
            max_unavailable: deployment.rolling_update.map_or(0, |limits| limits.max_unavailable),
            owned: replicas.len(),
            ..Self::default()
        };
        for replica in replicas.iter().filter(|replica| replica.node != node && !replica.is_disruption_target)
        {
            let available_at = replica.ready_since.map(|since| since + deployment.min_ready);
            census.has_ready |= available_at.is_some();
            if now.is_past(available_at) {
                census.staying += 1;
            } else if replica.is_unschedulable {
                census.has_unschedulable = true;
            } else if replica.is_failing && available_at.is_none() {
                census.has_failing = true;
            } else {
                census.has_coming = true;
                census.has_starting |= available_at.is_none() && !replica.node.is_empty();
                census.next_available = census.next_available.into_iter().chain(available_at).min();
            }
        }
        census
    }

    /// `later` is how many of this node's pods will still serve when this one goes. `None` if enough are left without it.
    pub fn patience(&self, later: usize, wish: Wish) -> Option<Patience> {
        match self.staying + later {
            left if left >= self.wanted => None,
            0 => Some(Patience::AsLastReplica),
            left if wish == Wish::Asked || 2 * left < self.wanted => Some(Patience::AsForBudget),
            left if left + self.max_unavailable < self.wanted => Some(Patience::WhileGraceFits),
            _ => None,
        }
    }

    /// Whether this pod's clients would have nowhere to go without it. `later` is as for [`Self::patience`].
    pub fn is_last_behind_cluster_ip(&self, candidate: &Candidate, later: usize) -> bool {
        candidate.has_cluster_ip && later == 0 && !self.has_ready
    }

    /// What stops the pod's ReplicaSet, such as a quota, if that may be trying to create a pod.
    pub fn creation_failure(&self, candidate: &Candidate) -> Option<String> {
        // In a rollout that is stuck, a failing pod makes up the number.
        let is_short = self.owned < self.wanted || self.has_failing;
        let failure = candidate.failure.filter(|_| is_short)?;
        Some(format!("its ReplicaSet cannot create another pod: {failure}"))
    }

    /// If not, the Deployment may have changed, or a ReplicaSet have failed.
    pub fn adds_up(&self) -> bool {
        self.owned == self.wanted && !self.has_failing
    }
}
