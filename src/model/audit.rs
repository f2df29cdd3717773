//! What `last-call audit` finds.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Controller, Uid, Workload};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    /// The shortest, if the nodes' differ.
    pub deadline_seconds: u64,
    #[serde(skip)]
    pub longest_deadline_seconds: u64,
    /// The label whose nodes were taken away together.
    pub by: Option<String>,
    /// How many nodes, and how many pods on them, were looked at.
    pub nodes: usize,
    pub pods: usize,
    /// Only those with a finding, the worst first.
    pub workloads: Vec<AuditedWorkload>,
    pub replaced: Vec<Replaced>,
    #[serde(skip)]
    pub are_all_armed: bool,
    /// What was assumed of the agents, or is amiss with them.
    pub remarks: Vec<String>,
}

/// A workload that has no outage only because it is replaced first.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replaced {
    #[serde(flatten)]
    pub workload: Workload,
    /// Counted from the notice.
    pub ready_within_seconds: u64,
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
    WorkLost,
    BudgetOverridden,
    JobCharged,
    IgnoresCordon,
    BudgetAtRisk,
    GraceCut,
    SettingIgnored,
}

pub struct Job {
    pub uid: Uid,
    /// A CronJob, or an operator's object.
    pub owner: Option<Controller>,
    /// A `podFailurePolicy` needs `restartPolicy: Never`.
    pub never_restarts: bool,
    /// Its `podFailurePolicy` does not count a pod with `DisruptionTarget` as a failure.
    pub ignores_disruptions: bool,
}
