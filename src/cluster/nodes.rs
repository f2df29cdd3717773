//! The Node object, and the volumes that it lists.

use std::time::Duration;

use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim};
use kube::api::{GetParams, ListParams, Patch};
use serde::Deserialize;
use serde_json::{Value, json};

use super::decode::NodeSelector;
use super::list::Query;
use super::watch::WatchTimeouts;
use super::{ApiError, Change, Cluster, Watch, api};
use crate::model::{Node, ObjectName};

/// Outlasts a hiccup, and one dead connection.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// The in-tree kinds of volume that are only ever mounted.
const NEVER_ATTACHED: [&str; 6] = ["local", "hostPath", "nfs", "cephfs", "glusterfs", "azureFile"];

/// How a claim's volume shows in `status.volumesInUse`.
pub enum Attachment {
    None,
    Named(String),
    /// By a name that only its in-tree plugin can work out.
    Unnamed,
}

/// Why a node, or a list, cannot be read, with what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("node {0:?} not found; set --node-name to the name that kubectl get nodes shows")]
    NotFound(String),
    #[error(
        "the credential for {target} was refused: {error}; renew it, or grant it the rules in docs/security.md"
    )]
    Refused { target: String, error: ApiError },
    #[error("{error}; check the address of {target}, and the network path to it")]
    Unreachable { target: String, error: ApiError },
}

impl NodeError {
    pub fn new(cluster: &Cluster, error: ApiError) -> Self {
        if error.is_not_found() {
            Self::NotFound(cluster.node_name().into())
        } else {
            Self::of_server(cluster, error)
        }
    }

    pub(super) fn of_server(cluster: &Cluster, error: ApiError) -> Self {
        let target = cluster.client.target().into();
        if error.is_bad_credential() {
            Self::Refused { target, error }
        } else {
            Self::Unreachable { target, error }
        }
    }
}

impl Cluster {
    pub async fn node(&self) -> Result<Node, ApiError> {
        let node =
            self.read("get node", api::<core::Node>(None).get(&self.node, &GetParams::default())?).await?;
        self.identify(&node);
        Ok(node)
    }

    /// Takes from a view of the Node what [`Self::origin`] needs.
    pub fn identify(&self, node: &Node) {
        if let Some(id) = &node.spec.provider_id {
            self.provider_id.get_or_init(|| id.clone());
        }
    }

    /// Tries for `limit`. A 401 is final here, as the credential has only just been loaded.
    pub async fn find_node(&self, limit: Duration) -> Result<Node, NodeError> {
        let attempt = || async {
            match self.node().await {
                Err(error) if error.is_bad_credential() && !error.is_forbidden() => Ok(Err(error)),
                reply => reply.map(Ok),
            }
        };
        self.client
            .retry_forbidden(limit, attempt)
            .await
            .flatten()
            .map_err(|error| NodeError::new(self, error))
    }

    /// Applies a merge patch, and returns the node as it then is.
    pub async fn patch_node(&self, patch: &Value) -> Result<Node, ApiError> {
        let request =
            api::<core::Node>(None).patch(&self.node, &self.patch_params(), &Patch::Merge(patch))?;
        self.read("patch node", request).await
    }

    /// Merges by type, so every other condition stays as it is. Conflicts if the node has changed since `seen`,
    /// so that a write that was held up cannot undo a later one.
    pub async fn patch_node_conditions(
        &self,
        seen: Option<&Node>,
        conditions: &[Value],
    ) -> Result<(), ApiError> {
        let pin = seen.map_or(json!({}), |seen| json!({ "resourceVersion": seen.metadata.resource_version }));
        let patch = Patch::Strategic(json!({ "metadata": pin, "status": { "conditions": conditions } }));
        let request =
            api::<core::Node>(None).patch_subresource("status", &self.node, &self.patch_params(), &patch)?;
        self.write("patch node status", request).await
    }

    /// For the length of a drain. Begins with the Node as it is now.
    pub fn watch_node(&self) -> Watch<Node> {
        self.watch(self.own_node(), WatchTimeouts::SHORT)
    }

    /// For an agent's whole life. Begins with the Node in the API server's cache.
    pub fn watch_node_for_long(&self) -> Watch<Node> {
        self.watch(self.own_node().cached(), WatchTimeouts::LONG)
    }

    fn own_node(&self) -> Query<Node> {
        let params = ListParams::default().fields(&format!("metadata.name={}", self.node));
        Query::new(api::<core::Node>(None), ["list node", "watch node"], params, |json| {
            serde_json::from_str(json)
        })
    }

    /// `None` if the claim is not bound. A few fields are not worth the two types' decoders, which are among the
    /// API's largest.
    async fn volume(&self, ObjectName { namespace, name }: &ObjectName) -> Result<Option<Value>, ApiError> {
        let request = api::<PersistentVolumeClaim>(Some(namespace)).get(name, &GetParams::default())?;
        let Some(name) = text(&self.read("get claim", request).await?, "/spec/volumeName") else {
            return Ok(None);
        };
        self.read("get volume", api::<PersistentVolume>(None).get(&name, &GetParams::default())?).await
    }

    /// Whether the claim's volume can be used on this node only.
    pub async fn is_local(&self, claim: &ObjectName) -> Result<bool, ApiError> {
        let volume = self.volume(claim).await?.unwrap_or_default();
        let nodes =
            volume.pointer("/spec/nodeAffinity/required").map(NodeSelector::deserialize).transpose()?;
        Ok(volume.pointer("/spec/local").is_some()
            || nodes.is_some_and(|nodes| nodes.allows_only(&self.node)))
    }

    pub async fn attachment(&self, claim: &ObjectName) -> Result<Attachment, ApiError> {
        let Some(volume) = self.volume(claim).await? else { return Ok(Attachment::None) };
        let is_never_attached =
            NEVER_ATTACHED.iter().any(|source| volume.pointer(&format!("/spec/{source}")).is_some());
        Ok(match text(&volume, "/spec/csi/driver").zip(text(&volume, "/spec/csi/volumeHandle")) {
            Some((driver, handle)) => Attachment::Named(format!("kubernetes.io/csi/{driver}^{handle}")),
            None if is_never_attached => Attachment::None,
            None => Attachment::Unnamed,
        })
    }
}

fn text(object: &Value, path: &str) -> Option<String> {
    object.pointer(path)?.as_str().map(str::to_owned)
}

impl Change<Node> {
    /// The Node as it now is, if the change shows it.
    pub fn into_node(self) -> Option<Node> {
        match self {
            Self::Listed(nodes) => nodes.into_iter().next(),
            Self::Changed(node) => Some(node),
            Self::Removed(_) | Self::Unreadable | Self::Failed(_) => None,
        }
    }
}
