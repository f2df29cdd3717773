//! Permits for writes to pods: the lane that each waits in, and the budget that all retries share.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::concurrency::{ConcurrencyLimit, Sample, Slot};
use super::{ApiError, Client};

/// Evictions in flight under one PodDisruptionBudget. They all write its status, and the server makes
/// each that loses the race wait for half a second.
const PER_DISRUPTION_BUDGET: usize = 4;
/// Background writes in flight. They must leave the server to the removals.
const BACKGROUND: usize = 4;
/// The retry budget: at most this many retries are in flight or have failed within [`COOL_DOWN`].
const RETRIES: usize = 16;
/// How long a failure keeps its share of a limit.
const COOL_DOWN: Duration = Duration::from_secs(1);
/// How long a pod whose request hangs, while others are answered, keeps its permit.
const MAX_HOLD: Duration = Duration::from_secs(1);

/// Requests in one lane never take the permits of another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lane {
    Removals,
    /// Evictions under the PodDisruptionBudget of this name.
    Budget(String),
    /// Writes that no pod's SIGTERM waits for.
    Background,
}

pub struct Lanes {
    removals: ConcurrencyLimit,
    evictions: ConcurrencyLimit,
    budgets: Mutex<BTreeMap<String, Arc<Semaphore>>>,
    background: Arc<Semaphore>,
    retries: Arc<Semaphore>,
    /// The removals that have a permit, or are waiting for one.
    busy: TaskTracker,
}

impl Lanes {
    pub fn new() -> Self {
        let busy = TaskTracker::new();
        // Only a closed tracker can be waited for. It still tracks.
        busy.close();
        Self {
            removals: ConcurrencyLimit::new(),
            evictions: ConcurrencyLimit::new(),
            budgets: Mutex::default(),
            background: Arc::new(Semaphore::new(BACKGROUND)),
            retries: Arc::new(Semaphore::new(RETRIES)),
            busy,
        }
    }

    fn of_budget(&self, name: &str) -> Arc<Semaphore> {
        let mut budgets = self.budgets.lock().unwrap_or_else(PoisonError::into_inner);
        budgets.retain(|_, lane| Arc::strong_count(lane) > 1);
        budgets.entry(name.into()).or_insert_with(|| Arc::new(Semaphore::new(PER_DISRUPTION_BUDGET))).clone()
    }
}

/// Leave to send one pod's requests.
pub struct Permit<'a> {
    client: &'a Client,
    /// A share of the retry budget, or of the background lane.
    rationed: Option<OwnedSemaphorePermit>,
    slot: Option<Slot>,
    _place: (Option<OwnedSemaphorePermit>, Option<TaskTrackerToken>),
}

impl Client {
    /// `is_retry` says that the pod's last attempt has failed.
    pub async fn permit(&self, lane: &Lane, is_retry: bool) -> Permit<'_> {
        let lanes = &self.lanes;
        let take = async |semaphore: Arc<Semaphore>| semaphore.acquire_owned().await.ok();
        if *lane == Lane::Background {
            return Permit {
                client: self,
                rationed: take(lanes.background.clone()).await,
                slot: None,
                _place: (None, None),
            };
        }
        let busy = lanes.busy.token();
        let (place, limit) = match lane {
            Lane::Budget(name) => (take(lanes.of_budget(name)).await, &lanes.evictions),
            _ => (None, &lanes.removals),
        };
        let rationed = if is_retry { take(lanes.retries.clone()).await } else { None };
        let slot = Some(limit.acquire(self.latency.round_trip()).await);
        Permit { client: self, rationed, slot, _place: (place, Some(busy)) }
    }

    /// Returns when no removal has a permit, or is waiting for one.
    pub async fn wait_idle(&self) {
        self.lanes.busy.wait().await;
    }
}

impl Permit<'_> {
    /// Runs the requests, and lets the limits learn from them.
    pub async fn run<T>(self, requests: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        let mut requests = pin!(requests);
        let reply = tokio::select! {
            biased;
            reply = &mut requests => reply,
            () = self.client.presumed_lost(Instant::now(), MAX_HOLD) => {
                self.record(Sample::PresumedLost);
                drop(self);
                return requests.await;
            }
        };
        match &reply {
            Err(error) if error.is_throttled() => {
                self.record(Sample::Throttled);
                cool_down((self.rationed, self.slot));
            }
            Err(error) if error.is_transient() => cool_down(self.rationed),
            _ => self.record(Sample::Answered),
        }
        reply
    }

    fn record(&self, sample: Sample) {
        if let Some(slot) = &self.slot {
            slot.record(sample);
        }
    }
}

fn cool_down(shares: impl Send + 'static) {
    tokio::spawn(async move {
        sleep(COOL_DOWN).await;
        drop(shares);
    });
}
