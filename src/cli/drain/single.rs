//! `last-call drain` for one node.

use std::time::Duration;

use super::{Flags, in_time, question, refuse_as_kubectl_does};
use crate::cli::{Failure, Status, confirm, interrupts, program};
use crate::clock::Moment;
use crate::cluster::{Cluster, NodeError};
use crate::drain::{Cut, Drainer, EndedByHand, Survey};
use crate::format::count;
use crate::model::{DrainReport, DrainSpec, Plan};
use crate::progress::Reporter;
use crate::report::{self, Format, output};

pub async fn execute(flags: &Flags, name: &str, reporter: &Reporter) -> Result<Status, Failure> {
    let (display, receiver) = (flags.output.display(name), flags.webhook.receiver()?);
    let fleet = flags.connect(reporter).await?;
    let (drainer, context) = flags.drainer(&fleet, name, reporter)?;
    let node = drainer.cluster.find_node(fleet.lookup_timeout).await?;
    let (survey, spec) = flags.agree(&drainer, fleet.lookup_timeout).await?;

    display.show(reporter);
    Flags::begin(&drainer, &node, context, receiver);
    if drainer.cluster.dry_run().is_some() {
        let (plan, report) = drainer.rehearse_by_hand(&survey, &spec).await;
        reporter.close();
        let mut lines = report::timeline(name, &plan, Some(&report));
        lines.extend([String::new(), "Dry run: nothing was changed.".into()]);
        return Ok(flags.print(&report, lines));
    }
    let ended = Box::pin(drainer.drain_by_hand(spec, flags.timeout(), interrupts()?)).await;
    reporter.close();
    Ok(flags.tell(&ended))
}

impl Flags {
    /// Everything that can stop the drain before it has changed anything.
    async fn agree(
        &self,
        Drainer { cluster, rules, .. }: &Drainer,
        lookup_timeout: Duration,
    ) -> Result<(Survey, DrainSpec), Failure> {
        let asks = self.asks();
        let mut confirmed = None::<Plan>;
        loop {
            let survey = Survey::take(cluster, lookup_timeout)
                .await
                .map_err(|error| NodeError::new(cluster, error))?;
            let spec = DrainSpec::manual(Moment::now(), self.deadline);
            let Some(deadline) = self.deadline else {
                return refuse_as_kubectl_does(&survey.objections(rules, &spec)).map(|()| (survey, spec));
            };
            in_time(deadline)?;
            let as_shown =
                DrainSpec { shown_at: confirmed.as_ref().map(|plan| plan.spec.start), ..spec.clone() };
            if !asks
                || confirmed
                    .as_ref()
                    .is_some_and(|plan| !survey.plan(rules, &as_shown).is_much_worse_than(plan))
            {
                return Ok((survey, as_shown));
            }
            let plan = survey.plan(rules, &spec);
            ask(cluster, &plan, deadline, confirmed.is_some()).await?;
            in_time(deadline)?;
            confirmed = Some(plan);
        }
    }

    fn tell(&self, EndedByHand { report, cut, is_cordoned }: &EndedByHand) -> Status {
        let status = self.print(report, report::summary(report));
        let name = &report.origin.node;
        let deleted = count(report.pods.iter().filter(|pod| pod.deleted_at.is_some()).count(), "pod");
        let kept = report.stragglers().filter(|pod| pod.deleted_at.is_none()).count();
        let tally = format!("with {deleted} deleted and {kept} left running");
        match cut {
            Some(Cut::CalledOff) => {
                output::print_error(&format!(
                    "called off, as node {name} was uncordoned or restored, {tally}"
                ));
                return Status::PodsLeft;
            }
            Some(Cut::Interrupted) => {
                let state = match is_cordoned {
                    Some(true) => "is cordoned",
                    Some(false) => "is not cordoned",
                    None => "may be cordoned",
                };
                output::print_error(&format!(
                    "interrupted; node {name} {state}, {tally}. Undo its marks with: {} restore {name}",
                    program()
                ));
            }
            Some(Cut::Timeout) | None => {}
        }
        status
    }

    fn print(&self, report: &DrainReport, text: Vec<String>) -> Status {
        match self.output.output {
            Format::Text => output::print(text),
            Format::Json => output::print_json(report),
        }
        report.outcome.into()
    }
}

async fn ask(cluster: &Cluster, plan: &Plan, deadline: Moment, again: bool) -> Result<(), Failure> {
    let mut context = if again {
        vec![String::new(), "The plan has become worse while you were deciding.".into()]
    } else {
        report::wrap("Cluster: ", cluster.client.target())
    };
    context.extend(report::timeline(cluster.node_name(), plan, None));
    confirm(context, question(deadline, &format!("node {}", cluster.node_name()))).await
}
