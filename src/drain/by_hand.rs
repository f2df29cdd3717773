//! A drain that someone has typed. It ends with its first result, or when it is cut short.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::time::timeout;

use super::rollback::{Undo, sweep};
use super::{Drainer, Status, Survey, Terms, Whose, rollback};
use crate::clock::until;
use crate::model::{DrainReport, DrainSpec, Outcome, Plan};
use crate::node::{ByHand, DesiredState, Standing};
use crate::progress::FLUSH_TIMEOUT;

/// What ended a drain ahead of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Timeout,
    Interrupted,
    /// Someone has uncordoned the node, or restored it.
    CalledOff,
}

pub struct EndedByHand {
    pub report: Arc<DrainReport>,
    pub cut: Option<Cut>,
    /// `None` if the last write to the node has not been answered.
    pub is_cordoned: Option<bool>,
}

impl Drainer {
    /// Makes the node's marks show a drain by hand.
    fn mark_by_hand(&self, spec: &DrainSpec, outcome: Option<Outcome>) {
        let (is_voluntary, is_partial) = (spec.deadline.is_none(), self.rules.pod_selector.is_some());
        self.node.set_desired(DesiredState::ByHand(ByHand { is_voluntary, is_partial, outcome }));
    }

    /// Only cordons the node, for a drain that waits its turn. `outcome` says that the turn will not come.
    pub async fn cordon(&self, outcome: Option<Outcome>) {
        self.node.set_desired(DesiredState::ByHand(ByHand {
            is_voluntary: true,
            is_partial: false,
            outcome,
        }));
        timeout(FLUSH_TIMEOUT, self.node.wait_synced()).await.ok();
    }

    pub async fn rehearse_by_hand(&self, survey: &Survey, spec: &DrainSpec) -> (Arc<Plan>, DrainReport) {
        self.mark_by_hand(spec, None);
        let rehearsed = self.rehearse(survey, spec).await;
        timeout(FLUSH_TIMEOUT, self.node.wait_synced()).await.ok();
        rehearsed
    }

    /// The first of `interrupts` ends the drain, and the second the wait for its last writes.
    pub async fn drain_by_hand(
        &self,
        spec: DrainSpec,
        time_limit: Option<Duration>,
        mut interrupts: impl Stream + Unpin,
    ) -> EndedByHand {
        self.mark_by_hand(&spec, None);
        let mut runner = self.start(Terms {
            spec: spec.clone(),
            outcome: None,
            is_resumed: false,
            finished_hooks: Vec::new(),
        });
        let mut called_off = std::pin::pin!(self.called_off());
        let (mut cut, give_up) = (None, time_limit.map(|limit| spec.start + limit));
        let report = loop {
            cut = Some(tokio::select! {
                biased;
                () = &mut called_off, if cut.is_none() => Cut::CalledOff,
                status = runner.next() => match status {
                    Status::Ended(report) => break report,
                    Status::Resumed | Status::HookEnded(_) => continue,
                },
                Some(_) = interrupts.next() => Cut::Interrupted,
                () = until(give_up) => Cut::Timeout,
            });
            runner.stop();
        };

        if cut == Some(Cut::CalledOff) {
            self.node.set_desired(DesiredState::CalledOff);
        } else {
            self.mark_by_hand(&spec, Some(report.outcome));
        }
        let undo = async {
            let has_released = runner.has_released();
            runner.flush().await;
            if matches!(cut, Some(Cut::Interrupted | Cut::CalledOff)) {
                for problem in rollback(&self.cluster, Whose::ByHand).await {
                    self.reporter.warn(problem);
                }
            } else if has_released && report.outcome == Outcome::Incomplete {
                // Nobody is going to remove a released pod now.
                let undo = Undo { releases: true, ..Undo::default() };
                if let Err(error) = sweep(&self.cluster, undo).await {
                    self.reporter.warn(undo.failure(&error));
                }
            }
        };
        let last_writes = async { tokio::join!(undo, self.node.wait_synced(), self.reporter.delivered()) };
        tokio::select! {
            _ = timeout(FLUSH_TIMEOUT, last_writes) => {}
            Some(_) = interrupts.next() => {}
        }
        EndedByHand {
            report,
            cut,
            is_cordoned: self.node.wait_synced().now_or_never().map(|synced| synced.cordoned),
        }
    }

    /// Returns when the watch, or the writer of the node's marks, finds the drain undone.
    async fn called_off(&self) {
        let watched = async {
            let (mut watch, mut standing) = (self.cluster.watch_node(), Standing::default());
            loop {
                let Some(node) = watch.next().await.into_node() else { continue };
                if standing.is_lost_in(&node) {
                    return;
                }
                // The watch may have missed the time in which the node was marked.
                self.node.review(node);
            }
        };
        tokio::select! {
            () = watched => {}
            _ = self.node.overruled() => {}
        }
    }
}
