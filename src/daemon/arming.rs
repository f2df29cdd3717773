//! The one place that says whether the agent is armed: whether a notice would arrive, and drain the node.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::check::{Hearing, NO_SOURCE};
use crate::model::{Exposure, NODE_SOURCE, Profile, SourceState, Unarmed};
use crate::notice::Provider;
use crate::notice::shutdown::LOGIND;
use crate::progress::{Progress, Reporter, Sink};

pub type Armed = Result<(), Unarmed>;

/// What the agent's parts have last reported.
pub struct Arming {
    hearing: Hearing,
    /// As far as the settings and the self-check give it.
    profile: Profile,
    may_drain: Option<Result<(), String>>,
    sources: BTreeMap<&'static str, SourceState>,
}

impl Arming {
    /// Call it ahead of whatever reports on the agent's readiness. The receiver is woken by each change
    /// of the verdict or of logind, and by each self-check.
    pub fn follow(hearing: Hearing, profile: Profile, reporter: &Reporter) -> watch::Receiver<Self> {
        let (sender, arming) =
            watch::channel(Self { hearing, profile, may_drain: None, sources: BTreeMap::new() });
        reporter.add(Listening(sender));
        tokio::spawn(announce(arming.clone(), reporter.clone()));
        arming
    }

    /// `None` until all that it depends on has been heard.
    pub fn verdict(&self) -> Option<Armed> {
        let unarmed = |exposure, why| Some(Err(Unarmed { exposure, why }));
        if let Err(why) = self.may_drain.as_ref()? {
            return unarmed(Exposure::CannotDrain, why.clone());
        }
        let cloud = self.preemption_source();
        if let Some(why) = self.hearing.passivity() {
            return unarmed(Exposure::PreemptionsNotDrained, why);
        }
        if let Some(why) = self.hearing.lateness(cloud.map(|(provider, ..)| provider)) {
            return unarmed(Exposure::PreemptionsMissed, why);
        }
        match (cloud, self.sources.get(LOGIND)) {
            (Some((.., SourceState::Starting)), _) => None,
            (Some((_, name, SourceState::Unknown(why))), _) => {
                unarmed(Exposure::PreemptionSourceDown, format!("source {name} cannot be read: {why}"))
            }
            (None, None) if self.hearing.needs_a_cloud(true) != self.hearing.needs_a_cloud(false) => None,
            (None, logind) if self.hearing.needs_a_cloud(logind == Some(&SourceState::Up)) => {
                unarmed(Exposure::NoSource, format!("{NO_SOURCE}; set --provider"))
            }
            _ => Some(Ok(())),
        }
    }

    pub fn may_drain(&self) -> bool {
        self.may_drain == Some(Ok(()))
    }

    pub fn profile(&self) -> Profile {
        let answers = |state: &SourceState| matches!(state, SourceState::Up | SourceState::Starting);
        let sources = self.sources.iter().filter(|(_, state)| answers(state)).map(|(name, _)| *name);
        Profile {
            sources: sources
                .chain(self.hearing.reads_node.then_some(NODE_SOURCE))
                .map(String::from)
                .collect(),
            window_seconds: self
                .preemption_source()
                .map(|(provider, ..)| self.hearing.window(provider).as_secs()),
            ..self.profile.clone()
        }
    }

    fn preemption_source(&self) -> Option<(&'static Provider, &'static str, &SourceState)> {
        self.sources.iter().find_map(|(name, state)| Some((Provider::from_source(name)?, *name, state)))
    }
}

struct Listening(watch::Sender<Arming>);

impl Sink for Listening {
    fn take(&mut self, progress: &Progress) {
        self.0.send_if_modified(|arming| match progress {
            Progress::MayDrain(answer) => {
                arming.may_drain = Some(answer.clone());
                true
            }
            Progress::Lacks(abilities) => {
                arming.profile.lacks.clone_from(abilities);
                false
            }
            Progress::KubeletGrace(grace) => {
                (arming.hearing.policy.kubelet_grace, arming.profile.kubelet_grace) = (*grace, *grace);
                true
            }
            Progress::Source { name, state } => {
                let before = arming.verdict();
                let was_up = arming.sources.insert(name, state.clone()) == Some(SourceState::Up);
                // A cloud's other sources may flap on every node at once, and wait for the next heartbeat.
                arming.verdict() != before || (*name == LOGIND && was_up != (*state == SourceState::Up))
            }
            _ => false,
        });
    }
}

/// Tells the other sinks, which a sink may not do itself.
async fn announce(mut arming: watch::Receiver<Arming>, reporter: Reporter) {
    let mut told = None;
    while arming.changed().await.is_ok() {
        let verdict = arming.borrow_and_update().verdict();
        if let Some(verdict) = verdict.filter(|verdict| told.as_ref() != Some(verdict)) {
            told = Some(verdict.clone());
            reporter.emit(Progress::Armed(verdict));
        }
    }
}
