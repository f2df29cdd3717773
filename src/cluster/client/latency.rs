//! What the times of recent answers say: whether the server is busy, and whether a request is lost.
//!
//! A lost request wants another attempt at once. A slow server must not get one: when many nodes drain
//! together, extra requests would slow the server down until none is answered at all.

use std::time::Duration;

use crate::clock::Moment;

/// The least time that a request waits for its reply before another is sent beside it.
pub const LOST_AFTER: Duration = Duration::from_secs(2);
/// On a busy server, one request can take this many times as long as another.
const SPREAD: u32 = 4;
/// A slower answer counts as this slow, so that one straggler does not lengthen every wait.
const SLOWEST: Duration = Duration::from_secs(2);
/// How long after a 429 the server counts as throttling. It outlasts the longest wait for a retry.
const THROTTLED_FOR: Duration = Duration::from_secs(5);
/// An answer that takes this much longer than the quickest has waited in a queue.
const QUEUED: Duration = Duration::from_millis(150);

#[derive(Clone, Copy)]
pub struct Latency {
    /// The least time that any answer has taken.
    pub(super) quickest: Option<Duration>,
    /// When the newest request that has its answer was sent.
    newest: Moment,
    /// An answer sets this to [`SPREAD`] times its duration from now. Once it has passed, earlier slow answers no longer count.
    horizon: Moment,
    /// Until then, nothing is presumed lost: a server that throttles also queues.
    throttled_until: Moment,
    queued_until: Moment,
}

impl Latency {
    pub fn new(now: Moment) -> Self {
        Self { quickest: None, newest: now, horizon: now, throttled_until: now, queued_until: now }
    }

    pub fn answered(&mut self, sent: Moment, now: Moment) {
        let took = now.since(sent);
        let horizon = now + SPREAD * took.min(SLOWEST);
        let quickest = *self.quickest.insert(self.quickest.map_or(took, |least| least.min(took)));
        if took >= quickest + QUEUED {
            self.queued_until = self.queued_until.max(horizon);
        }
        (self.newest, self.horizon) = (self.newest.max(sent), self.horizon.max(horizon));
    }

    pub fn throttled(&mut self, now: Moment) {
        self.throttled_until = now + THROTTLED_FOR;
    }

    /// Until when the server counts as busy, as it has queued or throttled a request.
    pub fn busy_until(&self) -> Moment {
        self.queued_until.max(self.throttled_until)
    }

    /// When a request has waited for `delay`, and far longer than others do. Later answers may put that off.
    pub fn overdue_at(&self, sent: Moment, delay: Duration) -> Moment {
        (sent + delay.max(self.horizon.since(sent) / 2)).max(self.throttled_until)
    }

    /// Whether a request that was sent at least half of `delay` after this one has been answered.
    pub fn has_overtaken(&self, sent: Moment, delay: Duration) -> bool {
        self.newest >= sent + delay / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment::TEST + Duration::from_millis(millis)
    }

    /// After these `(sent, answered)` pairs, in milliseconds.
    fn latency(answers: impl IntoIterator<Item = (u64, u64)>) -> Latency {
        let mut latency = Latency::new(at(0));
        answers.into_iter().for_each(|(sent, now)| latency.answered(at(sent), at(now)));
        latency
    }

    fn overdue_at(sent: u64, answers: impl IntoIterator<Item = (u64, u64)>) -> Moment {
        latency(answers).overdue_at(at(sent), Duration::ZERO)
    }

    #[test]
    fn a_request_is_given_time_in_proportion_to_what_others_take() {
        assert_eq!(overdue_at(0, [(0, 20)]), at(50));
        assert_eq!(overdue_at(0, [(0, 800)]), at(2000));
        assert_eq!(overdue_at(0, [(0, 800), (900, 910)]), at(2000), "a quick read says nothing about writes");
    }

    #[test]
    fn a_stream_of_quick_answers_gives_no_time_to_a_request_that_hangs() {
        assert!(overdue_at(0, (0..100).map(|nth| (nth * 10, nth * 10 + 10))) < at(1000));
    }

    #[test]
    fn a_server_that_is_far_away_is_not_busy_until_it_queues() {
        assert_eq!(latency([(0, 300), (300, 500), (500, 800)]).busy_until(), at(0));
        assert_eq!(latency([(300, 500), (800, 1300)]).busy_until(), at(3300));
    }

    #[test]
    fn a_straggler_is_soon_forgotten() {
        assert_eq!(overdue_at(10_000, [(0, 10_000)]), at(14_000));
        assert_eq!(overdue_at(18_000, [(0, 10_000)]), at(18_000));
    }
}
