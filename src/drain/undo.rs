//! Takes back what a drain did to pods that are still there. It finds that in the cluster, whichever process did it.

use std::time::Duration;

use http::StatusCode;
use tokio::time::{sleep, timeout};

use super::driver::Driver;
use super::queue::{Feedback, Goal, Peers, WriteEvent};
use crate::backoff::backoff;
use crate::clock::Moment;
use crate::cluster::{ApiError, Cluster, Requester, Written};
use crate::model::{Pod, PodId, keys};
use crate::node::{DesiredState, Marking, NodeReconciler, Synced};
use crate::plan::Timing;
use crate::progress::Reporter;

/// How long each half of `restore`, and each list, is tried. It outlasts two requests that go unanswered.
const TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a pod that has its label back is watched for its ReplicaSet to adopt it, and conflicts are tried again.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(5);
/// The backoff between two looks at the pods meanwhile.
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// What to take back.
#[derive(Clone, Copy, Default)]
pub struct Undo {
    /// Whose EvictionRequests. The agent and a drain by hand each leave the other's alone.
    pub requests: &'static [Requester],
    /// Marks come off, and a detached pod goes back to its ReplicaSet.
    pub pods: bool,
    pub deadlines: bool,
    /// Look first in the API server's cache, which is cheap and may lag.
    pub from_cache: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Leftover {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("no ReplicaSet has adopted pod {0} yet")]
    NotAdopted(PodId),
    #[error("the API server does not evict pod {0}")]
    NotEvictable(PodId),
}

impl Leftover {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_conflict())
    }
}

/// Undoes all that last-call did to the node and its pods. The node comes first, as its record says whether to go on.
///
/// The error says how far it got, if something is left, the time is up, or it has spared a notice.
pub async fn restore(cluster: &Cluster, force: bool, reporter: &Reporter) -> Result<Synced, Synced> {
    let node = NodeReconciler::new(cluster, Marking::default(), reporter);
    node.set_desired(DesiredState::Restore { force });
    let may_go_on = timeout(TIMEOUT, node.wait_synced()).await.is_ok_and(|synced| synced.spared.is_none());
    let undo = Undo::all(&[Requester::Agent, Requester::ByHand]).run(cluster, reporter);
    let is_undone = may_go_on && timeout(TIMEOUT, undo).await.unwrap_or_default();
    // A write that was refused has been tried again meanwhile.
    let synced = node.synced();
    if is_undone && !synced.refused && synced.spared.is_none() { Ok(synced) } else { Err(synced) }
}

