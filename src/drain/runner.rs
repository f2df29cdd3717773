//! Feeds a drain's machine with events, and carries out its commands. It decides nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::debug;

use super::attempt::Sender;
use super::machine::{Attempt, Command, Event, Machine, Status, Terms};
use super::rollback::RETRACT_TIMEOUT;
use super::{Drainer, volumes};
use crate::clock::{Moment, until};
use crate::cluster::{EvictionRequest, Lane, OVERRIDE, Watch};
use crate::model::{Method, Pod, PodId, ReplicaSet};
use crate::plan::Removal;

/// How many lost requests of one pod stay open: a mark and a delete. Each costs a connection.
const MAX_LINGERING: usize = 2;
/// A step looks at every pod, so one step for each event would take quadratic time. After a step, events are
/// left to gather for this many times as long as it took, but no longer than [`MAX_BATCH_DELAY`].
const BATCH_FACTOR: u32 = 20;
const MAX_BATCH_DELAY: Duration = Duration::from_millis(20);

/// A drain. It makes progress while [`Self::next`] is awaited, and sends nothing more once it is dropped.
pub struct Runner {
    drainer: Drainer,
    machine: Machine,
    pods: Watch<Pod>,
    requests: Option<Watch<EvictionRequest>>,
    replicas: BTreeMap<ReplicaSet, AbortOnDropHandle<()>>,
    /// By UID.
    announcements: BTreeMap<crate::model::Uid, AbortOnDropHandle<()>>,
    volumes: Option<AbortOnDropHandle<()>>,
    events: (mpsc::UnboundedSender<Event>, mpsc::UnboundedReceiver<Event>),
    /// By UID, the pod's latest attempt and the places for its lost requests.
    attempts: BTreeMap<crate::model::Uid, (DropGuard, Arc<Semaphore>)>,
    tasks: JoinSet<()>,
    /// Retractions and releases. They go on after the drain is dropped, so that its owner can wait for them.
    lasting: TaskTracker,
    has_released: bool,
    statuses: VecDeque<Status>,
    next_step: Instant,
}

impl Drainer {
    pub fn start(&self, terms: Terms) -> Runner {
        let cluster = self.cluster.clone();
        let hooks = self.hooks.all().map(|(id, _)| id);
        let hooks =
            hooks.filter(|id| terms.outcome.is_none() && !terms.finished_hooks.contains(&id.key())).collect();
        let mut runner = Runner {
            drainer: self.clone(),
            pods: if terms.needs_current_pods() { cluster.watch_pods() } else { cluster.watch_cached_pods() },
            machine: Machine::new(cluster.origin(), self.rules.clone(), terms, hooks, fastrand::u64(..)),
            requests: None,
            replicas: BTreeMap::new(),
            announcements: BTreeMap::new(),
            volumes: None,
            events: mpsc::unbounded_channel(),
            attempts: BTreeMap::new(),
            tasks: JoinSet::new(),
            lasting: TaskTracker::new(),
            has_released: false,
            statuses: VecDeque::new(),
            next_step: Instant::now(),
        };
        if self.rules.removal != Removal::Delete {
            runner.run(Command::ListBudgets);
        }
        runner
    }
}

impl Runner {
    /// Works until there is something to tell. Cancel safe.
    pub async fn next(&mut self) -> Status {
        loop {
            if let Some(status) = self.statuses.pop_front() {
                return status;
            }
            if Instant::now() < self.next_step {
                sleep_until(self.next_step).await;
            }
            let requests = async {
                match &mut self.requests {
                    Some(requests) => requests.next().await,
                    None => pending().await,
                }
            };
            let event = tokio::select! {
                biased;
                event = self.events.1.recv() => event,
                change = self.pods.next() => Some(Event::Pods(change)),
                change = requests => Some(Event::Requests(change)),
                () = until(self.machine.wakes_at()) => None,
            };
            self.step(event);
        }
    }

    pub fn set_terms(&mut self, terms: Terms) {
        if terms.outcome.is_none() {
            self.statuses.retain(|status| matches!(status, Status::HookEnded(_)));
        }
        self.step(Some(Event::Terms(terms)));
    }

    /// Makes [`Self::next`] return the result at once.
    pub fn stop(&mut self) {
        self.step(Some(Event::Stop));
    }

    /// Whether it has a result, and [`Self::next`] has returned that.
    pub fn has_result(&self) -> bool {
        self.machine.has_result() && self.statuses.is_empty()
    }

    pub fn is_simulated(&self) -> bool {
        self.machine.spec().is_simulated
    }

    pub fn is_reopened(&self) -> bool {
        self.machine.is_reopened()
    }

    /// Whether it may have released a pod from its ReplicaSet.
    pub fn has_released(&self) -> bool {
        self.has_released
    }

    /// Sends nothing more, and waits for the retractions and releases that are on their way.
    pub async fn flush(self) {
        let lasting = self.lasting.clone();
        drop(self);
        lasting.close();
        lasting.wait().await;
    }

