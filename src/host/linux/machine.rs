//! Facts that the kernel publishes about this machine, and this process.

use std::path::Path;
use std::time::Duration;

use crate::clock::Moment;

pub fn boot_id() -> String {
    read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|| "unknown".into())
}

/// Long ago, if unknown: then no notice is taken for one that a reboot has served.
pub fn booted_at() -> Moment {
    let uptime = read("/proc/uptime")
        .and_then(|text| Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok());
    Moment::now() - uptime.unwrap_or(Duration::MAX)
}

/// Whether the process was started with SIGHUP ignored, as `nohup` does.
pub fn ignores_hangups() -> bool {
    let status = read("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (libc::SIGHUP - 1)) != 0)
}

pub fn dmi(file: &str) -> Option<String> {
    read(Path::new("/sys/class/dmi/id").join(file))
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}
