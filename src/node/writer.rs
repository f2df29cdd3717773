//! Writes the desired state to the Node until it is so, and again whenever it stops being so.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::conditions::{self, Stage};
use super::edit::{Edit, Editor};
use super::reconciler::{Done, Shared, Synced, Target};
use super::{DesiredState, Marking, Standing, record};
use crate::backoff::backoff;
use crate::clock::{Moment, until};
use crate::cluster::{ApiError, Cluster};
use crate::model::{DryRun, Node, NodeMark, Record};
use crate::progress::{Progress, Reporter};

/// How long the marks wait for a drain to say whether it wants the label, so that one write sets them all. It does
/// once it has its pods and their budgets, and can remove none before.
const LABEL_WAIT: Duration = Duration::from_millis(250);
/// How long the conditions wait for the first removals.
const MAX_CONDITIONS_DEFERRAL: Duration = Duration::from_secs(5);
/// The least time between a write and a repair. By then the watch has shown that write, and a controller
/// that keeps undoing it causes no storm.
const REPAIR_INTERVAL: Duration = Duration::from_secs(1);
/// The backoff after a refusal, which may come from an API server that is still starting.
const FIRST_REFUSAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_REFUSAL_BACKOFF: Duration = Duration::from_secs(8);
/// The backoff after a conflict. One or two are usual, as controllers answer a cordon with a taint.
const FIRST_CONFLICT_BACKOFF: Duration = Duration::from_millis(2);
const MAX_CONFLICT_BACKOFF: Duration = Duration::from_secs(1);

pub struct Writer {
    cluster: Cluster,
    marking: Marking,
    reporter: Reporter,
    shared: Shared,
    targets: watch::Receiver<Target>,
    /// The latest round that has been taken up.
    round: u64,
    standing: Standing,
    /// Marks that the API server has refused in the latest sync. The next one tries them again.
    refused: Vec<NodeMark>,
    /// Marks that were wanted and on the node after the latest sync.
    placed: Vec<NodeMark>,
    /// Each warning is given once, until the node is restored.
    warned: Vec<String>,
}

/// What one sync has found out so far.
#[derive(Default)]
struct Trouble {
    /// A refusal does not say which mark it means, so after one they go singly.
    singly: bool,
    /// Not even the record could be written.
    record: Option<ApiError>,
    /// From then on the conditions wait for no removal.
    conditions_due: Option<Moment>,
}

enum Next {
    Done,
    Again,
}

impl Writer {
    pub fn new(cluster: Cluster, marking: Marking, reporter: Reporter, shared: Shared) -> Self {
        Self {
            cluster,
            marking,
            reporter,
            targets: shared.target.subscribe(),
            shared,
            round: 0,
            standing: Standing::default(),
            refused: Vec::new(),
            placed: Vec::new(),
            warned: Vec::new(),
        }
    }

    pub async fn run(mut self) {
        let (mut seen, mut targets) = (self.shared.seen.subscribe(), self.shared.target.subscribe());
        let (mut delays, mut retry) = (backoff(FIRST_REFUSAL_BACKOFF, MAX_REFUSAL_BACKOFF), None);
        loop {
            let drifted = async {
                sleep(REPAIR_INTERVAL).await;
                while seen.changed().await.is_ok()
                    && !seen.borrow().as_ref().is_some_and(|node| self.has_drifted(node))
                {}
            };
            tokio::select! {
                biased;
                _ = targets.wait_for(|target| target.round > self.round) => {}
                () = until(retry) => debug!("writing the node again, after a refusal"),
                () = drifted => debug!("the node is not as it should be"),
            }
            let synced = self.sync().await.unwrap_or_else(|error| {
                self.warn_once(format!("node {} was not updated: {error}", self.cluster.node_name()));
                Synced { refused: true, ..self.shared.done.borrow().synced.clone() }
            });
            retry = (synced.refused && self.cluster.dry_run().is_none()).then(|| Moment::now() + delays());
            if retry.is_none() {
                delays = backoff(FIRST_REFUSAL_BACKOFF, MAX_REFUSAL_BACKOFF);
            }
            self.shared.done.send_replace(Done { marked: self.round, finished: self.round, synced });
        }
    }

