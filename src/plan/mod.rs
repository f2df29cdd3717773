//! The planner: pods, budgets and a deadline go in; tiers, cut-offs, grace and method come out.
//!
//! Drains, rehearsals and `check` all use it, so a rehearsal shows the real plan.

#![deny(clippy::disallowed_methods)]

mod rules;
mod schedule;
#[cfg(test)]
pub mod tests;

use std::time::Duration;

pub use self::rules::{DaemonSets, PodName, Removal, Rules, misspelt_annotations};
use crate::clock::Moment;
use crate::model::{
    Budget, DrainSpec, Grace, Method, PerTier, Plan, Pod, RemovalPlan, Schedule, Skip, Step, Tier,
};

/// The window for a cloud's notice that is started, overdue or nearly due: the machine is
/// still here, and a needless SIGKILL helps nobody.
pub const OVERDUE_WINDOW: Duration = Duration::from_secs(10);

impl Plan {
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

impl RemovalPlan {
    /// The gentlest way that is still open at `now`.
    pub fn method(&self, schedule: &Schedule, now: Moment) -> Method {
        let in_time = schedule.gentle_until(self.tier, self.grace_asked).is_none_or(|until| now < until);
        if self.request && in_time {
            Method::Request
        } else if self.evict && (in_time || !self.may_override) {
            Method::Evict
        } else {
            Method::Delete
        }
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
}

impl Planner<'_> {
    pub fn plan(&self, now: Moment) -> Plan {
        let (mut placed, mut skipped) = (Vec::new(), Vec::new());
        for &pod in self.pods {
            match self.rules.place(pod, self.spec) {
                Ok(tier) => placed.push((tier, pod)),
                Err(skip) => skipped.push((pod.id.clone(), skip)),
            }
        }
        if skipped.iter().any(|(_, skip)| skip.keeps_node_tier()) {
            let needed =
                placed.extract_if(.., |(tier, pod)| *tier == Tier::Node && pod.terminating.is_none());
            skipped.extend(needed.map(|(_, pod)| (pod.id.clone(), Skip::StillNeeded)));
        }
        placed.sort_by_key(|(tier, pod)| (*tier, &pod.id));
        skipped.sort();

        let longest = PerTier::from_fn(|of| {
            let graces =
                placed.iter().filter(|(tier, _)| *tier == of).map(|(_, pod)| self.rules.grace_asked(pod));
            graces.map(|asked| Grace::within(asked).duration()).max().unwrap_or_default()
        });
        let schedule = Schedule::new(self.spec, longest, self.rules.reserve);
        let first_delete = schedule.first_delete(self.rules.deregistration_delay, now);

        let exhausted = self.exhausted_budgets(&placed);
        let steps = placed.into_iter().map(|(tier, pod)| {
            let removal_plan = self.removal_plan(pod, tier, &exhausted);
            let begins = schedule.latest_start(tier, first_delete);
            let (method, grace) = match pod.terminating {
                Some(grace) => (Method::Wait, Grace::within(grace)),
                None => (
                    removal_plan.method(&schedule, begins),
                    schedule.grace(tier, removal_plan.grace_asked, begins),
                ),
            };
            Step { pod: pod.id.clone(), removal_plan, method, grace }
        });
        Plan { spec: self.spec.clone(), schedule, first_delete, steps: steps.collect(), skipped }
    }

    /// The removal plan of a pod that has arrived since the plan was made.
    pub fn plan_late(&self, pod: &Pod, tier: Tier) -> RemovalPlan {
        self.removal_plan(pod, tier, &self.exhausted_budgets(&[(tier, pod)]))
    }

    fn removal_plan(&self, pod: &Pod, tier: Tier, exhausted: &[&Budget]) -> RemovalPlan {
        let gentle = self.rules.removal != Removal::Delete && pod.terminating.is_none();
        let selecting =
            self.budgets.map(|all| all.iter().filter(|budget| budget.selects(pod)).collect::<Vec<_>>());
        let blocking = match selecting.as_deref() {
            // The Eviction API refuses a pod under several budgets, whatever they allow.
            Some([first, _, ..]) if first.covers(pod) => Some(first),
            _ => exhausted.iter().find(|budget| budget.covers(pod)),
        };
        let name = |budget: &&Budget| format!("{}/{}", budget.namespace, budget.name);
        let voluntary = self.spec.deadline.is_none();
        RemovalPlan {
            tier,
            grace_asked: self.rules.grace_asked(pod),
            request: gentle && rules::wants_request(pod),
            // Also if it is still pending: it may be serving by the time of its turn.
            evict: gentle && (voluntary || selecting.as_ref().is_none_or(|budgets| !budgets.is_empty())),
            budget: selecting.as_ref().and_then(|budgets| budgets.first()).map(name),
            objection: self.rules.objections_to(pod, self.spec).next(),
            may_override: !voluntary && self.rules.removal == Removal::Auto,
            exhausted_budget: blocking.filter(|_| gentle).map(name),
        }
    }

    fn exhausted_budgets(&self, placed: &[(Tier, &Pod)]) -> Vec<&Budget> {
        let is_exhausted = |budget: &&Budget| {
            let serving =
                placed.iter().filter(|(_, pod)| pod.ready && pod.terminating.is_none() && budget.covers(pod));
            serving.count() > budget.disruptions_allowed
        };
        self.budgets.unwrap_or_default().iter().filter(is_exhausted).collect()
    }
}
