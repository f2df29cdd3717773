//! Takes back what a drain did to pods that are still there. It finds that in the cluster, whichever process did it.

use std::time::Duration;

use futures::future::join;
use http::StatusCode;
use tokio::time::timeout;

use super::driver::Driver;
use super::queue::{Feedback, Goal, WriteEvent};
use crate::clock::Moment;
use crate::cluster::{ApiError, Cluster, Requester};
use crate::model::{Pod, PodId, keys};
use crate::node::{DesiredState, Marking, NodeReconciler, Synced};
use crate::progress::Reporter;

/// How long `restore`, and each list, is tried. It outlasts two requests that go unanswered.
const TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many times the pods are listed. A conflict means that one has changed, and must be looked at again.
const ROUNDS: usize = 3;

/// What to take back. A detached pod is always given back to its ReplicaSet.
#[derive(Clone, Copy, Default)]
pub struct Undo {
    /// Whose EvictionRequests. The agent and a drain by hand each leave the other's alone.
    pub requests: &'static [Requester],
    pub marks: bool,
    pub deadlines: bool,
    /// Look in the API server's cache, which is cheap and may lag.
    pub from_cache: bool,
}

/// Undoes all that last-call did to the node and its pods. `None` if some is left, or the time is up.
pub async fn restore(cluster: &Cluster, reporter: &Reporter) -> Option<Synced> {
    let node = NodeReconciler::new(cluster, Marking::default(), reporter);
    node.set_desired(DesiredState::Restore);
    let undo = Undo::all(&[Requester::Agent, Requester::ByHand]).run(cluster, reporter);
    let (synced, is_undone) = timeout(TIMEOUT, join(node.wait_synced(), undo)).await.ok()?;
    (is_undone && !synced.refused).then_some(synced)
}

impl Undo {
    pub fn all(requests: &'static [Requester]) -> Self {
        Self { requests, marks: true, deadlines: true, from_cache: false }
    }

    /// Returns false, after a warning, if something is left.
    pub async fn run(self, cluster: &Cluster, reporter: &Reporter) -> bool {
        let (requests, pods) = tokio::join!(self.retract(cluster), self.restore_pods(cluster));
        if let Err(error) = &requests {
            reporter.warn(format!("an EvictionRequest was not withdrawn: {error}"));
        }
        if let Err(error) = &pods {
            reporter.warn(format!(
                "a pod may still be marked, be out of its ReplicaSet or have a deadline: {error}"
            ));
        }
        requests.is_ok() && pods.is_ok()
    }

    async fn retract(self, cluster: &Cluster) -> Result<(), ApiError> {
        if self.requests.is_empty() {
            return Ok(());
        }
        let requests = match cluster.client.retry_forbidden(TIMEOUT, || cluster.eviction_requests()).await {
            // Most clusters lack the API, and a credential that may not list them has made none.
            Err(error) if error.is_forbidden() || error.code() == Some(StatusCode::NOT_FOUND) => Vec::new(),
            listed => listed?,
        };
        let ours = requests.into_iter().filter(|request| self.requests.contains(&request.requester));
        let goals = ours.map(|request| (request.pod.clone(), Goal::Retract(request)));
        reach(Driver::new(cluster), goals.collect()).await.pop().map_or(Ok(()), Err)
    }

    async fn restore_pods(self, cluster: &Cluster) -> Result<(), ApiError> {
        let list =
            || async { if self.from_cache { cluster.cached_pods().await } else { cluster.pods().await } };
        let mut refusals = Vec::new();
        for _ in 0..ROUNDS {
            let pods = cluster.client.retry_forbidden(TIMEOUT, list).await?;
            let goals = pods.iter().filter(|pod| pod.is_active()).flat_map(|pod| self.goals(pod));
            refusals = reach(Driver::new(cluster), goals.collect()).await;
            if !refusals.iter().any(ApiError::is_conflict) {
                break;
            }
        }
        refusals.pop().map_or(Ok(()), Err)
    }

    fn goals(self, pod: &Pod) -> impl Iterator<Item = (PodId, Goal)> {
        let has_deadline = pod.reads_deadline && pod.annotation(keys::DEADLINE).is_some();
        let goals = [
            // It comes first, as it conflicts with any other write.
            (self.marks && pod.marked).then(|| Goal::Unmark { revision: pod.revision.clone() }),
            pod.detached_hash().map(|hash| Goal::Reattach { template_hash: hash.into() }),
            (self.deadlines && has_deadline).then_some(Goal::Deadline(None)),
        ];
        goals.into_iter().flatten().map(|goal| (pod.id.clone(), goal))
    }
}

/// Works on each goal until it is accepted, is refused for good or has failed for 10 s, and returns the errors.
/// The goals of one pod must be adjacent, and are reached in order. It also waits for detachments in flight.
pub async fn reach(mut driver: Driver, mut goals: Vec<(PodId, Goal)>) -> Vec<ApiError> {
    let (end, mut errors) = (Moment::now() + WRITE_TIMEOUT, Vec::new());
    while !goals.is_empty() || driver.queue.is_detaching() {
        let firsts = goals.chunk_by(|(one, _), (other, _)| one == other).filter_map(<[_]>::first);
        driver.set_goals(firsts.map(|(pod, goal)| (pod, goal.clone())));
        for Feedback { pod, goal, event } in driver.next().await {
            match event {
                WriteEvent::Answered(_) => {}
                WriteEvent::Refused { error, is_final: true, .. } => errors.push(error),
                WriteEvent::Failed { error, .. } if end <= Moment::now() => errors.push(error),
                _ => continue,
            }
            goals.retain(|(id, other)| *id != pod || *other != goal);
        }
    }
    errors
}
