//! What an operator asks of many nodes, or of a running agent, with a credential of their own.

mod agents;
pub mod audit;
mod drains;
mod game_day;
mod observer;
mod selection;
mod status;

pub use self::agents::Agents;
pub use self::drains::{Drains, Ended};
pub use self::game_day::GameDay;
pub use self::selection::Selection;
pub use self::status::summarize;
