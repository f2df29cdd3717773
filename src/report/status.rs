//! `last-call status` as a table.

use std::collections::BTreeMap;

use console::style;

use super::summary::{list, paragraph};
use super::text::{WIDTH, escape_control, fit};
use crate::clock::Moment;
use crate::format::{count, rough_span};
use crate::model::NodeSummary;

const COLUMNS: usize = 6;
const HEADINGS: [&str; COLUMNS] = ["NODE", "ARMED", "NOTICE", "DEADLINE", "DRAIN", "SOURCES"];
const GAP: &str = "  ";
/// The table has them all.
const MAX_NAMED: usize = 5;

/// With `must_fit`, a name is shortened where the table would be wider than a narrow terminal.
pub fn status(nodes: &[NodeSummary], now: Moment, must_fit: bool) -> Vec<String> {
    let rows: Vec<_> =
        [HEADINGS.map(String::from)].into_iter().chain(nodes.iter().map(|node| row(node, now))).collect();
    let mut widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or_default()
    });
    if let (true, [names, others @ ..]) = (must_fit, &mut widths) {
        *names = (*names).min(WIDTH.saturating_sub(others.iter().map(|width| width + GAP.len()).sum()));
    }
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            let padded = style(format!("{:width$}", fit(cell, width)));
            if cell == "NO" { padded.red().bold() } else { padded }.to_string()
        });
        cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    let mut lines: Vec<_> = rows.iter().map(line).chain([String::new()]).collect();

    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        if let Some(reason) = &node.reason {
            by_reason.entry(reason).or_default().push(node.node.clone());
        }
    }
    for (reason, names) in by_reason {
        lines.extend(paragraph(&format!("Not armed: {reason}"), &list(names, MAX_NAMED)));
    }
    for node in nodes.iter().filter(|node| !node.outages.is_empty()) {
        let names = node.outages.iter().map(ToString::to_string).collect();
        lines.extend(paragraph(&format!("Outages in the drain of {}", node.node), &list(names, MAX_NAMED)));
    }
    if nodes.iter().filter_map(|node| node.notices.first()).any(|notice| notice.simulated) {
        lines.push("* simulated".into());
    }
    let armed = nodes.iter().filter(|node| node.armed).count();
    let noticed = nodes.iter().filter(|node| !node.notices.is_empty()).count();
    lines.push(format!("{armed} of {} armed, {noticed} with a notice", count(nodes.len(), "node")));
    lines
}

fn row(node: &NodeSummary, now: Moment) -> [String; COLUMNS] {
    let notice = node.notices.first();
    let deadline = notice.and_then(|notice| notice.deadline).map(|deadline| {
        if deadline > now { format!("in {}", rough_span(deadline.since(now))) } else { "passed".into() }
    });
    [
        Some(escape_control(&node.node)),
        Some(if node.armed { "yes" } else { "NO" }.into()),
        notice.map(|notice| format!("{}{}", notice.kind, if notice.simulated { "*" } else { "" })),
        deadline,
        node.drain
            .map(|drain| drain.to_string())
            .or(notice.filter(|it| it.called_off).map(|_| "called-off".into())),
        node.sources.as_deref().map(sources),
    ]
    .map(|cell| cell.unwrap_or("-".into()))
}

/// A cloud's are shown as one: `aws` for `aws/spot` and `aws/rebalance`.
fn sources(names: &[String]) -> String {
    let mut brief: Vec<_> = names.iter().filter_map(|name| name.split('/').next()).collect();
    brief.dedup();
    if brief.is_empty() { "signals".into() } else { escape_control(&brief.join(",")) }
}
