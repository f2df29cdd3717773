//! Retries after a failure, and second attempts beside a request that is lost.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::{ApiError, Client};
use crate::backoff::backoff;

/// How long a request must be unanswered, while others are answered, to get a second attempt beside it.
const HEDGE_DELAY: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// Jitter doubles this at most, so a server that is back is noticed within a second.
const MAX_BACKOFF: Duration = Duration::from_millis(500);

tokio::task_local! {
    /// Whether the request that [`Client::unless_lost`] is waiting for has begun to get its reply.
    static REPLY_HAS_BEGUN: Cell<bool>;
}

pub(super) fn reply_has_begun() {
    REPLY_HAS_BEGUN.try_with(|begun| begun.set(true)).ok();
}

impl Client {
    /// Waits for a request's reply, or returns `None` once the request is presumed lost.
    /// One whose reply has begun is not lost, however slowly the rest arrives.
    pub async fn unless_lost<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        let lost = async {
            self.presumed_lost(Instant::now(), HEDGE_DELAY).await;
            if REPLY_HAS_BEGUN.try_with(Cell::get).unwrap_or(false) {
                pending::<()>().await;
            }
            debug!("a request is presumed lost");
            self.connection.reconnect();
        };
        let waiting = async {
            tokio::select! {
                biased;
                reply = request => Some(reply),
                () = lost => None,
            }
        };
        REPLY_HAS_BEGUN.scope(Cell::new(false), waiting).await
    }

    /// Attempts an idempotent call until it succeeds or is refused. The caller sets the time limit.
    pub async fn retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut delays = backoff(FIRST_BACKOFF, MAX_BACKOFF);
        // The newest attempt, and lost ones whose replies may still come.
        let mut attempts = FuturesUnordered::new();
        for serial in 0_u64.. {
            attempts.push(attempt().map(move |reply| (serial, reply)));
            let replied = async {
                while let Some((replying, reply)) = attempts.next().await {
                    if replying == serial || !reply.as_ref().is_err_and(ApiError::is_transient) {
                        return reply;
                    }
                }
                Err(ApiError::Silent)
            };
            match self.unless_lost(replied).await {
                Some(Err(error)) if error.is_transient() => {
                    let delay = error.retry_after() + delays();
                    debug!(?delay, error = ?error.to_string(), "retrying");
                    sleep(delay).await;
                }
                Some(reply) => return reply,
                None => {}
            }
        }
        Err(ApiError::Silent)
    }

    /// Like [`Self::retry`], for callers that would rather hear the last error than wait beyond `limit`.
    pub async fn retry_with_timeout<T, F>(
        &self,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let last = tokio::sync::watch::Sender::new(ApiError::Silent);
        let noted = || attempt().inspect_err(|error| last.send_modify(|last| last.clone_from(error)));
        timeout(limit, self.retry(noted)).await.unwrap_or_else(|_| Err(last.borrow().clone()))
    }
}
