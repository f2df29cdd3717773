//! How hard the API server is pressed: requests in flight, retries, and second attempts beside slow ones.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::TaskTracker;

use super::{ApiError, Client};
use crate::backoff::backoff;

/// All agents share one service account, which is one flow to the API server's fairness. Many
/// nodes that drain at once are throttled at twice this, and a single node gains little from more.
const PERMITS: usize = 16;
/// A pod whose request hangs while others are answered gives up its turn, so that it holds up no other.
const MAX_PERMIT_HOLD: Duration = Duration::from_secs(1);
/// An attempt that is unanswered for this long, while others are answered, gets a second beside it.
const HEDGE_DELAY: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// Jitter doubles this at most, so a server that is back is noticed within a second.
const MAX_BACKOFF: Duration = Duration::from_millis(500);
/// A server's advice counts for less than the deadline.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3);

pub struct ConcurrencyLimit {
    free: Semaphore,
    /// The pods that are having their turn, or waiting for it.
    queue: TaskTracker,
}

impl ConcurrencyLimit {
    pub fn new() -> Self {
        let queue = TaskTracker::new();
        // Only a closed tracker can be waited for. It still tracks.
        queue.close();
        Self { free: Semaphore::new(PERMITS), queue }
    }
}

impl Client {
    /// Attempts an idempotent call until it succeeds or fails for good. The caller sets the time limit.
    pub async fn retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut pause = backoff(FIRST_BACKOFF, MAX_BACKOFF);
        let mut attempts = FuturesUnordered::from_iter([attempt()]);
        let (mut began, mut retry) = (Instant::now(), None);
        loop {
            let due = async move {
                if let Some(retry) = retry {
                    return sleep_until(retry).await;
                }
                self.presumed_lost(began, HEDGE_DELAY).await;
                self.connection.renew();
            };
            tokio::select! {
                Some(result) = attempts.next() => match result {
                    Err(error) if error.is_transient() => {
                        let advised = error.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER);
                        retry = Some(Instant::now() + advised + pause());
                    }
                    result => return result,
                },
                () = due => {
                    attempts.push(attempt());
                    (began, retry) = (Instant::now(), None);
                }
            }
        }
    }

    /// Like [`Self::retry`], for callers that would rather hear the error than wait out `limit`.
    pub async fn retry_with_timeout<T, F>(
        &self,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let last = tokio::sync::watch::Sender::new(ApiError::Silent);
        let noted = || async { attempt().await.inspect_err(|error| drop(last.send_replace(error.clone()))) };
        timeout(limit, self.retry(noted)).await.unwrap_or_else(|_| Err(last.borrow().clone()))
    }

    /// Runs one pod's requests when their turn comes. First come, first served.
    pub async fn with_permit<T>(&self, requests: impl Future<Output = T>) -> T {
        let turn = (self.concurrency.queue.token(), self.concurrency.free.acquire().await);
        let mut requests = pin!(requests);
        tokio::select! {
            done = &mut requests => return done,
            () = self.presumed_lost(Instant::now(), MAX_PERMIT_HOLD) => drop(turn),
        }
        requests.await
    }

    /// Returns when no pod is having, or waiting for, its turn.
    pub async fn wait_idle(&self) {
        self.concurrency.queue.wait().await;
    }
}
