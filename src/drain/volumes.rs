//! Waits for the drained pods' volumes to leave the node's `status.volumesInUse`.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Attachment, Change, Cluster};
use crate::progress::{Progress, Reporter};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// A persistent volume claim's namespace and name.
pub type Claim = (String, String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Volumes {
    #[default]
    NotSeenYet,
    InUse,
    Released,
    /// The credential may not look, so there is nothing to wait for.
    Hidden,
}

impl Volumes {
    pub fn released(self) -> Option<bool> {
        matches!(self, Self::InUse | Self::Released).then_some(self == Self::Released)
    }
}

/// Follows the node until it uses no volume but those of `staying`.
///
/// It asks whose volumes may stay, not whose must go, and so needs no memory of pods that
/// went before a restart.
pub fn follow(
    cluster: &Cluster,
    staying: BTreeSet<Claim>,
    state: watch::Sender<Volumes>,
    reporter: &Reporter,
) -> AbortOnDropHandle<()> {
    let (cluster, reporter) = (cluster.clone(), reporter.clone());
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut watch = cluster.watch_node();
        let mut excused = None;
        let end = loop {
            let mut in_use = match watch.next().await {
                Change::Failed(error) if error.is_transient() => continue,
                Change::Failed(error) => {
                    reporter.warn(format!("not waiting for volumes: {error}"));
                    break Volumes::Hidden;
                }
                change => match change.into_node() {
                    Some(node) => node.status.volumes_in_use,
                    None => break Volumes::Hidden,
                },
            };
            if excused.is_none() && !in_use.is_empty() {
                excused = Some(look_up(&cluster, &staying).await);
            }
            let (named, unknown) = excused.clone().unwrap_or_default();
            in_use.retain(|volume| !named.contains(volume));
            if in_use.len() <= unknown {
                break Volumes::Released;
            }
            reporter.emit_if(
                state.send_replace(Volumes::InUse) != Volumes::InUse,
                Progress::AwaitingVolumes(in_use),
            );
        };
        state.send_replace(end);
    }))
}

/// The volumes' names, and the number of claims whose volume has no known name. Each of those excuses any one volume.
async fn look_up(cluster: &Cluster, claims: &BTreeSet<Claim>) -> (Vec<String>, usize) {
    let asked = claims.iter().map(|(namespace, name)| {
        cluster.client.retry_with_timeout(LOOKUP_TIMEOUT, || cluster.volume_of_claim(namespace, name))
    });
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
