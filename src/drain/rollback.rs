//! Takes back what a drain that was called off did to pods that are still there.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::cluster::{ApiError, Cluster, EvictionRequest, Lane};
use crate::model::{Pod, keys};
use crate::node::{DesiredState, Marking, NodeReconciler, Synced};
use crate::progress::Reporter;

/// How long the retraction of one EvictionRequest is tried. One that is left behind goes with its pod.
pub const RETRACT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a rollback waits to begin. A write that was in flight when its drain was called off has landed by then.
pub const SETTLE_DELAY: Duration = Duration::from_millis(250);
/// How long `restore` tries. It outlasts two requests that go unanswered.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(30);
/// How often an undo that is refused is tried, and how far apart. After two minutes the control plane erases a mark itself.
const REFUSAL_ATTEMPTS: usize = 12;
pub(super) const REFUSAL_BACKOFF: Duration = Duration::from_secs(10);
/// How often the pods are listed. A conflict means that one has changed, and must be looked at again.
const ROUNDS: usize = 3;

/// Whose EvictionRequests to retract. The agent and a drain by hand each leave the other's alone.
#[derive(Clone, Copy)]
pub enum Whose {
    TheAgents,
    ByHand,
    Everyones,
}

/// What to take back from the pods that are still active.
#[derive(Clone, Copy, Default)]
pub struct Undo {
    pub marks: bool,
    pub releases: bool,
    pub deadlines: bool,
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

/// Retracts EvictionRequests, and takes back what was written on pods. It finds all that in the cluster, so it works after a restart too.
///
/// Returns what it could not do.
pub async fn rollback(cluster: &Cluster, whose: Whose) -> Vec<String> {
    // The agent has its upkeep for the rest.
    let all = !matches!(whose, Whose::TheAgents);
    let undo = Undo { marks: true, releases: all, deadlines: all };
    let (requests, pods) = tokio::join!(retract(cluster, whose), sweep(cluster, undo));
    let problems = [
        requests.err().map(|error| format!("an EvictionRequest was not withdrawn: {error}")),
        pods.err().map(|error| undo.failure(&error)),
    ];
    problems.into_iter().flatten().collect()
}

/// Tries again for as long as `undo` returns problems. Only the first attempt's are warnings.
pub async fn retry_refusals<F: Future<Output = Vec<String>>>(reporter: &Reporter, undo: impl Fn() -> F) {
    for attempt in 0..REFUSAL_ATTEMPTS {
        let problems = undo().await;
        if problems.is_empty() {
            return;
        }
        if attempt == 0 {
            for problem in problems {
                reporter.warn(problem);
            }
        }
        sleep(REFUSAL_BACKOFF).await;
    }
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

pub(super) async fn sweep(cluster: &Cluster, undo: Undo) -> Result<(), ApiError> {
    let round = || async { undo.apply(cluster, &cluster.client.retry(|| cluster.pods()).await?).await };
    for _ in 1..ROUNDS {
        match round().await {
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            done => return done,
        }
    }
    round().await
}

impl Undo {
    pub(super) async fn apply(self, cluster: &Cluster, pods: &[Pod]) -> Result<(), ApiError> {
        let replies = pods.iter().filter(|pod| pod.is_active()).map(|pod| self.apply_to(cluster, pod));
        let errors = join_all(replies).await.into_iter().filter_map(Result::err);
        errors.max_by_key(ApiError::is_conflict).map_or(Ok(()), Err)
    }

    async fn apply_to(self, cluster: &Cluster, pod: &Pod) -> Result<(), ApiError> {
        let mut done = Ok(());
        // The mark comes first, as its removal conflicts with any other write.
        if self.marks && pod.marked {
            done = in_background(cluster, || cluster.unmark(pod)).await;
        }
        if let (true, Some(hash)) = (self.releases, pod.released_hash()) {
            done = done.and(in_background(cluster, || cluster.put_back(&pod.id, hash)).await);
        }
        if self.deadlines && pod.reads_deadline && pod.annotation(keys::DEADLINE).is_some() {
            done = done.and(in_background(cluster, || cluster.announce(&pod.id, None)).await);
        }
        done
    }

    pub(super) fn failure(self, error: &ApiError) -> String {
        let states = [
            (self.marks, "marked with DisruptionTarget"),
            (self.releases, "released from its ReplicaSet"),
            (self.deadlines, "annotated with a deadline"),
        ];
        let states: Vec<_> =
            states.into_iter().filter(|(applies, _)| *applies).map(|(_, state)| state).collect();
        format!("a pod may still be {}: {error}", states.join(", or "))
    }
}

/// Retries a write that no removal should wait for.
pub(super) async fn in_background<T, F>(cluster: &Cluster, write: impl Fn() -> F) -> Result<(), ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    cluster.client.retry_in_lane(&Lane::Background, false, write).await.map(drop)
}
