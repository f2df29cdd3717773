//! Carries a plan out against the clock.

mod entry;
mod hand_over;
mod ledger;
mod rehearsal;
mod removal;
mod rollback;
mod tiers;
mod volumes;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use self::entry::Entry;
use self::ledger::Ledger;
pub use self::rehearsal::Survey;
pub use self::rollback::{Whose, rollback};
use self::tiers::Tiers;
use crate::clock::{Moment, until};
use crate::cluster::{ApiError, Change, Cluster, Watch};
use crate::model::{Budgets, DrainReport, DrainSpec, Outcome, Pod};
use crate::plan::{Removal, Rules};
use crate::progress::{Progress, Reporter};

/// The drain ends this long before the deadline, so that its result still gets out.
const REPORTING_TIME: Duration = Duration::from_millis(500);
/// How long the pods wait for the list of budgets. Without it, each goes through the Eviction API.
const BUDGETS_WAIT: Duration = Duration::from_secs(1);
/// How long the pods wait for the node's marks, which keep their replacements off the node.
const NODE_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Drainer {
    pub cluster: Cluster,
    pub rules: Arc<Rules>,
    pub reporter: Reporter,
}

impl Drainer {
    /// Drains until every pod is gone, the deadline is near, or `stop` comes. Each new order is planned for.
    ///
    /// `exclude_from_load_balancers` hears whether load balancers may drop the node. Its future tells when the node is marked.
    pub async fn drain<F: Future<Output = ()>>(
        &self,
        specs: &mut watch::Receiver<DrainSpec>,
        exclude_from_load_balancers: impl Fn(bool) -> F,
        stop: impl Future<Output = ()>,
    ) -> Arc<DrainReport> {
        let mut end = pin!({
            let specs = specs.clone();
            async {
                select(pin!(stop), pin!(time_is_up(specs))).await;
            }
        });
        let mut watch = self.cluster.watch_cached_pods();
        let mut refusal = None;
        let opened = tokio::select! {
            ledger = self.open_ledger(&mut watch, &mut refusal) => Some(ledger),
            () = &mut end => None,
        };
        let spec = specs.borrow_and_update().clone();
        let Some(ledger) = opened else {
            let error = Some(unlisted(&refusal.unwrap_or(ApiError::Silent)));
            return self.conclude(DrainReport { error, ..self.report(&spec, Outcome::Incomplete) });
        };

        let (sender, mut notes) = mpsc::unbounded_channel();
        let mut tiers = Tiers::new(self, ledger, &spec, sender);
        let mut volumes = tiers.volumes.subscribe();
        let mut shedding = !tiers.protects_a_pod(Moment::now());
        timeout(NODE_WAIT, exclude_from_load_balancers(shedding)).await.ok();
        tiers.first_delete = tiers.plan.schedule.first_delete(self.rules.deregistration_delay, Moment::now());

        let (mut change, mut listed_again) = (None, false);
        loop {
            let now = Moment::now();
            // Notes first: the one that announces a request is older than the change that shows its effect.
            while let Ok((uid, note)) = notes.try_recv() {
                tiers.ledger.take_note(&uid, note, now);
            }
            while let Some(change) = change.take().or_else(|| watch.try_next()) {
                tiers.ledger.apply(change, &tiers.plan.spec, now);
            }
            tiers.advance(now);
            if shedding == tiers.protects_a_pod(now) {
                shedding = !shedding;
                drop(exclude_from_load_balancers(shedding));
            }
            if tiers.awaits_current_list() && !std::mem::replace(&mut listed_again, true) {
                watch = self.cluster.watch_pods();
            }
            if tiers.is_over(now) {
                break;
            }
            tokio::select! {
                biased;
                () = &mut end => break,
                Ok(()) = specs.changed() => tiers.replan(&specs.borrow_and_update(), Moment::now()),
                Some((uid, note)) = notes.recv() => tiers.ledger.take_note(&uid, note, Moment::now()),
                next = watch.next() => change = Some(next),
                _ = volumes.changed() => {}
                () = until(tiers.wakes_at(now)) => {}
            }
        }
        self.close(tiers).await
    }

    async fn open_ledger(&self, watch: &mut Watch<Pod>, refusal: &mut Option<ApiError>) -> Ledger {
        let listed = async {
            loop {
                match watch.next().await {
                    Change::Listed(pods) => return pods,
                    Change::Failed(error) if refusal.is_none() && !error.is_transient() => {
                        self.reporter.warn(format!("the node's pods cannot be listed: {error}"));
                        *refusal = Some(error);
                    }
                    _ => {}
                }
            }
        };
        let (pods, budgets) = match self.rules.removal {
            Removal::Delete => (listed.await, None),
            Removal::Auto | Removal::Evict => with_budgets(&self.cluster, listed).await,
        };
        Ledger::new(self.rules.clone(), self.reporter.clone(), pods, budgets, Moment::now())
    }

    async fn close(&self, tiers: Tiers<'_>) -> Arc<DrainReport> {
        let error = tiers.awaits_current_list().then(|| unlisted(&ApiError::Silent));
        let Tiers { ledger, plan, hand_overs, volumes, .. } = tiers;
        let is_drained = error.is_none() && ledger.remaining().next().is_none();
        let outcome = if is_drained { Outcome::Drained } else { Outcome::Incomplete };
        let mut pods: Vec<_> = ledger.entries().map(Entry::report).collect();
        pods.sort_by(|a, b| (a.tier.is_none(), a.tier, &a.id).cmp(&(b.tier.is_none(), b.tier, &b.id)));
        ledger.remaining().for_each(|(entry, _)| hand_overs.retract(&entry.pod.id));
        drop(ledger);
        let volumes_released = volumes.borrow().released();
        let report =
            self.conclude(DrainReport { error, volumes_released, pods, ..self.report(&plan.spec, outcome) });
        timeout(REPORTING_TIME, hand_overs.flush()).await.ok();
        report
    }

    fn report(&self, spec: &DrainSpec, outcome: Outcome) -> DrainReport {
        DrainReport::new(self.cluster.node_name(), spec, outcome, self.cluster.dry_run())
    }

    fn conclude(&self, report: DrainReport) -> Arc<DrainReport> {
        let report = Arc::new(report);
        self.reporter.emit(Progress::DrainEnded(report.clone()));
        report
    }
}

fn unlisted(why: &ApiError) -> String {
    format!("the node's pods could not be listed: {why}")
}

/// Lists the budgets while `pods` runs, and for a moment longer.
async fn with_budgets<T>(cluster: &Cluster, pods: impl Future<Output = T>) -> (T, Option<Budgets>) {
    match select(pin!(pods), pin!(cluster.budgets())).await {
        Either::Left((pods, budgets)) => (pods, timeout(BUDGETS_WAIT, budgets).await.ok().flatten()),
        Either::Right((budgets, pods)) => (pods.await, budgets),
    }
}

async fn time_is_up(mut specs: watch::Receiver<DrainSpec>) {
    loop {
        let end = specs.borrow_and_update().deadline.map(|deadline| deadline - REPORTING_TIME);
        tokio::select! {
            () = until(end) => return,
            Ok(()) = specs.changed() => {}
        }
    }
}
