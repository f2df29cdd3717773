//! Drains of several nodes. All are cordoned first, so that no pod moves to a node that is yet to be drained.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use crate::clock::Moment;
use crate::cluster::NodeError;
use crate::drain::{Cut, Drainer, Survey};
use crate::format::span;
use crate::model::{DrainReport, DrainSpec, Outcome};
use crate::plan::OVERDUE_WINDOW;

/// How many nodes are read, or cordoned, at once.
const CONCURRENCY: usize = 16;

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
    pub reports: Vec<Arc<DrainReport>>,
    pub was_interrupted: bool,
}

impl Drains {
    /// Lists each node's pods, and the budgets once.
    pub async fn survey(&self, lookup_timeout: Duration) -> Result<Vec<Survey>, NodeError> {
        let Some(first) = self.drainers.first() else { return Ok(Vec::new()) };
        let budgets = timeout(lookup_timeout, first.cluster.budgets()).await.ok().flatten();
        let surveys = self.drainers.iter().map(async |Drainer { cluster, .. }| {
            let pods = cluster.client.retry_with_timeout(lookup_timeout, || cluster.pods()).await;
            Ok(Survey::of(pods.map_err(|error| NodeError::new(cluster, error))?, budgets.as_ref()))
        });
        stream::iter(surveys).buffered(CONCURRENCY).try_collect().await
    }

    /// Each stream that `interrupts` returns must yield every later interrupt. One ends the drains that
    /// are under way, and no other begins.
    pub async fn run<S: Stream + Unpin>(&self, interrupts: impl Fn() -> io::Result<S>) -> io::Result<Ended> {
        let (mut signals, was_interrupted) = (interrupts()?, Cell::new(false));
        let watch = async {
            was_interrupted.set(signals.next().await.is_some());
            pending().await
        };
        let cordons =
            stream::iter(&self.drainers).for_each_concurrent(CONCURRENCY, |drainer| drainer.cordon(None));
        let drains = self.drainers.iter().enumerate().map(async |(index, drainer)| {
            let spec = DrainSpec::manual(Moment::now(), self.deadline);
            // With so little time, a drain would only kill the pods.
            let is_late = index >= self.max_nodes
                && spec.deadline.is_some_and(|deadline| deadline < spec.start + OVERDUE_WINDOW);
            let report = if was_interrupted.get() {
                pass_over(drainer, &spec, "the command was interrupted").await
            } else if is_late {
                pass_over(drainer, &spec, &format!("less than {} was left at its turn", span(OVERDUE_WINDOW)))
                    .await
            } else {
                let ended = Box::pin(drainer.drain_by_hand(spec, self.timeout, interrupts()?)).await;
                if ended.cut == Some(Cut::CalledOff) {
                    drainer.reporter.warn("called off, as the node was uncordoned or restored");
                }
                ended.report
            };
            io::Result::Ok((index, report))
        });
        let work =
            cordons.then(|()| stream::iter(drains).buffer_unordered(self.max_nodes).try_collect::<Vec<_>>());
        let mut reports = tokio::select! {
            biased;
            never = watch => never,
            reports = work => reports?,
        };
        reports.sort_by_key(|(index, _)| *index);
        Ok(Ended {
            reports: reports.into_iter().map(|(_, report)| report).collect(),
            was_interrupted: was_interrupted.get(),
        })
    }
}

async fn pass_over(drainer: &Drainer, spec: &DrainSpec, why: &str) -> Arc<DrainReport> {
    drainer.cordon(Some(Outcome::Incomplete)).await;
    let report = DrainReport::new(drainer.cluster.origin(), spec, Outcome::Incomplete, spec.start);
    Arc::new(DrainReport { error: Some(format!("not begun, as {why}")), ..report })
}
