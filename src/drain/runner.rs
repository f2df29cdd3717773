//! Runs a drain: feeds the machine, passes its goals to the driver, and keeps a task for each thing that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::spawn;
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::driver::Driver;
use super::lookups::Lookups;
use super::machine::{DrainInput, Machine, Need, Terms};
use super::queue::{Feedback, Goal, WriteEvent, spare_connections};
use super::undo::reach;
use super::{Drainer, volumes};
use crate::clock::{Moment, until};
use crate::cluster::{Change, EvictionRequest, Watch};
use crate::model::{DrainReport, DrainState};

/// A step looks at every pod, so one step for each input would take quadratic time. After a step, routine inputs
/// are left to gather for this many times as long as it took, but no longer than [`MAX_BATCH_DELAY`].
const BATCH_FACTOR: u32 = 1000;
const MAX_BATCH_DELAY: Duration = Duration::from_millis(100);

/// A drain. It makes progress while [`Self::changed`] is awaited, and sends nothing more once it is dropped.
pub struct Runner {
    drainer: Drainer,
    pub machine: Machine,
    driver: Driver,
    lookups: Lookups,
    follow_ups: Lookups,
    rechecks: Lookups,
    may_use_cache: bool,
    tasks: BTreeMap<Need, AbortOnDropHandle<()>>,
    channel: (mpsc::UnboundedSender<DrainInput>, mpsc::UnboundedReceiver<DrainInput>),
    /// Asks the watch of the pods for a current list.
    relist: Arc<Notify>,
    /// For the next step.
    inputs: Vec<DrainInput>,
    batch_ends: Moment,
    wakes_at: Option<Moment>,
    /// The state that the drain's owner knows of.
    known: DrainState,
    _draining: TaskTrackerToken,
}

impl Drainer {
    pub fn start(&self, terms: Terms) -> Runner {
        let mut runner = Runner {
            drainer: self.clone(),
            known: terms.recorded.clone(),
            may_use_cache: terms.may_use_cache(),
            machine: Machine::new(self.cluster.origin(), self.rules.clone(), &self.hooks, terms),
            driver: Driver::new(&self.cluster),
            lookups: Lookups::new(&self.cluster),
            follow_ups: Lookups::for_outages(&self.cluster),
            rechecks: Lookups::for_rechecks(&self.cluster),
            tasks: BTreeMap::new(),
            channel: mpsc::unbounded_channel(),
            relist: Arc::default(),
            inputs: Vec::new(),
            batch_ends: Moment::now(),
            wakes_at: None,
            _draining: self.cluster.client.drains.token(),
        };
        runner.step(None);
        runner
    }
}

impl Runner {
    /// Works until the drain's state differs from what was last returned, or given in its terms. Cancel safe.
    pub async fn changed(&mut self) -> DrainState {
        while *self.machine.state() == self.known {
            let batch_ends = (!self.inputs.is_empty()).then_some(self.batch_ends);
            let next_step = self.wakes_at.into_iter().chain(batch_ends).min();
            tokio::select! {
                biased;
                all = self.driver.next() => all.into_iter().for_each(|one| self.receive(DrainInput::Write(one))),
                Some(input) = self.channel.1.recv() => self.receive(input),
                () = until(next_step) => {}
            }
            if Moment::now().is_past(next_step) || !self.inputs.iter().all(DrainInput::is_routine) {
                self.step(None);
            }
        }
        self.known = self.machine.state().clone();
        self.known.clone()
    }

    pub fn set_terms(&mut self, terms: Terms) {
        self.known = terms.recorded.clone();
        self.step(Some(DrainInput::Terms(terms)));
    }

    /// Ends the drain where it is, and returns its result.
    pub fn stop(&mut self) -> Arc<DrainReport> {
        if self.known.outcome.is_none() {
            self.step(None);
        }
        let (report, news) = self.machine.stop();
        self.drainer.reporter.emit_all(news);
        report
    }

