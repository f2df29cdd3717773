//! What the queue makes of a reply, of one that does not come, and of an acceptance that the watch does not bear out.

use std::time::Duration;

use super::goal::{Feedback, Goal, RequestId, Transmit, WriteEvent};
use super::job::{InFlight, Status};
use super::slots::{Lane, Sample};
use super::{Queue, Timer};
use crate::clock::Moment;
use crate::cluster::{ApiError, LOST_AFTER, Latency, Written};

/// A request that has waited this long, while later ones are answered, gives up its slots.
pub(super) const STALLED_AFTER: Duration = Duration::from_secs(1);
/// Deletes count as broken when two for one pod have gone unanswered, at least this far apart. If they hang, that
/// is some 4 s in, so a slow webhook has until then to say no.
const BROKEN_AFTER: Duration = Duration::from_secs(1);
/// How often an overdue request is looked at, until a probe has been answered.
const PROOF_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the watch may take to show a removal that was accepted. It outlasts a stalled watch.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);

impl Queue {
    pub fn handle_reply(&mut self, id: &RequestId, reply: Result<Written, ApiError>, now: Moment) {
        let Some(job) = self.jobs.get_mut(&id.job) else { return };
        let is_this = |request: &mut InFlight| request.serial == id.serial;
        // The failure of a lost request has been dealt with already. A verdict counts however late it comes.
        let is_failure = reply.as_ref().is_err_and(ApiError::is_transient);
        let late = job.lost.take_if(is_this).filter(|_| !is_failure);
        if let Some(request) = job.in_flight.take_if(is_this).or(late) {
            self.free_slots(&request, &reply, now);
            self.record(id, request.goal, reply, now);
        }
    }

    /// A current list of the pods has arrived.
    pub fn handle_list(&mut self, now: Moment) {
        for job in self.jobs.values_mut().filter(|job| job.status == Status::Accepted { awaits_list: true }) {
            job.due = now;
        }
        self.timer.now = now;
        self.confirm_accepted_writes();
    }

    /// Call it at [`Self::poll_timeout`], and after replies. An early call does no harm.
    pub fn handle_timeout(&mut self, latency: &Latency, now: Moment) {
        self.timer = Timer { now, next: None };
        self.find_lost_requests(latency);
        self.confirm_accepted_writes();
    }

    fn free_slots(&mut self, request: &InFlight, reply: &Result<Written, ApiError>, now: Moment) {
        // The delete that follows a late mark needs the slot at once, and will show how the server is.
        let failure = reply.as_ref().err().filter(|error| error.is_transient() && !request.is_late_mark);
        let is_throttled = failure.is_some_and(ApiError::is_throttled);
        let counts = !request.is_late_mark
            && matches!(request.lanes.first(), Some(Lane::Removals | Lane::Evictions | Lane::Replacements));
        if counts && is_throttled {
            self.slots.limit.adapt(Sample::Throttled, request.sent, now);
        } else if counts && failure.is_none() {
            self.slots.limit.adapt(Sample::Answered, request.sent, now);
        }
        for lane in request.lanes.iter().cloned() {
            match lane {
                Lane::Removals | Lane::Evictions | Lane::Replacements if is_throttled => {
                    self.slots.cool_down(lane, now);
                }
                Lane::Retries | Lane::Background if failure.is_some() => self.slots.cool_down(lane, now),
                lane => self.slots.free(lane),
            }
        }
    }

