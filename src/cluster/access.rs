//! Asks the API server who last-call is, and what it may do. Neither question stores anything.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::{ApiError, Cluster, api};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    pub verb: &'static str,
    /// As `kubectl auth can-i` writes it: `resource[.group][/subresource]`.
    pub resource: &'static str,
    pub scope: Scope,
}

/// How far last-call narrows the request. A kubelet's credential is good only for narrow ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Any,
    OwnNode,
    PodsOfOwnNode,
}

impl Cluster {
    pub async fn may(&self, Permission { verb, resource, scope }: Permission) -> Result<bool, ApiError> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let on_this_node =
            json!({ "requirements": [{ "key": "spec.nodeName", "operator": "In", "values": [self.node] }] });
        let attributes = json!({
            "verb": verb, "group": group, "resource": resource, "subresource": subresource,
            "name": matches!(scope, Scope::OwnNode).then_some(&self.node),
            // A server before 1.31 drops this, and does not need it.
            "fieldSelector": matches!(scope, Scope::PodsOfOwnNode).then_some(on_this_node),
        });
        let review = self
            .review::<SelfSubjectAccessReview>(json!({ "spec": { "resourceAttributes": attributes } }))
            .await?;
        Ok(review.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    pub async fn user_name(&self) -> Result<String, ApiError> {
        let review = self.review::<SelfSubjectReview>(json!({})).await?;
        Ok(review.pointer("/status/userInfo/username").and_then(Value::as_str).unwrap_or_default().into())
    }

    async fn review<K: kube::Resource<DynamicType = ()>>(&self, body: Value) -> Result<Value, ApiError> {
        self.read(
            "review access",
            api::<K>(None).create(&PostParams::default(), body.to_string().into_bytes())?,
        )
        .await
    }
}
