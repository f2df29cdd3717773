//! systemd: the system's state, and this service's readiness and watchdog.

use std::time::Duration;

use sd_notify::NotifyState;
use zbus::proxy::CacheProperties;

use super::{BusError, system_bus};
use crate::host::{UNIT, UnitState};

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
trait Manager {
    #[zbus(property)]
    fn system_state(&self) -> zbus::Result<String>;

    #[zbus(property)]
    fn version(&self) -> zbus::Result<String>;

    fn get_unit_file_state(&self, name: &str) -> zbus::Result<String>;

    #[zbus(object = "Unit")]
    fn load_unit(&self, name: &str);
}

#[zbus::proxy(interface = "org.freedesktop.systemd1.Unit", default_service = "org.freedesktop.systemd1")]
trait Unit {
    #[zbus(property)]
    fn sub_state(&self) -> zbus::Result<String>;
}

/// Whether units are being stopped for a shutdown. False if systemd cannot be asked.
pub async fn is_stopping() -> bool {
    let state = async { manager().await.ok()?.system_state().await.ok() };
    state.await.is_some_and(|state| state == "stopping")
}

/// Such as `249.11-0ubuntu3`.
pub async fn systemd_version() -> Option<String> {
    manager().await.ok()?.version().await.ok()
}

/// `None` if the unit is not installed.
pub async fn unit_state() -> Option<UnitState> {
    let manager = manager().await.ok()?;
    let is_enabled = manager.get_unit_file_state(UNIT).await.ok()? == "enabled";
    let state = manager.load_unit(UNIT).await.ok()?.sub_state().await.ok()?;
    Some(UnitState { is_running: state == "running" || state.starts_with("start"), is_enabled })
}

async fn manager() -> Result<ManagerProxy<'static>, BusError> {
    Ok(ManagerProxy::builder(&system_bus().await?).cache_properties(CacheProperties::No).build().await?)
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
