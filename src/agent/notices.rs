//! The life of a notice: first sight, a deadline that moves, and the ways in which it ends.

use std::time::Duration;

use super::{Agent, Effect, Policy};
use crate::clock::Moment;
use crate::model::{
    AUTO_SCALING, Action, ActiveNotice, Due, Ending, Kind, LifecycleTimeouts, Listing, NODE_SOURCE, Notice,
    Response, SIGPWR, Served, Simulation,
};
use crate::plan::OVERDUE_WINDOW;

/// Pods outlive logind's delay, until their own units are stopped, so it cuts a window no further.
const MIN_SHUTDOWN_WINDOW: Duration = Duration::from_secs(30);
/// How long a scale-in waits for its lifecycle hook's timeout. A pod that is evicted without it gets its whole
/// grace, which no later deadline can shorten.
const WINDOW_WAIT: Duration = Duration::from_secs(1);
/// Nothing withdraws a rebalance hint or a signal.
const LAPSE: Duration = Duration::from_hours(1);
/// Azure lists a started event for some ten minutes, well past the reboot that it caused.
const JUST_BOOTED: Duration = Duration::from_mins(15);

impl Agent {
    pub(super) fn take_in(&mut self, source: &str, listing: &Listing, seen: Moment) {
        self.state.served.retain(|served| served.source != source || listing.mentions(&served.id));
        self.end(Ending::Withdrawn, |active| active.source == source && !listing.mentions(&active.id));
        for notice in &listing.notices {
            let due = match notice.due {
                Due::At(named) => Some(seen.at(listing.skew.to_ours(named))),
                Due::Started => Some(seen),
                Due::Unnamed | Due::Imminent | Due::Held(_) => None,
            };
            // A source may use an ID again for a new time.
            let is_ahead = due.is_some_and(|due| due > seen);
            self.state.served.retain(|served| {
                served.id != notice.id || !is_ahead || served.named_time == notice.due.named()
            });
            let is_served = self.state.served.iter().any(|served| served.id == notice.id);
            if is_served || self.policy.response(notice.kind).action == Action::Ignore {
                continue;
            }
            // Nothing withdraws SIGPWR. If the machine has outlived it, the next sign is of another shutdown.
            self.end(Ending::Lapsed, |active| {
                active.id == notice.id
                    && active.source == SIGPWR
                    && active.deadline.is_some_and(|deadline| deadline <= seen)
            });
            // The cloud's short limit on a shutdown does not cut a preemption that it has announced with more time.
            let window = notice.window.map(|limit| limit.max(self.time_until_preempted(seen)));
            let notice = &Notice { window, ..notice.clone() };
            if let Some(active) = self.state.notices.iter_mut().find(|active| active.id == notice.id) {
                self.effects.extend(active.follow(&self.policy, source, notice, due, seen));
            } else {
                self.admit(source, notice, due, seen);
            }
            self.releasable.retain(|id| *id != notice.id);
            self.releasable.extend(notice.releasable.then(|| notice.id.clone()));
        }
    }

    /// Zero without a preemption.
    fn time_until_preempted(&self, now: Moment) -> Duration {
        let preemptions = self.state.notices.iter().filter(|active| active.kind == Kind::Preemption);
        let deadline =
            preemptions.filter(|active| !active.is_simulated()).filter_map(|active| active.deadline).min();
        deadline.map(|deadline| deadline.since(now)).unwrap_or_default()
    }

    fn admit(&mut self, source: &str, notice: &Notice, due: Option<Moment>, seen: Moment) {
        let (deadline, held_until) = match due {
            Some(due) => (Some(due.max(seen + OVERDUE_WINDOW)), None),
            None => by_window(self.policy.window_after(notice), notice.due, seen),
        };
        let active = ActiveNotice {
            id: notice.id.clone(),
            kind: notice.kind,
            source: source.into(),
            description: notice.description.clone(),
            first_seen: seen,
            deadline,
            named_time: notice.due.named(),
            held_until,
        };
        let just_booted = seen.since(self.boot.at) < JUST_BOOTED;
        let has_begun = notice.due == Due::Imminent || due.is_some_and(|due| due <= seen);
        if notice.kind == Kind::Maintenance && just_booted && has_begun {
            self.serve(&active, Ending::Rebooted);
            let over = Response { action: Action::Report, lead: None };
            self.effects.push(Effect::Noticed(ActiveNotice { deadline: None, ..active }, over));
        } else {
            self.effects.push(Effect::Noticed(active.clone(), self.policy.response(notice.kind)));
            if self.policy.has_lifecycle_hook && source == AUTO_SCALING && deadline.is_none() {
                self.awaiting_window.push(active.id.clone());
            }
            self.state.notices.push(active);
        }
    }

