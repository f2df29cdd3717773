//! The node's pods and their budgets. Every write is pinned to a pod's UID.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use http::StatusCode;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ListParams, Patch, Preconditions};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tracing::debug;

use super::decode::Object;
use super::list::Query;
use super::watch::WatchTimeouts;
use super::{ApiError, Change, Cluster, Request, Watch, api, decode, metadata_only};
use crate::clock::{Moment, until};
use crate::model::{Budgets, DryRun, Grace, Pod, PodId, Uid, keys};

pub(super) const CONDITION: &str = "DisruptionTarget";
pub(super) const REASON: &str = "NodeTermination";
/// How the condition's message ends if the delete goes against a budget.
pub(super) const OVERRIDE: &str = "; its disruption budget is overridden";
/// The most budgets that are kept. They take about 200 bytes each.
const MAX_BUDGETS: usize = 25_000;
/// A list that only confirms a watch is not worth pressing a busy server for.
const RELIST_BACKOFF: Duration = Duration::from_secs(5);

/// What came of a write to a pod. Throttling, and refusals of any other kind, are errors.
#[derive(Clone, Debug)]
pub enum Written {
    Accepted,
    /// The server says that no pod has this name and UID.
    Absent,
    /// Of an eviction: a budget is exhausted or has just changed, or a webhook asks for patience in the same way.
    Blocked(ApiError),
    /// Of an eviction: several budgets select the pod, and the API does not evict such a pod.
    SeveralBudgets,
    /// Of an eviction: the namespace is being deleted, or is gone. Only a plain delete still works there.
    NamespaceTerminating,
}

impl Cluster {
    fn pods_here(&self) -> Query<Pod> {
        let params = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        let query = Query::new(api::<core::Pod>(None), ["list pods", "watch pods"], params, decode::pod);
        Query { salvage: decode::pod_by_metadata, ..query }
    }

    pub async fn pods(&self) -> Result<Vec<Pod>, ApiError> {
        Ok(self.list(&self.pods_here()).await?.items)
    }

    pub async fn cached_pods(&self) -> Result<Vec<Pod>, ApiError> {
        Ok(self.list(&self.pods_here().cached()).await?.items)
    }

    /// Begins with a list that is sure to be current, for which the server may read every pod of the cluster from etcd.
    pub fn watch_pods(&self) -> Watch<Pod> {
        self.watch(self.pods_here(), WatchTimeouts::SHORT)
    }

    /// Begins with the pods in the API server's cache, which is cheap, and may lag.
    pub fn watch_cached_pods(&self) -> Watch<Pod> {
        self.watch(self.pods_here().cached(), WatchTimeouts::SHORT)
    }

    /// From the cache too, for a notice that may stand for days.
    pub fn watch_pods_for_long(&self) -> Watch<Pod> {
        self.watch(self.pods_here().cached(), WatchTimeouts::LONG)
    }

    /// Passes on `watch`'s changes. Each `relist` asks for a current list, and a watch from there takes over when it arrives.
    ///
    /// The old watch is paused meanwhile, so that nothing newer comes ahead of the list. It goes on if the list fails.
    pub async fn follow_pods(self, mut watch: Watch<Pod>, relist: Arc<Notify>, tell: impl Fn(Change<Pod>)) {
        let mut retry_at = None;
        loop {
            tokio::select! {
                change = watch.next() => {
                    tell(change);
                    continue;
                }
                () = relist.notified() => {}
                () = until(retry_at) => {}
            }
            let mut fresh = self.watch_pods();
            if let listed @ Change::Listed(_) = fresh.next().await {
                (watch, retry_at) = (fresh, None);
                tell(listed);
            } else {
                retry_at = Some(Moment::now() + RELIST_BACKOFF);
            }
        }
    }

