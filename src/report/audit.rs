//! `last-call audit` in words.

use std::collections::BTreeMap;
use std::time::Duration;

use console::style;

use super::summary::list;
use super::text::wrap;
use crate::format::{count, span};
use crate::model::{Audit, AuditedWorkload, HarmKind, Workload};

/// The JSON names them all.
const MAX_NODES: usize = 2;

pub fn audit(audit: &Audit) -> Vec<String> {
    let mut lines: Vec<_> = audit.workloads.iter().flat_map(workload).collect();
    let mut tally = BTreeMap::<_, usize>::new();
    for harm in audit.workloads.iter().flat_map(|audited| &audited.findings) {
        *tally.entry(harm.kind).or_default() += 1;
    }
    let tally: Vec<_> = tally.iter().map(|(kind, number)| format!("{number} {kind}")).collect();
    let verdict = match audit.workloads.len() {
        0 => "would hurt no workload".into(),
        hurt => format!("would hurt {}: {}", count(hurt, "workload"), tally.join(", ")),
    };
    let notice = span(Duration::from_secs(audit.deadline_seconds));
    let scope = format!("{} on {}", count(audit.pods, "pod"), count(audit.nodes, "node"));
    lines.extend(wrap("", &format!("Looked at {scope}. A notice of {notice} {verdict}.")));
    lines
}

fn workload(
    AuditedWorkload { workload: Workload { namespace, name, kind }, findings }: &AuditedWorkload,
) -> Vec<String> {
    let title = wrap("", &format!("{namespace}/{name} ({kind})"));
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
