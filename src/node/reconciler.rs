//! The handle by which a process says what its node should be like. A `writer` makes it so, in the background.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::writer::Writer;
use super::{DesiredState, Marking};
use crate::cluster::Cluster;
use crate::model::{ActiveNotice, Node, Record};
use crate::progress::Reporter;

#[derive(Clone)]
pub struct NodeReconciler {
    shared: Shared,
    _task: Arc<AbortOnDropHandle<()>>,
}

/// What passes between the handles and the writer.
#[derive(Clone, Default)]
pub(super) struct Shared {
    pub target: watch::Sender<Target>,
    /// The Node as the watch last showed it. It may be older than the writer's own last write.
    pub seen: watch::Sender<Option<Node>>,
    pub done: watch::Sender<Done>,
    /// With the notices that `restore` has called off, if it is an agent that is overruled.
    pub overruled: watch::Sender<Option<Vec<ActiveNotice>>>,
}

#[derive(Clone, Default)]
pub(super) struct Target {
    /// Counts the changes to the rest.
    pub round: u64,
    pub desired: Option<DesiredState>,
    pub exclude_from_load_balancers: Option<bool>,
}

impl Target {
    /// Whether a drain has begun, and has yet to say whether load balancers may drop the node.
    pub fn awaits_label(&self) -> bool {
        self.exclude_from_load_balancers.is_none()
            && self.desired.as_ref().is_some_and(DesiredState::has_drain)
    }
}

#[derive(Clone, Default)]
pub(super) struct Done {
    /// The last round whose marks have been written or refused.
    pub marked: u64,
    /// The last round whose conditions have been, too.
    pub finished: u64,
    pub synced: Synced,
}

/// How the node was left.
#[derive(Clone, Debug, Default)]
pub struct Synced {
    pub cordoned: bool,
    /// Whether the API server turned any write down.
    pub refused: bool,
    /// The notices that a restore has called off.
    pub called_off: Vec<ActiveNotice>,
    /// The imminent notice for which a restore has stopped.
    pub spared: Option<ActiveNotice>,
}

impl NodeReconciler {
    /// Writes nothing before the first [`Self::set_desired`].
    pub fn new(cluster: &Cluster, marking: Marking, reporter: &Reporter) -> Self {
        let shared = Shared::default();
        let writer = Writer::new(cluster.clone(), marking, reporter.clone(), shared.clone());
        Self { shared, _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(writer.run()))) }
    }

    pub fn set_desired(&self, desired: DesiredState) {
        self.change(|target| {
            if !desired.has_drain() {
                target.exclude_from_load_balancers = None;
            }
            target.desired = Some(desired);
        });
    }

    /// Says at once whether load balancers may drop the node. The future waits until every mark is written or refused.
    /// It then tells whether the node is cordoned, and again whenever that changes, as a refused write is tried again.
    pub fn exclude_from_load_balancers<F: Fn(bool)>(
        &self,
        exclude: bool,
        tell: F,
    ) -> impl Future<Output = ()> + use<F> {
        self.change(|target| target.exclude_from_load_balancers = Some(exclude));
        let (round, mut done) = (self.shared.target.borrow().round, self.shared.done.subscribe());
        async move {
            let mut told = None;
            while let Ok(done) =
                done.wait_for(|done| done.marked >= round && Some(done.synced.cordoned) != told).await
            {
                tell(*told.insert(done.synced.cordoned));
            }
        }
    }

    /// Takes in a view of the Node. Marks that it lacks are put back, unless `restore` took them off.
    pub fn review(&self, node: Node) {
        let record = Record::of(&node).unwrap_or_default();
        let restored =
            self.shared.target.borrow().desired.as_ref().and_then(|desired| desired.restored_in(&record));
        if restored.is_some() {
            self.shared.overruled.send_replace(restored);
        }
        self.shared.seen.send_replace(Some(node));
    }

    /// Returns when someone has undone what is desired, in a way that must stand. For an agent, it returns
    /// the notices that `restore` has called off. Cancel safe.
    pub async fn overruled(&self) -> Vec<ActiveNotice> {
        self.shared.overruled.subscribe().wait_for(Option::is_some).await.ok();
        self.shared.overruled.send_replace(None).unwrap_or_default()
    }

    /// Waits, with no limit, until all that has been desired so far is written or refused.
    pub async fn wait_synced(&self) -> Synced {
        let round = self.shared.target.borrow().round;
        let mut done = self.shared.done.subscribe();
        done.wait_for(|done| done.finished >= round).await.map(|done| done.synced.clone()).unwrap_or_default()
    }

    /// As far as the writes have got.
    pub fn synced(&self) -> Synced {
        self.shared.done.borrow().synced.clone()
    }

    fn change(&self, change: impl FnOnce(&mut Target)) {
        self.shared.target.send_modify(|target| {
            target.round += 1;
            change(target);
        });
    }
}
