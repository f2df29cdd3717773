//! Retries after a failure, and second attempts beside a request that is lost. Writes to pods have `drain/queue` for that.

use std::cell::Cell;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::{ApiError, Client, LOST_AFTER};
use crate::backoff::backoff;
use crate::clock::{Moment, until};

/// How long a 403 is tried again. An API server that is starting answers so until it has loaded its roles.
pub const FORBIDDEN_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Lets a slow server answer, and leaves a silent one with only a few probes open.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// Jitter doubles this at most, so a server that is back is noticed within a second.
const MAX_BACKOFF: Duration = Duration::from_millis(500);

type Result<T> = std::result::Result<T, ApiError>;

/// One attempt at a call.
pub trait Call<T>: Future<Output = Result<T>> {}
impl<T, F: Future<Output = Result<T>>> Call<T> for F {}

tokio::task_local! {
    /// Whether the call that is being retried has begun to get a reply. That is read to its end, however slowly it comes.
    pub(super) static REPLY_HAS_BEGUN: Cell<bool>;
}

impl Client {
    /// Attempts an idempotent call until it succeeds or is refused. The caller sets the time limit.
    pub async fn retry<T, F: Call<T>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        self.retry_with_timeout(Duration::MAX, attempt).await
    }

    /// Like [`Self::retry`], but after `limit` it returns the last failure.
    pub async fn retry_with_timeout<T, F: Call<T>>(
        &self,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let (end, mut delays) = (Moment::now() + limit, backoff(FIRST_BACKOFF, MAX_BACKOFF));
        // The newest attempt, and lost ones whose replies may still come.
        let (mut attempts, mut failure) = (FuturesUnordered::new(), ApiError::Silent);
        for serial in (0_u64..).take_while(|serial| *serial == 0 || Moment::now() < end) {
            attempts.push(attempt().map(move |reply| (serial, reply)));
            let replied = async {
                while let Some((replying, reply)) = attempts.next().await {
                    if replying == serial || !reply.as_ref().is_err_and(ApiError::is_transient) {
                        return Some(reply);
                    }
                }
                None
            };
            let racing = async {
                tokio::select! { biased; reply = replied => reply, true = self.gives_up(end) => None }
            };
            match REPLY_HAS_BEGUN.scope(Cell::new(false), racing).await {
                Some(Err(error)) if error.is_transient() => {
                    let delay = error.retry_after() + delays();
                    debug!(?delay, error = ?error.to_string(), "retrying");
                    failure = error;
                    until(end.min(Moment::now() + delay)).await;
                }
                Some(reply) => return reply,
                None => {}
            }
        }
        Err(failure)
    }

    /// Like [`Self::retry_with_timeout`], but a 403 is final only once it has lasted 5 s, or until the limit.
    pub async fn retry_forbidden<T, F: Call<T>>(
        &self,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let (end, mut final_at) = (Moment::now() + limit, None);
        loop {
            let left = end.since(Moment::now()).max(MAX_BACKOFF);
            let (reply, now) = (self.retry_with_timeout(left, &attempt).await, Moment::now());
            let is_early = now < end.min(*final_at.get_or_insert(now + FORBIDDEN_TIMEOUT));
            if !(is_early && reply.as_ref().is_err_and(ApiError::is_forbidden)) {
                return reply;
            }
            sleep(MAX_BACKOFF).await;
        }
    }

    /// Returns true once a request that is sent now is lost, or at `end`. Returns false if its reply has begun by then.
    async fn gives_up(&self, end: Moment) -> bool {
        let sent = Moment::now();
        while !REPLY_HAS_BEGUN.with(Cell::get) && Moment::now() < end {
            let overdue_at = self.latency().overdue_at(sent, LOST_AFTER);
            if Moment::now() < overdue_at {
                until(overdue_at.min(end)).await;
            } else if self.latency().has_overtaken(sent, LOST_AFTER) {
                self.reconnect_after_loss();
                break;
            } else {
                self.probe();
                let patience = PROBE_INTERVAL.min(end.since(Moment::now()));
                timeout(patience, self.latency.subscribe().changed()).await.ok();
            }
        }
        !REPLY_HAS_BEGUN.with(Cell::get)
    }

    pub fn reconnect_after_loss(&self) {
        debug!("a request is presumed lost");
        self.connection.reconnect();
    }

    /// Reads the Node on a new connection, as all the old ones may be dead. It does so once a second at most.
    pub fn probe(&self) {
        let (now, next) = (Moment::now(), *self.next_probe.borrow());
        if let (true, Ok(request)) = (next <= now, http::Request::get(&*self.probe_path).body(Vec::new())) {
            self.next_probe.send_replace(now + PROBE_INTERVAL);
            self.connection.reconnect();
            let client = self.clone();
            tokio::spawn(async move { timeout(PROBE_TIMEOUT, client.call("get node", request)).await });
        }
    }
}
