//! Takes back what a drain that was called off did to pods that are still there.

use futures::future::join_all;

use super::hand_over::RETRACT_TIMEOUT;
use crate::cluster::{ApiError, Cluster, EvictionRequest, Lane};
use crate::progress::Reporter;

/// A conflict means that a pod has changed, and must be looked at again.
const ROUNDS: usize = 3;

/// Whose EvictionRequests to retract. The agent and a drain by hand each leave the other's alone.
#[derive(Clone, Copy)]
pub enum Whose {
    TheAgents,
    ByHand,
    Everyones,
}

/// Retracts EvictionRequests and removes marks. It finds them in the cluster, so it works after a restart too.
///
/// Returns whether all that it found is undone, and warns of the rest.
pub async fn rollback(cluster: &Cluster, whose: Whose, reporter: &Reporter) -> bool {
    let (requests, marks) = tokio::join!(retract(cluster, whose), unmark(cluster));
    if let Err(error) = &requests {
        reporter.warn(format!("an EvictionRequest was not withdrawn: {error}"));
    }
    if let Err(error) = &marks {
        reporter.warn(format!("a pod is still marked: {error}"));
    }
    requests.is_ok() && marks.is_ok()
}

async fn retract(cluster: &Cluster, whose: Whose) -> Result<(), ApiError> {
    let is_theirs = |request: &&EvictionRequest| match whose {
        Whose::TheAgents => !request.by_hand,
        Whose::ByHand => request.by_hand,
        Whose::Everyones => true,
    };
    // Most clusters lack the API, and a credential that may not list them has made none.
    let requests = cluster.client.retry(|| cluster.eviction_requests()).await.unwrap_or_default();
    let retract =
        |request| cluster.client.retry_with_timeout(RETRACT_TIMEOUT, move || cluster.retract(request));
    join_all(requests.iter().filter(is_theirs).map(retract)).await.into_iter().collect()
}

async fn unmark(cluster: &Cluster) -> Result<(), ApiError> {
    let round = || async {
        let pods = cluster.client.retry(|| cluster.pods()).await.unwrap_or_default();
        let survivors =
            pods.iter().filter(|pod| pod.marked && pod.terminating.is_none() && !pod.has_stopped());
        let replies = survivors.map(|pod| {
            cluster.client.retry(|| async {
                cluster.client.permit(&Lane::Background, false).await.run(cluster.unmark(pod)).await
            })
        });
        let errors = join_all(replies).await.into_iter().filter_map(Result::err);
        errors.filter(|error| !error.is_not_found()).max_by_key(ApiError::is_conflict).map_or(Ok(()), Err)
    };
    for _ in 1..ROUNDS {
        match round().await {
            Err(error) if error.is_conflict() => {}
            done => return done,
        }
    }
    round().await
}
