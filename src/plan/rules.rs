//! Which tier a pod belongs to, or why it is left alone.

use std::time::Duration;

use kube::core::{Selector, SelectorExt};

use super::annotations;
use crate::clock::Moment;
use crate::model::{DrainSpec, Method, ObjectName, Objection, Pod, ReplacementPlan, Skip, Tier, Wish, keys};

/// The priority of `system-cluster-critical`.
const CLUSTER_CRITICAL: i32 = 2_000_000_000;
/// The priority of `system-node-critical`.
const NODE_CRITICAL: i32 = 2_000_001_000;
/// The pods of the `node` tier that neither their owner nor their priority shows as such: a label, and its value
/// if that matters.
const WELL_KNOWN: [(&str, Option<&str>); 4] = [
    // It runs the engines of the node's Longhorn volumes.
    ("longhorn.io/component", Some("instance-manager")),
    // It serves the replicas of OpenEBS's Mayastor volumes, and has no priority class by default.
    ("app", Some("io-engine")),
    // Mountpoint for Amazon S3 and JuiceFS run each FUSE mount in a pod of its own.
    ("s3.csi.aws.com/mountpoint-version", None),
    ("app.kubernetes.io/name", Some("juicefs-mount")),
];

pub const NO_DEPLOYMENT: &str = "no Deployment owns it";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum DaemonSets {
    Last,
    Keep,
}

/// How far budgets are honoured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Removal {
    /// Until the pod's wait is over.
    #[default]
    Auto,
    /// Not at all.
    Delete,
    /// To the end.
    Evict,
}

/// The operator's settings for a drain.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// `None` works it out from the window.
    pub reserve: Option<Duration>,
    pub system_namespaces: Vec<String>,
    /// The first that matches a pod places it.
    pub tiers: Vec<(Tier, Selector)>,
    /// `None` takes them only if there is a deadline.
    pub daemonsets: Option<DaemonSets>,
    pub excluded_pods: Vec<ObjectName>,
    pub excluded_labels: Option<Selector>,
    /// Pods that do not match are excluded.
    pub pod_selector: Option<Selector>,
    pub agent: Option<ObjectName>,
    pub removal: Removal,
    /// Whether any pod is replaced first.
    pub replace: bool,
    /// Pods that match are replaced first, also if no client would notice.
    pub replace_selector: Option<Selector>,
    /// Takes the place of every pod's own grace.
    pub grace: Option<Duration>,
    /// For pods that name none. `None` is half of each pod's time.
    pub min_grace: Option<Duration>,
    pub deregistration_delay: Duration,
    /// How long after the end of its grace a pod is still waited for. `None` is for ever.
    pub terminating_timeout: Option<Duration>,
    /// Those that the operator has not waived.
    pub objections: Vec<Objection>,
}

impl Rules {
    pub fn place(&self, pod: &Pod, spec: &DrainSpec) -> Result<Tier, Skip> {
        let daemon = pod.is_daemon();
        let keep_daemons =
            self.daemonsets.map_or(spec.deadline.is_none(), |chosen| chosen == DaemonSets::Keep);
        let is_named = |name: &ObjectName| name.namespace == pod.id.namespace && name.name == pod.id.name;
        let excluded = self.excluded_pods.iter().any(is_named)
            || self.excluded_labels.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            || self.pod_selector.as_ref().is_some_and(|selector| !selector.matches(&pod.labels))
            || (spec.deadline.is_some() && annotations::foreign_skip(pod).is_some());
        let is_agent = self.agent.as_ref().is_some_and(is_named)
            || (daemon && pod.label(keys::APP_NAME) == Some(keys::AGENT));
        // A stopped pod that is still terminating is waited for: a StatefulSet does the same.
        let is_leaving = pod.terminating.is_some() || (spec.kubelet_is_stopping && pod.was_shut_down);
        let finished = pod.has_stopped() && (!is_leaving || pod.is_held_only_by_finalizers());

        let skips = [
            (pod.mirror, Skip::Mirror),
            (finished, Skip::Finished),
            (self.gives_up_on(pod, spec).is_some_and(|at| at <= spec.start), Skip::StuckTerminating),
            (is_agent, Skip::Agent),
            (excluded, Skip::Excluded),
            (daemon && keep_daemons, Skip::DaemonSet),
            (spec.may_be_reboot && pod.is_bare() && pod.terminating.is_none(), Skip::NoController),
            (spec.kept.contains(&pod.id.uid) && pod.is_active(), Skip::NodeWebhook),
        ];
        if let Some((_, skip)) = skips.into_iter().find(|(applies, _)| *applies) {
            return Err(skip);
        }
        Ok(match self.chosen_tier(pod) {
            _ if spec.kubelet_is_stopping && pod.priority < CLUSTER_CRITICAL => Tier::Regular,
            Some(tier) => tier,
            None if daemon && (pod.priority >= NODE_CRITICAL || pod.mounts_plugin_folder) => Tier::Node,
            None if daemon || pod.priority >= CLUSTER_CRITICAL => Tier::System,
            None if self.system_namespaces.contains(&pod.id.namespace) => Tier::System,
            None => Tier::Regular,
        })
    }

