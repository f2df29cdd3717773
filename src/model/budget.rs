//! PodDisruptionBudgets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::value::RawValue;

use super::{Phase, Pod};

#[derive(Clone, Debug)]
pub struct Budget {
    pub namespace: String,
    pub name: String,
    pub selector: Selector,
    pub disruptions_allowed: usize,
    /// Whether it refuses the eviction of a pod that is not ready, too.
    pub holds_unready_pods: bool,
}

impl Budget {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.namespace == pod.id.namespace && self.selector.matches(&pod.labels)
    }

    /// Whether it has a say now. The Eviction API consults no budget for a pod that has not begun to run.
    pub fn covers(&self, pod: &Pod) -> bool {
        pod.phase == Phase::Running && self.selects(pod)
    }
}

/// A budget whose selector is still JSON, which takes a third of the memory.
#[derive(Debug)]
pub struct PackedBudget {
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// `None` selects no pod.
    pub selector: Option<Box<RawValue>>,
    pub disruptions_allowed: usize,
    pub holds_unready_pods: bool,
}

/// Every budget of the cluster.
#[derive(Debug)]
pub struct Budgets(pub Vec<PackedBudget>);

impl Budgets {
    pub fn unpack(&self) -> impl Iterator<Item = Budget> {
        self.0.iter().filter_map(PackedBudget::unpack)
    }

    /// The budgets that select any of `pods`.
    pub fn of(&self, pods: &[&Pod]) -> Vec<Budget> {
        let nearby =
            self.0.iter().filter(|budget| pods.iter().any(|pod| *pod.id.namespace == *budget.namespace));
        nearby
            .filter_map(PackedBudget::unpack)
            .filter(|budget| pods.iter().any(|pod| budget.selects(pod)))
            .collect()
    }
}

impl PackedBudget {
    /// `None` if the selector is absent or invalid: the Eviction API passes over such a budget too.
    fn unpack(&self) -> Option<Budget> {
        let selector: LabelSelector = serde_json::from_str(self.selector.as_ref()?.get()).ok()?;
        Some(Budget {
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
            selector: selector.try_into().ok()?,
            disruptions_allowed: self.disruptions_allowed,
            holds_unready_pods: self.holds_unready_pods,
        })
    }
}
