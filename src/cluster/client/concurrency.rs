//! How many pods may have requests in flight. The number adapts to how the server answers.

use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tracing::debug;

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
/// How long the limit remembers, once it is not in use.
const MEMORY: Duration = Duration::from_secs(10);

/// What became of the requests that one permit was for.
#[derive(Clone, Copy)]
pub enum Sample {
    Answered,
    /// They are still waiting, while the server answers others promptly.
    PresumedLost,
    Throttled,
}

/// First come, first served.
pub struct ConcurrencyLimit {
    queue: Mutex<()>,
    state: watch::Sender<State>,
}

/// One pod's share of the limit, until it is dropped.
pub struct Slot {
    state: watch::Sender<State>,
    taken: Instant,
}

#[derive(Clone, Copy)]
struct State {
    in_flight: usize,
    limit: usize,
    /// What the limit began as, and returns to.
    initial: usize,
    /// The least time that a slow answer has taken: what one takes with no queue ahead of it.
    unloaded: Duration,
    shrunk: Option<Instant>,
    sampled: Option<Instant>,
}

/// The limit to begin with, for a server that is so far away.
pub fn initial_limit(round_trip: Duration) -> usize {
    let steps = usize::try_from(round_trip.as_millis() / DISTANCE_STEP.as_millis()).unwrap_or(MAX_INITIAL);
    USUAL.saturating_mul(steps.saturating_add(1)).min(MAX_INITIAL)
}

pub fn is_distant(round_trip: Duration) -> bool {
    round_trip >= DISTANCE_STEP
}

impl ConcurrencyLimit {
    pub fn new() -> Self {
        Self { queue: Mutex::new(()), state: watch::Sender::new(State::new(USUAL)) }
    }

    pub async fn acquire(&self, round_trip: Duration) -> Slot {
        let _first_in_line = self.queue.lock().await;
        self.state.subscribe().wait_for(|state| state.in_flight < state.limit).await.ok();
        let taken = Instant::now();
        self.state.send_modify(|state| {
            if state.in_flight == 0 && state.sampled.is_none_or(|sampled| taken - sampled > MEMORY) {
                *state = State::new(initial_limit(round_trip));
            }
            state.in_flight += 1;
        });
        Slot { state: self.state.clone(), taken }
    }
}

impl Slot {
    pub fn record(&self, sample: Sample) {
        self.state.send_modify(|state| {
            let before = state.limit;
            state.adapt(sample, self.taken, Instant::now());
            if state.limit != before {
                debug!(limit = state.limit, "pods in flight");
            }
        });
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.in_flight -= 1);
    }
}

impl State {
    fn new(initial: usize) -> Self {
        Self { in_flight: 0, limit: initial, initial, unloaded: Duration::MAX, shrunk: None, sampled: None }
    }

    /// One more for each sample doubles the limit in a round of requests.
    fn adapt(&mut self, sample: Sample, began: Instant, now: Instant) {
        let took = now - began;
        // What began before the limit was halved says nothing about the new limit.
        let is_outdated = self.shrunk.is_some_and(|shrunk| began <= shrunk);
        let limit = match sample {
            _ if is_outdated => self.limit,
            Sample::Throttled => {
                self.shrunk = Some(now);
                self.limit / 2
            }
            Sample::PresumedLost => self.limit + 1,
            Sample::Answered if self.limit < self.initial => self.limit + 1,
            Sample::Answered if took < SLOW => self.limit,
            Sample::Answered => {
                self.unloaded = self.unloaded.min(took);
                if took <= self.unloaded + self.unloaded / 4 {
                    // More in flight has not made it slower, so it is slow by itself.
                    self.limit + 1
                } else if took > 2 * self.unloaded {
                    (self.limit - 1).max(self.initial)
                } else {
                    self.limit
                }
            }
        };
        (self.limit, self.sampled) = (limit.clamp(MIN, MAX), Some(now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit after each round, in which every permit is used and takes so many milliseconds.
    fn limits(rounds: &[(Sample, u64)]) -> Vec<usize> {
        let mut now = Instant::now();
        let mut state = State::new(USUAL);
        let round = |&(sample, millis): &(Sample, u64)| {
            let began = now + Duration::from_millis(1);
            now = began + Duration::from_millis(millis);
            (0..state.limit).for_each(|_| state.adapt(sample, began, now));
            state.limit
        };
        rounds.iter().map(round).collect()
    }

    #[test]
    fn it_begins_higher_the_farther_away_the_server_is() {
        let limits = [0, 24, 25, 52, 80, 5000].map(|millis| initial_limit(Duration::from_millis(millis)));
        assert_eq!(limits, [16, 16, 32, 48, 64, 64]);
    }

    #[test]
    fn it_stays_while_answers_are_quick() {
        assert_eq!(limits(&[(Sample::Answered, 100); 2]), [16, 16]);
    }

    #[test]
    fn it_doubles_while_each_request_is_slow_by_itself() {
        assert_eq!(limits(&[(Sample::Answered, 800); 4]), [32, 64, 128, 128]);
        assert_eq!(limits(&[(Sample::PresumedLost, 1000); 2]), [32, 64]);
    }

    #[test]
    fn it_falls_back_when_more_in_flight_only_lengthens_a_queue() {
        assert_eq!(limits(&[400, 700, 900].map(|millis| (Sample::Answered, millis))), [32, 32, 16]);
    }

    #[test]
    fn it_halves_once_a_round_under_throttling_and_recovers() {
        let rounds = [[(Sample::Throttled, 5); 4], [(Sample::Answered, 5); 4]].concat();
        assert_eq!(limits(&rounds), [8, 4, 2, 2, 4, 8, 16, 16]);
    }
}