    /// Takes all that has happened in one step. Attempts come ahead of the watch: the news of a request is
    /// older than the change that shows its effect.
    fn step(&mut self, first: Option<Event>) {
        let replies = std::iter::from_fn(|| self.events.1.try_recv().ok());
        let changes = std::iter::from_fn(|| self.pods.try_next().map(Event::Pods));
        let began = Instant::now();
        let commands = self.machine.step(first.into_iter().chain(replies).chain(changes), Moment::now());
        // A step that starts something is followed at once, as pods may be waiting for the answer.
        if commands.iter().all(|command| matches!(command, Command::Report(_) | Command::Cancel(_))) {
            self.next_step = Instant::now() + MAX_BATCH_DELAY.min(BATCH_FACTOR * began.elapsed());
        }
        for command in commands {
            self.run(command);
        }
        while self.tasks.try_join_next().is_some() {}
    }

    fn run(&mut self, command: Command) {
        let Drainer { cluster, node, reporter, .. } = &self.drainer;
        match command {
            Command::Attempt(attempt) => self.attempt(attempt),
            Command::Cancel(uid) => drop(self.attempts.remove(&uid)),
            Command::Retract(request) => {
                let cluster = cluster.clone();
                self.lasting.spawn(async move {
                    cluster.client.retry_with_timeout(RETRACT_TIMEOUT, || cluster.retract(&request)).await
                });
            }
            Command::Announce { pod, deadline, is_news } => self.announce(pod, deadline, is_news),
            Command::ListPods => {
                debug!("listing the pods again, as the first list came from a cache");
                self.pods = cluster.watch_pods();
            }
            Command::ListBudgets => {
                let cluster = cluster.clone();
                self.spawn(async move { Event::Budgets(cluster.budgets().await) });
            }
            Command::WarmUp(pods) => cluster.client.warm_up(pods),
            Command::WatchRequests => {
                _ = self.requests.get_or_insert_with(|| cluster.watch_eviction_requests());
            }
            Command::WatchReplicas(sets) => self.watch_replicas(sets),
            Command::WatchVolumes(staying) => {
                let follow =
                    volumes::follow(cluster.clone(), staying, self.events.0.clone(), reporter.clone());
                self.volumes = Some(AbortOnDropHandle::new(tokio::spawn(follow)));
            }
            Command::ExcludeFromLoadBalancers(exclude) => {
                let marked = node.exclude_from_load_balancers(exclude);
                self.spawn(async move {
                    marked.await;
                    Event::NodeMarked
                });
            }
            Command::RunHook(call) => {
                let (hooks, reporter) = (self.drainer.hooks.clone(), reporter.clone());
                self.spawn(async move {
                    hooks.run(&call, &reporter).await;
                    Event::HookEnded
                });
            }
            Command::Report(progress) => reporter.emit(progress),
            Command::Status(status) => self.statuses.push_back(status),
        }
    }

    fn attempt(&mut self, attempt: Box<Attempt>) {
        let Attempt { pod, serial, method, delay, .. } = &*attempt;
        debug!(%pod, serial, %method, ?delay, marks = attempt.mark.is_some(), "attempt");
        let (cluster, spec, cancelled) =
            (self.drainer.cluster.clone(), self.machine.spec(), CancellationToken::new());
        let earlier = self.attempts.remove(&pod.uid).map(|(_, lingering)| lingering);
        let lingering = earlier.unwrap_or_else(|| Arc::new(Semaphore::new(MAX_LINGERING)));
        self.attempts.insert(pod.uid.clone(), (cancelled.clone().drop_guard(), lingering.clone()));
        let message = spec.explain(cluster.node_name()) + if attempt.overrides { OVERRIDE } else { "" };
        let (by_hand, events) = (spec.is_manual(), self.events.0.clone());
        let is_release = attempt.method == Method::Replace;
        let sending = Sender { attempt, cluster, events, message, by_hand, cancelled, lingering }.run();
        if is_release {
            self.has_released = true;
            self.lasting.spawn(sending);
        } else {
            self.tasks.spawn(sending);
        }
    }

    /// Takes the place of the pod's last announcement.
    fn announce(&mut self, pod: PodId, deadline: Option<String>, is_news: bool) {
        let (Drainer { cluster, reporter, .. }, uid) = (self.drainer.clone(), pod.uid.clone());
        let sending = async move {
            let write = || cluster.announce(&pod, deadline.as_deref());
            let written = cluster.client.retry_in_lane(&Lane::Removals, !is_news, write).await;
            if let (Err(error), true) = (written, is_news) {
                reporter.warn(format!("pod {pod} was not told its deadline: {error}"));
            }
        };
        self.announcements.insert(uid, AbortOnDropHandle::new(tokio::spawn(sending)));
    }

    fn watch_replicas(&mut self, sets: BTreeSet<ReplicaSet>) {
        self.replicas.retain(|set, _| sets.contains(set));
        for set in sets {
            self.replicas.entry(set.clone()).or_insert_with(|| {
                let (mut watch, events) = (self.drainer.cluster.watch_replicas(&set), self.events.0.clone());
                AbortOnDropHandle::new(tokio::spawn(async move {
                    while events.send(Event::Replicas(set.clone(), watch.next().await)).is_ok() {}
                }))
            });
        }
    }

    fn spawn(&mut self, event: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.0.clone();
        self.tasks.spawn(async move {
            events.send(event.await).ok();
        });
    }
}
