//! The plans of the nodes that go in the same moment.

use std::collections::{BTreeMap, BTreeSet};

use super::harms::Case;
use super::{Inventory, Subject, group};
use crate::clock::Moment;
use crate::model::{Budget, DrainSpec, Plan, Pod, Uid, Workload};
use crate::plan::{Planner, Workloads};

/// What the plans of all losses share.
pub struct Planning<'a> {
    pub inventory: &'a Inventory,
    pub now: Moment,
    by_node: BTreeMap<&'a str, Vec<&'a Pod>>,
    pub by_namespace: BTreeMap<&'a str, Vec<&'a Pod>>,
    /// Only the pods that have not been told to stop.
    pub by_workload: BTreeMap<Workload, Vec<&'a Pod>>,
    workloads: Workloads,
}

pub struct Loss<'a> {
    pub planning: &'a Planning<'a>,
    pub drains: Vec<Drain<'a>>,
    /// The pods that those remove.
    pub going: BTreeSet<Uid>,
    /// How many serving pods each budget has on these nodes, by its namespace and name.
    pub covered: BTreeMap<(&'a str, &'a str), usize>,
    /// The label and the value that the nodes share. `None` for a node that goes alone.
    pub label: Option<(&'a str, &'a str)>,
    /// Whether other nodes have another value.
    pub can_spread: bool,
}

pub struct Drain<'a> {
    pub subject: &'a Subject<'a>,
    pods: Vec<&'a Pod>,
    pub budgets: Vec<&'a Budget>,
    plan: Plan,
}

impl<'a> Planning<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        Self {
            inventory,
            now: Moment::now(),
            by_node: group(&inventory.pods, |pod| pod.node.as_str()),
            by_namespace: group(&inventory.pods, |pod| pod.id.namespace.as_str()),
            by_workload: group(inventory.pods.iter().filter(|pod| pod.is_active()), |pod| pod.workload()),
            workloads: Workloads::default(),
        }
    }

    pub fn lose<'b>(&'b mut self, subjects: &[&'b Subject]) -> Loss<'b> {
        let lost: BTreeSet<_> = subjects.iter().map(|subject| subject.node.metadata.name.as_str()).collect();
        let here = |budget: &Budget, pods: &[&Pod]| {
            pods.iter().filter(|pod| pod.is_serving() && budget.covers(pod)).count()
        };
        let (mut nodes, mut covered) = (Vec::new(), BTreeMap::new());
        for &subject in subjects {
            let pods = self.by_node.get(&*subject.node.metadata.name).cloned().unwrap_or_default();
            let budgets = self.budgets_of(&pods);
            for &budget in &budgets {
                *covered.entry(key(budget)).or_default() += here(budget, &pods);
            }
            nodes.push((subject, pods, budgets));
        }
        // Which replicas stay depends on which nodes go.
        self.workloads.retain_replicas(|_| false);
        let mut drains = Vec::new();
        for (subject, pods, budgets) in nodes {
            // The other nodes' drains may use a budget up first.
            let share = |budget: &&Budget| {
                let elsewhere = covered.get(&key(budget)).map_or(0, |all: &usize| all - here(budget, &pods));
                Budget {
                    disruptions_allowed: budget.disruptions_allowed.saturating_sub(elsewhere),
                    ..(*budget).clone()
                }
            };
            let plan = self.plan(subject, &pods, &budgets.iter().map(share).collect::<Vec<_>>(), &lost);
            drains.push(Drain { subject, pods, budgets, plan });
        }
        let going =
            drains.iter().flat_map(|drain| &drain.plan.steps).map(|step| step.pod.uid.clone()).collect();
        Loss { planning: self, drains, going, covered, label: None, can_spread: false }
    }

    fn plan(&mut self, subject: &Subject, pods: &[&Pod], budgets: &[Budget], lost: &BTreeSet<&str>) -> Plan {
        let spec = DrainSpec::manual(self.now, Some(self.now + subject.window));
        let (spec, rules) = (&spec.with_kubelet_grace(subject.kubelet_grace), &subject.rules);
        loop {
            let planner = Planner { rules, spec, pods, budgets: Some(budgets), workloads: &self.workloads };
            let unread = planner.lookups(self.now);
            if unread.is_empty() {
                return planner.forecast(self.now);
            }
            for lookup in unread {
                self.workloads.insert(self.inventory.catalog.find(lookup, &self.by_workload, lost, self.now));
            }
        }
    }

    fn budgets_of(&self, pods: &[&Pod]) -> Vec<&'a Budget> {
        let mut budgets = Vec::new();
        for (namespace, pods) in group(pods, |pod| &pod.id.namespace) {
            let nearby = self.inventory.budgets.get(namespace).into_iter().flatten();
            budgets.extend(nearby.filter(|budget| pods.iter().any(|pod| budget.selects(pod))));
        }
        budgets
    }
}

pub fn key(budget: &Budget) -> (&str, &str) {
    (&budget.namespace, &budget.name)
}

impl Loss<'_> {
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.drains.iter().flat_map(|drain| drain.pods.iter().copied())
    }

    /// One for each pod that a drain removes.
    pub fn cases(&self) -> impl Iterator<Item = Case<'_>> {
        self.drains.iter().flat_map(move |drain| {
            drain.plan.steps.iter().filter_map(move |step| {
                let pod = drain.pods.iter().find(|pod| pod.id == step.pod && pod.is_active())?;
                Some(Case { pod, step, drain, loss: self })
            })
        })
    }

    /// A remedy for replicas that all go together.
    pub fn spread(&self) -> String {
        match self.label {
            Some((key, value)) if !self.can_spread => {
                format!("move one to a node that is not labelled {key}={value}")
            }
            label => format!(
                "add a topologySpreadConstraint with topologyKey: {}, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, and its own selector as the labelSelector",
                label.map_or("kubernetes.io/hostname", |(key, _)| key)
            ),
        }
    }
}
