//! What a drain needs to know about a pod's Services, its Deployment and its fellow replicas.

use std::fmt;
use std::time::Duration;

use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};

use super::{Pod, Uid};
use crate::clock::{Moment, Skew};

/// Names an object in a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What an application team deploys: a Deployment and not its ReplicaSet. A pod with no controller is its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub kind: String,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{} ({})", self.namespace, self.name, self.kind)
    }
}

/// One that has clients: it selects pods, and not only for their metrics.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    /// Never empty.
    pub selector: Vec<(String, String)>,
    pub is_headless: bool,
    /// Its `externalTrafficPolicy` is `Local`.
    pub is_local: bool,
}

impl Service {
    /// For a pod of its own namespace.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.iter().all(|(key, value)| pod.label(key) == Some(value))
    }
}

/// The Services of one namespace. They are sorted by their selector's first label, as a namespace may have thousands.
#[derive(Clone, Debug, Default)]
pub struct Services(Vec<Service>);

impl FromIterator<Service> for Services {
    fn from_iter<I: IntoIterator<Item = Service>>(services: I) -> Self {
        let mut services: Vec<_> = services.into_iter().collect();
        services.sort();
        Self(services)
    }
}

impl Services {
    pub fn selecting<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Service> {
        let beginning_with = |label: (&'a String, &'a String)| {
            let first = |service: &'a Service| service.selector.first().map(|(key, value)| (key, value));
            let start = self.0.partition_point(|service| {
                service.selector.first().is_none_or(|(key, value)| (key, value) < label)
            });
            self.0.iter().skip(start).take_while(move |service| first(service) == Some(label))
        };
        pod.labels.iter().flat_map(beginning_with).filter(|service| service.selects(pod))
    }
}

#[derive(Clone, Debug, Default)]
pub struct ReplicaSet {
    pub id: ObjectName,
    pub selector: Selector,
    /// The name of the one that owns it.
    pub deployment: Option<String>,
    /// The message of its condition `ReplicaFailure`: why it cannot create a pod.
    pub failure: Option<String>,
    pub is_deleted: bool,
}

impl ReplicaSet {
    pub fn adopts(&self, pod: &Pod) -> bool {
        !self.is_deleted && self.selector.matches(&pod.labels)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Deployment {
    pub id: ObjectName,
    pub selector: Selector,
    pub replicas: usize,
    pub min_ready: Duration,
    /// `None` for the strategy `Recreate`.
    pub rolling_update: Option<RollingUpdate>,
}

/// In pods, with percentages worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RollingUpdate {
    pub max_surge: usize,
    pub max_unavailable: usize,
}

/// A pod's ReplicaSet and its Deployment, as far as they exist.
#[derive(Clone, Debug, Default)]
pub struct Owners {
    pub replica_set: Option<ReplicaSet>,
    pub deployment: Option<Deployment>,
}

/// Picks out the pods that any of a Deployment's ReplicaSets owns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplicaSelector {
    pub deployment: ObjectName,
    /// The Deployment's label selector. It may match other workloads' pods too, such as a migration Job's.
    pub labels: String,
    /// Another name than the Deployment's, if it has adopted the ReplicaSet of an earlier one.
    pub former_name: String,
}

impl ReplicaSelector {
    pub fn of(deployment: &Deployment, pod: &Pod) -> Self {
        Self {
            deployment: deployment.id.clone(),
            labels: deployment.selector.to_string(),
            former_name: pod.deployment_name().unwrap_or(&deployment.id.name).into(),
        }
    }

    pub fn matches(&self, pod: &Pod) -> bool {
        let is_named = |name| name == self.deployment.name || name == self.former_name;
        pod.controller.is_some() && !pod.is_detached() && pod.deployment_name().is_some_and(is_named)
    }
}

/// One of a Deployment's pods that has neither stopped nor been told to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replica {
    pub uid: Uid,
    /// Empty until it is scheduled.
    pub node: String,
    /// `None` while it is not Ready.
    pub ready_since: Option<Moment>,
    pub is_disruption_target: bool,
    pub is_failing: bool,
    pub is_unschedulable: bool,
}

impl Replica {
    /// `None` if the pod is no such replica.
    pub fn of(pod: &Pod, selector: &ReplicaSelector, skew: Skew, now: Moment) -> Option<Self> {
        let ready_since = pod.ready_since.map_or(now, |since| now.at(skew.to_ours(since)).min(now));
        (pod.is_active() && selector.matches(pod)).then(|| Self {
            uid: pod.id.uid.clone(),
            node: pod.node.clone(),
            ready_since: pod.ready.then_some(ready_since),
            is_disruption_target: pod.is_disruption_target,
            is_failing: pod.is_failing,
            is_unschedulable: pod.is_unschedulable,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_selects_a_pod_that_has_all_of_its_labels() {
        let pairs = |text: &str| -> Vec<(String, String)> {
            text.split(',')
                .filter_map(|pair| pair.split_once('='))
                .map(|(a, b)| (a.into(), b.into()))
                .collect()
        };
        let selectors =
            ["tier=front", "app=web,tier=back", "app=db", "app=web", "app=web,tier=front", "zone=a"];
        let services: Services =
            selectors.iter().map(|text| Service { selector: pairs(text), ..Service::default() }).collect();
        let pod = Pod { labels: pairs("app=web,tier=front").into_iter().collect(), ..Pod::default() };

        let found: Vec<_> = services.selecting(&pod).map(|service| service.selector.clone()).collect();

        assert_eq!(found, ["app=web", "app=web,tier=front", "tier=front"].map(pairs));
    }
}
