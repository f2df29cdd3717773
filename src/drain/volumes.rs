//! Waits for the drained pods' volumes to leave the node's `status.volumesInUse`.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::machine::{DrainInput, Staying, Volumes};
use crate::cluster::{Attachment, Change, Cluster, FORBIDDEN_TIMEOUT};
use crate::model::ObjectName;
use crate::progress::{Progress, Reporter};

/// How long the volume of a claim is looked for. The `node` tier is waiting meanwhile.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// Follows the node until it uses no volume but those of `staying`.
///
/// It asks whose volumes may stay, not whose must go, and so needs no memory of pods that
/// went before a restart.
pub async fn follow(cluster: Cluster, staying: Staying, tell: impl Fn(DrainInput), reporter: Reporter) {
    let (mut watch, began) = (cluster.watch_node(), Instant::now());
    let (mut may_stay, mut is_waiting) = (None, false);
    let end = loop {
        let mut in_use = match watch.next().await {
            Change::Failed(error) if error.is_transient() || began.elapsed() < FORBIDDEN_TIMEOUT => continue,
            Change::Failed(error) => {
                reporter.warn(format!("not waiting for volumes: {error}"));
                break Volumes::Hidden;
            }
            change => match change.into_node() {
                Some(node) => node.status.volumes_in_use,
                None => break Volumes::Hidden,
            },
        };
        if may_stay.is_none() && !in_use.is_empty() {
            may_stay = Some(look_up(&cluster, &staying.claims).await);
        }
        let (named, unknown) = may_stay.clone().unwrap_or_default();
        in_use.retain(|volume| !named.contains(volume));
        if in_use.len() <= unknown + staying.inline {
            break Volumes::Unmounted;
        }
        if !std::mem::replace(&mut is_waiting, true) {
            tell(DrainInput::Volumes(Volumes::InUse));
            reporter.emit(Progress::AwaitingVolumes(in_use));
        }
    };
    tell(DrainInput::Volumes(end));
}

/// The volumes' names, and the number of claims whose volume has no known name. As many other volumes may stay.
async fn look_up(cluster: &Cluster, claims: &BTreeSet<ObjectName>) -> (Vec<String>, usize) {
    let asked = claims
        .iter()
        .map(|claim| cluster.client.retry_forbidden(LOOKUP_TIMEOUT, || cluster.attachment(claim)));
    let (mut named, mut unknown) = (Vec::new(), 0);
    for answer in join_all(asked).await {
        match answer {
            Ok(Attachment::Named(name)) => named.push(name),
            Ok(Attachment::None) => {}
            Err(error) if error.is_not_found() => {}
            Ok(Attachment::Unnamed) | Err(_) => unknown += 1,
        }
    }
    (named, unknown)
}
