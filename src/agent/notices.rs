//! The life of a notice: first sight, a deadline that moves, and the ways in which it ends.

use std::time::Duration;

use super::{Agent, Effect, Policy};
use crate::clock::Moment;
use crate::model::{Action, ActiveNotice, Due, Ending, Kind, Listing, Notice, Response, Served};

/// The window for a cloud's notice that is started, overdue or nearly due: the machine is
/// still here, and a needless SIGKILL helps nobody.
pub const MIN_WINDOW: Duration = Duration::from_secs(10);
/// Pods outlive logind's delay, until their own units are stopped, so it cuts a window no further.
const MIN_SHUTDOWN_WINDOW: Duration = Duration::from_secs(30);
/// Nothing withdraws a rebalance hint or a signal.
const LAPSE: Duration = Duration::from_hours(1);
/// Azure lists a started event for some ten minutes, well past the reboot that it caused.
const JUST_BOOTED: Duration = Duration::from_mins(15);

impl Agent {
    pub(super) fn take_in(&mut self, source: &str, listing: &Listing, seen: Moment) {
        self.state.served.retain(|served| served.source != source || listing.mentions(&served.id));
        self.end(Ending::Withdrawn, |active| active.source == source && !listing.mentions(&active.id));
        for notice in &listing.notices {
            let served = self.state.served.iter().any(|served| served.id == notice.id);
            if served || self.policy.response(notice.kind).action == Action::Ignore {
                continue;
            }
            let due = match notice.due {
                Due::At(named) => Some(seen.at(listing.skew.to_ours(named))),
                Due::Started => Some(seen),
                Due::Unnamed | Due::Held(_) => None,
            };
            if let Some(active) = self.state.notices.iter_mut().find(|active| active.id == notice.id) {
                self.effects.extend(active.follow(&self.policy, source, notice, due, seen));
            } else {
                self.admit(source, notice, due, seen);
            }
            self.releasable.retain(|id| *id != notice.id);
            self.releasable.extend(notice.releasable.then(|| notice.id.clone()));
        }
    }

    fn admit(&mut self, source: &str, notice: &Notice, due: Option<Moment>, seen: Moment) {
        let (deadline, held_until) = match due {
            Some(due) => (Some(due.max(seen + MIN_WINDOW)), None),
            None => by_window(self.policy.window(notice.kind), notice.due, seen),
        };
        let active = ActiveNotice {
            id: notice.id.clone(),
            kind: notice.kind,
            source: source.into(),
            description: notice.description.clone(),
            first_seen: seen,
            deadline,
            named_time: if let Due::At(named) = notice.due { Some(named) } else { None },
            held_until,
        };
        let just_booted = seen.since(self.boot.at) < JUST_BOOTED;
        if notice.kind == Kind::Maintenance && just_booted && due.is_some_and(|due| due <= seen) {
            self.state.served.push(Served { id: active.id.clone(), source: source.into() });
            let over = Response { action: Action::Report, lead: None };
            self.effects.push(Effect::Noticed(ActiveNotice { deadline: None, ..active }, over));
        } else {
            self.effects.push(Effect::Noticed(active.clone(), self.policy.response(notice.kind)));
            self.state.notices.push(active);
        }
    }

    pub(super) fn end_with_reboot(&mut self) {
        let booted = self.boot.at;
        self.end(Ending::Rebooted, |active| {
            active.kind == Kind::Shutdown || active.deadline.is_some_and(|deadline| deadline <= booted)
        });
    }

    pub(super) fn lapse(&mut self, now: Moment) {
        self.end(Ending::Lapsed, |active| active.lapses_at().is_some_and(|lapses_at| lapses_at <= now));
    }

    fn end(&mut self, ending: Ending, is_over: impl Fn(&ActiveNotice) -> bool) {
        for active in self.state.notices.extract_if(.., |active| is_over(active)) {
            // A shutdown or a signal is never listed a second time, so nothing would forget its entry.
            if ending != Ending::Withdrawn && !matches!(active.kind, Kind::Shutdown | Kind::Signal) {
                self.state.served.push(Served { id: active.id.clone(), source: active.source.clone() });
            }
            self.effects.push(Effect::Ended(active, ending));
        }
    }
}

/// The deadline of a notice that names no time, and the end of logind's delay if that comes first.
fn by_window(window: Option<Duration>, due: Due, seen: Moment) -> (Option<Moment>, Option<Moment>) {
    let (Some(window), Due::Held(delay)) = (window, due) else {
        return (window.map(|window| seen + window), None);
    };
    let window = window.min(delay.max(MIN_SHUTDOWN_WINDOW));
    (Some(seen + window), (delay < window).then(|| seen + delay))
}

impl ActiveNotice {
    /// Takes in a later sighting, and says if the deadline has moved.
    fn follow(
        &mut self,
        policy: &Policy,
        source: &str,
        notice: &Notice,
        due: Option<Moment>,
        seen: Moment,
    ) -> Option<Effect> {
        if matches!(notice.due, Due::Held(_)) && self.source != source {
            // logind has taken up a shutdown that SIGPWR announced. Its delay, and its cancellation, now apply.
            let (deadline, held_until) = by_window(policy.window(notice.kind), notice.due, seen);
            (self.source, self.held_until) = (source.into(), held_until);
            self.deadline = self.deadline.min(deadline);
        }
        match notice.due {
            Due::At(named) if self.named_time != Some(named) => self.named_time = Some(named),
            // Begun days early, say, because someone approved it. To wait on would be to miss it.
            Due::Started if self.acts_at(policy).is_some_and(|acts_at| seen < acts_at) => {}
            _ => return None,
        }
        let shortest = seen + MIN_WINDOW;
        let deadline = Some(due?.max(self.deadline.map_or(shortest, |old| old.min(shortest))));
        (std::mem::replace(&mut self.deadline, deadline) != deadline).then(|| Effect::Moved(self.clone()))
    }

    /// When a notice with a lead is acted on.
    pub(super) fn acts_at(&self, policy: &Policy) -> Option<Moment> {
        Some(self.deadline? - policy.response(self.kind).lead?)
    }

    pub(super) fn lapses_at(&self) -> Option<Moment> {
        matches!(self.kind, Kind::Rebalance | Kind::Signal).then(|| self.first_seen + LAPSE)
    }
}
