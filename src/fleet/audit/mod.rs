//! What a notice would cost each workload, by the real planner and with each agent's own settings.

mod catalog;
mod harms;
mod loss;
mod outage;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use self::catalog::Catalog;
use self::loss::{Loss, Planning};
use self::outage::Prospect;
use crate::cluster::{Fleet, NodeError};
use crate::format::count;
use crate::model::{
    Ability, Audit, AuditedWorkload, Budget, Harm, HarmKind, Job, KubeletGrace, Node, Pod, Replaced, Taint,
    Uid, Workload,
};
use crate::plan::Rules;
use crate::progress::Reporter;

/// A node that is audited, and what its agent would do.
pub struct Subject<'a> {
    pub node: &'a Node,
    /// If not, the rest is what a default install would do.
    pub is_known: bool,
    pub is_armed: bool,
    pub rules: Rules,
    pub window: Duration,
    pub kubelet_grace: Option<KubeletGrace>,
    pub taint: Option<Taint>,
    pub lacks: Vec<Ability>,
}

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
        let (pods, budgets, jobs, catalog) =
            tokio::try_join!(fleet.pods(), fleet.budgets(), fleet.jobs(), catalog)?;
        Ok(Self {
            pods,
            budgets: group(budgets.unpack(), |budget| budget.namespace.clone()),
            jobs: jobs.into_iter().map(|job| (job.uid.clone(), job)).collect(),
            catalog,
        })
    }

    /// The nodes that share a value of the label `by` go together, and each other one alone. With a `namespace`,
    /// only its workloads are reported.
    pub fn audit(&self, subjects: &[Subject], by: Option<&str>, namespace: Option<&str>) -> Audit {
        let value = |subject: &Subject| subject.node.metadata.labels.get(by?).cloned();
        let groups =
            group(subjects, |subject| value(subject).ok_or_else(|| subject.node.metadata.name.clone()));
        let can_spread = groups.keys().filter(|value| value.is_ok()).count() > 1;
        let is_wanted = |pod: &Pod| namespace.is_none_or(|namespace| pod.id.namespace == namespace);
        let (mut found, mut replaced) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeMap::new());
        let (mut planning, mut pods) = (Planning::new(self), 0);
        for (value, subjects) in &groups {
            let loss = Loss { label: by.zip(value.as_deref().ok()), can_spread, ..planning.lose(subjects) };
            pods += loss.pods().filter(|pod| is_wanted(pod)).count();
            let cases = loss.cases().filter(|case| is_wanted(case.pod));
            for (workload, cases) in group(cases, |case| self.workload(case.pod)) {
                let mut harms: Vec<_> = cases.iter().flat_map(harms::Case::harms).collect();
                match Prospect::of(&cases) {
                    Prospect::StaysUp => {}
                    Prospect::Outage(harm) => harms.push(harm),
                    Prospect::Replaced(within) => {
                        let least = replaced.entry(workload.clone()).or_insert(within);
                        *least = within.min(*least);
                    }
                }
                for harm in harms {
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
        let replaced = replaced.into_iter();
        let windows = subjects.iter().map(|subject| subject.window.as_secs());
        Audit {
            deadline_seconds: windows.clone().min().unwrap_or_default(),
            longest_deadline_seconds: windows.max().unwrap_or_default(),
            by: by.map(String::from),
            nodes: subjects.len(),
            pods,
            workloads,
            replaced: replaced
                .map(|(workload, within)| Replaced { workload, ready_within_seconds: within.as_secs() })
                .collect(),
            are_all_armed: subjects.iter().all(|subject| subject.is_armed),
            remarks: remarks(subjects),
        }
    }

    fn job_of(&self, pod: &Pod) -> Option<&Job> {
        self.jobs.get(&pod.controller.as_ref()?.uid)
    }

    /// For a Job's pod, what has made the Job, as that is where a remedy goes.
    fn workload(&self, pod: &Pod) -> Workload {
        match self.job_of(pod).and_then(|job| job.owner.as_ref()) {
            Some(owner) => {
                Workload { name: owner.name.clone(), kind: owner.kind.name().into(), ..pod.workload() }
            }
            None => pod.workload(),
        }
    }
}

fn remarks(subjects: &[Subject]) -> Vec<String> {
    let remark = |applies: fn(&Subject) -> bool, text: &str| {
        let nodes = subjects.iter().filter(|subject| applies(subject)).count();
        (nodes > 0).then(|| format!("On {}, {text}.", count(nodes, "node")))
    };
    let remarks = [
        remark(|it| !it.is_armed, "no agent is armed, so a notice would drain nothing: see last-call status"),
        remark(|it| !it.is_known, "no agent tells its settings, so the defaults are assumed"),
        remark(
            |it| it.kubelet_grace.is_some(),
            "GKE's kubelet stops the pods as soon as a preemption begins, so none waits for a replacement or a budget",
        ),
        remark(
            |it| it.lacks.contains(&Ability::Replace),
            "the agent lacks the rights to replace a pod: see last-call check",
        ),
    ];
    remarks.into_iter().flatten().collect()
}

fn group<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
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
