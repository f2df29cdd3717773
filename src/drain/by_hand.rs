//! A drain that someone has typed. It ends with its first result, or when it is cut short.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::undo::Undo;
use super::{Drainer, Survey, Terms};
use crate::clock::until;
use crate::cluster::Requester;
use crate::model::{DrainReport, DrainSpec, DrainState, Lease, Outcome, Plan, Record};
use crate::node::{ByHand, DesiredState, Standing};
use crate::progress::FLUSH_TIMEOUT;

/// What ended a drain ahead of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Timeout,
    Interrupted,
    /// Someone has uncordoned the node, or restored it.
    CalledOff,
    /// Its turn never came.
    PassedOver,
}

pub struct EndedByHand {
    pub report: Arc<DrainReport>,
    pub cut: Option<Cut>,
    /// `None` if the last write to the node has not been answered.
    pub is_cordoned: Option<bool>,
}

impl Drainer {
    fn show_on_node(&self, spec: &DrainSpec, holder: u32, outcome: Option<Outcome>) {
        let (is_voluntary, is_partial) = (spec.deadline.is_none(), self.rules.pod_selector.is_some());
        let lease = Some(Lease { holder, renewed_at: self.cluster.client.now() });
        self.node.set_desired(DesiredState::ByHand(ByHand { is_voluntary, is_partial, outcome, lease }));
    }

    async fn renew_lease(&self, spec: &DrainSpec, holder: u32) -> Infallible {
        loop {
            sleep(Lease::RENEWAL).await;
            self.show_on_node(spec, holder, None);
        }
    }

    /// Whether the Node's record shows the agent's drain, or another by hand. If it cannot be read, it shows none.
    async fn has_other_drain(&self, holder: u32) -> bool {
        let (cluster, client) = (&self.cluster, &self.cluster.client);
        // Of two drains that end together, the one whose lease comes off last then sees no other.
        timeout(FLUSH_TIMEOUT / 4, self.node.wait_synced()).await.ok();
        let node = client.retry_with_timeout(FLUSH_TIMEOUT / 4, || cluster.node()).await;
        node.ok().and_then(|node| Record::of(&node).ok()).is_some_and(|record| {
            record.state.drain.is_some()
                || record.live_leases(client.now()).any(|lease| lease.holder != holder)
        })
    }

    /// Only cordons the node, for a drain that waits its turn. `outcome` says that the turn will not come.
    pub fn cordon(&self, outcome: Option<Outcome>) {
        let drain = ByHand { is_voluntary: true, is_partial: false, outcome, lease: None };
        self.node.set_desired(DesiredState::ByHand(drain));
    }

    /// Waits a little for the writes to the node.
    pub async fn flush_node(&self) {
        timeout(FLUSH_TIMEOUT, self.node.wait_synced()).await.ok();
    }

    pub async fn rehearse_by_hand(&self, survey: &Survey, spec: &DrainSpec) -> (Arc<Plan>, DrainReport) {
        self.show_on_node(spec, 0, None);
        let rehearsed = self.rehearse(survey, spec).await;
        self.flush_node().await;
        rehearsed
    }

    /// The first change of `interrupts` ends the drain, and the second the wait for its last writes.
    pub async fn drain_by_hand(
        &self,
        spec: DrainSpec,
        time_limit: Option<Duration>,
        mut interrupts: watch::Receiver<bool>,
    ) -> EndedByHand {
        let holder = fastrand::u32(..);
        self.show_on_node(&spec, holder, None);
        let mut runner =
            self.start(Terms { spec: spec.clone(), recorded: DrainState::default(), is_resumed: false });
        let cut = tokio::select! {
            biased;
            () = self.called_off() => Some(Cut::CalledOff),
            () = async { while runner.changed().await.outcome.is_none() {} } => None,
            Ok(()) = interrupts.changed() => Some(Cut::Interrupted),
            () = until(time_limit.map(|limit| spec.start + limit)) => Some(Cut::Timeout),
            never = self.renew_lease(&spec, holder) => match never {},
        };
        let report = runner.stop();
        if cut == Some(Cut::CalledOff) {
            self.node.set_desired(DesiredState::CalledOff);
        } else {
            self.show_on_node(&spec, holder, Some(report.outcome));
        }
        let is_called_off = matches!(cut, Some(Cut::Interrupted | Cut::CalledOff));
        let (may_have_detached, mut is_undone) = (runner.machine.may_have_detached(), false);
        let undo = async {
            let is_last =
                async { (is_called_off || may_have_detached) && !self.has_other_drain(holder).await };
            let (_, pods) = tokio::join!(timeout(FLUSH_TIMEOUT / 2, runner.flush()), is_last);
            let requests: &[_] = if is_called_off { &[Requester::ByHand] } else { &[] };
            let undo = Undo { requests, pods, deadlines: is_called_off, from_cache: false };
            undo.run(&self.cluster, &self.reporter).await;
            is_undone = true;
        };
        let last_writes = async { tokio::join!(undo, self.node.wait_synced(), self.reporter.delivered()) };
        tokio::select! {
            _ = timeout(FLUSH_TIMEOUT, last_writes) => {}
            Ok(()) = interrupts.changed() => {}
        }
        if may_have_detached && !is_undone {
            let node = self.cluster.node_name();
            self.reporter
                .warn(format!("a pod may still be out of its ReplicaSet; run: last-call restore {node}"));
        }
        let is_cordoned = self.node.wait_synced().now_or_never().map(|synced| synced.cordoned);
        EndedByHand { report, cut, is_cordoned }
    }

    /// Returns when the watch, or the Node's writer, finds the drain undone.
    async fn called_off(&self) {
        let watched = async {
            let (mut watch, mut standing) = (self.cluster.watch_node(), Standing::default());
            loop {
                let Some(node) = watch.next().await.into_node() else { continue };
                if standing.is_lost_in(&node) {
                    return;
                }
                // The watch may have missed the time in which the node was cordoned.
                self.node.review(node);
            }
        };
        tokio::select! {
            () = watched => {}
            _ = self.node.overruled() => {}
        }
    }
}
