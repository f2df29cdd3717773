//! An operator's view of the whole cluster. Each call retries for as long as the operator would wait.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::batch::v1 as batch;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::core::Selector;

use super::list::Query;
use super::{
    ApiError, Client, Cluster, Connection, Credentials, CredentialsError, Limits, NodeError, api, decode,
    node_path,
};
use crate::model::{Budgets, Deployment, DryRun, Job, Node, Pod, ReplicaSet, Service, keys};
use crate::progress::Reporter;

pub struct Fleet {
    /// It stands for no node, so only what is not about one is called on it.
    cluster: Cluster,
    /// How long an API server that is away is waited for.
    pub lookup_timeout: Duration,
}

impl Fleet {
    /// Loads the credential. Nothing is sent yet.
    pub async fn new(
        credentials: Credentials,
        limits: Limits,
        dry_run: Option<DryRun>,
        reporter: &Reporter,
    ) -> Result<Self, CredentialsError> {
        let mut client =
            Client::new(Connection::open(credentials, reporter).await?, "/version".into(), reporter);
        client.limits = limits;
        let cluster = Cluster {
            node: "".into(),
            name: None,
            provider_id: Arc::default(),
            dry_run,
            reporter: reporter.clone(),
            client,
        };
        Ok(Self { cluster, lookup_timeout: limits.request_timeout.unwrap_or(super::LOOKUP_TIMEOUT) })
    }

    pub fn client(&self) -> &Client {
        &self.cluster.client
    }

    /// One node's view, on the same connections.
    pub fn node(&self, name: &str, reporter: &Reporter) -> Cluster {
        let client = self.cluster.client.sibling(node_path(name), reporter);
        Cluster {
            node: name.into(),
            provider_id: Arc::default(),
            reporter: reporter.clone(),
            client,
            ..self.cluster.clone()
        }
    }

    pub async fn nodes(&self, selector: Option<&Selector>) -> Result<Vec<Node>, NodeError> {
        let params =
            selector.map_or_else(ListParams::default, |selector| ListParams::default().labels_from(selector));
        self.list(Query::new(api::<core::Node>(None), ["list nodes"; 2], params, |json| {
            serde_json::from_str(json)
        }))
        .await
    }

    /// Those that have not finished.
    pub async fn pods(&self) -> Result<Vec<Pod>, NodeError> {
        let params = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        self.list(Query::new(api::<core::Pod>(None), ["list pods"; 2], params, decode::pod)).await
    }

    /// One namespace's, or only those that are labelled as agents. A refusal is final at once, as they are optional.
    pub async fn pods_in(&self, namespace: &str, only_agents: bool) -> Result<Vec<Pod>, ApiError> {
        let label_selector = only_agents.then(|| format!("{}={}", keys::APP_NAME, keys::AGENT));
        let params = ListParams { label_selector, ..ListParams::default() };
        let query = Query::new(api::<core::Pod>(Some(namespace)), ["list pods"; 2], params, decode::pod);
        Ok(self
            .cluster
            .client
            .retry_with_timeout(self.lookup_timeout, || self.cluster.list(&query))
            .await?
            .items)
    }

    pub async fn budgets(&self) -> Result<Budgets, NodeError> {
        let api = api::<PodDisruptionBudget>(None);
        self.list(Query::new(api, ["list budgets"; 2], ListParams::default(), decode::budget))
            .await
            .map(Budgets)
    }

    pub async fn jobs(&self) -> Result<Vec<Job>, NodeError> {
        self.list(Query::new(api::<batch::Job>(None), ["list jobs"; 2], ListParams::default(), decode::job))
            .await
    }

    /// Those that have clients, each with its namespace.
    pub async fn services(&self) -> Result<Vec<(String, Service)>, NodeError> {
        let api = api::<core::Service>(None);
        let query = Query::new(api, ["list services"; 2], ListParams::default(), decode::service);
        Ok(self.list(query).await?.into_iter().flatten().collect())
    }

    pub async fn replica_sets(&self) -> Result<Vec<ReplicaSet>, NodeError> {
        let api = api::<apps::ReplicaSet>(None);
        self.list(Query::new(api, ["list replica sets"; 2], ListParams::default(), decode::replica_set)).await
    }

    pub async fn deployments(&self) -> Result<Vec<Deployment>, NodeError> {
        let api = api::<apps::Deployment>(None);
        self.list(Query::new(api, ["list deployments"; 2], ListParams::default(), decode::deployment)).await
    }

    async fn list<T: Send>(&self, query: Query<T>) -> Result<Vec<T>, NodeError> {
        let listed =
            self.cluster.client.retry_forbidden(self.lookup_timeout, || self.cluster.list(&query)).await;
        listed.map(|list| list.items).map_err(|error| NodeError::of_server(&self.cluster, error))
    }
}
