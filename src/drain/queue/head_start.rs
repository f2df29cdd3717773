//! The mark's head start: `DisruptionTarget` goes ahead of a delete, and never delays it for long.

use std::time::Duration;

use super::Timer;
use super::job::{Job, Status};
use crate::clock::Moment;

/// How long a mark that fails may delay its delete.
const IF_FAILING: Duration = Duration::from_secs(1);
/// A mark that is slow or throttled may take an eighth of the time that its pod's tier has left.
/// The delete would fare no better, and the two would race.
const SHARE_IF_SLOW: u32 = 8;
const IF_SLOW_WITHOUT_DEADLINE: Duration = Duration::from_secs(10);
/// The least time for a mark that is in flight. It is just long enough to find out that the connections are dead,
/// so that the delete goes on a new one.
const LEAST: Duration = Duration::from_millis(1250);

/// What to send for a pod whose delete is due.
pub enum Next {
    Nothing,
    Mark,
    /// The head start is over, and the delete follows whatever the reply.
    LateMark,
    Delete,
}

/// `cut_off` is that of the pod's tier.
pub fn next(mark: &Job, delete: &Job, cut_off: Option<Moment>, timer: &mut Timer) -> Next {
    let Some(began) = delete.wanted_since.filter(|_| mark.is_pending()) else { return Next::Delete };
    let if_slow = cut_off.map_or(IF_SLOW_WITHOUT_DEADLINE, |cut_off| cut_off.since(began) / SHARE_IF_SLOW);
    if let Some(request) = &mark.in_flight {
        let has_stalled = request.lanes.is_empty();
        let is_over = has_stalled || timer.has_passed((began + if_slow).max(request.sent + LEAST));
        return if is_over { Next::Delete } else { Next::Nothing };
    }
    let head_start = match mark.status {
        Status::Untried | Status::Throttled => if_slow,
        Status::Failed => IF_FAILING,
        Status::Blocked | Status::Refused | Status::Accepted { .. } => Duration::ZERO,
    };
    if !timer.has_passed(began + head_start) {
        if timer.has_passed(mark.due) { Next::Mark } else { Next::Nothing }
    } else if mark.last_sent <= delete.last_sent && mark.not_before <= timer.now {
        // Each attempt at the delete has one attempt at the mark ahead of it.
        Next::LateMark
    } else {
        Next::Delete
    }
}
