//! Every pod that a drain has seen, kept in step with the watch and with the plan.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Role, Work};
use super::removal::Note;
use crate::clock::Moment;
use crate::cluster::Change;
use crate::model::{Budget, Budgets, DrainSpec, Plan, Pod, Skip, Tier};
use crate::plan::{Planner, Rules, misspelt_annotations};
use crate::progress::{Progress, Reporter};

/// After this, a pod may be under a budget that the list did not have, so the Eviction API is asked.
const BUDGETS_LIFE: Duration = Duration::from_mins(1);

pub struct Ledger {
    rules: Arc<Rules>,
    reporter: Reporter,
    budgets: Option<Budgets>,
    budgets_until: Moment,
    /// By UID.
    entries: BTreeMap<String, Entry>,
    may_lag: bool,
}

impl Ledger {
    /// Has no plan, and so nothing to do, before [`Self::plan`].
    pub fn new(
        rules: Arc<Rules>,
        reporter: Reporter,
        pods: Vec<Pod>,
        budgets: Option<Budgets>,
        now: Moment,
    ) -> Self {
        pods.iter().flat_map(misspelt_annotations).for_each(|warning| reporter.warn(warning));
        let entries = pods
            .into_iter()
            .map(|pod| (pod.id.uid.clone(), Entry::new(pod, Role::Skipped(Skip::Excluded), 0)));
        Self {
            rules,
            reporter,
            budgets,
            budgets_until: now + BUDGETS_LIFE,
            entries: entries.collect(),
            may_lag: true,
        }
    }

    /// Plans, or plans again, for every pod that has not been deleted yet.
    pub fn plan(&mut self, spec: &DrainSpec, now: Moment) -> Arc<Plan> {
        let counts = |entry: &&Entry| !entry.gone && !matches!(entry.role, Role::Skipped(Skip::Replacement));
        let pods: Vec<_> = self.entries.values().filter(counts).map(|entry| &entry.pod).collect();
        let plan = Arc::new(
            Planner {
                rules: &self.rules,
                spec,
                pods: &pods,
                budgets: self.budgets_of(&pods, now).as_deref(),
            }
            .plan(now),
        );
        self.reporter.emit(Progress::Planned(plan.clone()));
        for step in &plan.steps {
            let Some(entry) = self.entries.get_mut(&step.pod.uid) else { continue };
            match &mut entry.role {
                Role::Drained(work) if work.is_deleted() => {}
                Role::Drained(work) => work.reroute(step.removal_plan.clone()),
                role @ Role::Skipped(_) => *role = Role::drained(step.removal_plan.clone()),
            }
            entry.observe(false, now, &self.reporter);
        }
        for (pod, skip) in &plan.skipped {
            if let Some(entry) =
                self.entries.get_mut(&pod.uid).filter(|entry| !entry.work().is_some_and(Work::is_deleted))
            {
                entry.role = Role::Skipped(*skip);
            }
        }
        plan
    }

    pub fn take_note(&mut self, uid: &str, note: Note, now: Moment) {
        self.may_lag &= !matches!(note, Note::Accepted);
        if let Some(entry) = self.entries.get_mut(uid) {
            entry.take_note(note, now, &self.reporter);
        }
    }

    pub fn apply(&mut self, change: Change<Pod>, spec: &DrainSpec, now: Moment) {
        match change {
            Change::Changed(pod) => self.update(pod, false, spec, now),
            Change::Removed(pod) => self.update(pod, true, spec, now),
            Change::Failed(_) | Change::Unreadable => {}
            Change::Listed(mut pods) => {
                self.may_lag = false;
                let listed: HashSet<_> = pods.iter().map(|pod| &pod.id.uid).collect();
                for (_, entry) in self.entries.iter_mut().filter(|(uid, _)| !listed.contains(uid)) {
                    entry.observe(true, now, &self.reporter);
                }
                // Those that are leaving come first, so that their replacements are known for what they are.
                pods.sort_by_key(|pod| pod.terminating.is_none());
                for pod in pods {
                    self.update(pod, false, spec, now);
                }
            }
        }
    }

