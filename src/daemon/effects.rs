//! Hands each of the agent's effects to the part that carries it out. None of them is waited for.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::agent::Effect;
use crate::drain::{Drainer, Occasion, OtherDrains, Runner, Terms};
use crate::hold::{Hold, Holds};
use crate::model::{DrainSpec, DrainState, Held, Outcome};
use crate::node::DesiredState;
use crate::progress::{FLUSH_TIMEOUT, Progress};

/// How long the result may keep a drained machine waiting, so that it is on record before the machine goes.
const RECORDING: Duration = Duration::from_secs(1);

pub struct Effects {
    pub drainer: Drainer,
    holds: Holds,
    held: Vec<Held>,
    drain: Option<Running>,
    /// The record had a drain when this process started, and it has run none yet.
    pub found_a_drain: bool,
    /// What must not be cut short by the end of the process.
    background: TaskTracker,
    forecast: Option<DrainSpec>,
    /// `None` until the Node has been seen.
    others: Option<OtherDrains>,
    upkeep: Option<AbortOnDropHandle<()>>,
}

enum Running {
    Drain(Box<Runner>),
    Rehearsal(BoxFuture<'static, Outcome>),
}

impl Effects {
    pub fn new(drainer: Drainer) -> Self {
        let Drainer { node, reporter, .. } = drainer.clone();
        let recorded = move || {
            let (node, reporter) = (node.clone(), reporter.clone());
            timeout(RECORDING, async move { tokio::join!(node.wait_synced(), reporter.delivered()) })
                .map(drop)
                .boxed()
        };
        Self {
            drainer,
            holds: Holds::new(recorded),
            held: Vec::new(),
            drain: None,
            found_a_drain: false,
            background: TaskTracker::new(),
            forecast: None,
            others: None,
            upkeep: None,
        }
    }

    pub fn apply(&mut self, effect: Effect) {
        let Drainer { node, reporter, .. } = &self.drainer;
        match effect {
            Effect::Noticed(notice, response) => reporter.emit(Progress::Noticed(notice, response)),
            Effect::Moved(notice) => reporter.emit(Progress::NoticeMoved(notice)),
            Effect::Ended(notice, ending) => reporter.emit(Progress::NoticeEnded(notice, ending)),
            Effect::Reconcile(intent) => {
                reporter.emit(Progress::Causes(intent.causes()));
                node.set_desired(DesiredState::Agent(intent.into()));
            }
            Effect::Drain(spec, recorded) => self.drain(spec, recorded),
            Effect::Stop => self.stop(),
            Effect::Forecast(forecast) => {
                self.forecast = forecast;
                if self.others != Some(OtherDrains::Running) {
                    self.begin_upkeep(Occasion::Change(self.background.token()));
                }
            }
            Effect::Hold(held) => {
                self.held = held;
                self.holds.update(&self.held);
            }
        }
    }

    /// The pods are another drain's to look after while it is on. What it leaves behind is undone.
    pub fn set_other_drains(&mut self, others: OtherDrains) {
        match (self.others.replace(others), others) {
            (Some(before), _) if before == others => {}
            (_, OtherDrains::Running) => self.upkeep = None,
            (None, _) => self.begin_upkeep(Occasion::Start),
            (Some(_), _) => self.begin_upkeep(Occasion::Change(self.background.token())),
        }
    }

    fn begin_upkeep(&mut self, occasion: Occasion) {
        if self.drain.is_none() && self.drainer.cluster.dry_run().is_none() {
            let upkeep = self.drainer.clone().upkeep(
                self.forecast.clone(),
                occasion,
                self.others.unwrap_or(OtherDrains::None),
            );
            self.upkeep = Some(AbortOnDropHandle::new(tokio::spawn(upkeep)));
        }
    }

    fn drain(&mut self, spec: DrainSpec, recorded: DrainState) {
        let terms = Terms { spec, recorded, is_resumed: std::mem::take(&mut self.found_a_drain) };
        self.upkeep = None;
        if let Some(Running::Drain(runner)) = &mut self.drain
            && runner.machine.spec.is_simulated == terms.spec.is_simulated
        {
            runner.set_terms(terms);
        } else if self.drainer.cluster.dry_run().is_none() {
            self.drain = Some(Running::Drain(Box::new(self.drainer.start(terms))));
        } else if terms.recorded.outcome.is_none() {
            let drainer = self.drainer.clone();
            self.drain =
                Some(Running::Rehearsal(async move { drainer.rehearse_now(&terms.spec).await }.boxed()));
        }
    }

    fn stop(&mut self) {
        let was_busy = match self.drain.take() {
            Some(Running::Drain(runner)) => runner.machine.is_busy(),
            rehearsal => rehearsal.is_some(),
        };
        self.drainer.reporter.emit_if(was_busy, Progress::DrainCalledOff);
        self.begin_upkeep(Occasion::Change(self.background.token()));
    }

    /// It is given the notices that are in force already, too.
    pub fn add_hold(&mut self, hold: Arc<dyn Hold>) {
        self.holds.add(hold);
        self.holds.update(&self.held);
    }

    /// Runs the drain, if there is one, until its state changes. Cancel safe.
    pub async fn drain_changed(&mut self) -> DrainState {
        match &mut self.drain {
            Some(Running::Drain(runner)) => runner.changed().await,
            Some(Running::Rehearsal(rehearsal)) => {
                let outcome = Some(rehearsal.await);
                self.drain = None;
                DrainState { outcome, ..DrainState::default() }
            }
            None => pending().await,
        }
    }

    /// Waits a little for the last writes, Events and webhooks.
    pub async fn flush(mut self) {
        if let Some(Running::Drain(runner)) = self.drain.take() {
            self.background.spawn(runner.flush());
        }
        self.background.close();
        let Drainer { node, reporter, .. } = &self.drainer;
        timeout(FLUSH_TIMEOUT, async {
            tokio::join!(node.wait_synced(), self.holds.flush(), self.background.wait(), reporter.delivered())
        })
        .await
        .ok();
    }
}
