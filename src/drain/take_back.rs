//! Takes back what a drain that was called off did to pods that are still there.

use futures::future::join_all;

use super::hand_over::RETRACT_LIMIT;
use crate::cluster::{ApiError, Cluster};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Whose {
    /// A drain by hand is undone only by hand.
    TheAgents,
    Everyones,
}

/// Retracts EvictionRequests and removes marks. It finds them in the cluster, so it works after a restart too.
pub async fn take_back(cluster: &Cluster, whose: Whose) {
    let requests = async {
        let mut requests = cluster.persist(|| cluster.eviction_requests()).await.unwrap_or_default();
        requests.retain(|request| whose == Whose::Everyones || !request.by_hand);
        join_all(requests.iter().map(|request| cluster.try_for(RETRACT_LIMIT, || cluster.retract(request))))
            .await;
    };
    let marks = async {
        // A conflict means that a pod has changed, and must be looked at again.
        const ROUNDS: usize = 3;
        for _ in 0..ROUNDS {
            let pods = cluster.persist(|| cluster.pods()).await.unwrap_or_default();
            let survivors =
                pods.iter().filter(|pod| pod.marked && pod.terminating.is_none() && !pod.has_stopped());
            let replies =
                join_all(survivors.map(|pod| cluster.in_turn(cluster.persist(|| cluster.unmark(pod))))).await;
            if !replies.iter().any(|reply| reply.as_ref().is_err_and(ApiError::is_conflict)) {
                break;
            }
        }
    };
    tokio::join!(requests, marks);
}
