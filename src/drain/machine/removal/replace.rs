//! Replacing a pod first: it is detached from its ReplicaSet, and serves on until one more replica is Ready.

use std::time::Duration;

use super::{PodRemoval, State};
use crate::clock::Moment;
use crate::cluster::ApiError;
use crate::drain::machine::News;
use crate::drain::machine::replacements::{ReplacementState, Replacements};
use crate::model::{Method, Pod, ReplicaSet};
use crate::progress::Progress;

/// With no deadline, how long a replacement is waited for: a Deployment's default `progressDeadlineSeconds`.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_mins(10);

impl PodRemoval {
    /// The ReplicaSet from which it awaits a replacement, or will.
    pub fn awaited(&self) -> Option<&ReplicaSet> {
        let is_ahead =
            matches!(self.state, State::Waiting | State::HandingOver { .. } | State::Replacing { .. });
        self.plan.replace.as_ref().filter(|_| is_ahead && !self.history.was_replaced)
    }

    pub(super) fn replace(&mut self, now: Moment) {
        let until = self.timing.and_then(|timing| timing.waits_until()).unwrap_or(now + REPLACEMENT_TIMEOUT);
        self.state = State::Replacing { until, is_counted: false };
    }

    /// Moves on when one more replica is Ready, or none will be in time.
    pub fn await_replacement(
        &mut self,
        pod: &Pod,
        replacements: &mut Replacements,
        now: Moment,
        news: &mut News,
    ) {
        let (State::Replacing { until, .. }, Some(set)) = (self.state, &self.plan.replace) else { return };
        match replacements.state(set, pod.is_detached(), now) {
            ReplacementState::Ready => {
                self.history.was_replaced = true;
                self.proceed(pod, Method::Evict, now, news);
            }
            ReplacementState::Hidden(error) => {
                self.cannot_replace(pod, &format!("its replicas cannot be listed: {error}"), now, news);
            }
            _ if until <= now => {
                self.explain(pod, "no replacement was Ready in time".into(), news);
                self.proceed(pod, Method::Evict, now, news);
            }
            ReplacementState::NoneReady if pod.is_detached() => {
                self.explain(pod, "it serves on until a replacement is Ready".into(), news);
            }
            ReplacementState::NoneReady => self.state = State::Replacing { until, is_counted: true },
            ReplacementState::NotKnownYet => {}
        }
    }

    pub(super) fn detachment_refused(&mut self, pod: &Pod, error: &ApiError, now: Moment, news: &mut News) {
        if matches!(self.state, State::Replacing { .. }) && !pod.is_detached() {
            let why =
                format!("{error}; that needs patch on pods, which the chart grants with replace.enabled");
            self.cannot_replace(pod, &why, now, news);
        }
    }

    fn cannot_replace(&mut self, pod: &Pod, why: &str, now: Moment, news: &mut News) {
        news.push(Progress::Warning(format!("pod {}: it cannot be replaced first: {why}", pod.id)));
        self.proceed(pod, Method::Evict, now, news);
    }
}
