//! Turns [`Progress`] into logs, terminal output, JSON, metrics, Events and webhooks. None of it can delay a delete.

mod board;
mod events;
mod listen;
mod log;
mod metrics;
pub mod output;
mod payload;
mod progress;
mod summary;
mod terminal;
mod text;
mod timeline;
mod webhook;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::task::TaskTracker;

pub use self::events::Events;
pub use self::listen::Listener;
pub use self::log::Log;
pub use self::payload::Template;
pub use self::progress::{Progress, SourceState};
pub use self::summary::{findings, summary};
pub use self::terminal::Terminal;
pub use self::text::wrap;
pub use self::timeline::timeline;
pub use self::webhook::{Receiver, Webhook};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

pub trait Sink: Send {
    /// Must neither block nor emit. Whatever takes time goes to a thread, or to [`Reporter::deliver`].
    fn take(&mut self, progress: &Progress);
}

#[derive(Clone, Default)]
pub struct Reporter {
    sinks: Arc<Mutex<Vec<Box<dyn Sink>>>>,
    deliveries: TaskTracker,
}

impl Reporter {
    pub fn add(&self, sink: impl Sink + 'static) {
        self.sinks().push(Box::new(sink));
    }

    #[expect(clippy::needless_pass_by_value, reason = "every caller builds the value for this call")]
    pub fn emit(&self, progress: Progress) {
        self.sinks().iter_mut().for_each(|sink| sink.take(&progress));
    }

    pub fn emit_if(&self, happened: bool, progress: Progress) {
        if happened {
            self.emit(progress);
        }
    }

    pub fn info(&self, text: impl Into<String>) {
        self.emit(Progress::Info(text.into()));
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.emit(Progress::Warning(text.into()));
    }

    /// Runs in the background something that should get out before the process ends.
    pub fn deliver(&self, delivery: impl Future<Output = ()> + Send + 'static) {
        self.deliveries.spawn(delivery);
    }

    /// Waits, with no limit, until nothing is being delivered.
    pub async fn delivered(&self) {
        self.deliveries.close();
        self.deliveries.wait().await;
    }

    /// Writes out what is queued for stderr and stdout. Nothing is reported after this.
    pub fn close(&self) {
        self.sinks().clear();
    }

    fn sinks(&self) -> MutexGuard<'_, Vec<Box<dyn Sink>>> {
        self.sinks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
