//! The planner: pods, budgets and a deadline go in; tiers, cut-offs, grace and method come out.
//!
//! Drains, rehearsals and `check` all use it, so a rehearsal shows the real plan.

#![deny(clippy::disallowed_methods)]

mod pod;
mod rules;
mod schedule;
#[cfg(test)]
pub mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::pod::{Budget, Controller, Phase, Pod, PodId};
pub use self::rules::{DaemonSets, Objection, PodName, Removal, Rules, Skip, Tier, misspelt_annotations};
use self::schedule::PerTier;
pub use self::schedule::{Grace, Schedule};
use crate::clock::Moment;

/// The terms of a drain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    /// A kind of notice, or `manual`.
    pub cause: String,
    pub start: Moment,
    /// Without one, every pod gets its own grace and no budget is overridden.
    pub deadline: Option<Moment>,
    /// When a short shutdown delay is up.
    pub held_until: Option<Moment>,
    /// The machine may well come back, and with it the pods that no controller would replace.
    pub may_be_reboot: bool,
}

impl Order {
    const MANUAL: &str = "manual";

    pub fn manual(start: Moment, deadline: Option<Moment>) -> Self {
        Self { cause: Self::MANUAL.into(), start, deadline, held_until: None, may_be_reboot: false }
    }

    pub fn is_manual(&self) -> bool {
        self.cause == Self::MANUAL
    }

    /// Tells a pod's owner why it must go.
    pub fn explain(&self, node: &str) -> String {
        let deadline = self.deadline.map_or("none".into(), |deadline| format!("{:.0}", deadline.wall()));
        format!("last-call is draining node {node} (cause: {}, deadline: {deadline})", self.cause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// Every pod is gone.
    Drained,
    Incomplete,
}

/// A way of removing a pod, from the gentlest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    /// Someone else has deleted it.
    Wait,
    Request,
    Evict,
    Delete,
}

/// The ways in which one pod may go, and until when.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub tier: Tier,
    pub grace_asked: Duration,
    pub request: bool,
    pub evict: bool,
    /// If not, evictions go on to the end.
    pub may_override: bool,
    /// A budget that will not let all of its pods on this node go.
    pub exhausted_budget: Option<String>,
    /// Why it may not be removed at all. Only a pod that came after a voluntary drain began can have one.
    pub objection: Option<Objection>,
}

impl Route {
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

/// One pod's part in a plan.
#[derive(Clone, Debug)]
pub struct Step {
    pub pod: PodId,
    pub route: Route,
    /// The method and the grace that it gets if every pod ahead of it takes as long as it may.
    pub method: Method,
    pub grace: Grace,
}

impl Step {
    pub fn is_shortened(&self) -> bool {
        self.method != Method::Wait && self.grace < Grace::within(self.route.grace_asked)
    }

    /// The budget that is overridden unless it gives way in time.
    pub fn overrides(&self) -> Option<&str> {
        self.route.exhausted_budget.as_deref().filter(|_| self.route.may_override)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub order: Order,
    pub schedule: Schedule,
    /// When the pause for load balancers ends.
    pub first_delete: Moment,
    /// By tier, then by name.
    pub steps: Vec<Step>,
    pub skipped: Vec<(PodId, Skip)>,
}

/// What the planner works from.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub rules: &'a Rules,
    pub order: &'a Order,
    pub pods: &'a [&'a Pod],
    /// `None` if they could not be listed. Any pod may then be under one.
    pub budgets: Option<&'a [Budget]>,
}

impl Planner<'_> {
    pub fn plan(&self, now: Moment) -> Plan {
        let (mut placed, mut skipped) = (Vec::new(), Vec::new());
        for &pod in self.pods {
            match self.rules.place(pod, self.order) {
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
        let schedule = Schedule::new(self.order, longest, self.rules.reserve);
        let first_delete = schedule.first_delete(self.rules.deregistration_delay, now);

        let exhausted = self.exhausted_budgets(&placed);
        let steps = placed.into_iter().map(|(tier, pod)| {
            let route = self.route(pod, tier, &exhausted);
            let begins = schedule.latest_start(tier, first_delete);
            let (method, grace) = match pod.terminating {
                Some(grace) => (Method::Wait, Grace::within(grace)),
                None => (route.method(&schedule, begins), schedule.grace(tier, route.grace_asked, begins)),
            };
            Step { pod: pod.id.clone(), route, method, grace }
        });
        Plan { order: self.order.clone(), schedule, first_delete, steps: steps.collect(), skipped }
    }

    /// The route of a pod that has arrived since the plan was made.
    pub fn route_late(&self, pod: &Pod, tier: Tier) -> Route {
        self.route(pod, tier, &self.exhausted_budgets(&[(tier, pod)]))
    }

    fn route(&self, pod: &Pod, tier: Tier, exhausted: &[&Budget]) -> Route {
        let gentle = self.rules.removal != Removal::Delete && pod.terminating.is_none();
        let covering =
            self.budgets.map(|all| all.iter().filter(|budget| budget.covers(pod)).collect::<Vec<_>>());
        let blocking = match covering.as_deref() {
            // The Eviction API refuses a pod under several budgets, whatever they allow.
            Some([first, _, ..]) => Some(first),
            _ => exhausted.iter().find(|budget| budget.covers(pod)),
        };
        let voluntary = self.order.deadline.is_none();
        Route {
            tier,
            grace_asked: self.rules.grace_asked(pod),
            request: gentle && rules::wants_request(pod),
            evict: gentle && (voluntary || covering.as_ref().is_none_or(|budgets| !budgets.is_empty())),
            objection: self.rules.objections_to(pod, self.order).next(),
            may_override: !voluntary && self.rules.removal == Removal::Auto,
            exhausted_budget: blocking
                .filter(|_| gentle)
                .map(|budget| format!("{}/{}", budget.namespace, budget.name)),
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
