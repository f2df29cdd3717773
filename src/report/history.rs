//! One Interruption for each notice that drains the node: the account that is still there the next morning.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::{Mutex, watch};

use super::facts::cause_among;
use crate::clock::Moment;
use crate::cluster::{ApiError, Cluster};
use crate::model::{ActiveNotice, Interruption, NoticeId};
use crate::progress::{Progress, Reporter, Sink};

/// How long a write is tried. It outlasts the upgrade of a control plane.
const TIMEOUT: Duration = Duration::from_mins(10);
/// How long the first write waits for the first removals. It must be in before the power goes.
const MAX_DEFERRAL: Duration = Duration::from_secs(1);

pub struct History {
    cluster: Cluster,
    reporter: Reporter,
    /// The Node's.
    labels: BTreeMap<String, String>,
    causes: Vec<ActiveNotice>,
    /// One for each of those that a drain has named as its cause. A shutdown that follows a preemption has none.
    open: BTreeMap<NoticeId, Arc<Account>>,
}

struct Account {
    wanted: watch::Sender<Interruption>,
    /// `None` until it has been created. The lock keeps the writes in order.
    written: Mutex<Option<Interruption>>,
}

impl History {
    pub fn new(cluster: &Cluster, reporter: &Reporter) -> Self {
        let (labels, causes, open) = Default::default();
        Self { cluster: cluster.clone(), reporter: reporter.clone(), labels, causes, open }
    }

    fn open(&mut self, cause: &str) {
        let Some(notice) = cause_among(&self.causes, cause) else { return };
        let account = self.open.entry(notice.id.clone()).or_insert_with(|| {
            let wanted = watch::Sender::new(Interruption::new(&self.cluster.origin(), &self.labels, notice));
            Arc::new(Account { wanted, written: Mutex::default() })
        });
        account.wanted.send_modify(|wanted| wanted.spec.deadline = notice.deadline);
    }

    fn change_all(&self, change: impl Fn(&mut Interruption)) {
        self.open.values().for_each(|account| self.change(account.clone(), &change));
    }

    fn change(&self, account: Arc<Account>, change: impl Fn(&mut Interruption)) {
        account.wanted.send_modify(change);
        let (cluster, reporter) = (self.cluster.clone(), self.reporter.clone());
        self.reporter.deliver(async move {
            match Box::pin(account.write(&cluster)).await {
                // The CRD and the right are optional, and `check` says what is missing.
                Err(error) if error.is_forbidden() || error.code() == Some(StatusCode::NOT_FOUND) => {}
                Err(error) => reporter.warn(format!("the Interruption was not written: {error}")),
                Ok(()) => {}
            }
        });
    }
}

impl Account {
    async fn write(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let (client, mut written) = (&cluster.client, self.written.lock().await);
        if written.is_none() {
            client.give_way(MAX_DEFERRAL).await;
            // A 403 is final at once, or it would keep the machine waiting. The next change tries again.
            let new = self.wanted.borrow().clone();
            match client.retry_with_timeout(TIMEOUT, || cluster.create_interruption(&new)).await? {
                None => *written = Some(new),
                Some(earlier) => {
                    *written = Some(Interruption { status: earlier.clone(), ..new });
                    self.wanted.send_modify(|wanted| {
                        let later = std::mem::replace(&mut wanted.status, earlier);
                        wanted.status.merge(later);
                    });
                }
            }
        }
        let wanted = self.wanted.borrow().clone();
        if written.as_ref() != Some(&wanted) {
            match client.retry_forbidden(TIMEOUT, || cluster.update_interruption(&wanted)).await {
                // It has been pruned in mid-drain.
                Err(error) if error.code() == Some(StatusCode::NOT_FOUND) => {
                    client.retry_with_timeout(TIMEOUT, || cluster.create_interruption(&wanted)).await?;
                }
                updated => updated?,
            }
            *written = Some(wanted);
        }
        Ok(())
    }
}

impl Sink for History {
    fn take(&mut self, progress: &Progress) {
        match progress {
            Progress::NodeSeen { labels, .. } => self.labels.clone_from(labels),
            Progress::Causes(causes) => {
                self.causes.clone_from(causes);
                let has_ended = |id: &NoticeId, _: &mut _| causes.iter().all(|notice| notice.id != *id);
                for (_, account) in self.open.extract_if(.., has_ended).collect::<Vec<_>>() {
                    self.change(account, |it| it.status.call_off(Moment::now()));
                }
            }
            Progress::Planned(plan) => {
                self.open(&plan.spec.cause);
                self.change_all(|it| it.status.plan(plan));
            }
            Progress::Outage(workload) => self.change_all(|it| it.status.outage(workload)),
            Progress::DrainEnded(report) => {
                self.open(&report.cause);
                self.change_all(|it| it.status.end(report));
            }
            _ => {}
        }
    }
}
