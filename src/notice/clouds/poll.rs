//! Reads one metadata key again and again, and passes on what changes.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::Readings;
use crate::model::{Kind, Listing, Observation, Reading, SourceError, SourceState};
use crate::progress::{Progress, Reporter};

/// For keys whose notices come minutes or days ahead.
const SLOW_INTERVAL: Duration = Duration::from_secs(5);
/// However long an urgent key has been failing, the notice must not wait longer than this.
const MAX_BACKOFF: Duration = Duration::from_secs(2);

#[async_trait]
pub trait Key: Send {
    async fn read(&mut self) -> Result<Listing, SourceError>;
}

/// The time from the start of one read to the start of the next.
#[derive(Clone, Copy)]
pub enum PollInterval {
    /// The key's notices leave only seconds.
    Urgent(Duration),
    Slow,
}

pub struct Source {
    pub name: &'static str,
    /// Those that it can announce.
    pub kinds: &'static [Kind],
    pub interval: PollInterval,
    key: Box<dyn Key>,
}

impl Source {
    pub fn new(
        name: &'static str,
        kinds: &'static [Kind],
        interval: PollInterval,
        key: impl Key + 'static,
    ) -> Self {
        Self { name, kinds, interval, key: Box::new(key) }
    }

    pub async fn observe(&mut self) -> Observation {
        Observation::now(self.name, self.key.read().await)
    }

    /// Polls until nobody listens. `urgent_interval` replaces an urgent key's own.
    pub async fn poll(mut self, urgent_interval: Option<Duration>, readings: Readings, reporter: Reporter) {
        let interval = match self.interval {
            PollInterval::Urgent(own) => urgent_interval.unwrap_or(own),
            PollInterval::Slow => SLOW_INTERVAL,
        };
        let mut pause = interval;
        let (mut last, mut due) = (None, Instant::now());
        loop {
            let observation = self.observe().await;
            pause = match observation.reading {
                Reading::Known(_) => interval,
                Reading::Unknown(_) => (pause * 2).min(MAX_BACKOFF).max(interval),
            };
            if !last.as_ref().is_some_and(|last| says_the_same(last, &observation.reading)) {
                self.report(&observation.reading, &reporter);
                last = Some(observation.reading.clone());
                if readings.send(observation).await.is_err() {
                    return;
                }
            }
            // Counted from when the read was due, so that a cloud's keys stay in step and wake the process together.
            due += pause;
            if due > Instant::now() {
                tokio::time::sleep_until(due).await;
            } else {
                due = Instant::now();
            }
        }
    }

    fn report(&self, reading: &Reading, reporter: &Reporter) {
        let state = match reading {
            Reading::Known(listing) => {
                listing.remarks.iter().for_each(|remark| reporter.warn(format!("{}: {remark}", self.name)));
                SourceState::Up
            }
            Reading::Unknown(error) => SourceState::Unknown(error.to_string()),
        };
        reporter.emit(Progress::Source { name: self.name, state });
    }
}

fn says_the_same(one: &Reading, other: &Reading) -> bool {
    match (one, other) {
        (Reading::Known(one), Reading::Known(other)) => {
            (&one.notices, &one.unclear, &one.remarks) == (&other.notices, &other.unclear, &other.remarks)
        }
        _ => one == other,
    }
}
