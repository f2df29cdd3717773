//! One pod's time: how long it may wait for a gentle removal, and the grace that it gets at any moment.

use std::time::Duration;

use super::Patience;
use crate::clock::Moment;
use crate::model::{Grace, Method, Pod, RemovalPlan, Schedule, Tier};

/// The time allowed for marking and deleting a pod, once the gentler ways have been given up.
pub const LAST_RESORT: Duration = Duration::from_secs(1);
/// The time that a pod is left to stop in, after its `preStop` sleep.
const AFTER_SLEEP: Duration = Duration::from_secs(5);
/// The minimum grace of a Service's last pod while its replacement is starting. Serving is then worth more than stopping
/// at leisure, and a web server needs no longer.
const SHRUNK: Duration = Duration::from_secs(5);
const SHRUNK_AFTER_SLEEP: Duration = Duration::from_secs(2);
/// Reads that are slow get at least an eighth of the tier's time: when a whole pool goes, the server is slow.
const SHARE_FOR_READS: u32 = 8;
/// How long before its whole grace would stop fitting a pod that cannot move is stopped.
const PINNED_LEAD: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    asked: Duration,
    /// `None` without a deadline.
    bounds: Option<Bounds>,
    /// When a short shutdown delay ends all waiting.
    send_by: Option<Moment>,
    /// The grace does not shrink after this.
    frozen_at: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Bounds {
    cut_off: Moment,
    /// The latest moment to which its grace runs, unless that would leave less than `floor`.
    end: Moment,
    last_cut_off: Moment,
    /// The grace that it gets however late it is reached, and that a pause must leave it.
    floor: Duration,
    /// The grace that its own wait must leave it. A `preStop` sleep raises that above `floor`.
    min_grace: Duration,
    /// What `min_grace` may shrink to.
    shrunk: Duration,
}

impl Timing {
    /// For a pod whose tier begins at `begins`. One that begins late counts from when it was due.
    pub fn new(schedule: &Schedule, plan: &RemovalPlan, begins: Moment) -> Self {
        let bounds = schedule.cut_offs.map(|cut_offs| {
            let due = match plan.tier {
                Tier::Regular => schedule.start,
                Tier::System => cut_offs.regular,
                Tier::Node => cut_offs.system,
            };
            let cut_off = cut_offs.of(plan.tier);
            let end = cut_offs.of(plan.ends_with);
            let floor = plan.min_grace.unwrap_or(end.since(begins.min(due)) / 2);
            let sleep =
                plan.pre_stop_sleep.filter(|sleep| plan.min_grace.is_none() && *sleep < end.since(begins));
            let min_grace = sleep.map_or(floor, |sleep| floor.max(sleep + AFTER_SLEEP));
            // A pod that asks for more than the default grace has a reason, and keeps its minimum.
            let may_shrink = plan.min_grace.is_none() && plan.grace_asked <= Pod::DEFAULT_GRACE;
            let least = SHRUNK.max(sleep.unwrap_or_default() + SHRUNK_AFTER_SLEEP);
            let shrunk = if may_shrink { least.min(min_grace) } else { min_grace };
            Bounds { cut_off, end, last_cut_off: cut_offs.node, floor, min_grace, shrunk }
        });
        let send_by = schedule.send_by.filter(|_| plan.tier == Tier::Regular);
        let asked = plan.grace_asked.min(schedule.kubelet_limit(plan.tier).unwrap_or(Duration::MAX));
        Self { asked: Grace::within(asked).duration(), bounds, send_by, frozen_at: None }
    }

    /// For a pod that goes outside a drain, with all of its grace.
    pub fn unhurried(grace: Duration) -> Self {
        Self { asked: Grace::within(grace).duration(), bounds: None, send_by: None, frozen_at: None }
    }

    /// For the last pod of a Service, while its replacement is starting.
    pub fn shrunk(self) -> Self {
        let shrink = |old: Bounds| Bounds { floor: old.floor.min(old.shrunk), min_grace: old.shrunk, ..old };
        Self { bounds: self.bounds.map(shrink), ..self }
    }

