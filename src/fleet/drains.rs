//! Drains by hand, of one node or of several.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::clock::Moment;
use crate::cluster::NodeError;
use crate::drain::{Cut, Drainer, EndedByHand, Survey, with_budgets};
use crate::format::span;
use crate::model::{DrainReport, DrainSpec, Outcome};
use crate::open_files;
use crate::plan::OVERDUE_WINDOW;

/// How many nodes are read, or cordoned, at once.
const CONCURRENCY: usize = 16;
/// Of how many the workloads are read at once, with several reads for each.
const NODES_READ_IN_FULL: usize = 4;
/// The first node's pods wait for the other nodes' cordons for an eighth of the window, and never longer than this.
const CORDON_WAIT: Duration = Duration::from_secs(30);
/// How long the check for access waits for a list that is merely slow.
const ACCESS_WAIT: Duration = Duration::from_secs(1);
/// Three watches and a request, and half as many again for the watches of replicas.
const CONNECTIONS_PER_NODE: usize = 6;
/// A hook has three files open, which must fit beside the connections.
const CONNECTIONS_PER_NODE_WITH_HOOKS: usize = 16;

pub struct Drains {
    /// One for each node, in the order in which they go.
    pub drainers: Vec<Drainer>,
    pub max_nodes: usize,
    /// The same for all.
    pub deadline: Option<Moment>,
    /// For each.
    pub timeout: Option<Duration>,
}

pub struct Ended {
    /// In the order of the nodes.
    pub drains: Vec<EndedByHand>,
    pub was_interrupted: bool,
}

impl Drains {
    /// How many nodes are drained at a time, which the limit on open files may keep below `max_nodes`.
    pub fn at_once(&self) -> usize {
        let has_hooks = self.drainers.iter().any(|drainer| drainer.hooks.all().next().is_some());
        let per_node = if has_hooks { CONNECTIONS_PER_NODE_WITH_HOOKS } else { CONNECTIONS_PER_NODE };
        self.max_nodes.min(self.drainers.len()).min(open_files::max_connections() / per_node).max(1)
    }

    /// Lists each node's pods, and the budgets once.
    pub async fn survey(&self, limit: Duration) -> Result<Vec<Survey>, NodeError> {
        let Some(first) = self.drainers.first() else { return Ok(Vec::new()) };
        let lists = self.drainers.iter().map(async |Drainer { cluster, .. }| {
            let pods = cluster.client.retry_forbidden(limit, || cluster.pods()).await;
            pods.map_err(|error| NodeError::new(cluster, error))
        });
        let lists = stream::iter(lists).buffered(CONCURRENCY).try_collect::<Vec<_>>();
        let (lists, budgets) = with_budgets(&first.cluster, lists).await;
        Ok(lists?.into_iter().map(|pods| Survey::of(pods, budgets.as_ref())).collect())
    }

    /// The same, with all that a plan needs to foresee each pod's wait.
    pub async fn survey_for_plans(&self, limit: Duration) -> Result<Vec<Survey>, NodeError> {
        let (mut surveys, spec) =
            (self.survey(limit).await?, DrainSpec::manual(Moment::now(), self.deadline));
        let nodes = stream::iter(surveys.iter_mut().zip(&self.drainers));
        nodes
            .for_each_concurrent(NODES_READ_IN_FULL, |(survey, it)| {
                survey.read_workloads(&it.cluster, &it.rules, &spec)
            })
            .await;
        let names: Arc<BTreeSet<_>> =
            Arc::new(self.drainers.iter().map(|drainer| drainer.cluster.node_name().into()).collect());
        for survey in &mut surveys {
            survey.drain_with(names.clone());
        }
        Ok(surveys)
    }

    /// Fails only if the credential may not list pods. Any other failure is for the drains to outlast.
    pub async fn check_access(&self, limit: Duration) -> Result<(), NodeError> {
        let Some(Drainer { cluster, .. }) = self.drainers.first() else { return Ok(()) };
        let attempt = || async {
            match timeout(ACCESS_WAIT, cluster.client.retry(|| cluster.pods())).await {
                Ok(Err(error)) if error.is_forbidden() => Err(error),
                _ => Ok(()),
            }
        };
        cluster.client.retry_forbidden(limit, attempt).await.map_err(|error| NodeError::new(cluster, error))
    }

