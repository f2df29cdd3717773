//! Removes one pod, in the gentlest way that still leaves it its whole grace.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use tokio::sync::{SetOnce, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::hand_over::HandOvers;
use crate::backoff::backoff;
use crate::clock::{Moment, until};
use crate::cluster::{ApiError, Cluster, Lane, Written};
use crate::model::{Grace, Method, PodId, RemovalPlan, Schedule};
use crate::progress::Reporter;

/// How long a mark that is failing may hold up its delete.
const MARK_WAIT: Duration = Duration::from_secs(1);
/// The control plane erases the mark of a pod that is still not deleted after two minutes.
const MARK_LIFE: Duration = Duration::from_secs(90);
/// A budget opens when a replacement becomes ready, which takes seconds at best. Jitter doubles both at most.
const FIRST_EVICTION_BACKOFF: Duration = Duration::from_millis(500);
const MAX_EVICTION_BACKOFF: Duration = Duration::from_secs(2);

/// What a removal tells the ledger.
#[derive(Debug)]
pub enum Note {
    /// Comes before each request, as the watch may show its effect before the reply does, or instead.
    Trying(Attempt),
    Accepted,
    /// Not now.
    Blocked {
        why: String,
        by_budget: bool,
    },
    /// Not at all.
    Refused(String),
}

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub method: Method,
    pub grace: Grace,
}

pub struct Remover {
    pub cluster: Cluster,
    pub reporter: Reporter,
    pub hand_overs: Arc<HandOvers>,
    pub notes: mpsc::UnboundedSender<(String, Note)>,
    pub pod: PodId,
    pub removal_plan: RemovalPlan,
    pub schedule: Schedule,
    /// For the `DisruptionTarget` condition.
    pub message: Arc<str>,
    /// Set once the pod is terminating. Retries stop; a request in flight is left to finish, as
    /// cancelling it would cost its connection.
    pub leaving: Arc<AtomicBool>,
}

impl Remover {
    pub async fn run(self) {
        if let Some(objection) = self.removal_plan.objection {
            return self.note(Note::Refused(objection.to_string()));
        }
        let gentle_until = self.schedule.gentle_until(self.removal_plan.tier, self.removal_plan.grace_asked);
        if self.removal_plan.method(&self.schedule, Moment::now()) == Method::Request {
            self.note(Note::Trying(Attempt {
                method: Method::Request,
                grace: Grace::within(self.removal_plan.grace_asked),
            }));
            let why = tokio::select! {
                why = Box::pin(self.hand_overs.ask(&self.pod)) => why,
                () = until(gentle_until) => "the hand-over did not finish in time".into(),
            };
            if self.is_leaving() {
                return;
            }
            self.hand_overs.retract(&self.pod);
            self.note(Note::Blocked { why, by_budget: false });
        }
        let in_time = gentle_until.is_none_or(|until| Moment::now() < until);
        if self.removal_plan.evict && (in_time || !self.removal_plan.may_override) {
            let settled = tokio::select! {
                settled = Box::pin(self.evict()) => settled,
                () = until(gentle_until), if self.removal_plan.may_override => false,
            };
            if settled {
                return;
            }
        }
        Box::pin(self.mark_and_delete()).await;
    }

    /// Goes on until the pod is evicted or never will be. Returns false if it should be deleted instead.
    async fn evict(&self) -> bool {
        let has_deadline = self.schedule.cut_off(self.removal_plan.tier).is_some();
        let mut pause = backoff(FIRST_EVICTION_BACKOFF, MAX_EVICTION_BACKOFF);
        loop {
            let attempt = || async {
                match self.attempt(Method::Evict) {
                    Some(grace) => self.cluster.evict(&self.pod, grace).await,
                    None => Ok(Written::Absent),
                }
            };
            let (why, by_budget, hopeless) = match self
                .cluster
                .client
                .permit(&Lane::Removals, false)
                .await
                .run(self.cluster.client.retry(attempt))
                .await
            {
                Ok(written @ (Written::Accepted | Written::Absent)) => {
                    self.conclude(Ok(written));
                    return true;
                }
                Ok(Written::NamespaceTerminating) if self.removal_plan.may_override => return false,
                Ok(Written::NamespaceTerminating) => ("its namespace is being deleted".into(), false, false),
                Ok(Written::Blocked(reply)) => (self.why_blocked(&reply), true, false),
                Ok(Written::SeveralBudgets) => ("several disruption budgets select it".into(), true, true),
                Err(error) => (format!("its eviction was refused: {error}"), false, true),
            };
            if hopeless && !has_deadline {
                self.note(Note::Refused(why));
                return true;
            }
            self.note(Note::Blocked { why, by_budget });
            if hopeless && self.removal_plan.may_override {
                // A budget that cannot be asked is still honoured until the pod's time runs out.
                pending::<()>().await;
            }
            sleep(pause()).await;
        }
    }

