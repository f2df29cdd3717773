//! Carries a plan out against the clock.
//!
//! ```text
//! machine ──goals──▶ queue ──requests──▶ driver ──▶ cluster
//! (pure)  ◀─feedback─ (pure) ◀──replies──
//! ```
//!
//! The `runner` joins the three, and keeps the watches that the machine needs. `undo` and `upkeep` set goals too.

mod announcement;
mod by_hand;
mod driver;
mod lookups;
mod machine;
mod queue;
mod rehearsal;
mod runner;
mod undo;
mod upkeep;
mod volumes;

use std::sync::Arc;

pub use self::by_hand::{Cut, EndedByHand};
pub use self::machine::Terms;
pub use self::rehearsal::{Survey, with_budgets};
pub use self::runner::Runner;
pub use self::undo::restore;
pub use self::upkeep::{Occasion, OtherDrains};
use crate::cluster::Cluster;
use crate::hook::Hooks;
use crate::node::NodeReconciler;
use crate::plan::Rules;
use crate::progress::Reporter;

/// What every drain of one process shares. [`Drainer::start`] begins one.
#[derive(Clone)]
pub struct Drainer {
    pub cluster: Cluster,
    pub node: NodeReconciler,
    pub rules: Arc<Rules>,
    pub hooks: Hooks,
    pub reporter: Reporter,
}
