//! What only Linux has: `/proc`, DMI, SIGPWR, and logind and systemd on the system's D-Bus.

mod logind;
mod machine;
mod name_service;
mod systemd;
mod unit;

use std::time::Duration;

pub use libc::SIGPWR;

pub use self::logind::{Lock, Logind};
pub use self::machine::{boot_id, booted_at, dmi, ignores_hangups};
pub use self::name_service::confine_name_lookups;
pub use self::systemd::{Service, is_stopping, systemd_version, unit_state};
pub use self::unit::unit_variables;
use super::BusError;

pub const IS_LINUX: bool = true;
/// A call on the local bus takes a millisecond, unless the other side hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

impl From<zbus::Error> for BusError {
    fn from(error: zbus::Error) -> Self {
        Self::Call(error.to_string())
    }
}

async fn system_bus() -> Result<zbus::Connection, BusError> {
    let connect = async { zbus::connection::Builder::system()?.method_timeout(CALL_TIMEOUT).build().await };
    let connected =
        tokio::time::timeout(CALL_TIMEOUT, connect).await.map_err(|_| "it does not answer".to_owned());
    connected.and_then(|bus| bus.map_err(|error| crate::error::root_cause(&error))).map_err(BusError::Connect)
}