    /// Every budget of the cluster. A list with one that cannot be read is an error, as that may select any pod.
    pub async fn budgets(&self) -> Result<Budgets, ApiError> {
        let (api, params) = (api::<PodDisruptionBudget>(None), ListParams::default());
        let query = Query::new(api, ["list budgets", "watch budgets"], params, decode::budget).cached();
        let listed = self.list(&Query { max_items: MAX_BUDGETS, ..query }).await;
        if let Err(error @ ApiError::TooLarge(_)) = &listed {
            self.reporter.warn(format!(
                "every pod goes through the Eviction API, as the budgets cannot be listed: {error}"
            ));
        }
        let list = listed?;
        debug!(count = list.items.len(), list.unreadable, "budgets listed");
        if list.unreadable == 0 { Ok(Budgets(list.items)) } else { Err(ApiError::Incomplete) }
    }

    /// Retries. It tells `None` at the first refusal, so that no pod waits for that to become final.
    pub async fn find_budgets(self, tell: impl Fn(Option<Budgets>)) {
        let refused = |error: &ApiError| {
            if !error.is_transient() {
                tell(None);
            }
        };
        tell(self.client.retry_forbidden(Duration::MAX, || self.budgets().inspect_err(refused)).await.ok());
    }

    /// Sets `DisruptionTarget`. The control plane erases one whose time is missing, or old by its own clock.
    pub async fn mark(&self, pod: &PodId, explanation: &str, overrides: bool) -> Result<Written, ApiError> {
        let message = format!("{explanation}{}", if overrides { OVERRIDE } else { "" });
        let condition = json!({
            "type": CONDITION, "status": "True", "reason": REASON, "message": message, "lastTransitionTime": self.now(),
        });
        patched(self.patch_condition("mark pod", pod, json!({ "uid": pod.uid }), condition).await)
    }

    /// Takes `DisruptionTarget` back. Conflicts if the pod has changed, as it may have been deleted after all.
    pub async fn unmark(&self, pod: &PodId, revision: &str) -> Result<Written, ApiError> {
        let pin = json!({ "uid": pod.uid, "resourceVersion": revision });
        let condition = json!({ "type": CONDITION, "$patch": "delete" });
        patched(self.patch_condition("unmark pod", pod, pin, condition).await)
    }

    async fn patch_condition(
        &self,
        operation: &'static str,
        pod: &PodId,
        pin: Value,
        condition: Value,
    ) -> Result<(), ApiError> {
        let patch = Patch::Strategic(json!({ "metadata": pin, "status": { "conditions": [condition] } }));
        self.write(
            operation,
            pods_beside(pod).patch_subresource("status", &pod.name, &self.patch_params(), &patch)?,
        )
        .await
    }

    /// Sets or removes the deadline that a pod can read.
    pub async fn announce(&self, pod: &PodId, deadline: Option<&str>) -> Result<Written, ApiError> {
        let metadata = json!({ "uid": pod.uid, "annotations": { keys::DEADLINE: deadline } });
        patched(self.write("annotate pod", self.metadata_patch(pod, &metadata)?).await)
    }

    /// Makes its ReplicaSet let go of the pod, and start another. Services still select it. The hash moves from the
    /// label to an annotation in one write, so that it is never lost. `sync_options` are the pod's own.
    pub async fn detach(
        &self,
        pod: &PodId,
        template_hash: &str,
        sync_options: Option<&str>,
    ) -> Result<Written, ApiError> {
        let options = sync_options.map_or(keys::NO_PRUNE.into(), |own| format!("{},{own}", keys::NO_PRUNE));
        let annotations = json!({ keys::DETACHED: template_hash, keys::SYNC_OPTIONS: options });
        self.set_template_hash("release pod", pod, None, annotations).await
    }

    /// Lets its ReplicaSet adopt a detached pod again.
    pub async fn reattach(&self, pod: &PodId, template_hash: &str) -> Result<Written, ApiError> {
        self.set_template_hash("put pod back", pod, Some(template_hash), json!({})).await
    }

