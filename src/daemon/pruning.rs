//! Deletes the Interruptions that are older than `--history`, whichever node they are about.
//!
//! The history grows with the fleet, so every agent reading all of it would cost the square of the fleet. Each reads
//! the first page, and goes through the rest with a chance of one in the number of pages. So a round reads two pages
//! on average, however many there are, and needs no leader.

use std::time::Duration;

use http::StatusCode;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::debug;

use super::arming::Arming;
use crate::backoff::backoff;
use crate::cluster::{ApiError, Cluster, LOOKUP_TIMEOUT};

const PAGE_SIZE: u32 = 100;
/// Between two rounds, unless the history is shorter. Jitter doubles it at most.
const INTERVAL: Duration = Duration::from_hours(24);

/// The first round is at the start, as many spot nodes do not last a day.
pub async fn prune(cluster: Cluster, history: Duration, mut arming: watch::Receiver<Arming>) {
    arming.wait_for(Arming::may_drain).await.ok();
    let mut interval = backoff(INTERVAL.min(history), INTERVAL.min(history));
    loop {
        let error = round(&cluster, history).await.err().map(|error| error.to_string());
        debug!(?error, "a round of pruning is over");
        sleep(interval()).await;
    }
}

async fn round(cluster: &Cluster, history: Duration) -> Result<(), ApiError> {
    let (client, mut from, mut reads_all) = (&cluster.client, None, None);
    while client.drains.is_empty() {
        let page = client
            .retry_with_timeout(LOOKUP_TIMEOUT, || cluster.interruptions(PAGE_SIZE, from.clone()))
            .await?;
        let age = |created| Duration::try_from(client.now().duration_since(created)).unwrap_or_default();
        let expired: Vec<_> = page.items.iter().filter(|it| age(it.creation_timestamp) > history).collect();
        for stored in expired.iter().take_while(|_| client.drains.is_empty()) {
            match client
                .retry_with_timeout(LOOKUP_TIMEOUT, || cluster.delete_interruption(&stored.name))
                .await
            {
                // Another agent is at work here.
                Err(error) if error.code() == Some(StatusCode::NOT_FOUND) => return Ok(()),
                deleted => deleted?,
            }
        }
        let later_pages = page.remaining / page.items.len().max(1);
        let reads_all = *reads_all.get_or_insert_with(|| fastrand::usize(..=later_pages) == 0);
        // A page that had work in it pays for the next.
        from = page.next.filter(|_| reads_all || !expired.is_empty());
        if from.is_none() {
            break;
        }
    }
    Ok(())
}