    fn why_blocked(&self, reply: &ApiError) -> String {
        match &self.removal_plan.exhausted_budget {
            Some(budget) => format!("disruption budget {budget} allows no eviction"),
            None => reply.to_string(),
        }
    }

    async fn mark_and_delete(&self) {
        let due = Instant::now();
        while !self.is_leaving() {
            let failure = SetOnce::new();
            let mark = self.mark(&failure).shared();
            let deleted = async {
                if self
                    .head_start(mark.clone(), &failure, due)
                    .await
                    .is_none_or(|written| !matches!(written, Written::Absent))
                {
                    // A mark that is not in yet goes on beside the delete.
                    tokio::select! {
                        () = self.delete() => {}
                        () = mark.clone().then(|_| pending()) => {}
                    }
                }
            };
            if self
                .cluster
                .client
                .permit(&Lane::Removals, false)
                .await
                .run(timeout(MARK_LIFE, deleted).map_err(|_| ApiError::Silent))
                .await
                .is_ok()
            {
                mark.await;
                return;
            }
        }
    }

    /// Waits for the mark, unless it is failing or lost. One that is merely slow is worth the wait:
    /// the delete would be as slow, and the two would race for the pod.
    async fn head_start(
        &self,
        mark: impl Future<Output = Written>,
        failure: &SetOnce<ApiError>,
        due: Instant,
    ) -> Option<Written> {
        let sent = Instant::now();
        let failing = async {
            // A broken webhook fails every pod's mark. Their seconds must not add up, turn after turn.
            let is_broken = failure.wait().await.code().is_some_and(|code| code.is_server_error());
            sleep_until(if is_broken { due } else { sent } + MARK_WAIT).await;
        };
        tokio::select! {
            biased;
            written = mark => Some(written),
            () = failing => None,
            () = self.cluster.client.presumed_lost(sent, MARK_WAIT) => None,
        }
    }

    /// Leaves its first `failure` for others to see, and goes on trying.
    async fn mark(&self, failure: &SetOnce<ApiError>) -> Written {
        let attempt = || {
            self.cluster.mark(&self.pod, &self.message).inspect_err(|error| drop(failure.set(error.clone())))
        };
        self.cluster.client.retry(attempt).await.unwrap_or_else(|error| {
            self.reporter.warn(format!("pod {} was not marked with DisruptionTarget: {error}", self.pod));
            Written::Accepted
        })
    }

    async fn delete(&self) {
        let attempt = || async {
            match self.attempt(Method::Delete) {
                Some(grace) => self.cluster.delete(&self.pod, grace).await,
                None => Ok(Written::Absent),
            }
        };
        self.conclude(self.cluster.client.retry(attempt).await);
    }

    /// Works the grace out anew. `None` if the pod needs no request any more.
    fn attempt(&self, method: Method) -> Option<Grace> {
        let grace = self.schedule.grace(self.removal_plan.tier, self.removal_plan.grace_asked, Moment::now());
        (!self.is_leaving()).then(|| self.note(Note::Trying(Attempt { method, grace }))).map(|()| grace)
    }

    fn conclude(&self, reply: Result<Written, ApiError>) {
        match reply {
            Ok(Written::Accepted) => self.note(Note::Accepted),
            // Only the watch may say that a pod is gone.
            Ok(_) => {}
            Err(error) => self.note(Note::Refused(format!("its deletion was refused: {error}"))),
        }
    }

    fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::Relaxed)
    }

    fn note(&self, note: Note) {
        self.notes.send((self.pod.uid.clone(), note)).ok();
    }
}
