//! A drain that changes nothing: the plan, and what the API server says to each of its writes.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::{Drainer, with_budgets};
use crate::clock::Moment;
use crate::cluster::{ApiError, Cluster, Evicted};
use crate::model::{
    Account, Budget, DryRun, Fate, Grace, Method, Order, Outcome, Plan, Pod, PodAccount, Step,
};
use crate::plan::{Planner, Rules, misspelt_annotations};
use crate::progress::Progress;

/// Nothing is at stake, and someone is waiting for the answer.
const LIMIT: Duration = Duration::from_secs(10);

/// The node's pods and their budgets, as they are now.
pub struct Survey {
    pub pods: Vec<Pod>,
    budgets: Option<Vec<Budget>>,
}

impl Survey {
    pub async fn take(cluster: &Cluster, limit: Duration) -> Result<Self, ApiError> {
        let (pods, budgets) = with_budgets(cluster, cluster.client.try_for(limit, || cluster.pods())).await;
        Ok(Self { pods: pods?, budgets })
    }

    pub fn knows_budgets(&self) -> bool {
        self.budgets.is_some()
    }

    pub fn plan(&self, rules: &Rules, order: &Order) -> Plan {
        let pods: Vec<_> = self.pods.iter().collect();
        // A real drain's first delete is never at the very start, which costs a clamped grace its last second.
        let now = Moment::now().max(order.start + Duration::from_millis(1));
        Planner { rules, order, pods: &pods, budgets: self.budgets.as_deref() }.plan(now)
    }
}

impl Drainer {
    /// For the agent, which reports the rehearsal and needs only its outcome.
    pub async fn rehearse_now(&self, order: &Order) -> Outcome {
        match Survey::take(&self.cluster, LIMIT).await {
            Ok(survey) => self.rehearse(&survey, order).await.1.outcome,
            Err(error) => {
                self.reporter.warn(format!("the node's pods cannot be listed: {error}"));
                Outcome::Incomplete
            }
        }
    }

    pub async fn rehearse(&self, survey: &Survey, order: &Order) -> (Arc<Plan>, Account) {
        survey.pods.iter().flat_map(misspelt_annotations).for_each(|warning| self.reporter.warn(warning));
        let plan = Arc::new(survey.plan(&self.rules, order));
        let mut pods = join_all(plan.steps.iter().map(|step| self.rehearse_step(step, order))).await;
        let stuck = pods.iter().any(|pod| pod.outcome == Fate::NotRemoved);
        pods.extend(plan.skipped.iter().map(|(pod, skip)| PodAccount::skipped(pod.clone(), *skip)));
        let account = Account {
            pods,
            ..self.account(order, if stuck { Outcome::Incomplete } else { Outcome::Drained })
        };
        self.reporter.emit(Progress::Rehearsed(plan.clone(), Arc::new(account.clone())));
        (plan, account)
    }

    async fn rehearse_step(&self, step: &Step, order: &Order) -> PodAccount {
        let objection = match self.cluster.dry_run() {
            Some(DryRun::Server) => self.cluster.client.in_turn(self.ask_server(step, order)).await,
            _ => Ok(None),
        };
        let (outcome, reason) = match objection {
            Ok(remark) => (Fate::Planned, remark),
            Err(refusal) => (Fate::NotRemoved, Some(refusal)),
        };
        PodAccount {
            tier: Some(step.route.tier),
            method: Some(step.method),
            grace_seconds: Some(step.grace),
            grace_asked_seconds: Some(Grace::within(step.route.grace_asked)),
            reason,
            budget_overridden: step.overrides().is_some(),
            ..PodAccount::new(step.pod.clone(), outcome)
        }
    }

    /// An error if the pod would stay. Otherwise, perhaps, a remark on a gentler way that is closed.
    async fn ask_server(
        &self,
        Step { pod, route, method, grace }: &Step,
        order: &Order,
    ) -> Result<Option<String>, String> {
        let cluster = &self.cluster;
        let mut remark = None;
        if *method == Method::Wait {
            return Ok(None);
        }
        if *method == Method::Request {
            let Err(error) =
                cluster.client.try_for(LIMIT, || cluster.request_eviction(pod, order.is_manual())).await
            else {
                return Ok(None);
            };
            remark = Some(format!("no EvictionRequest could be made: {error}"));
        }
        if *method != Method::Delete && route.evict {
            let why = match cluster.client.try_for(LIMIT, || cluster.evict(pod, *grace)).await {
                Ok(Evicted::Done(_) | Evicted::NamespaceTerminating) => return Ok(remark),
                Ok(Evicted::SeveralBudgets) => "several disruption budgets select it".into(),
                Ok(Evicted::Blocked(error)) | Err(error) => format!("its eviction was refused: {error}"),
            };
            if !route.may_override {
                return Err(why);
            }
            remark = Some(why);
        }
        let message = order.explain(cluster.node_name());
        let marked = cluster.client.try_for(LIMIT, || cluster.mark(pod, &message)).await;
        let deleted = cluster.client.try_for(LIMIT, || cluster.delete(pod, *grace)).await;
        deleted.map_err(|error| format!("its deletion was refused: {error}"))?;
        Ok(marked.err().map(|error| format!("its mark was refused: {error}")).or(remark))
    }
}
