//! Hands each of the agent's effects to the part that carries it out. None of them is waited for.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::agent::Effect;
use crate::cluster::Cluster;
use crate::drain::{Drainer, Whose, take_back};
use crate::model::{Order, Outcome};
use crate::node::{Keeper, Wish};
use crate::notice::Cloud;
use crate::notice::shutdown::Shutdown;
use crate::progress::{PARTING, Progress};

/// How long the result may keep a drained machine waiting, so that it is on record before the machine goes.
const RECORDING: Duration = Duration::from_secs(1);
/// A write that was in flight when its drain was called off has landed by then.
const LANDING: Duration = Duration::from_millis(250);

pub struct Effects {
    drainer: Drainer,
    keeper: Keeper,
    cloud: Arc<OnceLock<Cloud>>,
    shutdown: Shutdown,
    drain: Option<Running>,
    /// What must not be cut short by the end of the process.
    chores: TaskTracker,
    taking_back: Option<AbortOnDropHandle<()>>,
    letting_go: Option<AbortOnDropHandle<()>>,
}

struct Running {
    orders: watch::Sender<Order>,
    task: AbortOnDropHandle<(watch::Receiver<Order>, Outcome)>,
}

impl Effects {
    pub fn new(drainer: Drainer, keeper: Keeper, cloud: Arc<OnceLock<Cloud>>, shutdown: Shutdown) -> Self {
        Self {
            drainer,
            keeper,
            cloud,
            shutdown,
            drain: None,
            chores: TaskTracker::new(),
            taking_back: None,
            letting_go: None,
        }
    }

    pub fn parts(&self) -> (Cluster, Keeper) {
        (self.drainer.cluster.clone(), self.keeper.clone())
    }

    pub fn apply(&mut self, effect: Effect) {
        let Drainer { cluster, reporter, .. } = self.drainer.clone();
        match effect {
            Effect::Noticed(notice, response) => reporter.emit(Progress::Noticed(notice, response)),
            Effect::Moved(notice) => reporter.emit(Progress::NoticeMoved(notice)),
            Effect::Ended(notice, ending) => reporter.emit(Progress::NoticeEnded(notice, ending)),
            Effect::Keep(intent) => self.keeper.want(Wish::Agent(intent)),
            Effect::Drain(order) => match &self.drain {
                Some(running) => drop(running.orders.send_replace(order)),
                None => self.begin(order),
            },
            Effect::Stop => {
                reporter.emit_if(self.drain.take().is_some(), Progress::DrainCalledOff);
                self.taking_back = Some(AbortOnDropHandle::new(self.chores.spawn(async move {
                    sleep(LANDING).await;
                    take_back(&cluster, Whose::TheAgents, &reporter).await;
                })));
            }
            Effect::Release(id) => {
                let Some(cloud) = self.cloud.get().cloned().filter(|_| cluster.dry_run().is_none()) else {
                    return;
                };
                let recorded = self.recorded();
                self.chores.spawn(async move {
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

    fn begin(&mut self, order: Order) {
        let (drainer, keeper) = (self.drainer.clone(), self.keeper.clone());
        let (orders, mut received) = watch::channel(order);
        let task = tokio::spawn(async move {
            let outcome = if drainer.cluster.dry_run().is_some() {
                let order = received.borrow_and_update().clone();
                drainer.rehearse_now(&order).await
            } else {
                drainer
                    .drain(&mut received, |shed| keeper.shed_traffic(shed), std::future::pending())
                    .await
                    .outcome
            };
            (received, outcome)
        });
        self.taking_back = None;
        self.drain = Some(Running { orders, task: AbortOnDropHandle::new(task) });
    }

    /// Never returns while there is no drain. Cancel safe.
    pub async fn drain_ended(&mut self) -> Outcome {
        loop {
            let Some(running) = &mut self.drain else { return std::future::pending().await };
            match (&mut running.task).await {
                // An order that came as the drain was closing has not been carried out.
                Ok((orders, _)) if orders.has_changed().unwrap_or(false) => {
                    self.begin(orders.borrow().clone());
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
    pub async fn part(&self) {
        self.chores.close();
        timeout(PARTING, async {
            tokio::join!(self.keeper.settled(), self.chores.wait(), self.drainer.reporter.delivered())
        })
        .await
        .ok();
    }

    fn recorded(&self) -> impl Future<Output = ()> + use<> {
        let (keeper, reporter) = (self.keeper.clone(), self.drainer.reporter.clone());
        async move {
            drop(timeout(RECORDING, async { tokio::join!(keeper.settled(), reporter.delivered()) }).await);
        }
    }
}
