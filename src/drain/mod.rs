//! Carries a plan out against the clock: a pure `machine` decides, and a thin `runner` does.

mod attempt;
mod by_hand;
mod hooks;
mod machine;
mod rehearsal;
mod rollback;
mod runner;
mod upkeep;
mod volumes;

use std::sync::Arc;

pub use self::by_hand::{Cut, EndedByHand};
pub use self::hooks::{Hook, Hooks};
pub use self::machine::{HookCall, Status, Terms};
pub use self::rehearsal::Survey;
pub use self::rollback::{SETTLE_DELAY, Whose, restore, retry_refusals, rollback};
pub use self::runner::Runner;
pub use self::upkeep::Occasion;
use crate::cluster::Cluster;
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
