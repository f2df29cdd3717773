//! A drain of several nodes. All are cordoned first, so that no pod moves to a node that is yet to be drained.

use std::cell::Cell;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::{Flags, in_time, interrupts, question, refuse_as_kubectl_does};
use crate::cli::{Failure, Status, confirm, program};
use crate::clock::Moment;
use crate::cluster::{Fleet, NodeError};
use crate::drain::{Cut, Drainer, Survey};
use crate::format::count;
use crate::model::{DrainReport, DrainSpec, Outcome, Step};
use crate::plan::OVERDUE_WINDOW;
use crate::progress::Reporter;
use crate::report::{self, Format, output};

/// How many nodes are read, or cordoned, at once.
const CONCURRENCY: usize = 16;

pub async fn execute(flags: &Flags, reporter: &Reporter) -> Result<Status, Failure> {
    let (display, receiver) = (flags.output.display(""), flags.webhook.receiver()?);
    let fleet = flags.connect(reporter).await?;
    let nodes = flags.nodes.selection().find(&fleet).await?;
    let drainers = nodes.iter().map(|node| flags.drainer(&fleet, &node.metadata.name, &Reporter::default()));
    let (drainers, contexts): (Vec<_>, Vec<_>) = drainers.collect::<Result<_, _>>()?;
    let surveys = survey(&fleet, &drainers).await?;
    agree(flags, &fleet, &surveys).await?;

    for ((drainer, node), context) in drainers.iter().zip(&nodes).zip(contexts) {
        display.of_node(&node.metadata.name).show(&drainer.reporter);
        Flags::begin(drainer, node, context, receiver.clone());
    }
    display.show(reporter);
    let is_interrupted = Cell::new(false);
    let (reports, text) = if flags.dry_run.mode.is_some() {
        rehearse(flags, &drainers, &surveys).await
    } else {
        if flags.deadline.is_some() && drainers.len() > flags.max_nodes {
            reporter.warn(
                "all nodes share the deadline, so those that wait their turn get less time; see --max-nodes",
            );
        }
        let reports = Box::pin(drain(flags, &drainers, &is_interrupted)).await?;
        let text = report::summary_of_several(&reports);
        (reports, text)
    };
    drainers.iter().map(|drainer| &drainer.reporter).chain([reporter]).for_each(Reporter::close);

    match flags.output.output {
        Format::Text => output::print(text),
        Format::Json => reports.iter().for_each(output::print_json_line),
    }
    if is_interrupted.get() {
        output::complain(&format!(
            "interrupted; the nodes stay cordoned. Undo that with {} restore on the same nodes",
            program()
        ));
    }
    let is_drained = reports.iter().all(|report| report.outcome == Outcome::Drained);
    Ok(if is_drained { Status::Done } else { Status::PodsLeft })
}

async fn survey(fleet: &Fleet, drainers: &[Drainer]) -> Result<Vec<Survey>, NodeError> {
    let Some(first) = drainers.first() else { return Ok(Vec::new()) };
    let budgets = timeout(fleet.patience, first.cluster.budgets()).await.ok().flatten();
    let surveys = drainers.iter().map(async |Drainer { cluster, .. }| {
        let pods = cluster.client.retry_with_timeout(fleet.patience, || cluster.pods()).await;
        Ok(Survey::of(pods.map_err(|error| NodeError::new(cluster, error))?, budgets.as_ref()))
    });
    stream::iter(surveys).buffered(CONCURRENCY).try_collect().await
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

/// The results are in the order of `drainers`.
async fn drain(
    flags: &Flags,
    drainers: &[Drainer],
    is_interrupted: &Cell<bool>,
) -> Result<Vec<Arc<DrainReport>>, Failure> {
    let mut signals = interrupts()?;
    let cordons = stream::iter(drainers).for_each_concurrent(CONCURRENCY, |drainer| drainer.cordon(None));
    let drains = drainers.iter().enumerate().map(async |(index, drainer)| {
        let spec = DrainSpec::manual(Moment::now(), flags.deadline);
        // With so little time, a drain would only kill the pods.
        let is_late = index >= flags.max_nodes
            && spec.deadline.is_some_and(|deadline| deadline < spec.start + OVERDUE_WINDOW);
        if is_interrupted.get() || is_late {
            let why = if is_late {
                "its turn came less than 10s before the deadline"
            } else {
                "the command was interrupted"
            };
            return Ok::<_, Failure>((index, pass_over(drainer, &spec, why).await));
        }
        let give_up = flags.gives_up(&spec);
        let ended = Box::pin(drainer.drain_by_hand(spec, give_up, interrupts()?)).await;
        if ended.cut == Some(Cut::CalledOff) {
            drainer.reporter.warn("called off, as the node was uncordoned or restored");
        }
        Ok((index, ended.report))
    });
    let work =
        cordons.then(|()| stream::iter(drains).buffer_unordered(flags.max_nodes).try_collect::<Vec<_>>());
    let watch = async {
        is_interrupted.set(signals.next().await.is_some());
        std::future::pending().await
    };
    let mut reports = tokio::select! {
        biased;
        never = watch => never,
        reports = work => reports?,
    };
    reports.sort_by_key(|(index, _)| *index);
    Ok(reports.into_iter().map(|(_, report)| report).collect())
}

async fn pass_over(drainer: &Drainer, spec: &DrainSpec, why: &str) -> Arc<DrainReport> {
    drainer.cordon(Some(Outcome::Incomplete)).await;
    let report = DrainReport::new(drainer.cluster.origin(), spec, Outcome::Incomplete, spec.start);
    Arc::new(DrainReport { error: Some(format!("not begun, as {why}")), ..report })
}
