//! Everything that can stop `drain` before it has changed anything.

use super::Flags;
use crate::cli::{Failure, confirm};
use crate::clock::Moment;
use crate::cluster::Fleet;
use crate::drain::Survey;
use crate::fleet::Drains;
use crate::format::{count, whole_span};
use crate::model::{DrainSpec, Plan, Step};
use crate::report::{self, output};

impl Flags {
    /// Returns when the operator was shown the plans that they have confirmed, if they were asked.
    pub(super) async fn consent(&self, drains: &Drains, fleet: &Fleet) -> Result<Option<Moment>, Failure> {
        match self.deadline {
            Some(deadline) if !self.yes && output::is_interactive() => {
                self.confirm(drains, fleet, deadline).await.map(Some)
            }
            Some(_) => {
                drains.check_access(fleet.lookup_timeout).await?;
                self.check(&[]).map(|()| None)
            }
            None => self.check(&drains.survey(fleet.lookup_timeout).await?).map(|()| None),
        }
    }

    /// Refuses a deadline that has passed, and without one the pods that `kubectl drain` refuses.
    pub(super) fn check(&self, surveys: &[Survey]) -> Result<(), Failure> {
        let (rules, spec) = (self.rules(), DrainSpec::manual(Moment::now(), self.deadline));
        let objections: Vec<_> = surveys.iter().flat_map(|survey| survey.objections(&rules, &spec)).collect();
        if spec.start.is_past(self.deadline) {
            Err(Failure::Unable("the deadline has passed and nothing was changed; give a later one".into()))
        } else if objections.is_empty() {
            Ok(())
        } else {
            Err(Failure::Unable(format!("nothing was changed; {}", objections.join("; "))))
        }
    }

    /// Asks again if a plan has become much worse by the time of the answer.
    async fn confirm(&self, drains: &Drains, fleet: &Fleet, deadline: Moment) -> Result<Moment, Failure> {
        let (rules, mut confirmed) = (self.rules(), None::<(Moment, Vec<Plan>)>);
        loop {
            let surveys = drains.survey_for_plans(fleet.lookup_timeout).await?;
            self.check(&surveys)?;
            let now = Moment::now();
            let plans = |shown_at| -> Vec<_> {
                let spec = DrainSpec { shown_at, ..DrainSpec::manual(now, Some(deadline)) };
                surveys.iter().map(|survey| survey.plan(&rules, &spec)).collect()
            };
            let mut context = match &confirmed {
                None => report::wrap("Cluster: ", fleet.client().target()),
                Some((at, shown))
                    if plans(Some(*at))
                        .iter()
                        .zip(shown)
                        .any(|(plan, shown)| plan.is_much_worse_than(shown)) =>
                {
                    vec![String::new(), "The plan has become worse while you were deciding.".into()]
                }
                Some((at, _)) => return Ok(*at),
            };
            let plans = plans(None);
            let nodes = if let ([drainer], [plan]) = (drains.drainers.as_slice(), plans.as_slice()) {
                context.extend(report::timeline(drainer.cluster.node_name(), plan, None));
                format!("node {}", drainer.cluster.node_name())
            } else {
                context.extend(report::wrap("", &tally(&plans, drains.at_once())));
                count(plans.len(), "node")
            };
            let left = whole_span(deadline.since(Moment::now()));
            let question =
                format!("{left} left, and the deadline does not wait for your answer.\nDrain {nodes}?");
            confirm(context, question).await?;
            self.check(&[])?;
            confirmed = Some((now, plans));
        }
    }
}

fn tally(plans: &[Plan], at_once: usize) -> String {
    let number = |counts: fn(&Step) -> bool| {
        plans.iter().flat_map(|plan| &plan.steps).filter(|step| counts(step)).count()
    };
    format!(
        "{} would go, {} at a time. Even with the whole window, {} get less grace than they ask for, \
         and {} may be deleted against a budget. --dry-run shows each node's plan.",
        count(number(|_| true), "pod"),
        count(at_once, "node"),
        number(Step::is_shortened),
        number(|step| step.overrides().is_some()),
    )
}
