//! The rules that every run must keep. They go by what the API server saw, and by no plan of last-call's.

use serde_json::{Value, json};

use super::api;
use super::director::Story;
use super::holds::{HOOK_TIMEOUT, HookRun};
use super::network::{Audited, options};
use super::scenario::{BUDGETED_GRACE, Fault, Incident, Kind, Owner, START, Scenario, Wish};
use super::world::{Life, State};
use crate::drain::Cut;
use crate::model::{Outcome, Tier};

/// For the milliseconds that a record's times lose.
const ROUNDING: f64 = 0.01;
/// How long after the last fault the node may be wrong. It covers a stalled watch and the backoff after a refusal.
const LONG: f64 = 20.0;

/// How long before the deadline a drain gives its result, whatever is left.
const REPORTING_TIME: f64 = 0.5;

type Rule = fn(&Judge) -> bool;

const RULES: &[(&str, Rule)] = &[
    ("no pod of another node or UID is touched", |judge| {
        judge
            .pod_writes()
            .chain(judge.calls(&[Kind::Announce, Kind::Detach]))
            .all(|write| judge.target(write).is_some())
    }),
    ("grace 0 is never sent", |judge| {
        judge.removals().all(|write| options(&write.call)["gracePeriodSeconds"].as_u64() >= Some(1))
    }),
    ("no tier starts before the one ahead has stopped or is cut off", Judge::tiers_wait),
    ("no budget is overridden early", Judge::budgets_hold),
    ("every override is reported", Judge::overrides_are_reported),
    ("a pod is left to finish for as long as it may wait", Judge::pods_may_finish),
    ("a pod is told its deadline ahead of its removal", Judge::deadlines_come_first),
    ("no pod is left with a deadline once all notices are gone", Judge::deadlines_are_taken_back),
    ("no Service goes dark while a replacement could have been Ready in time", Judge::services_stay_up),
    ("no detached pod is left without an owner, or outlives its Deployment", Judge::pods_have_owners),
    ("replacing delays no pod past its wait", Judge::replacing_delays_no_pod),
    ("each outage is reported, and no other", Judge::outages_are_true),
    ("success is never reported with a pod left", Judge::successes_are_true),
    ("a tier is deleted if the API is back 5 s before its cut-off", Judge::deletes_are_in_time),
    ("every pod goes in the end, and the result says drained", Judge::converges),
    ("Drained is never true for long beside a pod that should go", Judge::drained_is_corrected),
    ("the node stays cordoned while a notice stands", Judge::stays_cordoned),
    ("once all notices are gone, the node is as it was found", Judge::is_undone),
    ("a drain that is called off stays called off", Judge::stays_called_off),
    ("the machine is never let go while a pod that could still be saved is running", Judge::machine_is_held),
    ("the machine is let go once the drain and its hooks have ended", Judge::machine_is_let_go),
    ("no pod goes during the hook before the drain, while it can wait", Judge::pods_wait_for_the_hook),
    ("a hook that is on record as finished is not run again", Judge::hooks_run_once),
    ("a denial is never routed around", Judge::denials_hold),
    ("a pod that is reached after the deadline gets more than a second", Judge::overdue_pods_get_grace),
    ("a slow list is not asked for again while it arrives", Judge::lists_are_single),
    ("a watch that breaks resumes without a list", Judge::watches_resume),
    ("requests stay bounded under throttling, on the same connections", Judge::throttling_is_heeded),
    ("every wait has an end", Judge::waits_end),
    ("nothing optional keeps a pod from going", Judge::optional_steps_give_way),
    ("the hook before the drain is stopped when pods can wait no longer", Judge::hooks_give_way),
    ("no write is sent again before its Retry-After", Judge::retry_after_is_honoured),
    ("a removal that was accepted is not repeated behind a watch that lags", Judge::removals_are_single),
    ("a replacement that is on record stays", Judge::replacements_stay),
];

pub struct Judge {
    pub scenario: Scenario,
    pub state: State,
    pub story: Story,
}

/// How long before the deadline a tier is cut off, at most. The reserve is the two later tiers' graces.
pub fn lead(tier: Tier) -> f64 {
    match tier {
        Tier::Regular => 6.0,
        Tier::System => 3.0,
        Tier::Node => 2.0,
    }
}

pub fn by(time: Option<f64>, limit: f64) -> bool {
    time.is_some_and(|time| time <= limit + ROUNDING)
}

