//! Notices that reach the agent as a signal. Nothing withdraws them.

use crate::clock::Moment;
use crate::model::{Due, Kind, Listing, Notice, Observation};

pub(super) const SOURCE: &str = "sigusr1";

/// Each SIGUSR1 is a notice of its own, and takes the place of the one before.
pub fn user(boot_id: &str) -> Observation {
    let id = format!("signal/{boot_id}/{}", Moment::now().wall().as_millisecond());
    Observation::now(SOURCE, Ok(Listing::of([Notice::new(id, Kind::Signal, Due::Unnamed, "SIGUSR1")])))
}
