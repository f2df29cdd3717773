//! How many requests may be in flight. The number of removals adapts to how the server answers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tracing::debug;

use super::Timer;
use crate::clock::Moment;

/// The limit while answers are quick. All agents share one service account, which is one flow to the API server's
/// fairness. Many nodes that drain at once are throttled at twice this, and one node gains little from more.
const USUAL: usize = 16;
/// For each such span of round trip, the usual limit doubles. A request that is on the wire is no load on
/// the server, and a near server keeps one for about this long when [`USUAL`] are in flight.
const DISTANCE_STEP: Duration = Duration::from_millis(25);
const MAX_USUAL: usize = 4 * USUAL;
/// The least limit, and the first on a near server: a hundred other nodes may be beginning in the same instant.
const MIN: usize = 2;
/// On a server that is busy with others, one in so many of the pods is in flight. That ends in 20 rounds of writes,
/// and a hundred nodes of 30 pods stay within the 300 requests that the server queues for them.
const SHARE_IF_BUSY: usize = 10;
/// The highest limit, which lets every pod of a full node wait for a slow webhook at once.
const MAX: usize = 128;
/// A request that takes this much longer than the round trip has waited, in a queue or for a webhook.
const SLOW: Duration = Duration::from_millis(125);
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

/// What a request has shown about the server.
#[derive(Clone, Copy)]
pub enum Sample {
    Answered,
    /// It is still waiting, while the server answers others promptly.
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
    usual: usize,
    /// An answer that takes this long is slow.
    slow: Duration,
    /// The least time that a slow answer has taken: what one takes with no queue of ours ahead of it.
    unloaded: Duration,
    /// When it was last halved.
    cut_at: Option<Moment>,
    /// The server was queuing requests before the first write. Only reads can show that, as no webhook delays them.
    pub was_busy: bool,
    /// The most writes that have been due at once.
    pub backlog: usize,
}

impl Limit {
    /// A distant server begins at its usual limit, as each step towards that would cost a round trip and new connections.
    fn new(round_trip: Duration) -> Self {
        let usual = match round_trip.as_millis() / DISTANCE_STEP.as_millis() {
            0 => USUAL,
            1 => 2 * USUAL,
            _ => MAX_USUAL,
        };
        let value = if usual == USUAL { MIN } else { usual };
        let slow = round_trip.saturating_add(SLOW);
        Self { value, usual, slow, unloaded: Duration::MAX, cut_at: None, was_busy: false, backlog: 0 }
    }

    /// Only throttling keeps the limit below this. Slow answers may have any cause, and the pods cannot wait for it to pass.
    fn least(&self) -> usize {
        if self.was_busy { self.backlog.div_ceil(SHARE_IF_BUSY).min(self.usual) } else { self.usual }
    }

    /// One more for each sample doubles the limit in a round of requests.
    pub fn adapt(&mut self, sample: Sample, sent: Moment, now: Moment) {
        let took = now.since(sent);
        let value = match sample {
            // What was sent before the limit was cut says nothing about the new limit.
            _ if Some(sent) <= self.cut_at => self.value,
            Sample::Throttled => {
                self.cut_at = Some(now);
                self.value / 2
            }
            Sample::Stalled => self.value + 1,
            Sample::Answered if took < self.slow => self.value + usize::from(self.value < self.usual),
            Sample::Answered => {
                self.unloaded = self.unloaded.min(took);
                // If more in flight has not made it slower, it is slow by itself.
                let is_slow_by_itself = took <= self.unloaded + self.unloaded / 4;
                if is_slow_by_itself || self.value < self.least() {
                    self.value + 1
                } else if took > 2 * self.unloaded {
                    self.least().max(self.value - 1)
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
