//! A drain that changes nothing: the plan, and what the API server says to each of its writes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, join_all, select};
use tokio::time::timeout;

use super::Drainer;
use super::machine::BUDGETS_WAIT;
use crate::clock::Moment;
use crate::cluster::{ApiError, Cluster, Lane, Written};
use crate::model::{
    Budget, Budgets, DrainReport, DrainSpec, DryRun, Grace, Method, Outcome, Plan, Pod, PodOutcome,
    PodReport, Step,
};
use crate::plan::{Planner, Rules};
use crate::progress::Progress;

/// Nothing is at stake, and someone is waiting for the answer.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The node's pods and their budgets, as they are now.
pub struct Survey {
    pub pods: Vec<Pod>,
    budgets: Option<Vec<Budget>>,
}

impl Survey {
    pub async fn take(cluster: &Cluster, limit: Duration) -> Result<Self, ApiError> {
        let pods = cluster.client.retry_with_timeout(limit, || cluster.pods());
        let (pods, budgets) = match select(pin!(pods), pin!(cluster.budgets())).await {
            Either::Left((pods, budgets)) => (pods, timeout(BUDGETS_WAIT, budgets).await.ok().flatten()),
            Either::Right((budgets, pods)) => (pods.await, budgets),
        };
        Ok(Self::of(pods?, budgets.as_ref()))
    }

    /// `budgets` are those of the whole cluster, if they are known.
    pub fn of(pods: Vec<Pod>, budgets: Option<&Budgets>) -> Self {
        let budgets = budgets.map(|budgets| budgets.of(&pods.iter().collect::<Vec<_>>()));
        Self { pods, budgets }
    }

    /// Why `kubectl drain` would refuse, with a line for each pod.
    pub fn objections(&self, rules: &Rules, spec: &DrainSpec) -> Vec<String> {
        let objections = |pod: &Pod| {
            rules
                .objections_to(pod, spec)
                .map(|objection| format!("{}: {objection}", pod.id))
                .collect::<Vec<_>>()
        };
        self.pods.iter().flat_map(objections).collect()
    }

    pub fn knows_budgets(&self) -> bool {
        self.budgets.is_some()
    }

    pub fn plan(&self, rules: &Rules, spec: &DrainSpec) -> Plan {
        let pods: Vec<_> = self.pods.iter().collect();
        Planner { rules, spec, pods: &pods, budgets: self.budgets.as_deref() }.forecast(Moment::now())
    }
}

impl Drainer {
    /// For the agent, which reports the rehearsal and needs only its outcome.
    pub async fn rehearse_now(&self, spec: &DrainSpec) -> Outcome {
        match Survey::take(&self.cluster, TIMEOUT).await {
            Ok(survey) => self.rehearse(&survey, spec).await.1.outcome,
            Err(error) => {
                self.reporter.warn(format!("the node's pods cannot be listed: {error}"));
                Outcome::Incomplete
            }
        }
    }

    pub async fn rehearse(&self, survey: &Survey, spec: &DrainSpec) -> (Arc<Plan>, DrainReport) {
        survey
            .pods
            .iter()
            .flat_map(|pod| self.rules.warnings(pod))
            .for_each(|warning| self.reporter.warn(warning));
        let plan = Arc::new(survey.plan(&self.rules, spec));
        let mut pods = join_all(plan.steps.iter().map(|step| self.rehearse_step(step, spec))).await;
        let stuck = pods.iter().any(|pod| pod.outcome == PodOutcome::NotRemoved);
        pods.extend(plan.skipped.iter().map(|(pod, skip)| PodReport::skipped(pod.clone(), *skip)));
        let outcome = if stuck { Outcome::Incomplete } else { Outcome::Drained };
        let report = DrainReport {
            pods,
            dry_run: self.cluster.dry_run(),
            ..DrainReport::new(self.cluster.origin(), spec, outcome, Moment::now())
        };
        self.reporter.emit(Progress::Rehearsed(plan.clone(), Arc::new(report.clone())));
        (plan, report)
    }

    async fn rehearse_step(&self, step: &Step, spec: &DrainSpec) -> PodReport {
        let objection = match self.cluster.dry_run() {
            Some(DryRun::Server) => {
                let _permit = self.cluster.client.permit(&Lane::Removals, false).await;
                self.ask_server(step, spec).await
            }
            _ => Ok(None),
        };
        let (outcome, reason) = match objection {
            Ok(remark) => (PodOutcome::Planned, remark),
            Err(refusal) => (PodOutcome::NotRemoved, Some(refusal)),
        };
        PodReport {
            tier: Some(step.removal_plan.tier),
            method: Some(step.method),
            grace_seconds: Some(step.grace),
            grace_asked_seconds: Some(Grace::within(step.removal_plan.grace_asked)),
            reason,
            waits_until: step.waits_until,
            budget_overridden: step.overrides().is_some(),
            ..PodReport::new(step.pod.clone(), outcome)
        }
    }

    /// An error if the pod would stay. Otherwise, perhaps, a remark on a gentler way that is closed.
    async fn ask_server(
        &self,
        Step { pod, removal_plan, method, grace, .. }: &Step,
        spec: &DrainSpec,
    ) -> Result<Option<String>, String> {
        let cluster = &self.cluster;
        let mut remark = None;
        if *method == Method::Wait {
            return Ok(None);
        }
        if *method == Method::Request {
            let Err(error) = cluster
                .client
                .retry_with_timeout(TIMEOUT, || cluster.request_eviction(pod, spec.is_manual()))
                .await
            else {
                return Ok(None);
            };
            remark = Some(format!("no EvictionRequest could be made: {error}"));
        }
        if let (Method::Replace, Some(set)) = (method, &removal_plan.replace) {
            let release = || cluster.release(pod, &set.template_hash);
            let Err(error) = cluster.client.retry_with_timeout(TIMEOUT, release).await else {
                return Ok(None);
            };
            remark = Some(format!("it cannot be replaced first, and would be evicted: {error}"));
        }
        if *method != Method::Delete && removal_plan.evict {
            let why = match cluster.client.retry_with_timeout(TIMEOUT, || cluster.evict(pod, *grace)).await {
                Ok(Written::Accepted | Written::Absent | Written::NamespaceTerminating) => return Ok(remark),
                Ok(Written::SeveralBudgets) => "several disruption budgets select it".into(),
                Ok(Written::Blocked(error)) | Err(error) => format!("its eviction was refused: {error}"),
            };
            if !removal_plan.may_override {
                return Err(why);
            }
            remark = Some(why);
        }
        let message = spec.explain(cluster.node_name());
        let marked = cluster.client.retry_with_timeout(TIMEOUT, || cluster.mark(pod, &message)).await;
        let deleted = cluster.client.retry_with_timeout(TIMEOUT, || cluster.delete(pod, *grace)).await;
        deleted.map_err(|error| format!("its deletion was refused: {error}"))?;
        Ok(marked.err().map(|error| format!("its mark was refused: {error}")).or(remark))
    }
}
