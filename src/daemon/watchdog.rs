//! Ends an agent whose loop is stuck, so that it is restarted.
//!
//! A liveness probe would need the port of `--listen`, and would kill a healthy agent wherever that is taken.

use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

/// The loop goes round every few seconds, even when idle.
const INTERVAL: Duration = Duration::from_secs(20);
/// Several in a row, as one also passes while the whole process or machine is paused.
const MAX_SILENT_INTERVALS: u32 = 3;

pub struct Watchdog(SyncSender<()>);

impl Watchdog {
    pub fn start() -> Self {
        // It writes no message, as a write can be what is stuck.
        Self::with(INTERVAL, || std::process::exit(libc::EXIT_FAILURE))
    }

    fn with(interval: Duration, on_stuck: impl FnOnce() + Send + 'static) -> Self {
        let (sender, ticks) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            let mut silent = 0;
            while silent < MAX_SILENT_INTERVALS {
                match ticks.recv_timeout(interval) {
                    Ok(()) => silent = 0,
                    Err(RecvTimeoutError::Timeout) => silent += 1,
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
            on_stuck();
        });
        Self(sender)
    }

    /// The loop has gone round.
    pub fn feed(&self) {
        self.0.try_send(()).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fires_once_the_loop_has_stopped_and_never_after_it_is_dropped() {
        let (on_stuck, fired) = mpsc::channel();
        let other = on_stuck.clone();
        drop(Watchdog::with(Duration::from_millis(100), move || other.send("dropped").unwrap()));
        let watchdog = Watchdog::with(Duration::from_millis(500), move || on_stuck.send("stuck").unwrap());

        for _ in 0..40 {
            watchdog.feed();
            assert!(fired.recv_timeout(Duration::from_millis(50)).is_err());
        }

        assert_eq!(fired.recv(), Ok("stuck"));
    }
}
