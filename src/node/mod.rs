//! The node's marks and its record: putting them on, keeping them right, and undoing them.

mod conditions;
mod desired;
mod edit;
mod mark;
mod reconciler;
mod record;
#[cfg(test)]
pub mod tests;
mod writer;

pub use self::conditions::drain_state;
pub use self::desired::{ByHand, DesiredState, Standing};
pub use self::mark::Marking;
pub use self::reconciler::{NodeReconciler, Synced};
pub use self::record::ANNOTATION;
