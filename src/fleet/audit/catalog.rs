//! Answers the planner's lookups from lists of the whole cluster, where a drain would ask for each.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::SelectorExt;

use crate::clock::{Moment, Skew};
use crate::cluster::Fleet;
use crate::model::{Deployment, ObjectName, Owners, Pod, Replica, ReplicaSet, Service};
use crate::plan::{Found, Lookup};
use crate::progress::Reporter;

#[derive(Default)]
pub struct Catalog {
    /// By namespace.
    services: BTreeMap<String, Vec<Service>>,
    replica_sets: BTreeMap<ObjectName, ReplicaSet>,
    deployments: BTreeMap<ObjectName, Deployment>,
    skew: Skew,
}

impl Catalog {
    /// If the lists cannot be had it warns, and the audit is that of a drain which replaces nothing.
    pub async fn take(fleet: &Fleet, reporter: &Reporter) -> Self {
        let mut catalog = Self::default();
        match tokio::try_join!(fleet.services(), fleet.replica_sets(), fleet.deployments()) {
            Ok((services, replica_sets, deployments)) => {
                for (namespace, service) in services {
                    catalog.services.entry(namespace).or_default().push(service);
                }
                catalog.replica_sets.extend(replica_sets.into_iter().map(|set| (set.id.clone(), set)));
                catalog.deployments.extend(deployments.into_iter().map(|it| (it.id.clone(), it)));
            }
            Err(error) => reporter.warn(format!("no pod is taken to be replaced first: {error}")),
        }
        Self { skew: fleet.client().skew(), ..catalog }
    }

    /// `pods` are by the name of their Deployment.
    pub fn find(&self, lookup: Lookup, pods: &BTreeMap<Option<ObjectName>, Vec<&Pod>>, now: Moment) -> Found {
        match lookup {
            Lookup::Services(namespace) => {
                let services = self.services.get(&namespace).into_iter().flatten().cloned().collect();
                Found::Services(namespace, services)
            }
            Lookup::Owners(id) => {
                let replica_set = self.replica_sets.get(&id).cloned();
                let name = replica_set.as_ref().and_then(|set| set.deployment.clone());
                let deployment =
                    name.and_then(|name| self.deployments.get(&ObjectName { name, ..id.clone() }));
                Found::Owners(id, Owners { replica_set, deployment: deployment.cloned() }.into())
            }
            Lookup::Replicas(selector) => {
                let former = ObjectName { name: selector.former_name.clone(), ..selector.deployment.clone() };
                let labels = self.deployments.get(&selector.deployment).map(|it| &it.selector);
                let names = BTreeSet::from([selector.deployment.clone(), former].map(Some));
                let nearby = names.iter().filter_map(|name| pods.get(name)).flatten();
                let selected = nearby.filter(|pod| labels.is_some_and(|labels| labels.matches(&pod.labels)));
                let replicas =
                    selected.filter_map(|pod| Replica::of(pod, &selector, self.skew, now)).collect();
                Found::Replicas(selector, replicas)
            }
            // When a pod stops has no bearing on any finding.
            Lookup::Volume(claim) => Found::Volume(claim, false),
        }
    }
}