    /// The pod's own annotation beats `--tier`, which beats the table.
    fn chosen_tier(&self, pod: &Pod) -> Option<Tier> {
        let by_flag =
            || self.tiers.iter().find(|(_, selector)| selector.matches(&pod.labels)).map(|(tier, _)| *tier);
        let has_label = |(key, value): (&str, Option<&str>)| {
            pod.label(key).is_some_and(|found| value.is_none_or(|value| value == found))
        };
        let by_table = || WELL_KNOWN.into_iter().any(has_label).then_some(Tier::Node);
        annotations::tier(pod).or_else(by_flag).or_else(by_table)
    }

    pub fn objections_to(&self, pod: &Pod, spec: &DrainSpec) -> impl Iterator<Item = Objection> {
        self.objections.iter().copied().filter(move |&objection| match (objection, self.place(pod, spec)) {
            _ if pod.has_stopped() => false,
            (Objection::NoController, Ok(_)) => pod.is_bare(),
            (Objection::EmptyDir, Ok(_)) => pod.has_empty_dir,
            (objection, placed) => objection == Objection::DaemonSet && placed == Err(Skip::DaemonSet),
        })
    }

    /// When a terminating pod is no longer waited for.
    pub fn gives_up_on(&self, pod: &Pod, spec: &DrainSpec) -> Option<Moment> {
        Some(spec.start.at(pod.grace_ends?) + self.terminating_timeout?)
    }

    pub fn min_grace_of(&self, pod: &Pod) -> Option<Duration> {
        annotations::min_grace(pod).or(self.min_grace)
    }

    /// The grace that the pod gets if there is time.
    pub fn grace_asked(&self, pod: &Pod) -> Duration {
        self.grace.unwrap_or(pod.grace)
    }

    /// Whether the pod has been named to be replaced first. Its own annotations beat the selector.
    fn asks_for_replacement(&self, pod: &Pod) -> bool {
        let by_method = || annotations::method(pod).map(|method| method == Method::Replace);
        let by_selector = || self.replace_selector.as_ref().is_some_and(|it| it.matches(&pod.labels));
        self.replace && annotations::replace(pod).or_else(by_method).unwrap_or_else(by_selector)
    }

    /// `None` if its replicas have no bearing on this drain.
    pub(super) fn wish(&self, pod: &Pod, spec: &DrainSpec) -> Option<Wish> {
        let is_declined = !self.replace || annotations::replace(pod) == Some(false);
        match spec.deadline {
            _ if self.asks_for_replacement(pod) => Some(Wish::Asked),
            Some(_) if is_declined => Some(Wish::Declined),
            Some(_) => Some(Wish::Unsaid),
            // Another drain has begun to replace it.
            None => (pod.is_detached() && !is_declined).then_some(Wish::Asked),
        }
    }

    /// A warning for each thing that is asked for the pod, and cannot be had.
    pub fn warnings(&self, pod: &Pod) -> impl Iterator<Item = String> {
        let is_asked = self.asks_for_replacement(pod) && pod.is_active();
        let obstacle = is_asked.then(|| replacement(pod, Wish::Asked).err()).flatten();
        let obstacle = obstacle.map(|why| format!("it cannot be replaced first, as {why}"));
        annotations::mistakes(pod).chain(obstacle).map(|warning| format!("pod {}: {warning}", pod.id))
    }
}

/// An error if the pod itself shows that no replacement can start while it runs.
pub(super) fn replacement(pod: &Pod, wish: Wish) -> Result<ReplacementPlan, &'static str> {
    let (replica_set, template_hash) = pod.replica_set().zip(pod.template_hash()).ok_or(NO_DEPLOYMENT)?;
    if pod.has_persistent_volume() {
        Err("its replacement would wait for its volume")
    } else if pod.is_pinned {
        Err("it can run on this node only")
    } else {
        let sync_options = pod.own_sync_options().map(String::from);
        Ok(ReplacementPlan { replica_set, template_hash: template_hash.into(), sync_options, wish })
    }
}
