//! What a notice would cost each workload, by the real planner. Each node is taken away by itself.

mod catalog;
mod harms;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use self::catalog::Catalog;
use self::harms::Case;
use crate::clock::Moment;
use crate::cluster::{Fleet, NodeError};
use crate::model::{
    Audit, AuditedWorkload, Budget, DrainSpec, Harm, HarmKind, Job, Node, Pod, Uid, Workload,
};
use crate::plan::{Planner, Rules, Workloads};
use crate::progress::Reporter;

/// The whole cluster, as a workload's other replicas may be on any node.
pub struct Inventory {
    pods: Vec<Pod>,
    /// By namespace.
    budgets: BTreeMap<String, Vec<Budget>>,
    jobs: BTreeMap<Uid, Job>,
    catalog: Catalog,
}

impl Inventory {
    pub async fn take(fleet: &Fleet, reporter: &Reporter) -> Result<Self, NodeError> {
        let catalog = async { Ok(Catalog::take(fleet, reporter).await) };
        let (pods, listed, jobs, catalog) =
            tokio::try_join!(fleet.pods(), fleet.budgets(), fleet.jobs(), catalog)?;
        let mut budgets = BTreeMap::<_, Vec<_>>::new();
        for budget in listed.unpack() {
            budgets.entry(budget.namespace.clone()).or_default().push(budget);
        }
        Ok(Self {
            pods,
            budgets,
            jobs: jobs.into_iter().map(|job| (job.uid.clone(), job)).collect(),
            catalog,
        })
    }

    /// With a `namespace`, only its workloads are reported.
    pub fn audit(&self, nodes: &[Node], namespace: Option<&str>, rules: &Rules, window: Duration) -> Audit {
        let now = Moment::now();
        let spec = DrainSpec::manual(now, Some(now + window));
        let is_wanted = |pod: &Pod| namespace.is_none_or(|namespace| pod.id.namespace == namespace);
        let by_node = group(&self.pods, |pod| pod.node.as_str());
        let replicas = group(self.pods.iter().filter(|pod| pod.is_serving()), |pod| self.workload(pod));
        let (mut found, mut count) = (BTreeMap::<_, BTreeMap<_, _>>::new(), 0);
        let by_deployment = group(&self.pods, |pod| pod.deployment_name().map(|name| pod.beside(name)));
        let mut workloads = Workloads::default();
        for pods in nodes.iter().filter_map(|node| by_node.get(node.metadata.name.as_str())) {
            count += pods.iter().filter(|pod| is_wanted(pod)).count();
            let budgets = self.budgets_of(pods);
            let plan = loop {
                let planner =
                    Planner { rules, spec: &spec, pods, budgets: Some(&budgets), workloads: &workloads };
                let unread = planner.lookups(now);
                if unread.is_empty() {
                    break planner.forecast(now);
                }
                for lookup in unread {
                    workloads.insert(self.catalog.find(lookup, &by_deployment, now));
                }
            };
            for step in &plan.steps {
                let Some(pod) =
                    pods.iter().find(|pod| pod.id == step.pod && pod.is_active() && is_wanted(pod))
                else {
                    continue;
                };
                let workload = self.workload(pod);
                let case = Case {
                    pod,
                    step,
                    start: now,
                    rules,
                    plan: &plan,
                    neighbours: pods,
                    budgets: &budgets,
                    replicas: replicas.get(&workload).map_or(&[], Vec::as_slice),
                    job: self.job_of(pod),
                };
                for harm in case.harms() {
                    keep_worst(found.entry(workload.clone()).or_default(), harm);
                }
            }
        }
        let audited = |(workload, harms): (_, BTreeMap<_, _>)| AuditedWorkload {
            workload,
            findings: harms.into_values().collect(),
        };
        let mut workloads: Vec<_> = found.into_iter().map(audited).collect();
        workloads
            .sort_by_key(|audited| audited.findings.first().map(|harm| (harm.kind, Reverse(harm.weight))));
        Audit { deadline_seconds: window.as_secs(), nodes: nodes.len(), pods: count, workloads }
    }

    fn budgets_of(&self, pods: &[&Pod]) -> Vec<Budget> {
        let mut budgets = Vec::new();
        for (namespace, pods) in group(pods.iter().copied(), |pod| &pod.id.namespace) {
            let nearby = self.budgets.get(namespace).into_iter().flatten();
            budgets.extend(nearby.filter(|budget| pods.iter().any(|pod| budget.selects(pod))).cloned());
        }
        budgets
    }

    fn job_of(&self, pod: &Pod) -> Option<&Job> {
        self.jobs.get(&pod.controller.as_ref()?.uid)
    }

    fn workload(&self, pod: &Pod) -> Workload {
        let owner = pod.controller.as_ref().map(|owner| (owner.kind.name(), owner.name.as_str()));
        let deployment = || Some(("Deployment", pod.deployment_name()?));
        let cron_job = || Some(("CronJob", self.job_of(pod)?.cron_job_name.as_deref()?));
        let (kind, name) = deployment().or_else(cron_job).or(owner).unwrap_or(("Pod", &pod.id.name));
        Workload { namespace: pod.id.namespace.clone(), name: name.into(), kind: kind.into() }
    }
}

fn group<'a, K: Ord>(
    pods: impl IntoIterator<Item = &'a Pod>,
    key: impl Fn(&'a Pod) -> K,
) -> BTreeMap<K, Vec<&'a Pod>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        groups.entry(key(pod)).or_default().push(pod);
    }
    groups
}

/// Keeps the words of the worst case, and the nodes of all.
fn keep_worst(harms: &mut BTreeMap<HarmKind, Harm>, mut harm: Harm) {
    match harms.entry(harm.kind) {
        Entry::Vacant(place) => _ = place.insert(harm),
        Entry::Occupied(place) => {
            let kept = place.into_mut();
            if harm.weight > kept.weight {
                std::mem::swap(kept, &mut harm);
            }
            kept.nodes.extend(harm.nodes);
        }
    }
}
