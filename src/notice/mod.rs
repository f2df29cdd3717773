//! Where notices come from. Each source yields its present notices, or says that it does not know.

mod clouds;
pub mod node;
pub mod shutdown;
pub mod signal;
pub mod simulation;

use strum::VariantArray;

pub use self::clouds::{Cloud, CloudSettings, Provider, ProviderChoice, Session};
use crate::clock::Moment;
use crate::model::{Kind, Listing, NODE_SOURCE, Observation, Reading, SIGPWR, Simulation, SourceError};

/// The sources that every agent reads, in any cloud or none, and with or without D-Bus.
pub const HOST_SOURCES: [&str; 4] = [shutdown::SYSTEMD, SIGPWR, signal::SOURCE, Simulation::SOURCE];

/// The kinds of notice that can come from each source outside the clouds.
pub fn host_kinds(rules: &[node::NodeRule]) -> [(&'static str, Vec<Kind>); 6] {
    [
        (shutdown::LOGIND, vec![Kind::Shutdown]),
        (shutdown::SYSTEMD, vec![Kind::Shutdown]),
        (SIGPWR, vec![Kind::Shutdown]),
        (signal::SOURCE, vec![Kind::Signal]),
        (Simulation::SOURCE, Kind::VARIANTS.into()),
        (NODE_SOURCE, rules.iter().map(|rule| rule.kind).collect()),
    ]
}

/// Carries readings from every source to the agent.
pub type Readings = tokio::sync::mpsc::Sender<Observation>;

impl Observation {
    fn now(source: &'static str, answer: Result<Listing, SourceError>) -> Self {
        Self { source, reading: answer.map_or_else(Reading::Unknown, Reading::Known), at: Moment::now() }
    }
}
