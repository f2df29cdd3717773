//! The result of a drain, and of `check`, in words.

use console::style;

use super::text::{count, span, tame, wrap};
use crate::check::{Finding, Verdict};
use crate::drain::{Account, Fate, PodAccount};
use crate::plan::{Grace, Outcome};

/// A headline must fit an Event and a chat message.
const MOST_NAMED: usize = 5;

/// One line that stands alone.
pub fn headline(account: &Account) -> String {
    let stragglers =
        account.stragglers().map(|pod| format!("{} ({})", pod.id, pod.reason.as_deref().unwrap_or_default()));
    let overridden = account.pods.iter().filter(|pod| pod.budget_overridden).map(|pod| pod.id.to_string());
    let parts = [
        Some(tally(account)),
        account.error.clone(),
        named("not confirmed gone", stragglers.collect()),
        named("budgets overridden for", overridden.collect()),
        volumes(account).map(str::to_owned),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn named(title: &str, mut names: Vec<String>) -> Option<String> {
    let more = names.len().saturating_sub(MOST_NAMED);
    names.truncate(MOST_NAMED);
    names.extend((more > 0).then(|| format!("and {more} more")));
    (!names.is_empty()).then(|| format!("{title}: {}", names.join(", ")))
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

/// What `drain` ends with. It names only the pods that someone may want to look into.
pub fn summary(account: &Account) -> Vec<String> {
    let seconds = |grace: Option<Grace>| grace.map_or(0, Grace::seconds);
    let straggling = |pod: &PodAccount| {
        let reason = pod.reason.clone().unwrap_or_default();
        match pod.deleted_at {
            Some(at) => {
                let (at, grace) = (span(at.since(account.started_at)), seconds(pod.grace_seconds));
                format!("{reason} (deleted at {at}, grace {grace}s)")
            }
            None => reason,
        }
    };
    let shortened = |pod: &PodAccount| {
        format!("{}s of {}s", seconds(pod.grace_seconds), seconds(pod.grace_asked_seconds))
    };

    let mut lines = wrap("", &tally(account));
    lines.extend(
        account.error.iter().map(String::as_str).chain(volumes(account)).flat_map(|text| wrap("", text)),
    );
    let mut section = |title: &str, detail: &dyn Fn(&PodAccount) -> Option<String>| {
        let mut groups: Vec<(String, Vec<String>)> = Vec::new();
        for (pod, detail) in account.pods.iter().filter_map(|pod| Some((pod.id.to_string(), detail(pod)?))) {
            match groups.iter_mut().find(|(known, _)| *known == detail) {
                Some((_, pods)) => pods.push(pod),
                None => groups.push((detail, vec![pod])),
            }
        }
        for (detail, pods) in groups {
            lines.push(String::new());
            lines.extend(
                wrap("", &format!("{title}: {detail}"))
                    .into_iter()
                    .map(|line| style(line).bold().to_string()),
            );
            lines.extend(wrap("  ", &pods.join(", ")));
        }
    };
    section("Not confirmed gone", &|pod| (pod.outcome == Fate::NotConfirmedGone).then(|| straggling(pod)));
    section("Not removed", &|pod| (pod.outcome == Fate::NotRemoved).then(|| straggling(pod)));
    section("Budget overridden", &|pod| {
        pod.budget_overridden.then(|| "its grace would not have fitted any later".into())
    });
    section("Grace shortened", &|pod| pod.is_shortened().then(|| shortened(pod)));
    section("Skipped", &|pod| pod.reason.clone().filter(|_| pod.outcome == Fate::Skipped));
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
        format!("{verdict}  {}", tame(&format!("{question}: {answer}{remedy}")))
    };
    findings.iter().map(line).collect()
}
