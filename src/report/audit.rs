//! `last-call audit` in words.

use std::collections::BTreeMap;
use std::time::Duration;

use console::style;

use super::summary::{list, paragraph};
use super::text::wrap;
use crate::format::{count, span};
use crate::model::{Audit, AuditedWorkload, HarmKind};

/// The JSON names them all.
const MAX_NODES: usize = 2;
const MAX_REPLACED: usize = 10;

pub fn audit(audit: &Audit) -> Vec<String> {
    let mut lines: Vec<_> = audit.workloads.iter().flat_map(workload).collect();
    let mut tally = BTreeMap::<_, usize>::new();
    for harm in audit.workloads.iter().flat_map(|audited| &audited.findings) {
        *tally.entry(harm.kind).or_default() += 1;
    }
    let tally: Vec<_> = tally.iter().map(|(kind, number)| format!("{number} {kind}")).collect();
    let verdict = match audit.workloads.len() {
        0 if audit.replaced.is_empty() => "would hurt no workload".into(),
        0 => "would hurt no workload, if each replacement is Ready in time".into(),
        hurt => format!("would hurt {}: {}", count(hurt, "workload"), tally.join(", ")),
    };
    let mut by_time = BTreeMap::<_, Vec<_>>::new();
    for replaced in &audit.replaced {
        by_time.entry(replaced.ready_within_seconds).or_default().push(replaced.workload.to_string());
    }
    let span = |seconds| span(Duration::from_secs(seconds));
    for (seconds, names) in by_time {
        let heading =
            format!("Stays up if another node has room, and a replacement is Ready within {}", span(seconds));
        lines.extend(paragraph(&heading, &list(names, MAX_REPLACED)));
    }
    lines.extend(audit.remarks.iter().flat_map(|remark| wrap("", remark)));
    let mut windows = [audit.deadline_seconds, audit.longest_deadline_seconds].map(span).to_vec();
    windows.dedup();
    let by = audit.by.as_ref().map(|label| format!(", taken away by {label}")).unwrap_or_default();
    let scope = format!("{} on {}{by}", count(audit.pods, "pod"), count(audit.nodes, "node"));
    let opening = if audit.are_all_armed { "A" } else { "Once each is armed, a" };
    lines.extend(wrap("", &format!("Looked at {scope}.")));
    lines.extend(wrap("", &format!("{opening} notice of {} {verdict}.", windows.join(" to "))));
    lines
}

fn workload(AuditedWorkload { workload, findings }: &AuditedWorkload) -> Vec<String> {
    let title = wrap("", &workload.to_string());
    let mut lines: Vec<_> = title.into_iter().map(|line| style(line).bold().to_string()).collect();
    for harm in findings {
        let label = style(format!("{:17}", harm.kind));
        let label = if harm.kind <= HarmKind::BudgetOverridden { label.red() } else { label.yellow() };
        lines.extend(wrap(&format!("  {label}  "), &harm.detail));
        let nodes = list(harm.nodes.iter().cloned().collect(), MAX_NODES);
        for (lead, text) in [("on", &nodes), ("remedy", &harm.remedy)] {
            lines.extend(wrap(&format!("  {}  ", style(format!("{lead:>17}")).dim()), text));
        }
    }
    lines.push(String::new());
    lines
}
