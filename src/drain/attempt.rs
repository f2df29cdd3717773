//! Sends one attempt's requests, and tells the machine what came of each.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::FusedFuture;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::machine::{Attempt, Event, HeadStart, MARK_WAIT, Write};
use crate::backoff::backoff;
use crate::clock::{Moment, until};
use crate::cluster::{ApiError, Cluster, Written};
use crate::model::Method;

/// The least time that a slow mark gets. It is just long enough to find out that the connections are dead,
/// so that the delete goes on a new one.
const MIN_HEAD_START: Duration = MARK_WAIT.saturating_add(Duration::from_millis(250));
/// The backoff of a mark that fails during its head start.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

pub struct Sender {
    pub attempt: Box<Attempt>,
    pub cluster: Cluster,
    pub events: mpsc::UnboundedSender<Event>,
    /// For the `DisruptionTarget` condition.
    pub message: String,
    pub by_hand: bool,
    /// Stops further requests. One in flight is left to finish, as cancelling it would cost its connection.
    pub cancelled: CancellationToken,
    /// Bounds how many of the pod's lost requests stay open for a late reply.
    pub lingering: Arc<Semaphore>,
}

/// When a pod queues for a permit, and what it sends under it.
struct Admission {
    delay: Duration,
    is_retry: bool,
    mark: Option<HeadStart>,
}

impl Admission {
    /// For another mark if the head start outlasts the backoff, and otherwise for the removal alone at its end.
    fn after_throttling(error: &ApiError, head_start: HeadStart) -> Self {
        let wait = error.retry_after() + backoff(FIRST_BACKOFF, MARK_WAIT)();
        let left = head_start.if_slow.since(Moment::now());
        Self { delay: wait.min(left), is_retry: true, mark: (wait < left).then_some(head_start) }
    }
}

impl Sender {
    pub async fn run(self) {
        let Attempt { delay, is_retry, mark, .. } = *self.attempt;
        let mut next = Some(Admission { delay, is_retry, mark });
        while let Some(admission) = next.take() {
            let admitted = async {
                if !admission.delay.is_zero() {
                    sleep(admission.delay).await;
                }
                self.cluster.client.permit(&self.attempt.lane, admission.is_retry).await
            };
            let Some(permit) = self.cancelled.run_until_cancelled(admitted).await else { return };
            // Boxed only now, so that pods that are waiting for a permit take little memory.
            Box::pin(permit.run(self.mark_and_remove(admission.mark, &mut next))).await.ok();
        }
    }

    /// If the mark is throttled during its head start, this ends there and sets `again`. The pod then gives its
    /// permit back, so that the 429 lowers the concurrency and the next mark draws on the retry budget.
    async fn mark_and_remove(
        &self,
        head_start: Option<HeadStart>,
        again: &mut Option<Admission>,
    ) -> Result<Written, ApiError> {
        let Some(head_start) = head_start else { return self.remove().await };
        let mut mark = pin!(self.mark(head_start).fuse());
        // A mark that is merely slow is worth a wait: the delete would be as slow, and the two would race.
        tokio::select! {
            biased;
            marked = &mut mark => {
                if let Err(error) = marked && error.is_throttled() && Moment::now() < head_start.if_slow {
                    *again = Some(Admission::after_throttling(&error, head_start));
                    return Err(error);
                }
            }
            () = until(head_start.if_slow.max(Moment::now() + MIN_HEAD_START)) => {}
            () = self.cluster.client.presumed_lost(Instant::now(), MARK_WAIT) => {}
        }
        if mark.is_terminated() { self.remove().await } else { tokio::join!(self.remove(), mark).0 }
    }

    /// Tries for as long as the head start lasts, unless it is refused or throttled.
    async fn mark(&self, head_start: HeadStart) -> Result<Written, ApiError> {
        let mut delays = backoff(FIRST_BACKOFF, MARK_WAIT);
        loop {
            let error = match self.send(Write::Mark).await {
                Err(error) if error.is_transient() && !error.is_throttled() => error,
                reply => return reply,
            };
            let retry = Moment::now() + error.retry_after() + delays();
            until(retry.min(head_start.if_failing)).await;
            if retry >= head_start.if_failing {
                return Err(error);
            }
        }
    }

    async fn remove(&self) -> Result<Written, ApiError> {
        let grace = self.attempt.timing.grace(Moment::now());
        self.send(match self.attempt.method {
            Method::Wait | Method::Finish => Write::Mark,
            Method::Request => Write::Request,
            Method::Replace => Write::Release,
            Method::Evict => Write::Evict(grace),
            Method::Delete => Write::Delete(grace),
        })
        .await
    }

    async fn send(&self, write: Write) -> Result<Written, ApiError> {
        if self.cancelled.is_cancelled() {
            return Ok(Written::Absent);
        }
        let Attempt { pod, serial, replica_set, .. } = &*self.attempt;
        let tell = |reply| self.tell(Event::Replied { uid: pod.uid.clone(), attempt: *serial, write, reply });
        self.tell(Event::Sent { uid: pod.uid.clone(), write });
        let mut request = Box::pin(async {
            match write {
                Write::Mark => self.cluster.mark(pod, &self.message).await,
                Write::Request => {
                    self.cluster.request_eviction(pod, self.by_hand).await.map(|()| Written::Accepted)
                }
                Write::Release => match replica_set {
                    Some(set) => self.cluster.release(pod, &set.template_hash).await,
                    None => Ok(Written::Absent),
                },
                Write::Evict(grace) => self.cluster.evict(pod, grace).await,
                Write::Delete(grace) => self.cluster.delete(pod, grace).await,
            }
        });
        let reply = if let Some(reply) = self.cluster.client.unless_lost(&mut request).await {
            reply
        } else {
            tell(Err(ApiError::Silent));
            let Ok(_place) = self.lingering.try_acquire() else { return Err(ApiError::Silent) };
            request.await
        };
        tell(reply.clone());
        reply
    }

    fn tell(&self, event: Event) {
        self.events.send(event).ok();
    }
}
