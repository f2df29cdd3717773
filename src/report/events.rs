//! Kubernetes Events: the account that outlives the node by an hour.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::sentence::removal;
use super::text::escape_control;
use crate::clock::{Moment, until};
use crate::cluster::{Cluster, Event, Severity};
use crate::model::{Method, Outcome};
use crate::progress::{Progress, Reporter, Sink};

/// Pods' Events in flight at once. They must leave the API server to the next tier's deletes.
const LANES: usize = 4;
/// The longest that a pod's Event waits for a busy server, which other nodes' deletes need more.
const MAX_DEFERRAL: Duration = Duration::from_secs(30);
/// The longest that the Node's Events wait for its own pods' removals.
const MAX_NODE_DEFERRAL: Duration = Duration::from_secs(5);
/// An Event that is later than this tells nobody anything.
const TIMEOUT: Duration = Duration::from_mins(1);

pub struct Events {
    cluster: Cluster,
    reporter: Reporter,
    lanes: Arc<Semaphore>,
    warned: Arc<AtomicBool>,
    /// `None` unless a drain is under way.
    drain: Option<Drain>,
    /// Lets the Node's Events go. After a result the power may go at any moment.
    has_result: Arc<Notify>,
    /// Why the latest drain happened.
    explanation: Option<String>,
}

struct Drain {
    deadline: Option<Moment>,
    ended: DropGuard,
}

impl Drain {
    /// Returns when an Event that is made now can wait no longer: three quarters of the way to the deadline, or when the drain ends.
    fn deferral(&self) -> impl Future<Output = ()> + use<> {
        let (now, ended) = (Moment::now(), self.ended.token().clone());
        let longest =
            self.deadline.map_or(MAX_DEFERRAL, |deadline| MAX_DEFERRAL.min(deadline.since(now) * 3 / 4));
        async move { ended.run_until_cancelled(until(now + longest)).await.unwrap_or_default() }
    }
}

impl Events {
    pub fn new(cluster: &Cluster, reporter: &Reporter) -> Self {
        let lanes = Arc::new(Semaphore::new(LANES));
        Self {
            cluster: cluster.clone(),
            reporter: reporter.clone(),
            lanes,
            warned: Arc::default(),
            drain: None,
            has_result: Arc::default(),
            explanation: None,
        }
    }

    fn publish(&self, event: Event) {
        let (cluster, reporter, lanes, warned) =
            (self.cluster.clone(), self.reporter.clone(), self.lanes.clone(), self.warned.clone());
        let deferral = self.drain.as_ref().map(Drain::deferral);
        let has_result = self.has_result.clone().notified_owned();
        self.reporter.deliver(async move {
            let mut _lane = None;
            if event.is_about_a_pod() {
                _lane = lanes.acquire().await.ok();
                if let Some(deferral) = deferral {
                    tokio::select! {
                        biased;
                        () = cluster.client.wait_while_busy() => {}
                        () = deferral => {}
                    }
                }
                cluster.client.give_way(TIMEOUT).await;
            } else {
                tokio::select! {
                    biased;
                    () = has_result => {}
                    () = cluster.client.give_way(MAX_NODE_DEFERRAL) => {}
                }
            }
            let (client, publish) = (&cluster.client, || cluster.publish(&event));
            // Once a refusal has been final, the later Events do not each wait for theirs to become so.
            let published = if warned.load(Ordering::Relaxed) {
                Box::pin(client.retry_with_timeout(TIMEOUT, publish)).await
            } else {
                Box::pin(client.retry_forbidden(TIMEOUT, publish)).await
            };
            if let Err(error) = published
                && !warned.swap(true, Ordering::Relaxed)
            {
                reporter.warn(format!("Events cannot be written: {error}"));
            }
        });
    }
}

impl Sink for Events {
    fn take(&mut self, progress: &Progress) {
        let mut message = None;
        let (severity, reason) = match progress {
            Progress::Noticed(..) => (Severity::Warning, "TerminationNotice"),
            Progress::NoticeMoved(_) => (Severity::Normal, "TerminationNoticeMoved"),
            Progress::NoticeEnded(..) => (Severity::Normal, "TerminationNoticeEnded"),
            Progress::Planned(plan) => {
                self.explanation = Some(plan.spec.explain(self.cluster.node_name()));
                let drain =
                    Drain { deadline: plan.spec.deadline, ended: CancellationToken::new().drop_guard() };
                // New terms let the Events that are waiting go, as the deadline may be nearer now.
                if self.drain.replace(drain).is_some() {
                    return;
                }
                (Severity::Normal, "DrainStarted")
            }
            Progress::DrainEnded(report) => {
                self.drain = None;
                match report.outcome {
                    Outcome::Drained if report.did_harm() => (Severity::Warning, "Drained"),
                    Outcome::Drained => (Severity::Normal, "Drained"),
                    Outcome::Incomplete => (Severity::Warning, "DrainIncomplete"),
                }
            }
            Progress::DrainCalledOff => return self.drain = None,
            Progress::NodeRestored => (Severity::Normal, "NodeRestored"),
            Progress::PodDeleted(pod) if pod.method != Some(Method::Wait) => {
                message =
                    self.explanation.as_ref().map(|why| format!("{why}; this pod was {}", removal(pod)));
                (Severity::Warning, "NodeTermination")
            }
            Progress::Outage(_) => (Severity::Warning, "Outage"),
            Progress::JobCutShort(_) => (Severity::Warning, "JobCutShort"),
            _ => return,
        };
        let message = escape_control(&message.or_else(|| progress.sentence()).unwrap_or_default());
        self.publish(Event::new(progress.pod().cloned(), severity, reason, message));
        if let Progress::DrainEnded(_) = progress {
            self.has_result.notify_waiters();
        }
    }
}
