//! Writes the latest wish to the Node, in the background, until it is so.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::conditions::Stage;
use super::edit::Editor;
use super::{DesiredState, Marking, conditions};
use crate::cluster::{ApiError, Cluster};
use crate::model::{DryRun, Mark, Node, Record};
use crate::progress::{Progress, Reporter};

/// A drain says whether it wants the label as soon as it has listed the pods.
const LABEL_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct NodeReconciler {
    target: watch::Sender<Target>,
    done: watch::Receiver<Done>,
    _task: Arc<AbortOnDropHandle<()>>,
}

#[derive(Clone, Default)]
struct Target {
    /// Counts the changes to the rest.
    round: u64,
    desired: Option<DesiredState>,
    exclude_from_load_balancers: Option<bool>,
}

#[derive(Clone, Default)]
struct Done {
    /// The last round whose marks have been written or refused.
    marked: u64,
    /// The last round whose conditions have been, too.
    settled: u64,
    kept: Synced,
}

/// How the node was left.
#[derive(Clone, Debug, Default)]
pub struct Synced {
    pub cordoned: bool,
    /// Whether the API server turned any write down.
    pub refused: bool,
}

impl NodeReconciler {
    /// Writes nothing before the first wish.
    pub fn new(cluster: &Cluster, marking: Marking, reporter: &Reporter) -> Self {
        let (target, updates) = watch::channel(Target::default());
        let (progress, done) = watch::channel(Done::default());
        let writer = Writer {
            cluster: cluster.clone(),
            marking,
            reporter: reporter.clone(),
            updates,
            progress,
            refused: Vec::new(),
            warned: Vec::new(),
        };
        Self { target, done, _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(writer.run()))) }
    }

    pub fn set_desired(&self, desired: DesiredState) {
        self.change(|target| {
            if desired.stage().is_none() {
                target.exclude_from_load_balancers = None;
            }
            target.desired = Some(desired);
        });
    }

    /// Says at once whether load balancers may drop the node. The future waits until every mark is written.
    pub fn exclude_from_load_balancers(&self, shed: bool) -> impl Future<Output = ()> + use<> {
        self.change(|target| target.exclude_from_load_balancers = Some(shed));
        let (round, mut done) = (self.target.borrow().round, self.done.clone());
        async move { drop(done.wait_for(|done| done.marked >= round).await) }
    }

    /// Writes again if a write was refused, or if `node` shows a drain by hand that has been uncordoned.
    pub fn review(&self, node: &Node) {
        let by_hand = Record::of(node).is_ok_and(|record| record.marks.iter().any(|entry| entry.by_hand));
        if self.done.borrow().kept.refused || (by_hand && !Mark::Cordon.is_on(node)) {
            self.change(|_| {});
        }
    }

    /// Waits, with no limit, until every wish so far has been written or refused.
    pub async fn wait_synced(&self) -> Synced {
        let round = self.target.borrow().round;
        self.done
            .clone()
            .wait_for(|done| done.settled >= round)
            .await
            .map(|done| done.kept.clone())
            .unwrap_or_default()
    }

    fn change(&self, change: impl FnOnce(&mut Target)) {
        self.target.send_modify(|target| {
            target.round += 1;
            change(target);
        });
    }
}

struct Writer {
    cluster: Cluster,
    marking: Marking,
    reporter: Reporter,
    updates: watch::Receiver<Target>,
    progress: watch::Sender<Done>,
    /// Marks that the API server has refused in the present write. The next one tries them again.
    refused: Vec<Mark>,
    /// Each is warned about once, until the node is restored.
    warned: Vec<Mark>,
}

impl Writer {
    async fn run(mut self) {
        while self.updates.changed().await.is_ok() {
            let mut round = self.updates.borrow().round;
            let kept = match self.write(&mut round).await {
                Ok(node) => Synced { cordoned: Mark::Cordon.is_on(&node), refused: !self.refused.is_empty() },
                Err(error) => {
                    self.reporter.warn(format!("node {} was not updated: {error}", self.cluster.node_name()));
                    Synced { refused: true, ..self.progress.borrow().kept.clone() }
                }
            };
            self.progress.send_replace(Done { marked: round, settled: round, kept });
        }
    }