    /// Sends nothing more but the retractions that are due, and waits for them and for detachments in flight.
    pub async fn flush(mut self) {
        self.tasks.clear();
        let retractions =
            self.machine.goals().into_iter().filter(|(_, goal)| matches!(goal, Goal::Retract(_)));
        reach(self.driver, retractions.map(|(pod, goal)| (pod.clone(), goal)).collect()).await;
    }

    fn receive(&mut self, input: DrainInput) {
        let is_list = matches!(input, DrainInput::Pods(Change::Listed(_)));
        if matches!(input, DrainInput::Write(Feedback { event: WriteEvent::NeedsList, .. })) {
            self.relist.notify_one();
        }
        self.inputs.push(input);
        for feedback in if is_list { self.driver.handle_list() } else { Vec::new() } {
            self.receive(DrainInput::Write(feedback));
        }
    }

    /// Takes in all that has happened, so that no input outlives the task that it came from.
    fn step(&mut self, last: Option<DrainInput>) {
        while let Ok(input) = self.channel.1.try_recv() {
            self.receive(input);
        }
        let now = Moment::now();
        self.drainer.reporter.emit_all(self.machine.step(self.inputs.drain(..).chain(last), now));
        self.driver.set_goals(self.machine.goals());
        self.driver.set_preparing(self.machine.is_preparing());
        let mut running = std::mem::take(&mut self.tasks);
        for need in self.machine.needs().collect::<BTreeSet<_>>() {
            let task = running.remove(&need).unwrap_or_else(|| self.provide(need.clone()));
            self.tasks.insert(need, task);
        }
        self.wakes_at = self.machine.wakes_at();
        self.batch_ends = now + MAX_BATCH_DELAY.min(BATCH_FACTOR * Moment::now().since(now));
    }

    fn provide(&self, need: Need) -> AbortOnDropHandle<()> {
        let Drainer { cluster, node, hooks, reporter, .. } = self.drainer.clone();
        let inputs = self.channel.0.clone();
        let tell = move |input| drop(inputs.send(input));
        let task = match need {
            Need::Pods(serial) => {
                let watch = if serial == 0 { cluster.watch_cached_pods() } else { cluster.watch_pods() };
                spawn(cluster.follow_pods(watch, self.relist.clone(), move |new| tell(DrainInput::Pods(new))))
            }
            Need::Requests => spawn(follow_requests(cluster.watch_eviction_requests(), tell)),
            Need::Lookup(lookup) => spawn(self.lookups.clone().follow(
                lookup,
                self.may_use_cache,
                move |it| tell(DrainInput::Found(it)),
            )),
            Need::Recheck { replica_set, .. } => {
                spawn(self.rechecks.clone().recheck(replica_set, move |it| tell(DrainInput::Found(it))))
            }
            Need::FollowUp(departure) => {
                let answer = self.follow_ups.clone().follow_up(departure.clone());
                spawn(answer.map(move |answer| tell(DrainInput::FollowedUp(departure, answer))))
            }
            Need::Budgets(_) => spawn(cluster.find_budgets(move |all| tell(DrainInput::Budgets(all)))),
            Need::KeptPods => spawn(cluster.follow_kept_pods(move |all| tell(DrainInput::KeptPods(all)))),
            Need::Cordon { exclude } => spawn(
                node.exclude_from_load_balancers(exclude, move |is_on| tell(DrainInput::Cordoned(is_on))),
            ),
            Need::Connections(pods) => {
                cluster.client.open_spares(spare_connections(pods, cluster.client.round_trip()));
                spawn(async {})
            }
            Need::Volumes(_, staying) => spawn(volumes::follow(cluster, staying, tell, reporter)),
            Need::Hook(id) => spawn(
                hooks.run(self.machine.hook_call(id), reporter).map(move |()| tell(DrainInput::HookEnded)),
            ),
        };
        AbortOnDropHandle::new(task)
    }
}

async fn follow_requests(mut watch: Watch<EvictionRequest>, tell: impl Fn(DrainInput)) {
    loop {
        tell(DrainInput::Requests(watch.next().await));
    }
}
