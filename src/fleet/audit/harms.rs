//! Each way in which a drain can hurt one pod's workload, with its remedy. Outages are in `outage`.

use std::time::Duration;

use super::loss::{Drain, Loss, key};
use crate::format::span;
use crate::model::{Ability, Budget, Grace, Harm, HarmKind, NodeMark, OwnerKind, Pod, Step};

/// One pod in the plan of its node.
pub struct Case<'a> {
    pub pod: &'a Pod,
    pub step: &'a Step,
    pub drain: &'a Drain<'a>,
    pub loss: &'a Loss<'a>,
}

impl Case<'_> {
    pub fn harms(&self) -> impl Iterator<Item = Harm> + use<> {
        [self.lost(), self.budget(), self.job(), self.cordon(), self.grace(), self.setting()]
            .into_iter()
            .flatten()
    }

    pub fn harm(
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

    /// How long after the notice it is removed at the latest.
    pub fn wait(&self) -> Option<Duration> {
        Some(self.step.waits_until?.since(self.loss.planning.now))
    }

    /// Its workload's pods, on any node or none.
    pub fn replicas(&self) -> impl Iterator<Item = &Pod> {
        self.loss.planning.by_workload.get(&self.step.workload).into_iter().flatten().copied()
    }

    /// The one remedy that asks nothing of the program.
    pub fn keep_off(&self) -> String {
        let volume = if self.pod.has_persistent_volume() { "; a local volume must move with it" } else { "" };
        format!(
            "keep it off the nodes that can be reclaimed, with a nodeSelector, and audit only those with -l{volume}"
        )
    }

    /// The remedy for a workload that has the replica which it needs, only not Ready.
    pub fn mend_other_replica(&self) -> Option<String> {
        let other = self.replicas().find(|pod| !pod.ready && !self.loss.going.contains(&pod.id.uid))?;
        Some(format!(
            "get its other replica Ready: see kubectl describe pod -n {} {}",
            other.id.namespace, other.id.name
        ))
    }

    /// `None` if several select it.
    fn only_budget(&self) -> Option<&Budget> {
        let mut selecting = self.drain.budgets.iter().copied().filter(|budget| budget.selects(self.pod));
        selecting.next().filter(|_| selecting.next().is_none())
    }

    pub fn is_budget_open_at_first(&self) -> bool {
        self.drain.subject.kubelet_grace.is_none()
            && self.only_budget().is_some_and(|budget| budget.disruptions_allowed > 0)
    }

    fn lost(&self) -> Option<Harm> {
        if self.pod.is_bare() {
            let remedy = if self.pod.can_complete {
                "run it from a Job"
            } else {
                "run it from a Deployment or a StatefulSet"
            };
            return Some(self.harm(HarmKind::PodLost, 0, "no controller would replace it", remedy));
        }
        let detail =
            format!("its work is cut short, and fails unless its {} tries it again", self.step.workload.kind);
        (self.pod.can_complete && self.pod.is_run_by_an_operator())
            .then(|| self.harm(HarmKind::WorkLost, 0, detail, self.keep_off()))
    }

    /// Where the kubelet stops the pods itself.
    fn budget_passed_over(&self) -> Option<Harm> {
        let name = self.step.removal_plan.exhausted_budget.as_ref()?;
        let detail = format!("the kubelet stops more pods at once than budget {name} allows");
        let remedy = match self.only_budget().map(|budget| budget.disruptions_allowed) {
            Some(allowed @ 1..) => Self::place_apart(allowed),
            _ => self.keep_off(),
        };
        Some(self.harm(HarmKind::BudgetOverridden, 0, detail, remedy))
    }

    fn place_apart(allowed: usize) -> String {
        format!("place them so that at most {allowed} go together, as with a pod anti-affinity")
    }

    fn budget(&self) -> Option<Harm> {
        if self.drain.subject.kubelet_grace.is_some() {
            return self.budget_passed_over();
        }
        let name = self.step.blocked_by()?;
        let end = self.wait().map_or("the pod runs until the power goes".into(), |wait| {
            format!("it is overridden after {}", span(wait))
        });
        let Some(budget) = self.only_budget() else {
            let detail = format!("{name} and another budget both select it, so no eviction works, and {end}");
            return Some(self.harm(
                HarmKind::BudgetOverridden,
                0,
                detail,
                "keep one PodDisruptionBudget for these pods",
            ));
        };
        let together = self.loss.covered.get(&key(budget)).copied().unwrap_or_default();
        let loosen =
            format!("give the budget maxUnavailable: {}, in place of its present limit", together.max(1));
        let (kind, detail, remedy) = match budget.disruptions_allowed {
            0 if !self.pod.ready => (
                HarmKind::BudgetOverridden,
                format!("budget {name} keeps even a pod that is not Ready, so {end}"),
                "give the budget unhealthyPodEvictionPolicy: AlwaysAllow".into(),
            ),
            0 if self.pod.is_run_by_an_operator() => (
                HarmKind::BudgetAtRisk,
                format!("budget {name} allows no eviction; unless its operator moves the work first, {end}"),
                self.keep_off(),
            ),
            0 => (
                HarmKind::BudgetOverridden,
                format!("budget {name} allows no eviction, so {end}"),
                self.mend_other_replica().unwrap_or(loosen),
            ),
            allowed => {
                let rounds = u32::try_from(together.div_ceil(allowed).saturating_sub(1)).unwrap_or(u32::MAX);
                let each = self.wait().and_then(|wait| wait.checked_div(rounds));
                let each = each.map_or("in time".into(), |each| format!("within {}", span(each)));
                (
                    HarmKind::BudgetAtRisk,
                    format!(
                        "{together} pods go together, and budget {name} lets {allowed} go at a time; \
                         unless each replacement is Ready {each}, {end}"
                    ),
                    Self::place_apart(allowed),
                )
            }
        };
        Some(self.harm(kind, together, detail, remedy))
    }

    fn job(&self) -> Option<Harm> {
        const RULE: &str =
            "a podFailurePolicy rule with action: Ignore on the pod condition DisruptionTarget";

        let job = self.loss.planning.inventory.job_of(self.pod)?;
        let remedy = match &job.owner {
            _ if job.ignores_disruptions && !self.drain.subject.lacks.contains(&Ability::Mark) => {
                return None;
            }
            _ if job.ignores_disruptions => {
                "let its agent patch pods/status, so that the pod gets DisruptionTarget".into()
            }
            // Its user does not write this Job.
            Some(owner) if matches!(owner.kind, OwnerKind::Custom(_)) => self.keep_off(),
            _ if job.never_restarts => format!("give the Job's manifest {RULE}"),
            _ => format!("give the Job's manifest restartPolicy: Never, and {RULE}"),
        };
        Some(self.harm(HarmKind::JobCharged, 0, "a disruption counts against its backoffLimit", remedy))
    }

    fn cordon(&self) -> Option<Harm> {
        let Self { pod, drain, .. } = self;
        let taint = drain.subject.taint.as_ref().filter(|_| !drain.subject.lacks.contains(&Ability::Taint));
        let is_kept_off = taint.is_some_and(|taint| {
            taint.effect == "NoSchedule"
                && !pod.tolerations.iter().any(|toleration| toleration.matches(taint))
        });
        let returns = !pod.tolerations.is_empty() && !is_kept_off && !pod.is_daemon() && !pod.is_bare();
        let detail = "it tolerates the cordon, so its replacement may land on the node that is going, and go down with it";
        let remedy = format!(
            "let none of its tolerations match {}; one with no key matches every taint",
            NodeMark::CORDON_TAINT
        );
        returns.then(|| self.harm(HarmKind::IgnoresCordon, 0, detail, remedy))
    }

    fn grace(&self) -> Option<Harm> {
        let (asked, given) = (self.step.removal_plan.grace_asked, self.step.grace_if_prompt);
        // Nobody has chosen the default, and most such pods stop in a moment.
        let is_needed = asked != Pod::DEFAULT_GRACE || self.pod.pre_stop_sleep >= Some(given.duration());
        let [gets, asks] = [given, Grace::within(asked)].map(Grace::seconds);
        let lost = usize::try_from(asks.saturating_sub(gets)).unwrap_or(usize::MAX);
        let detail = format!("it may get only {gets}s of its {asks}s to stop");
        let remedy = format!("make it stop within {gets}s, and set terminationGracePeriodSeconds to that");
        (is_needed && self.step.is_shortened()).then(|| self.harm(HarmKind::GraceCut, lost, detail, remedy))
    }

    fn setting(&self) -> Option<Harm> {
        let detail = self.drain.subject.rules.warnings(self.pod).next()?;
        Some(self.harm(
            HarmKind::SettingIgnored,
            0,
            detail,
            "correct or remove the annotation; docs/workloads.md lists them",
        ))
    }
}
