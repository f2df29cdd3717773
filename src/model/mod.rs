//! The types that several parts share. Nothing here decides or does anything.

mod finding;
mod notice;
mod plan;
mod pod;
mod record;
mod report;

pub use self::finding::{Finding, Verdict};
pub use self::notice::{
    Action, Due, Ending, Kind, Listing, Notice, NoticeId, Observation, Reading, Response, SourceError,
    SourceState,
};
pub use self::plan::{
    DrainSpec, Grace, Method, Objection, Outcome, PerTier, Plan, RemovalPlan, Schedule, Skip, Step, Tier,
};
pub use self::pod::{Budget, Controller, Phase, Pod, PodId};
pub use self::record::{ActiveNotice, AgentState, Drain, Entry, Mark, Record, Served, Taint};
pub use self::report::{DrainReport, DryRun, PodOutcome, PodReport};
