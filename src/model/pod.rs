//! What a drain needs to know about pods.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BuiltIn, Controller, ObjectName, OwnerKind, Taint, Workload, keys};

/// An object's `metadata.uid`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uid(Arc<str>);

impl From<&str> for Uid {
    fn from(uid: &str) -> Self {
        Self(uid.into())
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Names one pod for all time: a successor with the same name has another UID.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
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
    pub node: String,
    pub revision: String,
    /// Its controller's name and a hyphen. It stays when the owner reference goes.
    pub generate_name: String,
    pub labels: BTreeMap<String, String>,
    /// Only those under `last-call/`, and [`keys::FOREIGN`].
    pub annotations: BTreeMap<String, String>,
    pub controller: Option<Controller>,
    pub images: Vec<String>,
    pub priority: i32,
    /// `terminationGracePeriodSeconds`.
    pub grace: Duration,
    /// The longest sleep that a container's `preStop` hook declares.
    pub pre_stop_sleep: Option<Duration>,
    pub phase: Phase,
    pub ready: bool,
    /// When its condition `Ready` last changed, by its kubelet's clock.
    pub ready_since: Option<Timestamp>,
    /// A container has restarted, or cannot be created, or its image cannot be pulled.
    pub is_failing: bool,
    /// The scheduler has found no node for it.
    pub is_unschedulable: bool,
    /// Its node selector or its affinity allows one host only.
    pub is_pinned: bool,
    /// It requires an anti-affinity or a spread that is wider than a host, such as one pod for each zone.
    pub repels_widely: bool,
    /// Empty unless one of them matches the cordon.
    pub tolerations: Vec<Toleration>,
    /// The kubelet has stopped it in a graceful shutdown, and leaves its object behind.
    pub was_shut_down: bool,
    /// Of its containers that have ended, by name.
    pub exits: BTreeMap<String, Exit>,
    /// When a container last ended, also one that has been restarted since. By its kubelet's clock.
    pub last_exit: Option<Timestamp>,
    /// The grace that it was deleted with, once it has been.
    pub terminating: Option<Duration>,
    /// When that grace is over.
    pub grace_ends: Option<Timestamp>,
    /// It has the condition `DisruptionTarget`, from whomever.
    pub is_disruption_target: bool,
    /// It carries last-call's `DisruptionTarget` condition.
    pub marked: bool,
    /// That condition says that its budget is being overridden, for an agent that restarts after the delete.
    pub marked_as_override: bool,
    pub mirror: bool,
    /// Its `restartPolicy` is not `Always`.
    pub can_complete: bool,
    /// A downward API volume shows it the annotation [`keys::DEADLINE`].
    pub reads_deadline: bool,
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    pub fn matches(&self, taint: &Taint) -> bool {
        let fits = |own: &str, theirs: &str| own.is_empty() || own == theirs;
        fits(&self.key, &taint.key)
            && fits(&self.effect, &taint.effect)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub code: i32,
    /// By its kubelet's clock.
    pub at: Option<Timestamp>,
    pub is_out_of_memory: bool,
}

impl Exit {
    /// Whether it was by SIGKILL, as at the end of a grace. The kernel sends the same signal for lack of memory.
    pub fn is_kill(self) -> bool {
        self.code == 128 + libc::SIGKILL && !self.is_out_of_memory
    }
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
    /// The API's default for `terminationGracePeriodSeconds`.
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);

    pub fn is_owned_by(&self, kind: BuiltIn) -> bool {
        self.controller.as_ref().is_some_and(|controller| controller.kind == OwnerKind::BuiltIn(kind))
    }

    /// Whether its controller is of this kind, or of an operator's kind with the same name.
    pub fn is_owned_by_one_like(&self, kind: BuiltIn) -> bool {
        self.controller.as_ref().is_some_and(|controller| controller.kind.name() == <&str>::from(kind))
    }

    /// The ReplicaSet that owns it, or that it was detached from, if that looks like a Deployment's.
    pub fn replica_set(&self) -> Option<ObjectName> {
        Some(self.beside(self.replica_set_name()?))
    }

    fn replica_set_name(&self) -> Option<&str> {
        match &self.controller {
            Some(owner) if self.is_owned_by(BuiltIn::ReplicaSet) => {
                self.template_hash().map(|_| &*owner.name)
            }
            Some(_) => None,
            None => self.saved_hash().and(self.generate_name.strip_suffix('-')),
        }
    }

    /// The name of the Deployment that made its ReplicaSet: `web` for `web-5d4f7c9b8`.
    pub fn deployment_name(&self) -> Option<&str> {
        self.replica_set_name()?.strip_suffix(self.template_hash()?)?.strip_suffix('-')
    }

    /// As far as the pod itself shows it. That of a CronJob's pod is its Job.
    pub fn workload(&self) -> Workload {
        let owner = self.controller.as_ref().map(|owner| (owner.kind.name(), owner.name.as_str()));
        let deployment = self.deployment_name().map(|name| ("Deployment", name));
        let (kind, name) = deployment.or(owner).unwrap_or(("Pod", &self.id.name));
        Workload { namespace: self.id.namespace.clone(), name: name.into(), kind: kind.into() }
    }

    /// Names an object in its namespace.
    pub fn beside(&self, name: &str) -> ObjectName {
        ObjectName { namespace: self.id.namespace.clone(), name: name.into() }
    }

    pub fn template_hash(&self) -> Option<&str> {
        self.label(keys::TEMPLATE_HASH).or(self.saved_hash())
    }

    /// The label that last-call has taken off it. It may be back on by now.
    pub fn saved_hash(&self) -> Option<&str> {
        let is_hash = |text: &&str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
        self.annotation(keys::DETACHED).filter(is_hash)
    }

    /// Whether that label is off, so that its ReplicaSet starts another pod.
    pub fn is_detached(&self) -> bool {
        self.saved_hash().is_some() && self.label(keys::TEMPLATE_HASH).is_none()
    }

    /// Its options for Argo CD, less the one that last-call has put in front of them.
    pub fn own_sync_options(&self) -> Option<&str> {
        let shown = self.annotation(keys::SYNC_OPTIONS).filter(|options| !options.is_empty())?;
        match self.saved_hash().and(shown.strip_prefix(keys::NO_PRUNE)) {
            Some("") => None,
            rest => rest.and_then(|rest| rest.strip_prefix(',')).or(Some(shown)),
        }
    }

    /// Whether no controller would replace it.
    pub fn is_bare(&self) -> bool {
        self.controller.is_none() && self.saved_hash().is_none()
    }

    pub fn shares_owner_with(&self, other: &Self) -> bool {
        if self.saved_hash().is_some() {
            self.replica_set() == other.replica_set()
        } else {
            self.controller.is_some() && self.controller == other.controller
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn has_persistent_volume(&self) -> bool {
        !self.volume_claims.is_empty() || self.inline_disks > 0
    }

    /// Whether it has neither stopped nor been told to.
    pub fn is_active(&self) -> bool {
        self.terminating.is_none() && !self.has_stopped()
    }

    /// The kubelet refreshes no volume of a terminating pod, and takes no annotation of a static pod from the API.
    pub fn can_be_told_its_deadline(&self) -> bool {
        self.reads_deadline && self.is_active() && !self.mirror
    }

    pub fn is_serving(&self) -> bool {
        self.ready && self.is_active()
    }

    /// Whether it serves, and no drain has begun to move it.
    pub fn stays(&self) -> bool {
        self.is_serving() && !self.is_detached() && !self.is_disruption_target
    }

    pub fn is_daemon(&self) -> bool {
        self.acts_as_daemon || self.is_owned_by_one_like(BuiltIn::DaemonSet)
    }

    /// Whether its controller is of a kind that Kubernetes itself does not have.
    pub fn is_run_by_an_operator(&self) -> bool {
        self.controller.as_ref().is_some_and(|controller| matches!(controller.kind, OwnerKind::Custom(_)))
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// The kubelet is done with it and has deleted it for good, but finalizers keep the object.
    pub fn is_held_only_by_finalizers(&self) -> bool {
        self.has_stopped() && self.terminating.is_some_and(|grace| grace.is_zero())
    }
}
