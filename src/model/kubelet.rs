//! The time that the kubelet's graceful shutdown gives pods. It is known on GKE, where a preemption begins with that shutdown.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Node, Tier};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletGrace {
    /// The kubelet's `shutdownGracePeriod`. 0 turns its graceful shutdown off.
    pub seconds: u16,
    /// The part of that which is kept for critical pods.
    pub critical_seconds: u16,
}

impl KubeletGrace {
    /// What GKE gives a Spot node, unless its pool is set up otherwise.
    const GKE_SPOT: Self = Self { seconds: 30, critical_seconds: 15 };
    const GKE_SPOT_LABELS: [&str; 2] = ["cloud.google.com/gke-spot", "cloud.google.com/gke-preemptible"];

    /// What the Node's labels imply.
    pub fn by_labels(node: &Node) -> Option<Self> {
        let is_set = |label| node.metadata.labels.get(label).is_some_and(|value| value == "true");
        Self::GKE_SPOT_LABELS.into_iter().any(is_set).then_some(Self::GKE_SPOT)
    }

    /// The kubelet's own settings, if the cloud has told them, beat the labels.
    pub fn in_force(configured: Option<Self>, by_labels: Option<Self>) -> Option<Self> {
        configured.or(by_labels).filter(|grace| grace.seconds > 0)
    }

    pub fn total(self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    /// The most that a pod gets. While the kubelet is stopping the pods, only critical ones are in a later tier.
    pub fn limit(self, tier: Tier) -> Duration {
        let critical = Duration::from_secs(self.critical_seconds.into());
        if tier == Tier::Regular { self.total().saturating_sub(critical) } else { critical }
    }
}
