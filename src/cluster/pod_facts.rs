//! Reduces the API's pods and budgets to what the planner needs.

use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::pods::{CONDITION, REASON};
use crate::model::{Budget, Controller, Phase, Pod, PodId};

/// The API's default for `terminationGracePeriodSeconds`.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);

pub fn pod(core::Pod { metadata, spec, status }: core::Pod) -> Pod {
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    let seconds = |seconds: i64| Duration::from_secs(seconds.try_into().unwrap_or_default());
    let name = metadata.name.unwrap_or_default();
    let annotations = metadata.annotations.unwrap_or_default();
    let volumes = spec.volumes.unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default();
    let holding = |kind: &str| {
        conditions.iter().find(|condition| condition.type_ == kind && condition.status == "True")
    };
    let controller =
        metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
    let claim = |volume: &core::Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
        (Some(claim), _) => Some(claim.claim_name.clone()),
        (None, ephemeral) => ephemeral.as_ref().map(|_| format!("{name}-{}", volume.name)),
    };
    Pod {
        revision: metadata.resource_version.unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default(),
        mirror: annotations.contains_key("kubernetes.io/config.mirror"),
        annotations: annotations.into_iter().filter(|(key, _)| key.starts_with("last-call/")).collect(),
        controller: controller.map(|owner| Controller { kind: owner.kind, uid: owner.uid }),
        images: spec.containers.iter().filter_map(|container| container.image.clone()).collect(),
        priority: spec.priority.unwrap_or_default(),
        grace: spec.termination_grace_period_seconds.map_or(DEFAULT_GRACE, seconds),
        phase: match status.phase.as_deref() {
            None | Some("Pending") => Phase::Pending,
            Some("Succeeded") => Phase::Succeeded,
            Some("Failed") => Phase::Failed,
            Some(_) => Phase::Running,
        },
        ready: holding("Ready").is_some(),
        terminating: metadata
            .deletion_timestamp
            .map(|_| seconds(metadata.deletion_grace_period_seconds.unwrap_or(0))),
        marked: holding(CONDITION).is_some_and(|condition| condition.reason.as_deref() == Some(REASON)),
        has_empty_dir: volumes.iter().any(|volume| volume.empty_dir.is_some()),
        has_responders: spec.eviction_responders.is_some_and(|responders| !responders.is_empty()),
        mounts_plugin_folder: volumes
            .iter()
            .flat_map(|volume| &volume.host_path)
            .any(|host| is_plugin_folder(&host.path)),
        volume_claims: volumes.iter().filter_map(claim).collect(),
        id: PodId {
            namespace: metadata.namespace.unwrap_or_default(),
            name,
            uid: metadata.uid.unwrap_or_default(),
        },
    }
}

/// Distributions move the kubelet's folder, but keep the names below it.
fn is_plugin_folder(path: &str) -> bool {
    let path = format!("{path}/");
    path.contains("/kubelet/plugins/") || path.contains("/plugins_registry/")
}

/// `None` for a budget that selects no pod.
pub fn budget(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Option<Budget> {
    let allowed = status.and_then(|status| status.disruptions_allowed).unwrap_or_default();
    Some(Budget {
        namespace: metadata.namespace?,
        name: metadata.name?,
        selector: spec?.selector?.try_into().ok()?,
        disruptions_allowed: allowed.try_into().unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plugin_folder_is_found_wherever_the_kubelet_lives() {
        for path in
            ["/var/lib/kubelet/plugins", "/var/lib/k0s/kubelet/plugins/ebs/", "/data/plugins_registry"]
        {
            assert!(is_plugin_folder(path), "{path}");
        }
        for path in ["/var/lib/kubelet", "/var/lib/kubelet/pods", "/opt/grafana/plugins"] {
            assert!(!is_plugin_folder(path), "{path}");
        }
    }

    /// The testbed's API server predates the field and drops it.
    #[test]
    fn eviction_responders_are_read_from_the_spec() {
        let spec =
            json!({"containers": [], "evictionResponders": [{"name": "example.com/db", "priority": 10000}]});
        assert!(pod(serde_json::from_value(json!({"spec": spec})).unwrap()).has_responders);
        assert!(!pod(core::Pod::default()).has_responders);
    }
}
