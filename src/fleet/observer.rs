//! Follows another process's drain by what happens to the pods, and reports it as if it were this one's.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::clock::Moment;
use crate::cluster::Change;
use crate::model::{
    DrainReport, DrainState, Grace, Method, Origin, Outcome, Plan, Pod, PodOutcome, PodReport, Tier, Uid,
};
use crate::progress::{Progress, Reporter};

pub struct Observer {
    /// A forecast of the agent's.
    plan: Arc<Plan>,
    pods: BTreeMap<Uid, PodReport>,
    /// Each pod's `last_exit` from before its delete.
    earlier_exits: BTreeMap<Uid, Timestamp>,
    tier: Option<Tier>,
    reporter: Reporter,
}

impl Observer {
    pub fn new(plan: Plan, reporter: &Reporter) -> Self {
        let planned = plan.steps.iter().map(|step| PodReport::planned(step, PodOutcome::NotRemoved));
        let skipped = plan.skipped.iter().cloned().map(PodReport::skipped);
        let pods = planned.chain(skipped).map(|pod| (pod.id.uid.clone(), pod)).collect();
        let mut observer = Self {
            plan: Arc::new(plan),
            pods,
            earlier_exits: BTreeMap::new(),
            tier: None,
            reporter: reporter.clone(),
        };
        reporter.emit(Progress::Planned(observer.plan.clone()));
        observer.begin(Tier::Regular);
        observer
    }

    pub fn take(&mut self, change: Change<Pod>) {
        match change {
            Change::Changed(pod) => self.see(&pod, pod.is_held_only_by_finalizers()),
            Change::Removed(pod) => self.see(&pod, true),
            Change::Listed(pods) => {
                for pod in &pods {
                    self.see(pod, pod.is_held_only_by_finalizers());
                }
                let is_missing = |report: &&mut PodReport| pods.iter().all(|pod| pod.id != report.id);
                for report in self.pods.values_mut().filter(is_missing).filter(|report| report.tier.is_some())
                {
                    gone(report, &self.reporter);
                }
            }
            Change::Unreadable | Change::Failed(_) => {}
        }
    }

    fn see(&mut self, pod: &Pod, is_gone: bool) {
        let Some(grace) = pod.terminating else {
            return self.earlier_exits.extend(pod.last_exit.map(|at| (pod.id.uid.clone(), at)));
        };
        if let Some(tier) = self.pods.get(&pod.id.uid).and_then(|report| report.tier) {
            self.begin(tier);
        }
        let late = || PodReport::new(pod.id.clone(), pod.workload(), PodOutcome::NotRemoved);
        let report = self.pods.entry(pod.id.uid.clone()).or_insert_with(late);
        report.note_exits(pod, self.earlier_exits.get(&pod.id.uid).copied());
        if report.deleted_at.is_none() {
            // The Eviction API sets a mark of its own.
            let method = if pod.is_disruption_target && !pod.marked { Method::Evict } else { Method::Delete };
            report.method = Some(if pod.is_detached() { Method::Replace } else { method });
            (report.outcome, report.reason) =
                (PodOutcome::NotConfirmedGone, Some("still terminating".into()));
            (report.grace_seconds, report.deleted_at) = (Some(Grace::within(grace)), Some(Moment::now()));
            report.grace_asked_seconds = Some(Grace::within(pod.grace));
            report.budget_overridden = pod.marked_as_override;
            self.reporter.emit(Progress::PodDeleted(report.clone()));
        }
        if pod.has_stopped() {
            report.stopped_at.get_or_insert_with(Moment::now);
        }
        if is_gone {
            gone(report, &self.reporter);
        }
    }

    fn begin(&mut self, tier: Tier) {
        if self.tier < Some(tier) {
            self.tier = Some(tier);
            let pods = self.plan.steps.iter().filter(|step| step.removal_plan.tier == tier).count();
            self.reporter.emit_if(pods > 0, Progress::TierBegan { tier, pods });
        }
    }

    pub fn has_pods_terminating(&self) -> bool {
        self.pods.values().any(|pod| pod.outcome == PodOutcome::NotConfirmedGone)
    }

    /// `state` is what the agent has on record.
    pub fn report(self, origin: Origin, state: DrainState) -> Arc<DrainReport> {
        let outcome = state.outcome.unwrap_or(Outcome::Incomplete);
        let unfinished =
            state.outcome.is_none().then(|| "the agent's drain was not followed to its end".into());
        let mut pods: Vec<_> = self.pods.into_values().collect();
        for pod in pods.iter_mut().filter(|pod| pod.outcome == PodOutcome::NotRemoved) {
            if outcome == Outcome::Drained {
                pod.outcome = PodOutcome::Skipped;
            }
            pod.reason = Some("the agent has not removed it; its log says why".into());
        }
        pods.sort_by(PodReport::order);
        let report = Arc::new(DrainReport {
            outages: state.outages,
            outages_error: state.outages_error.or(unfinished),
            pods,
            ..DrainReport::new(origin, &self.plan.spec, outcome, Moment::now())
        });
        self.reporter.emit(Progress::DrainEnded(report.clone()));
        report
    }
}

fn gone(report: &mut PodReport, reporter: &Reporter) {
    if report.gone_at.is_none() {
        (report.outcome, report.reason, report.gone_at) = (PodOutcome::Gone, None, Some(Moment::now()));
        reporter.emit(Progress::PodGone(report.clone()));
    }
}
