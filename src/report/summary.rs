//! The result of a drain, and of `check`, in words.

use std::collections::BTreeMap;

use console::style;

use super::text::{tame, wrap};
use crate::model::{Account, Fate, Finding, Grace, Outcome, PodAccount, Verdict};
use crate::words::{count, span};

/// A headline must fit an Event and a chat message.
const MOST_NAMED: usize = 5;
/// On a full node, nearly every pod may have had its grace shortened. The JSON names them all.
const MOST_LISTED: usize = 10;

/// One line that stands alone.
pub fn headline(account: &Account) -> String {
    let left = |fate| {
        let pods = account.pods.iter().filter(|pod| pod.outcome == fate);
        pods.map(|pod| format!("{} ({})", pod.id, pod.reason.as_deref().unwrap_or_default())).collect()
    };
    let overridden = account.pods.iter().filter(|pod| pod.budget_overridden).map(|pod| pod.id.to_string());
    let parts = [
        Some(tally(account)),
        account.error.clone(),
        named("not removed", left(Fate::NotRemoved)),
        named("not confirmed gone", left(Fate::NotConfirmedGone)),
        named("budgets overridden for", overridden.collect()),
        volumes(account).map(str::to_owned),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn named(title: &str, names: Vec<String>) -> Option<String> {
    (!names.is_empty()).then(|| format!("{title}: {}", list(names, MOST_NAMED)))
}

fn list(mut names: Vec<String>, most: usize) -> String {
    let more = names.len().saturating_sub(most);
    names.truncate(most);
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.join(", ")
}

fn tally(account: &Account) -> String {
    let (node, took) = (&account.node, span(account.ended_at.since(account.started_at)));
    let (gone, skipped) = (count(account.count(Fate::Gone), "pod"), account.count(Fate::Skipped));
    match account.outcome {
        Outcome::Drained => format!("node {node} drained in {took}: {gone} gone, {skipped} skipped"),
        Outcome::Incomplete => {
            let left = account.stragglers().count();
            format!("node {node} not fully drained after {took}: {gone} gone, {left} left, {skipped} skipped")
        }
    }
}

fn volumes(account: &Account) -> Option<&'static str> {
    (account.volumes_released == Some(false)).then_some("volumes are still in use")
}

/// What `drain` ends with: the pods that someone may want to look into, and last of all the tally.
pub fn summary(account: &Account) -> Vec<String> {
    let reason = |pod: &PodAccount, fate| pod.reason.clone().filter(|_| pod.outcome == fate);
    let shortened = |pod: &PodAccount| {
        format!("{}s of {}s", seconds(pod.grace_seconds), seconds(pod.grace_asked_seconds))
    };
    let overridden = "its grace would not have fitted any later";
    let mut lines = [
        section(account, "Skipped", MOST_LISTED, |pod| reason(pod, Fate::Skipped)),
        section(account, "Grace shortened", MOST_LISTED, |pod| pod.is_shortened().then(|| shortened(pod))),
        section(account, "Budget overridden", usize::MAX, |pod| {
            pod.budget_overridden.then(|| overridden.into())
        }),
        section(account, "Not removed", usize::MAX, |pod| reason(pod, Fate::NotRemoved)),
        section(account, "Not confirmed gone", usize::MAX, |pod| {
            // In whole seconds, so that pods that were deleted together stay together.
            let at = pod.deleted_at?.since(account.started_at).as_secs();
            let reason = reason(pod, Fate::NotConfirmedGone)?;
            Some(format!("{reason} (deleted at {at}s, grace {}s)", seconds(pod.grace_seconds)))
        }),
    ]
    .concat();
    let ending =
        account.error.clone().into_iter().chain(volumes(account).map(str::to_owned)).chain([tally(account)]);
    lines.extend(ending.flat_map(|text| wrap("", &text)));
    lines
}

/// The pods for which `detail` has something to say, grouped by what it says.
fn section(
    account: &Account,
    title: &str,
    most: usize,
    detail: impl Fn(&PodAccount) -> Option<String>,
) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in &account.pods {
        if let Some(detail) = detail(pod) {
            groups.entry(detail).or_default().push(pod.id.to_string());
        }
    }
    let lines = groups.into_iter().flat_map(|(detail, pods)| {
        let heading =
            wrap("", &format!("{title}: {detail}")).into_iter().map(|line| style(line).bold().to_string());
        heading.chain(wrap("  ", &list(pods, most))).chain([String::new()])
    });
    lines.collect()
}

pub(super) fn seconds(grace: Option<Grace>) -> u32 {
    grace.map_or(0, Grace::seconds)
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
        format!("{verdict}  {}", tame(&format!("{question}: {answer}{remedy}")))
    };
    findings.iter().map(line).collect()
}
