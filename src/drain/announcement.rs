//! The deadline that a pod can read. It must be there ahead of the delete, as the kubelet does not refresh
//! the volumes of a terminating pod.

use std::time::Duration;

use super::queue::Goal;
use crate::clock::Moment;
use crate::model::{Pod, keys};

/// How long the kubelet gets to put the annotation into the pod's volume. It takes about 0.1 s.
const REFRESH_TIME: Duration = Duration::from_millis(500);
/// How long an annotation that does not show may delay the pod's removal.
const MAX_DELAY: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Announcement {
    deadline: Option<String>,
    /// The watch has yet to show the deadline on the pod.
    is_pending: bool,
    /// The pod's removal waits until then.
    pub delays_until: Option<Moment>,
}

impl Announcement {
    /// Call it whenever the pod or its deadline may have changed.
    pub fn update(&mut self, pod: &Pod, deadline: Option<String>, now: Moment) {
        let (shown, is_new) = (pod.annotation(keys::DEADLINE), self.deadline != deadline);
        self.deadline = deadline;
        if shown == self.deadline.as_deref() {
            if std::mem::take(&mut self.is_pending) && Some(now) < self.delays_until {
                self.delays_until = Some(now + REFRESH_TIME);
            }
        } else if is_new {
            (self.is_pending, self.delays_until) = (true, Some(now + MAX_DELAY));
        } else {
            // Of two drains' values the earlier stays, so that they do not fight over it. Both are in UTC.
            self.is_pending |=
                shown.zip(self.deadline.as_deref()).map_or(shown.is_none(), |(shown, own)| own < shown);
        }
    }

    pub fn goal(&self, pod: &Pod) -> Option<Goal> {
        (self.is_pending && pod.can_be_told_its_deadline()).then(|| Goal::Deadline(self.deadline.clone()))
    }
}
