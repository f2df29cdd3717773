//! One pod in a drain's ledger: what the watch last showed of it, and its role.

use std::sync::Arc;

use super::News;
use super::hand_over::HandOver;
use super::removal::{PodRemoval, State};
use crate::clock::Moment;
use crate::drain::announcement::Announcement;
use crate::drain::queue::{Feedback, Goal};
use crate::model::{BuiltIn, Phase, Pod, PodId, RemovalPlan, Skip};
use crate::progress::Progress;

pub struct Entry {
    /// As last seen.
    pub pod: Pod,
    pub role: Role,
    pub announcement: Announcement,
    pub request: HandOver,
    /// Its EvictionRequest was made by the node's other drain: the agent's, or one by hand.
    pub is_request_foreign: bool,
    pub is_gone: bool,
    /// How many pods its owner has put on the node before it, in the same place, during this drain.
    pub generation: u32,
    pub is_replaced: bool,
}

pub enum Role {
    Skipped(Skip),
    Drained(Box<PodRemoval>),
}

impl Role {
    pub fn drained(plan: RemovalPlan) -> Self {
        Self::Drained(Box::new(PodRemoval::new(plan)))
    }
}

impl Entry {
    pub fn new(pod: Pod, role: Role, generation: u32) -> Self {
        let (announcement, request) = Default::default();
        Self {
            pod,
            role,
            announcement,
            request,
            is_request_foreign: false,
            is_gone: false,
            generation,
            is_replaced: false,
        }
    }

    /// `None` if the pod is skipped, or has gone.
    pub fn removal(&self) -> Option<&PodRemoval> {
        match &self.role {
            Role::Drained(removal) if !self.is_gone => Some(removal),
            _ => None,
        }
    }

    /// Whether its controller has put it here in place of a removed pod, and it is left running.
    pub fn is_kept_replacement(&self) -> bool {
        matches!(self.role, Role::Skipped(Skip::Replacement))
    }

    /// Adds its goals to those of the other pods.
    pub fn list_goals<'a>(
        &'a self,
        explanation: &Arc<str>,
        by_hand: bool,
        goals: &mut Vec<(&'a PodId, Goal)>,
    ) {
        let mut add = |some: &mut [Option<Goal>]| {
            goals.extend(some.iter_mut().filter_map(|goal| Some((&self.pod.id, goal.take()?))));
        };
        if let Some(removal) = self.removal() {
            add(&mut removal.replacement_goals(&self.pod, explanation));
            add(&mut removal.goals(&self.pod, explanation));
        }
        let is_handing_over =
            self.removal().is_some_and(|removal| matches!(removal.state, State::HandingOver { .. }));
        add(&mut [
            self.request.goal(&self.pod.id, is_handing_over, by_hand),
            self.announcement.goal(&self.pod).filter(|_| !self.is_gone),
        ]);
    }

    pub fn handle_write(&mut self, feedback: Feedback, now: Moment, news: &mut News) {
        news.extend(feedback.warning().map(Progress::Warning));
        self.request.handle_write(&feedback.goal, &feedback.event);
        if let (Role::Drained(removal), false) = (&mut self.role, self.is_gone) {
            removal.handle_write(&self.pod, feedback, now, news);
        }
    }

    /// Retracts its EvictionRequest once the pod has stopped, or is going another way.
    pub fn settle_request(&mut self) {
        let has_stopped = self.is_gone || self.pod.has_stopped();
        let state = self.removal().map(|removal| removal.state);
        let may_hand_over = matches!(
            state,
            Some(State::Waiting | State::Pinned | State::HandingOver { .. } | State::Terminating)
        );
        if has_stopped || !may_hand_over {
            self.request.retract(has_stopped);
        }
    }

    /// A pod that has been deleted keeps its role. One that is being removed keeps its history.
    pub fn assign(&mut self, role: Role, now: Moment, news: &mut News) {
        match (&mut self.role, role) {
            (Role::Drained(removal), _) if removal.is_deleted() => {}
            (Role::Skipped(Skip::LeftToFinish), _) => {}
            (Role::Drained(removal), Role::Drained(new)) => {
                (removal.plan, removal.state) = (new.plan, State::Waiting);
            }
            (old, new) => *old = new,
        }
        self.observe(false, now, news);
    }

    pub fn skip(&mut self, skip: Skip, news: &mut News) {
        news.push(Progress::PodSkipped { pod: self.pod.id.clone(), skip });
        self.role = Role::Skipped(skip);
    }

    /// Takes in what the watch shows.
    pub fn observe(&mut self, is_absent: bool, now: Moment, news: &mut News) {
        if self.is_gone {
            return;
        }
        self.is_gone = is_absent || self.pod.is_held_only_by_finalizers();
        let (pod, Role::Drained(removal)) = (&self.pod, &mut self.role) else { return };
        removal.history.observe(pod);
        if self.is_gone || pod.terminating.is_some() {
            removal.deleted(State::Terminating, pod, now, news);
        }
        let awaits_its_delete = pod.was_shut_down && !removal.is_deleted();
        if !self.is_gone && (!pod.has_stopped() || awaits_its_delete) {
            return;
        }
        if !removal.is_deleted() {
            // It ended by itself. A mark would disguise that, and a delete would lose its status.
            let skip = if removal.state == State::Finishing { Skip::LeftToFinish } else { Skip::Finished };
            return self.skip(skip, news);
        }
        if removal.history.stopped_at.is_none() {
            removal.history.stopped_at = Some(now);
            if removal.history.was_interrupted()
                && pod.phase == Phase::Succeeded
                && pod.is_owned_by(BuiltIn::Job)
            {
                news.push(Progress::JobCutShort(pod.id.clone()));
            }
        }
        if self.is_gone {
            removal.history.gone_at = Some(now);
            news.push(Progress::PodGone(removal.report(pod)));
        }
    }
}
