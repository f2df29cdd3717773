//! The idle agent's few requests, by which it follows its Node and knows that it is still armed.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::backoff;
use crate::check::api;
use crate::clock::Moment;
use crate::cluster::{Cluster, LOOKUP_TIMEOUT, NodeError};
use crate::model::Node;
use crate::progress::{Progress, Reporter};

/// Jitter doubles each of these at most, which spreads a fleet that started together.
const ARMED_INTERVAL: Duration = Duration::from_mins(3);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// How often the optional rights are reviewed. They seldom change without a restart, and only forecasts go by them.
const REVIEW_INTERVAL: Duration = Duration::from_hours(1);

/// Yields the Node once the API server has answered, and then whenever it changes or a self-check reads it.
pub fn follow_node(cluster: Cluster, reporter: Reporter) -> impl Stream<Item = Result<Node, NodeError>> {
    let first = stream::once(first_contact(cluster.clone(), reporter.clone()));
    // Neither begins before it is polled, which is after the first contact.
    let later = stream::once(async move {
        let (seen, checked) = mpsc::channel(1);
        let task = AbortOnDropHandle::new(tokio::spawn(run(cluster.clone(), seen, reporter)));
        stream::unfold(
            (cluster.watch_node_for_long(), checked, task),
            |(mut watch, mut checked, task)| async {
                let node = tokio::select! {
                    change = watch.next() => change.into_node(),
                    node = checked.recv() => Some(node?),
                };
                Some((stream::iter(node.map(Ok)), (watch, checked, task)))
            },
        )
    });
    first.chain(later.flatten().flatten())
}

/// Outlasts an API server that is away, as it often is at boot. A wrong name or credential is final.
async fn first_contact(cluster: Cluster, reporter: Reporter) -> Result<Node, NodeError> {
    loop {
        let pause = tokio::time::sleep(FIRST_BACKOFF);
        match cluster.find_node(LOOKUP_TIMEOUT).await {
            Err(error @ NodeError::Unreachable { .. }) => {
                reporter.emit(Progress::MayDrain(Err(error.to_string())));
            }
            found => return found,
        }
        pause.await;
    }
}

/// The self-check. It passes each reading of the Node on to `seen`, for a credential that may not watch it.
async fn run(cluster: Cluster, seen: mpsc::Sender<Node>, reporter: Reporter) {
    let mut interval = backoff(ARMED_INTERVAL, ARMED_INTERVAL);
    let mut retry = backoff(FIRST_BACKOFF, MAX_BACKOFF);
    let (mut armed, mut reviewed_at) = (api::may_drain(&cluster).await, None);
    loop {
        if armed.is_ok()
            && reviewed_at.is_none_or(|at| Moment::now().since(at) > REVIEW_INTERVAL)
            && let Ok(lacks) = api::lacks(&cluster).await
        {
            reporter.emit(Progress::Lacks(lacks));
            reviewed_at = Some(Moment::now());
        }
        let pause = if armed.is_ok() {
            retry = backoff(FIRST_BACKOFF, MAX_BACKOFF);
            interval()
        } else {
            retry()
        };
        reporter.emit(Progress::MayDrain(armed));
        tokio::time::sleep(pause).await;
        // A reload would take a drain's warm connections away. Its own failures renew them.
        if cluster.client.drains.is_empty() {
            cluster.client.reload();
        }
        armed = match cluster.find_node(LOOKUP_TIMEOUT).await {
            Ok(node) => {
                seen.send(node).await.ok();
                api::may_drain(&cluster).await
            }
            Err(error) => Err(error.to_string()),
        };
    }
}
