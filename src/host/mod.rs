//! The machine itself: its boot, its firmware's strings, logind and systemd.
//!
//! All that only Linux has is in `linux`. Elsewhere a stand-in finds none of it, which is enough for the operator's commands.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod os;

use std::path::Path;
use std::time::Duration;

pub use self::os::{
    IS_LINUX, Lock, Logind, SIGPWR, Service, boot_id, booted_at, confine_name_lookups, dmi, ignores_hangups,
    is_stopping, systemd_version, unit_state, unit_variables,
};

pub const UNIT: &str = "last-call.service";
/// The name under which last-call holds its lock.
pub const HOLDER: &str = "last-call";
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

/// Of [`UNIT`].
#[derive(Clone, Copy)]
pub struct UnitState {
    pub is_running: bool,
    pub is_enabled: bool,
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// What to tell an operator whose delay is below [`USEFUL_DELAY`].
pub fn short_delay(delay: Duration) -> String {
    format!(
        "logind delays a shutdown by only {}, so pods may be killed before their grace is up; on the host, run: {}",
        humantime::format_duration(delay),
        set_in_logind("InhibitDelayMaxSec", "300")
    )
}

/// The command that sets one of logind's options, in a file that sorts after any other that sets it.
pub fn set_in_logind(key: &str, value: &str) -> String {
    const FOLDER: &str = "systemd/logind.conf.d";

    // The first sorts before `99-kubelet.conf`, so a kubelet that needs a longer delay still gets it. A pod sees none of the files.
    let earliest = if Path::new("/etc/systemd").exists() { "98-last-call" } else { "zz-last-call" };
    let folders = ["/etc", "/run", "/usr/local/lib", "/usr/lib"].map(|root| Path::new(root).join(FOLDER));
    let files = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let sets_it = |text: String| text.lines().any(|line| line.trim_start().starts_with(key));
    let setters = files.filter(|file| std::fs::read_to_string(file.path()).is_ok_and(sets_it));
    let stems = setters.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".conf")?.to_owned()));
    let path = format!("/etc/{FOLDER}/{}_{key}.conf", stems.fold(earliest.into(), String::max));
    let path = shlex::try_quote(&path).unwrap_or_default();
    format!(
        "sudo mkdir -p /etc/{FOLDER} && printf '[Login]\\n{key}={value}\\n' | sudo tee {path} && sudo systemctl kill -s HUP systemd-logind"
    )
}
