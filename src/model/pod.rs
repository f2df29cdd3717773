//! What a drain needs to know about pods and their budgets.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// Names one pod for all time: a successor with the same name has another UID.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Pod {
    pub id: PodId,
    pub revision: String,
    pub labels: BTreeMap<String, String>,
    /// Those under `last-call/` only.
    pub annotations: BTreeMap<String, String>,
    pub controller: Option<Controller>,
    pub images: Vec<String>,
    pub priority: i32,
    /// `terminationGracePeriodSeconds`.
    pub grace: Duration,
    pub phase: Phase,
    pub ready: bool,
    /// Of its containers that have ended, by name.
    pub exit_codes: BTreeMap<String, i32>,
    /// The grace that it was deleted with, once it has been.
    pub terminating: Option<Duration>,
    /// It has the condition `DisruptionTarget`, from whomever.
    pub is_disruption_target: bool,
    /// It carries last-call's `DisruptionTarget` condition.
    pub marked: bool,
    pub mirror: bool,
    pub has_empty_dir: bool,
    pub has_responders: bool,
    pub mounts_plugin_folder: bool,
    /// The names of its persistent volume claims.
    pub volume_claims: Vec<String>,
    /// How many of its volumes are disks that are attached to the node, and have no claim.
    pub inline_disks: usize,
    /// The cluster autoscaler's annotation says that it is as good as a DaemonSet's.
    pub acts_as_daemon: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controller {
    pub kind: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    Pending,
    #[default]
    Running,
    Succeeded,
    Failed,
}

impl Pod {
    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.controller.as_ref().is_some_and(|controller| controller.kind == kind)
    }

    /// Whether a container has ended by SIGKILL.
    pub fn was_killed(&self) -> bool {
        self.exit_codes.values().any(|code| *code == 128 + libc::SIGKILL)
    }

    pub fn is_daemon(&self) -> bool {
        self.acts_as_daemon || self.is_owned_by("DaemonSet")
    }

    /// Whether its controller is of a kind that Kubernetes itself does not have.
    pub fn is_run_by_an_operator(&self) -> bool {
        const BUILT_IN: [&str; 6] =
            ["ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController", "Node"];
        self.controller.as_ref().is_some_and(|controller| !BUILT_IN.contains(&controller.kind.as_str()))
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// The kubelet is done with it and has deleted it for good, but finalizers keep the object.
    pub fn is_held_only_by_finalizers(&self) -> bool {
        self.has_stopped() && self.terminating.is_some_and(|grace| grace.is_zero())
    }
}
