//! How many requests may be in flight. The number of removals adapts to how the server answers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tracing::debug;

use super::Timer;
use crate::clock::Moment;

/// The limit to begin with. All agents share one service account, which is one flow to the API server's
/// fairness. Many nodes that drain at once are throttled at twice this, and one node gains little from more.
const USUAL: usize = 16;
/// For each such span of round trip, the limit begins [`USUAL`] higher. A request that is on the wire is no load on
/// the server, and a near server keeps one for about this long when [`USUAL`] are in flight.
const DISTANCE_STEP: Duration = Duration::from_millis(25);
const MAX_INITIAL: usize = 4 * USUAL;
const MIN: usize = 2;
/// The highest limit, which lets every pod of a full node wait for a slow webhook at once.
const MAX: usize = 128;
/// How long a pod's requests must take for more concurrency to be worth a try.
const SLOW: Duration = Duration::from_millis(250);
/// How long a request that has failed keeps its slots.
const COOL_DOWN: Duration = Duration::from_secs(1);

/// A request needs a free slot in each of its lanes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The writes that a pod's SIGTERM waits for, but for those below.
    Removals,
    /// Evictions under any budget. They are slow, and must not crowd out the other pods.
    Evictions,
    /// Evictions under the budget of this name. They all write its status, and the server makes each that
    /// loses the race wait for half a second.
    Budget(String),
    /// The writes that start a replacement. They must not delay a pod that has none to wait for.
    Replacements,
    /// Writes that no SIGTERM waits for.
    Background,
    /// The retry budget. With the cool-down, its size is the most retries that can fail in a second.
    Retries,
}

/// What a pod's requests have shown about the server.
#[derive(Clone, Copy)]
pub enum Sample {
    Answered,
    /// They are still waiting, while the server answers others promptly.
    Stalled,
    Throttled,
}

pub struct Slots {
    taken: BTreeMap<Lane, usize>,
    /// Each with the time at which it is free again.
    cooling: VecDeque<(Moment, Lane)>,
    /// The size of each of `Removals`, `Evictions` and `Replacements`.
    pub limit: Limit,
}

/// How many connections to open ahead for so many pods. A near server needs none.
pub fn spare_connections(pods: usize, round_trip: Duration) -> usize {
    if round_trip < DISTANCE_STEP { 0 } else { pods.min(Limit::new(round_trip).value) }
}

impl Slots {
    pub fn new(round_trip: Duration) -> Self {
        Self { taken: BTreeMap::new(), cooling: VecDeque::new(), limit: Limit::new(round_trip) }
    }

    pub fn have_room(&self, lanes: &[Lane]) -> bool {
        let size = |lane: &Lane| match lane {
            Lane::Removals | Lane::Evictions | Lane::Replacements => self.limit.value,
            Lane::Budget(_) | Lane::Background => 4,
            Lane::Retries => 16,
        };
        lanes.iter().all(|lane| self.taken(lane) < size(lane))
    }

    pub fn taken(&self, lane: &Lane) -> usize {
        self.taken.get(lane).copied().unwrap_or_default()
    }

    pub fn take(&mut self, lanes: &[Lane]) {
        for lane in lanes {
            *self.taken.entry(lane.clone()).or_default() += 1;
        }
    }

    pub fn free(&mut self, lane: Lane) {
        self.taken.entry(lane).and_modify(|taken| *taken -= 1);
    }

    /// Frees the slot a second from now.
    pub fn cool_down(&mut self, lane: Lane, now: Moment) {
        self.cooling.push_back((now + COOL_DOWN, lane));
    }

    pub fn free_cooled(&mut self, timer: &mut Timer) {
        while let Some((_, lane)) = self.cooling.pop_front_if(|(until, _)| timer.has_passed(*until)) {
            self.free(lane);
        }
    }
}

pub struct Limit {
    value: usize,
    /// What it began as, and returns to.
    initial: usize,
    /// The least time that a slow answer has taken: what one takes with no queue ahead of it.
    unloaded: Duration,
    halved_at: Option<Moment>,
}

impl Limit {
    fn new(round_trip: Duration) -> Self {
        let steps = usize::try_from(round_trip.as_millis() / DISTANCE_STEP.as_millis()).unwrap_or(MAX);
        let initial = USUAL.saturating_mul(steps.saturating_add(1)).min(MAX_INITIAL);
        Self { value: initial, initial, unloaded: Duration::MAX, halved_at: None }
    }

    /// `began` is when the pod took its slot. One more for each sample doubles the limit in a round of requests.
    pub fn adapt(&mut self, sample: Sample, began: Moment, now: Moment) {
        let took = now.since(began);
        let value = match sample {
            // What began before the limit was halved says nothing about the new limit.
            _ if Some(began) <= self.halved_at => self.value,
            Sample::Throttled => {
                self.halved_at = Some(now);
                self.value / 2
            }
            Sample::Stalled => self.value + 1,
            Sample::Answered if self.value < self.initial => self.value + 1,
            Sample::Answered if took < SLOW => self.value,
            Sample::Answered => {
                self.unloaded = self.unloaded.min(took);
                if took <= self.unloaded + self.unloaded / 4 {
                    // More in flight has not made it slower, so it is slow by itself.
                    self.value + 1
                } else if took > 2 * self.unloaded {
                    (self.value - 1).max(self.initial)
                } else {
                    self.value
                }
            }
        };
        if std::mem::replace(&mut self.value, value.clamp(MIN, MAX)) != self.value {
            debug!(limit = self.value, "pods in flight");
        }
    }
}
