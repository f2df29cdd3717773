//! Watches that resume where they broke off, and notice when their connection has died in silence.
//!
//! kube's watcher decodes whole objects, and takes minutes to notice a dead connection.

use std::time::Duration;

use kube::api::WatchParams;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LinesCodec};
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::client::{MAX_OBJECT, next_chunk};
use super::list::{Identity, Query};
use super::{ApiError, Cluster};
use crate::backoff::backoff;

/// The least time between the starts of two lists, or of two watches.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// How long a watch may keep failing before a list is tried instead. Some proxies pass lists only.
const RESUME_TIMEOUT: Duration = Duration::from_secs(15);
/// A watch younger than this is not moved to a new connection, as a slow server gets new ones every second.
const MIN_AGE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Change<T> {
    /// All that there is. Whatever is missing from it has been removed.
    Listed(Vec<T>),
    Changed(T),
    Removed(T),
    /// There is an object of which nothing can be read. It holds until the next list.
    Unreadable,
    /// A list has failed. It is asked for again, also after a refusal, as a permission can be granted.
    Failed(ApiError),
}

/// How soon a watch is renewed, taken for stalled, and tried again.
#[derive(Clone, Copy)]
pub(super) struct WatchTimeouts {
    /// The server is asked to end each watch after this long, which is a quiet one's only sure sign of life.
    seconds: u32,
    /// A watch that has sent nothing for this long has stalled.
    silence: Duration,
    /// The longest backoff between lists, or watches, that fail.
    max_backoff: Duration,
}

impl WatchTimeouts {
    /// During a drain: a dead connection is noticed in seconds.
    pub const SHORT: Self = Self { seconds: 5, silence: Duration::from_secs(7), max_backoff: MIN_INTERVAL };
    /// For an agent's whole life: the longest watch that kube allows. The server sends a bookmark every minute.
    pub const LONG: Self =
        Self { seconds: 290, silence: Duration::from_secs(150), max_backoff: Duration::from_secs(30) };
}

/// Follows some objects until it is dropped.
pub struct Watch<T> {
    changes: mpsc::UnboundedReceiver<Change<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T> Watch<T> {
    /// Cancel safe.
    pub async fn next(&mut self) -> Change<T> {
        match self.changes.recv().await {
            Some(change) => change,
            None => std::future::pending().await,
        }
    }

    pub fn try_next(&mut self) -> Option<Change<T>> {
        self.changes.try_recv().ok()
    }
}

impl Cluster {
    /// Begins with a list. A watch from version 0 would save that, but fails on 1.34 with an etcd before 3.4.31.
    ///
    /// The query may let the first list come from the server's cache. No later one does: it could be
    /// older than what has been seen.
    pub(super) fn watch<T: Send + 'static>(&self, query: Query<T>, timeouts: WatchTimeouts) -> Watch<T> {
        let (sender, changes) = mpsc::unbounded_channel();
        let watcher = Watcher {
            cluster: self.clone(),
            query,
            timeouts,
            changes: sender,
            version: None,
            last_event: None,
            heard: Instant::now(),
        };
        Watch { changes, _task: AbortOnDropHandle::new(tokio::spawn(watcher.run())) }
    }
}

struct Watcher<T> {
    cluster: Cluster,
    query: Query<T>,
    timeouts: WatchTimeouts,
    changes: mpsc::UnboundedSender<Change<T>>,
    /// From where the next watch begins. `None` calls for a list.
    version: Option<String>,
    /// The last one that the present watch has passed on. Only its version is ever needed.
    last_event: Option<String>,
    /// When the server last showed that nothing was being missed.
    heard: Instant,
}

impl<T: Send> Watcher<T> {
    async fn run(mut self) {
        let mut delays = backoff(MIN_INTERVAL, self.timeouts.max_backoff);
        loop {
            let began = Instant::now();
            if self.version.is_none() {
                self.list().await;
            }
            if let Some(version) = self.version.clone()
                && self.follow(&version).await.is_ok()
            {
                delays = backoff(MIN_INTERVAL, self.timeouts.max_backoff);
            }
            sleep_until(began + delays()).await;
        }
    }

