//! What the agent says to whatever keeps the machine waiting.

use std::time::Duration;

use super::{ActiveNotice, Outcome};

/// A notice in force, and whether the machine may go as far as that notice is concerned.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub notice: ActiveNotice,
    pub clearance: Clearance,
    /// The cloud can be told that it need not wait, and the operator wants that.
    pub is_releasable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    /// A drain is under way, or the notice is waiting for its lead.
    Wait,
    /// The notice calls for no drain, and none is under way.
    NoDrain,
    /// Its drain has ended, with the hooks that follow it.
    Ended(Outcome),
}

/// How long an AWS lifecycle hook keeps an instance waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LifecycleTimeouts {
    /// After its start, or its last heartbeat.
    pub heartbeat: Duration,
    /// In all, whatever heartbeats are sent.
    pub global: Duration,
}
