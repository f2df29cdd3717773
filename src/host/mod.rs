//! The machine itself: its boot, its firmware's strings, logind and systemd.
//!
//! All that only Linux has is in `linux`. Elsewhere a stand-in finds none of it, which is enough for the operator's commands.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod os;

use std::time::Duration;

pub use self::os::{
    IS_LINUX, Lock, Logind, SIGPWR, Service, boot_id, booted_at, confine_name_lookups, dmi, ignores_hangups,
    is_stopping, systemd_version, unit_variables,
};

pub const UNIT: &str = "last-call.service";
/// A pod's default grace, and all that GCE gives a preempted VM to shut down.
pub const USEFUL_DELAY: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "there is no bus to call"))]
pub enum BusError {
    #[error("no system D-Bus: {0}")]
    Connect(String),
    #[error("the system D-Bus closed the connection")]
    Closed,
    #[error("{0}")]
    Call(String),
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// What to tell an operator whose delay is below [`USEFUL_DELAY`].
pub fn short_delay(delay: Duration) -> String {
    format!(
        "logind delays a shutdown by only {}, so pods may be killed before their grace is up; \
         raise InhibitDelayMaxSec in /etc/systemd/logind.conf.d/, as docs/install.md shows",
        humantime::format_duration(delay)
    )
}
