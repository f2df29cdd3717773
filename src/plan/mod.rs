//! The planner: pods, budgets and a deadline go in; tiers, cut-offs, grace and method come out.
//!
//! Drains, rehearsals and `check` all use it, so a rehearsal shows the real plan.

#![deny(clippy::disallowed_methods)]

mod annotations;
mod census;
mod forecast;
mod outage;
mod rules;
mod schedule;
#[cfg(test)]
pub mod tests;
mod timing;
mod webhooks;
mod workloads;

use std::time::Duration;

use strum::VariantArray;

pub use self::census::{Census, Patience};
pub use self::outage::Cover;
pub use self::rules::{DaemonSets, NO_DEPLOYMENT, Removal, Rules};
pub use self::timing::{LAST_RESORT, Timing};
pub use self::webhooks::needed_by_webhooks;
pub use self::workloads::{Candidate, Found, Lookup, Prospect, Unknown, Workloads};
use crate::clock::Moment;
use crate::model::{
    Budget, BuiltIn, DrainSpec, Grace, Method, PerTier, Plan, Pod, RemovalPlan, Schedule, Skip, Skipped,
    Tier, Wish,
};

/// The window for a cloud's notice that is started, overdue or nearly due: the machine is
/// still here, and a needless SIGKILL helps nobody.
pub const OVERDUE_WINDOW: Duration = Duration::from_secs(10);
/// With a longer window every pod is evicted, as there is time for whatever webhooks have to say.
const LONG_WINDOW: Duration = Duration::from_mins(5);

impl Plan {
    /// What a pod is told as its deadline, in RFC 3339: its own end, or the machine's if it is not removed.
    pub fn deadline_for(&self, removal: Option<&RemovalPlan>) -> Option<String> {
        let deadline = self.spec.deadline?;
        let end = removal.and_then(|removal| {
            // A critical pod's time begins when the others have stopped, which may be at once.
            let by_kubelet =
                self.schedule.kubelet_limit(removal.tier).map(|limit| self.schedule.start + limit);
            self.schedule.cut_off(removal.ends_with).or(by_kubelet)
        });
        let end = end.unwrap_or(deadline);
        // Counted back from the deadline, so that the clocks' drift since the start cannot round a second off.
        Some(format!("{:.0}", (deadline - deadline.since(end)).wall()))
    }

    /// Whether whoever agreed to `shown` might not agree to this: a pod has lost over a quarter of its grace,
    /// is deleted where a gentler way was shown, or goes against a budget that was not named.
    pub fn is_much_worse_than(&self, shown: &Self) -> bool {
        self.steps.iter().filter(|step| step.method != Method::Wait).any(|step| {
            let was = shown.steps.iter().find(|was| was.pod == step.pod);
            let overrides = step.overrides().is_some() && was.is_none_or(|was| was.overrides().is_none());
            overrides
                || was.is_some_and(|was| {
                    let lost = was.grace.seconds().saturating_sub(step.grace.seconds());
                    lost > (was.grace.seconds() / 4).max(1)
                        || (step.method == Method::Delete && was.method != Method::Delete)
                })
        })
    }
}

/// What the planner works from.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub rules: &'a Rules,
    pub spec: &'a DrainSpec,
    pub pods: &'a [&'a Pod],
    /// `None` if they could not be listed. Any pod may then be under one.
    pub budgets: Option<&'a [Budget]>,
    /// Only for what the steps foresee. A drain reads them as it goes.
    pub workloads: &'a Workloads,
}

type Placed<'a> = (Vec<(&'a Pod, RemovalPlan)>, Vec<Skipped>);