    fn record(&mut self, id: &RequestId, goal: Goal, reply: Result<Written, ApiError>, now: Moment) {
        let Some(job) = self.jobs.get_mut(&id.job) else { return };
        let is_first = job.status != Status::Refused;
        job.heed(reply.as_ref().err().map(ApiError::retry_after).unwrap_or_default(), now);
        // The goal may have changed meanwhile, or a lost request may have been accepted after all.
        if job.goal.is_reached_by(&goal) && !job.is_accepted() {
            job.record(&reply, now, &mut self.jitter);
        }
        let is_delete = matches!(goal, Goal::Delete(_));
        let event = match reply {
            Ok(written) => {
                if is_delete && matches!(written, Written::Accepted) {
                    self.failed_deletes = 0;
                }
                WriteEvent::Answered(written)
            }
            Err(error) if error.is_transient() => {
                // One failure is a hiccup. But once a broken webhook is evident, no pod need find that out for itself.
                let is_unanswered = is_delete && error.code().is_none();
                let hangs = is_unanswered && *job.unanswered_since.get_or_insert(now) + BROKEN_AFTER <= now;
                let is_server_error = is_delete && error.is_server_error();
                self.failed_deletes = self.failed_deletes.saturating_add((hangs || is_server_error).into());
                let deletes_are_broken =
                    hangs || ((is_unanswered || is_server_error) && self.failed_deletes > 1);
                WriteEvent::Failed { error, deletes_are_broken }
            }
            Err(error) => WriteEvent::Refused { error, is_first, is_final: job.is_refused_for_good(now) },
        };
        self.feedback.push(Feedback { pod: job.pod.clone(), goal, event });
    }

    /// A request is lost if it is overdue and a later one has been answered. Without that proof the whole server
    /// may be slow, and a second request would only slow it further.
    fn find_lost_requests(&mut self, latency: &Latency) {
        let (now, mut lost, mut needs_proof) = (self.timer.now, Vec::new(), false);
        for (id, job) in &mut self.jobs {
            let Some(request) = &mut job.in_flight else { continue };
            let sent = request.sent;
            let mut is_lost_after = |delay| {
                let is_overdue = self.timer.has_passed(latency.overdue_at(sent, delay));
                needs_proof |= is_overdue && !latency.has_overtaken(sent, delay);
                is_overdue && latency.has_overtaken(sent, delay)
            };
            if !request.lanes.is_empty() && is_lost_after(STALLED_AFTER) {
                if request.lanes != [Lane::Background] {
                    self.slots.limit.adapt(Sample::Stalled, request.sent, now);
                }
                request.lanes.drain(..).for_each(|lane| self.slots.free(lane));
            }
            if request.lanes.is_empty() && is_lost_after(LOST_AFTER) {
                let id = RequestId { job: id.clone(), serial: request.serial };
                lost.push((id.clone(), request.goal.clone()));
                // Each costs a connection, so only the oldest stays open. A slow webhook would answer that first.
                match (job.in_flight.take(), &job.lost) {
                    (request, None) => job.lost = request,
                    (_, Some(_)) => self.transmits.push(Transmit::Abort(id)),
                }
            }
        }
        self.transmits.extend((!lost.is_empty()).then_some(Transmit::Reconnect));
        for (id, goal) in lost {
            self.record(&id, goal, Err(ApiError::Silent), now);
        }
        if needs_proof {
            self.timer.has_passed(now + PROOF_POLL_INTERVAL);
            self.transmits.push(Transmit::Probe);
        }
    }

    /// A removal that is accepted and stays a goal was either dropped, or the watch is behind. One list tells which,
    /// for all pods, and costs the server less than their removals would.
    pub(super) fn confirm_accepted_writes(&mut self) {
        let mut needs_list = false;
        for job in self.jobs.values_mut().filter(|job| job.is_wanted() && job.is_accepted()) {
            let is_unasked = job.goal.is_removal() && job.status == Status::Accepted { awaits_list: false };
            let event = if self.timer.has_passed(job.due) {
                job.status = Status::Untried;
                WriteEvent::Unconfirmed
            } else if is_unasked && !needs_list && self.timer.has_passed(job.replied_at + CONFIRM_TIMEOUT) {
                needs_list = true;
                WriteEvent::NeedsList
            } else {
                continue;
            };
            self.feedback.push(Feedback { pod: job.pod.clone(), goal: job.goal.clone(), event });
        }
        let to_confirm = self.jobs.values_mut().take_while(|_| needs_list);
        for job in to_confirm.filter(|job| job.is_accepted() && job.goal.is_removal()) {
            job.status = Status::Accepted { awaits_list: true };
        }
    }
}
