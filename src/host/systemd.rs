//! systemd: the system's state, and this service's readiness and watchdog.

use std::time::Duration;

use sd_notify::NotifyState;
use zbus::proxy::CacheProperties;

use super::{BusError, system_bus};

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
trait Manager {
    #[zbus(property)]
    fn system_state(&self) -> zbus::Result<String>;
}

/// Whether units are being stopped for a shutdown. False if systemd cannot be asked.
pub async fn is_stopping() -> bool {
    system_state().await.is_ok_and(|state| state == "stopping")
}

async fn system_state() -> Result<String, BusError> {
    let proxy =
        ManagerProxy::builder(&system_bus().await?).cache_properties(CacheProperties::No).build().await?;
    Ok(proxy.system_state().await?)
}

/// Talks to the service manager. Does nothing where there is none.
pub struct Service;

impl Service {
    /// How often [`Self::alive`] must be called, if the unit has a watchdog: twice as often as it asks, as systemd advises.
    pub fn watchdog_interval() -> Option<Duration> {
        let mut microseconds = 0;
        let enabled = sd_notify::watchdog_enabled(false, &mut microseconds) && microseconds > 0;
        enabled.then(|| Duration::from_micros(microseconds) / 2)
    }

    pub fn ready() {
        Self::notify(NotifyState::Ready);
    }

    pub fn alive() {
        Self::notify(NotifyState::Watchdog);
    }

    fn notify(state: NotifyState) {
        // systemd acts on a missing message by itself, and says so.
        sd_notify::notify(false, &[state]).ok();
    }
}
