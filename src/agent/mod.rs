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
    Action, ActiveNotice, AgentState, Drain, DrainSpec, Ending, Kind, NoticeId, Observation, Outcome,
    Reading, Response,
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
    DrainEnded(Outcome),
    /// A pod has landed on the drained node.
    DrainResumed,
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
    /// Begin a drain, or give the one under way new terms.
    Drain(DrainSpec),
    /// The drain has had this outcome. Keep watching the node's pods under these terms.
    Watch(DrainSpec, Outcome),
    /// No notice calls for the drain any more. Stop it, and take back what can be.
    Stop,
    /// The terms of the next drain whose notice is waiting for its lead. Always behind the effects above.
    Forecast(Option<DrainSpec>),
    /// Tell the cloud that it need not wait.
    Release(NoticeId),
    /// Whether a shutdown is under way that has nothing left to wait for.
    LetShutdownProceed(bool),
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
    released: Vec<NoticeId>,
    shutdown_proceeds: bool,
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
            released: Vec::new(),
            shutdown_proceeds: false,
            effects: Vec::new(),
        }
    }

    /// Begins to read `sources`, and takes up from what the node's record holds of them.
    pub fn adopt(&mut self, sources: &[&'static str], recorded: &AgentState) {
        let mut adopted = recorded.of_sources(sources);
        for notice in std::mem::take(&mut adopted.restored) {
            self.serve(&notice);
        }
        self.sources.extend(sources);
        self.state.merge(adopted);
        self.note_held();
        if recorded.boot_id != self.boot.id {
            self.end_with_reboot(sources);
        }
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
                Input::DrainEnded(outcome) => self.set_outcome(Some(outcome)),
                Input::DrainResumed => self.set_outcome(None),
                Input::Restored(notices) => self.end(Ending::Restored, |active| active.is_among(&notices)),
            }
        }
        self.lapse(now);
        let steering = self.steer(now);
        self.reconcile(now);
        self.effects.extend(steering);
        self.forecast(now);
        self.release();
        self.let_shutdown_proceed(now);
        std::mem::take(&mut self.effects)
    }

    /// When a step is due even if nothing is read.
    pub fn wakes_at(&self, now: Moment) -> Option<Moment> {
        let times =
            self.state.notices.iter().flat_map(|notice| [notice.acts_at(&self.policy), notice.lapses_at()]);
        times.flatten().filter(|time| *time > now).min()
    }

    fn set_outcome(&mut self, outcome: Option<Outcome>) {
        if let Some(drain) = &mut self.state.drain {
            drain.outcome = outcome;
        }
    }

    fn action(&self, notice: &ActiveNotice, now: Moment) -> Action {
        let action = self.policy.response(notice.kind).action;
        if self.is_early(notice, now) { action.min(Action::Report) } else { action }
    }

    /// Whether the notice is still waiting for its lead.
    fn is_early(&self, notice: &ActiveNotice, now: Moment) -> bool {
        notice.acts_at(&self.policy).is_some_and(|acts_at| now < acts_at)
    }

    /// Brings the drain in line with the notices that call for one.
    fn steer(&mut self, now: Moment) -> Option<Effect> {
        let triggers = DrainTriggers(
            self.state.notices.iter().filter(|n| self.action(n, now) == Action::Drain).collect(),
        );
        if triggers.0.is_empty() {
            self.running = None;
            return self.state.drain.take().map(|_| Effect::Stop);
        }
        let notices = triggers.0.iter().map(|notice| notice.id.clone()).collect();
        let (drain, is_new) = match self.state.drain.take() {
            Some(drain) if triggers.is_met_by(&drain, self.running.is_some(), now) => {
                // A pod that lands on the drained node must be gone by the deadline as it now is.
                let moved = triggers.next_deadline(now).filter(|_| drain.outcome == Some(Outcome::Drained));
                (Drain { notices, deadline: moved.or(drain.deadline), ..drain }, false)
            }
            _ => (Drain { notices, start: now, deadline: triggers.deadline(now), outcome: None }, true),
        };
        let (spec, outcome) = (triggers.spec(drain.start, drain.deadline), drain.outcome);
        self.state.drain = Some(drain);
        if self.running.replace(spec.clone()).as_ref() == Some(&spec) && !is_new {
            return None;
        }
        Some(match outcome {
            None => Effect::Drain(spec),
            Some(outcome) => Effect::Watch(spec, outcome),
        })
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
            Some(DrainTriggers(vec![notice]).spec(notice.acts_at(&self.policy)?, notice.deadline))
        });
        if self.forecast != forecast {
            self.forecast.clone_from(&forecast);
            self.effects.push(Effect::Forecast(forecast));
        }
    }

    fn release(&mut self) {
        let notices = &self.state.notices;
        let in_force = |id: &NoticeId| notices.iter().any(|notice| notice.id == *id);
        self.releasable.retain(in_force);
        self.released.retain(in_force);
        let drained = self.state.drain.iter().filter(|drain| drain.outcome == Some(Outcome::Drained));
        for id in drained.flat_map(|drain| &drain.notices) {
            if self.policy.release && self.releasable.contains(id) && !self.released.contains(id) {
                self.released.push(id.clone());
                self.effects.push(Effect::Release(id.clone()));
            }
        }
    }

    fn let_shutdown_proceed(&mut self, now: Moment) {
        let has_had_its_turn =
            |notice: &ActiveNotice| notice.kind == Kind::Shutdown && !self.is_early(notice, now);
        let has_result = self.state.drain.as_ref().is_none_or(|drain| drain.outcome.is_some());
        let proceeds = has_result && self.state.notices.iter().any(has_had_its_turn);
        if std::mem::replace(&mut self.shutdown_proceeds, proceeds) != proceeds {
            self.effects.push(Effect::LetShutdownProceed(proceeds));
        }
    }
}
