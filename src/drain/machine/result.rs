//! A drain's result, and whether it says anything new.

use std::sync::Arc;

use super::{Machine, News, Volumes};
use crate::model::{DrainReport, Outcome, Pod, PodOutcome, Uid};
use crate::progress::Progress;

/// The last result that was reported, kept so that it is not reported twice.
pub struct Reported {
    pub outcome: Outcome,
    /// `None` if an earlier process reported it.
    pub report: Option<Arc<DrainReport>>,
    /// Whether a later round has been reported as begun.
    pub is_reopened: bool,
}

impl Reported {
    pub fn earlier(outcome: Outcome) -> Self {
        Self { outcome, report: None, is_reopened: false }
    }

    pub fn lacks_one_of(&self, outages: usize) -> bool {
        self.report.as_ref().is_some_and(|report| report.outages.len() < outages)
    }

    fn says_the_same_as(&self, report: &DrainReport) -> bool {
        let is_same = |last: &Arc<DrainReport>| {
            last.error.is_some() == report.error.is_some()
                && last.outages == report.outages
                && pod_outcomes(last).eq(pod_outcomes(report))
        };
        self.outcome == report.outcome && self.report.as_ref().map_or(!self.is_reopened, is_same)
    }
}

impl Machine {
    /// Ends the drain where it is, and returns its result. One that has been reported stands.
    pub fn stop(&mut self) -> (Arc<DrainReport>, News) {
        self.ledger.retract_all();
        let reported = self.reported.as_ref().and_then(|reported| reported.report.clone());
        (reported.unwrap_or_else(|| self.conclude()), std::mem::take(&mut self.news))
    }

    pub(super) fn outcome(&self) -> Outcome {
        let is_known = self.round.is_some() && !self.view.may_lag() && self.view.doubt().is_none();
        if is_known && self.ledger.remaining().next().is_none() && self.intruders().next().is_none() {
            Outcome::Drained
        } else {
            Outcome::Incomplete
        }
    }

    /// The pods that are on the node again because it could not be cordoned.
    fn intruders(&self) -> impl Iterator<Item = &Pod> {
        self.ledger.returned().filter(|_| !self.gates.is_cordoned)
    }

    /// Reports the result, unless it says nothing new.
    pub(super) fn conclude(&mut self) -> Arc<DrainReport> {
        let report = self.result();
        if let Some(reported) = self.reported.as_mut().filter(|reported| reported.says_the_same_as(&report)) {
            return reported.report.get_or_insert(report).clone();
        }
        self.reported = Some(Reported { report: Some(report.clone()), ..Reported::earlier(report.outcome) });
        self.state.outages_error.clone_from(&report.outages_error);
        self.news.push(Progress::DrainEnded(report.clone()));
        report
    }

    fn result(&self) -> Arc<DrainReport> {
        let mut pods = self.ledger.reports();
        for pod in pods.iter_mut().filter(|pod| self.intruders().any(|intruder| intruder.id == pod.id)) {
            pod.outcome = PodOutcome::NotRemoved;
            pod.reason =
                Some("the node could not be cordoned, so its controller has put it here again".into());
        }
        Arc::new(DrainReport {
            outages: self.ledger.outages.found.iter().cloned().collect(),
            outages_error: self.ledger.outages.doubt(),
            error: self.view.doubt(),
            volumes_released: match self.gates.volumes {
                Volumes::InUse => Some(false),
                Volumes::Unmounted => Some(true),
                Volumes::NotSeenYet | Volumes::Hidden => None,
            },
            pods,
            ..DrainReport::new(self.origin.clone(), &self.spec, self.outcome(), self.now)
        })
    }
}

fn pod_outcomes(report: &DrainReport) -> impl Iterator<Item = (&Uid, PodOutcome)> {
    report.pods.iter().filter(|pod| pod.outcome != PodOutcome::Skipped).map(|pod| (&pod.id.uid, pod.outcome))
}
