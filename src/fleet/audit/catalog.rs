//! Answers the planner's lookups from lists of the whole cluster, where a drain would ask for each.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::SelectorExt;

use crate::clock::{Moment, Skew};
use crate::cluster::Fleet;
use crate::model::{Deployment, ObjectName, Owners, Pod, Replica, ReplicaSet, Service, Services, Workload};
use crate::plan::{Found, Lookup};
use crate::progress::Reporter;

#[derive(Default)]
pub struct Catalog {
    /// By namespace. `None` if they could not be listed.
    services: Option<BTreeMap<String, Services>>,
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
                let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
                for (namespace, service) in services {
                    by_namespace.entry(namespace).or_default().push(service);
                }
                catalog.services = Some(
                    by_namespace.into_iter().map(|(name, all)| (name, Services::from_iter(all))).collect(),
                );
                catalog.replica_sets.extend(replica_sets.into_iter().map(|set| (set.id.clone(), set)));
                catalog.deployments.extend(deployments.into_iter().map(|it| (it.id.clone(), it)));
            }
            Err(error) => reporter.warn(format!(
                "every workload is taken to have clients, and none to be replaced first: {error}"
            )),
        }
        Self { skew: fleet.client().skew(), ..catalog }
    }

    /// Those that select the pod. `None` if that is not known.
    pub fn services<'a>(&'a self, pod: &'a Pod) -> Option<Vec<&'a Service>> {
        Some(
            self.services
                .as_ref()?
                .get(&pod.id.namespace)
                .into_iter()
                .flat_map(|all| all.selecting(pod))
                .collect(),
        )
    }

    pub fn deployment(&self, pod: &Pod) -> Option<&Deployment> {
        self.deployments.get(&pod.beside(pod.deployment_name()?))
    }

    /// `pods` are by their workload. Those on the nodes in `lost` will be marked by their own drains.
    pub fn find(
        &self,
        lookup: Lookup,
        pods: &BTreeMap<Workload, Vec<&Pod>>,
        lost: &BTreeSet<&str>,
        now: Moment,
    ) -> Found {
        match lookup {
            Lookup::Services(namespace) => {
                let services = self.services.as_ref().and_then(|all| all.get(&namespace)).cloned();
                Found::Services(namespace, services.unwrap_or_default())
            }
            Lookup::Owners(id) => {
                let replica_set = self.replica_sets.get(&id).cloned();
                let name = replica_set.as_ref().and_then(|set| set.deployment.clone());
                let deployment =
                    name.and_then(|name| self.deployments.get(&ObjectName { name, ..id.clone() }));
                Found::Owners(id, Owners { replica_set, deployment: deployment.cloned() }.into())
            }
            Lookup::Replicas(selector) => {
                let ObjectName { namespace, name } = &selector.deployment;
                let labels = self.deployments.get(&selector.deployment).map(|it| &it.selector);
                let workload = |name: &String| Workload {
                    namespace: namespace.clone(),
                    name: name.clone(),
                    kind: "Deployment".into(),
                };
                let names = BTreeSet::from([name, &selector.former_name].map(workload));
                let nearby = names.iter().filter_map(|name| pods.get(name)).flatten();
                let selected = nearby.filter(|pod| labels.is_some_and(|labels| labels.matches(&pod.labels)));
                let marked = |it: Replica| Replica {
                    is_disruption_target: it.is_disruption_target || lost.contains(&*it.node),
                    ..it
                };
                let replicas = selected
                    .filter_map(|pod| Replica::of(pod, &selector, self.skew, now))
                    .map(marked)
                    .collect();
                Found::Replicas(selector, replicas)
            }
            // When a pod stops has no bearing on any finding.
            Lookup::Volume(claim) => Found::Volume(claim, false),
        }
    }
}
