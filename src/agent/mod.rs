//! The agent's decisions, as one pure step: readings, the node's record and the time go in, effects come out.

#![deny(clippy::disallowed_methods)]

mod notices;
mod ownership;
mod policy;
#[cfg(test)]
mod tests;
mod triggers;

pub use self::policy::Policy;
use self::triggers::DrainTriggers;
use crate::clock::Moment;
use crate::model::{
    AUTO_SCALING, Action, ActiveNotice, AgentState, Clearance, Drain, DrainSpec, DrainState, Ending, Held,
    Kind, KubeletGrace, LifecycleTimeouts, NoticeId, Observation, Outcome, Reading, Response,
};

/// How many notices that have ended are remembered as this agent's own, for as long as the record may still hold them.
const MAX_ENDED: usize = 64;

#[derive(Clone, Debug)]
pub struct Boot {
    pub id: String,
    pub at: Moment,
}

#[derive(Debug)]
pub enum Input {
    Observed(Observation),
    /// The drain has got this far.
    Drain(DrainState),
    /// The timeouts of the lifecycle hook that holds this notice, or `None` if they are not to be had for now.
    LifecycleTimeouts(NoticeId, Option<LifecycleTimeouts>),
    /// Whether the Node shows the kubelet's own graceful shutdown under way.
    KubeletStopping(bool),
    KubeletGrace(Option<KubeletGrace>),
    /// `restore` has called these off.
    Restored(Vec<ActiveNotice>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Noticed(ActiveNotice, Response),
    Moved(ActiveNotice),
    Ended(ActiveNotice, Ending),
    /// Make the node's marks and record so. Always ahead of the effects below.
    Reconcile(Intent),
    /// Begin a drain, or give the one under way new terms. One that has an outcome only goes on watching the pods.
    Drain(DrainSpec, DrainState),
    /// No notice calls for the drain any more. Stop it, and take back what can be.
    Stop,
    /// The terms of the next drain whose notice is waiting for its lead. Always behind the effects above.
    Forecast(Option<DrainSpec>),
    /// Every notice in force, for whatever keeps the machine waiting.
    Hold(Vec<Held>),
}

/// The state in which the agent wants its node.
#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    pub state: AgentState,
    /// The notices that call for a cordon or a drain at present.
    pub claims: Vec<(NoticeId, Action)>,
    /// The notices that the agent has held lately. Any other in the record is another agent's.
    pub held: Vec<NoticeId>,
    /// The sources that the agent reads. What the record holds of others is not its own to change.
    pub sources: Vec<&'static str>,
}

impl Intent {
    /// The notices that call for its drain.
    pub fn causes(&self) -> Vec<ActiveNotice> {
        let AgentState { notices, drain, .. } = &self.state;
        notices
            .iter()
            .filter(|notice| drain.as_ref().is_some_and(|drain| drain.notices.contains(&notice.id)))
            .cloned()
            .collect()
    }
}

#[derive(Clone, Debug)]
pub struct Agent {
    policy: Policy,
    boot: Boot,
    state: AgentState,
    sources: Vec<&'static str>,
    /// The newest last.
    held: Vec<NoticeId>,
    /// The terms of the drain that this process is running, or watching over.
    running: Option<DrainSpec>,
    forecast: Option<DrainSpec>,
    kept: Option<Intent>,
    /// By the latest reading, never by the record: an event's list of VMs can grow.
    releasable: Vec<NoticeId>,
    /// The scale-ins whose lifecycle hook is being asked for its timeout.
    awaiting_window: Vec<NoticeId>,
    holding: Vec<Held>,
    kubelet_is_stopping: bool,
    effects: Vec<Effect>,
}

impl Agent {
    /// It knows of nothing before [`Self::adopt`].
    pub fn new(policy: Policy, boot: Boot) -> Self {
        Self {
            policy,
            state: AgentState { boot_id: boot.id.clone(), ..AgentState::default() },
            sources: Vec::new(),
            held: Vec::new(),
            boot,
            running: None,
            forecast: None,
            kept: None,
            releasable: Vec::new(),
            awaiting_window: Vec::new(),
            holding: Vec::new(),
            kubelet_is_stopping: false,
            effects: Vec::new(),
        }
    }

