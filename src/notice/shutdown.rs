//! The operating system's shutdown: logind's signal, SIGTERM while the system is stopping, and SIGPWR.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::{oneshot, watch};

use super::{Cloud, Readings};
use crate::backoff::backoff;
use crate::clock::Moment;
use crate::host::{self, Announcement, BusError, Lock, Logind};
use crate::model::{Due, Kind, Listing, Notice, Observation, Reading, SIGPWR, SourceState};
use crate::progress::{Progress, Reporter};

pub const LOGIND: &str = "logind";
pub(super) const SYSTEMD: &str = "systemd";
/// A preemption leaves 30 s or less, so the look for one must be brief.
const ASK_TIMEOUT: Duration = Duration::from_millis(500);
/// The bus may come up after the agent, or restart. Where there is none, the pause grows. Jitter doubles both at most.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Shutdown {
    boot_id: Arc<str>,
    cloud: Arc<OnceLock<Cloud>>,
    readings: Readings,
    let_go: watch::Sender<bool>,
}

impl Shutdown {
    /// `cloud` may be filled in later, once the node has named its provider.
    pub fn new(boot_id: &str, cloud: Arc<OnceLock<Cloud>>, readings: Readings) -> Self {
        Self { boot_id: boot_id.into(), cloud, readings, let_go: watch::Sender::default() }
    }

    /// Keeps a delay lock from now on. Returns after the first attempt to take it.
    pub async fn arm(&self, reporter: &Reporter) {
        let (tried, first_attempt) = oneshot::channel::<()>();
        let (shutdown, reporter) = (self.clone(), reporter.clone());
        tokio::spawn(async move {
            let (mut tried, mut pause) = (Some(tried), backoff(FIRST_BACKOFF, MAX_BACKOFF));
            loop {
                let Err(error) = shutdown.follow_logind(&mut tried, &reporter).await;
                reporter.emit(Progress::Source { name: LOGIND, state: SourceState::Off(error.to_string()) });
                tried = None;
                if matches!(error, BusError::Closed) {
                    pause = backoff(FIRST_BACKOFF, MAX_BACKOFF);
                }
                tokio::time::sleep(pause()).await;
            }
        });
        first_attempt.await.ok();
    }

    /// While this is set, a shutdown is not held back. That includes one that logind has yet to announce, as after SIGPWR.
    pub fn let_go(&self, let_go: bool) {
        self.let_go.send_replace(let_go);
    }

    pub async fn power_failed(self) {
        self.announce(SIGPWR, Due::Unnamed, "SIGPWR").await;
    }

    /// SIGTERM is the same for a restart and a shutdown: only the system's state tells them apart.
    /// Returns whether it was a shutdown.
    pub async fn terminated(self) -> bool {
        let stopping = host::is_stopping().await;
        if stopping {
            self.announce(SYSTEMD, Due::Unnamed, "the system is stopping").await;
        }
        stopping
    }

    /// Returns when the bus goes away. Drops `tried` once the lock is held or refused.
    async fn follow_logind(
        &self,
        tried: &mut Option<oneshot::Sender<()>>,
        reporter: &Reporter,
    ) -> Result<Infallible, BusError> {
        let logind = Logind::connect().await?;
        // In this order, so that no shutdown slips through between the steps.
        let mut announcements = std::pin::pin!(logind.announcements().await?);
        let mut lock = take_lock(&logind, reporter).await;
        let mut preparing = logind.is_preparing().await?;
        let mut delay = logind.delay().await?;
        reporter.emit(Progress::Source { name: LOGIND, state: SourceState::Up });
        if lock.is_some() && delay < host::USEFUL_DELAY {
            reporter.warn(host::short_delay(delay));
        }
        *tried = None;
        loop {
            if preparing {
                // A reload may have changed it.
                delay = logind.delay().await.unwrap_or(delay);
                let held = if lock.is_some() { delay } else { Duration::ZERO };
                self.announce(LOGIND, Due::Held(held), "the system is shutting down").await;
            } else {
                self.send(Observation::now(LOGIND, Ok(Listing::default()))).await;
            }
            let announcement = tokio::select! {
                announcement = announcements.next() => announcement,
                () = self.may_proceed(), if preparing => {
                    lock = None;
                    announcements.next().await
                }
            };
            preparing = match announcement.ok_or(BusError::Closed)? {
                Announcement::Preparing(preparing) => preparing,
                Announcement::Restarted => logind.is_preparing().await?,
            };
            if !preparing {
                lock = take_lock(&logind, reporter).await;
            }
        }
    }

    /// Returns when the agent, having heard of the shutdown, lets it go. Its word from before may be about another.
    async fn may_proceed(&self) {
        let mut let_go = self.let_go.subscribe();
        let_go.wait_for(|let_go| *let_go).await.ok();
        // The whole channel is free once the agent has taken every reading, and it acts on them as it does.
        self.readings.reserve_many(self.readings.max_capacity()).await.ok();
        let_go.wait_for(|let_go| *let_go).await.ok();
    }

    /// A shutdown may be the first sign of a preemption, which drains differently, so the cloud speaks first.
    async fn announce(&self, source: &'static str, due: Due, description: &str) {
        // One ID for all three signs: a shutdown that shows them in turn is still one notice.
        let mut notice = Notice::new(format!("shutdown/{}", self.boot_id), Kind::Shutdown, due, description);
        let at = Moment::now();
        if let Some(cloud) = self.cloud.get() {
            let (urgent, window) =
                tokio::join!(cloud.ask_urgent(ASK_TIMEOUT), cloud.shutdown_window(ASK_TIMEOUT));
            notice.window = window;
            for observation in urgent {
                self.send(observation).await;
            }
        }
        self.send(Observation { source, reading: Reading::Known(Listing::of([notice])), at }).await;
    }

    async fn send(&self, observation: Observation) {
        self.readings.send(observation).await.ok();
    }
}

async fn take_lock(logind: &Logind, reporter: &Reporter) -> Option<Lock> {
    let refused =
        |error: &BusError| reporter.warn(format!("a shutdown will not wait for the drain: {error}"));
    logind.lock().await.inspect_err(refused).ok()
}
