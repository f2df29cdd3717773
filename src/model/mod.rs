//! The types that several parts share. Nothing here decides or does anything.

mod account;
mod finding;
mod notice;
mod plan;
mod pod;
mod record;

pub use self::account::{Account, DryRun, Fate, PodAccount};
pub use self::finding::{Finding, Verdict};
pub use self::notice::{
    Action, Due, Ending, Kind, Listing, Notice, NoticeId, Observation, Reading, Response, SourceError,
    SourceState,
};
pub use self::plan::{
    Grace, Method, Objection, Order, Outcome, PerTier, Plan, Route, Schedule, Skip, Step, Tier,
};
pub use self::pod::{Budget, Controller, Phase, Pod, PodId};
pub use self::record::{Drain, Entry, Mark, Memory, Record, Served, Taint, Tracked};
