//! EvictionRequests (`lifecycle.k8s.io/v1alpha1`), by which a pod's own operator is asked to remove it.

use k8s_openapi::api::lifecycle::v1alpha1 as lifecycle;
use kube::api::{DeleteParams, ListParams, Patch};
use serde::Deserialize;
use serde_json::json;

use super::decode::Object;
use super::list::Query;
use super::watch::WatchTimeouts;
use super::{ApiError, Cluster, NODE_LABEL, Watch, Written, api};
use crate::model::{Conditions, PodId};

const REQUESTER: &str = "last-call/drain";
const BY_HAND_LABEL: &str = "last-call/by-hand";

#[derive(Clone, Debug, PartialEq)]
pub struct EvictionRequest {
    name: String,
    pub pod: PodId,
    pub requester: Requester,
    pub state: RequestState,
    is_withdrawn: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requester {
    Agent,
    ByHand,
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
    pub fn of(pod: &PodId, state: RequestState) -> Self {
        let name = format!("last-call-{}", pod.uid);
        Self { name, pod: pod.clone(), requester: Requester::Agent, state, is_withdrawn: false }
    }

    fn api(&self) -> kube::core::Request {
        api::<lifecycle::EvictionRequest>(Some(&self.pod.namespace))
    }
}

impl Cluster {
    /// One that is open already stays its requester's. One that was withdrawn but not deleted is opened again, as ours.
    pub async fn request_eviction(&self, pod: &PodId, by_hand: bool) -> Result<Written, ApiError> {
        let request = EvictionRequest::of(pod, RequestState::Unanswered);
        let labels = json!({ NODE_LABEL: label_value(&self.node), BY_HAND_LABEL: by_hand.to_string() });
        let body = json!({
            "apiVersion": "lifecycle.k8s.io/v1alpha1",
            "kind": "EvictionRequest",
            "metadata": {
                "name": request.name,
                "labels": labels,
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
        match self.write("create eviction request", create).await {
            Err(error) if error.is_conflict() => {
                let is_open = |other: &EvictionRequest| other.name == request.name && !other.is_withdrawn;
                if self.eviction_requests().await?.iter().any(is_open) {
                    return Ok(Written::Accepted);
                }
                let patch = Patch::Merge(
                    json!({ "metadata": { "labels": labels }, "spec": { "intent": "Eviction" } }),
                );
                let reopen = request.api().patch(&request.name, &self.patch_params(), &patch)?;
                self.write("reopen eviction request", reopen).await.map(|()| Written::Accepted)
            }
            created => created.map(|()| Written::Accepted),
        }
    }

    /// Withdraws a request that is still open, and deletes it. Succeeds if there is none.
    pub async fn retract(&self, request: &EvictionRequest) -> Result<Written, ApiError> {
        let retracted = async {
            if request.state != RequestState::Evicted {
                let patch = Patch::Merge(json!({ "spec": { "intent": "Withdrawn" } }));
                let withdraw = request.api().patch(&request.name, &self.patch_params(), &patch)?;
                self.write("withdraw eviction request", withdraw).await?;
            }
            let params = DeleteParams { dry_run: self.dry_run.is_some(), ..DeleteParams::default() };
            self.write("delete eviction request", request.api().delete(&request.name, &params)?).await
        };
        match retracted.await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(Written::Accepted),
        }
    }

    pub async fn eviction_requests(&self) -> Result<Vec<EvictionRequest>, ApiError> {
        Ok(self.list(&self.requests_from_here()).await?.items)
    }

    pub fn watch_eviction_requests(&self) -> Watch<EvictionRequest> {
        self.watch(self.requests_from_here(), WatchTimeouts::SHORT)
    }

    fn requests_from_here(&self) -> Query<EvictionRequest> {
        let params = ListParams::default().labels(&format!("{NODE_LABEL}={}", label_value(&self.node)));
        let operations = ["list eviction requests", "watch eviction requests"];
        Query::new(api::<lifecycle::EvictionRequest>(None), operations, params, decode)
    }
}

fn decode(json: &str) -> serde_json::Result<EvictionRequest> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        conditions: Conditions,
        observed_generation: Option<i64>,
    }

    let Object::<serde_json::Value, Status> { metadata, spec, status } = serde_json::from_str(json)?;
    let Status { conditions, observed_generation } = status.unwrap_or_default();
    let in_spec = |path| spec.as_ref().and_then(|spec| spec.pointer(path)?.as_str()).unwrap_or_default();
    // That reason can be left from another requester's withdrawal. The controller resets it for a request that is open.
    let failed = conditions.get_true("Failed").filter(|failed| failed.reason != "CanceledDueToNoRequesters");
    // The status of a request that is withdrawn, or has just been opened again, is of its earlier life.
    let is_withdrawn = in_spec("/intent") != "Eviction";
    let is_answered = !is_withdrawn
        && observed_generation.map_or(failed.is_some(), |observed| observed >= metadata.generation);
    let by_hand = metadata.labels.get(BY_HAND_LABEL).is_some_and(|value| value == "true");
    Ok(EvictionRequest {
        requester: if by_hand { Requester::ByHand } else { Requester::Agent },
        name: metadata.name,
        pod: PodId {
            namespace: metadata.namespace,
            name: in_spec("/target/pod/name").into(),
            uid: in_spec("/target/pod/uid").into(),
        },
        state: match (conditions.get_true("TargetEvicted"), failed, is_answered) {
            (Some(_), ..) => RequestState::Evicted,
            (None, _, false) => RequestState::Unanswered,
            (None, Some(failed), true) => RequestState::Failed(failed.reason.clone()),
            (None, None, true) => RequestState::InProgress,
        },
        is_withdrawn,
    })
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
