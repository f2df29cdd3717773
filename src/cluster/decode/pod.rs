//! A pod.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::placement::{Affinity, Topology};
use super::pre_stop::Lifecycle;
use super::{Metadata, Object};
use crate::cluster::pods::{CONDITION, OVERRIDE, REASON};
use crate::model::{Conditions, Controller, Exit, Phase, Pod, PodId, Taint, Toleration, keys};

const DAEMON_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    topology_spread_constraints: Vec<Topology>,
    tolerations: Vec<Toleration>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    priority: i32,
    restart_policy: String,
    termination_grace_period_seconds: Option<i64>,
    volumes: Vec<Volume>,
    eviction_responders: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Container {
    image: Option<String>,
    lifecycle: Option<Lifecycle>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    #[serde(rename = "downwardAPI")]
    downward_api: Option<DownwardApi>,
    projected: Option<Projected>,
    empty_dir: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
    host_path: Option<HostPath>,
    persistent_volume_claim: Option<Claim>,
    /// Any of the in-tree kinds that can be attached. A volume has one source.
    #[serde(
        alias = "awsElasticBlockStore",
        alias = "azureDisk",
        alias = "cinder",
        alias = "fc",
        alias = "flexVolume"
    )]
    #[serde(
        alias = "gcePersistentDisk",
        alias = "iscsi",
        alias = "portworxVolume",
        alias = "rbd",
        alias = "vsphereVolume"
    )]
    disk: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<Projection>>,
}

#[derive(Deserialize)]
struct Projection {
    #[serde(rename = "downwardAPI")]
    downward_api: Option<DownwardApi>,
}

