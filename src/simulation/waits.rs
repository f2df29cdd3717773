//! The rules about what a drain waits for, and about what it sends twice.

use super::director::LONGEST_WAIT;
use super::network::Audited;
use super::rules::{Judge, by};
use super::scenario::{Fault, Incident, Kind, OPTIONAL_CALLS, START};
use crate::model::Tier;

/// All optional steps in a row: the lookups, the cordon, a hook, the pause, the deadline annotation and the mark.
const LONGEST_DETOUR: f64 = 25.0;

impl Judge {
    /// Whether a drain with no deadline may by `time` have gone on without a pod that never stops or cannot be removed.
    pub fn has_waited_in_vain(&self, time: f64) -> bool {
        let is_overdue = |deleted: f64, grace: u32| deleted + f64::from(grace) + 60.0 <= time;
        let mut endless = self.first_pods().filter(|life| life.workload.needs.is_none());
        endless.any(|life| life.deleted.is_some_and(|deleted| is_overdue(deleted, life.workload.grace)))
            || (self.scenario.is_hopeless() && START + 600.0 <= time)
    }

    pub fn waits_end(&self) -> bool {
        // An agent that was away, or could not read its cloud, begins later.
        let is_prompt = self.is_plain() && self.only_incidents(|_| false);
        let limit = if is_prompt { self.deadline(START) } else { f64::INFINITY };
        !self.is_plain() || by(self.state.results.first().map(|(at, _)| *at), limit.min(START + LONGEST_WAIT))
    }

    pub fn optional_steps_give_way(&self) -> bool {
        let is_only_fault = OPTIONAL_CALLS.into_iter().any(|kind| self.scenario.is_dead(kind))
            && self.only_incidents(|_| false);
        let mut plain = self.first_pods().filter(|life| {
            life.workload.tier == Tier::Regular && !life.workload.is_budgeted && life.workload.wish.is_none()
        });
        !is_only_fault || plain.all(|life| by(life.deleted, START + LONGEST_DETOUR))
    }

    /// Each hook gets a second, whatever the deadline.
    pub fn hooks_give_way(&self) -> bool {
        self.state.hook_runs.iter().filter(|run| run.is_before).all(|run| {
            let is_running = run.began + 1.01..run.ended.unwrap_or(f64::MAX) - 0.01;
            !self.removals().any(|write| is_running.contains(&write.sent))
        })
    }

    /// For as long as the agent remembers. An eviction and a delete count as the same write.
    pub fn retry_after_is_honoured(&self) -> bool {
        let is_hasty = |first: &Audited, next: &Audited| {
            (next.kind == Kind::Mark, &next.call.key) == (first.kind == Kind::Mark, &first.call.key)
                // One that left no later than the 429 did cannot have heeded it.
                && first.at < next.sent
                && next.sent < first.at + 1.0
                && next.sent
                    < self
                        .state
                        .results
                        .first()
                        .filter(|_| self.scenario.by_hand)
                        .map_or(self.story.converged_at, |(at, _)| *at)
        };
        let writes: Vec<_> = self.pod_writes().collect();
        let throttled = writes.iter().enumerate().filter(|(_, write)| write.fault == Some(Fault::Throttle));
        let mut hasty = throttled.filter(|(nth, first)| {
            writes[nth + 1..]
                .iter()
                .take_while(|next| next.at < first.at + 2.0)
                .any(|next| is_hasty(first, next))
        });
        !self.is_plain() || self.story.was_killed || hasty.next().is_none()
    }

    pub fn removals_are_single(&self) -> bool {
        let is_lag = |incident: &Incident| matches!(incident, Incident::Trouble(trouble, _) if matches!(trouble.fault, Fault::StaleCache(_)));
        let accepted = || self.removals().filter(|write| matches!(write.code, Some(200..300)));
        !(self.only_incidents(is_lag) && self.scenario.chronic.is_none())
            || accepted().all(|first| {
                !self.removals().any(|next| next.call.key == first.call.key && next.sent > first.at)
            })
    }

    pub fn replacements_stay(&self) -> bool {
        !self.is_plain()
            || self.state.pods.values().all(|life| !(life.was_on_record && life.deleted.is_some()))
    }
}
