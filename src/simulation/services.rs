//! The rules about replacing a pod first, and about outages.

use serde_json::Value;

use super::api;
use super::deployments::App;
use super::network::Audited;
use super::rules::{Judge, by, lead};
use super::scenario::{Fault, Incident, Kind, START, Wish};
use crate::model::Tier;

/// The last pod's minimum grace while its replacement is starting, and the second for its delete, before the end
/// of the `system` tier.
const LAST_PODS_LEAD: f64 = 3.0 + 5.0 + 1.0;
/// For the reads, a deadline's annotation and the removal itself.
const PROMPTLY: f64 = 2.0;
/// The same, and for a quota's refusal to show and the pod to be adopted again.
const IN_VAIN: f64 = 4.0;

impl Judge {
    fn is_replaced_first(&self, app: &App) -> bool {
        app.asks || (app.has_service && self.scenario.window.is_some())
    }

    fn is_calm(&self) -> bool {
        self.only_incidents(|_| false) && self.scenario.chronic.is_none()
    }

    /// Whether it marks a replica at the notice, or removes one whose Deployment has been deleted.
    pub fn is_outside_the_tiers(&self, write: &Audited) -> bool {
        let Some(Wish::Replica(nth)) = self.target(write).and_then(|life| life.workload.wish) else {
            return false;
        };
        write.kind == Kind::Mark || self.state.apps[nth].is_deleted
    }

    pub fn services_stay_up(&self) -> bool {
        let mut calls = self.calls(&[Kind::ReadWorkload, Kind::ListReplicas, Kind::Mark, Kind::Detach]);
        let is_refused = calls.any(|call| {
            matches!(call.code, Some(400..500)) && call.fault.is_some_and(|fault| fault != Fault::Throttle)
        });
        // A pod is put back when its drain is called off, although a slow delete may still land.
        let was_in_flight = |at: f64| {
            let mut ends = self.story.standing.iter().map(|(_, end)| *end);
            ends.any(|end| {
                self.removals()
                    .any(|write| write.sent < end && (end..=at).contains(&write.at) && by(Some(at), write.at))
            })
        };
        let has_waited = |app: &App, at: f64| {
            if was_in_flight(at) {
                true
            } else if app.has_service && self.is_calm() && self.scenario.window.is_some() {
                by(Some(self.deadline(at) - LAST_PODS_LEAD), at)
            } else {
                self.may_have_waited_enough(at) || at >= START + 600.0
            }
        };
        let mut apps = self.scenario.apps.iter().zip(&self.state.apps);
        is_refused
            || apps.all(|(app, state)| {
                !self.is_replaced_first(app)
                    || app.is_at_quota
                    || state.went_dark.iter().all(|at| has_waited(app, *at))
            })
    }

    /// Where the twin has a replica too, it may be the one to report it.
    pub fn outages_are_true(&self) -> bool {
        let mut apps = self.scenario.apps.iter().zip(&self.state.apps).filter(|(app, _)| app.placed[1] == 0);
        !self.is_calm()
            || apps.all(|(app, state)| {
                self.state.reported_outages.contains(&app.name)
                    == (app.has_service && !state.went_dark.is_empty())
            })
    }

    pub fn pods_have_owners(&self) -> bool {
        self.scenario.apps.iter().zip(&self.state.apps).all(|(app, state)| {
            let is_as_it_was = |metadata: &Value| {
                !metadata["ownerReferences"][0].is_null()
                    && ["last-call/released", "argocd.argoproj.io/sync-options"]
                        .iter()
                        .all(|key| metadata["annotations"][key].is_null())
            };
            let mut active = self.state.api.pods_of(&app.name).filter(|(_, pod)| !api::is_terminating(pod));
            active.all(|(_, pod)| !state.is_deleted && is_as_it_was(&pod["metadata"]))
        })
    }

    pub fn replacing_delays_no_pod(&self) -> bool {
        let may_be_late = self.scenario.chronic.is_some_and(|chronic| {
            !matches!(chronic.calls, Some(Kind::ReadWorkload | Kind::ListReplicas | Kind::Detach))
        });
        if may_be_late || !self.only_incidents(|incident| matches!(incident, Incident::RollOut)) {
            return true;
        }
        let is_unhindered = self.scenario.hooks.is_none() && self.scenario.deregistration_delay == 0.0;
        self.first_pods().all(|life| {
            let Some(Wish::Replica(nth)) = life.workload.wish else { return true };
            let (app, cut_off) = (&self.scenario.apps[nth], self.deadline(START) - lead(life.workload.tier));
            let due = match self.state.apps[nth].moved {
                _ if app.tier != Tier::Regular || !is_unhindered || self.scenario.chronic.is_some() => {
                    f64::INFINITY
                }
                _ if !self.is_replaced_first(app) => START + PROMPTLY,
                _ if app.is_at_quota && app.replicas() == 1 => START + IN_VAIN,
                moved => moved.map_or(f64::INFINITY, |moved| moved.max(START) + PROMPTLY),
            };
            by(life.deleted, due.min(cut_off))
        })
    }
}
