//! A drain that changes nothing: the plan, and what the API server says to each of its writes.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, join_all, select};
use futures::{StreamExt, TryFutureExt, stream};
use tokio::time::timeout;

use super::Drainer;
use super::lookups::Lookups;
use super::machine::BUDGETS_WAIT;
use crate::clock::Moment;
use crate::cluster::{ApiError, Cluster, Written};
use crate::model::{
    Budget, Budgets, DrainReport, DrainSpec, DryRun, Method, Outcome, Plan, Pod, PodOutcome, PodReport, Step,
    Workload,
};
use crate::plan::{Lookup, Planner, Rules, Unknown, Workloads};
use crate::progress::Progress;

/// Nothing is at stake, and someone is waiting for the answer.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How many pods the API server is asked about at once.
const CONCURRENCY: usize = 16;

/// The node's pods, their budgets and their workloads, as they are now.
pub struct Survey {
    pub pods: Vec<Pod>,
    budgets: Option<Vec<Budget>>,
    workloads: Workloads,
    /// The other nodes that are drained with this one.
    companions: Arc<BTreeSet<String>>,
}

/// Lists the budgets while `pods` is listed, and for as much longer as a drain would wait for them.
pub async fn with_budgets<T>(cluster: &Cluster, pods: impl Future<Output = T>) -> (T, Option<Budgets>) {
    let budgets = cluster.client.retry(|| cluster.budgets()).map_ok_or_else(|_| None, Some);
    match select(pin!(pods), pin!(budgets)).await {
        Either::Left((pods, budgets)) => (pods, timeout(BUDGETS_WAIT, budgets).await.ok().flatten()),
        Either::Right((budgets, pods)) => (pods.await, budgets),
    }
}

impl Survey {
    pub async fn take(cluster: &Cluster, limit: Duration) -> Result<Self, ApiError> {
        let (pods, budgets) =
            with_budgets(cluster, cluster.client.retry_forbidden(limit, || cluster.pods())).await;
        Ok(Self::of(pods?, budgets.as_ref()))
    }

    /// `budgets` are those of the whole cluster, if they are known.
    pub fn of(pods: Vec<Pod>, budgets: Option<&Budgets>) -> Self {
        let budgets = budgets.map(|budgets| budgets.of(&pods.iter().collect::<Vec<_>>()));
        Self { pods, budgets, workloads: Workloads::default(), companions: Arc::default() }
    }

    /// Makes its forecast count on no pod of these nodes. Call it once the workloads have been read.
    pub fn drain_with(&mut self, nodes: Arc<BTreeSet<String>>) {
        self.workloads.mark_replicas_on(|node| nodes.contains(node));
        self.companions = nodes;
    }

    /// Reads what such a drain would about the pods' Services, replicas and volumes. Its plan then foresees their waits.
    pub async fn read_workloads(&mut self, cluster: &Cluster, rules: &Rules, spec: &DrainSpec) {
        let lookups = Lookups::new(cluster);
        loop {
            let unread = self.ask_planner(rules, spec, |planner| planner.lookups(Moment::now()));
            if unread.is_empty() {
                return;
            }
            for found in join_all(unread.into_iter().map(|lookup| lookups.find(lookup, TIMEOUT))).await {
                self.workloads.insert(found);
            }
        }
    }

    /// Why `kubectl drain` would refuse, with a line for each pod.
    pub fn objections(&self, rules: &Rules, spec: &DrainSpec) -> Vec<String> {
        let of = |pod: &Pod| rules.objections_to(pod, spec).map(|why| format!("{}: {why}", pod.id)).collect();
        self.pods.iter().flat_map::<Vec<_>, _>(of).collect()
    }

    pub fn knows_budgets(&self) -> bool {
        self.budgets.is_some()
    }

    pub fn plan(&self, rules: &Rules, spec: &DrainSpec) -> Plan {
        self.ask_planner(rules, spec, |planner| planner.forecast(Moment::now()))
    }

    /// The workloads that the plan leaves with no Ready pod if every replacement is prompt, and why there may be more.
    pub async fn foresee_outages(&self, cluster: &Cluster, plan: &Plan) -> (Vec<Workload>, Option<String>) {
        let step_of = |pod: &Pod| plan.steps.iter().find(|step| step.pod == pod.id);
        let is_kept_up: BTreeSet<_> =
            plan.steps.iter().filter(|step| step.awaits_replicas()).map(|step| &step.workload).collect();
        let going = self.pods.iter().filter(|pod| pod.is_serving() && step_of(pod).is_some());
        let mut going: BTreeMap<_, _> = going.map(|pod| (pod.workload(), pod)).collect();
        going.retain(|workload, _| !is_kept_up.contains(workload));
        let (lookups, mut workloads) = (Lookups::new(cluster), Workloads::default());
        let unread: BTreeSet<_> = going.keys().map(|it| Lookup::Services(it.namespace.clone())).collect();
        for found in join_all(unread.into_iter().map(|lookup| lookups.find(lookup, TIMEOUT))).await {
            workloads.insert(found);
        }
        let is_outage = async |(workload, pod): (&Workload, &&Pod)| {
            let services: Vec<_> = match workloads.services(pod) {
                Err(Unknown::Refused(why)) => return Err(format!("for pod {}, {why}", pod.id)),
                services => services.into_iter().flatten().cloned().collect(),
            };
            // A budget makes the other nodes' drains wait for one another.
            let has_budget = step_of(pod).is_some_and(|step| step.budget_can_open);
            let goes = |other: &Pod| {
                step_of(other).is_some()
                    || (other.node != pod.node && !has_budget && self.companions.contains(&other.node))
            };
            lookups.is_outage(workload, &services, TIMEOUT, |other| other.is_serving() && !goes(other)).await
        };
        let answers = join_all(going.iter().map(is_outage)).await;
        let outages = going.into_keys().zip(&answers).filter(|(_, answer)| **answer == Ok(true));
        (outages.map(|(workload, _)| workload).collect(), answers.into_iter().find_map(Result::err))
    }

