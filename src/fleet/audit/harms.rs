//! Each way in which a drain can hurt one pod's workload, with its remedy.

use std::time::Duration;

use crate::clock::Moment;
use crate::format::span;
use crate::model::{Budget, Grace, Harm, HarmKind, Job, Method, Plan, Pod, Step};
use crate::plan::Rules;

/// One pod in the plan of its node.
pub struct Case<'a> {
    pub pod: &'a Pod,
    pub step: &'a Step,
    pub plan: &'a Plan,
    pub start: Moment,
    pub rules: &'a Rules,
    /// All pods of its node, and their budgets.
    pub neighbours: &'a [&'a Pod],
    pub budgets: &'a [Budget],
    /// Its workload's pods that are serving, on any node.
    pub replicas: &'a [&'a Pod],
    pub job: Option<&'a Job>,
}

impl Case<'_> {
    pub fn harms(&self) -> impl Iterator<Item = Harm> {
        let budget = self.budget();
        // A budget that can open by itself keeps a replica serving.
        let outage =
            self.outage().filter(|_| budget.as_ref().is_none_or(|harm| harm.kind != HarmKind::BudgetAtRisk));
        [outage, self.lost(), budget, self.job(), self.grace(), self.setting()].into_iter().flatten()
    }

    fn harm(
        &self,
        kind: HarmKind,
        weight: usize,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Harm {
        Harm {
            kind,
            weight,
            detail: detail.into(),
            remedy: remedy.into(),
            nodes: [self.pod.node.clone()].into(),
        }
    }

    fn outage(&self) -> Option<Harm> {
        let Self { pod, replicas, .. } = self;
        let serves = pod.is_serving() && !pod.is_bare() && !pod.is_daemon() && !pod.can_complete;
        let is_replaced =
            |step: &Step| step.method == Method::Replace && replicas.iter().any(|it| it.id == step.pod);
        if !serves
            || replicas.iter().any(|other| other.node != pod.node)
            || self.plan.steps.iter().any(is_replaced)
        {
            return None;
        }
        let may_ask = self.step.removal_plan.may_replace() && self.step.obstacle.is_none();
        let (detail, remedy): (String, _) = match (replicas.len(), may_ask) {
            (1, true) => (
                "its only replica stops before another is Ready".into(),
                "run a second replica on another node, or annotate its pods with last-call/removal: replace",
            ),
            (1, false) => (
                "its only replica stops before another is Ready".into(),
                "run a second replica on another node",
            ),
            (all, _) => (
                format!("all {all} replicas are on one node, and stop before another is Ready"),
                "spread them with topologySpreadConstraints, and add a PodDisruptionBudget with maxUnavailable: 1",
            ),
        };
        let obstacle = self.step.obstacle.as_ref().map(|why| format!(", as {why}")).unwrap_or_default();
        Some(self.harm(HarmKind::Outage, replicas.len(), detail + &obstacle, remedy))
    }

    fn lost(&self) -> Option<Harm> {
        let remedy = "run it from a Deployment, a StatefulSet or a Job";
        self.pod.is_bare().then(|| self.harm(HarmKind::PodLost, 0, "no controller would replace it", remedy))
    }

    fn budget(&self) -> Option<Harm> {
        let name = self.step.blocked_by()?;
        let selecting: Vec<_> = self.budgets.iter().filter(|budget| budget.selects(self.pod)).collect();
        let wait = self.step.waits_until.map(|until| until.since(self.start));
        let end = wait.map_or("the pod runs until the power goes".into(), |wait| {
            format!("it is overridden after {}", span(wait))
        });
        let [budget] = selecting.as_slice() else {
            let detail = format!("{name} and another budget both select it, so no eviction works, and {end}");
            return Some(self.harm(
                HarmKind::BudgetOverridden,
                0,
                detail,
                "keep one PodDisruptionBudget for these pods",
            ));
        };
        let here = self.neighbours.iter().filter(|pod| pod.is_serving() && budget.covers(pod)).count();
        let (kind, detail, remedy) = match budget.disruptions_allowed {
            0 if self.pod.is_run_by_an_operator() => (
                HarmKind::BudgetAtRisk,
                format!("budget {name} allows no eviction; unless its operator moves the work first, {end}"),
                "make sure that its operator switches over on a cordon, or keep it off nodes that can be reclaimed",
            ),
            0 => (
                HarmKind::BudgetOverridden,
                format!("budget {name} allows no eviction, so {end}"),
                "add a replica on another node, or loosen the budget",
            ),
            allowed => {
                let rounds = u32::try_from(here.div_ceil(allowed).saturating_sub(1)).unwrap_or(u32::MAX);
                let each = wait
                    .and_then(|wait| wait.checked_div(rounds))
                    .map(|each: Duration| format!("within {}", span(each)));
                (
                    HarmKind::BudgetAtRisk,
                    format!(
                        "{here} pods share a node, and budget {name} lets {allowed} go at a time; \
                         unless each replacement is Ready {}, {end}",
                        each.as_deref().unwrap_or("in time")
                    ),
                    "spread them with topologySpreadConstraints",
                )
            }
        };
        Some(self.harm(kind, here, detail, remedy))
    }

    fn job(&self) -> Option<Harm> {
        let detail = "a disruption counts against its backoffLimit";
        let remedy = "add a podFailurePolicy rule with action: Ignore on the pod condition DisruptionTarget";
        (!self.job?.ignores_disruptions).then(|| self.harm(HarmKind::JobCharged, 0, detail, remedy))
    }

    fn grace(&self) -> Option<Harm> {
        let [gets, asks] = [self.step.grace_if_prompt, Grace::within(self.step.removal_plan.grace_asked)]
            .map(Grace::seconds);
        let lost = usize::try_from(asks.saturating_sub(gets)).unwrap_or(usize::MAX);
        let detail = format!("it may get only {gets}s of its {asks}s to stop");
        let remedy = format!("make it stop within {gets}s, and set terminationGracePeriodSeconds to that");
        self.step.is_shortened().then(|| self.harm(HarmKind::GraceCut, lost, detail, remedy))
    }

    fn setting(&self) -> Option<Harm> {
        let detail = self.rules.warnings(self.pod).next()?;
        Some(self.harm(
            HarmKind::SettingIgnored,
            0,
            detail,
            "correct the annotation; docs/reference.md lists them",
        ))
    }
}
