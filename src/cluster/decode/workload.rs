//! Services, ReplicaSets and Deployments.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::Selector;
use serde::Deserialize;
use serde::de::{Error, IgnoredAny};

use super::{Metadata, Object};
use crate::model::{Conditions, Deployment, ObjectName, ReplicaSet, RollingUpdate, Service};

/// With its namespace. `None` if it has no clients.
pub fn service(json: &str) -> serde_json::Result<Option<(String, Service)>> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Spec {
        #[serde(rename = "type")]
        kind: String,
        selector: Option<BTreeMap<String, String>>,
        #[serde(rename = "clusterIP")]
        cluster_ip: String,
        external_traffic_policy: String,
        ports: Vec<Port>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Port {
        name: String,
    }

    let Object::<Spec, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
    let spec = spec.unwrap_or_default();
    let is_for_metrics = |port: &Port| port.name == "metrics" || port.name.ends_with("-metrics");
    let has_clients = spec.ports.is_empty() || !spec.ports.iter().all(is_for_metrics);
    let selector = spec.selector.filter(|selector| !selector.is_empty() && spec.kind != "ExternalName");
    Ok(selector.filter(|_| has_clients).map(|selector| {
        let (is_headless, is_local) = (spec.cluster_ip == "None", spec.external_traffic_policy == "Local");
        (metadata.namespace, Service { selector: selector.into_iter().collect(), is_headless, is_local })
    }))
}

/// That of a ReplicaSet, or of a Deployment.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: LabelSelector,
    replicas: usize,
    min_ready_seconds: u64,
    strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    /// The API server fills it in, unless the type is `Recreate`.
    rolling_update: Option<Limits>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Limits {
    max_surge: IntOrString,
    max_unavailable: IntOrString,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Conditions,
}

pub fn replica_set(json: &str) -> serde_json::Result<ReplicaSet> {
    let Object::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
    let owner = metadata.owner_references.iter().find(|owner| owner.controller);
    let owner = owner.filter(|owner| owner.kind == "Deployment" && owner.api_version.starts_with("apps/"));
    Ok(ReplicaSet {
        selector: selector(spec.unwrap_or_default().selector)?,
        deployment: owner.map(|owner| owner.name.clone()),
        failure: status
            .and_then(|status| Some(status.conditions.get_true("ReplicaFailure")?.message.clone())),
        is_deleted: metadata.deletion_timestamp.is_some(),
        id: name(metadata),
    })
}

pub fn deployment(json: &str) -> serde_json::Result<Deployment> {
    let Object::<Spec, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
    let Spec { selector: labels, replicas, min_ready_seconds, strategy } = spec.unwrap_or_default();
    let hundredths = |limit: &IntOrString| match limit {
        IntOrString::Int(pods) => usize::try_from(*pods).unwrap_or_default().saturating_mul(100),
        IntOrString::String(percent) => {
            percent.trim_end_matches('%').parse::<usize>().unwrap_or_default().saturating_mul(replicas)
        }
    };
    // The controller rounds the same way.
    let rolling_update = strategy.rolling_update.map(|limits| RollingUpdate {
        max_surge: hundredths(&limits.max_surge).div_ceil(100),
        max_unavailable: hundredths(&limits.max_unavailable) / 100,
    });
    let min_ready = Duration::from_secs(min_ready_seconds);
    Ok(Deployment { id: name(metadata), selector: selector(labels)?, replicas, min_ready, rolling_update })
}

fn name(Metadata { namespace, name, .. }: Metadata) -> ObjectName {
    ObjectName { namespace, name }
}

fn selector(labels: LabelSelector) -> serde_json::Result<Selector> {
    labels.try_into().map_err(serde_json::Error::custom)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn with_spec(spec: &Value) -> String {
        json!({"metadata": {}, "spec": spec}).to_string()
    }

    #[test]
    fn a_service_has_clients_unless_it_selects_nothing_or_is_only_for_metrics() {
        let counts = |names: &[&str]| {
            let ports: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
            service(&with_spec(&json!({"selector": {"app": "web"}, "ports": ports}))).unwrap().is_some()
        };
        assert!(counts(&["http", "metrics"]) && counts(&["metrics-api"]) && counts(&[""]) && counts(&[]));
        assert!(!counts(&["metrics"]) && !counts(&["http-metrics", "metrics"]));
        for spec in
            [json!({}), json!({"selector": {}}), json!({"type": "ExternalName", "selector": {"a": "b"}})]
        {
            assert_eq!(service(&with_spec(&spec)).unwrap(), None, "{spec}");
        }
    }

    #[test]
    fn a_surge_is_rounded_up_and_what_may_be_unavailable_down() {
        let limits = |replicas, limit: Value| {
            let strategy = json!({"rollingUpdate": {"maxSurge": limit, "maxUnavailable": limit}});
            let read = deployment(&with_spec(&json!({"replicas": replicas, "strategy": strategy}))).unwrap();
            read.rolling_update.map(|limits| (limits.max_surge, limits.max_unavailable)).unwrap()
        };
        let found =
            [limits(1, "25%".into()), limits(8, "25%".into()), limits(9, "25%".into()), limits(9, 1.into())];
        assert_eq!(found, [(1, 0), (2, 2), (3, 2), (1, 1)]);
    }
}
