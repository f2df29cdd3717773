//! The one owner of every write to a pod. Goals, replies and the time go in; requests and the next timeout come out.
//!
//! A goal is worked on for as long as it stands. No reply ends it: its owner withdraws it, once the watch shows it reached.
//!
//! | When is a write sent? | Decided in |
//! |---|---|
//! | after a backoff, which depends on the last reply and its `Retry-After` | `job` |
//! | again at once, if it is presumed lost; again after a list, if it was accepted and never showed | `replies` |
//! | a delete: behind its pod's mark | `head_start` |
//! | when it has a slot | `slots` |
//! | in the order in which they came due | here |

#![deny(clippy::disallowed_methods)]

mod goal;
mod head_start;
mod job;
mod replies;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::goal::{Feedback, Goal, Peers, RequestId, Transmit, WriteEvent};
use self::goal::{JobId, Subject};
use self::head_start::Next;
use self::job::{InFlight, Job, Status};
pub use self::slots::spare_connections;
use self::slots::{Lane, Slots};
use crate::clock::Moment;
use crate::cluster::Latency;
use crate::model::PodId;

/// Of the pods that one budget blocks, the first asks this often, whatever its backoff.
const BUDGET_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Queue {
    jobs: BTreeMap<JobId, Box<Job>>,
    /// Counts the calls of [`Self::set_goals`].
    generation: u64,
    slots: Slots,
    timer: Timer,
    jitter: fastrand::Rng,
    requests_sent: u64,
    /// How many deletes, of any pod, have hung or met a server error since one was last accepted.
    failed_deletes: u32,
    transmits: Vec<Transmit>,
    feedback: Vec<Feedback>,
}

/// Compares times with the present, and remembers the earliest one that is still ahead. That is the next timeout.
struct Timer {
    now: Moment,
    next: Option<Moment>,
}

impl Timer {
    fn has_passed(&mut self, time: Moment) -> bool {
        if time > self.now {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }
}

impl Queue {
    /// `round_trip` is the network's, without any time that the server takes.
    pub fn new(round_trip: Duration, seed: u64, now: Moment) -> Self {
        Self {
            jobs: BTreeMap::new(),
            generation: 0,
            slots: Slots::new(round_trip),
            timer: Timer { now, next: None },
            jitter: fastrand::Rng::with_seed(seed),
            requests_sent: 0,
            failed_deletes: 0,
            transmits: Vec::new(),
            feedback: Vec::new(),
        }
    }

