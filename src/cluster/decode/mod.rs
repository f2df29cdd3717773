//! Decodes the fields of objects that last-call needs.
//!
//! `k8s-openapi` would decode every field. That costs memory for each, and one that it cannot read, such as a
//! date in the year 9999, would hide the whole object.

mod placement;
mod pod;
mod pre_stop;
mod workload;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub use self::placement::NodeSelector;
pub use self::pod::{pod, pod_by_metadata};
pub use self::workload::{deployment, replica_set, service};
use super::pods::CONDITION;
use crate::model::{Controller, Job, OwnerKind, PackedBudget, Uid};

#[derive(Deserialize)]
pub struct Object<Spec, Status> {
    pub metadata: Metadata,
    pub spec: Option<Spec>,
    pub status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    generate_name: String,
    uid: Uid,
    resource_version: String,
    pub generation: i64,
    pub labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Owner {
    api_version: String,
    kind: String,
    name: String,
    uid: Uid,
    controller: bool,
}

impl From<Owner> for Controller {
    fn from(Owner { api_version, kind, name, uid, .. }: Owner) -> Self {
        Self { kind: OwnerKind::new(&api_version, &kind), name, uid }
    }
}

pub fn job(json: &str) -> serde_json::Result<Job> {
    let Object::<serde_json::Value, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
    let items = |value: Option<&serde_json::Value>| {
        value.and_then(|value| value.as_array()).cloned().unwrap_or_default()
    };
    let spec = spec.unwrap_or_default();
    let ignores_disruptions = items(spec.pointer("/podFailurePolicy/rules")).iter().any(|rule| {
        let is_disruption =
            |pattern: &serde_json::Value| pattern["type"] == CONDITION && pattern["status"] == "True";
        rule["action"] == "Ignore" && items(rule.get("onPodConditions")).iter().any(is_disruption)
    });
    let never_restarts = spec.pointer("/template/spec/restartPolicy").is_some_and(|policy| policy == "Never");
    let owner = metadata.owner_references.into_iter().find(|owner| owner.controller).map(Controller::from);
    Ok(Job { uid: metadata.uid, owner, never_restarts, ignores_disruptions })
}

pub fn budget(json: &str) -> serde_json::Result<PackedBudget> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Spec {
        unhealthy_pod_eviction_policy: String,
        selector: Option<Box<RawValue>>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        disruptions_allowed: i32,
        current_healthy: i32,
        desired_healthy: i32,
    }

    let Object::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    let is_healthy = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    Ok(PackedBudget {
        holds_unready_pods: status.disruptions_allowed <= 0
            && !is_healthy
            && spec.unhealthy_pod_eviction_policy != "AlwaysAllow",
        namespace: metadata.namespace.into(),
        name: metadata.name.into(),
        selector: spec.selector,
        disruptions_allowed: status.disruptions_allowed.try_into().unwrap_or_default(),
    })
}
