//! The queue against a scripted server, with no runtime.

mod backoff;
mod confirmation;
mod head_start;
mod silence;
mod slots;

use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::slots::Sample;
use super::*;
use crate::cluster::{ApiError, Written};
use crate::model::DrainSpec;
use crate::plan::tests::{plan_for, pod};
use crate::plan::{Rules, Timing};

type Reply = Result<Written, ApiError>;

const ACCEPTED: Reply = Ok(Written::Accepted);

fn at(seconds: f64) -> Moment {
    Moment::TEST + Duration::from_secs_f64(seconds)
}

fn error(code: u16, retry_after: u32, message: &str) -> ApiError {
    let headers = HeaderMap::from_iter([(http::header::RETRY_AFTER, retry_after.into())]);
    let body = json!({"kind": "Status", "code": code, "message": message}).to_string();
    ApiError::from_reply(StatusCode::from_u16(code).unwrap(), &headers, body.as_bytes())
}

fn status(code: u16) -> Reply {
    Err(error(code, 0, ""))
}

fn throttled(retry_after: u32) -> Reply {
    Err(error(429, retry_after, ""))
}

/// With the `Retry-After` that the Eviction API sends.
fn blocked() -> Written {
    Written::Blocked(error(429, 10, ""))
}

/// For a pod whose tier is cut off 2 s before the end of the window.
fn timing(window: f64) -> Timing {
    let spec = DrainSpec::manual(at(0.0), Some(at(window)));
    let plan = plan_for(&[pod("shop/web", 30)], &[], &Rules::for_tests(), &spec);
    Timing::new(&plan.schedule, &plan.steps[0].removal_plan, at(0.0))
}

fn mark() -> Goal {
    Goal::Mark { explanation: "why".into(), overrides: false }
}

/// A slow mark gets 4 s ahead of it.
fn delete() -> Goal {
    Goal::Delete(timing(34.0).into())
}

fn evict(budget: &str) -> Goal {
    Goal::Evict(timing(34.0).into(), Peers::Budget(budget.into()))
}

struct Request {
    id: RequestId,
    pod: usize,
    subject: Subject,
    sent: f64,
}

/// What the server does with a request: reply after so many seconds, or never.
type Fate = Option<(f64, Reply)>;

/// Plays the driver and the server, with a clock of its own.
struct Bench {
    queue: Queue,
    latency: Latency,
    now: Moment,
    /// Whether a probe is answered.
    is_up: bool,
    replies: Vec<(Moment, usize, Reply)>,
    requests: Vec<Request>,
    others: Vec<Transmit>,
    events: Vec<(f64, WriteEvent)>,
}

impl Bench {
    /// So many pods have these goals. The server is near, and its quick answers have raised the limit to the usual 16.
    fn new(pods: usize, goals: &[Goal]) -> Self {
        let mut bench = Self::cold(pods, goals);
        (0..16).for_each(|_| bench.queue.slots.limit.adapt(Sample::Answered, at(0.0), at(0.0)));
        bench
    }

    /// The same, before any answer.
    fn cold(pods: usize, goals: &[Goal]) -> Self {
        Self::far_away(Duration::ZERO, pods, goals)
    }

    /// The same, after a read that has waited in the server's queue.
    fn busy(pods: usize, goals: &[Goal]) -> Self {
        let mut bench = Self::cold(pods, goals);
        bench.latency.answered(at(0.0), at(0.0));
        bench.latency.answered(at(0.0) - Duration::from_millis(200), at(0.0));
        bench
    }

    fn far_away(round_trip: Duration, pods: usize, goals: &[Goal]) -> Self {
        let (queue, latency) = (Queue::new(round_trip, 1, at(0.0)), Latency::new(at(0.0)));
        let (replies, requests, others, events) = Default::default();
        let mut bench = Self { queue, latency, now: at(0.0), is_up: true, replies, requests, others, events };
        bench.want(0..pods, goals);
        bench
    }