    fn ask_planner<T>(&self, rules: &Rules, spec: &DrainSpec, ask: impl FnOnce(Planner) -> T) -> T {
        let pods: Vec<_> = self.pods.iter().collect();
        ask(Planner {
            rules,
            spec,
            pods: &pods,
            budgets: self.budgets.as_deref(),
            workloads: &self.workloads,
        })
    }
}

impl Drainer {
    /// For the agent, which reports the rehearsal and needs only its outcome.
    pub async fn rehearse_now(&self, spec: &DrainSpec) -> Outcome {
        match Survey::take(&self.cluster, TIMEOUT).await {
            Ok(mut survey) => {
                let spec = self.cluster.with_kept_pods(spec.clone()).await;
                survey.read_workloads(&self.cluster, &self.rules, &spec).await;
                self.rehearse(&survey, &spec).await.1.outcome
            }
            Err(error) => {
                self.reporter.warn(format!("the node's pods cannot be listed: {error}"));
                Outcome::Incomplete
            }
        }
    }

    pub async fn rehearse(&self, survey: &Survey, spec: &DrainSpec) -> (Arc<Plan>, DrainReport) {
        for warning in survey.pods.iter().flat_map(|pod| self.rules.warnings(pod)) {
            self.reporter.warn(warning);
        }
        let plan = Arc::new(survey.plan(&self.rules, spec));
        let steps: Vec<_> = plan.steps.iter().map(|step| self.rehearse_step(step, spec)).collect();
        let mut pods: Vec<_> = stream::iter(steps).buffered(CONCURRENCY).collect().await;
        let stuck = pods.iter().any(|pod| pod.outcome == PodOutcome::NotRemoved);
        pods.extend(plan.skipped.iter().cloned().map(PodReport::skipped));
        let outcome = if stuck { Outcome::Incomplete } else { Outcome::Drained };
        let (outages, outages_error) = survey.foresee_outages(&self.cluster, &plan).await;
        let report = DrainReport {
            outages,
            outages_error,
            pods,
            dry_run: self.cluster.dry_run(),
            ..DrainReport::new(self.cluster.origin(), spec, outcome, Moment::now())
        };
        self.reporter.emit(Progress::Rehearsed(plan.clone(), Arc::new(report.clone())));
        (plan, report)
    }

    async fn rehearse_step(&self, step: &Step, spec: &DrainSpec) -> PodReport {
        let objection = match self.cluster.dry_run() {
            Some(DryRun::Server) => self.ask_server(step, spec).await,
            _ => Ok(None),
        };
        let (outcome, reason) = match objection {
            Ok(remark) => (PodOutcome::Planned, remark),
            Err(refusal) => (PodOutcome::NotRemoved, Some(refusal)),
        };
        PodReport {
            method: Some(step.method),
            grace_seconds: Some(step.grace),
            reason,
            not_replaced: step.obstacle.clone(),
            waits_until: step.waits_until,
            budget_overridden: step.overrides().is_some(),
            ..PodReport::planned(step, outcome)
        }
    }

    /// An error if the pod would stay. Otherwise, perhaps, a remark on a gentler way that is closed.
    async fn ask_server(&self, step: &Step, spec: &DrainSpec) -> Result<Option<String>, String> {
        let Step { pod, removal_plan, method, grace, .. } = step;
        let (cluster, client, mut remark) = (&self.cluster, &self.cluster.client, None);
        if *method == Method::Wait {
            return Ok(None);
        }
        if *method == Method::Request {
            let request = || cluster.request_eviction(pod, spec.is_manual());
            let Err(error) = client.retry_with_timeout(TIMEOUT, request).await else { return Ok(None) };
            remark = Some(format!("no EvictionRequest could be made: {error}"));
        }
        if let (Method::Replace, Some(plan)) = (method, &removal_plan.replace) {
            let detach = || cluster.detach(pod, &plan.template_hash, plan.sync_options.as_deref());
            let Err(error) = client.retry_with_timeout(TIMEOUT, detach).await else { return Ok(None) };
            remark = Some(format!("it cannot be replaced first, and would go without: {error}"));
        }
        if *method != Method::Delete && removal_plan.evict {
            let why = match client.retry_with_timeout(TIMEOUT, || cluster.evict(pod, *grace)).await {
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
        let marked = client.retry_with_timeout(TIMEOUT, || cluster.mark(pod, &message, false)).await;
        let deleted = client.retry_with_timeout(TIMEOUT, || cluster.delete(pod, *grace)).await;
        deleted.map_err(|error| format!("its deletion was refused: {error}"))?;
        Ok(marked.err().map(|error| format!("its mark was refused: {error}")).or(remark))
    }
}
