//! The types that several parts share. Nothing here decides or does anything.

mod audit;
mod budget;
mod finding;
mod hold;
mod hook;
mod interruption;
pub mod keys;
mod kubelet;
mod node;
mod notice;
mod owner;
mod plan;
mod pod;
mod protection;
mod record;
mod report;
mod simulation;
mod status;
mod workload;

pub use self::audit::{Audit, AuditedWorkload, Harm, HarmKind, Job, Replaced};
pub use self::budget::{Budget, Budgets, PackedBudget};
pub use self::finding::{Finding, Verdict};
pub use self::hold::{Clearance, Held, LifecycleTimeouts};
pub use self::hook::{HookCall, HookId, HookPoint};
pub use self::interruption::{Happened, Interruption};
pub use self::kubelet::KubeletGrace;
pub use self::node::{Condition, Conditions, Node, NodeTaint};
pub use self::notice::{
    AUTO_SCALING, Action, Due, Ending, Kind, Listing, NODE_SOURCE, Notice, NoticeId, Observation, Reading,
    Response, SIGPWR, SourceError, SourceState,
};
pub use self::owner::{BuiltIn, Controller, OwnerKind};
pub use self::plan::{
    DrainMode, DrainSpec, Grace, Method, Objection, Outcome, PerTier, Plan, RemovalPlan, ReplacementPlan,
    Schedule, Skip, Skipped, Step, Tier, Wish,
};
pub use self::pod::{Exit, Phase, Pod, PodId, Toleration, Uid};
pub use self::protection::{Ability, Exposure, FlagValues, Profile, Protection, Unarmed};
pub use self::record::{
    ActiveNotice, AgentState, Drain, DrainState, Entry, Lease, NodeMark, Record, Served, Taint,
};
pub use self::report::{DrainReport, DryRun, Origin, PodOutcome, PodReport};
pub use self::simulation::Simulation;
pub use self::status::{DrainSummary, NodeSummary, NoticeSummary};
pub use self::workload::{
    Deployment, ObjectName, Owners, Replica, ReplicaSelector, ReplicaSet, RollingUpdate, Service, Services,
    Workload,
};
