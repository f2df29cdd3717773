//! logind holds a shutdown back for as long as a delay lock is held, up to its own limit.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use tokio::sync::{Notify, watch};

use super::{Hold, Ticket};
use crate::clock::{Moment, until};
use crate::host::{self, BusError, Lock, Logind};
use crate::model::{ActiveNotice, Clearance, Held};
use crate::notice::shutdown::LOGIND;
use crate::progress::Reporter;

/// The lock is taken ahead of any notice, as logind grants none once a shutdown has begun.
pub struct ShutdownLock {
    /// The longest that a shutdown is held back, also by an agent that never reaches the API server.
    limit: Duration,
    may_go: watch::Sender<bool>,
    tried: Notify,
    reporter: Reporter,
}

impl ShutdownLock {
    /// Keeps a lock from now on. Returns after the first attempt to take it.
    pub async fn take(limit: Duration, reporter: &Reporter) -> Arc<Self> {
        let (may_go, tried) = (watch::Sender::default(), Notify::new());
        let lock = Arc::new(Self { limit, may_go, tried, reporter: reporter.clone() });
        let kept = lock.clone();
        // The source `logind` says why there is no bus.
        tokio::spawn(async move {
            Logind::stay_connected(|logind| kept.follow(logind), |_| kept.tried.notify_one()).await;
        });
        lock.tried.notified().await;
        lock
    }

    async fn follow(&self, logind: Logind) -> Result<Infallible, BusError> {
        let mut announcements = std::pin::pin!(logind.announcements().await?);
        let mut lock = self.ask(&logind).await;
        let delay = logind.delay().await?;
        if lock.is_some() && delay < host::USEFUL_DELAY {
            self.reporter.warn(host::short_delay(delay));
        }
        self.tried.notify_one();
        // When the shutdown that is under way was announced.
        let mut began = logind.is_preparing().await?.then(Moment::now);
        loop {
            let is_holding = lock.is_some() && began.is_some();
            let mut may_go = self.may_go.subscribe();
            let cleared = async { may_go.wait_for(|may_go| *may_go).await.is_ok() };
            let announcement = tokio::select! {
                announcement = announcements.next() => Some(announcement.ok_or(BusError::Closed)?),
                true = cleared, if is_holding => None,
                () = until(began.map(|began| began + self.limit)), if is_holding => None,
            };
            match announcement {
                None => lock = None,
                Some(true) => began = began.or(Some(Moment::now())),
                Some(false) => {
                    self.may_go.send_replace(false);
                    (lock, began) = (self.ask(&logind).await, None);
                }
            }
        }
    }

    async fn ask(&self, logind: &Logind) -> Option<Lock> {
        let refused =
            |error: &BusError| self.reporter.warn(format!("a shutdown will not wait for the drain: {error}"));
        logind.lock().await.inspect_err(refused).ok()
    }
}

#[async_trait]
impl Hold for ShutdownLock {
    fn is_for(&self, notice: &ActiveNotice) -> bool {
        notice.source == LOGIND
    }

    async fn keep(&self, mut ticket: Ticket) {
        self.may_go.send_replace(false);
        if ticket.cleared(|held: &Held| held.clearance != Clearance::Wait).await {
            self.may_go.send_replace(true);
        }
    }
}