    /// The first of `interrupts` ends the drains that are under way, and no other begins.
    /// `shown_at` is when the operator was shown the plans, if at all.
    pub async fn run(&self, shown_at: Option<Moment>, mut interrupts: impl Stream + Unpin) -> Ended {
        let interrupted = watch::Sender::new(false);
        let listen = async {
            while interrupts.next().await.is_some() {
                interrupted.send_replace(true);
            }
            pending().await
        };
        let drains = tokio::select! {
            biased;
            never = listen => never,
            drains = self.drain_all(shown_at, interrupted.subscribe()) => drains,
        };
        Ended { drains, was_interrupted: *interrupted.borrow() }
    }

    async fn drain_all(
        &self,
        shown_at: Option<Moment>,
        mut interrupts: watch::Receiver<bool>,
    ) -> Vec<EndedByHand> {
        tokio::select! {
            () = self.cordon_all() => {}
            _ = interrupts.changed() => {}
        }
        let at_once = self.at_once();
        let turns = self.drainers.iter().enumerate().map(async |(index, drainer)| {
            (index, self.take_turn(drainer, index >= at_once, shown_at, interrupts.clone()).await)
        });
        let mut drains: Vec<_> = stream::iter(turns).buffer_unordered(at_once).collect().await;
        drains.sort_by_key(|(index, _)| *index);
        let drains: Vec<_> = drains.into_iter().map(|(_, ended)| ended).collect();
        let passed_over =
            self.drainers.iter().zip(&drains).filter(|(_, ended)| ended.cut == Some(Cut::PassedOver));
        interrupts.mark_unchanged();
        tokio::select! {
            _ = join_all(passed_over.map(|(drainer, _)| drainer.flush_node())) => {}
            _ = interrupts.changed() => {}
        }
        drains
    }

    async fn take_turn(
        &self,
        drainer: &Drainer,
        has_waited: bool,
        shown_at: Option<Moment>,
        interrupts: watch::Receiver<bool>,
    ) -> EndedByHand {
        let shown_at = shown_at.filter(|_| !has_waited);
        let spec = DrainSpec { shown_at, ..DrainSpec::manual(Moment::now(), self.deadline) };
        // With so little time, a drain would only kill the pods.
        let is_late =
            has_waited && spec.deadline.is_some_and(|deadline| deadline < spec.start + OVERDUE_WINDOW);
        if *interrupts.borrow() {
            pass_over(drainer, &spec, "the command was interrupted")
        } else if is_late {
            pass_over(drainer, &spec, &format!("less than {} was left at its turn", span(OVERDUE_WINDOW)))
        } else {
            Box::pin(drainer.drain_by_hand(spec, self.timeout, interrupts)).await
        }
    }

    /// So that no pod moves to a node that is yet to be drained.
    async fn cordon_all(&self) {
        if self.drainers.len() < 2 {
            return;
        }
        let limit =
            self.deadline.map_or(CORDON_WAIT, |deadline| CORDON_WAIT.min(deadline.since(Moment::now()) / 8));
        let mut waiting = self.drainers.iter();
        let cordons = stream::iter(&mut waiting).for_each_concurrent(CONCURRENCY, |drainer| {
            drainer.cordon(None);
            drainer.flush_node()
        });
        timeout(limit, cordons).await.ok();
        waiting.for_each(|drainer| drainer.cordon(None));
    }
}

fn pass_over(drainer: &Drainer, spec: &DrainSpec, why: &str) -> EndedByHand {
    drainer.cordon(Some(Outcome::Incomplete));
    let report = DrainReport::new(drainer.cluster.origin(), spec, Outcome::Incomplete, spec.start);
    let report = Arc::new(DrainReport { error: Some(format!("not begun, as {why}")), ..report });
    EndedByHand { report, cut: Some(Cut::PassedOver), is_cordoned: None }
}
