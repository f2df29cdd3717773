//! Reads what the planner asks about the pods' workloads, a few things at a time.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::machine::Departure;
use crate::backoff::backoff;
use crate::clock::Moment;
use crate::cluster::{
    ApiError, Change, Cluster, FORBIDDEN_TIMEOUT, GET_OWNERS, LIST_PODS, LIST_SERVICES, Permission,
};
use crate::model::{ObjectName, Pod, Replica, ReplicaSelector, Service, Uid, Workload};
use crate::open_files;
use crate::plan::{Cover, Found, Lookup};

/// Half as many as the pods that are removed at once. With more, the nodes of a pool are throttled.
const CONCURRENCY: usize = 8;
/// Outages are looked for in slots of their own, as no pod waits for that.
const OUTAGE_CONCURRENCY: usize = 4;
/// So are owners read again. The slower the server answers, the fewer of those reads it gets.
const RECHECK_CONCURRENCY: usize = 2;
/// A read that has taken this long lets the next one begin.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// How long a pod waits to learn whether its volume is local.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(5);
/// The backoff between two reads of the owners. A quota's refusal shows at once, and a busy controller takes seconds.
const FIRST_RECHECK: Duration = Duration::from_millis(500);
const MAX_RECHECK: Duration = Duration::from_secs(4);
/// How often replicas are listed for which no watch is left.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Each watch keeps a connection. A drain of many nodes must have enough left for its deletes.
static WATCHES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(open_files::max_connections() / 4));

#[derive(Clone)]
pub struct Lookups {
    cluster: Cluster,
    slots: Arc<Semaphore>,
}

impl Lookups {
    pub fn new(cluster: &Cluster) -> Self {
        Self::with_slots(cluster, CONCURRENCY)
    }

    pub fn for_outages(cluster: &Cluster) -> Self {
        Self::with_slots(cluster, OUTAGE_CONCURRENCY)
    }

    pub fn for_rechecks(cluster: &Cluster) -> Self {
        Self::with_slots(cluster, RECHECK_CONCURRENCY)
    }

    fn with_slots(cluster: &Cluster, slots: usize) -> Self {
        Self { cluster: cluster.clone(), slots: Arc::new(Semaphore::new(slots)) }
    }

    /// Whether a pod of the workload that these Services select leaves an outage behind, if only the pods serve for
    /// which `serves` holds.
    pub async fn is_outage(
        &self,
        workload: &Workload,
        services: &[Service],
        limit: Duration,
        serves: impl Fn(&Pod) -> bool,
    ) -> Result<bool, String> {
        let mut covers = Vec::new();
        for service in services {
            let cover =
                self.read(&[LIST_PODS], limit, || self.cluster.cover(workload, service, &serves)).await;
            covers.push(cover.map_err(|error| format!("a Service's pods cannot be listed: {error}"))?);
            if covers.contains(&Cover::SameWorkload) {
                break;
            }
        }
        Ok(Cover::is_outage(&covers))
    }

    /// The same for a pod that has stopped serving. It lets the removals that are in flight go first.
    pub async fn follow_up(self, Departure { workload, services, at }: Departure) -> Result<bool, String> {
        let client = &self.cluster.client;
        client.give_way(STALLED_AFTER).await;
        let at = Some(client.skew().to_theirs(at.wall()));
        self.is_outage(&workload, &services, Duration::MAX, |pod| pod.is_serving() && pod.ready_since <= at)
            .await
    }

    /// One answer. A failure that lasts for `limit` counts as a refusal.
    pub async fn find(&self, lookup: Lookup, limit: Duration) -> Found {
        let cluster = &self.cluster;
        let found = match &lookup {
            Lookup::Services(namespace) => {
                let services = self.read(&[LIST_SERVICES], limit, || cluster.services(namespace)).await;
                services.map(|services| Found::Services(namespace.clone(), services))
            }
            Lookup::Owners(replica_set) => {
                let owners = self.read(&GET_OWNERS, limit, || cluster.owners(replica_set)).await;
                owners.map(|owners| Found::Owners(replica_set.clone(), owners.into()))
            }
            Lookup::Replicas(selector) => {
                self.read(&[], limit, || cluster.replicas(selector)).await.map(|pods| {
                    Found::Replicas(
                        selector.clone(),
                        pods.iter().filter_map(|pod| self.replica(pod, selector)).collect(),
                    )
                })
            }
            Lookup::Volume(claim) => {
                let is_local = self.read(&[], limit.min(VOLUME_TIMEOUT), || cluster.is_local(claim)).await;
                is_local.map(|is_local| Found::Volume(claim.clone(), is_local))
            }
        };
        found.unwrap_or_else(|error| refused(lookup, &error))
    }

