//! What a plan expects of each pod: its method, its wait and its grace, if every wait is in vain.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Census, Lookup, NO_DEPLOYMENT, Patience, Planner, Prospect, Timing, Unknown, annotations};
use crate::clock::Moment;
use crate::model::{Grace, Method, Pod, RemovalPlan, ReplicaSelector, Schedule, Step, Uid};

/// What the workloads say about one pod, as far as they have been read.
#[derive(Default)]
pub struct Expectation {
    may_detach: bool,
    patience: Option<Patience>,
    /// It is the last pod behind a cluster IP.
    may_shrink: bool,
    obstacle: Option<String>,
    is_pinned: bool,
    unread: Option<Lookup>,
}

impl Planner<'_> {
    /// What must be read next for a forecast. It is complete once there is nothing.
    pub fn lookups(&self, now: Moment) -> BTreeSet<Lookup> {
        let (planned, _) = self.place_all();
        self.expectations(&planned, now).into_values().filter_map(|expected| expected.unread).collect()
    }

    pub(super) fn expectations(
        &self,
        planned: &[(&Pod, RemovalPlan)],
        now: Moment,
    ) -> BTreeMap<Uid, Expectation> {
        // A Deployment's pods go in the order of their UIDs, so the last is looked at first.
        let mut active: Vec<_> = planned.iter().filter(|(pod, _)| pod.is_active()).collect();
        active.sort_by_key(|(pod, _)| Reverse(&pod.id.uid));
        let (mut expectations, mut behind) = (BTreeMap::new(), BTreeMap::new());
        for (pod, plan) in active {
            let mut expected = match self.expectation(pod, plan, &mut behind, now) {
                Ok(expected) => expected,
                Err(Unknown::Refused(why)) => Expectation { obstacle: Some(why), ..Expectation::default() },
                Err(Unknown::Unread(lookup)) => Expectation {
                    may_detach: plan.asks_to_be_replaced(),
                    patience: Some(Patience::AsForBudget),
                    unread: Some(lookup),
                    ..Expectation::default()
                },
            };
            expected.obstacle.take_if(|_| !plan.may_replace());
            expectations.insert(pod.id.uid.clone(), expected);
        }
        expectations
    }

    /// `behind` counts the pods of each Deployment that go later.
    fn expectation(
        &self,
        pod: &Pod,
        plan: &RemovalPlan,
        behind: &mut BTreeMap<ReplicaSelector, usize>,
        now: Moment,
    ) -> Result<Expectation, Unknown> {
        let is_relevant = pod.ready && (plan.may_replace() || plan.exhausted_budget.is_some());
        let Some(replace) = plan.replace.as_ref().filter(|_| is_relevant) else {
            let is_pinned = plan.may_stay_put && self.workloads.is_pinned(pod).map_err(Unknown::Unread)?;
            return Ok(Expectation { is_pinned, ..Expectation::default() });
        };
        let candidate = match self.workloads.prospect(pod, replace)? {
            Prospect::Candidate(candidate) => candidate,
            Prospect::NoDeployment => return Err(Unknown::Refused(NO_DEPLOYMENT.into())),
            Prospect::Unneeded | Prospect::Orphaned => return Ok(Expectation::default()),
        };
        let census = Census::take(&candidate, self.workloads.replicas(&candidate.selector)?, &pod.node, now);
        let obstacle = candidate.obstacle.map(String::from).or_else(|| census.creation_failure(&candidate));
        let later = behind.entry(candidate.selector.clone()).or_default();
        let expected = Expectation {
            may_detach: plan.may_replace() && obstacle.is_none(),
            patience: census.patience(*later, replace.wish),
            may_shrink: census.is_last_behind_cluster_ip(&candidate, *later),
            obstacle,
            ..Expectation::default()
        };
        *later += 1;
        Ok(expected)
    }

    /// Also returns when the pod's removal is sent, if its tier `begins` then.
    pub(super) fn step(
        &self,
        (pod, plan): &(&Pod, RemovalPlan),
        expected: Expectation,
        schedule: &Schedule,
        [now, begins]: [Moment; 2],
    ) -> (Step, Moment) {
        let mut timing = Timing::new(schedule, plan, begins);
        let stays_until = timing.stays_until().filter(|until| expected.is_pinned && *until > begins);
        let begins = stays_until.unwrap_or(begins);
        if expected.may_shrink && expected.may_detach {
            timing = timing.shrunk();
        }
        let is_blocked = plan.exhausted_budget.is_some();
        let patience = expected.patience.filter(|_| expected.may_detach);
        let for_replicas = patience.map(|patience| timing.waits_for_replicas(patience));
        // Its replacement is begun now, unless it goes now.
        let has_time = |until: Option<Moment>| now < begins || !now.is_past(until);
        let is_replaced = for_replicas.is_some_and(has_time)
            || (expected.may_detach && is_blocked && has_time(timing.waits_until()));
        let method = match timing.method(pod, plan, Method::Request, begins) {
            _ if pod.terminating.is_some() => Method::Wait,
            Method::Replace if !is_replaced => timing.method(pod, plan, Method::Finish, begins),
            method => method,
        };
        let waits_until = match method {
            Method::Request if !plan.evict => timing.fits_until(),
            Method::Finish if !is_blocked => timing.fits_until(),
            Method::Replace => for_replicas.flatten().max(timing.waits_until().filter(|_| is_blocked)),
            Method::Request | Method::Finish | Method::Evict if plan.may_override => timing.waits_until(),
            _ => None,
        };
        let waits_until = waits_until.map(|until| until.max(begins));
        let takes_long = is_blocked || matches!(method, Method::Replace | Method::Finish);
        let sent = waits_until.filter(|_| takes_long).unwrap_or(begins);
        let ignored_key = annotations::foreign_skip(pod).or(annotations::foreign_finish(pod));
        let grace = |sent| pod.terminating.map_or(timing.grace(sent), Grace::within);
        let is_in_doubt = method == Method::Replace && !plan.has_several_budgets;
        let step = Step {
            pod: pod.id.clone(),
            workload: pod.workload(),
            removal_plan: plan.clone(),
            method,
            grace: grace(sent),
            grace_if_prompt: grace(if is_in_doubt { begins } else { sent }),
            waits_until,
            ignored_key: ignored_key.filter(|_| self.spec.deadline.is_none() && method != Method::Finish),
            stays_until,
            budget_can_open: !plan.has_several_budgets
                && self
                    .budgets
                    .unwrap_or_default()
                    .iter()
                    .any(|it| it.disruptions_allowed > 0 && it.selects(pod)),
            obstacle: expected.obstacle.or(plan.obstacle.map(String::from)),
        };
        (step, sent)
    }
}
