//! EvictionRequests (`lifecycle.k8s.io/v1alpha1`), by which a pod's own operator is asked to remove it.

use k8s_openapi::api::lifecycle::v1alpha1 as lifecycle;
use kube::api::{DeleteParams, ListParams, Patch};
use serde_json::json;

use super::watch::Query;
use super::{ApiError, Cluster, Watch, api};
use crate::model::PodId;

const REQUESTER: &str = "last-call/drain";
/// Lets any later process find a node's requests, with no record of them.
const NODE_LABEL: &str = "last-call/node";
const BY_HAND_LABEL: &str = "last-call/by-hand";

#[derive(Clone, Debug)]
pub struct EvictionRequest {
    namespace: String,
    name: String,
    pub pod_uid: String,
    pub by_hand: bool,
    pub state: RequestState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequestState {
    /// No controller has looked at it. Kubernetes 1.37 has the API but none.
    Unanswered,
    InProgress,
    Evicted,
    Failed(String),
}

impl EvictionRequest {
    /// The one that last-call makes for `pod`, whether or not it exists.
    pub fn of(pod: &PodId) -> Self {
        let name = format!("last-call-{}", pod.uid);
        Self {
            namespace: pod.namespace.clone(),
            name,
            pod_uid: pod.uid.clone(),
            by_hand: false,
            state: RequestState::Unanswered,
        }
    }

    fn api(&self) -> kube::core::Request {
        api::<lifecycle::EvictionRequest>(Some(&self.namespace))
    }
}

impl Cluster {
    /// Succeeds if the request is already there.
    pub async fn request_eviction(&self, pod: &PodId, by_hand: bool) -> Result<(), ApiError> {
        let request = EvictionRequest::of(pod);
        let body = json!({
            "apiVersion": "lifecycle.k8s.io/v1alpha1",
            "kind": "EvictionRequest",
            "metadata": {
                "name": request.name,
                "labels": { NODE_LABEL: label_value(&self.node), BY_HAND_LABEL: by_hand.to_string() },
                // Nothing else would collect it if this machine went first.
                "ownerReferences": [{ "apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid }],
            },
            "spec": {
                "target": { "pod": { "name": pod.name, "uid": pod.uid } },
                "requester": REQUESTER,
                "intent": "Eviction",
            },
        });
        let create = request.api().create(&self.post_params(), body.to_string().into_bytes())?;
        self.write("create eviction request", create)
            .await
            .or_else(|error| error.is_conflict().then_some(()).ok_or(error))
    }

    /// Withdraws a request that is still open, and deletes it. Succeeds if there is none.
    pub async fn retract(&self, request: &EvictionRequest) -> Result<(), ApiError> {
        let retracted = async {
            if request.state != RequestState::Evicted {
                let patch = Patch::Merge(json!({ "spec": { "intent": "Withdrawn" } }));
                let withdraw = request.api().patch(&request.name, &self.patch_params(), &patch)?;
                self.write("withdraw eviction request", withdraw).await?;
            }
            let params = DeleteParams { dry_run: self.dry_run.is_some(), ..DeleteParams::default() };
            self.write("delete eviction request", request.api().delete(&request.name, &params)?).await
        };
        retracted.await.or_else(|error| error.is_not_found().then_some(()).ok_or(error))
    }

    pub async fn eviction_requests(&self) -> Result<Vec<EvictionRequest>, ApiError> {
        Ok(self.list(&self.requests_from_here()).await?.0)
    }

    pub fn watch_eviction_requests(&self) -> Watch<EvictionRequest> {
        self.watch(self.requests_from_here())
    }

    fn requests_from_here(&self) -> Query<lifecycle::EvictionRequest, EvictionRequest> {
        let params = ListParams::default().labels(&format!("{NODE_LABEL}={}", label_value(&self.node)));
        Query { listing: "list eviction requests", watching: "watch eviction requests", params, reduce }
    }
}

fn reduce(request: lifecycle::EvictionRequest) -> EvictionRequest {
    let status = request.status.unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default();
    let holding = |kind: &str| {
        conditions.iter().find(|condition| condition.type_ == kind && condition.status == "True")
    };
    EvictionRequest {
        by_hand: request
            .metadata
            .labels
            .is_some_and(|labels| labels.get(BY_HAND_LABEL).is_some_and(|value| value == "true")),
        namespace: request.metadata.namespace.unwrap_or_default(),
        name: request.metadata.name.unwrap_or_default(),
        pod_uid: request.spec.target.pod.map(|pod| pod.uid).unwrap_or_default(),
        state: match (holding("TargetEvicted"), holding("Failed"), status.observed_generation) {
            (Some(_), ..) => RequestState::Evicted,
            (None, Some(failed), _) => RequestState::Failed(failed.reason.clone()),
            (None, None, Some(_)) => RequestState::InProgress,
            (None, None, None) => RequestState::Unanswered,
        },
    }
}

/// A node's name may have 253 characters, a label's value only 63. The hash is FNV-1a, which never changes.
fn label_value(node: &str) -> String {
    const MAX_LENGTH: usize = 63;
    const HASH_LENGTH: usize = "-0123456789abcdef".len();

    if node.len() <= MAX_LENGTH {
        return node.into();
    }
    let hash = node
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("{node:.0$}-{hash:016x}", MAX_LENGTH - HASH_LENGTH)
}

#[cfg(test)]
mod tests {
    use super::label_value;

    #[test]
    fn long_node_names_give_distinct_valid_labels() {
        let [one, other] = ["a", "b"].map(|end| label_value(&format!("{}{end}", "n".repeat(100))));
        assert_eq!((one.len(), other.len()), (63, 63));
        assert_ne!(one, other);
        assert_eq!(label_value("node-1"), "node-1");
    }
}
