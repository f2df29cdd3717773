//! The idle agent's few requests, by which it knows that it is still armed.

use std::time::Duration;

use tokio::sync::mpsc;

use crate::backoff::backoff;
use crate::check::api;
use crate::cluster::{Cluster, LOOKUP_TIMEOUT, NodeError};
use crate::model::Node;
use crate::progress::{Progress, Reporter};

/// Jitter doubles each of these at most, which spreads a fleet that started together.
const ARMED_INTERVAL: Duration = Duration::from_mins(3);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

/// Outlasts an API server that is away, as it often is at boot. A wrong name or credential is final.
pub async fn first_contact(cluster: Cluster, reporter: Reporter) -> Result<Node, NodeError> {
    loop {
        let pause = tokio::time::sleep(FIRST_BACKOFF);
        match cluster.find_node(LOOKUP_TIMEOUT).await {
            Err(error @ NodeError::Unreachable { .. }) => {
                reporter.emit(Progress::Armed(Err(error.to_string())));
            }
            found => return found,
        }
        pause.await;
    }
}

/// Passes each reading of the Node on to `seen`.
pub async fn run(cluster: Cluster, seen: mpsc::Sender<Box<Node>>, reporter: Reporter) {
    let mut interval = backoff(ARMED_INTERVAL, ARMED_INTERVAL);
    let mut retry = backoff(FIRST_BACKOFF, MAX_BACKOFF);
    let mut armed = api::may_drain(&cluster).await;
    loop {
        let pause = if armed.is_ok() {
            retry = backoff(FIRST_BACKOFF, MAX_BACKOFF);
            interval()
        } else {
            retry()
        };
        reporter.emit(Progress::Armed(armed));
        tokio::time::sleep(pause).await;
        cluster.client.reload();
        armed = match cluster.find_node(LOOKUP_TIMEOUT).await {
            Ok(node) => {
                seen.send(Box::new(node)).await.ok();
                api::may_drain(&cluster).await
            }
            Err(error) => Err(error.to_string()),
        };
    }
}