impl Judge {
    pub fn broken_rules(&self) -> Vec<&'static str> {
        RULES.iter().filter(|(_, is_kept)| !is_kept(self)).map(|(rule, _)| *rule).collect()
    }

    pub fn calls(&self, kinds: &'static [Kind]) -> impl Iterator<Item = &Audited> {
        self.state.audit.iter().filter(|call| kinds.contains(&call.kind))
    }

    pub fn pod_writes(&self) -> impl Iterator<Item = &Audited> {
        self.calls(&[Kind::Mark, Kind::Delete, Kind::Evict])
    }

    pub fn removals(&self) -> impl Iterator<Item = &Audited> {
        self.calls(&[Kind::Delete, Kind::Evict])
    }

    /// The pod of this node to which a write is pinned.
    pub fn target(&self, write: &Audited) -> Option<&Life> {
        let pin = if write.call.method == "PATCH" {
            &write.call.body["metadata"]
        } else {
            &options(&write.call)["preconditions"]
        };
        self.state.pods.get(pin["uid"].as_str()?)
    }

    /// Replacements are not chased, and a drain with no deadline keeps DaemonSet pods.
    pub fn should_go(&self) -> impl Iterator<Item = &Life> {
        self.state.pods.values().filter(|life| match life.workload.owner {
            Owner::DaemonSet => life.generation == 0 && self.scenario.window.is_some(),
            _ => life.generation <= 1,
        })
    }

    /// Those of them that were there before the drain.
    pub fn first_pods(&self) -> impl Iterator<Item = &Life> {
        self.should_go().filter(|life| life.created < START)
    }

    /// The earliest deadline that last-call can have heard of by `time`.
    pub fn deadline(&self, time: f64) -> f64 {
        let heard = self.story.deadlines.iter().filter(|(announced, _)| *announced <= time);
        heard.map(|(_, deadline)| *deadline).fold(f64::INFINITY, f64::min)
    }

    /// Whether one notice stood to the end, as it was first given.
    pub fn is_plain(&self) -> bool {
        self.story.standing.len() == 1 && self.story.deadlines.len() <= 1 && self.stands_to_the_end()
    }

    fn stands_to_the_end(&self) -> bool {
        self.story.standing.last().is_some_and(|(_, end)| *end >= self.story.converged_at)
    }

    pub fn only_incidents(&self, are: impl Fn(&Incident) -> bool) -> bool {
        let is_harmless = |incident: &Incident| are(incident) || matches!(incident, Incident::LatePod(_));
        !self.story.was_killed && self.scenario.incidents.iter().all(|(_, incident)| is_harmless(incident))
    }

    /// Whether a drain with no deadline may by `time` have stopped waiting for a pod that was refused.
    fn may_have_given_up(&self, time: f64) -> bool {
        let patience = |write: &Audited| match (self.scenario.by_hand, write.fault) {
            (false, _) => 30.0,
            (true, Some(Fault::Status(403))) => 5.0,
            (true, _) => 0.0,
        };
        let is_refusal = |write: &&Audited| {
            matches!(
                write.fault,
                Some(Fault::Status(400..500) | Fault::Denial(_) | Fault::NotFound("resourcequotas"))
            ) || (write.kind == Kind::Delete && write.fault == Some(Fault::NotFound("poddisruptionbudgets")))
        };
        self.scenario.window.is_none()
            && (self.removals().filter(is_refusal).any(|write| write.at + patience(write) <= time)
                || self.has_waited_in_vain(time))
    }

    fn tiers_wait(&self) -> bool {
        let is_unmark = |write: &&Audited| write.call.body["status"]["conditions"][0]["$patch"] == "delete";
        self.pod_writes().filter(|write| !is_unmark(write) && !self.is_outside_the_tiers(write)).all(
            |write| {
                let tier = self.target(write).map_or(Tier::Regular, |life| life.workload.tier);
                let cut_off = self.deadline(write.sent)
                    - lead(if tier == Tier::Node { Tier::System } else { Tier::Regular });
                let mut ahead = self.first_pods().filter(|life| life.workload.tier < tier);
                ahead.all(|life| by(life.stopped, write.sent))
                    || by(Some(cut_off), write.sent)
                    || self.may_have_given_up(write.sent)
            },
        )
    }

    fn budgets_hold(&self) -> bool {
        let is_budgeted = |write: &&Audited| self.target(write).is_some_and(|life| life.workload.is_budgeted);
        self.calls(&[Kind::Delete]).filter(is_budgeted).all(|write| self.may_have_waited_enough(write.sent))
    }

    /// Whether the whole grace of a pod that asks for [`BUDGETED_GRACE`] is about to stop fitting its tier.
    pub fn may_have_waited_enough(&self, time: f64) -> bool {
        by(Some(self.deadline(time) - lead(Tier::Regular) - f64::from(BUDGETED_GRACE) - 1.0), time)
    }

    /// Unless faults have hidden the budget, or its refusal.
    fn overrides_are_reported(&self) -> bool {
        self.state.pods.iter().filter(|(_, life)| life.was_overridden).all(|(uid, life)| {
            let mut evictions =
                self.calls(&[Kind::Evict]).filter(|write| write.call.key.2 == life.workload.name);
            self.state.reported_overrides.contains(uid) || evictions.any(|write| write.fault.is_some())
        })
    }

    fn pods_may_finish(&self) -> bool {
        let asks = |life: &Life| matches!(life.workload.wish, Some(Wish::Finish(_)));
        self.removals()
            .all(|write| !self.target(write).is_some_and(asks) || self.may_have_waited_enough(write.sent))
    }

    fn deadlines_come_first(&self) -> bool {
        let is_quiet = self.only_incidents(|_| false)
            || self.only_incidents(|incident| matches!(incident, Incident::MoveNotice(_)));
        let mut readers = self
            .removals()
            .filter(|write| self.target(write).is_some_and(|life| life.workload.reads_deadline));
        !(is_quiet && self.scenario.window.is_some())
            || readers.all(|removal| {
                self.calls(&[Kind::Announce])
                    .any(|told| told.call.key == removal.call.key && told.at + 0.5 <= removal.sent)
            })
    }

    fn deadlines_are_taken_back(&self) -> bool {
        let all = api::Call::parse("GET", "/api/v1/pods", Value::Null);
        let list: Value = serde_json::from_str(&self.state.api.list(&all, self.state.api.version())).unwrap();
        let pods = list["items"].as_array().unwrap().iter();
        pods.filter(|pod| !api::is_terminating(pod) && pod["status"]["phase"] != "Succeeded")
            .all(|pod| pod["metadata"]["annotations"]["last-call/deadline"].is_null())
    }

    fn successes_are_true(&self) -> bool {
        let results =
            self.state.results.iter().filter(|(_, outcome)| *outcome == Outcome::Drained).map(|(at, _)| *at);
        let conditions = self
            .calls(&[Kind::WriteNode])
            .filter(|write| api::condition(&write.call.body, "Drained")["status"] == "True");
        results
            .chain(conditions.map(|write| write.sent))
            .all(|at| self.first_pods().all(|life| by(life.gone, at)))
    }

    fn deletes_are_in_time(&self) -> bool {
        // A write that is acknowledged and dropped takes longer to tell from a watch that lags.
        let is_told = self.removals().all(|write| write.fault != Some(Fault::Ignore));
        let (deadline, calm) = (self.deadline(f64::MAX), self.state.calm);
        let is_in_time = |life: &Life| {
            let lead = lead(life.workload.tier);
            // A notice that is first seen near its deadline is given 10 s.
            calm + 5.0 > deadline - lead || by(life.deleted, deadline.max(calm + 10.5) - lead)
        };
        !(self.is_plain() && is_told && deadline.is_finite() && self.scenario.chronic.is_none())
            || self.first_pods().all(is_in_time)
    }

    fn converges(&self) -> bool {
        let end = self.story.converged_at;
        if self.scenario.is_hopeless() {
            return self.state.results.first().is_some_and(|(at, outcome)| {
                *outcome == Outcome::Incomplete || self.first_pods().all(|life| by(life.gone, *at))
            });
        }
        if self.scenario.by_hand {
            return self.story.ended_by_hand.is_some() && self.converges_by_hand();
        }
        // A denial stands, also when deletes are broken from then on.
        let is_denied =
            self.calls(&[Kind::Delete]).any(|write| matches!(write.fault, Some(Fault::Denial(_))));
        if is_denied && self.scenario.chronic.is_some_and(|chronic| chronic.calls == Some(Kind::Delete)) {
            return true;
        }
        let can_be_drained =
            self.should_go().all(|life| life.workload.needs.is_some()) && !self.has_pods_again(end);
        let expected =
            if can_be_drained { (Outcome::Drained, "True") } else { (Outcome::Incomplete, "False") };
        let result = self.state.results.iter().rfind(|(at, _)| *at <= end).map(|(_, outcome)| *outcome);
        !self.stands_to_the_end()
            || (self.should_go().all(|life| by(life.deleted, end))
                && result == Some(expected.0)
                && (api::condition(&self.story.nodes[1], "Drained")["status"] == expected.1
                    || self.scenario.is_dead(Kind::WriteNode)))
    }

    /// Whether the node could not be cordoned by `end`, and a pod has come back for good. It is then not drained.
    fn has_pods_again(&self, end: f64) -> bool {
        let is_back = |life: &Life| life.workload.owner == Owner::Pinned && life.generation > 1;
        let writes = || self.calls(&[Kind::WriteNode]).filter(|write| write.at <= end);
        let have_all_failed = writes().next().is_some()
            && writes().all(|write| write.fault.is_some() && write.code != Some(200));
        (self.scenario.is_dead(Kind::WriteNode) || have_all_failed) && self.state.pods.values().any(is_back)
    }

    /// It ends at its deadline, so faults must have left it time.
    fn converges_by_hand(&self) -> bool {
        let Some(&(end, outcome)) = self.state.results.last() else { return false };
        // A stalled watch takes 7 s to notice, and a write that was dropped 10 s.
        let is_calm_in_time = self.state.calm + 11.0 <= self.deadline(f64::MAX) - lead(Tier::Regular);
        let is_slowed = self.scenario.window.is_some() && self.scenario.chronic.is_some();
        if !self.is_plain() || self.may_have_given_up(end) || !is_calm_in_time || is_slowed {
            return true;
        }
        // A watch that was throttled resumes up to 2 s after the fault.
        let is_unseen =
            |life: &Life| (START..self.state.calm).contains(&life.created) && end < self.state.calm + 2.0;
        let known = || self.should_go().filter(|life| life.created < end - 1.0 && !is_unseen(life));
        let have_gone = self.should_go().all(|life| life.created > end || by(life.gone, end - 0.1));
        let must_be_drained = (have_gone || self.scenario.window.is_none()) && !self.has_pods_again(end);
        known().all(|life| by(life.deleted, end)) && (outcome == Outcome::Drained || !must_be_drained)
    }

    fn drained_is_corrected(&self) -> bool {
        // Only an agent goes on watching, and it cannot see a pod before its list has arrived.
        let until = if self.scenario.by_hand {
            self.story.ended_by_hand.map_or(f64::MAX, |(at, _)| at)
        } else {
            f64::MAX
        };
        let long = LONG
            + if let Some(Fault::SlowBody(seconds)) = self.scenario.chronic.map(|chronic| chronic.fault) {
                seconds
            } else {
                0.0
            };
        self.story.seen_drained.iter().all(|&(at, calm)| {
            let has_stood =
                self.story.standing.iter().any(|(from, to)| from.max(calm) + long < at && at < to.min(until));
            !has_stood || self.should_go().all(|life| life.created + long > at || by(life.gone, at))
        })
    }

    fn stays_cordoned(&self) -> bool {
        self.scenario.by_hand
            || self.scenario.is_dead(Kind::WriteNode)
            || !self.stands_to_the_end()
            || self.story.nodes[1]["spec"]["unschedulable"] == true
    }

    fn is_undone(&self) -> bool {
        let marks = |node: &Value| {
            let (metadata, spec) = (&node["metadata"], &node["spec"]);
            let ours = node["status"]["conditions"].to_string().contains("last-call");
            json!([
                metadata["labels"],
                metadata["annotations"],
                spec["taints"],
                spec["unschedulable"] == true,
                ours
            ])
        };
        marks(&self.story.nodes[0]) == marks(&self.story.nodes[2])
    }

    fn stays_called_off(&self) -> bool {
        self.story.called_off.iter().all(|&(from, to)| {
            let quiet_from = from.max(self.state.calm) + LONG / 2.0;
            let cordons =
                |write: &Audited| write.code == Some(200) && write.call.body["spec"]["unschedulable"] == true;
            let has_ended = self
                .story
                .ended_by_hand
                .is_none_or(|(at, cut)| cut == Some(Cut::CalledOff) || at < quiet_from);
            has_ended
                && !self
                    .calls(&[Kind::WriteNode])
                    .any(|write| cordons(write) && (from..to).contains(&write.at))
                && !self.removals().any(|write| (quiet_from..to).contains(&write.sent))
        })
    }

    /// A pod that lands as the drain ends cannot be known in time.
    fn machine_is_held(&self) -> bool {
        self.state.let_go.iter().all(|&at| {
            self.first_pods().all(|life| by(life.stopped.or(life.gone), at))
                || by(Some(self.deadline(at) - REPORTING_TIME), at)
                || self.may_have_given_up(at)
        })
    }

    fn machine_is_let_go(&self) -> bool {
        let follows_hook = |at: &f64| {
            self.scenario.hooks.is_none()
                || self.state.hook_runs.iter().any(|run| !run.is_before && by(run.ended, *at))
        };
        let is_due = self.is_plain() && !self.scenario.by_hand && !self.state.results.is_empty();
        self.state.let_go.iter().all(follows_hook) && !(is_due && self.state.let_go.is_empty())
    }

    /// Every regular pod can wait for half of its tier's time, less a second.
    fn pods_wait_for_the_hook(&self) -> bool {
        let can_wait_until = START + (self.deadline(f64::MAX) - lead(Tier::Regular) - START) / 2.0 - 1.0;
        let has_ended = |at| self.state.hook_runs.iter().any(|run| run.is_before && by(run.ended, at));
        !(self.is_plain() && self.scenario.hooks.is_some())
            || self.removals().all(|write| has_ended(write.sent) || by(Some(can_wait_until), write.sent))
    }

    fn hooks_run_once(&self) -> bool {
        let runs = &self.state.hook_runs;
        let is_in_time =
            |run: &HookRun| run.ended.is_none_or(|ended| by(Some(ended), run.began + HOOK_TIMEOUT));
        let is_once = runs.iter().all(|run| !run.is_repeat) && (self.story.was_killed || runs.len() <= 2);
        runs.iter().all(is_in_time) && (is_once || !self.is_plain())
    }

    /// For as long as the agent remembers.
    fn denials_hold(&self) -> bool {
        let mut denials =
            self.calls(&[Kind::Delete]).filter(|write| matches!(write.fault, Some(Fault::Denial(_))));
        !self.is_plain()
            || self.story.was_killed
            || denials.all(|denial| {
                let later = denial.at + 0.1..;
                !self
                    .calls(&[Kind::Evict])
                    .any(|write| write.call.key == denial.call.key && later.contains(&write.sent))
            })
    }

    fn overdue_pods_get_grace(&self) -> bool {
        // The agent's own deadline is 10 s after it first saw the notice, if that is later.
        let is_prompt = self.only_incidents(|incident| matches!(incident, Incident::Trouble(..)));
        let overdue = self
            .removals()
            .filter(|write| write.sent > self.deadline(f64::MAX) + ROUNDING && !self.scenario.by_hand);
        let mut patient =
            overdue.filter(|write| self.target(write).is_some_and(|life| life.workload.grace >= 4));
        !(self.is_plain() && is_prompt)
            || patient.all(|write| options(&write.call)["gracePeriodSeconds"].as_u64() >= Some(4))
    }

    fn lists_are_single(&self) -> bool {
        let is_slow = |incident: &Incident| matches!(incident, Incident::Trouble(trouble, _) if matches!(trouble.fault, Fault::SlowBody(_)));
        let lists: Vec<_> =
            self.calls(&[Kind::ListPods]).filter(|list| list.sent < self.story.converged_at).collect();
        !self.only_incidents(is_slow)
            || lists.is_sorted_by(|one, next| !matches!(one.fault, Some(Fault::SlowBody(seconds)) if next.sent < one.sent + seconds))
    }

    fn watches_resume(&self) -> bool {
        // After its result, a drain by hand lists the pods to put back those that it has detached.
        let result = self.state.results.first().filter(|_| self.scenario.by_hand);
        let end = result.map_or(self.story.converged_at, |(at, _)| *at);
        let lists = self.calls(&[Kind::ListPods]).filter(|list| list.sent < end);
        !self.only_incidents(|incident| matches!(incident, Incident::DropConnections))
            || self.scenario.is_hopeless()
            || lists.count() <= 1
    }

    fn throttling_is_heeded(&self) -> bool {
        let is_throttle = |incident: &Incident| matches!(incident, Incident::Trouble(trouble, _) if trouble.fault == Fault::Throttle);
        let throttled: Vec<_> = self
            .state
            .audit
            .iter()
            .filter(|call| call.fault == Some(Fault::Throttle))
            .map(|call| call.at)
            .collect();
        // A first burst of 16 pods with two requests each, the node's own, and then a few a second.
        let is_bounded = throttled.windows(100).all(|hundred| hundred[99] - hundred[0] >= 5.0);
        !(self.only_incidents(is_throttle) && self.scenario.chronic.is_none())
            || (is_bounded && self.state.network.pools.len() == 1)
    }
}