    pub(super) fn take_lifecycle_timeouts(&mut self, id: &str, timeouts: Option<LifecycleTimeouts>) {
        self.awaiting_window.retain(|awaiting| awaiting != id);
        let active = self.state.notices.iter_mut().find(|active| active.id == id);
        let Some((active, LifecycleTimeouts { heartbeat, global })) = active.zip(timeouts) else { return };
        let wanted = active.deadline.unwrap_or(active.first_seen + heartbeat);
        let deadline = Some(wanted.min(active.first_seen + global));
        if std::mem::replace(&mut active.deadline, deadline) != deadline {
            self.effects.push(Effect::Moved(active.clone()));
        }
    }

    /// When a notice is acted on, if not on sight.
    pub(super) fn acts_at(&self, notice: &ActiveNotice) -> Option<Moment> {
        if self.awaiting_window.contains(&notice.id) {
            return Some(notice.first_seen + WINDOW_WAIT);
        }
        Some(notice.deadline? - self.policy.response(notice.kind).lead?)
    }

    pub(super) fn end_with_reboot(&mut self, sources: &[&str]) {
        let booted = self.boot.at;
        self.end(Ending::Rebooted, |active| {
            let is_over =
                active.kind == Kind::Shutdown || active.deadline.is_some_and(|deadline| deadline <= booted);
            is_over && sources.contains(&active.source.as_str())
        });
    }

    pub(super) fn lapse(&mut self, now: Moment) {
        self.end(Ending::Lapsed, |active| active.lapses_at().is_some_and(|lapses_at| lapses_at <= now));
    }

    pub(super) fn end(&mut self, ending: Ending, is_over: impl Fn(&ActiveNotice) -> bool) {
        for active in self.state.notices.extract_if(.., |active| is_over(active)).collect::<Vec<_>>() {
            if ending != Ending::Withdrawn {
                self.serve(&active, ending);
            }
            // A later notice with the same ID has not had this drain.
            if let Some(drain) = &mut self.state.drain {
                drain.notices.retain(|id| *id != active.id);
            }
            self.effects.push(Effect::Ended(active, ending));
        }
    }

    /// Ignores a notice from now on, although its source still lists it.
    pub(super) fn serve(&mut self, notice: &ActiveNotice, ending: Ending) {
        let ActiveNotice { id, kind, source, named_time, .. } = notice;
        // The host's shutdowns and signals are never listed a second time, so nothing would forget their entries.
        if source == NODE_SOURCE || !matches!(kind, Kind::Shutdown | Kind::Signal) {
            self.state.served.push(Served {
                id: id.clone(),
                source: source.clone(),
                named_time: *named_time,
                called_off: (ending == Ending::Restored).then(|| notice.clone()),
            });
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
            let (deadline, held_until) = by_window(policy.window_after(notice), notice.due, seen);
            (self.source, self.held_until) = (source.into(), held_until);
            self.deadline = self.deadline.min(deadline);
        }
        let shortest = seen + OVERDUE_WINDOW;
        let due = match notice.due {
            Due::At(named) if self.named_time != Some(named) => {
                self.named_time = Some(named);
                due?
            }
            // Begun early, say because someone approved it. The time that it named no longer holds.
            Due::Started if self.deadline.is_some_and(|deadline| deadline > shortest) => due?,
            Due::Imminent => self.deadline?.min(seen + policy.window_after(notice)?),
            _ => return None,
        };
        let deadline = Some(due.max(self.deadline.map_or(shortest, |old| old.min(shortest))));
        (std::mem::replace(&mut self.deadline, deadline) != deadline).then(|| Effect::Moved(self.clone()))
    }

    pub(super) fn lapses_at(&self) -> Option<Moment> {
        if self.is_simulated() {
            return Some(self.deadline.unwrap_or(self.first_seen) + Simulation::LAPSE);
        }
        matches!(self.kind, Kind::Rebalance | Kind::Signal).then(|| self.first_seen + LAPSE)
    }
}