    fn update(&mut self, pod: Pod, absent: bool, spec: &DrainSpec, now: Moment) {
        let uid = pod.id.uid.clone();
        if let Some(entry) = self.entries.get_mut(&uid) {
            entry.pod = pod;
        } else if !absent {
            let entry = self.admit(pod, spec, now);
            self.entries.insert(uid.clone(), entry);
        }
        if let Some(entry) = self.entries.get_mut(&uid) {
            entry.observe(absent, now, &self.reporter);
        }
    }

    /// A pod that has arrived in mid-drain.
    fn admit(&mut self, pod: Pod, spec: &DrainSpec, now: Moment) -> Entry {
        let left_a_gap = |entry: &&mut Entry| {
            !entry.replaced
                && (entry.gone || entry.pod.terminating.is_some())
                && entry.pod.controller == pod.controller
        };
        let gaps = self.entries.values_mut().filter(|_| pod.controller.is_some()).filter(left_a_gap);
        let generation = gaps.min_by_key(|entry| entry.generation).map_or(0, |earlier| {
            earlier.replaced = true;
            earlier.generation + 1
        });
        // A first replacement may merely have beaten the cordon. A DaemonSet's ignores it.
        let last_chased = u32::from(!pod.is_owned_by("DaemonSet"));
        let placed = self.rules.place(&pod, spec);
        let placed =
            placed.and_then(|tier| if generation > last_chased { Err(Skip::Replacement) } else { Ok(tier) });
        misspelt_annotations(&pod).for_each(|warning| self.reporter.warn(warning));
        let role = self.assign(&pod, placed, spec, now);
        Entry::new(pod, role, generation)
    }

    fn assign(&self, pod: &Pod, placed: Result<Tier, Skip>, spec: &DrainSpec, now: Moment) -> Role {
        let id = pod.id.clone();
        let (progress, role) = match placed {
            Ok(tier) => (
                Progress::PodAdded { pod: id, tier },
                Role::drained(
                    Planner {
                        rules: &self.rules,
                        spec,
                        pods: &[],
                        budgets: self.budgets_of(&[pod], now).as_deref(),
                    }
                    .plan_late(pod, tier),
                ),
            ),
            Err(skip) => (Progress::PodSkipped { pod: id, skip }, Role::Skipped(skip)),
        };
        self.reporter.emit(progress);
        role
    }

    /// Decides, as its turn comes, whether the `node` tier goes: not while a pod that stays needs it.
    pub fn settle_node_tier(&mut self, spec: &DrainSpec, now: Moment) {
        let needed =
            self.entries.values().filter(|entry| !entry.has_stopped()).any(|entry| match &entry.role {
                Role::Skipped(skip) => skip.keeps_node_tier(),
                Role::Drained(work) => work.refused && spec.deadline.is_none(),
            });
        let reassigned = self.entries.iter().filter(|(_, entry)| !entry.gone).filter_map(|(uid, entry)| {
            let placed = match &entry.role {
                Role::Skipped(Skip::StillNeeded) if !needed => Ok(Tier::Node),
                Role::Drained(work)
                    if needed && work.removal_plan.tier == Tier::Node && !work.is_deleted() =>
                {
                    Err(Skip::StillNeeded)
                }
                _ => return None,
            };
            Some((uid.clone(), self.assign(&entry.pod, placed, spec, now)))
        });
        for (uid, role) in reassigned.collect::<Vec<_>>() {
            self.entries.entry(uid).and_modify(|entry| entry.role = role);
        }
    }

    fn budgets_of(&self, pods: &[&Pod], now: Moment) -> Option<Vec<Budget>> {
        self.budgets.as_ref().filter(|_| self.budgets_are_fresh(now)).map(|budgets| budgets.of(pods))
    }

    /// Whether pods could be missing, as the first list comes from the API server's cache. A later list ends the
    /// doubt. So does an accepted removal: to show that pod go, the watch must first bring all that came before.
    pub fn may_lag(&self) -> bool {
        self.may_lag
    }

    pub fn budgets_are_fresh(&self, now: Moment) -> bool {
        now < self.budgets_until
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.values_mut()
    }

    /// The pods that are to go and have not gone.
    pub fn remaining(&self) -> impl Iterator<Item = (&Entry, &Work)> {
        self.entries().filter_map(|entry| Some((entry, entry.work()?)))
    }
}
