//! The sinks, which turn progress into logs, terminal output, JSON, metrics, Events, Interruptions and webhooks. None of it can delay a delete.

mod audit;
mod events;
mod facts;
mod history;
mod listen;
mod live_view;
mod log;
mod metrics;
pub mod output;
mod readiness;
mod sentence;
mod status;
mod summary;
mod template;
mod terminal;
mod text;
mod timeline;
mod webhook;

pub use self::audit::audit;
pub use self::events::Events;
pub use self::facts::Context;
pub use self::history::History;
pub use self::listen::Listener;
pub use self::log::Log;
pub use self::status::status;
pub use self::summary::{findings, summary, summary_of_several};
pub use self::template::Template;
pub use self::terminal::Terminal;
pub use self::text::{deadline, escape_control, wrap};
pub use self::timeline::timeline;
pub use self::webhook::{Receiver, Webhook};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}
