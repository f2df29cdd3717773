//! Every pod that a drain has seen, kept in step with the watch and with the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Role};
use super::messages::Context;
use super::removal::{PodRemoval, State};
use super::replacements::Replacements;
use crate::clock::Moment;
use crate::cluster::Change;
use crate::model::{Budget, Budgets, DrainSpec, Plan, Pod, PodReport, Skip, Tier};
use crate::plan::{Planner, Removal, Rules};
use crate::progress::Progress;

/// How long the list of budgets is relied on. After that a pod may be under a new one, so the Eviction API is asked.
const BUDGETS_LIFETIME: Duration = Duration::from_mins(1);

pub struct Ledger {
    rules: Arc<Rules>,
    /// With the time at which they were listed.
    budgets: Option<(Budgets, Moment)>,
    /// By UID.
    entries: BTreeMap<crate::model::Uid, Entry>,
    pub replacements: Replacements,
}

impl Ledger {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self { rules, budgets: None, entries: BTreeMap::new(), replacements: Replacements::default() }
    }

    pub fn set_budgets(&mut self, budgets: Option<Budgets>, now: Moment) {
        if let Some(budgets) = budgets {
            self.budgets = Some((budgets, now));
        }
    }

    /// Plans for `newcomers`, and again for every pod that has not been deleted yet.
    pub fn plan(&self, newcomers: &[Pod], spec: &DrainSpec, now: Moment) -> Plan {
        let counts =
            |entry: &&Entry| !entry.is_gone && !matches!(entry.role, Role::Skipped(Skip::Replacement));
        let pods: Vec<_> =
            self.entries.values().filter(counts).map(|entry| &entry.pod).chain(newcomers).collect();
        let budgets = self.budgets_of(&pods);
        Planner { rules: &self.rules, spec, pods: &pods, budgets: budgets.as_deref() }.plan(now)
    }

    /// Gives each pod the role that `plan` has for it.
    pub fn adopt(&mut self, plan: &Plan, newcomers: Vec<Pod>, cx: &mut Context) {
        let mut newcomers: BTreeMap<_, _> =
            newcomers.into_iter().map(|pod| (pod.id.uid.clone(), pod)).collect();
        let drained =
            plan.steps.iter().map(|step| (&step.pod, Role::drained(&step.pod, step.removal_plan.clone())));
        for (id, role) in drained.chain(plan.skipped.iter().map(|(id, skip)| (id, Role::Skipped(*skip)))) {
            if let Some(pod) = newcomers.remove(&id.uid) {
                self.insert(pod, role, 0, cx);
            } else if let Some(entry) = self.entries.get_mut(&id.uid) {
                entry.assign(role, cx);
            }
        }
    }

    /// Forgets the pods that have gone, and returns the replacements, so that a new drain begins with a clean slate.
    pub fn forget(&mut self) -> Vec<Pod> {
        self.entries.retain(|_, entry| !entry.is_gone);
        let replacements =
            self.entries.extract_if(.., |_, entry| matches!(entry.role, Role::Skipped(Skip::Replacement)));
        replacements.map(|(_, entry)| entry.pod).collect()
    }

    pub fn apply(&mut self, change: Change<Pod>, spec: &DrainSpec, cx: &mut Context) {
        match change {
            Change::Changed(pod) => self.update(pod, false, spec, cx),
            Change::Removed(pod) => self.update(pod, true, spec, cx),
            Change::Listed(mut pods) => {
                let listed: BTreeSet<_> = pods.iter().map(|pod| &pod.id.uid).collect();
                for (_, entry) in self.entries.iter_mut().filter(|(uid, _)| !listed.contains(uid)) {
                    entry.observe(true, cx);
                }
                // Those that are leaving come first, so that their replacements are known for what they are.
                pods.sort_by_key(|pod| pod.terminating.is_none() && !pod.is_released());
                for pod in pods {
                    self.update(pod, false, spec, cx);
                }
            }
            Change::Unreadable | Change::Failed(_) => {}
        }
    }

    fn update(&mut self, pod: Pod, is_absent: bool, spec: &DrainSpec, cx: &mut Context) {
        if let Some(entry) = self.entries.get_mut(&pod.id.uid) {
            let is_unmarked = entry.pod.is_disruption_target && !pod.is_disruption_target;
            entry.pod = pod;
            entry.observe(is_absent, cx);
            if is_unmarked && let Some((pod, removal)) = entry.removal() {
                removal.mark_was_removed(pod, cx);
            }
        } else if !is_absent {
            self.admit(pod, spec, cx);
        }
    }

    /// A pod that has arrived since the plan.
    fn admit(&mut self, pod: Pod, spec: &DrainSpec, cx: &mut Context) {
        let left_a_gap = |entry: &&mut Entry| {
            !entry.is_replaced
                && (entry.is_gone || entry.pod.terminating.is_some() || entry.pod.is_released())
                && entry.pod.shares_owner_with(&pod)
        };
        let gaps = self.entries.values_mut().filter(left_a_gap);
        let generation = gaps.min_by_key(|entry| entry.generation).map_or(0, |earlier| {
            earlier.is_replaced = true;
            earlier.generation + 1
        });
        // An owner may go on replacing its pod for as long as the notice stands.
        self.entries.retain(|_, entry| {
            !(entry.is_gone && entry.is_replaced && matches!(entry.role, Role::Skipped(_)))
        });
        // A first replacement may merely have beaten the cordon. A DaemonSet's ignores it.
        let last_chased = u32::from(!pod.is_daemon());
        let placed = self.rules.place(&pod, spec);
        let placed =
            placed.and_then(|tier| if generation > last_chased { Err(Skip::Replacement) } else { Ok(tier) });
        let role = self.late_role(&pod, placed, spec, cx);
        self.insert(pod, role, generation, cx);
    }

    fn insert(&mut self, pod: Pod, role: Role, generation: u32, cx: &mut Context) {
        for warning in self.rules.warnings(&pod) {
            cx.report(Progress::Warning(warning));
        }
        let mut entry = Entry::new(pod, role, generation);
        entry.observe(false, cx);
        self.entries.insert(entry.pod.id.uid.clone(), entry);
    }

    fn late_role(&self, pod: &Pod, placed: Result<Tier, Skip>, spec: &DrainSpec, cx: &mut Context) -> Role {
        match placed {
            Ok(tier) => {
                cx.report(Progress::PodAdded { pod: pod.id.clone(), tier });
                let budgets = self.budgets_of(&[pod]);
                let planner = Planner { rules: &self.rules, spec, pods: &[], budgets: budgets.as_deref() };
                Role::drained(&pod.id, planner.plan_late(pod, tier))
            }
            Err(skip) => {
                cx.report(Progress::PodSkipped { pod: pod.id.clone(), skip });
                Role::Skipped(skip)
            }
        }
    }

    /// Decides, once its turn has come, whether the `node` tier goes: not while a pod that stays needs it.
    pub fn settle_node_tier(&mut self, spec: &DrainSpec, cx: &mut Context) {
        let is_needed = self.running().any(|entry| match &entry.role {
            Role::Skipped(skip) => skip.keeps_node_tier(),
            Role::Drained(removal) => removal.is_stuck(cx.now),
        });
        let mut roles = Vec::new();
        for (uid, entry) in self.entries.iter().filter(|(_, entry)| !entry.is_gone) {
            let placed = match &entry.role {
                Role::Skipped(Skip::StillNeeded) if !is_needed => Ok(Tier::Node),
                Role::Drained(removal)
                    if is_needed && removal.plan.tier == Tier::Node && !removal.is_deleted() =>
                {
                    Err(Skip::StillNeeded)
                }
                _ => continue,
            };
            roles.push((uid.clone(), self.late_role(&entry.pod, placed, spec, cx)));
        }
        for (uid, role) in roles {
            self.entries.entry(uid).and_modify(|entry| entry.assign(role, cx));
        }
    }

    /// Begins the removal of each waiting pod up to the tier `begun`, and moves the others on.
    pub fn drive(&mut self, begun: Option<Tier>, plan: &Plan, is_overdue: bool, cx: &mut Context) {
        let may_have_new_budget = self.budgets_are_stale(cx.now) && !plan.spec.kubelet_is_stopping;
        for entry in self.entries.values_mut() {
            if cx.has_passed(self.rules.gives_up_on(&entry.pod, &plan.spec)) {
                entry.give_up(cx);
            }
            entry.announce(plan, cx);
            let is_held = entry.announcement.holds(cx.now);
            let Some((pod, removal)) = entry.removal() else { continue };
            removal.tick(pod, cx);
            if removal.state == State::Waiting && Some(removal.plan.tier) <= begun && !is_held {
                removal.plan.evict |= may_have_new_budget;
                removal.begin(pod, plan.schedule, is_overdue, cx);
            }
            removal.await_replacement(pod, &mut self.replacements, cx);
        }
        let removals = self.entries.values_mut().filter_map(Entry::removal);
        let awaited =
            removals.filter_map(|(pod, removal)| Some((PodRemoval::awaited(removal)?, pod.is_released())));
        self.replacements.follow(awaited, cx);
        self.appoint_pollers(cx);
    }

    fn appoint_pollers(&mut self, cx: &mut Context) {
        let mut polled = BTreeSet::new();
        for (pod, removal) in self.remaining_mut() {
            // Where the budget is not known, pods of one controller are taken to share it.
            let owner = pod.controller.as_ref().map_or(&pod.id.uid, |owner| &owner.uid);
            let group = removal.plan.budget.clone().unwrap_or_else(|| owner.to_string());
            if matches!(removal.state, State::Evicting { .. }) && polled.insert(group) {
                removal.become_poller(cx);
            }
        }
    }

    /// When [`Self::drive`] has news even if nothing happens.
    pub fn timers(&self, spec: &DrainSpec) -> impl Iterator<Item = Option<Moment>> {
        let announcements = self.running().flat_map(|entry| entry.announcement.timers());
        let stuck = self.remaining().map(|(pod, _)| self.rules.gives_up_on(pod, spec));
        self.remaining().flat_map(|(_, removal)| removal.timers()).chain(announcements).chain(stuck)
    }

    /// Whether a pod may be under a budget that is not known.
    pub fn budgets_are_stale(&self, now: Moment) -> bool {
        let is_fresh = self.budgets.as_ref().is_some_and(|(_, listed)| now < *listed + BUDGETS_LIFETIME);
        !is_fresh && self.rules.removal != Removal::Delete
    }

    fn budgets_of(&self, pods: &[&Pod]) -> Option<Vec<Budget>> {
        self.budgets.as_ref().map(|(budgets, _)| budgets.of(pods))
    }

    /// The pods whose containers may be running, skipped or not.
    pub fn running(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| !entry.is_gone && !entry.pod.has_stopped())
    }

    /// The pods that are to go and have not gone.
    pub fn remaining(&self) -> impl Iterator<Item = (&Pod, &PodRemoval)> {
        self.entries.values().filter_map(|entry| match &entry.role {
            Role::Drained(removal) if !entry.is_gone => Some((&entry.pod, &**removal)),
            _ => None,
        })
    }

    pub fn remaining_mut(&mut self) -> impl Iterator<Item = (&Pod, &mut PodRemoval)> {
        self.entries.values_mut().filter_map(Entry::removal)
    }

    pub fn removal(&mut self, uid: &crate::model::Uid) -> Option<(&Pod, &mut PodRemoval)> {
        self.entries.get_mut(uid)?.removal()
    }

    /// By tier, then by name, with the skipped ones last.
    pub fn reports(&self) -> Vec<PodReport> {
        let report = |Entry { pod, role, .. }: &Entry| match role {
            Role::Skipped(skip) => PodReport::skipped(pod.id.clone(), *skip),
            Role::Drained(removal) => removal.report(pod),
        };
        let mut pods: Vec<_> = self.entries.values().map(report).collect();
        pods.sort_by(PodReport::order);
        pods
    }
}
