//! Whether a workload's clients would be left with no Ready pod, and what would prevent it for that workload.

use std::time::Duration;

use super::harms::Case;
use crate::format::span;
use crate::model::{BuiltIn, Harm, HarmKind, Method, Pod, Service};
use crate::plan::Cover;

pub enum Prospect {
    StaysUp,
    /// It stays up if a replacement is Ready this soon after the notice.
    Replaced(Duration),
    Outage(Harm),
}

impl Prospect {
    /// `cases` are one workload's, in one loss.
    pub fn of(cases: &[Case]) -> Self {
        // Bare pods and work that completes have findings of their own, and a DaemonSet's pod goes with its node.
        let serves = |case: &&Case| {
            case.pod.is_serving() && !case.pod.is_bare() && !case.pod.is_daemon() && !case.pod.can_complete
        };
        let serving: Vec<_> = cases.iter().filter(serves).collect();
        let Some(dark) = serving.iter().find(|case| case.goes_dark()) else { return Self::StaysUp };
        let replaced = serving.iter().filter(|case| case.step.method == Method::Replace);
        if let Some(wait) = replaced.filter_map(|case| case.wait()).max() {
            return Self::Replaced(wait);
        }
        // The finding about its budget gives the time.
        if serving.iter().any(|case| case.step.blocked_by().is_some() && case.is_budget_open_at_first()) {
            return Self::StaysUp;
        }
        let nodes = serving.iter().map(|case| case.pod.node.clone()).collect();
        let harm = dark.harm(
            HarmKind::Outage,
            serving.len(),
            dark.detail(serving.len()),
            dark.remedy(serving.len()),
        );
        Self::Outage(Harm { nodes, ..harm })
    }
}

impl Case<'_> {
    fn goes_dark(&self) -> bool {
        let (planning, workload) = (self.loss.planning, &self.step.workload);
        let stays = |pod: &&Pod| pod.is_serving() && !self.loss.going.contains(&pod.id.uid);
        let Some(services) = planning.inventory.catalog.services(self.pod) else {
            return !self.replicas().any(|pod| stays(&pod));
        };
        let is_outage_among = |pods: Option<&Vec<&Pod>>| {
            let cover = |service: &&Service| {
                Cover::by(
                    pods.into_iter().flatten().copied().filter(|pod| service.selects(pod)).filter(stays),
                    workload,
                )
            };
            Cover::is_outage(&services.iter().map(cover).collect::<Vec<_>>())
        };
        // Its own pods settle nearly every case, and are far fewer.
        is_outage_among(planning.by_workload.get(workload))
            && is_outage_among(planning.by_namespace.get(&*workload.namespace))
    }

    fn detail(&self, replicas: usize) -> String {
        let what = match (replicas, self.loss.label) {
            (1, _) => "its only Ready replica stops before another is Ready".into(),
            (all, None) => format!("all {all} replicas are on one node, and stop before another is Ready"),
            (all, Some((key, value))) => {
                format!("all {all} replicas are in {key}={value}, and stop before another is Ready")
            }
        };
        let is_declined = self.step.removal_plan.replace.is_some() && !self.step.removal_plan.may_replace();
        let declined = match (is_declined, self.drain.subject.rules.replace) {
            (true, true) => Some("its annotation last-call/replace is false"),
            (true, false) => Some("its agent replaces no pod"),
            (false, _) => None,
        };
        let why = self.step.obstacle.as_deref().or(declined).map(|why| format!(", as {why}"));
        let sleep = self
            .pod
            .pre_stop_sleep
            .map(|sleep| format!("; its preStop sleep covers {} of the gap", span(sleep)));
        [what].into_iter().chain(why).chain(sleep).collect()
    }

    fn remedy(&self, replicas: usize) -> String {
        if self.pod.is_pinned {
            "tie it to a node that does not go, in place of this one".into()
        } else if let Some(remedy) = self.mend_other_replica() {
            remedy
        } else if replicas > 1 {
            self.loss.spread()
        } else if !self.may_run_twice() {
            self.keep_off()
        } else if let Some((key, value)) = self.loss.label {
            format!("run a second replica, on a node that is not labelled {key}={value}")
        } else {
            "run a second replica, on another node".into()
        }
    }

    /// Whether its owner has said that two of its pods may run at once. Those of a StatefulSet or of an operator
    /// would need the program to share its data.
    fn may_run_twice(&self) -> bool {
        let may_surge = match self.loss.planning.inventory.catalog.deployment(self.pod) {
            Some(deployment) => deployment.rolling_update.is_some_and(|limits| limits.max_surge > 0),
            None => self.pod.deployment_name().is_none() && self.pod.is_owned_by(BuiltIn::ReplicaSet),
        };
        may_surge && !self.pod.has_persistent_volume()
    }
}
