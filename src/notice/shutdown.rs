//! The operating system's shutdown: logind's signal, SIGTERM while the system is stopping, and SIGPWR.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;

use super::{Cloud, Readings};
use crate::clock::Moment;
use crate::host::{self, BusError, Logind};
use crate::model::{Due, Kind, Listing, Notice, Observation, Reading, SIGPWR, SourceState};
use crate::progress::{Progress, Reporter};

pub const LOGIND: &str = "logind";
pub(super) const SYSTEMD: &str = "systemd";
/// A preemption leaves 30 s or less, so the look for one must be brief.
const ASK_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Shutdown {
    boot_id: Arc<str>,
    cloud: Arc<OnceLock<Cloud>>,
    readings: Readings,
}

impl Shutdown {
    /// `cloud` may be filled in later, once the node has named its provider.
    pub fn new(boot_id: &str, cloud: Arc<OnceLock<Cloud>>, readings: Readings) -> Self {
        Self { boot_id: boot_id.into(), cloud, readings }
    }

    /// Listens to logind from now on.
    pub async fn listen(self, reporter: Reporter) {
        let is_off = |error: &BusError| {
            reporter.emit(Progress::Source { name: LOGIND, state: SourceState::Off(error.to_string()) });
        };
        Logind::stay_connected(|logind| self.follow_logind(logind, &reporter), is_off).await;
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

    /// Returns when the bus goes away.
    async fn follow_logind(&self, logind: Logind, reporter: &Reporter) -> Result<Infallible, BusError> {
        // In this order, so that no shutdown slips through between the steps.
        let mut announcements = std::pin::pin!(logind.announcements().await?);
        let mut is_preparing = logind.is_preparing().await?;
        reporter.emit(Progress::Source { name: LOGIND, state: SourceState::Up });
        loop {
            if is_preparing {
                let held = logind.held_for().await.unwrap_or_default();
                self.announce(LOGIND, Due::Held(held), "the system is shutting down").await;
            } else {
                self.send(Observation::now(LOGIND, Ok(Listing::default()))).await;
            }
            is_preparing = announcements.next().await.ok_or(BusError::Closed)?;
        }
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