    fn has_drifted(&self, node: &Node) -> bool {
        let target = self.shared.target.borrow();
        if let Some(DesiredState::ByHand(_)) = target.desired {
            return self.standing.clone().is_lost_in(node);
        }
        let editor = self.editor(&target).filter(|_| self.cluster.dry_run().is_none());
        editor.is_some_and(|editor| editor.must_repair(node, |mark| !self.refused.contains(mark)))
    }

    fn editor<'a>(&'a self, target: &'a Target) -> Option<Editor<'a>> {
        let Target { desired, exclude_from_load_balancers, .. } = target;
        Some(Editor {
            marking: &self.marking,
            desired: desired.as_ref()?,
            exclude_from_load_balancers: *exclude_from_load_balancers,
        })
    }

    /// Follows the target if it changes meanwhile.
    async fn sync(&mut self) -> Result<Synced, ApiError> {
        let cluster = self.cluster.clone();
        if self.placed.is_empty() {
            timeout(LABEL_WAIT, self.targets.wait_for(|target| !target.awaits_label())).await.ok();
        }
        self.round = self.targets.borrow().round;
        self.refused.clear();
        let mut node = match self.seen_before_first_cordon() {
            Some(node) => node,
            None => cluster.client.retry(|| cluster.node()).await?,
        };
        let found = Record::of(&node).map(|record| !record.marks.is_empty());
        let (mut trouble, mut delays) =
            (Trouble::default(), backoff(FIRST_CONFLICT_BACKOFF, MAX_CONFLICT_BACKOFF));
        loop {
            match self.write_next(&mut node, found.is_ok(), &mut trouble).await {
                Ok(Next::Again) => {}
                Ok(Next::Done) => break,
                Err(error) if error.is_conflict() => {
                    sleep(delays()).await;
                    node = cluster.client.retry(|| cluster.node()).await?;
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = trouble.record {
            return Err(error);
        }
        if self.refused.is_empty() && Record::to_edit(&node).marks.is_empty() {
            self.warned.clear();
            self.reporter
                .emit_if(found.unwrap_or(false) && cluster.dry_run().is_none(), Progress::NodeRestored);
        }
        let (cordoned, refused) = (NodeMark::Cordon.is_on(&node), !self.refused.is_empty());
        Ok(Synced { cordoned, refused, ..self.shared.done.borrow().synced.clone() })
    }

    /// The Node as the watch last showed it, if an agent is about to cordon it for a drain. That saves a round
    /// trip. A view that is out of date does no harm here, as a write is certain to follow and would conflict.
    fn seen_before_first_cordon(&self) -> Option<Node> {
        let target = self.shared.target.borrow();
        let is_due = matches!(&target.desired, Some(desired @ DesiredState::Agent(_)) if desired.has_drain());
        let is_untouched = |node: &Node| !NodeMark::Cordon.is_on(node) && record::text(node).is_none();
        self.shared
            .seen
            .borrow()
            .clone()
            .filter(|node| is_due && self.placed.is_empty() && is_untouched(node))
    }

    /// Makes the one write that is due: marks and the record first, and the conditions last.
    async fn write_next(
        &mut self,
        node: &mut Node,
        is_readable: bool,
        trouble: &mut Trouble,
    ) -> Result<Next, ApiError> {
        let target = self.targets.borrow_and_update().clone();
        self.round = target.round;
        if self.spares_a_notice(&target, node)
            || self.cluster.dry_run() == Some(DryRun::Client)
            || self.is_overruled(&target, node)
        {
            return Ok(Next::Done);
        }
        let Some(editor) = self.editor(&target) else { return Ok(Next::Done) };
        let mut edit = editor.edit(node, |mark| !self.refused.contains(mark));
        if let (true, [first, _, ..]) = (trouble.singly, edit.changed.as_slice()) {
            edit = editor.edit(node, |mark| mark == first);
        }
        let (stage, wanted) = (editor.desired.stage(node, &edit.record), editor.wanted(node));
        if let Some(patch) = edit.patch(node).filter(|_| trouble.record.is_none()) {
            self.write_marks(node, &edit, &patch, trouble).await?;
            return Ok(Next::Again);
        }
        self.placed = wanted.into_iter().filter(|mark| mark.is_on(node)).collect();
        self.shared.done.send_modify(|done| {
            (done.marked, done.synced.cordoned) = (self.round, NodeMark::Cordon.is_on(node));
        });
        let mut changes = match stage {
            Some(stage) => conditions::showing(node, &edit.record, stage, &self.cluster.now()),
            // Conditions that are there beside a record that cannot be read may be that record's.
            None if !is_readable || edit.record.claims(&NodeMark::Conditions) => Vec::new(),
            None => conditions::cleared(node),
        };
        if Record::of(node).is_ok() {
            changes.extend(conditions::maintenance(node, &edit.record, &self.cluster.now()));
        }
        if changes.is_empty() {
            return Ok(Next::Done);
        }
        // A `Drained` that is true from before is put right at once, and no retry of a refused mark is held up.
        if stage == Some(Stage::InProgress) && !conditions::says_drained(node) && self.refused.is_empty() {
            let due = *trouble.conditions_due.get_or_insert(Moment::now() + MAX_CONDITIONS_DEFERRAL);
            tokio::select! {
                biased;
                _ = self.targets.changed() => return Ok(Next::Again),
                () = self.cluster.client.give_way(due.since(Moment::now())) => {}
            }
        }
        self.cluster.client.retry(|| self.cluster.patch_node_conditions(Some(node), &changes)).await?;
        Ok(Next::Done)
    }

    /// Notes which notices a restore of this very version of the node calls off, or the one for which it must not.
    /// A notice that comes later makes the write conflict, and is then seen here.
    fn spares_a_notice(&self, target: &Target, node: &Node) -> bool {
        let Some(DesiredState::Restore { force }) = target.desired else { return false };
        let notices = Record::to_edit(node).notices_acted_on();
        // The operator's own clock may be well off.
        let now = Moment::now().at(self.cluster.client.now());
        let spared = notices.iter().find(|notice| !force && notice.is_imminent(now)).cloned();
        self.shared.done.send_modify(|Done { synced, .. }| {
            synced.spared.clone_from(&spared);
            // After its first write the record has none.
            if spared.is_none() && !notices.is_empty() {
                synced.called_off = notices;
            }
        });
        spared.is_some()
    }

    /// Whether `restore` or an uncordon has undone the target, which must then not be written again.
    fn is_overruled(&mut self, target: &Target, node: &Node) -> bool {
        let notices = match &target.desired {
            Some(DesiredState::ByHand(drain)) => {
                if drain.is_voluntary && drain.outcome.is_some() {
                    self.standing.release();
                }
                (self.cluster.dry_run().is_none() && self.standing.is_lost_in(node)).then(Vec::new)
            }
            Some(desired) => desired.restored_in(&Record::to_edit(node)),
            None => None,
        };
        let is_overruled = notices.is_some();
        if is_overruled {
            self.shared.overruled.send_replace(notices);
        }
        is_overruled
    }

    /// Only a conflict is an error. A refusal is noted, so that the next write leaves its cause out.
    async fn write_marks(
        &mut self,
        node: &mut Node,
        edit: &Edit,
        patch: &serde_json::Value,
        trouble: &mut Trouble,
    ) -> Result<(), ApiError> {
        let added = edit.added(node);
        let written =
            self.cluster.client.retry(|| self.cluster.patch_node(patch)).await.and_then(|patched| {
                *node = patched;
                if edit.is_kept_in(node) { Ok(()) } else { Err(ApiError::Undone) }
            });
        match (written, edit.changed.as_slice()) {
            (Ok(()), _) => self.report_added(added),
            (Err(error), _) if error.is_conflict() => return Err(error),
            (Err(error), []) => trouble.record = Some(error),
            (Err(error), [mark]) => {
                self.warn_once(format!("the node's {mark} was refused: {error}"));
                self.refused.push(mark.clone());
            }
            (Err(_), _) => trouble.singly = true,
        }
        Ok(())
    }

    fn report_added(&mut self, added: Vec<NodeMark>) {
        if added.is_empty() || self.cluster.dry_run().is_some() {
            return;
        }
        for mark in added.iter().filter(|mark| self.placed.contains(mark)) {
            let node = self.cluster.node_name();
            self.reporter.warn(format!(
                "the node's {mark} was removed while a notice stands, and is back; to call the notice off, run: last-call restore {node}"
            ));
        }
        self.reporter.emit(Progress::NodeMarked(added));
    }

    fn warn_once(&mut self, warning: String) {
        if !self.warned.contains(&warning) {
            self.reporter.warn(&warning);
            self.warned.push(warning);
        }
    }
}