    /// Takes the annotations of [`Self::detach`] off a pod that has been adopted. Conflicts if the pod has changed,
    /// as it may have been detached once more.
    pub async fn tidy(
        &self,
        pod: &PodId,
        revision: &str,
        sync_options: Option<&str>,
    ) -> Result<Written, ApiError> {
        let annotations = json!({ keys::DETACHED: null, keys::SYNC_OPTIONS: sync_options });
        let metadata = json!({ "uid": pod.uid, "resourceVersion": revision, "annotations": annotations });
        patched(self.write("put pod back", self.metadata_patch(pod, &metadata)?).await)
    }

    /// Nothing promises that a label can be changed through the status, so the reply must show it.
    async fn set_template_hash(
        &self,
        operation: &'static str,
        pod: &PodId,
        hash: Option<&str>,
        annotations: Value,
    ) -> Result<Written, ApiError> {
        if self.dry_run == Some(DryRun::Client) {
            return Ok(Written::Accepted);
        }
        let metadata =
            json!({ "uid": pod.uid, "labels": { keys::TEMPLATE_HASH: hash }, "annotations": annotations });
        let reply = self.read(operation, metadata_only(self.metadata_patch(pod, &metadata)?)).await;
        patched(reply.and_then(|Object::<IgnoredAny, IgnoredAny> { metadata, .. }| {
            let is_kept = metadata.labels.get(keys::TEMPLATE_HASH).map(String::as_str) == hash;
            if is_kept { Ok(()) } else { Err(ApiError::Undone) }
        }))
    }

    /// It goes through the status, and so needs no `patch` on pods, which could change their images.
    fn metadata_patch(&self, pod: &PodId, metadata: &Value) -> Result<Request, ApiError> {
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        Ok(pods_beside(pod).patch_subresource("status", &pod.name, &self.patch_params(), &patch)?)
    }

    pub async fn delete(&self, pod: &PodId, grace: Grace) -> Result<Written, ApiError> {
        let request = pods_beside(pod).delete(&pod.name, &self.delete_params(pod, grace))?;
        written(self.write("delete pod", request).await)
    }

    pub async fn evict(&self, pod: &PodId, grace: Grace) -> Result<Written, ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": pod.name, "namespace": pod.namespace },
            "deleteOptions": self.delete_params(pod, grace),
        });
        let body = eviction.to_string().into_bytes();
        let request =
            pods_beside(pod).create_subresource("eviction", &pod.name, &self.post_params(), body)?;
        evicted(self.write("evict pod", request).await)
    }

    fn delete_params(&self, pod: &PodId, grace: Grace) -> DeleteParams {
        DeleteParams {
            dry_run: self.dry_run.is_some(),
            grace_period_seconds: Some(grace.seconds()),
            preconditions: Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None }),
            propagation_policy: None,
        }
    }
}

impl Change<Pod> {
    /// Brings `pods` up to date.
    pub fn apply_to(self, pods: &mut BTreeMap<Uid, Pod>) {
        match self {
            Self::Listed(listed) => *pods = listed.into_iter().map(|pod| (pod.id.uid.clone(), pod)).collect(),
            Self::Changed(pod) => drop(pods.insert(pod.id.uid.clone(), pod)),
            Self::Removed(pod) => drop(pods.remove(&pod.id.uid)),
            Self::Unreadable | Self::Failed(_) => {}
        }
    }
}

fn pods_beside(pod: &PodId) -> kube::core::Request {
    api::<core::Pod>(Some(&pod.namespace))
}

fn patched(reply: Result<(), ApiError>) -> Result<Written, ApiError> {
    match reply {
        Ok(()) => Ok(Written::Accepted),
        // Another UID fails as a change to an immutable field.
        Err(error) if error.is_missing("pods") || error.has_cause("metadata.uid") => Ok(Written::Absent),
        Err(error) => Err(error),
    }
}