    /// Once the real deadline has passed, no moment is better than the next.
    pub fn frozen_at(self, moment: Moment) -> Self {
        Self { frozen_at: Some(moment), ..self }
    }

    pub fn cut_off(&self) -> Option<Moment> {
        self.bounds.map(|bounds| bounds.cut_off)
    }

    /// The grace for a removal that is sent at `now`. It never grows with `now`.
    pub fn grace(&self, now: Moment) -> Grace {
        let Some(Bounds { end, last_cut_off, floor, .. }) = self.bounds else {
            return Grace::within(self.asked);
        };
        let now = self.frozen_at.map_or(now, |frozen| now.min(frozen));
        Grace::within(self.asked.min(end.since(now).max(floor.min(last_cut_off.since(now)))))
    }

    /// When its time for a budget or an eviction webhook runs out. `None` is never.
    ///
    /// It waits while its whole grace still fits its tier, and beyond that while its minimum grace is left.
    pub fn waits_until(&self) -> Option<Moment> {
        self.latest(|bounds| (bounds.cut_off - self.asked).max(bounds.end - bounds.min_grace))
    }

    /// The same for the pause for load balancers and for hooks, which one pod's sleep does not shorten for all.
    pub fn pauses_until(&self) -> Option<Moment> {
        self.latest(|bounds| (bounds.cut_off - self.asked).max(bounds.end - bounds.floor))
    }

    /// The end of a wait, if the delete is to be in by `deleted_by` and ahead of the next tier's.
    fn latest(&self, deleted_by: impl Fn(Bounds) -> Moment) -> Option<Moment> {
        let by_deadline = self.bounds.map(|bounds| deleted_by(bounds).min(bounds.cut_off) - LAST_RESORT);
        by_deadline.into_iter().chain(self.send_by).min()
    }

    /// When its time for a way that needs its whole grace runs out. Kubernetes's default evictor would give it
    /// that after a hand-over, and a pod that does not finish may need it for a checkpoint.
    pub fn fits_until(&self) -> Option<Moment> {
        let fits_until = self.bounds.map(|bounds| bounds.end - self.asked - LAST_RESORT);
        fits_until.into_iter().chain(self.waits_until()).min()
    }

    pub fn waits_for_replicas(&self, patience: Patience) -> Option<Moment> {
        match patience {
            Patience::WhileGraceFits => self.fits_until(),
            Patience::AsForBudget => self.waits_until(),
            Patience::AsLastReplica => self.latest(|bounds| bounds.end - self.asked.min(bounds.min_grace)),
        }
    }

    /// When it goes although its Services, owners or replicas are still unread, if its tier `began` then.
    pub fn waits_for_reads(&self, began: Moment) -> Option<Moment> {
        let least = began + self.cut_off()?.since(began) / SHARE_FOR_READS;
        self.fits_until().max(Some(least)).min(self.waits_until())
    }

    /// Until when it is left alone, if it can run on this node only.
    pub fn stays_until(&self) -> Option<Moment> {
        Some(self.fits_until()? - PINNED_LEAD)
    }

    /// The first way, from `gentlest` down, that is open to it at `now`. An eviction is offered even with no
    /// time to wait, so that an override is known.
    pub fn method(&self, pod: &Pod, plan: &RemovalPlan, gentlest: Method, now: Moment) -> Method {
        let fits = !now.is_past(self.fits_until());
        let ways = [
            (Method::Request, plan.request && fits),
            // A pod that is not Ready serves nobody meanwhile.
            (Method::Replace, plan.may_replace() && pod.ready),
            (Method::Finish, plan.finish && fits),
            (Method::Evict, plan.evict),
        ];
        let open = ways.into_iter().find(|(method, is_open)| *is_open && *method >= gentlest);
        open.map_or(Method::Delete, |(method, _)| method)
    }
}
