//! Hands each of the agent's effects to the part that carries it out. None of them is waited for.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::agent::Effect;
use crate::cluster::Cluster;
use crate::drain::{Drainer, Whose, rollback};
use crate::model::{DrainSpec, Outcome};
use crate::node::{DesiredState, NodeReconciler};
use crate::notice::Cloud;
use crate::notice::shutdown::Shutdown;
use crate::progress::{FLUSH_TIMEOUT, Progress};

/// How long the result may keep a drained machine waiting, so that it is on record before the machine goes.
const RECORDING: Duration = Duration::from_secs(1);
/// A write that was in flight when its drain was called off has landed by then.
const LANDING: Duration = Duration::from_millis(250);

pub struct Effects {
    drainer: Drainer,
    reconciler: NodeReconciler,
    cloud: Arc<OnceLock<Cloud>>,
    shutdown: Shutdown,
    drain: Option<Running>,
    /// What must not be cut short by the end of the process.
    background: TaskTracker,
    rolling_back: Option<AbortOnDropHandle<()>>,
    letting_go: Option<AbortOnDropHandle<()>>,
}

struct Running {
    specs: watch::Sender<DrainSpec>,
    task: AbortOnDropHandle<(watch::Receiver<DrainSpec>, Outcome)>,
}

impl Effects {
    pub fn new(
        drainer: Drainer,
        reconciler: NodeReconciler,
        cloud: Arc<OnceLock<Cloud>>,
        shutdown: Shutdown,
    ) -> Self {
        Self {
            drainer,
            reconciler,
            cloud,
            shutdown,
            drain: None,
            background: TaskTracker::new(),
            rolling_back: None,
            letting_go: None,
        }
    }

    pub fn parts(&self) -> (Cluster, NodeReconciler) {
        (self.drainer.cluster.clone(), self.reconciler.clone())
    }

    pub fn apply(&mut self, effect: Effect) {
        let Drainer { cluster, reporter, .. } = self.drainer.clone();
        match effect {
            Effect::Noticed(notice, response) => reporter.emit(Progress::Noticed(notice, response)),
            Effect::Moved(notice) => reporter.emit(Progress::NoticeMoved(notice)),
            Effect::Ended(notice, ending) => reporter.emit(Progress::NoticeEnded(notice, ending)),
            Effect::Reconcile(intent) => self.reconciler.set_desired(DesiredState::Agent(intent)),
            Effect::Drain(spec) => match &self.drain {
                Some(running) => drop(running.specs.send_replace(spec)),
                None => self.begin(spec),
            },
            Effect::Stop => {
                reporter.emit_if(self.drain.take().is_some(), Progress::DrainCalledOff);
                self.rolling_back = Some(AbortOnDropHandle::new(self.background.spawn(async move {
                    sleep(LANDING).await;
                    rollback(&cluster, Whose::TheAgents, &reporter).await;
                })));
            }
            Effect::Release(id) => {
                let Some(cloud) = self.cloud.get().cloned().filter(|_| cluster.dry_run().is_none()) else {
                    return;
                };
                let recorded = self.recorded();
                self.background.spawn(async move {
                    recorded.await;
                    match cloud.release(&id).await {
                        Ok(()) => reporter.emit(Progress::Released(id)),
                        Err(error) => reporter.warn(format!("event {id} was not approved: {error}")),
                    }
                });
            }
            Effect::LetShutdownProceed(proceed) => {
                let (recorded, shutdown) = (self.recorded(), self.shutdown.clone());
                shutdown.let_go(false);
                self.letting_go = proceed.then(|| {
                    AbortOnDropHandle::new(tokio::spawn(async move {
                        recorded.await;
                        shutdown.let_go(true);
                    }))
                });
            }
        }
    }

    fn begin(&mut self, spec: DrainSpec) {
        let (drainer, reconciler) = (self.drainer.clone(), self.reconciler.clone());
        let (specs, mut received) = watch::channel(spec);
        let task = tokio::spawn(async move {
            let outcome = if drainer.cluster.dry_run().is_some() {
                let spec = received.borrow_and_update().clone();
                drainer.rehearse_now(&spec).await
            } else {
                drainer
                    .drain(
                        &mut received,
                        |shed| reconciler.exclude_from_load_balancers(shed),
                        std::future::pending(),
                    )
                    .await
                    .outcome
            };
            (received, outcome)
        });
        self.rolling_back = None;
        self.drain = Some(Running { specs, task: AbortOnDropHandle::new(task) });
    }

    /// Never returns while there is no drain. Cancel safe.
    pub async fn drain_ended(&mut self) -> Outcome {
        loop {
            let Some(running) = &mut self.drain else { return std::future::pending().await };
            match (&mut running.task).await {
                // An order that came as the drain was closing has not been carried out.
                Ok((specs, _)) if specs.has_changed().unwrap_or(false) => {
                    self.begin(specs.borrow().clone());
                }
                ended => {
                    self.drain = None;
                    return ended.map_or(Outcome::Incomplete, |(_, outcome)| outcome);
                }
            }
        }
    }

    pub fn is_draining(&self) -> bool {
        self.drain.is_some()
    }

    /// Waits a little for the last writes, Events and webhooks.
    pub async fn flush(&self) {
        self.background.close();
        timeout(FLUSH_TIMEOUT, async {
            tokio::join!(
                self.reconciler.wait_synced(),
                self.background.wait(),
                self.drainer.reporter.delivered()
            )
        })
        .await
        .ok();
    }

    fn recorded(&self) -> impl Future<Output = ()> + use<> {
        let (reconciler, reporter) = (self.reconciler.clone(), self.drainer.reporter.clone());
        async move {
            drop(
                timeout(RECORDING, async { tokio::join!(reconciler.wait_synced(), reporter.delivered()) })
                    .await,
            );
        }
    }
}
