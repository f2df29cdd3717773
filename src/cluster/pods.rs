//! The node's pods and their budgets. Every write is pinned to a pod's UID.

use http::StatusCode;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ListParams, Patch, Preconditions};
use serde_json::{Value, json};

use super::watch::Query;
use super::{ApiError, Cluster, Watch, api, pod_facts};
use crate::model::{Budget, Grace, Pod, PodId};

pub(super) const CONDITION: &str = "DisruptionTarget";
pub(super) const REASON: &str = "NodeTermination";

/// What came of a write to a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Accepted,
    /// No pod has this name and UID any more.
    Absent,
}

/// What came of an eviction. Throttling and refusals of any other kind are errors.
#[derive(Debug)]
pub enum Evicted {
    Done(Written),
    /// A budget is exhausted or not yet worked out, or a webhook asks for patience in the same way.
    Blocked(ApiError),
    /// Several budgets select the pod, and the API will never evict it.
    SeveralBudgets,
    /// The namespace is being deleted. Only a plain delete still works there.
    NamespaceTerminating,
}

impl Cluster {
    fn pods_here(&self) -> Query<core::Pod, Pod> {
        let params = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        Query { listing: "list pods", watching: "watch pods", params, reduce: pod_facts::pod }
    }

    pub async fn pods(&self) -> Result<Vec<Pod>, ApiError> {
        Ok(self.list(&self.pods_here()).await?.0)
    }

    /// Begins with a list that is sure to be current, for which the server may read every pod of the cluster from etcd.
    pub fn watch_pods(&self) -> Watch<Pod> {
        self.watch(self.pods_here())
    }

    /// Begins with the pods in the API server's cache, which is cheap, and may lag.
    pub fn watch_cached_pods(&self) -> Watch<Pod> {
        let query = self.pods_here();
        self.watch(Query { params: query.params.match_any(), ..query })
    }

    pub async fn budgets(&self) -> Result<Vec<Budget>, ApiError> {
        let params = ListParams::default().match_any();
        let query = Query::<PodDisruptionBudget, _> {
            listing: "list budgets",
            watching: "watch budgets",
            params,
            reduce: pod_facts::budget,
        };
        Ok(self.list(&query).await?.0.into_iter().flatten().collect())
    }

    /// Sets `DisruptionTarget`. The control plane erases one whose time is missing, or old by its own clock.
    pub async fn mark(&self, pod: &PodId, message: &str) -> Result<Written, ApiError> {
        let condition = json!({
            "type": CONDITION, "status": "True", "reason": REASON, "message": message, "lastTransitionTime": self.now(),
        });
        match self.patch_condition("mark pod", pod, json!({ "uid": pod.uid }), condition).await {
            Ok(()) => Ok(Written::Accepted),
            // Another UID fails as a change to an immutable field.
            Err(error) if error.is_not_found() || error.has_cause("metadata.uid") => Ok(Written::Absent),
            Err(error) => Err(error),
        }
    }

    /// Takes `DisruptionTarget` back. Conflicts if the pod has changed, as it may have been deleted after all.
    pub async fn unmark(&self, pod: &Pod) -> Result<(), ApiError> {
        let pin = json!({ "uid": pod.id.uid, "resourceVersion": pod.revision });
        self.patch_condition("unmark pod", &pod.id, pin, json!({ "type": CONDITION, "$patch": "delete" }))
            .await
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

    pub async fn delete(&self, pod: &PodId, grace: Grace) -> Result<Written, ApiError> {
        let request = pods_beside(pod).delete(&pod.name, &self.delete_params(pod, grace))?;
        written(self.write("delete pod", request).await)
    }

    pub async fn evict(&self, pod: &PodId, grace: Grace) -> Result<Evicted, ApiError> {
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
            preconditions: Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None }),
            propagation_policy: None,
        }
    }
}

fn pods_beside(pod: &PodId) -> kube::core::Request {
    api::<core::Pod>(Some(&pod.namespace))
}

fn written(reply: Result<(), ApiError>) -> Result<Written, ApiError> {
    match reply {
        Ok(()) => Ok(Written::Accepted),
        Err(error) if error.is_not_found() || (error.is_conflict() && error.mentions("UID")) => {
            Ok(Written::Absent)
        }
        Err(error) => Err(error),
    }
}

fn evicted(reply: Result<(), ApiError>) -> Result<Evicted, ApiError> {
    written(reply).map(Evicted::Done).or_else(|error| match error.code() {
        Some(StatusCode::TOO_MANY_REQUESTS) if error.is_from_budgets() => Ok(Evicted::Blocked(error)),
        Some(StatusCode::TOO_MANY_REQUESTS) if error.has_status() && error.retry_after().is_none() => {
            Ok(Evicted::Blocked(error))
        }
        // The server lost its race for the budget twenty times over.
        Some(StatusCode::CONFLICT) => Ok(Evicted::Blocked(error)),
        _ if error.is_from_budgets() => Ok(Evicted::SeveralBudgets),
        _ if error.has_cause("NamespaceTerminating") => Ok(Evicted::NamespaceTerminating),
        _ => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(code: u16, retry_after: bool, body: &str) -> String {
        let mut headers = http::HeaderMap::new();
        headers.extend(retry_after.then(|| (http::header::RETRY_AFTER, 10.into())));
        match evicted(Err(ApiError::from_reply(code.try_into().unwrap(), &headers, body.as_bytes()))) {
            Ok(Evicted::Blocked(_)) => "Blocked".into(),
            Ok(evicted) => format!("{evicted:?}"),
            Err(error) => if error.is_transient() { "retry" } else { "refused" }.into(),
        }
    }

    fn status(reason: &str, message: &str, cause: &str) -> String {
        let details = json!({"causes": [{"reason": cause}]});
        json!({"kind": "Status", "code": 1, "reason": reason, "message": message, "details": details})
            .to_string()
    }

    #[test]
    fn every_reply_of_the_eviction_api_is_told_apart() {
        let budget = status("TooManyRequests", "Cannot evict pod", "DisruptionBudget");
        let several = status("", "This pod has more than one PodDisruptionBudget, which the eviction", "");
        let replies = [
            (404, false, status("NotFound", "pods \"a\" not found", ""), "Done(Absent)"),
            (
                409,
                false,
                status("Conflict", "the UID in the precondition does not match", ""),
                "Done(Absent)",
            ),
            (409, false, status("Conflict", "the object has been modified", ""), "Blocked"),
            (429, false, budget.clone(), "Blocked"),
            (429, true, budget, "Blocked"),
            (429, false, status("", "admission webhook denied the request", ""), "Blocked"),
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
