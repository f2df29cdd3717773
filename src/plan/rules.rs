//! Which tier a pod belongs to, or why it is left alone.

use std::time::Duration;

use kube::core::{Selector, SelectorExt};
use strum::VariantArray;

use crate::format::parse_duration;
use crate::model::{DrainSpec, Objection, Pod, Skip, Tier};

/// The priority of `system-cluster-critical`.
const CLUSTER_CRITICAL: i32 = 2_000_000_000;
/// The priority of `system-node-critical`.
const NODE_CRITICAL: i32 = 2_000_001_000;
/// Node infrastructure that neither its owner nor its priority shows as such: a label, its value, and the tier.
const WELL_KNOWN: [(&str, &str, Tier); 1] = [
    // It runs the engines of the node's Longhorn volumes.
    ("longhorn.io/component", "instance-manager", Tier::Node),
];
const TIER_ANNOTATION: &str = "last-call/tier";
const MIN_GRACE_ANNOTATION: &str = "last-call/min-grace";
const REMOVAL_ANNOTATION: &str = "last-call/removal";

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
    /// For as long as the pod's whole grace still fits.
    #[default]
    Auto,
    /// Not at all.
    Delete,
    /// To the end.
    Evict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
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
    pub excluded_pods: Vec<PodName>,
    pub excluded_labels: Option<Selector>,
    /// Pods that do not match are excluded.
    pub pod_selector: Option<Selector>,
    pub agent: Option<PodName>,
    pub removal: Removal,
    /// Takes the place of every pod's own grace.
    pub grace: Option<Duration>,
    /// For pods that name none. `None` is half of each pod's time.
    pub min_grace: Option<Duration>,
    pub deregistration_delay: Duration,
    /// Those that the operator has not waived.
    pub objections: Vec<Objection>,
}

impl Rules {
    pub fn place(&self, pod: &Pod, spec: &DrainSpec) -> Result<Tier, Skip> {
        let daemon = pod.is_daemon();
        let keep_daemons =
            self.daemonsets.map_or(spec.deadline.is_none(), |chosen| chosen == DaemonSets::Keep);
        let is_named = |name: &PodName| name.namespace == pod.id.namespace && name.name == pod.id.name;
        let excluded = self.excluded_pods.iter().any(is_named)
            || self.excluded_labels.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            || self.pod_selector.as_ref().is_some_and(|selector| !selector.matches(&pod.labels));
        let is_agent = self.agent.as_ref().is_some_and(is_named)
            || (daemon && pod.labels.get("app.kubernetes.io/name").is_some_and(|name| name == "last-call"));
        // A stopped pod that is still terminating is waited for: a StatefulSet does the same.
        let finished = pod.has_stopped() && (pod.terminating.is_none() || pod.is_held_only_by_finalizers());

        let skips = [
            (pod.mirror, Skip::Mirror),
            (finished, Skip::Finished),
            (is_agent, Skip::Agent),
            (excluded, Skip::Excluded),
            (daemon && keep_daemons, Skip::DaemonSet),
            (spec.may_be_reboot && pod.controller.is_none() && pod.terminating.is_none(), Skip::NoController),
        ];
        if let Some((_, skip)) = skips.into_iter().find(|(applies, _)| *applies) {
            return Err(skip);
        }
        Ok(match self.chosen_tier(pod) {
            Some(tier) => tier,
            None if daemon && (pod.priority >= NODE_CRITICAL || pod.mounts_plugin_folder) => Tier::Node,
            None if daemon || pod.priority >= CLUSTER_CRITICAL => Tier::System,
            None if self.system_namespaces.contains(&pod.id.namespace) => Tier::System,
            None => Tier::Regular,
        })
    }

    /// The pod's own annotation beats `--tier`, which beats the table.
    fn chosen_tier(&self, pod: &Pod) -> Option<Tier> {
        let by_annotation = pod.annotations.get(TIER_ANNOTATION).and_then(|name| tier_named(name));
        let by_flag =
            || self.tiers.iter().find(|(_, selector)| selector.matches(&pod.labels)).map(|(tier, _)| *tier);
        let has_label = |key: &str, value: &str| pod.labels.get(key).is_some_and(|found| found == value);
        let by_table =
            || WELL_KNOWN.iter().find(|(key, value, _)| has_label(key, value)).map(|(.., tier)| *tier);
        by_annotation.or_else(by_flag).or_else(by_table)
    }

    pub fn objections_to(&self, pod: &Pod, spec: &DrainSpec) -> impl Iterator<Item = Objection> {
        self.objections.iter().copied().filter(move |&objection| match (objection, self.place(pod, spec)) {
            _ if pod.has_stopped() => false,
            (Objection::NoController, Ok(_)) => pod.controller.is_none(),
            (Objection::EmptyDir, Ok(_)) => pod.has_empty_dir,
            (objection, placed) => objection == Objection::DaemonSet && placed == Err(Skip::DaemonSet),
        })
    }

    pub fn min_grace_of(&self, pod: &Pod) -> Option<Duration> {
        pod.annotations
            .get(MIN_GRACE_ANNOTATION)
            .and_then(|text| parse_duration(text).ok())
            .or(self.min_grace)
    }

    /// The grace that the pod gets if there is time.
    pub fn grace_asked(&self, pod: &Pod) -> Duration {
        self.grace.unwrap_or(pod.grace)
    }
}

/// Whether the pod's own operator wants a say in its removal.
pub fn wants_request(pod: &Pod) -> bool {
    pod.has_responders || pod.annotations.get(REMOVAL_ANNOTATION).is_some_and(|value| is_request(value))
}

/// A warning for each of the pod's `last-call/*` annotations that has no effect.
pub fn misspelt_annotations(pod: &Pod) -> impl Iterator<Item = String> {
    pod.annotations.iter().filter_map(|(key, value)| {
        let accepted = match key.as_str() {
            TIER_ANNOTATION if tier_named(value).is_some() => return None,
            REMOVAL_ANNOTATION if is_request(value) => return None,
            MIN_GRACE_ANNOTATION if parse_duration(value).is_ok() => return None,
            MIN_GRACE_ANNOTATION => "it takes a duration, such as 20s",
            TIER_ANNOTATION => "its values are regular, system and node",
            REMOVAL_ANNOTATION => "its only value is request",
            _ => "the annotations are last-call/tier, last-call/removal and last-call/min-grace",
        };
        Some(format!("pod {}: ignored the annotation {key}={value:?}; {accepted}", pod.id))
    })
}

fn tier_named(name: &str) -> Option<Tier> {
    Tier::VARIANTS.iter().copied().find(|tier| tier.to_string().eq_ignore_ascii_case(name.trim()))
}

fn is_request(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("request")
}
