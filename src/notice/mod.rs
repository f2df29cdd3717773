//! Where notices come from. Each source yields its present notices, or says that it does not know.

mod clouds;
pub mod node;
pub mod shutdown;
pub mod signal;
pub mod simulation;

pub use self::clouds::{Cloud, CloudSettings, Provider, ProviderChoice, Session};
use crate::clock::Moment;
use crate::model::{Listing, Observation, Reading, SIGPWR, Simulation, SourceError};

/// The sources that every agent reads, in any cloud or none, and with or without D-Bus.
pub const HOST_SOURCES: [&str; 4] = [shutdown::SYSTEMD, SIGPWR, signal::SOURCE, Simulation::SOURCE];

/// Carries readings from every source to the agent.
pub type Readings = tokio::sync::mpsc::Sender<Observation>;

impl Observation {
    fn now(source: &'static str, answer: Result<Listing, SourceError>) -> Self {
        Self { source, reading: answer.map_or_else(Reading::Unknown, Reading::Known), at: Moment::now() }
    }
}
