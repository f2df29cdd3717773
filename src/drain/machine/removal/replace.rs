//! Replacing a pod first: it is released from its ReplicaSet, and serves on until one more replica is Ready.

use std::time::Duration;

use super::{PodRemoval, State};
use crate::cluster::{ApiError, Written};
use crate::drain::machine::delay::Delay;
use crate::drain::machine::messages::Context;
use crate::drain::machine::replacements::{ReplacementState, Replacements};
use crate::model::{Method, Pod, ReplicaSet};
use crate::progress::Progress;

/// With no deadline, how long a replacement is waited for: a Deployment's default `progressDeadlineSeconds`.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_mins(10);
/// How long the watch may fail to show a release that was answered, before it is sent again.
const RESEND_INTERVAL: Duration = Duration::from_secs(3);

impl PodRemoval {
    /// The ReplicaSet from which it awaits a replacement, or will.
    pub fn awaited(&self) -> Option<&ReplicaSet> {
        let is_ahead =
            matches!(self.state, State::Waiting | State::HandingOver { .. } | State::Replacing { .. });
        self.plan.replace.as_ref().filter(|_| is_ahead && !self.history.was_replaced)
    }

    pub(super) fn replace(&mut self, cx: &mut Context) {
        let until = self.timing.and_then(|timing| timing.waits_until());
        self.state = State::Replacing {
            until: until.unwrap_or(cx.now + REPLACEMENT_TIMEOUT),
            release_at: Some(cx.now),
        };
    }

    /// Releases it once the other replicas have been counted, and moves on when there is one more.
    pub fn await_replacement(&mut self, pod: &Pod, replacements: &mut Replacements, cx: &mut Context) {
        let (State::Replacing { until, release_at }, Some(set)) = (self.state, &self.plan.replace) else {
            return;
        };
        match replacements.state(set, pod.is_released()) {
            ReplacementState::Ready => {
                self.history.was_replaced = true;
                self.proceed(pod, Method::Evict, cx);
            }
            ReplacementState::Hidden(error) => {
                self.cannot_replace(pod, &format!("its replicas cannot be listed: {error}"), cx);
            }
            _ if until <= cx.now => {
                self.hold("no replacement was Ready in time".into(), cx);
                self.proceed(pod, Method::Evict, cx);
            }
            ReplacementState::NoneReady if pod.is_released() => {
                self.hold("it serves on until a replacement is Ready".into(), cx);
            }
            ReplacementState::NoneReady if cx.has_passed(release_at) => {
                self.state = State::Replacing { until, release_at: None };
                self.attempt(Method::Replace, Delay::None, cx);
            }
            ReplacementState::NoneReady | ReplacementState::NotKnownYet => {}
        }
    }

    pub(super) fn release_replied(&mut self, pod: &Pod, reply: Result<Written, ApiError>, cx: &mut Context) {
        let State::Replacing { release_at, .. } = &mut self.state else { return };
        match reply {
            Err(error) if error.is_transient() => self.attempt(Method::Replace, Delay::after(&error), cx),
            Err(error) if !pod.is_released() => {
                let why =
                    format!("{error}; that needs patch on pods, which the chart grants with replace.enabled");
                self.cannot_replace(pod, &why, cx);
            }
            _ => *release_at = Some(cx.now + RESEND_INTERVAL),
        }
    }

    fn cannot_replace(&mut self, pod: &Pod, why: &str, cx: &mut Context) {
        cx.report(Progress::Warning(format!("pod {}: it cannot be replaced first: {why}", self.id)));
        self.proceed(pod, Method::Evict, cx);
    }
}
