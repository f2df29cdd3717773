//! Whether the running agent would act on a notice, from what it has last heard.

use std::collections::BTreeMap;

use crate::model::{Exposure, SourceState};
use crate::progress::Progress;

#[derive(Default)]
pub struct Readiness {
    may_drain: Option<Result<(), String>>,
    /// Why no notice would reach it in time, although no source is down.
    deafness: Option<String>,
    sources: BTreeMap<&'static str, SourceState>,
}

impl Readiness {
    pub fn take(&mut self, progress: &Progress) {
        match progress {
            Progress::MayDrain(answer) => self.may_drain = Some(answer.clone()),
            Progress::Armed(armed) => {
                let deaf = armed.as_ref().err().filter(|unarmed| {
                    matches!(unarmed.exposure, Exposure::NoSource | Exposure::PreemptionsMissed)
                });
                self.deafness = deaf.map(|unarmed| unarmed.why.clone());
            }
            Progress::Source { name, state } => drop(self.sources.insert(name, state.clone())),
            _ => {}
        }
    }

    /// What would keep the agent from draining.
    pub fn of_cluster(&self) -> impl Iterator<Item = String> {
        self.may_drain.clone().unwrap_or(Err("the API server has not answered yet".into())).err().into_iter()
    }

    /// What would keep the agent from hearing a notice.
    pub fn of_sources(&self) -> impl Iterator<Item = String> {
        let down = self.sources.iter().filter_map(|(name, state)| match state {
            SourceState::Starting => Some(format!("source {name} has not answered yet")),
            SourceState::Unknown(why) => Some(format!("source {name} is unknown: {why}")),
            SourceState::Up | SourceState::Off(_) => None,
        });
        down.chain(self.deafness.clone())
    }
}
