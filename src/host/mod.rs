//! The machine itself: its boot, its firmware's strings, logind and systemd.

mod logind;
mod machine;
mod systemd;
mod unit;

use std::time::Duration;

pub use self::logind::{Lock, Logind, USEFUL_DELAY, short_delay};
pub use self::machine::{boot_id, booted_at, dmi, host_name, ignores_hangups};
pub use self::systemd::{Service, is_stopping, systemd_version};
pub use self::unit::{UNIT, unit_variables};

/// A call on the local bus takes a millisecond, unless the other side hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum BusError {
    #[error("no system D-Bus: {0}")]
    Connect(String),
    #[error("the system D-Bus closed the connection")]
    Closed,
    #[error("{0}")]
    Call(#[from] zbus::Error),
}

async fn system_bus() -> Result<zbus::Connection, BusError> {
    let connect = async { zbus::connection::Builder::system()?.method_timeout(CALL_TIMEOUT).build().await };
    let connected =
        tokio::time::timeout(CALL_TIMEOUT, connect).await.map_err(|_| "it does not answer".to_owned());
    connected.and_then(|bus| bus.map_err(|error| crate::error::root_cause(&error))).map_err(BusError::Connect)
}