impl Undo {
    pub fn all(requests: &'static [Requester]) -> Self {
        Self { requests, pods: true, deadlines: true, from_cache: false }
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

    async fn retract(self, cluster: &Cluster) -> Result<(), Leftover> {
        if self.requests.is_empty() {
            return Ok(());
        }
        let requests = match cluster.client.retry_forbidden(TIMEOUT, || cluster.eviction_requests()).await {
            // Most clusters lack the API, and a credential that may not list them has made none.
            Err(error) if error.is_forbidden() || error.code() == Some(StatusCode::NOT_FOUND) => Vec::new(),
            listed => listed?,
        };
        let ours = requests.into_iter().filter(|request| self.requests.contains(&request.requester));
        let goals = ours.map(|request| (request.pod.clone(), Goal::Retract(request.into())));
        reach(Driver::new(cluster), goals.collect()).await.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Looks at the pods again for as long as one has changed under a write, or has yet to be adopted.
    async fn restore_pods(mut self, cluster: &Cluster) -> Result<(), Leftover> {
        if !self.pods {
            return Ok(());
        }
        let (mut delays, mut end) = (backoff(FIRST_BACKOFF, MAX_BACKOFF), None);
        loop {
            let list =
                || async { if self.from_cache { cluster.cached_pods().await } else { cluster.pods().await } };
            let pods = cluster.client.retry_forbidden(TIMEOUT, list).await?;
            let goals = pods.iter().filter(|pod| pod.is_active()).flat_map(|pod| self.goals(pod));
            let mut errors = reach(Driver::new(cluster), goals.collect()).await;
            let ownerless = pods.iter().filter(|pod| pod.saved_hash().is_some() && pod.controller.is_none());
            let (orphans, awaited) =
                find_orphans(cluster, ownerless.filter(|pod| pod.terminating.is_none())).await;
            errors.extend(remove(cluster, &orphans).await);

            let is_refused =
                |pod: &&Pod| errors.iter().any(|(id, error)| *id == pod.id && !error.is_conflict());
            let awaited = awaited.into_iter().find(|pod| !is_refused(pod));
            let may_settle = awaited.is_some() || errors.iter().any(|(_, error)| error.is_conflict());
            if !may_settle || Moment::now() >= *end.get_or_insert(Moment::now() + ADOPTION_TIMEOUT) {
                let not_adopted = awaited.map(|pod| Leftover::NotAdopted(pod.id.clone()));
                return errors.pop().map(|(_, error)| error).or(not_adopted).map_or(Ok(()), Err);
            }
            self.from_cache = false;
            sleep(delays()).await;
        }
    }

    fn goals(self, pod: &Pod) -> impl Iterator<Item = (PodId, Goal)> {
        let has_deadline = pod.reads_deadline && pod.annotation(keys::DEADLINE).is_some();
        let revision = || pod.revision.clone();
        let owner = match pod.saved_hash() {
            Some(hash) if pod.is_detached() => Some(Goal::Reattach { template_hash: hash.into() }),
            Some(_) if pod.controller.is_some() => Some(Goal::Tidy {
                revision: revision(),
                sync_options: pod.own_sync_options().map(String::from),
            }),
            _ => None,
        };
        let goals = [
            // It comes first, as it conflicts with any other write.
            pod.marked.then(|| Goal::Unmark { revision: revision() }),
            owner,
            (self.deadlines && has_deadline).then_some(Goal::Deadline(None)),
        ];
        goals.into_iter().flatten().map(|goal| (pod.id.clone(), goal))
    }
}

/// Returns the pods that no ReplicaSet will adopt, and those that one may.
async fn find_orphans<'a>(
    cluster: &Cluster,
    ownerless: impl Iterator<Item = &'a Pod>,
) -> (Vec<&'a Pod>, Vec<&'a Pod>) {
    let (mut orphans, mut awaited) = (Vec::new(), Vec::new());
    for pod in ownerless {
        let is_orphan = match pod.replica_set() {
            // A ReplicaSet passes over a pod that has stopped, as it has after a reboot.
            _ if pod.has_stopped() => true,
            // Its label goes back on in this round.
            _ if pod.is_detached() => false,
            None => true,
            Some(id) => {
                let found =
                    cluster.client.retry_with_timeout(WRITE_TIMEOUT, || cluster.replica_set(&id)).await;
                found.is_ok_and(|set| set.is_none_or(|set| !set.adopts(pod)))
            }
        };
        if is_orphan { orphans.push(pod) } else { awaited.push(pod) }
    }
    (orphans, awaited)
}

/// Evicts them, or else deletes them: a budget that selects only pods with no owner never opens.
async fn remove(cluster: &Cluster, orphans: &[&Pod]) -> Vec<(PodId, Leftover)> {
    let evict = |pod: &&Pod| {
        (pod.id.clone(), Goal::Evict(Timing::unhurried(pod.grace).into(), Peers::Owner(pod.id.uid.clone())))
    };
    let refusals = reach(Driver::new(cluster), orphans.iter().map(evict).collect()).await;
    let left = orphans.iter().filter(|pod| refusals.iter().any(|(id, _)| *id == pod.id));
    reach(
        Driver::new(cluster),
        left.map(|pod| (pod.id.clone(), Goal::Delete(Timing::unhurried(pod.grace).into()))).collect(),
    )
    .await
}

/// Works on each goal until it is accepted, is refused for good or has failed for 10 s, and returns the errors.
/// The goals of one pod must be adjacent, and are reached in order. It also waits for detachments in flight.
pub async fn reach(mut driver: Driver, mut goals: Vec<(PodId, Goal)>) -> Vec<(PodId, Leftover)> {
    let (end, mut errors) = (Moment::now() + WRITE_TIMEOUT, Vec::new());
    while !goals.is_empty() || driver.queue.is_detaching() {
        let firsts = goals.chunk_by(|(one, _), (other, _)| one == other).filter_map(<[_]>::first);
        driver.set_goals(firsts.map(|(pod, goal)| (pod, goal.clone())));
        for Feedback { pod, goal, event } in driver.next().await {
            match event {
                WriteEvent::Answered(Written::Blocked(error))
                | WriteEvent::Refused { error, is_final: true, .. } => {
                    errors.push((pod.clone(), error.into()));
                }
                WriteEvent::Answered(Written::SeveralBudgets | Written::NamespaceTerminating) => {
                    errors.push((pod.clone(), Leftover::NotEvictable(pod.clone())));
                }
                WriteEvent::Answered(_) => {}
                WriteEvent::Failed { error, .. } if end <= Moment::now() => {
                    errors.push((pod.clone(), error.into()));
                }
                _ => continue,
            }
            goals.retain(|(id, other)| *id != pod || *other != goal);
        }
    }
    errors
}
