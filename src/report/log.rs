//! Log lines on stderr, as text or JSON.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use super::text::escape_control;
use super::{Format, timeline};
use crate::model::{Skipped, SourceState};
use crate::progress::{Progress, Sink};

/// Twice the lines of a drain of a thousand pods. Beyond that, a reader that has stalled loses some.
const BACKLOG: usize = 4096;
/// A hundred pods that meet the same fault are one piece of news.
const FAILURE_INTERVAL: Duration = Duration::from_secs(10);

/// Writes on a thread of its own, so that a full pipe cannot hold up a delete. Flushes when the guard is dropped.
pub(super) fn in_background(to: impl Write + Send + 'static) -> (NonBlocking, WorkerGuard) {
    NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).lossy(true).finish(to)
}

/// Passes on a repeated state or failure only once.
#[derive(Default)]
pub(super) struct News {
    sources: HashMap<&'static str, SourceState>,
    failures: HashMap<&'static str, Instant>,
}

impl News {
    pub fn sentence(&mut self, progress: &Progress) -> Option<String> {
        let sentence = progress.sentence()?;
        let is_news = match progress {
            Progress::Source { name, state } => {
                self.sources.insert(name, state.clone()).as_ref() != Some(state)
            }
            Progress::ApiFailed { operation, .. } => {
                self.failures.retain(|_, told| told.elapsed() < FAILURE_INTERVAL);
                !self.failures.contains_key(operation)
                    && self.failures.insert(operation, Instant::now()).is_none()
            }
            _ => true,
        };
        is_news.then(|| escape_control(&sentence))
    }
}

pub struct Log {
    node: String,
    format: Format,
    /// Whether text lines say which node they are about.
    names_node: bool,
    news: News,
    flush: Arc<WorkerGuard>,
}

impl Log {
    /// Installs the process's `tracing` subscriber.
    pub fn new(node: &str, format: Format, level: Level) -> Self {
        use tracing_subscriber::prelude::*;

        let (writer, flush) = in_background(std::io::stderr());
        // Libraries' logs stay off: theirs may quote a request's URL or headers.
        let ours = tracing_subscriber::filter::Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
        let lines = match format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ours).with(lines)).ok();
        Self { node: node.into(), format, names_node: false, news: News::default(), flush: Arc::new(flush) }
    }

    /// The same log, for one of several nodes.
    pub fn of_node(&self, node: &str) -> Self {
        Self {
            node: node.into(),
            format: self.format,
            names_node: true,
            news: News::default(),
            flush: self.flush.clone(),
        }
    }

    fn line(&self, progress: &Progress, message: &str) {
        // In text, the sentence already says all of this.
        let structured = self.format == Format::Json;
        let event = structured.then(|| <&str>::from(progress));
        let node =
            Some(self.node.as_str()).filter(|node| (structured || self.names_node) && !node.is_empty());
        let pod = progress.pod().filter(|_| structured).map(ToString::to_string);
        match progress.level() {
            Level::ERROR => tracing::error!(event, node, pod, "{message}"),
            Level::WARN => tracing::warn!(event, node, pod, "{message}"),
            _ => tracing::info!(event, node, pod, "{message}"),
        }
    }
}

impl Sink for Log {
    fn take(&mut self, progress: &Progress) {
        if let Progress::Rehearsed(plan, report) = progress {
            let lines = timeline(&self.node, plan, Some(report));
            lines.iter().filter(|line| !line.is_empty()).for_each(|line| self.line(progress, line));
        }
        if let Some(sentence) = self.news.sentence(progress) {
            self.line(progress, &sentence);
        }
        if let Progress::Planned(plan) = progress {
            for Skipped { pod, skip, .. } in &plan.skipped {
                self.take(&Progress::PodSkipped { pod: pod.clone(), skip: *skip });
            }
        }
    }
}
