//! What the agent does for the node's pods between drains. It undoes what a drain has left behind, and tells them
//! the deadline of a notice that is waiting for its lead.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Drainer;
use super::announcement::Announcement;
use super::driver::Driver;
use super::queue::Feedback;
use super::undo::Undo;
use crate::backoff::backoff;
use crate::clock::Moment;
use crate::cluster::Requester;
use crate::model::{DrainSpec, Uid};
use crate::plan::{Planner, Workloads};

/// How long the first undo waits. A write that was in flight when its drain was called off has usually landed by then.
const SETTLE_DELAY: Duration = Duration::from_millis(250);
/// How long the second waits. By then even a slow write has landed, and the API server's cache shows it.
const LATE_DELAY: Duration = Duration::from_secs(15);
/// An undo that fails is tried until it succeeds, as a detached pod would otherwise run for ever.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_mins(5);

/// Why there may be something to undo.
pub enum Occasion {
    /// The last process may have been killed in the middle of an undo. That is rare, and one cheap list will do.
    Start,
    /// A drain has ended, or the forecast has changed. The token is dropped after the first undo.
    Change(TaskTrackerToken),
}

/// What the Node's record shows of drains by hand, and of another agent's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherDrains {
    None,
    /// A drain by hand has ended or been killed, and the node is still cordoned. Its pods keep their deadline.
    Ended,
    /// The pods are that drain's to look after.
    Running,
}

impl Drainer {
    /// `forecast` has the terms of the drain that is to come. With one, this may never return.
    pub async fn upkeep(self, forecast: Option<DrainSpec>, occasion: Occasion, others: OtherDrains) {
        let deadlines = forecast.is_none() && others == OtherDrains::None;
        let undo = Undo { pods: others != OtherDrains::Running, deadlines, ..Undo::default() };
        let undoing = async {
            if let Occasion::Change(_token) = occasion {
                sleep(SETTLE_DELAY).await;
                self.keep_undoing(Undo { requests: &[Requester::Agent], ..undo }).await;
            }
            sleep(LATE_DELAY).await;
            self.keep_undoing(Undo { from_cache: true, ..undo }).await;
        };
        match forecast.filter(|_| others == OtherDrains::None) {
            Some(spec) => _ = tokio::join!(undoing, self.announce(&spec)),
            None => undoing.await,
        }
    }

    async fn keep_undoing(&self, undo: Undo) {
        let (mut reporter, mut delays) = (self.reporter.clone(), backoff(FIRST_BACKOFF, MAX_BACKOFF));
        // Only the first attempt warns.
        while !undo.run(&self.cluster, &std::mem::take(&mut reporter)).await {
            sleep(delays()).await;
        }
    }

    async fn announce(&self, spec: &DrainSpec) {
        let (mut watch, mut driver) = (self.cluster.watch_pods_for_long(), Driver::new(&self.cluster));
        let (mut pods, mut announcements) = (BTreeMap::new(), BTreeMap::<Uid, Announcement>::new());
        loop {
            let first = tokio::select! {
                change = watch.next() => change,
                feedback = driver.next() => {
                    feedback.iter().filter_map(Feedback::warning).for_each(|warning| self.reporter.warn(warning));
                    continue;
                }
            };
            for change in std::iter::once(first).chain(std::iter::from_fn(|| watch.try_next())) {
                change.apply_to(&mut pods);
            }
            announcements.retain(|uid, _| pods.contains_key(uid));
            let all: Vec<_> = pods.values().collect();
            let workloads = &Workloads::default();
            let plan =
                Planner { rules: &self.rules, spec, pods: &all, budgets: None, workloads }.plan(spec.start);
            driver.set_goals(all.iter().filter(|pod| pod.can_be_told_its_deadline()).filter_map(|pod| {
                let removal_plan =
                    plan.steps.iter().find(|step| step.pod == pod.id).map(|step| &step.removal_plan);
                let announcement = announcements.entry(pod.id.uid.clone()).or_default();
                announcement.update(pod, plan.deadline_for(removal_plan), Moment::now());
                Some((&pod.id, announcement.goal(pod)?))
            }));
        }
    }
}
