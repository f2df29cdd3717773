//! Asks pods' own operators to remove them, and follows all of those requests with one watch.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::cluster::{Change, Cluster, EvictionRequest, Lane, RequestState};
use crate::model::PodId;

/// A controller that is running writes a status within a second. Nothing else shows that there is one.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A request that is left behind goes with its pod.
pub const RETRACT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HandOvers {
    cluster: Cluster,
    by_hand: bool,
    /// The requests that this drain has made and not retracted, by their pod's UID.
    open: watch::Sender<HashMap<String, RequestState>>,
    follower: OnceLock<AbortOnDropHandle<()>>,
    retractions: TaskTracker,
}

impl HandOvers {
    pub fn new(cluster: &Cluster, by_hand: bool) -> Self {
        Self {
            cluster: cluster.clone(),
            by_hand,
            open: watch::Sender::default(),
            follower: OnceLock::new(),
            retractions: TaskTracker::new(),
        }
    }

    /// Returns only if the hand-over will not happen, and says why. Its success shows in the pod.
    pub async fn ask(&self, pod: &PodId) -> String {
        let mut open = self.open.subscribe();
        let answered = async {
            self.open.send_modify(|open| _ = open.entry(pod.uid.clone()).or_insert(RequestState::Unanswered));
            let created = self
                .cluster
                .client
                .permit(&Lane::Removals, false)
                .await
                .run(self.cluster.client.retry(|| self.cluster.request_eviction(pod, self.by_hand)))
                .await;
            if let Err(error) = created {
                self.open.send_modify(|open| drop(open.remove(&pod.uid)));
                return Err(format!("no EvictionRequest could be made: {error}"));
            }
            self.follower.get_or_init(|| {
                AbortOnDropHandle::new(tokio::spawn(follow(self.cluster.clone(), self.open.clone())))
            });
            drop(open.wait_for(|open| open.get(&pod.uid) != Some(&RequestState::Unanswered)).await);
            Ok(())
        };
        if let Err(why) = timeout(ANSWER_TIMEOUT, answered)
            .await
            .unwrap_or(Err("no controller answers its EvictionRequest".into()))
        {
            return why;
        }
        loop {
            if let Some(RequestState::Failed(reason)) = open.borrow_and_update().get(&pod.uid) {
                return format!("its EvictionRequest failed: {reason}");
            }
            open.changed().await.ok();
        }
    }

    pub fn any_open(&self) -> bool {
        !self.open.borrow().is_empty()
    }

    /// Withdraws and deletes the pod's request, if it has one, in the background.
    pub fn retract(&self, pod: &PodId) {
        self.close(pod, RequestState::InProgress);
    }

    /// Deletes the request of a pod that has gone, if it has one, in the background.
    pub fn clean_up(&self, pod: &PodId) {
        self.close(pod, RequestState::Evicted);
    }

    fn close(&self, pod: &PodId, state: RequestState) {
        if self.open.send_if_modified(|open| open.remove(&pod.uid).is_some()) {
            let (cluster, mut request) = (self.cluster.clone(), EvictionRequest::of(pod));
            request.state = state;
            self.retractions.spawn(async move {
                cluster.client.retry_with_timeout(RETRACT_TIMEOUT, || cluster.retract(&request)).await
            });
        }
    }

    /// Waits for what is going on in the background.
    pub async fn flush(&self) {
        self.retractions.close();
        self.retractions.wait().await;
    }
}

async fn follow(cluster: Cluster, open: watch::Sender<HashMap<String, RequestState>>) {
    let mut watch = cluster.watch_eviction_requests();
    loop {
        let states = match watch.next().await {
            Change::Listed(requests) => {
                requests.into_iter().map(|request| (request.pod_uid, request.state)).collect()
            }
            Change::Changed(request) => vec![(request.pod_uid, request.state)],
            Change::Removed(request) => {
                vec![(request.pod_uid, RequestState::Failed("it was deleted".into()))]
            }
            // Every request then stays unanswered, and its pod goes another way.
            Change::Failed(_) | Change::Unreadable => continue,
        };
        open.send_modify(|open| {
            for (uid, state) in states {
                open.entry(uid).and_modify(|known| *known = state);
            }
        });
    }
}