    /// Begins to read `sources`, and takes up from what the node's record holds of them.
    pub fn adopt(&mut self, sources: &[&'static str], recorded: &AgentState) {
        let mut adopted = recorded.of_sources(sources);
        for notice in std::mem::take(&mut adopted.restored) {
            self.serve(&notice, Ending::Restored);
        }
        self.sources.extend(sources);
        self.state.merge(adopted);
        self.note_held();
        if recorded.boot_id != self.boot.id {
            self.end_with_reboot(sources);
        }
    }

    /// Whether it runs a drain that has no outcome yet.
    pub fn is_draining(&self) -> bool {
        self.running.is_some() && self.state.drain.as_ref().is_some_and(|drain| drain.state.outcome.is_none())
    }

    pub fn reads(&self, source: &str) -> bool {
        self.sources.contains(&source)
    }

    fn note_held(&mut self) {
        for notice in &self.state.notices {
            if !self.held.contains(&notice.id) {
                self.held.push(notice.id.clone());
            }
        }
        if self.held.len() > self.state.notices.len() + MAX_ENDED {
            let oldest =
                self.held.iter().position(|id| self.state.notices.iter().all(|notice| notice.id != *id));
            self.held.remove(oldest.unwrap_or_default());
        }
    }

    pub fn step(&mut self, inputs: impl IntoIterator<Item = Input>, now: Moment) -> Vec<Effect> {
        for input in inputs {
            match input {
                Input::Observed(Observation { source, reading: Reading::Known(listing), at }) => {
                    self.take_in(source, &listing, at);
                }
                Input::Observed(Observation { reading: Reading::Unknown(_), .. }) => {}
                Input::Drain(state) => {
                    if let Some(drain) = &mut self.state.drain {
                        drain.state = state;
                    }
                }
                Input::LifecycleTimeouts(id, timeouts) => self.take_lifecycle_timeouts(&id, timeouts),
                Input::KubeletStopping(is_stopping) => self.kubelet_is_stopping = is_stopping,
                Input::KubeletGrace(grace) => self.policy.kubelet_grace = grace,
                Input::Restored(notices) => self.end(Ending::Restored, |active| active.is_among(&notices)),
            }
        }
        self.lapse(now);
        let steering = self.steer(now);
        self.reconcile(now);
        self.effects.extend(steering);
        self.forecast(now);
        self.hold(now);
        std::mem::take(&mut self.effects)
    }

    /// When a step is due even if nothing is read.
    pub fn wakes_at(&self, now: Moment) -> Option<Moment> {
        let times = self.state.notices.iter().flat_map(|notice| [self.acts_at(notice), notice.lapses_at()]);
        times.flatten().filter(|time| *time > now).min()
    }

    fn action(&self, notice: &ActiveNotice, now: Moment) -> Action {
        let action = self.policy.response(notice.kind).action;
        if self.is_early(notice, now) { action.min(Action::Report) } else { action }
    }

    /// Whether the notice is still waiting for its lead, or for its window.
    fn is_early(&self, notice: &ActiveNotice, now: Moment) -> bool {
        self.acts_at(notice).is_some_and(|acts_at| now < acts_at)
    }

    /// Whether the end of the drain lets the machine go ahead of the notice's deadline.
    fn holds_machine(&self, notice: &ActiveNotice) -> bool {
        notice.kind == Kind::Shutdown
            || (self.policy.has_lifecycle_hook && notice.source == AUTO_SCALING)
            || (self.policy.release && self.releasable.contains(&notice.id))
    }

    /// Brings the drain in line with the notices that call for one.
    fn steer(&mut self, now: Moment) -> Option<Effect> {
        let was_simulated =
            self.running.as_ref().map_or(self.state.is_simulating(), |spec| spec.is_simulated);
        let triggers = DrainTriggers::new(
            self.state.notices.iter().filter(|n| self.action(n, now) == Action::Drain).collect(),
        );
        if triggers.0.is_empty() {
            self.running = None;
            return self.state.drain.take().map(|_| Effect::Stop);
        }
        let notices = triggers.0.iter().map(|notice| notice.id.clone()).collect();
        // A game day's drain, and its hooks, count for nothing when the machine really goes.
        let is_same_kind = triggers.0.iter().all(|notice| notice.is_simulated() == was_simulated);
        let (drain, is_new) = match self.state.drain.take().filter(|_| is_same_kind) {
            Some(drain) if triggers.is_met_by(&drain, self.running.is_some(), now) => {
                // A pod that lands on the drained node must be gone by the deadline as it now is.
                let moved =
                    triggers.next_deadline(now).filter(|_| drain.state.outcome == Some(Outcome::Drained));
                (Drain { notices, deadline: moved.or(drain.deadline), ..drain }, false)
            }
            earlier => {
                let mut state = earlier.map(|drain| drain.state).unwrap_or_default();
                // A drain that follows one that has ended gives the replacements another try, and has its own result.
                if state.outcome.take().is_some() {
                    state = DrainState { finished_hooks: state.finished_hooks, ..DrainState::default() };
                }
                (Drain { notices, start: now, deadline: triggers.deadline(now), state }, true)
            }
        };
        let kubelet_is_stopping = self.kubelet_is_stopping && drain.deadline.is_some();
        let is_machine_held = triggers.0.iter().any(|notice| self.holds_machine(notice));
        let spec =
            DrainSpec { is_machine_held, kubelet_is_stopping, ..triggers.spec(drain.start, drain.deadline) };
        let is_kubelets = kubelet_is_stopping || triggers.has_preemption();
        let spec = spec.with_kubelet_grace(self.policy.kubelet_grace.filter(|_| is_kubelets));
        let state = drain.state.clone();
        self.state.drain = Some(drain);
        if self.running.replace(spec.clone()).as_ref() == Some(&spec) && !is_new {
            return None;
        }
        Some(Effect::Drain(spec, state))
    }

    fn reconcile(&mut self, now: Moment) {
        let claims = self.state.notices.iter().map(|notice| (notice.id.clone(), self.action(notice, now)));
        let claims = claims.filter(|(_, action)| *action >= Action::Cordon).collect();
        self.note_held();
        let intent = Intent {
            held: self.held.clone(),
            state: self.state.clone(),
            claims,
            sources: self.sources.clone(),
        };
        if self.kept.as_ref() != Some(&intent) {
            self.kept = Some(intent.clone());
            self.effects.push(Effect::Reconcile(intent));
        }
    }

    fn forecast(&mut self, now: Moment) {
        let will_drain = |notice: &&ActiveNotice| {
            self.is_early(notice, now) && self.policy.response(notice.kind).action == Action::Drain
        };
        let next = self.state.notices.iter().filter(will_drain).min_by_key(|notice| notice.deadline);
        let forecast = next.and_then(|notice| {
            Some(DrainTriggers(vec![notice]).spec(self.acts_at(notice)?, Some(notice.deadline?)))
        });
        if self.forecast != forecast {
            self.forecast.clone_from(&forecast);
            self.effects.push(Effect::Forecast(forecast));
        }
    }

    fn hold(&mut self, now: Moment) {
        let AgentState { notices, drain, .. } = &self.state;
        for ids in [&mut self.releasable, &mut self.awaiting_window] {
            ids.retain(|id| notices.iter().any(|notice| notice.id == *id));
        }
        let clearance = |notice: &ActiveNotice| match drain {
            _ if self.is_early(notice, now) => Clearance::Wait,
            Some(Drain { state: DrainState { outcome: None, .. }, .. }) => Clearance::Wait,
            Some(Drain { state: DrainState { outcome: Some(outcome), .. }, notices, .. })
                if notices.contains(&notice.id) =>
            {
                Clearance::Ended(*outcome)
            }
            _ => Clearance::NoDrain,
        };
        let held = notices.iter().map(|notice| Held {
            notice: notice.clone(),
            clearance: clearance(notice),
            is_releasable: self.policy.release && self.releasable.contains(&notice.id),
        });
        let held: Vec<_> = held.collect();
        if self.holding != held {
            self.holding.clone_from(&held);
            self.effects.push(Effect::Hold(held));
        }
    }
}
