//! The deadline that a pod can read. It must be there ahead of the delete, as the kubelet does not refresh
//! the volumes of a terminating pod.

use std::time::Duration;

use super::messages::{Command, Context};
use crate::clock::Moment;
use crate::model::{Pod, keys};

/// How long the kubelet gets to put the annotation into the pod's volume. It takes about 0.1 s.
const REFRESH_TIME: Duration = Duration::from_millis(500);
/// How long an annotation that does not show may hold up the pod's removal.
const MAX_HOLD: Duration = Duration::from_millis(1500);
/// How long it may fail to show before it is written again.
const RESEND_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Announcement {
    deadline: Option<String>,
    /// `None` once the watch has shown the deadline on the pod.
    resend_at: Option<Moment>,
    holds_until: Option<Moment>,
}

impl Announcement {
    /// Works towards the pod's annotation being `deadline`.
    pub fn keep(&mut self, pod: &Pod, deadline: Option<String>, cx: &mut Context) {
        let shown = pod.annotation(keys::DEADLINE);
        let is_news = self.deadline != deadline;
        self.deadline = deadline;
        if shown == self.deadline.as_deref() {
            if self.resend_at.take().is_some() && !cx.has_passed(self.holds_until) {
                self.holds_until = Some(cx.now + REFRESH_TIME);
            }
            return;
        }
        // A value that someone has overwritten stays, so that two agents do not fight over it.
        let was_removed = shown.is_none() && self.resend_at.is_none();
        if is_news {
            self.holds_until = Some(cx.now + MAX_HOLD);
        }
        if is_news || was_removed || cx.has_passed(self.resend_at) {
            self.resend_at = Some(cx.now + RESEND_INTERVAL);
            cx.push(Command::Announce { pod: pod.id.clone(), deadline: self.deadline.clone(), is_news });
        }
    }

    /// Whether the pod's removal must wait.
    pub fn holds(&self, now: Moment) -> bool {
        self.holds_until.is_some_and(|until| now < until)
    }

    pub fn timers(&self) -> [Option<Moment>; 2] {
        [self.resend_at, self.holds_until]
    }
}
