//! The node's marks and its record: putting them on, keeping them right, and undoing them.

mod conditions;
mod edit;
mod mark;
mod reconciler;
mod record;
#[cfg(test)]
pub mod tests;

pub use self::edit::DesiredState;
pub use self::mark::Marking;
pub use self::reconciler::{NodeReconciler, Synced};
pub use self::record::ANNOTATION;
