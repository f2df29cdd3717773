//! Takes back what a drain that was called off did to pods that are still there.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use crate::cluster::{ApiError, Cluster, EvictionRequest, Lane};
use crate::node::{DesiredState, Marking, NodeReconciler, Synced};
use crate::progress::Reporter;

/// How long the retraction of one EvictionRequest is tried. One that is left behind goes with its pod.
pub const RETRACT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long `restore` tries. It outlasts two requests that go unanswered.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the pods are listed. A conflict means that one has changed, and must be looked at again.
const ROUNDS: usize = 3;

/// Whose EvictionRequests to retract. The agent and a drain by hand each leave the other's alone.
#[derive(Clone, Copy)]
pub enum Whose {
    TheAgents,
    ByHand,
    Everyones,
}

/// Undoes all that last-call did to the node and its pods. `None` if some is left, which it warns of.
pub async fn restore(cluster: &Cluster, reporter: &Reporter) -> Option<Synced> {
    let node = NodeReconciler::new(cluster, Marking::default(), reporter);
    node.set_desired(DesiredState::Restore);
    let undone = async { tokio::join!(node.wait_synced(), rollback(cluster, Whose::Everyones)) };
    let (synced, problems) = timeout(RESTORE_TIMEOUT, undone).await.ok()?;
    for problem in &problems {
        reporter.warn(problem);
    }
    (problems.is_empty() && !synced.refused).then_some(synced)
}

/// Retracts EvictionRequests and removes marks. It finds them in the cluster, so it works after a restart too.
///
/// Returns what it could not do.
pub async fn rollback(cluster: &Cluster, whose: Whose) -> Vec<String> {
    let (requests, marks) = tokio::join!(retract(cluster, whose), unmark(cluster));
    let problems = [
        requests.err().map(|error| format!("an EvictionRequest was not withdrawn: {error}")),
        marks.err().map(|error| format!("a pod may still be marked with DisruptionTarget: {error}")),
    ];
    problems.into_iter().flatten().collect()
}

async fn retract(cluster: &Cluster, whose: Whose) -> Result<(), ApiError> {
    let is_theirs = |request: &&EvictionRequest| match whose {
        Whose::TheAgents => !request.by_hand,
        Whose::ByHand => request.by_hand,
        Whose::Everyones => true,
    };
    let requests = match cluster.client.retry(|| cluster.eviction_requests()).await {
        // Most clusters lack the API, and a credential that may not list them has made none.
        Err(error) if error.is_bad_credential() || error.code() == Some(http::StatusCode::NOT_FOUND) => {
            Vec::new()
        }
        listed => listed?,
    };
    let retract =
        |request| cluster.client.retry_with_timeout(RETRACT_TIMEOUT, move || cluster.retract(request));
    join_all(requests.iter().filter(is_theirs).map(retract)).await.into_iter().collect()
}

async fn unmark(cluster: &Cluster) -> Result<(), ApiError> {
    let client = &cluster.client;
    let round = || async {
        let pods = client.retry(|| cluster.pods()).await?;
        let survivors =
            pods.iter().filter(|pod| pod.marked && pod.terminating.is_none() && !pod.has_stopped());
        let replies = survivors.map(|pod| async {
            client.permit(&Lane::Background, false).await.run(client.retry(|| cluster.unmark(pod))).await
        });
        let errors = join_all(replies).await.into_iter().filter_map(Result::err);
        errors.max_by_key(ApiError::is_conflict).map_or(Ok(()), Err)
    };
    for _ in 1..ROUNDS {
        match round().await {
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            done => return done,
        }
    }
    round().await
}
