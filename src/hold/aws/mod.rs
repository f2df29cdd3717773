//! An Auto Scaling group keeps an instance waiting until its termination lifecycle hook is completed, or times out.

mod api;
mod credentials;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio::time::sleep;

use self::api::{Api, Error, Instance};
use super::{Hold, Ticket};
use crate::backoff::backoff;
use crate::model::{AUTO_SCALING, ActiveNotice, Clearance, Held, LifecycleTimeouts, NoticeId};
use crate::notice::Session;
use crate::progress::{Progress, Reporter};

/// The backoff after a failure, and between two looks at an instance that is not waiting yet. Jitter doubles
/// both at most. A whole group shares its account's rate of requests.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The backoff after a refusal, which only a person can mend.
const REFUSAL_BACKOFF: Duration = Duration::from_secs(10);
/// A heartbeat is sent three times in each timeout, so that one may be lost.
const HEARTBEAT_DIVISOR: u32 = 3;

#[derive(Clone)]
pub struct AwsSettings {
    pub lifecycle_hook: String,
    /// The process's `AWS_*` variables.
    pub variables: BTreeMap<String, String>,
}

pub struct LifecycleHook {
    api: Api,
    /// Gets the hook's timeouts for each scale-in, or `None` at once if they cannot be had.
    timeouts: mpsc::UnboundedSender<(NoticeId, Option<LifecycleTimeouts>)>,
    reporter: Reporter,
}

impl LifecycleHook {
    pub fn new(
        settings: AwsSettings,
        metadata: Arc<Session>,
        timeouts: mpsc::UnboundedSender<(NoticeId, Option<LifecycleTimeouts>)>,
        reporter: &Reporter,
    ) -> Self {
        Self { api: Api::new(settings, metadata), timeouts, reporter: reporter.clone() }
    }

    /// Keeps credentials at hand for good. Their source may be a pod, which a drain stops.
    pub async fn keep_credentials(self: Arc<Self>) {
        self.api.keep_credentials(&self.reporter).await;
    }

    /// For `check`: the group's name, and the hook's timeouts. `None` if the instance is in no group.
    pub async fn look_up(
        settings: AwsSettings,
        metadata: Arc<Session>,
    ) -> Result<Option<(String, LifecycleTimeouts)>, String> {
        match Api::new(settings, metadata).find_hook().await {
            Ok((instance, timeouts)) => Ok(Some((instance.group, timeouts))),
            Err(Error::NoGroup) => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Tries until it succeeds or is pointless. Each new failure is a warning.
    async fn retry<T, F>(&self, failure: &str, attempt: impl Fn() -> F) -> Option<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (mut delays, mut last_warning) = (backoff(FIRST_BACKOFF, MAX_BACKOFF), None);
        loop {
            let error = match attempt().await {
                Ok(done) => return Some(done),
                Err(error) => error,
            };
            let warning = format!("the lifecycle hook {} {failure}: {error}", self.api.hook());
            if last_warning.as_ref() != Some(&warning) {
                self.reporter.warn(&*last_warning.insert(warning));
            }
            if error.is_final() {
                return None;
            }
            sleep(if error.is_transient() { delays() } else { REFUSAL_BACKOFF }).await;
        }
    }

    /// Returns false if the instance has gone past its wait. The group first waits for its load balancers,
    /// which can take minutes.
    async fn until_waiting(&self, mut instance: Instance) -> bool {
        let mut delays = backoff(FIRST_BACKOFF, MAX_BACKOFF);
        while !instance.is_waiting() && !instance.has_waited() {
            sleep(delays()).await;
            let Some(later) = self.retry("cannot be followed", || self.api.instance()).await else {
                return false;
            };
            instance = later;
        }
        instance.is_waiting()
    }

    /// Never returns. Without heartbeats the hook's own timeout is the deadline.
    async fn send_heartbeats(&self, instance: &Instance, timeout: Duration, ticket: &Ticket) {
        let ActiveNotice { first_seen, deadline, .. } = ticket.notice();
        // The record keeps times to the millisecond.
        if deadline.is_some_and(|deadline| deadline.since(first_seen) > timeout + Duration::from_millis(10)) {
            while self.retry("got no heartbeat", || self.api.heartbeat(instance)).await.is_some() {
                sleep(timeout / HEARTBEAT_DIVISOR).await;
            }
        }
        std::future::pending::<()>().await;
    }

    /// Returns the instance once it is waiting on the hook, and the time within which that needs a heartbeat.
    async fn find(&self, id: &NoticeId) -> Option<(Instance, Duration)> {
        let attempt = || async {
            let found = self.api.find_hook().await;
            self.timeouts.send((id.clone(), found.as_ref().ok().map(|(_, timeouts)| *timeouts))).ok();
            found
        };
        let (instance, timeouts) = self.retry("was not found", attempt).await?;
        self.until_waiting(instance.clone()).await.then_some((instance, timeouts.heartbeat))
    }
}

#[async_trait]
impl Hold for LifecycleHook {
    fn is_for(&self, notice: &ActiveNotice) -> bool {
        notice.source == AUTO_SCALING
    }

    async fn keep(&self, ticket: Ticket) {
        let Some((instance, timeout)) = self.find(&ticket.notice().id).await else { return };
        // Each attempt asks for the clearance again.
        let attempt = || async {
            let is_cleared =
                ticket.clone().cleared(|held: &Held| matches!(held.clearance, Clearance::Ended(_))).await;
            if is_cleared { self.api.complete(&instance).await.map(|()| true) } else { Ok(false) }
        };
        let completed = tokio::select! {
            biased;
            completed = self.retry("was not completed", attempt) => completed,
            () = self.send_heartbeats(&instance, timeout, &ticket) => None,
        };
        if completed == Some(true) {
            self.reporter
                .emit(Progress::Released(format!("completed the lifecycle hook {}", self.api.hook())));
        }
    }
}
