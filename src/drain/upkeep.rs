//! What the agent does for the node's pods between drains. It tells them the deadline of a notice that is waiting
//! for its lead, and sweeps up the releases and deadlines that a drain has left behind.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::Drainer;
use super::rollback::{REFUSAL_BACKOFF, SETTLE_DELAY, Undo, in_background, retry_refusals, sweep};
use crate::cluster::ApiError;
use crate::model::{DrainSpec, Plan, Pod, keys};
use crate::plan::Planner;

/// When the last sweep is made. By then a write that was held up has landed, and the API server's cache shows it.
const LATE_SWEEP: Duration = Duration::from_secs(15);

/// Why there may be something to sweep up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The last process may have been killed before it had swept. That is rare, and one cheap list will do.
    Start,
    /// A drain has ended, or the forecast has changed.
    Change,
}

impl Drainer {
    /// `forecast` has the terms of the drain that is to come. With one, this never returns.
    pub async fn upkeep(self, forecast: Option<DrainSpec>, occasion: Occasion) {
        let undo = Undo { marks: false, releases: true, deadlines: forecast.is_none() };
        let cluster = &self.cluster;
        let sweeps = async {
            if occasion == Occasion::Change {
                sleep(SETTLE_DELAY).await;
                self.keep_sweeping(undo, || sweep(cluster, undo)).await;
            }
            sleep(LATE_SWEEP).await;
            let late_sweep = || async {
                undo.apply(cluster, &cluster.client.retry(|| cluster.cached_pods()).await?).await
            };
            self.keep_sweeping(undo, late_sweep).await;
        };
        match forecast {
            Some(spec) => _ = tokio::join!(sweeps, self.forecast(&spec)),
            None => sweeps.await,
        }
    }

    async fn keep_sweeping<F: Future<Output = Result<(), ApiError>>>(
        &self,
        undo: Undo,
        sweep: impl Fn() -> F,
    ) {
        let problems = || async { sweep().await.err().iter().map(|error| undo.failure(error)).collect() };
        retry_refusals(&self.reporter, problems).await;
    }

    async fn forecast(&self, spec: &DrainSpec) {
        let (mut watch, mut pods) = (self.cluster.watch_pods_for_long(), BTreeMap::new());
        // The schedule that every pod has been told of.
        let (mut announced, mut is_refused) = (None, false);
        loop {
            let retry_after = if is_refused { REFUSAL_BACKOFF } else { Duration::MAX };
            let first = timeout(retry_after, watch.next()).await.ok();
            for change in first.into_iter().chain(std::iter::from_fn(|| watch.try_next())) {
                change.apply_to(&mut pods);
            }
            let pods: Vec<_> = pods.values().collect();
            let plan = Planner { rules: &self.rules, spec, pods: &pods, budgets: None }.plan(spec.start);
            // A value that someone has overwritten stays, so that two agents do not fight over it.
            let is_news = announced != Some(plan.schedule);
            let readers = pods.iter().filter(|pod| pod.reads_deadline && pod.is_active() && !pod.mirror);
            let due = readers.filter(|pod| is_news || pod.annotation(keys::DEADLINE).is_none());
            let refusal =
                join_all(due.map(|pod| self.announce(pod, &plan))).await.into_iter().find_map(Result::err);
            if let (Some(error), false) = (&refusal, is_refused) {
                self.reporter.warn(format!("a pod was not told its deadline: {error}"));
            }
            is_refused = refusal.is_some();
            announced = Some(plan.schedule).filter(|_| !is_refused && !pods.is_empty());
        }
    }

    async fn announce(&self, pod: &Pod, plan: &Plan) -> Result<(), ApiError> {
        let step = plan.steps.iter().find(|step| step.pod == pod.id);
        let deadline = plan.deadline_for(step.map(|step| &step.removal_plan));
        if pod.annotation(keys::DEADLINE) == deadline.as_deref() {
            return Ok(());
        }
        in_background(&self.cluster, || self.cluster.announce(&pod.id, deadline.as_deref())).await
    }
}
