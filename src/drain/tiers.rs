//! Takes a drain through its tiers: when each begins, and when the whole is over.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::Drainer;
use super::entry::{Entry, Role, Work};
use super::hand_over::HandOvers;
use super::ledger::Ledger;
use super::removal::{Note, Remover};
use super::volumes::{self, Volumes};
use crate::clock::Moment;
use crate::model::{DrainSpec, Method, Plan, Tier};
use crate::plan::Removal;
use crate::progress::Progress;

/// With no deadline to end it, how long a volume that is stuck may hold up the drain.
const VOLUME_WAIT: Duration = Duration::from_mins(1);

pub struct Tiers<'a> {
    drainer: &'a Drainer,
    pub ledger: Ledger,
    pub plan: Arc<Plan>,
    pub first_delete: Moment,
    /// `None` before the first has begun.
    current: Option<Tier>,
    notes: mpsc::UnboundedSender<(String, Note)>,
    pub hand_overs: Arc<HandOvers>,
    pub volumes: watch::Sender<Volumes>,
    /// When the wait for volumes began, and the task that follows them.
    volume_wait: Option<(Moment, AbortOnDropHandle<()>)>,
}

impl<'a> Tiers<'a> {
    pub fn new(
        drainer: &'a Drainer,
        mut ledger: Ledger,
        spec: &DrainSpec,
        notes: mpsc::UnboundedSender<(String, Note)>,
    ) -> Self {
        let plan = ledger.plan(spec, Moment::now());
        Self {
            drainer,
            ledger,
            first_delete: plan.first_delete,
            plan,
            current: None,
            notes,
            hand_overs: Arc::new(HandOvers::new(&drainer.cluster, spec.is_manual())),
            volumes: watch::Sender::default(),
            volume_wait: None,
        }
    }

    pub fn replan(&mut self, spec: &DrainSpec, now: Moment) {
        self.plan = self.ledger.plan(spec, now);
        self.first_delete = self.plan.schedule.first_delete(self.first_delete.since(now), now);
        (self.current, self.volume_wait) = (None, None);
        self.volumes.send_replace(Volumes::NotSeenYet);
    }

    /// Begins whatever is due.
    pub fn advance(&mut self, now: Moment) {
        let any_request = self.hand_overs.any_open();
        for entry in self.ledger.entries().filter(|entry| any_request && entry.work().is_none()) {
            if entry.has_stopped() {
                self.hand_overs.clean_up(&entry.pod.id);
            } else {
                self.hand_overs.retract(&entry.pod.id);
            }
        }
        while let Some(next) = self.next_tier(now) {
            self.current = Some(next);
            if next == Tier::Node {
                self.ledger.settle_node_tier(&self.plan.spec, now);
            }
            let pods = self.ledger.remaining().filter(|(_, work)| work.removal_plan.tier == next).count();
            self.drainer.reporter.emit_if(pods > 0, Progress::TierBegan { tier: next, pods });
            self.dispatch(now);
        }
        self.dispatch(now);
    }

    fn next_tier(&mut self, now: Moment) -> Option<Tier> {
        let schedule = self.plan.schedule;
        let is_cut_off = |tier| schedule.cut_off(tier).is_some_and(|cut_off| now >= cut_off);
        match self.current {
            None => (now >= self.first_delete || self.awaited().next().is_none()).then_some(Tier::Regular),
            Some(Tier::Regular) => {
                let stopped = self.regular_pods_have_stopped() && !self.ledger.may_lag();
                (stopped || is_cut_off(Tier::Regular)).then_some(Tier::System)
            }
            Some(Tier::System) => {
                let gone = self.awaited().all(|(_, work)| work.removal_plan.tier == Tier::Node);
                if self.volume_wait.is_none() && (gone || is_cut_off(Tier::System)) {
                    self.volume_wait = Some((now, self.follow_volumes()));
                }
                ((gone && !self.awaits_volumes(now)) || is_cut_off(Tier::System)).then_some(Tier::Node)
            }
            Some(Tier::Node) => None,
        }
    }