#[derive(Deserialize)]
struct DownwardApi {
    #[serde(default)]
    items: Vec<DownwardItem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DownwardItem {
    field_ref: Option<FieldRef>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FieldRef {
    field_path: String,
}

impl Volume {
    fn shows_annotation(&self, key: &str) -> bool {
        let projections = self.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        let sources = self.downward_api.iter().chain(projections.flat_map(|source| &source.downward_api));
        let mut fields = sources.flat_map(|source| &source.items).flat_map(|item| &item.field_ref);
        fields.any(|field| field.field_path == format!("metadata.annotations['{key}']"))
    }
}

#[derive(Deserialize)]
struct HostPath {
    path: String,
}

#[derive(Deserialize)]
struct Claim {
    #[serde(rename = "claimName")]
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    reason: String,
    conditions: Conditions,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(default)]
    restart_count: u32,
    #[serde(default)]
    state: ContainerState,
    #[serde(default)]
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    waiting: Option<Waiting>,
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
struct Waiting {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
    reason: Option<String>,
    finished_at: Option<String>,
}

impl ContainerState {
    fn exit(&self) -> Option<Exit> {
        let Terminated { exit_code, reason, finished_at } = self.terminated.as_ref()?;
        // The kubelet makes up a code for a container that never ran.
        (reason.as_deref() != Some("ContainerStatusUnknown")).then(|| Exit {
            code: *exit_code,
            at: finished_at.as_ref().and_then(|time| time.parse().ok()),
            is_out_of_memory: reason.as_deref() == Some("OOMKilled"),
        })
    }
}

impl ContainerStatus {
    fn is_failing(&self) -> bool {
        let reason = self.state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
        self.restart_count > 0
            || reason.is_some_and(|reason| !["ContainerCreating", "PodInitializing"].contains(&reason))
    }

    fn exit(&self) -> Option<(String, Exit)> {
        Some((self.name.clone(), self.state.exit()?))
    }
}

pub fn pod(json: &str) -> serde_json::Result<Pod> {
    let Object { metadata, spec, status } = serde_json::from_str(json)?;
    Ok(reduce(metadata, spec.unwrap_or_default(), &status.unwrap_or_default()))
}

/// For a pod whose spec or status cannot be read. It is taken for a running pod with default settings.
pub fn pod_by_metadata(json: &str) -> Option<Pod> {
    let object: Object<IgnoredAny, IgnoredAny> = serde_json::from_str(json).ok()?;
    let status = PodStatus { phase: "Running".into(), ..PodStatus::default() };
    Some(reduce(object.metadata, PodSpec::default(), &status))
}

fn reduce(metadata: Metadata, spec: PodSpec, status: &PodStatus) -> Pod {
    let seconds = |seconds: i64| Duration::from_secs(seconds.try_into().unwrap_or_default());
    let controller = metadata.owner_references.into_iter().find(|owner| owner.controller);
    let claim = |volume: &Volume| match &volume.persistent_volume_claim {
        Some(claim) => Some(claim.name.clone()),
        None => volume.ephemeral.map(|_| format!("{}-{}", metadata.name, volume.name)),
    };
    // A sidecar is listed with the init containers, of which those that did their job are no news.
    let failed_inits = status
        .init_container_statuses
        .iter()
        .filter_map(ContainerStatus::exit)
        .filter(|(_, exit)| exit.code != 0);
    let containers = || status.container_statuses.iter().chain(&status.init_container_statuses);
    let mark = status.conditions.get_true(CONDITION).filter(|condition| condition.reason == REASON);
    let (ready, scheduled) = (status.conditions.get_true("Ready"), status.conditions.get("PodScheduled"));
    let mut host_paths = spec.volumes.iter().flat_map(|volume| &volume.host_path);
    let lifecycles = spec.containers.iter().chain(&spec.init_containers).flat_map(|it| &it.lifecycle);
    let cordon = Taint::of_cordon();
    Pod {
        tolerations: Some(spec.tolerations)
            .filter(|all| all.iter().any(|it| it.matches(&cordon)))
            .unwrap_or_default(),
        pre_stop_sleep: lifecycles.filter_map(Lifecycle::pre_stop_sleep).max(),
        is_pinned: spec.affinity.is_pinned_to(&spec.node_name, &spec.node_selector),
        repels_widely: spec.affinity.repels_widely(&spec.topology_spread_constraints),
        node: spec.node_name,
        generate_name: metadata.generate_name,
        revision: metadata.resource_version,
        labels: metadata.labels,
        acts_as_daemon: metadata.annotations.get(DAEMON_ANNOTATION).is_some_and(|value| value == "true"),
        mirror: metadata.annotations.contains_key("kubernetes.io/config.mirror"),
        annotations: metadata
            .annotations
            .into_iter()
            .filter(|(key, _)| key.starts_with("last-call/") || keys::FOREIGN.contains(&key.as_str()))
            .collect(),
        controller: controller.map(Controller::from),
        images: spec.containers.into_iter().filter_map(|container| container.image).collect(),
        priority: spec.priority,
        grace: spec.termination_grace_period_seconds.map_or(Pod::DEFAULT_GRACE, seconds),
        phase: match status.phase.as_str() {
            "" | "Pending" => Phase::Pending,
            "Succeeded" => Phase::Succeeded,
            "Failed" => Phase::Failed,
            _ => Phase::Running,
        },
        last_exit: containers()
            .flat_map(|it| [&it.state, &it.last_state])
            .filter_map(|state| state.exit()?.at)
            .max(),
        exits: status
            .container_statuses
            .iter()
            .filter_map(ContainerStatus::exit)
            .chain(failed_inits)
            .collect(),
        ready: ready.is_some(),
        ready_since: status
            .conditions
            .get("Ready")
            .and_then(|ready| ready.last_transition_time.as_ref()?.parse().ok()),
        is_failing: containers().any(ContainerStatus::is_failing),
        is_unschedulable: scheduled.is_some_and(|it| it.status == "False" && it.reason == "Unschedulable"),
        was_shut_down: status.reason == "Terminated",
        grace_ends: metadata.deletion_timestamp.as_ref().and_then(|time| time.parse().ok()),
        terminating: metadata.deletion_timestamp.map(|_| seconds(metadata.deletion_grace_period_seconds)),
        is_disruption_target: status.conditions.get_true(CONDITION).is_some(),
        marked: mark.is_some(),
        marked_as_override: mark.is_some_and(|mark| mark.message.ends_with(OVERRIDE)),
        can_complete: matches!(spec.restart_policy.as_str(), "Never" | "OnFailure"),
        reads_deadline: spec.volumes.iter().any(|volume| volume.shows_annotation(keys::DEADLINE)),
        has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
        has_responders: !spec.eviction_responders.is_empty(),
        mounts_plugin_folder: host_paths.any(|host| is_plugin_folder(&host.path)),
        inline_disks: spec.volumes.iter().filter(|volume| volume.disk.is_some()).count(),
        volume_claims: spec.volumes.iter().filter_map(claim).collect(),
        id: PodId { namespace: metadata.namespace, name: metadata.name, uid: metadata.uid },
    }
}

/// Distributions move the kubelet's folder, but keep the names below it.
fn is_plugin_folder(path: &str) -> bool {
    let path = format!("{path}/");
    path.contains("/kubelet/plugins/") || path.contains("/plugins_registry/")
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

    #[test]
    fn a_deadline_is_read_through_a_downward_api_volume_or_a_projected_one() {
        let source =
            |path: &str| json!({"items": [{"resourceFieldRef": {}}, {"fieldRef": {"fieldPath": path}}]});
        let named = source("metadata.annotations['last-call/deadline']");
        let volumes = [
            json!({"name": "a", "downwardAPI": named}),
            json!({"name": "a", "projected": {"sources": [{"secret": {}}, {"downwardAPI": named}]}}),
            json!({"name": "a", "downwardAPI": source("metadata.namespace")}),
            json!({"name": "a", "projected": {"sources": null}}),
        ];
        let reads = |volume| {
            pod(&json!({"metadata": {}, "spec": {"volumes": [volume]}}).to_string()).unwrap().reads_deadline
        };
        assert_eq!(volumes.map(reads), [true, true, false, false]);
    }

    /// The testbed's API server predates the field and drops it.
    #[test]
    fn eviction_responders_are_read_from_the_spec() {
        let spec =
            json!({"containers": [], "evictionResponders": [{"name": "example.com/db", "priority": 10000}]});
        assert!(pod(&json!({"metadata": {}, "spec": spec}).to_string()).unwrap().has_responders);
        assert!(!pod(r#"{"metadata": {}}"#).unwrap().has_responders);
    }

    #[test]
    fn a_pod_with_an_unreadable_spec_is_known_by_its_metadata() {
        let json = json!({"metadata": {"name": "web", "uid": "1"}, "spec": {"priority": "high"}}).to_string();
        assert!(pod(&json).is_err());

        let salvaged = pod_by_metadata(&json).unwrap();

        assert_eq!(
            (salvaged.id.uid, salvaged.phase, salvaged.grace),
            ("1".into(), Phase::Running, Pod::DEFAULT_GRACE)
        );
    }
}
