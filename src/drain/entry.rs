//! One pod's progress through a drain.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::task::AbortOnDropHandle;

use super::removal::{Attempt, Note};
use crate::clock::Moment;
use crate::model::{Grace, Method, Phase, Pod, PodOutcome, PodReport, RemovalPlan, Skip};
use crate::progress::{Progress, Reporter};

pub struct Entry {
    /// As last seen.
    pub pod: Pod,
    pub role: Role,
    /// How many pods its owner has put on the node before it, in the same place, during this drain.
    pub generation: u32,
    pub replaced: bool,
    pub gone: bool,
}

#[expect(clippy::large_enum_variant, reason = "nearly every pod is the large one")]
pub enum Role {
    Skipped(Skip),
    Drained(Work),
}

pub struct Work {
    pub removal_plan: RemovalPlan,
    /// `None` until its tier begins.
    pub removal: Option<AbortOnDropHandle<()>>,
    pub leaving: Arc<AtomicBool>,
    pub blocked_by_budget: bool,
    pub refused: bool,
    attempt: Option<Attempt>,
    reason: Option<String>,
    deleted_at: Option<Moment>,
    stopped_at: Option<Moment>,
    gone_at: Option<Moment>,
}

impl Role {
    pub fn drained(removal_plan: RemovalPlan) -> Self {
        Self::Drained(Work {
            removal_plan,
            removal: None,
            leaving: Arc::default(),
            blocked_by_budget: false,
            refused: false,
            attempt: None,
            reason: None,
            deleted_at: None,
            stopped_at: None,
            gone_at: None,
        })
    }
}

impl Work {
    pub fn is_deleted(&self) -> bool {
        self.deleted_at.is_some()
    }

    /// Starts the removal afresh under new terms. A request in flight may still take effect.
    pub fn reroute(&mut self, removal_plan: RemovalPlan) {
        (self.removal_plan, self.removal, self.refused) = (removal_plan, None, false);
    }
}

impl Entry {
    pub fn new(pod: Pod, role: Role, generation: u32) -> Self {
        Self { pod, role, generation, replaced: false, gone: false }
    }

    /// `None` if it is skipped, or gone.
    pub fn work(&self) -> Option<&Work> {
        match &self.role {
            Role::Drained(work) if !self.gone => Some(work),
            _ => None,
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.gone || self.pod.has_stopped()
    }

    pub fn take_note(&mut self, note: Note, now: Moment, reporter: &Reporter) {
        let Role::Drained(work) = &mut self.role else { return };
        let why = match note {
            _ if work.is_deleted() => return,
            Note::Trying(attempt) => return work.attempt = Some(attempt),
            Note::Accepted => return self.note_deletion(now, reporter),
            Note::Blocked { why, by_budget } => {
                work.blocked_by_budget |= by_budget;
                why
            }
            Note::Refused(why) => {
                work.refused = true;
                why
            }
        };
        work.attempt = None;
        if work.reason.as_ref() != Some(&why) {
            work.reason = Some(why.clone());
            reporter.emit(Progress::PodHeld { pod: self.pod.id.clone(), why });
        }
    }

    /// Takes in what the watch shows. `absent` says that the object is no more.
    pub fn observe(&mut self, absent: bool, now: Moment, reporter: &Reporter) {
        if self.gone {
            return;
        }
        self.gone = absent || self.pod.is_held_only_by_finalizers();
        if self.gone || self.pod.terminating.is_some() {
            self.note_deletion(now, reporter);
        }
        let stopped = self.has_stopped();
        let Role::Drained(work) = &mut self.role else { return };
        if stopped && !work.is_deleted() {
            // It ended by itself. A mark would disguise that, and a delete would lose its status.
            if work.attempt.is_none_or(|attempt| attempt.method == Method::Request) {
                self.role = Role::Skipped(Skip::Finished);
                reporter.emit(Progress::PodSkipped { pod: self.pod.id.clone(), skip: Skip::Finished });
            }
            return;
        }
        if stopped && work.stopped_at.is_none() {
            work.stopped_at = Some(now);
            let by_us =
                work.attempt.is_some_and(|attempt| matches!(attempt.method, Method::Evict | Method::Delete));
            let complete = by_us && self.pod.phase == Phase::Succeeded && self.pod.is_owned_by("Job");
            reporter.emit_if(complete, Progress::JobCutShort(self.pod.id.clone()));
        }
        if self.gone {
            (work.gone_at, work.removal) = (Some(now), None);
            reporter.emit(Progress::PodGone(self.report()));
        }
    }

    fn note_deletion(&mut self, now: Moment, reporter: &Reporter) {
        let Role::Drained(work) = &mut self.role else { return };
        if work.is_deleted() {
            return;
        }
        work.leaving.store(true, Ordering::Relaxed);
        work.deleted_at = Some(now);
        // The first delete is final, so the grace that the API server shows is the one that counts.
        let stored = self.pod.terminating.filter(|grace| !grace.is_zero()).map(Grace::within);
        let tried = work
            .attempt
            .unwrap_or(Attempt { method: Method::Wait, grace: Grace::within(work.removal_plan.grace_asked) });
        work.attempt = Some(Attempt { grace: stored.unwrap_or(tried.grace), ..tried });
        reporter.emit(Progress::PodDeleted(self.report()));
    }

    pub fn report(&self) -> PodReport {
        let work = match &self.role {
            Role::Skipped(skip) => return PodReport::skipped(self.pod.id.clone(), *skip),
            Role::Drained(work) => work,
        };
        let done = work.attempt.filter(|_| work.is_deleted());
        let method = done.map(|attempt| attempt.method);
        let budget_overridden = method == Some(Method::Delete)
            && (work.blocked_by_budget || work.removal_plan.exhausted_budget.is_some());
        let said = |reason: &str| Some(reason.to_owned());
        let (outcome, reason) = match (work.is_deleted(), work.attempt) {
            _ if self.gone => (PodOutcome::Gone, None),
            (true, _) if self.pod.has_stopped() => {
                (PodOutcome::NotConfirmedGone, said("it has stopped, but the kubelet has not let go of it"))
            }
            (true, _) => (PodOutcome::NotConfirmedGone, said("still terminating")),
            (false, Some(Attempt { method: Method::Request, .. })) => {
                (PodOutcome::NotRemoved, said("its hand-over has not finished"))
            }
            (false, _) if work.reason.is_some() => (PodOutcome::NotRemoved, work.reason.clone()),
            (false, _) if work.removal.is_some() => {
                (PodOutcome::NotRemoved, said("the API server has not accepted its removal"))
            }
            (false, _) => (PodOutcome::NotRemoved, said("its tier has not begun")),
        };
        PodReport {
            tier: Some(work.removal_plan.tier),
            method,
            grace_seconds: done.map(|attempt| attempt.grace),
            grace_asked_seconds: Some(Grace::within(work.removal_plan.grace_asked)),
            reason,
            budget_overridden,
            deleted_at: work.deleted_at,
            stopped_at: work.stopped_at,
            gone_at: work.gone_at,
            ..PodReport::new(self.pod.id.clone(), outcome)
        }
    }
}
