//! What the times of recent answers say: how far away the server is, whether it is busy, and whether a request is lost.
//!
//! A lost request wants another attempt at once. A slow server must not get one: when many nodes drain
//! together, extra requests would slow the server down until none is answered at all.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::Client;

/// On a busy server, a pod's two requests can take this many times as long as another's one.
const SPREAD: u32 = 4;
/// A slower answer counts as this slow, so that one straggler does not lengthen every wait.
const SLOWEST: Duration = Duration::from_secs(2);
/// How long after a 429 the server counts as throttling. It outlasts the longest wait for a retry.
const THROTTLED_FOR: Duration = Duration::from_secs(5);
/// An answer that takes this much longer than the round trip has waited in a queue.
const QUEUED: Duration = Duration::from_millis(150);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Lets a slow server answer, and leaves a silent one with only a few probes open.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct LatencyTracker {
    answers: watch::Sender<Answers>,
    /// Whoever holds it probes for all.
    next_probe: Arc<Mutex<Instant>>,
}

#[derive(Clone, Copy)]
struct Answers {
    /// When the newest request that has its answer was sent.
    newest: Instant,
    /// Each answer pushes it out to [`SPREAD`] times what it took. The clock catches up, and so forgets.
    horizon: Instant,
    /// Until then, nothing is presumed lost: a server that throttles also queues.
    throttled_until: Instant,
    /// The least time that any answer has taken, which is little more than the network's round trip.
    round_trip: Option<Duration>,
    /// Until then the server counts as busy, as an answer has been queued.
    busy_until: Instant,
}

impl Answers {
    fn new(now: Instant) -> Self {
        Self { newest: now, horizon: now, throttled_until: now, round_trip: None, busy_until: now }
    }

    fn note(&mut self, sent: Instant, now: Instant) {
        let took = now - sent;
        let round_trip = *self.round_trip.insert(self.round_trip.map_or(took, |least| least.min(took)));
        if took >= round_trip + QUEUED {
            self.busy_until = self.busy_until.max(now + SPREAD * took.min(SLOWEST));
        }
        self.newest = self.newest.max(sent);
        self.horizon = self.horizon.max(now + SPREAD * took.min(SLOWEST));
    }

    /// Do not presume a request lost before halfway between `sent` and the horizon.
    fn lost_at_earliest(&self, sent: Instant) -> Instant {
        (sent + (self.horizon - sent) / 2).max(self.throttled_until)
    }
}

impl LatencyTracker {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { answers: watch::Sender::new(Answers::new(now)), next_probe: Arc::new(Mutex::new(now)) }
    }

    pub fn throttled(&self) {
        self.answers.send_modify(|answers| answers.throttled_until = Instant::now() + THROTTLED_FOR);
    }

    pub fn answered(&self, sent: Instant) {
        self.answers.send_modify(|answers| answers.note(sent, Instant::now()));
    }

    /// Zero until there has been an answer.
    pub fn round_trip(&self) -> Duration {
        self.answers.borrow().round_trip.unwrap_or_default()
    }

    async fn overdue(&self, sent: Instant) {
        self.wait_until(|answers| answers.lost_at_earliest(sent)).await;
    }

    /// Later answers may put the time off.
    async fn wait_until(&self, time: impl Fn(&Answers) -> Instant) {
        let time = || time(&self.answers.borrow());
        while Instant::now() < time() {
            sleep_until(time()).await;
        }
    }
}

impl Client {
    /// Returns when the server has neither queued nor throttled a request for a while.
    pub async fn wait_while_busy(&self) {
        self.latency.wait_until(|answers| answers.busy_until.max(answers.throttled_until)).await;
    }

    /// Returns once a request can be taken for lost: it has waited for `delay`,
    /// and far longer than others do, and a request that was sent well after it has been answered.
    pub async fn presumed_lost(&self, sent: Instant, delay: Duration) {
        sleep_until(sent + delay).await;
        self.latency.overdue(sent).await;
        let (mut answers, well_after) = (self.latency.answers.subscribe(), sent + delay / 2);
        tokio::select! {
            biased;
            () = answers.wait_for(|answers| answers.newest >= well_after).map(drop) => {}
            () = self.probe() => {}
        }
        self.latency.overdue(sent).await;
    }

    /// Keeps reading the Node on new connections, as all the old ones may be dead.
    async fn probe(&self) {
        let mut next = self.latency.next_probe.lock().await;
        loop {
            sleep_until(*next).await;
            *next = Instant::now() + PROBE_INTERVAL;
            if Instant::now() < self.latency.answers.borrow().throttled_until {
                continue;
            }
            self.connection.reconnect();
            let Ok(request) = http::Request::get(&*self.probe_path).body(Vec::new()) else { continue };
            let client = self.clone();
            tokio::spawn(async move { timeout(PROBE_TIMEOUT, client.call("get node", request)).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many milliseconds a request sent at `sent` is not yet lost, after `(sent, answered)` pairs.
    fn allowance(sent: u64, answered: impl IntoIterator<Item = (u64, u64)>) -> u128 {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut answers = Answers::new(start);
        answered.into_iter().for_each(|(sent, now)| answers.note(at(sent), at(now)));
        (answers.lost_at_earliest(at(sent)) - at(sent)).as_millis()
    }

    #[test]
    fn a_request_is_given_time_in_proportion_to_what_others_take() {
        assert_eq!(allowance(0, [(0, 20)]), 50);
        assert_eq!(allowance(0, [(0, 800)]), 2000);
        assert_eq!(allowance(0, [(0, 800), (900, 910)]), 2000, "a quick read says nothing about writes");
    }

    #[test]
    fn a_stream_of_quick_answers_gives_no_time_to_a_request_that_hangs() {
        assert!(allowance(0, (0..100).map(|nth| (nth * 10, nth * 10 + 10))) < 1000);
    }

    #[test]
    fn a_server_that_is_far_away_is_not_busy_until_it_queues() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut answers = Answers::new(start);

        answers.note(at(0), at(300));
        answers.note(at(300), at(500));
        answers.note(at(500), at(800));
        assert_eq!((answers.round_trip, answers.busy_until), (Some(Duration::from_millis(200)), start));

        answers.note(at(800), at(1300));
        assert_eq!(answers.busy_until, at(3300));
    }

    #[test]
    fn a_straggler_is_soon_forgotten() {
        assert_eq!(allowance(10_000, [(0, 10_000)]), 4000);
        assert_eq!(allowance(18_000, [(0, 10_000)]), 0);
    }
}
