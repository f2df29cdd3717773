//! `last-call drain` for several nodes.

use std::sync::Arc;

use super::{Flags, in_time, question, refuse_as_kubectl_does};
use crate::cli::{Failure, Status, confirm, interrupts, program};
use crate::clock::Moment;
use crate::cluster::Fleet;
use crate::drain::{Drainer, Survey};
use crate::fleet::{Drains, Ended};
use crate::format::count;
use crate::model::{DrainReport, DrainSpec, Outcome, Step};
use crate::progress::Reporter;
use crate::report::{self, Format, output};

pub async fn execute(flags: &Flags, reporter: &Reporter) -> Result<Status, Failure> {
    let (display, receiver) = (flags.output.display(""), flags.webhook.receiver()?);
    let fleet = flags.connect(reporter).await?;
    let nodes = flags.nodes.selection().find(&fleet).await?;
    let drainers = nodes.iter().map(|node| flags.drainer(&fleet, &node.metadata.name, &Reporter::default()));
    let (drainers, contexts): (_, Vec<_>) = drainers.collect::<Result<_, _>>()?;
    let drains =
        Drains { drainers, max_nodes: flags.max_nodes, deadline: flags.deadline, timeout: flags.timeout() };
    let surveys = drains.survey(fleet.lookup_timeout).await?;
    agree(flags, &fleet, &surveys).await?;

    for ((drainer, node), context) in drains.drainers.iter().zip(&nodes).zip(contexts) {
        display.of_node(&node.metadata.name).show(&drainer.reporter);
        Flags::begin(drainer, node, context, receiver.clone());
    }
    display.show(reporter);
    let (Ended { reports, was_interrupted }, text) = if flags.dry_run.mode.is_some() {
        let (reports, text) = rehearse(flags, &drains.drainers, &surveys).await;
        (Ended { reports, was_interrupted: false }, text)
    } else {
        if flags.deadline.is_some() && nodes.len() > flags.max_nodes {
            reporter.warn(
                "all nodes share the deadline, so those that wait their turn get less time; see --max-nodes",
            );
        }
        let ended = Box::pin(drains.run(interrupts)).await?;
        let text = report::summary_of_several(&ended.reports);
        (ended, text)
    };
    drains.drainers.iter().map(|drainer| &drainer.reporter).chain([reporter]).for_each(Reporter::close);

    match flags.output.output {
        Format::Text => output::print(text),
        Format::Json => reports.iter().for_each(output::print_json_line),
    }
    if was_interrupted {
        output::print_error(&format!(
            "interrupted; the nodes stay cordoned. Undo that with {} restore on the same nodes",
            program()
        ));
    }
    let is_drained = reports.iter().all(|report| report.outcome == Outcome::Drained);
    Ok(if is_drained { Status::Done } else { Status::PodsLeft })
}

/// Everything that can stop the drains before they have changed anything.
async fn agree(flags: &Flags, fleet: &Fleet, surveys: &[Survey]) -> Result<(), Failure> {
    let (rules, spec) = (flags.rules(), DrainSpec::manual(Moment::now(), flags.deadline));
    let Some(deadline) = flags.deadline else {
        let objections = surveys.iter().flat_map(|survey| survey.objections(&rules, &spec));
        return refuse_as_kubectl_does(&objections.collect::<Vec<_>>());
    };
    if flags.asks() {
        let steps: Vec<_> = surveys.iter().flat_map(|survey| survey.plan(&rules, &spec).steps).collect();
        let number = |counts: fn(&Step) -> bool| steps.iter().filter(|step| counts(step)).count();
        let plan = format!(
            "{} would go, {} at a time. Even with the whole window, {} get less grace than they ask for, \
             and {} may be deleted against a budget. --dry-run shows each node's plan.",
            count(steps.len(), "pod"),
            count(flags.max_nodes.min(surveys.len()), "node"),
            number(Step::is_shortened),
            number(|step| step.overrides().is_some()),
        );
        let context = [report::wrap("Cluster: ", fleet.client().target()), report::wrap("", &plan)].concat();
        confirm(context, question(deadline, &count(surveys.len(), "node"))).await?;
    }
    in_time(deadline)
}

async fn rehearse(
    flags: &Flags,
    drainers: &[Drainer],
    surveys: &[Survey],
) -> (Vec<Arc<DrainReport>>, Vec<String>) {
    let (mut reports, mut text) = (Vec::new(), Vec::new());
    for (drainer, survey) in drainers.iter().zip(surveys) {
        let (plan, report) =
            drainer.rehearse_by_hand(survey, &DrainSpec::manual(Moment::now(), flags.deadline)).await;
        text.extend(report::timeline(drainer.cluster.node_name(), &plan, Some(&report)));
        text.push(String::new());
        reports.push(Arc::new(report));
    }
    text.push("Dry run: nothing was changed.".into());
    (reports, text)
}
