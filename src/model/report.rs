//! The result of a drain: what `-o json` prints, and every summary is made from.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{DrainSpec, Grace, Method, Outcome, PodId, Skip, Tier};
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
    pub pods: Vec<PodReport>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodReport {
    #[serde(flatten)]
    pub id: PodId,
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
            pods: Vec::new(),
        }
    }

    pub fn stragglers(&self) -> impl Iterator<Item = &PodReport> {
        self.pods
            .iter()
            .filter(|pod| matches!(pod.outcome, PodOutcome::NotConfirmedGone | PodOutcome::NotRemoved))
    }

    /// Whether a pod was killed, or a budget overridden.
    pub fn did_harm(&self) -> bool {
        self.pods.iter().any(|pod| pod.killed || pod.budget_overridden)
    }

    pub fn count(&self, outcome: PodOutcome) -> usize {
        self.pods.iter().filter(|pod| pod.outcome == outcome).count()
    }
}

impl PodReport {
    pub fn new(id: PodId, outcome: PodOutcome) -> Self {
        Self {
            id,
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

    pub fn skipped(id: PodId, skip: Skip) -> Self {
        let method = (skip == Skip::LeftToFinish).then_some(Method::Finish);
        Self { reason: Some(skip.to_string()), method, ..Self::new(id, PodOutcome::Skipped) }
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
