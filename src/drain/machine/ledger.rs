//! Every pod that a drain has seen, kept in step with the watch and with the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Role};
use super::hand_over::HandOver;
use super::outages::Outages;
use super::removal::{Advice, Outlook, PodRemoval, State};
use super::replacements::Replacements;
use super::stages::Round;
use super::{Need, News};
use crate::clock::Moment;
use crate::cluster::{Change, EvictionRequest, RequestState, Requester};
use crate::drain::queue::{Feedback, Goal};
use crate::model::{Budget, Budgets, DrainSpec, Plan, Pod, PodId, PodReport, Skip, Skipped, Tier, Uid};
use crate::plan::{Planner, Removal, Rules};
use crate::progress::Progress;

/// How long the list of budgets is relied on. After that a pod may be under a new one, so the Eviction API is asked.
const BUDGETS_LIFETIME: Duration = Duration::from_mins(1);
/// The most replacements that go on record. A node has 110 pods by default, and each UID takes 39 bytes.
const MAX_RECORDED: usize = 256;

pub struct Ledger {
    rules: Arc<Rules>,
    /// With the time at which they were listed.
    budgets: Option<(Budgets, Moment)>,
    entries: BTreeMap<Uid, Entry>,
    pub replacements: Replacements,
    pub outages: Outages,
}

impl Ledger {
    pub fn new(rules: Arc<Rules>, outages: Outages) -> Self {
        Self {
            rules,
            budgets: None,
            entries: BTreeMap::new(),
            replacements: Replacements::default(),
            outages,
        }
    }

    /// Returns whether they take the place of an earlier list.
    pub fn replace_budgets(&mut self, budgets: Option<Budgets>, now: Moment) -> bool {
        budgets.is_some_and(|budgets| self.budgets.replace((budgets, now)).is_some())
    }

    /// Plans for `newcomers`, and again for every pod that has not been deleted yet.
    pub fn plan(&self, newcomers: &[Pod], spec: &DrainSpec, now: Moment) -> Plan {
        let counts = |entry: &&Entry| !entry.is_gone && !entry.is_kept_replacement();
        let pods: Vec<_> =
            self.entries.values().filter(counts).map(|entry| &entry.pod).chain(newcomers).collect();
        let budgets = self.budgets_of(&pods);
        self.planner(spec, &pods, budgets.as_deref()).plan(now)
    }

