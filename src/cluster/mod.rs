//! Typed calls to the Kubernetes API, and what each reply means. No other code calls it.
//!
//! A method makes one attempt unless it says otherwise. [`Client::retry`] makes more.

mod access;
mod client;
mod decode;
mod events;
mod fleet;
mod interruptions;
mod list;
mod nodes;
mod pods;
mod requests;
mod splitter;
mod watch;
mod webhooks;
mod workloads;

use std::sync::{Arc, OnceLock};

use http::header::{ACCEPT, HeaderValue};
use serde::de::DeserializeOwned;

pub use self::access::{Permission, Scope};
use self::client::Request;
#[cfg(test)]
pub use self::client::Transport;
pub use self::client::{
    ApiError, Client, Connection, Credentials, CredentialsError, FORBIDDEN_TIMEOUT, LOST_AFTER, Latency,
    Limits, Search, kubelet,
};
pub use self::events::{Event, Severity};
pub use self::fleet::Fleet;
pub use self::interruptions::INTERRUPTIONS;
pub use self::nodes::{Attachment, LOOKUP_TIMEOUT, NodeError};
pub use self::pods::Written;
pub use self::requests::{EvictionRequest, RequestState, Requester};
pub use self::watch::{Change, Watch};
pub use self::workloads::{GET_OWNERS, LIST_PODS, LIST_SERVICES};
use crate::model::{DryRun, Origin};
use crate::progress::Reporter;

/// On the objects that last-call creates for a node, so that a later process or `kubectl get -l` can find them.
const NODE_LABEL: &str = "last-call/node";

/// The name under which last-call's writes appear in `managedFields` and in Events.
const COMPONENT: &str = "last-call";
/// Spares the API server the encoding of a whole pod for each reply. Errors still come as plain JSON.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// One node's view of the cluster.
#[derive(Clone)]
pub struct Cluster {
    node: Arc<str>,
    /// What the operator calls the cluster.
    name: Option<String>,
    /// The Node's, from the first time that it was read with one. It never changes.
    provider_id: Arc<OnceLock<String>>,
    dry_run: Option<DryRun>,
    reporter: Reporter,
    pub client: Client,
}

impl Cluster {
    /// Loads the credential. Nothing is sent yet.
    pub async fn new(
        credentials: Credentials,
        node: &str,
        dry_run: Option<DryRun>,
        reporter: &Reporter,
    ) -> Result<Self, CredentialsError> {
        Ok(Self::over(Connection::open(credentials, reporter).await?, node, dry_run, reporter))
    }

    pub fn over(
        connection: Arc<Connection>,
        node: &str,
        dry_run: Option<DryRun>,
        reporter: &Reporter,
    ) -> Self {
        let client = Client::new(connection, node_path(node), reporter);
        Self {
            node: node.into(),
            name: None,
            provider_id: Arc::default(),
            dry_run,
            reporter: reporter.clone(),
            client,
        }
    }

    pub fn node_name(&self) -> &str {
        &self.node
    }

    pub fn named(self, name: Option<String>) -> Self {
        Self { name, ..self }
    }

    pub fn origin(&self) -> Origin {
        Origin {
            node: self.node_name().into(),
            cluster: self.name.clone(),
            provider_id: self.provider_id.get().cloned(),
        }
    }

    pub fn dry_run(&self) -> Option<DryRun> {
        self.dry_run
    }

    /// The time by the API server's clock, in the API's format.
    pub fn now(&self) -> String {
        format!("{:.0}", self.client.now())
    }

    async fn read<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        request: Request,
    ) -> Result<T, ApiError> {
        Ok(serde_json::from_slice(&self.client.call(operation, request).await?)?)
    }

    /// For a write whose reply is not read. Sends nothing in a client's dry run.
    async fn write(&self, operation: &'static str, request: Request) -> Result<(), ApiError> {
        if self.dry_run == Some(DryRun::Client) {
            return Ok(());
        }
        self.client.write(operation, metadata_only(request)).await
    }

    fn patch_params(&self) -> kube::api::PatchParams {
        let field_manager = Some(COMPONENT.into());
        kube::api::PatchParams { dry_run: self.dry_run.is_some(), field_manager, ..Default::default() }
    }

    fn post_params(&self) -> kube::api::PostParams {
        kube::api::PostParams { dry_run: self.dry_run.is_some(), field_manager: Some(COMPONENT.into()) }
    }
}

fn metadata_only(mut request: Request) -> Request {
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
    request
}

/// Selects the objects that have all of these labels.
fn label_selector(labels: impl IntoIterator<Item = (String, String)>) -> String {
    labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

fn node_path(node: &str) -> String {
    format!("/api/v1/nodes/{node}")
}

/// The requests for one kind of object, in one namespace or in all.
fn api<K: kube::Resource<DynamicType = ()>>(namespace: Option<&str>) -> kube::core::Request {
    kube::core::Request::new(K::url_path(&(), namespace))
}
