//! A pod's mark, the condition `DisruptionTarget`. It is worked on until it is set or the pod has stopped.

use std::time::Duration;

use super::PodRemoval;
use crate::clock::Moment;
use crate::cluster::{ApiError, Written};
use crate::drain::machine::delay::Delay;
use crate::drain::machine::messages::Context;
use crate::model::{Method, Pod};
use crate::progress::Progress;

/// How long a mark is relied on. The control plane erases that of a pod that is not deleted after two minutes.
const MARK_LIFETIME: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// None has been sent. An eviction sets its own.
    Unneeded,
    InFlight,
    /// The server may have asked not to be sent another before `retry_at`.
    Failed {
        retry_at: Moment,
    },
    Set(Moment),
}

impl PodRemoval {
    /// Whether a delete that is sent at this time should have a mark ahead of it.
    pub(super) fn needs_mark(&self, time: Moment) -> bool {
        match self.mark {
            Mark::InFlight => false,
            Mark::Set(at) => at + MARK_LIFETIME <= time,
            Mark::Failed { retry_at } => retry_at <= time,
            Mark::Unneeded => true,
        }
    }

    pub(super) fn mark_replied(&mut self, pod: &Pod, reply: Result<Written, ApiError>, cx: &mut Context) {
        let retry_at = cx.now + reply.as_ref().err().map(ApiError::retry_after).unwrap_or_default();
        let delay = match reply {
            Ok(Written::Accepted) => return self.mark = Mark::Set(cx.now),
            _ if matches!(self.mark, Mark::Set(_)) => return,
            Err(error) if error.is_transient() => Delay::Budget,
            Ok(_) => Delay::Refusal,
            Err(error) => {
                if !std::mem::replace(&mut self.history.mark_was_refused, true) {
                    cx.report(Progress::Warning(format!(
                        "pod {} was not marked with DisruptionTarget: {error}",
                        self.id
                    )));
                }
                if cx.is_voluntary {
                    return self.mark = Mark::Unneeded;
                }
                Delay::Refusal
            }
        };
        self.mark = Mark::Failed { retry_at };
        self.mark_again(pod, delay, cx);
    }

    /// The watch shows that someone has taken its mark off.
    pub fn mark_was_removed(&mut self, pod: &Pod, cx: &mut Context) {
        if matches!(self.mark, Mark::Set(_)) {
            self.mark = Mark::Failed { retry_at: cx.now };
            self.mark_again(pod, Delay::Refusal, cx);
        }
    }

    /// A mark still counts after the delete, until the pod has stopped. Before it, each attempt brings its own.
    pub(super) fn mark_again(&mut self, pod: &Pod, delay: Delay, cx: &mut Context) {
        if matches!(self.mark, Mark::Failed { .. })
            && self.is_deleted()
            && !pod.is_disruption_target
            && !pod.has_stopped()
            && self.history.gone_at.is_none()
        {
            self.attempt(Method::Wait, delay, cx);
        }
    }
}
