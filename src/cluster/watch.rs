//! Lists, and watches that notice within seconds when their connection has died in silence.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::api::{ListParams, WatchParams};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::{ApiError, Cluster, api};

/// The server is asked to end each watch after this long. That is the only sign of life that a quiet one gives.
const WATCH_SECONDS: u32 = 5;
/// A watch that is still open this long after its end has stalled.
const OVERRUN: Duration = Duration::from_secs(2);
/// The least time between two lists, or two watches, when they keep failing or ending at once.
const RENEWAL_BACKOFF: Duration = Duration::from_millis(500);
/// Well above the largest object that etcd stores.
const MAX_EVENT: usize = 8 << 20;

#[derive(Debug)]
pub enum Change<T> {
    /// All that there is. Whatever is missing from it has been removed.
    Listed(Vec<T>),
    Changed(T),
    Removed(T),
    /// The list was refused. It is asked for again, as a permission can be granted.
    Refused(ApiError),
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

/// Which objects of kind `K` to read, in all namespaces, and how to reduce each to the `T` that is needed.
pub(super) struct Query<K, T> {
    pub listing: &'static str,
    pub watching: &'static str,
    pub params: ListParams,
    pub reduce: fn(K) -> T,
}

#[derive(Deserialize)]
struct Version {
    #[serde(rename = "resourceVersion")]
    value: String,
}

impl Cluster {
    /// Also returns the version from which to watch.
    pub(super) async fn list<K, T>(&self, query: &Query<K, T>) -> Result<(Vec<T>, String), ApiError>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: Version,
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }

        let body = self.client.call(query.listing, api::<K>(None).list(&query.params)?).await?;
        let List { metadata, items } = serde_json::from_slice(&body)?;
        // One at a time: a whole `K` is many times the size of what is kept of it.
        let items = items.iter().map(|item| serde_json::from_str(item.get()).map(query.reduce));
        Ok((items.collect::<Result<_, _>>()?, metadata.value))
    }

    /// The query may let the first list come from the server's cache.
    /// No later one does: it could be older than what has been seen.
    pub(super) fn watch<K, T>(&self, mut query: Query<K, T>) -> Watch<T>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned + 'static,
        T: Send + 'static,
    {
        let (sender, changes) = mpsc::unbounded_channel();
        let cluster = self.clone();
        let task = tokio::spawn(async move {
            let emit = |change| drop(sender.send(change));
            loop {
                let began = Instant::now();
                let listed = cluster.client.retry(|| cluster.list(&query)).await;
                (query.params.resource_version, query.params.version_match) = (None, None);
                match listed {
                    Ok((items, mut version)) => {
                        emit(Change::Listed(items));
                        while cluster.follow(&query, &mut version, &emit).await.is_ok() {}
                    }
                    Err(error) => emit(Change::Refused(error)),
                }
                sleep_until(began + RENEWAL_BACKOFF).await;
            }
        });
        Watch { changes, _task: AbortOnDropHandle::new(task) }
    }

    /// Reads one watch to its end. After an error, events may have been lost.
    async fn follow<K, T>(
        &self,
        query: &Query<K, T>,
        version: &mut String,
        emit: impl Fn(Change<T>),
    ) -> Result<(), ApiError>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        let params = WatchParams {
            label_selector: query.params.label_selector.clone(),
            field_selector: query.params.field_selector.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        let request = api::<K>(None).watch(&params, version)?;
        let response = self
            .client
            .retry(|| self.client.limited(query.watching, self.client.send(request.clone())))
            .await?;
        let pause = sleep(RENEWAL_BACKOFF);
        let bytes = response.into_body().into_data_stream().map_err(std::io::Error::other);
        let mut lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new_with_max_length(MAX_EVENT));
        let read = async {
            while let Some(line) = lines.next().await {
                let line = line.map_err(|error| ApiError::transport(&error))?;
                decode(&line, query.reduce, version)?.into_iter().for_each(&emit);
            }
            Ok(())
        };
        let limit = Duration::from_secs(WATCH_SECONDS.into()) + OVERRUN;
        let ended = timeout(limit, read).await.unwrap_or(Err(ApiError::Silent));
        ended.inspect_err(|error| self.client.failed(query.watching, error))?;
        pause.await;
        Ok(())
    }
}

fn decode<K: kube::Resource + DeserializeOwned, T>(
    line: &str,
    reduce: fn(K) -> T,
    version: &mut String,
) -> Result<Option<Change<T>>, ApiError> {
    #[derive(Deserialize)]
    struct Event<'a> {
        #[serde(rename = "type")]
        kind: &'a str,
        object: &'a RawValue,
    }

    let Event { kind, object } = serde_json::from_str(line)?;
    let object = object.get();
    if kind == "ERROR" {
        // Nearly always "resource version too old".
        return Err(ApiError::from_reply(http::StatusCode::GONE, &http::HeaderMap::new(), object.as_bytes()));
    }
    let mut object: K = serde_json::from_str(object)?;
    version.clone_from(object.meta_mut().resource_version.get_or_insert_default());
    Ok(match kind {
        "ADDED" | "MODIFIED" => Some(Change::Changed(reduce(object))),
        "DELETED" => Some(Change::Removed(reduce(object))),
        _ => None,
    })
}