    fn planner<'a>(
        &'a self,
        spec: &'a DrainSpec,
        pods: &'a [&Pod],
        budgets: Option<&'a [Budget]>,
    ) -> Planner<'a> {
        Planner { rules: &self.rules, spec, pods, budgets, workloads: &self.replacements.workloads }
    }

    /// Gives each pod the role that `plan` has for it.
    pub fn adopt(&mut self, plan: &Plan, newcomers: Vec<Pod>, now: Moment, news: &mut News) {
        let mut newcomers: BTreeMap<_, _> =
            newcomers.into_iter().map(|pod| (pod.id.uid.clone(), pod)).collect();
        let drained = plan.steps.iter().map(|step| (&step.pod, Role::drained(step.removal_plan.clone())));
        for (id, role) in drained.chain(plan.skipped.iter().map(|it| (&it.pod, Role::Skipped(it.skip)))) {
            if let Some(pod) = newcomers.remove(&id.uid) {
                self.insert(pod, role, 0, now, news);
            } else if let Some(entry) = self.entries.get_mut(&id.uid) {
                entry.assign(role, now, news);
            }
        }
    }

    /// Takes in a replacement that an earlier process left running.
    pub fn keep_replacement(&mut self, pod: Pod) {
        self.entries.insert(pod.id.uid.clone(), Entry::new(pod, Role::Skipped(Skip::Replacement), 1));
    }

    pub fn kept_replacements(&self) -> Vec<Uid> {
        let kept = self.running().filter(|entry| entry.is_kept_replacement());
        kept.map(|entry| entry.pod.id.uid.clone()).take(MAX_RECORDED).collect()
    }

    /// Forgets the pods that have gone and what has been read, and returns the replacements, so that a new drain begins with a clean slate.
    pub fn forget(&mut self) -> Vec<Pod> {
        (self.replacements, self.outages) = Default::default();
        self.entries.retain(|_, entry| !entry.is_gone);
        let replacements = self.entries.extract_if(.., |_, entry| entry.is_kept_replacement());
        replacements.map(|(_, entry)| entry.pod).collect()
    }

    pub fn apply(&mut self, change: Change<Pod>, spec: &DrainSpec, now: Moment, news: &mut News) {
        match change {
            Change::Changed(pod) => self.update(pod, false, spec, now, news),
            Change::Removed(pod) => self.update(pod, true, spec, now, news),
            Change::Listed(mut pods) => {
                let listed: BTreeSet<_> = pods.iter().map(|pod| &pod.id.uid).collect();
                for (_, entry) in self.entries.iter_mut().filter(|(uid, _)| !listed.contains(uid)) {
                    entry.observe(true, now, news);
                }
                // Those that are leaving come first, so that their replacements are known for what they are.
                pods.sort_by_key(|pod| pod.terminating.is_none() && !pod.is_detached());
                for pod in pods {
                    self.update(pod, false, spec, now, news);
                }
            }
            Change::Unreadable | Change::Failed(_) => {}
        }
    }

    pub fn apply_requests(&mut self, change: Change<EvictionRequest>, by_hand: bool) {
        let requests = match change {
            Change::Listed(requests) => requests,
            Change::Changed(request) => vec![request],
            Change::Removed(mut request) => {
                request.state = RequestState::Failed("it was deleted".into());
                vec![request]
            }
            // The request then stays unanswered, and its pod goes another way.
            Change::Unreadable | Change::Failed(_) => return,
        };
        for request in requests {
            self.entries.entry(request.pod.uid).and_modify(|entry| {
                entry.is_request_foreign = (request.requester == Requester::ByHand) != by_hand;
                entry.request.observe(request.state);
            });
        }
    }

    pub fn handle_write(&mut self, feedback: Feedback, now: Moment, news: &mut News) {
        self.entries
            .entry(feedback.pod.uid.clone())
            .and_modify(|entry| entry.handle_write(feedback, now, news));
    }

    pub fn settle_requests(&mut self) {
        self.entries.values_mut().for_each(Entry::settle_request);
    }

    pub fn retract_all(&mut self) {
        let ours = self.entries.values_mut().filter(|entry| !entry.is_request_foreign);
        ours.for_each(|entry| entry.request.retract(false));
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        let has_requests = self.entries.values().any(|entry| matches!(entry.request, HandOver::Open(_)));
        let pinned = self.remaining().filter(|(_, removal)| removal.state == State::Pinned);
        let volumes = pinned.filter_map(|(pod, _)| self.replacements.workloads.is_pinned(pod).err());
        let lookups = self.replacements.needs.iter().cloned().chain(volumes.map(Need::Lookup));
        lookups.chain(self.outages.needs()).chain(has_requests.then_some(Need::Requests))
    }

    fn update(&mut self, pod: Pod, is_absent: bool, spec: &DrainSpec, now: Moment, news: &mut News) {
        if let Some(entry) = self.entries.get_mut(&pod.id.uid) {
            entry.pod = pod;
            entry.observe(is_absent, now, news);
        } else if !is_absent {
            self.admit(pod, spec, now, news);
        }
    }

    /// A pod that has arrived since the plan.
    fn admit(&mut self, pod: Pod, spec: &DrainSpec, now: Moment, news: &mut News) {
        let left_a_gap = |entry: &&mut Entry| {
            !entry.is_replaced
                && (entry.is_gone || entry.pod.terminating.is_some() || entry.pod.is_detached())
                && entry.pod.shares_owner_with(&pod)
        };
        // One that is leaving already has been here all along, and a cache has lacked it.
        let gaps = self.entries.values_mut().filter(|_| pod.terminating.is_none()).filter(left_a_gap);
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
        let role = self.late_role(&pod, placed, spec, news);
        self.insert(pod, role, generation, now, news);
    }

    fn insert(&mut self, pod: Pod, role: Role, generation: u32, now: Moment, news: &mut News) {
        news.extend(self.rules.warnings(&pod).map(Progress::Warning));
        let mut entry = Entry::new(pod, role, generation);
        entry.observe(false, now, news);
        self.entries.insert(entry.pod.id.uid.clone(), entry);
    }

    fn late_role(&self, pod: &Pod, placed: Result<Tier, Skip>, spec: &DrainSpec, news: &mut News) -> Role {
        match placed {
            Ok(tier) => {
                news.push(Progress::PodAdded { pod: pod.id.clone(), tier });
                let budgets = self.budgets_of(&[pod]);
                Role::drained(self.planner(spec, &[], budgets.as_deref()).plan_late(pod, tier))
            }
            Err(skip) => {
                news.push(Progress::PodSkipped { pod: pod.id.clone(), skip });
                Role::Skipped(skip)
            }
        }
    }

    /// Decides, once its turn has come, whether the `node` tier goes: not while a pod that stays needs it.
    pub fn settle_node_tier(&mut self, spec: &DrainSpec, now: Moment, news: &mut News) {
        let is_needed = self.running().any(|entry| match &entry.role {
            Role::Skipped(skip) => skip.keeps_node_tier(),
            Role::Drained(removal) => removal.is_stuck(now),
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
            roles.push((uid.clone(), self.late_role(&entry.pod, placed, spec, news)));
        }
        for (uid, role) in roles {
            self.entries.entry(uid).and_modify(|entry| entry.assign(role, now, news));
        }
    }

    /// Begins the removal of each waiting pod whose tier has begun, and moves the others on.
    pub fn drive(&mut self, round: &Round, now: Moment, news: &mut News) {
        let plan = &round.plan;
        let may_have_new_budget = self.budgets_are_stale(now) && !plan.spec.kubelet_is_stopping;
        for entry in self.entries.values_mut().filter(|entry| !entry.is_gone) {
            if entry.removal().is_some() && now.is_past(self.rules.gives_up_on(&entry.pod, &plan.spec)) {
                entry.skip(Skip::StuckTerminating, news);
            }
            if entry.pod.can_be_told_its_deadline() {
                let deadline = plan.deadline_for(entry.removal().map(|removal| &removal.plan));
                entry.announcement.update(&entry.pod, deadline, now);
            }
            let Entry { pod, role: Role::Drained(removal), request, announcement, .. } = entry else {
                continue;
            };
            removal.tick(pod, request, now, news);
            let may_begin = round.has_begun(removal.plan.tier) && announcement.delays_until <= Some(now);
            if may_begin && removal.state == State::Waiting {
                removal.plan.evict |= may_have_new_budget;
                removal.begin(pod, plan.schedule, round.is_overdue, now, news);
            }
            if removal.state == State::Pinned {
                removal.stay_put(pod, self.replacements.workloads.is_pinned(pod).ok(), now, news);
            }
        }
    }

    /// Call it once every tier that is due has begun, so that no pod is detached which goes at once.
    pub fn replace_first(&mut self, spec: &DrainSpec, may_detach: bool, now: Moment, news: &mut News) {
        let mut advice = self.replacements.advise(&self.entries, spec, now, news);
        for (uid, entry) in self.entries.iter_mut().filter(|(_, entry)| !entry.is_gone) {
            if let Role::Drained(removal) = &mut entry.role {
                let advice = advice.remove(uid).unwrap_or(Advice::new(Outlook::Unneeded));
                removal.follow(advice, &entry.pod, may_detach, now, news);
            }
        }
    }

    pub fn review_outages(&mut self, now: Moment) {
        self.outages.review(&self.entries, &self.replacements.workloads, now);
    }

    /// The pods that their controllers have put on the node again, although they would have heeded a cordon.
    pub fn returned(&self) -> impl Iterator<Item = &Pod> {
        let kept = self.running().filter(|entry| entry.is_kept_replacement());
        kept.map(|entry| &entry.pod).filter(|pod| !pod.is_daemon())
    }

    /// Whether a pod has gone whose replacement only a cordon would keep off the node.
    pub fn expects_replacements(&self) -> bool {
        self.entries.values().any(|entry| entry.is_gone && !entry.pod.is_bare() && !entry.pod.is_daemon())
    }

    /// The times at which [`Self::drive`] must be called.
    pub fn timers(&self, spec: &DrainSpec) -> impl Iterator<Item = Option<Moment>> {
        let announcements = self.running().map(|entry| entry.announcement.delays_until);
        let stuck = self.remaining().map(|(pod, _)| self.rules.gives_up_on(pod, spec));
        let removals = self.remaining().flat_map(|(_, removal)| removal.timers());
        removals
            .chain(announcements)
            .chain(stuck)
            .chain([self.replacements.changes_at, self.outages.changes_at])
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

    pub fn goals(&self, explanation: &Arc<str>, by_hand: bool) -> Vec<(&PodId, Goal)> {
        let mut goals = Vec::new();
        self.entries.values().for_each(|entry| entry.list_goals(explanation, by_hand, &mut goals));
        goals
    }

    /// The pods that are to go and have not gone.
    pub fn remaining(&self) -> impl Iterator<Item = (&Pod, &PodRemoval)> {
        self.entries.values().filter_map(|entry| Some((&entry.pod, entry.removal()?)))
    }

    /// How many of those are in this tier.
    pub fn count(&self, tier: Tier) -> usize {
        self.remaining().filter(|(_, removal)| removal.plan.tier == tier).count()
    }

    /// By tier, then by name, with the skipped ones last.
    pub fn reports(&self) -> Vec<PodReport> {
        let report = |Entry { pod, role, .. }: &Entry| match role {
            Role::Skipped(skip) => PodReport::skipped(Skipped::new(pod, *skip)),
            Role::Drained(removal) => removal.report(pod),
        };
        let mut pods: Vec<_> = self.entries.values().map(report).collect();
        pods.sort_by(PodReport::order);
        pods
    }
}
