//! Retries after a failure, and second attempts beside a request that is lost.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::debug;

use super::{ApiError, Client, Lane};
use crate::backoff::backoff;

/// How long a request must be unanswered, while others are answered, to get a second attempt beside it.
const HEDGE_DELAY: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// Jitter doubles this at most, so a server that is back is noticed within a second.
const MAX_BACKOFF: Duration = Duration::from_millis(500);

tokio::task_local! {
    /// Whether the request that [`unless_silent_until`] is waiting for has begun to get its reply.
    static REPLY_HAS_BEGUN: Cell<bool>;
}

pub(super) fn reply_has_begun() {
    REPLY_HAS_BEGUN.try_with(|begun| begun.set(true)).ok();
}

fn is_replying() -> bool {
    REPLY_HAS_BEGUN.try_with(Cell::get).unwrap_or(false)
}

/// Returns `None` if the reply has not begun when `given_up` returns.
async fn unless_silent_until<T>(
    given_up: impl Future<Output = ()>,
    request: impl Future<Output = T>,
) -> Option<T> {
    let waiting = async {
        let mut request = pin!(request);
        tokio::select! {
            biased;
            reply = &mut request => Some(reply),
            () = given_up => if is_replying() { Some(request.await) } else { None },
        }
    };
    REPLY_HAS_BEGUN.scope(Cell::new(false), waiting).await
}

impl Client {
    /// Waits for a request's reply, or returns `None` once the request is presumed lost.
    /// One whose reply has begun is not lost, however slowly the rest arrives.
    pub async fn unless_lost<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        unless_silent_until(self.lost(), request).await
    }

    async fn lost(&self) {
        self.presumed_lost(Instant::now(), HEDGE_DELAY).await;
        if !is_replying() {
            debug!("a request is presumed lost");
            self.connection.reconnect();
        }
    }

    /// Attempts an idempotent call until it succeeds or is refused. The caller sets the time limit.
    pub async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        self.retry_until(None, attempt).await
    }

    /// Like [`Self::retry`], under a permit. A throttled call gives that back, and queues again as a retry.
    pub async fn retry_in_lane<T, F>(
        &self,
        lane: &Lane,
        mut is_retry: bool,
        attempt: impl Fn() -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut delays = backoff(FIRST_BACKOFF, MAX_BACKOFF);
        // As an `Ok`, a 429 ends the retries under this permit.
        let attempt = || {
            attempt().map(|reply| match reply {
                Err(error) if error.is_throttled() => Ok(Err(error)),
                reply => reply.map(Ok),
            })
        };
        loop {
            let permit = self.permit(lane, is_retry).await;
            match Box::pin(permit.run(self.retry(attempt).map(Result::flatten))).await {
                Err(error) if error.is_throttled() => sleep(error.retry_after() + delays()).await,
                reply => return reply,
            }
            is_retry = true;
        }
    }

    async fn retry_until<T, F>(&self, end: Option<Instant>, attempt: impl Fn() -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let within = |time: Instant| end.map_or(time, |end| time.min(end));
        let (mut delays, mut failure) = (backoff(FIRST_BACKOFF, MAX_BACKOFF), ApiError::Silent);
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
            let given_up = async {
                match end {
                    Some(end) => timeout_at(end, self.lost()).await.unwrap_or_default(),
                    None => self.lost().await,
                }
            };
            match unless_silent_until(given_up, replied).await {
                Some(Err(error)) if error.is_transient() => {
                    let delay = error.retry_after() + delays();
                    debug!(?delay, error = ?error.to_string(), "retrying");
                    failure = error;
                    sleep_until(within(Instant::now() + delay)).await;
                }
                Some(reply) => return reply,
                None => {}
            }
            if end.is_some_and(|end| end <= Instant::now()) {
                break;
            }
        }
        Err(failure)
    }

    /// Like [`Self::retry`], for callers that would rather hear the last error than wait beyond `limit`.
    /// A reply that is arriving by then is still read to its end.
    pub async fn retry_with_timeout<T, F>(
        &self,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        self.retry_until(Some(Instant::now() + limit), attempt).await
    }
}