    /// Tells one answer, or for replicas a new one whenever they change.
    pub async fn follow(self, lookup: Lookup, from_cache: bool, tell: impl Fn(Found)) {
        let Lookup::Replicas(selector) = &lookup else { return tell(self.find(lookup, Duration::MAX).await) };
        loop {
            if let Ok(_permit) = WATCHES.try_acquire() {
                return self.watch(selector, from_cache, tell).await;
            }
            tell(self.find(lookup.clone(), Duration::MAX).await);
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Tells the owners again and again, ever less often.
    pub async fn recheck(self, replica_set: ObjectName, tell: impl Fn(Found)) {
        let mut delays = backoff(FIRST_RECHECK, MAX_RECHECK);
        loop {
            sleep(delays()).await;
            tell(self.find(Lookup::Owners(replica_set.clone()), Duration::MAX).await);
        }
    }

    async fn watch(&self, selector: &ReplicaSelector, from_cache: bool, tell: impl Fn(Found)) {
        let first = async {
            let mut watch = self.cluster.watch_replicas(selector, from_cache);
            (watch.next().await, watch)
        };
        let ((mut change, mut watch), began) = (self.in_turn(first).await, Instant::now());
        let mut replicas = BTreeMap::<Uid, Replica>::new();
        loop {
            let of = |pod: &Pod| self.replica(pod, selector).map(|replica| (replica.uid.clone(), replica));
            let is_news = match change {
                Change::Listed(pods) => {
                    replicas = pods.iter().filter_map(of).collect();
                    true
                }
                Change::Changed(pod) => {
                    let (old, new) = (replicas.remove(&pod.id.uid), of(&pod));
                    replicas.extend(new);
                    old.as_ref() != replicas.get(&pod.id.uid)
                }
                Change::Removed(pod) => replicas.remove(&pod.id.uid).is_some(),
                Change::Failed(error) => {
                    let is_early = error.is_forbidden() && began.elapsed() < FORBIDDEN_TIMEOUT;
                    if !error.is_transient() && !is_early {
                        tell(refused(Lookup::Replicas(selector.clone()), &error));
                    }
                    false
                }
                Change::Unreadable => false,
            };
            if is_news {
                tell(Found::Replicas(selector.clone(), replicas.values().cloned().collect()));
            }
            change = watch.next().await;
        }
    }

    fn replica(&self, pod: &Pod, selector: &ReplicaSelector) -> Option<Replica> {
        Replica::of(pod, selector, self.cluster.client.skew(), Moment::now())
    }

    /// A 403 may pass, and is tried for 5 s. No pod waits for that if the server confirms that a right is missing.
    async fn read<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        rights: &[Permission],
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, ApiError> {
        let client = &self.cluster.client;
        let reading = async {
            let first = client.retry_with_timeout(limit, &attempt).await;
            if !first.as_ref().is_err_and(ApiError::is_forbidden) {
                return first;
            }
            for right in rights {
                if let Ok(Ok(false)) = timeout(STALLED_AFTER, self.cluster.may(*right)).await {
                    return first;
                }
            }
            client.retry_forbidden(limit, &attempt).await
        };
        self.in_turn(reading).await
    }

    async fn in_turn<T>(&self, read: impl Future<Output = T>) -> T {
        let (slot, mut read) = (self.slots.acquire().await, pin!(read));
        if let Ok(answer) = timeout(STALLED_AFTER, &mut read).await {
            return answer;
        }
        drop(slot);
        read.await
    }
}

fn refused(lookup: Lookup, error: &ApiError) -> Found {
    let what = match lookup {
        Lookup::Services(_) => "Services",
        Lookup::Owners(_) => "ReplicaSet or Deployment",
        Lookup::Replicas(_) => "replicas",
        Lookup::Volume(_) => "volume",
    };
    Found::Refused(lookup, format!("its {what} cannot be read: {error}"))
}