    fn want(&mut self, pods: std::ops::Range<usize>, goals: &[Goal]) {
        self.want_each(pods.flat_map(|pod| goals.iter().map(move |goal| (pod, goal.clone()))));
    }

    fn want_each(&mut self, goals: impl Iterator<Item = (usize, Goal)>) {
        let id = |pod| PodId {
            name: format!("{pod}"),
            uid: format!("{pod:04}").as_str().into(),
            ..PodId::default()
        };
        let goals: Vec<_> = goals.map(|(pod, goal)| (id(pod), goal)).collect();
        self.queue.set_goals(goals.iter().map(|(pod, goal)| (pod, goal.clone())), self.now);
    }

    /// Wakes only for a reply, or when the queue asks for it.
    fn run_until(&mut self, end: f64, server: impl Fn(&Request) -> Fate) {
        loop {
            let now = self.now.since(at(0.0)).as_secs_f64();
            let mut has_answer = false;
            for transmit in self.queue.poll_transmit(&self.latency, self.now) {
                if let Transmit::Send { id, pod, goal } = transmit {
                    let request =
                        Request { id, pod: pod.name.parse().unwrap(), subject: goal.subject(), sent: now };
                    let index = self.requests.len();
                    self.replies
                        .extend(server(&request).map(|(takes, reply)| (at(now + takes), index, reply)));
                    self.requests.push(request);
                } else {
                    has_answer |= self.is_up && matches!(transmit, Transmit::Probe);
                    self.others.push(transmit);
                }
            }
            self.events.extend(self.queue.poll_feedback().into_iter().map(|feedback| (now, feedback.event)));
            let next = self.replies.iter().map(|(due, ..)| *due).chain(self.queue.poll_timeout()).min();
            match next.filter(|next| *next <= at(end)) {
                _ if has_answer => self.latency.answered(self.now, self.now),
                Some(next) => self.now = next,
                None => return self.now = at(end),
            }
            for (_, index, reply) in self.replies.extract_if(.., |(due, ..)| *due <= self.now) {
                match &reply {
                    Err(error) if error.is_throttled() => self.latency.throttled(self.now),
                    Err(error) if error.is_transient() => {}
                    _ => self.latency.answered(at(self.requests[index].sent), self.now),
                }
                self.queue.handle_reply(&self.requests[index].id, reply, self.now);
            }
            self.queue.handle_timeout(&self.latency, self.now);
        }
    }

    /// Each request is answered so at once.
    fn answer_until(&mut self, end: f64, reply: &Reply) {
        self.run_until(end, |_| Some((0.0, reply.clone())));
    }

    /// When a pod's requests about one subject were sent, in milliseconds.
    fn times(&self, pod: usize, subject: Subject) -> Vec<u128> {
        let own = self.requests.iter().filter(|request| (request.pod, request.subject) == (pod, subject));
        own.map(|request| millis(request.sent)).collect()
    }

    fn gaps(&self, pod: usize, subject: Subject) -> Vec<u128> {
        self.times(pod, subject).windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    fn subjects(&self) -> Vec<Subject> {
        self.requests.iter().map(|request| request.subject).collect()
    }

    fn count(&self, during: std::ops::Range<f64>) -> usize {
        self.requests.iter().filter(|request| during.contains(&request.sent)).count()
    }

    fn when(&self, is: fn(&WriteEvent) -> bool) -> Vec<u128> {
        self.events.iter().filter(|(_, event)| is(event)).map(|(at, _)| millis(*at)).collect()
    }
}

fn millis(seconds: f64) -> u128 {
    (Duration::from_secs_f64(seconds) + Duration::from_micros(500)).as_millis()
}

/// Each gap is its least, or up to twice that by jitter.
#[track_caller]
fn assert_backoff(gaps: &[u128], least: &[u128]) {
    let fits = gaps.iter().zip(least).all(|(gap, least)| (*least..2 * least).contains(gap));
    assert!(fits && gaps.len() >= least.len(), "{gaps:?} is no backoff of {least:?}");
}