    async fn list(&mut self) {
        let (cluster, query, changes) = (&self.cluster, &self.query, &self.changes);
        let tell = |change| drop(changes.send(change));
        let attempt =
            || async { cluster.list(query).await.inspect_err(|error| tell(Change::Failed(error.clone()))) };
        let Ok(list) = cluster.client.retry(attempt).await else { return };
        tell(Change::Listed(list.items));
        if list.unreadable > 0 {
            tell(Change::Unreadable);
        }
        (self.query.params.resource_version, self.query.params.version_match) = (None, None);
        (self.version, self.heard) = (Some(list.version), Instant::now());
    }

    /// Reads one watch to its end, and decides whether the next can resume.
    async fn follow(&mut self, version: &str) -> Result<(), ApiError> {
        let ended = self.read(version).await;
        if let Some(event) = self.last_event.take() {
            self.version = version_of(&event);
        }
        if let Err(error) = &ended {
            let has_gap = matches!(error, ApiError::Unreadable(_)) || !error.is_transient();
            let is_hopeless = !error.is_throttled() && self.heard.elapsed() >= RESUME_TIMEOUT;
            if has_gap || is_hopeless {
                self.version = None;
            }
            debug!(operation = self.query.watching, error = ?error.to_string(), resumes = self.version.is_some(), "watch broke");
        }
        ended
    }

    async fn read(&mut self, version: &str) -> Result<(), ApiError> {
        let (client, operation) = (self.cluster.client.clone(), self.query.watching);
        let params = WatchParams {
            label_selector: self.query.params.label_selector.clone(),
            field_selector: self.query.params.field_selector.clone(),
            ..WatchParams::default().timeout(self.timeouts.seconds)
        };
        let request = self.query.api.watch(&params, version)?;
        let body =
            client.retry_with_timeout(RESUME_TIMEOUT, || client.open(operation, request.clone())).await?;
        let replaced = async {
            tokio::join!(client.reconnected(), sleep(MIN_AGE));
        };
        let ended = tokio::select! {
            ended = self.read_events(body) => ended,
            () = replaced, if self.timeouts.seconds > WatchTimeouts::SHORT.seconds => Ok(()),
        };
        ended.inspect_err(|error| client.failed(operation, error))
    }

    async fn read_events(&mut self, mut body: Body) -> Result<(), ApiError> {
        let (mut lines, mut pending) = (LinesCodec::new_with_max_length(MAX_OBJECT), BytesMut::new());
        while let Some(chunk) = next_chunk(&mut body, self.timeouts.silence).await? {
            pending.extend_from_slice(&chunk);
            while let Some(line) =
                lines.decode(&mut pending).map_err(|error| ApiError::Unreadable(error.to_string()))?
            {
                self.take_event(&line)?;
                (self.last_event, self.heard) = (Some(line), Instant::now());
            }
        }
        // An event that was cut short comes again in the next watch.
        if pending.is_empty() {
            self.heard = Instant::now();
            Ok(())
        } else {
            Err(ApiError::Unreachable("the watch ended in the middle of an event".into()))
        }
    }

    fn take_event(&self, line: &str) -> Result<(), ApiError> {
        let Event { kind, object } = serde_json::from_str(line)?;
        let change = match kind {
            "ERROR" => return Err(ApiError::from_watch_event(object.get())),
            "ADDED" | "MODIFIED" => Some(Change::Changed as fn(T) -> Change<T>),
            "DELETED" => Some(Change::Removed as _),
            _ => None,
        };
        if let Some(change) = change {
            self.changes
                .send(self.cluster.decode(&self.query, object.get()).map_or(Change::Unreadable, change))
                .ok();
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    object: &'a RawValue,
}

fn version_of(event: &str) -> Option<String> {
    let Event { object, .. } = serde_json::from_str(event).ok()?;
    Some(Identity::of(object.get()).ok()?.resource_version)
}