impl<'a> Planner<'a> {
    /// Returns the pods that go, by tier and then by name, and those that do not.
    fn place_all(&self) -> Placed<'a> {
        let (mut placed, mut skipped) = (Vec::new(), Vec::new());
        for &pod in self.pods {
            match self.rules.place(pod, self.spec) {
                Ok(tier) => placed.push((tier, pod)),
                Err(skip) => skipped.push(Skipped::new(pod, skip)),
            }
        }
        if skipped.iter().any(|skipped| skipped.skip.keeps_node_tier()) {
            let needed =
                placed.extract_if(.., |(tier, pod)| *tier == Tier::Node && pod.terminating.is_none());
            skipped.extend(needed.map(|(_, pod)| Skipped::new(pod, Skip::StillNeeded)));
        }
        placed.sort_by_key(|(tier, pod)| (*tier, &pod.id));
        skipped.sort();
        let exhausted = self.exhausted_budgets(&placed);
        (
            placed.into_iter().map(|(tier, pod)| (pod, self.removal_plan(pod, tier, &exhausted))).collect(),
            skipped,
        )
    }

    pub fn plan(&self, now: Moment) -> Plan {
        let (planned, skipped) = self.place_all();
        let of_tier = |tier| planned.iter().filter(move |(_, plan)| plan.tier == tier);
        let longest = PerTier::from_fn(|tier| {
            of_tier(tier)
                .map(|(_, plan)| Grace::within(plan.grace_asked).duration())
                .max()
                .unwrap_or_default()
        });
        let schedule = Schedule::new(self.spec, longest, self.rules.reserve);

        let waits = of_tier(Tier::Regular).filter(|(pod, _)| pod.terminating.is_none());
        let waits = waits.filter_map(|(_, plan)| Timing::new(&schedule, plan, now).pauses_until());
        let last_resort = schedule.cut_off(Tier::Regular).map(|cut_off| cut_off - LAST_RESORT);
        let pause_limit = waits.chain(last_resort).chain(self.spec.kubelet_is_stopping.then_some(now)).min();
        let pause_end = now + self.rules.deregistration_delay;
        let first_delete = pause_limit.map_or(pause_end, |limit| pause_end.min(limit)).max(now);

        let (mut steps, mut begins, mut expectations) =
            (Vec::new(), first_delete, self.expectations(&planned, now));
        for &tier in Tier::VARIANTS {
            let mut ends = begins;
            for placed @ (pod, plan) in of_tier(tier) {
                let expected = expectations.remove(&pod.id.uid).unwrap_or_default();
                let (step, sent) = self.step(placed, expected, &schedule, [now, begins]);
                // A grace that was shortened runs to the cut-off, but for its rounding.
                ends = ends.max(sent + pod.terminating.unwrap_or(Grace::within(plan.grace_asked).duration()));
                steps.push(step);
            }
            begins = schedule.cut_off(tier).map_or(ends, |cut_off| ends.min(cut_off)).max(begins);
        }
        Plan { spec: self.spec.clone(), schedule, first_delete, pause_limit, steps, skipped }
    }

    /// The plan of a drain that is not really begun. A real one's first delete is never at the very start,
    /// which costs a grace that is cut its last second.
    pub fn forecast(&self, now: Moment) -> Plan {
        self.plan(now.max(self.spec.start + Duration::from_millis(1)))
    }

    /// The removal plan of a pod that has arrived since the plan was made.
    pub fn plan_late(&self, pod: &Pod, tier: Tier) -> RemovalPlan {
        self.removal_plan(pod, tier, &self.exhausted_budgets(&[(tier, pod)]))
    }

    fn removal_plan(&self, pod: &Pod, tier: Tier, exhausted: &[&Budget]) -> RemovalPlan {
        let heeds_budgets = self.rules.removal != Removal::Delete && pod.terminating.is_none();
        let gentle = heeds_budgets && !self.spec.kubelet_is_stopping;
        let may_evict = gentle || (heeds_budgets && self.rules.removal == Removal::Evict);
        let selecting =
            self.budgets.map(|all| all.iter().filter(|budget| budget.selects(pod)).collect::<Vec<_>>());
        let blocking = match selecting.as_deref() {
            // The Eviction API refuses a pod under several budgets, whatever they allow.
            Some([first, _, ..]) if first.covers(pod) => Some(first),
            Some([only]) if !pod.ready => {
                Some(only).filter(|only| only.covers(pod) && only.holds_unready_pods)
            }
            _ => exhausted.iter().find(|budget| budget.covers(pod)),
        };
        let name = |budget: &&Budget| format!("{}/{}", budget.namespace, budget.name);
        let voluntary = self.spec.deadline.is_none();
        let is_long = self.spec.deadline.is_none_or(|deadline| deadline.since(self.spec.start) > LONG_WINDOW);
        let wish = self.rules.wish(pod, self.spec);
        // Operators rely on eviction webhooks as well as on budgets.
        let always_evicts = is_long
            || self.rules.removal == Removal::Evict
            || pod.is_run_by_an_operator()
            || wish == Some(Wish::Asked);
        let wants_to_finish = annotations::method(pod) == Some(Method::Finish)
            || (!voluntary && annotations::foreign_finish(pod).is_some());
        // A volume must be unmounted, and a StatefulSet's pod gone, before the power goes.
        let is_stateful = pod.has_persistent_volume() || pod.is_owned_by_one_like(BuiltIn::StatefulSet);
        let may_straggle = tier == Tier::Regular && !is_stateful && self.rules.reserve.is_none();
        let replace = wish.filter(|_| gentle).map(|wish| rules::replacement(pod, wish));
        let is_expected =
            wish == Some(Wish::Asked) || (wish == Some(Wish::Unsaid) && pod.replica_set().is_some());
        let may_be_pinned = (pod.is_pinned || !pod.volume_claims.is_empty()) && !pod.is_daemon();
        RemovalPlan {
            mode: self.spec.mode(),
            tier,
            min_grace: self.rules.min_grace_of(pod),
            pre_stop_sleep: pod.pre_stop_sleep,
            ends_with: if may_straggle { Tier::System } else { tier },
            grace_asked: self.rules.grace_asked(pod),
            request: gentle && (pod.has_responders || annotations::method(pod) == Some(Method::Request)),
            obstacle: replace
                .as_ref()
                .and_then(|replace| replace.as_ref().err().copied())
                .filter(|_| is_expected),
            replace: replace.and_then(Result::ok),
            may_stay_put: is_long && !voluntary && may_be_pinned && !self.spec.is_machine_held,
            finish: gentle && wants_to_finish && pod.can_complete,
            // Also if it is still pending: it may be serving by the time of its turn.
            evict: may_evict
                && (always_evicts || selecting.as_ref().is_none_or(|budgets| !budgets.is_empty())),
            budget: selecting.as_ref().and_then(|budgets| budgets.first()).map(name),
            objection: self.rules.objections_to(pod, self.spec).next(),
            may_override: !voluntary && self.rules.removal == Removal::Auto,
            has_several_budgets: selecting.as_ref().is_some_and(|budgets| budgets.len() > 1),
            exhausted_budget: blocking.filter(|_| heeds_budgets).map(name),
        }
    }

    fn exhausted_budgets(&self, placed: &[(Tier, &Pod)]) -> Vec<&Budget> {
        let is_exhausted = |budget: &&Budget| {
            let serving = placed.iter().filter(|(_, pod)| pod.is_serving() && budget.covers(pod));
            serving.count() > budget.disruptions_allowed
        };
        self.budgets.unwrap_or_default().iter().filter(is_exhausted).collect()
    }
}