    /// These are all the goals that stand. Any other is withdrawn, though a request in flight may still reach it.
    pub fn set_goals<'a>(&mut self, goals: impl IntoIterator<Item = (&'a PodId, Goal)>, now: Moment) {
        self.generation += 1;
        for (pod, goal) in goals {
            let job = match self.jobs.entry((pod.uid.clone(), goal.subject())) {
                Entry::Vacant(place) => place.insert(Job::new(pod.clone(), goal, now).into()),
                Entry::Occupied(place) => {
                    let job = place.into_mut();
                    job.set_goal(goal, now);
                    job
                }
            };
            job.generation = self.generation;
        }
        self.jobs.retain(|_, job| {
            job.wanted_since.take_if(|_| job.generation != self.generation);
            !job.can_be_forgotten(now)
        });
        self.timer.now = now;
        self.confirm_accepted_writes();
    }

    /// Returns what must be sent now. Call it after any other method, and ahead of [`Self::poll_timeout`].
    pub fn poll_transmit(&mut self, latency: &Latency, now: Moment) -> Vec<Transmit> {
        self.timer.now = now;
        self.slots.free_cooled(&mut self.timer);
        let due = self.due_jobs();
        self.slots.limit.backlog = self.slots.limit.backlog.max(due.len());
        if self.requests_sent == 0 {
            self.slots.limit.was_busy = now < latency.busy_until();
        }
        for (_, id, is_pod_busy) in due {
            // Most of a full node's deletes only wait for a slot, and are not worth a closer look.
            if id.1 != Subject::Deletion || is_pod_busy || self.slots.have_room(&[Lane::Removals]) {
                self.take_turn(id);
            }
        }
        std::mem::take(&mut self.transmits)
    }

    pub fn poll_feedback(&mut self) -> Vec<Feedback> {
        std::mem::take(&mut self.feedback)
    }

    /// The next time at which [`Self::handle_timeout`] must be called.
    pub fn poll_timeout(&self) -> Option<Moment> {
        self.timer.next
    }

    /// Whether a write that a SIGTERM waits for is in flight, or was throttled within the last second.
    pub fn is_removing(&self) -> bool {
        self.slots.taken(&Lane::Removals) + self.slots.taken(&Lane::Evictions) > 0
    }

    /// Whether a request in flight may yet take a pod out of its ReplicaSet.
    pub fn is_detaching(&self) -> bool {
        let mut requests = self.jobs.values().flat_map(|job| job.in_flight.iter().chain(&job.lost));
        requests.any(|request| matches!(request.goal, Goal::Detach { .. }))
    }

    /// The jobs whose backoff has passed, the longest waiting first. Each says whether its pod has a request in flight.
    fn due_jobs(&mut self) -> Vec<(Moment, JobId, bool)> {
        let (mut line, mut polled, mut busy) = (Vec::new(), BTreeSet::new(), None);
        for (id, job) in self.jobs.iter().filter(|(_, job)| job.is_pending()) {
            let due = match &job.goal {
                Goal::Evict(_, peers) if job.status == Status::Blocked && polled.insert(peers) => {
                    job.due.min(job.replied_at + BUDGET_POLL_INTERVAL).max(job.not_before)
                }
                _ => job.due,
            };
            // A mark is sent in its delete's turn.
            line.pop_if(|(_, (uid, last), _)| {
                (*last, id.1) == (Subject::Mark, Subject::Deletion) && *uid == id.0
            });
            if job.in_flight.is_some() {
                busy = Some(&id.0);
            } else if self.timer.has_passed(due) {
                line.push((due, id.clone(), busy == Some(&id.0)));
            }
        }
        line.sort_by_key(|(due, ..)| *due);
        line
    }

    /// Sends the job's request, or for a delete the mark ahead of it, if nothing stands in the way.
    fn take_turn(&mut self, id: JobId) {
        let of_pod = |subject| self.jobs.get(&(id.0.clone(), subject));
        let Some(job) = of_pod(id.1) else { return };
        let other_way = match id.1 {
            Subject::Eviction => of_pod(Subject::Deletion),
            Subject::Deletion => of_pod(Subject::Eviction),
            _ => None,
        };
        let now = self.timer.now;
        if other_way.is_some_and(|it| !self.timer.has_passed(it.not_before) || it.goes_before(job, now)) {
            return;
        }
        let (mut subject, mut is_retry) = (id.1, job.is_retry());
        let (mut is_late_mark, mut has_slot) = (false, false);
        let mut lanes = match &job.goal {
            Goal::Evict(_, Peers::Budget(name)) => vec![Lane::Evictions, Lane::Budget(name.clone())],
            Goal::Mark { .. } | Goal::Unmark { .. } | Goal::Retract(_) | Goal::Tidy { .. } => {
                vec![Lane::Background]
            }
            Goal::MarkEarly { .. } | Goal::Detach { .. } | Goal::Reattach { .. } => vec![Lane::Replacements],
            _ => vec![Lane::Removals],
        };
        if let (Goal::Delete(timing), Some(mark)) = (&job.goal, of_pod(Subject::Mark)) {
            match head_start::next(mark, job, timing.cut_off(), &mut self.timer) {
                Next::Nothing => return,
                Next::Mark => (subject, is_retry) = (Subject::Mark, is_retry || mark.is_retry()),
                Next::LateMark => (subject, is_late_mark) = (Subject::Mark, true),
                Next::Delete => {
                    has_slot = mark.in_flight.as_ref().is_some_and(|mark| !mark.lanes.is_empty());
                }
            }
        }
        if is_retry && lanes != [Lane::Background] {
            lanes.push(Lane::Retries);
        }
        if has_slot || self.slots.have_room(&lanes) {
            self.send((id.0, subject), lanes, is_late_mark);
        }
    }

    fn send(&mut self, id: JobId, lanes: Vec<Lane>, is_late_mark: bool) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.requests_sent += 1;
        let (serial, sent, goal) = (self.requests_sent, self.timer.now, job.goal.clone());
        self.slots.take(&lanes);
        self.timer.has_passed(sent + replies::STALLED_AFTER);
        job.last_sent = Some((serial, sent));
        job.in_flight = Some(InFlight { serial, goal: goal.clone(), sent, lanes, is_late_mark });
        let (pod, event) = (job.pod.clone(), WriteEvent::Sent(sent));
        self.feedback.push(Feedback { pod: pod.clone(), goal: goal.clone(), event });
        self.transmits.push(Transmit::Send { id: RequestId { job: id, serial }, pod, goal });
    }
}