    /// Without a deadline, a pod whose removal was refused would be waited for in vain.
    fn awaited(&self) -> impl Iterator<Item = (&Entry, &Work)> {
        self.ledger.remaining().filter(|(_, work)| !work.refused || self.plan.spec.deadline.is_some())
    }

    fn regular_pods_have_stopped(&self) -> bool {
        self.awaited().all(|(entry, work)| work.removal_plan.tier > Tier::Regular || entry.has_stopped())
    }

    /// Whether the regular tier looks finished, but only by the word of a cache.
    pub fn awaits_current_list(&self) -> bool {
        self.ledger.may_lag() && self.regular_pods_have_stopped()
    }

    fn follow_volumes(&self) -> AbortOnDropHandle<()> {
        let staying = self.ledger.entries().filter(|entry| !entry.has_stopped());
        let staying = staying.filter(|entry| {
            entry.work().is_none_or(|work| work.refused || work.removal_plan.tier == Tier::Node)
        });
        let claims = staying.flat_map(|entry| {
            entry.pod.volume_claims.iter().map(|claim| (entry.pod.id.namespace.clone(), claim.clone()))
        });
        volumes::follow(&self.drainer.cluster, claims.collect(), self.volumes.clone(), &self.drainer.reporter)
    }

    fn volume_wait_ends(&self) -> Option<Moment> {
        let began = self.volume_wait.as_ref()?.0;
        Some(self.plan.schedule.cut_off(Tier::Node).unwrap_or(began + VOLUME_WAIT))
    }

    fn awaits_volumes(&self, now: Moment) -> bool {
        matches!(*self.volumes.borrow(), Volumes::NotSeenYet | Volumes::InUse)
            && self.volume_wait_ends().is_none_or(|end| now < end)
    }

    /// Gives every pod whose tier has begun a task of its own.
    fn dispatch(&mut self, now: Moment) {
        let Drainer { cluster, reporter, rules } = self.drainer;
        let may_have_new_budget = !self.ledger.budgets_are_fresh(now) && rules.removal != Removal::Delete;
        let mut message = None::<Arc<str>>;
        for entry in self.ledger.entries_mut() {
            let Role::Drained(work) = &mut entry.role else { continue };
            if work.removal.is_some() || work.is_deleted() || Some(work.removal_plan.tier) > self.current {
                continue;
            }
            work.removal_plan.evict |= may_have_new_budget;
            let remover = Remover {
                cluster: cluster.clone(),
                reporter: reporter.clone(),
                hand_overs: self.hand_overs.clone(),
                notes: self.notes.clone(),
                pod: entry.pod.id.clone(),
                removal_plan: work.removal_plan.clone(),
                schedule: self.plan.schedule,
                message: message
                    .get_or_insert_with(|| Arc::from(self.plan.spec.explain(cluster.node_name())))
                    .clone(),
                leaving: work.leaving.clone(),
            };
            work.removal = Some(AbortOnDropHandle::new(tokio::spawn(remover.run())));
        }
    }

    /// Whether a budget is keeping a pod alive, which must then keep its traffic too.
    pub fn protects_a_pod(&self, now: Moment) -> bool {
        self.ledger.remaining().any(|(_, work)| {
            let held = work.blocked_by_budget || work.removal_plan.exhausted_budget.is_some();
            held && !work.is_deleted() && work.removal_plan.method(&self.plan.schedule, now) != Method::Delete
        })
    }

    /// Whether there is nothing left that waiting could change.
    pub fn is_over(&self, now: Moment) -> bool {
        let hopeless = self.ledger.remaining().all(|(_, work)| work.refused && !work.is_deleted());
        self.current == Some(Tier::Node)
            && hopeless
            && !self.awaits_volumes(now)
            && !self.awaits_current_list()
    }

    /// The next time at which something is due by the clock alone.
    pub fn wakes_at(&self, now: Moment) -> Option<Moment> {
        let cut_offs = [Tier::Regular, Tier::System].map(|tier| self.plan.schedule.cut_off(tier));
        let times = cut_offs.into_iter().chain([Some(self.first_delete), self.volume_wait_ends()]);
        times.flatten().filter(|time| *time > now).min()
    }
}
