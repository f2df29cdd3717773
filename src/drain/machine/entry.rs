//! One pod in a drain's ledger: what the watch last showed of it, and its role.

use super::announcement::Announcement;
use super::messages::Context;
use super::removal::{PodRemoval, State};
use crate::model::{Phase, Plan, Pod, PodId, RemovalPlan, Skip};
use crate::progress::Progress;

pub struct Entry {
    /// As last seen.
    pub pod: Pod,
    pub role: Role,
    pub announcement: Announcement,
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
    pub fn drained(id: &PodId, plan: RemovalPlan) -> Self {
        Self::Drained(Box::new(PodRemoval::new(id.clone(), plan)))
    }
}

impl Entry {
    pub fn new(pod: Pod, role: Role, generation: u32) -> Self {
        let announcement = Announcement::default();
        Self { pod, role, announcement, is_gone: false, generation, is_replaced: false }
    }

    /// Keeps its deadline up to date, if it reads one.
    pub fn announce(&mut self, plan: &Plan, cx: &mut Context) {
        let removal_plan = match &self.role {
            _ if self.is_gone || !self.pod.reads_deadline || !self.pod.is_active() => return,
            // The kubelet does not take a static pod's annotations from the API.
            Role::Skipped(Skip::Mirror) => return,
            Role::Skipped(_) => None,
            Role::Drained(removal) => Some(&removal.plan),
        };
        self.announcement.keep(&self.pod, plan.deadline_for(removal_plan), cx);
    }

    pub fn removal(&mut self) -> Option<(&Pod, &mut PodRemoval)> {
        match &mut self.role {
            Role::Drained(removal) if !self.is_gone => Some((&self.pod, removal)),
            _ => None,
        }
    }

    /// A pod that has been deleted keeps its role. One that is being removed keeps its history.
    pub fn assign(&mut self, role: Role, cx: &mut Context) {
        match (&mut self.role, role) {
            (Role::Drained(removal), _) if removal.is_deleted() => {}
            (Role::Skipped(Skip::LeftToFinish), _) => {}
            (Role::Drained(removal), Role::Drained(new)) => removal.replan(new.plan, cx),
            (old, new) => {
                if let Role::Drained(removal) = old {
                    removal.close(false, cx);
                }
                *old = new;
            }
        }
        self.observe(false, cx);
    }

    /// It is terminating, and no longer waited for.
    pub fn give_up(&mut self, cx: &mut Context) {
        if let Some((pod, removal)) = self.removal() {
            removal.close(false, cx);
            cx.report(Progress::PodSkipped { pod: pod.id.clone(), skip: Skip::StuckTerminating });
            self.role = Role::Skipped(Skip::StuckTerminating);
        }
    }

    /// Takes in what the watch shows.
    pub fn observe(&mut self, is_absent: bool, cx: &mut Context) {
        if self.is_gone {
            return;
        }
        self.is_gone = is_absent || self.pod.is_held_only_by_finalizers();
        let (pod, Role::Drained(removal)) = (&self.pod, &mut self.role) else { return };
        if self.is_gone || pod.terminating.is_some() {
            removal.terminating(pod, cx);
        }
        let awaits_its_delete = pod.was_shut_down && !removal.is_deleted();
        if !self.is_gone && (!pod.has_stopped() || awaits_its_delete) {
            return;
        }
        removal.close(true, cx);
        if !removal.is_deleted() {
            // It ended by itself. A mark would disguise that, and a delete would lose its status.
            let skip = if removal.state == State::Finishing { Skip::LeftToFinish } else { Skip::Finished };
            cx.report(Progress::PodSkipped { pod: pod.id.clone(), skip });
            self.role = Role::Skipped(skip);
            return;
        }
        if removal.history.stopped_at.is_none() {
            removal.history.stopped_at = Some(cx.now);
            if removal.history.was_interrupted()
                && pod.phase == Phase::Succeeded
                && pod.is_owned_by(crate::model::BuiltIn::Job)
            {
                cx.report(Progress::JobCutShort(pod.id.clone()));
            }
        }
        if self.is_gone {
            removal.history.gone_at = Some(cx.now);
            cx.report(Progress::PodGone(removal.report(pod)));
        }
    }
}
