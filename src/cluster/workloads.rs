//! A pod's Services, its owners and its fellow replicas. Each read stays within the pod's namespace.

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use kube::api::{GetParams, ListParams};

use super::list::{List, Query};
use super::watch::WatchTimeouts;
use super::{ApiError, Cluster, Permission, Scope, Watch, api, decode, label_selector};
use crate::model::{ObjectName, Owners, Pod, ReplicaSelector, ReplicaSet, Service, Services, Workload, keys};
use crate::plan::Cover;

/// What replacing a pod first needs, beside the rights of any drain.
pub const LIST_SERVICES: Permission = Permission { verb: "list", resource: "services", scope: Scope::Any };
pub const GET_OWNERS: [Permission; 2] = [
    Permission { verb: "get", resource: "replicasets.apps", scope: Scope::Any },
    Permission { verb: "get", resource: "deployments.apps", scope: Scope::Any },
];

/// A kubelet's credential may list only its own node's.
pub const LIST_PODS: Permission = Permission { verb: "list", resource: "pods", scope: Scope::Any };
/// The first page of a large Service nearly always has a Ready pod.
const PAGE_SIZE: u32 = 100;

impl Cluster {
    /// The list is current. A Service that a cache lacked would go dark.
    pub async fn services(&self, namespace: &str) -> Result<Services, ApiError> {
        let (api, params) = (api::<core::Service>(Some(namespace)), ListParams::default());
        let list = self.list(&Query::new(api, ["list services"; 2], params, decode::service)).await?;
        Ok(list.items.into_iter().flatten().map(|(_, service)| service).collect())
    }

    /// `None` if there is no such ReplicaSet.
    pub async fn replica_set(&self, id: &ObjectName) -> Result<Option<ReplicaSet>, ApiError> {
        self.find::<apps::ReplicaSet, _>("get replica set", id, decode::replica_set).await
    }

    /// If the ReplicaSet has gone, as after a rollout that keeps no history, its name still shows its Deployment's.
    pub async fn owners(&self, id: &ObjectName) -> Result<Owners, ApiError> {
        let replica_set = self.replica_set(id).await?;
        let by_name = id.name.rsplit_once('-').map(|(name, _)| name);
        let Some(name) = replica_set.as_ref().map_or(by_name, |set| set.deployment.as_deref()) else {
            return Ok(Owners { replica_set, deployment: None });
        };
        let id = ObjectName { namespace: id.namespace.clone(), name: name.into() };
        let deployment = self.find::<apps::Deployment, _>("get deployment", &id, decode::deployment).await?;
        Ok(Owners { replica_set, deployment })
    }

    /// The pods that the Deployment's labels select, less those that are detached. The list is current, and never from the cache.
    pub async fn replicas(&self, selector: &ReplicaSelector) -> Result<Vec<Pod>, ApiError> {
        Ok(self.list(&replicas(selector)).await?.items)
    }

    /// For a list that is not from the cache, etcd may have to hand over the whole namespace.
    pub fn watch_replicas(&self, selector: &ReplicaSelector, from_cache: bool) -> Watch<Pod> {
        let query = replicas(selector);
        self.watch(if from_cache { query.cached() } else { query }, WatchTimeouts::SHORT)
    }

    /// Who serves the clients of one of the workload's Services, of the pods for which `serves` holds.
    pub async fn cover(
        &self,
        workload: &Workload,
        service: &Service,
        serves: impl Fn(&Pod) -> bool,
    ) -> Result<Cover, ApiError> {
        let mut params =
            ListParams::default().labels(&label_selector(service.selector.clone())).limit(PAGE_SIZE);
        let api = api::<core::Pod>(Some(&workload.namespace));
        let (query, mut cover) =
            (Query::new(api, ["list replicas"; 2], params.clone(), decode::pod), Cover::Nobody);
        loop {
            let mut page = List::default();
            let has_more = self.next_page(&query, &mut params, &mut page).await?;
            cover = cover.max(Cover::by(page.items.iter().filter(|pod| serves(pod)), workload));
            if !has_more || cover == Cover::SameWorkload {
                return Ok(cover);
            }
        }
    }

    async fn find<K: kube::Resource<DynamicType = ()>, T>(
        &self,
        operation: &'static str,
        ObjectName { namespace, name }: &ObjectName,
        decode: fn(&str) -> serde_json::Result<T>,
    ) -> Result<Option<T>, ApiError> {
        let request = api::<K>(Some(namespace)).get(name, &GetParams::default())?;
        match self.client.call(operation, request).await {
            Ok(json) => Ok(Some(decode(&String::from_utf8_lossy(&json))?)),
            Err(error) if error.is_missing(&K::plural(&())) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// It leaves out the pods that are detached, whose later changes would go to every node that is being drained.
fn replicas(ReplicaSelector { deployment, labels, .. }: &ReplicaSelector) -> Query<Pod> {
    let labels = &format!("{labels},{}", keys::TEMPLATE_HASH);
    let (api, params) = (api::<core::Pod>(Some(&deployment.namespace)), ListParams::default().labels(labels));
    Query::new(api, ["list replicas", "watch replicas"], params, decode::pod)
}
