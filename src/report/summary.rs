//! The result of a drain, and of `check`, in words.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use console::style;

use super::text::{escape_control, wrap};
use crate::format::{count, span};
use crate::model::{DrainReport, Finding, Grace, Outcome, PodOutcome, PodReport, Verdict, Workload};

/// A headline must fit an Event and a chat message.
const MAX_NAMED: usize = 5;
/// On a full node, nearly every pod may have had its grace shortened. The JSON names them all.
const MAX_LISTED: usize = 10;

/// One line that stands alone.
pub fn headline(report: &DrainReport) -> String {
    let left = |outcome| {
        let pods = report.pods.iter().filter(|pod| pod.outcome == outcome);
        pods.map(|pod| format!("{} ({})", pod.id, pod.reason.as_deref().unwrap_or_default())).collect()
    };
    let overridden = report.pods.iter().filter(|pod| pod.budget_overridden).map(|pod| pod.id.to_string());
    let parts = [
        Some(tally(report)),
        named("left with no Ready pod", report.outages.iter().map(Workload::to_string).collect()),
        report.error.clone(),
        named("not removed", left(PodOutcome::NotRemoved)),
        named("not confirmed gone", left(PodOutcome::NotConfirmedGone)),
        named("killed", report.pods.iter().filter(|pod| pod.killed).map(|pod| pod.id.to_string()).collect()),
        named("budgets overridden for", overridden.collect()),
        volumes(report).map(str::to_owned),
        report.outages_error.as_ref().map(|why| format!("outages are not known: {why}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn named(title: &str, names: Vec<String>) -> Option<String> {
    (!names.is_empty()).then(|| format!("{title}: {}", list(names, MAX_NAMED)))
}

pub(super) fn list(mut names: Vec<String>, most: usize) -> String {
    let more = names.len().saturating_sub(most);
    names.truncate(most);
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.join(", ")
}

fn tally(report: &DrainReport) -> String {
    let node = format!("{}{}", report.origin.node, if report.simulated { " (simulated notice)" } else { "" });
    let took = span(report.ended_at.since(report.started_at)) + &with_outages(report.outages.len());
    let (gone, skipped) = (count(report.count(PodOutcome::Gone), "pod"), report.count(PodOutcome::Skipped));
    match report.outcome {
        Outcome::Drained => format!("node {node} drained in {took}: {gone} gone, {skipped} skipped"),
        Outcome::Incomplete => {
            let left = report.stragglers().count();
            format!("node {node} not fully drained after {took}: {gone} gone, {left} left, {skipped} skipped")
        }
    }
}

fn with_outages(outages: usize) -> String {
    if outages == 0 { String::new() } else { format!(", with {}", count(outages, "outage")) }
}

fn volumes(report: &DrainReport) -> Option<&'static str> {
    (report.volumes_released == Some(false)).then_some("volumes are still in use")
}

/// What `drain` ends with: the pods that someone may want to look into, and last of all the tally.
pub fn summary(report: &DrainReport) -> Vec<String> {
    let ending = remarks(report).chain([tally(report)]);
    sections(report).into_iter().chain(ending.flat_map(|text| wrap("", &text))).collect()
}

fn remarks(report: &DrainReport) -> impl Iterator<Item = String> {
    report.error.clone().into_iter().chain(volumes(report).map(str::to_owned))
}

fn sections(report: &DrainReport) -> Vec<String> {
    let reason = |pod: &PodReport, outcome| pod.reason.clone().filter(|_| pod.outcome == outcome);
    let shortened =
        |pod: &PodReport| format!("{}s of {}s", seconds(pod.grace_seconds), seconds(pod.grace_asked_seconds));
    let overridden = "it could wait no longer and keep its minimum grace";
    [
        section(report, "Skipped", MAX_LISTED, |pod| reason(pod, PodOutcome::Skipped)),
        section(report, "Grace shortened", MAX_LISTED, |pod| pod.is_shortened().then(|| shortened(pod))),
        section(report, "Not replaced first", MAX_LISTED, |pod| pod.not_replaced.clone()),
        section(report, "Killed", usize::MAX, |pod| {
            pod.killed.then(|| format!("grace {}s, {}", seconds(pod.grace_seconds), exits(pod)))
        }),
        section(report, "Budget overridden", usize::MAX, |pod| {
            pod.budget_overridden.then(|| overridden.into())
        }),
        section(report, "Not removed", usize::MAX, |pod| reason(pod, PodOutcome::NotRemoved)),
        section(report, "Not confirmed gone", usize::MAX, |pod| {
            // In whole seconds, so that pods that were deleted together stay together.
            let at = pod.deleted_at?.since(report.started_at).as_secs();
            let reason = reason(pod, PodOutcome::NotConfirmedGone)?;
            Some(format!("{reason} (deleted at {at}s, grace {}s)", seconds(pod.grace_seconds)))
        }),
        outages(report, "had"),
    ]
    .concat()
}

/// `had` is that verb in the right tense.
pub(super) fn outages(report: &DrainReport, had: &str) -> Vec<String> {
    let names: Vec<_> = report.outages.iter().map(Workload::to_string).collect();
    let heading = format!("Outage: its Service {had} no Ready pod");
    let found = (!names.is_empty()).then(|| paragraph(&heading, &list(names, usize::MAX)));
    let doubt = report.outages_error.as_ref().map(|why| paragraph("Outages are not known", why));
    found.into_iter().chain(doubt).flatten().collect()
}

/// It ends with an empty line.
pub(super) fn paragraph(heading: &str, text: &str) -> Vec<String> {
    let heading = wrap("", heading).into_iter().map(|line| style(line).bold().to_string());
    heading.chain(wrap("  ", text)).chain([String::new()]).collect()
}

/// The pods for which `detail` has something to say, grouped by what it says.
fn section(
    report: &DrainReport,
    title: &str,
    most: usize,
    detail: impl Fn(&PodReport) -> Option<String>,
) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in &report.pods {
        if let Some(detail) = detail(pod) {
            groups.entry(detail).or_default().push(pod.id.to_string());
        }
    }
    groups
        .into_iter()
        .flat_map(|(detail, pods)| paragraph(&format!("{title}: {detail}"), &list(pods, most)))
        .collect()
}

pub(super) fn exits(pod: &PodReport) -> String {
    let exits = pod.exit_codes.iter().map(|(container, code)| format!("{container} exited {code}"));
    exits.collect::<Vec<_>>().join(", ")
}

pub(super) fn seconds(grace: Option<Grace>) -> u32 {
    grace.map_or(0, Grace::seconds)
}

/// What a drain of several nodes ends with: each node's tally with its details below, and last of all the sum.
pub fn summary_of_several(reports: &[Arc<DrainReport>]) -> Vec<String> {
    let mut lines = Vec::new();
    for report in reports {
        let details: Vec<_> =
            remarks(report).flat_map(|text| wrap("", &text)).chain(sections(report)).collect();
        let gap = (!details.is_empty()).then(String::new);
        lines.extend(wrap("", &tally(report)));
        lines.extend(details.into_iter().filter(|line| !line.is_empty()).chain(gap));
    }
    let left = reports
        .iter()
        .filter(|report| report.outcome != Outcome::Drained)
        .map(|report| report.origin.node.clone());
    let left: Vec<_> = left.collect();
    let outages: BTreeSet<_> = reports.iter().flat_map(|report| &report.outages).collect();
    let (nodes, outages) = (count(reports.len(), "node"), with_outages(outages.len()));
    let tally = format!("{} of {nodes} drained{outages}", reports.len() - left.len());
    lines.extend(wrap(
        "",
        &[tally].into_iter().chain(named("not drained", left)).collect::<Vec<_>>().join("; "),
    ));
    lines
}

/// One line for each question, so that `grep` finds the whole answer.
pub fn findings(findings: &[Finding]) -> Vec<String> {
    let line = |Finding { question, verdict, answer, remedy }: &Finding| {
        let verdict = match verdict {
            Verdict::Ok => style("ok  ").green(),
            Verdict::Warning => style("warn").yellow(),
            Verdict::Failure => style("FAIL").red().bold(),
        };
        let remedy = remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default();
        format!("{verdict}  {}", escape_control(&format!("{question}: {answer}{remedy}")))
    };
    findings.iter().map(line).collect()
}
