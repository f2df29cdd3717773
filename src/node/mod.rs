//! The node's marks and its record: putting them on, keeping them right, and undoing them.

mod conditions;
mod edit;
mod keeper;
mod mark;
mod record;
#[cfg(test)]
pub mod tests;

pub use self::edit::Wish;
pub use self::keeper::{Keeper, Kept};
pub use self::mark::Marking;
pub use self::record::ANNOTATION;