fn written(reply: Result<(), ApiError>) -> Result<Written, ApiError> {
    match reply {
        Ok(()) => Ok(Written::Accepted),
        Err(error) if error.is_missing("pods") || (error.is_conflict() && error.mentions("UID")) => {
            Ok(Written::Absent)
        }
        Err(error) => Err(error),
    }
}

fn evicted(reply: Result<(), ApiError>) -> Result<Written, ApiError> {
    written(reply).or_else(|error| match error.code() {
        Some(StatusCode::TOO_MANY_REQUESTS) if !error.is_throttled() => Ok(Written::Blocked(error)),
        // The server lost its race for the budget twenty times over, or the budget was deleted meanwhile.
        _ if error.is_conflict() || error.is_missing("poddisruptionbudgets") => Ok(Written::Blocked(error)),
        _ if error.is_from_budgets() => Ok(Written::SeveralBudgets),
        _ if error.has_cause("NamespaceTerminating") || error.is_missing("namespaces") => {
            Ok(Written::NamespaceTerminating)
        }
        _ => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const DENIAL: &str = r#"admission webhook "db.example.com" denied the request: not now"#;

    fn verdict(code: u16, retry_after: bool, body: &str) -> String {
        let mut headers = http::HeaderMap::new();
        headers.extend(retry_after.then(|| (http::header::RETRY_AFTER, 10.into())));
        match evicted(Err(ApiError::from_reply(code.try_into().unwrap(), &headers, body.as_bytes()))) {
            Ok(Written::Blocked(_)) => "Blocked".into(),
            Ok(evicted) => format!("{evicted:?}"),
            Err(error) => if error.is_transient() { "retry" } else { "refused" }.into(),
        }
    }

    fn status(reason: &str, message: &str, cause: &str) -> String {
        let details = json!({"causes": [{"reason": cause}]});
        json!({"kind": "Status", "code": 1, "reason": reason, "message": message, "details": details})
            .to_string()
    }

    fn missing(kind: &str) -> String {
        json!({"kind": "Status", "code": 404, "reason": "NotFound", "details": {"kind": kind}}).to_string()
    }

    #[test]
    fn every_reply_of_the_eviction_api_is_told_apart() {
        let budget = status("TooManyRequests", "Cannot evict pod", "DisruptionBudget");
        let several = status("", "This pod has more than one PodDisruptionBudget, which the eviction", "");
        let replies = [
            (404, false, missing("pods"), "Absent"),
            (404, false, missing("poddisruptionbudgets"), "Blocked"),
            (404, false, missing("namespaces"), "NamespaceTerminating"),
            (404, false, status("NotFound", DENIAL, ""), "refused"),
            (500, false, status("InternalError", DENIAL, ""), "refused"),
            (429, true, status("TooManyRequests", DENIAL, ""), "Blocked"),
            (429, true, status("TooManyRequests", "the storage is initializing", ""), "retry"),
            (409, false, status("Conflict", "the UID in the precondition does not match", ""), "Absent"),
            (409, false, status("Conflict", "the object has been modified", ""), "Blocked"),
            (429, false, budget.clone(), "Blocked"),
            (429, true, budget, "Blocked"),
            (429, false, status("", DENIAL, ""), "Blocked"),
            (429, true, "Too many requests, please try again later.".into(), "retry"),
            (500, false, several, "SeveralBudgets"),
            (500, false, status("InternalError", "etcdserver: leader changed", ""), "retry"),
            (
                403,
                false,
                status("Forbidden", "unable to create", "NamespaceTerminating"),
                "NamespaceTerminating",
            ),
            (403, false, status("Forbidden", "cannot create resource", ""), "refused"),
            (404, false, "a proxy's own page".into(), "refused"),
        ];
        for (code, retry_after, body, expected) in replies {
            assert_eq!(verdict(code, retry_after, &body), expected, "{code} {body}");
        }
    }
}
