//! The notices that call for a drain, and the terms that they set for it.

use std::time::Duration;

use crate::clock::Moment;
use crate::model::{ActiveNotice, Drain, DrainSpec, Kind, NODE_SOURCE, Outcome};
use crate::plan::OVERDUE_WINDOW;

/// A deadline this near leaves no time to list the pods, and is planned as one that has passed.
const TOO_NEAR: Duration = Duration::from_secs(1);

pub struct DrainTriggers<'a>(pub Vec<&'a ActiveNotice>);

impl<'a> DrainTriggers<'a> {
    /// A simulated notice sets no terms beside a real one.
    pub fn new(mut notices: Vec<&'a ActiveNotice>) -> Self {
        if notices.iter().any(|notice| !notice.is_simulated()) {
            notices.retain(|notice| !notice.is_simulated());
        }
        Self(notices)
    }

    /// The earliest deadline for a drain that begins at `start`. One that has passed only counts
    /// if there is no other: many are merely the earliest time at which the cloud may act.
    pub fn deadline(&self, start: Moment) -> Option<Moment> {
        let any = self.0.iter().any(|notice| notice.deadline.is_some());
        self.next_deadline(start).or_else(|| any.then(|| start + OVERDUE_WINDOW))
    }

    pub fn next_deadline(&self, now: Moment) -> Option<Moment> {
        self.0.iter().filter_map(|notice| notice.deadline).filter(|deadline| *deadline > now + TOO_NEAR).min()
    }

    /// Whether `drain` still does for these notices, or must be planned anew from `now`.
    pub fn is_met_by(&self, drain: &Drain, running: bool, now: Moment) -> bool {
        // By the wall clock, as that is what survives the record unchanged.
        let deadline = self.deadline(drain.start);
        let moved = deadline.map(Moment::wall) != drain.deadline.map(Moment::wall);
        let joined = self.0.iter().any(|notice| !drain.notices.contains(&notice.id));
        let ahead = deadline.is_none_or(|deadline| deadline > now + TOO_NEAR);
        match drain.state.outcome {
            None => !moved && (running || ahead),
            Some(_) if joined => false,
            // A later notice leaves time for what the first did not.
            Some(Outcome::Incomplete) => {
                !(moved && ahead)
                    && self.next_deadline(now).map(Moment::wall) <= drain.deadline.map(Moment::wall)
            }
            // Only a drain with no deadline leaves pods that one with a deadline would take.
            Some(Outcome::Drained) => drain.deadline.is_some() || deadline.is_none(),
        }
    }

    /// Whether the cloud is taking the machine back, or a game day plays that.
    pub fn has_preemption(&self) -> bool {
        self.0.iter().any(|notice| notice.kind == Kind::Preemption && notice.source != NODE_SOURCE)
    }

    pub fn spec(&self, start: Moment, deadline: Option<Moment>) -> DrainSpec {
        // A shutdown is often the effect of another notice, which then explains more.
        let urgency = |n: &&&ActiveNotice| (n.kind == Kind::Shutdown, n.deadline.is_none(), n.deadline);
        let cause = self.0.iter().min_by_key(urgency).map(|notice| notice.kind.to_string());
        DrainSpec {
            is_simulated: self.0.iter().all(|notice| notice.is_simulated()),
            held_until: self.0.iter().filter_map(|notice| notice.held_until).min(),
            may_be_reboot: self.0.iter().all(|notice| notice.kind == Kind::Shutdown),
            may_come_back: self.0.iter().all(|notice| notice.is_simulated() || may_come_back(notice.kind)),
            ..DrainSpec::new(cause.unwrap_or_default(), start, deadline)
        }
    }
}

fn may_come_back(kind: Kind) -> bool {
    matches!(kind, Kind::Maintenance | Kind::Shutdown | Kind::Pause)
}
