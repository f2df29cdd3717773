//! What `last-call audit` finds.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Uid, Workload};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub deadline_seconds: u64,
    /// How many nodes, and how many pods on them, were looked at.
    pub nodes: usize,
    pub pods: usize,
    /// Only those with a finding, the worst first.
    pub workloads: Vec<AuditedWorkload>,
}

#[derive(Debug, Serialize)]
pub struct AuditedWorkload {
    #[serde(flatten)]
    pub workload: Workload,
    /// The worst first, and one of each kind.
    pub findings: Vec<Harm>,
}

#[derive(Debug, Serialize)]
pub struct Harm {
    pub kind: HarmKind,
    /// Of the worst case.
    pub detail: String,
    pub remedy: String,
    /// Those on which a notice would cause it.
    pub nodes: BTreeSet<String>,
    /// Orders the harms of one kind: more is worse.
    #[serde(skip)]
    pub weight: usize,
}

/// From the worst down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum HarmKind {
    Outage,
    PodLost,
    BudgetOverridden,
    JobCharged,
    BudgetAtRisk,
    GraceCut,
    SettingIgnored,
}

pub struct Job {
    pub uid: Uid,
    /// The name of the one that made it.
    pub cron_job_name: Option<String>,
    /// Its `podFailurePolicy` does not count a pod with `DisruptionTarget` as a failure.
    pub ignores_disruptions: bool,
}
