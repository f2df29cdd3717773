//! The result of a drain: what `-o json` prints, and every summary is made from.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{DrainSpec, Grace, Method, Outcome, Pod, PodId, Skip, Skipped, Step, Tier, Workload};
use crate::clock::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DryRun {
    /// Send no write.
    Client,
    /// Let the API server check each write, and store nothing.
    Server,
}

/// Which machine an account is about, for a reader who has several clusters, and perhaps no Node left to ask.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub node: String,
    pub cluster: Option<String>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainReport {
    #[serde(flatten)]
    pub origin: Origin,
    pub cause: String,
    pub simulated: bool,
    pub started_at: Moment,
    pub deadline: Option<Moment>,
    pub ended_at: Moment,
    pub outcome: Outcome,
    /// Why the drain could not even list the pods.
    pub error: Option<String>,
    pub dry_run: Option<DryRun>,
    /// `None` if the drain did not get as far, or was not allowed to look.
    pub volumes_released: Option<bool>,
    /// The workloads whose Service it left with no Ready pod, however briefly.
    pub outages: Vec<Workload>,
    /// Why there may be more.
    pub outages_error: Option<String>,
    pub pods: Vec<PodReport>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodReport {
    #[serde(flatten)]
    pub id: PodId,
    #[serde(serialize_with = "kind_and_name")]
    pub workload: Workload,
    pub tier: Option<Tier>,
    pub method: Option<Method>,
    pub grace_seconds: Option<Grace>,
    pub grace_asked_seconds: Option<Grace>,
    pub outcome: PodOutcome,
    pub reason: Option<String>,
    /// What kept it from being replaced first.
    pub not_replaced: Option<String>,
    pub budget_overridden: bool,
    pub killed: bool,
    /// By container, as far as the kubelet has reported them since the delete.
    pub exit_codes: BTreeMap<String, i32>,
    /// In a dry run, when it is deleted if a gentler way has not removed it by then.
    pub waits_until: Option<Moment>,
    pub deleted_at: Option<Moment>,
    pub stopped_at: Option<Moment>,
    pub gone_at: Option<Moment>,
}

fn kind_and_name<S: Serializer>(workload: &Workload, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map([("kind", &workload.kind), ("name", &workload.name)])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum PodOutcome {
    Gone,
    /// Deleted, but the kubelet has not reported it gone. Its containers may well have exited.
    NotConfirmedGone,
    NotRemoved,
    Skipped,
    /// A rehearsal would remove it.
    Planned,
}

impl DrainReport {
    /// With no pods filled in.
    pub fn new(origin: Origin, spec: &DrainSpec, outcome: Outcome, ended_at: Moment) -> Self {
        Self {
            origin,
            cause: spec.cause.clone(),
            simulated: spec.is_simulated,
            started_at: spec.start,
            deadline: spec.deadline,
            ended_at,
            outcome,
            error: None,
            dry_run: None,
            volumes_released: None,
            outages: Vec::new(),
            outages_error: None,
            pods: Vec::new(),
        }
    }

    pub fn stragglers(&self) -> impl Iterator<Item = &PodReport> {
        self.pods
            .iter()
            .filter(|pod| matches!(pod.outcome, PodOutcome::NotConfirmedGone | PodOutcome::NotRemoved))
    }

    /// Whether there was an outage, a pod was killed, or a budget overridden.
    pub fn did_harm(&self) -> bool {
        !self.outages.is_empty() || self.pods.iter().any(|pod| pod.killed || pod.budget_overridden)
    }

    pub fn count(&self, outcome: PodOutcome) -> usize {
        self.pods.iter().filter(|pod| pod.outcome == outcome).count()
    }
}

impl PodReport {
    pub fn new(id: PodId, workload: Workload, outcome: PodOutcome) -> Self {
        Self {
            id,
            workload,
            tier: None,
            method: None,
            grace_seconds: None,
            grace_asked_seconds: None,
            outcome,
            reason: None,
            not_replaced: None,
            budget_overridden: false,
            killed: false,
            exit_codes: BTreeMap::new(),
            waits_until: None,
            deleted_at: None,
            stopped_at: None,
            gone_at: None,
        }
    }

    pub fn planned(Step { pod, workload, removal_plan, .. }: &Step, outcome: PodOutcome) -> Self {
        Self {
            tier: Some(removal_plan.tier),
            grace_asked_seconds: Some(Grace::within(removal_plan.grace_asked)),
            ..Self::new(pod.clone(), workload.clone(), outcome)
        }
    }

    pub fn skipped(Skipped { pod, workload, skip }: Skipped) -> Self {
        let method = (skip == Skip::LeftToFinish).then_some(Method::Finish);
        Self { reason: Some(skip.to_string()), method, ..Self::new(pod, workload, PodOutcome::Skipped) }
    }

    /// Takes in how the pod's containers have ended since its delete. `before` is its `last_exit` from ahead of that.
    pub fn note_exits(&mut self, pod: &Pod, before: Option<Timestamp>) {
        let exits = pod.exits.iter().filter(|(_, exit)| exit.at.is_none() || exit.at > before);
        self.killed = exits.clone().any(|(_, exit)| exit.is_kill());
        self.exit_codes = exits.map(|(container, exit)| (container.clone(), exit.code)).collect();
    }

    /// By tier, and then the skipped ones.
    pub fn order(&self, other: &Self) -> Ordering {
        (self.tier.is_none(), self.tier, &self.id).cmp(&(other.tier.is_none(), other.tier, &other.id))
    }

    /// Whether last-call gave it less grace than it asks for.
    pub fn is_shortened(&self) -> bool {
        self.method != Some(Method::Wait)
            && self.grace_seconds.is_some()
            && self.grace_seconds < self.grace_asked_seconds
    }
}
