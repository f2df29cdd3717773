//! The fields of a Node that last-call reads or writes. The rest is never decoded, so it cannot fail to be.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Taint;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Node {
    pub metadata: NodeMetadata,
    #[serde(default)]
    pub spec: NodeSpec,
    #[serde(default)]
    pub status: NodeStatus,
}

impl Node {
    /// Whether the kubelet's graceful shutdown has begun. Only this message shows it.
    pub fn is_shutting_down(&self) -> bool {
        let ready = self.status.conditions.get("Ready");
        ready.is_some_and(|ready| ready.status == "False" && ready.message.contains("node is shutting down"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeMetadata {
    pub name: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<NodeTaint>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

/// A patch replaces the whole list of taints, so other people's must be written back as they were.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaint {
    #[serde(flatten)]
    pub taint: Taint,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Conditions,
    pub volumes_in_use: Vec<String>,
}

/// The conditions in any object's status.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Conditions(Vec<Condition>);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_heartbeat_time: Option<String>,
    pub last_transition_time: Option<String>,
}

impl Condition {
    /// Anyone may set a Node's conditions. A message that begins with this tells last-call's own from the others.
    pub const SIGNATURE: &str = "last-call: ";

    pub fn is_ours(&self) -> bool {
        self.message.starts_with(Self::SIGNATURE)
    }
}

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn get_true(&self, kind: &str) -> Option<&Condition> {
        self.get(kind).filter(|condition| condition.status == "True")
    }
}