    /// Follows the wish if it changes meanwhile. `round` is left at the last one taken up.
    async fn write(&mut self, round: &mut u64) -> Result<Node, ApiError> {
        let cluster = self.cluster.clone();
        self.refused.clear();
        let mut node = cluster.client.retry(|| cluster.node()).await?;
        let found = Record::of(&node);
        let was_marked = found.as_ref().is_ok_and(|record| !record.marks.is_empty());
        // A refusal does not say which mark it means, so after one they go singly.
        let mut singly = false;
        loop {
            let target = self.updates.borrow_and_update().clone();
            *round = target.round;
            let Some(desired) = target.desired.filter(|_| cluster.dry_run() != Some(DryRun::Client)) else {
                return Ok(node);
            };
            let editor = Editor {
                marking: &self.marking,
                desired: &desired,
                exclude_from_load_balancers: target.exclude_from_load_balancers,
            };
            let mut edit = editor.edit(&node, |mark| !self.refused.contains(mark));
            if let (true, [first, _, ..]) = (singly, edit.changed.as_slice()) {
                edit = editor.edit(&node, |mark| mark == first);
            }
            let Some(patch) = edit.patch(&node) else {
                self.progress.send_modify(|done| {
                    (done.marked, done.kept.cordoned) = (*round, Mark::Cordon.is_on(&node));
                });
                // The first delete waits for the label, so the conditions must not get in ahead of it.
                let awaits_label = desired.stage() == Some(Stage::InProgress)
                    && target.exclude_from_load_balancers.is_none();
                if awaits_label && matches!(timeout(LABEL_WAIT, self.updates.changed()).await, Ok(Ok(()))) {
                    continue;
                }
                // Conditions that are there beside a record that cannot be read may be that record's.
                let claimed =
                    found.is_err() || edit.record.marks.iter().any(|entry| entry.mark == Mark::Conditions);
                self.write_conditions(&node, &desired, claimed).await?;
                if edit.record.marks.is_empty() {
                    self.warned.clear();
                    self.reporter.emit_if(was_marked && cluster.dry_run().is_none(), Progress::NodeRestored);
                }
                return Ok(node);
            };
            let added = edit.added(&node);
            let written = cluster.client.retry(|| cluster.patch_node(&patch)).await.and_then(|patched| {
                node = patched;
                edit.is_kept_in(&node).then_some(()).ok_or(ApiError::Undone)
            });
            match (written, edit.changed.as_slice()) {
                (Ok(()), _) => self
                    .reporter
                    .emit_if(!added.is_empty() && cluster.dry_run().is_none(), Progress::NodeMarked(added)),
                (Err(error), _) if error.is_conflict() => {
                    node = cluster.client.retry(|| cluster.node()).await?;
                }
                (Err(error), []) => return Err(error),
                (Err(error), [mark]) => {
                    if !self.warned.contains(mark) {
                        self.reporter.warn(format!("the node's {mark} was refused: {error}"));
                        self.warned.push(mark.clone());
                    }
                    self.refused.push(mark.clone());
                }
                (Err(_), _) => singly = true,
            }
        }
    }

    async fn write_conditions(
        &self,
        node: &Node,
        desired: &DesiredState,
        claimed: bool,
    ) -> Result<(), ApiError> {
        let changes = match desired.stage() {
            Some(stage) => conditions::showing(node, stage, &self.cluster.now()),
            None if claimed => Vec::new(),
            None => conditions::cleared(node),
        };
        if changes.is_empty() {
            return Ok(());
        }
        self.cluster.client.retry(|| self.cluster.patch_node_conditions(&changes)).await
    }
}
