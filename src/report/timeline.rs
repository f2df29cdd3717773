//! Draws a plan: the tiers along the window, and what each pod gets.

use std::time::Duration;

use strum::VariantArray;

use super::summary::outages;
use super::text::{WIDTH, fit, wrap};
use crate::clock::Moment;
use crate::format::{count, span};
use crate::model::{DrainReport, Grace, Plan, Skipped, Step, Tier};

/// What is left of a line beside the method, the wait and the two graces.
const NAME_WIDTH: usize = WIDTH - "  ".len() - "  request  1h30m5s  99999s  99999s".len();
/// The names' column also holds a tier's title, which is not indented.
const TITLE_WIDTH: usize = "regular tier, 1,000 pods".len() - "  ".len();
const BAR_WIDTH: usize = 44;
/// A shorter wait before the first delete is only the time taken to list the pods.
const MIN_SHOWN_DELAY: Duration = Duration::from_secs(1);

/// `answers` holds what the API server said in a dry run.
pub fn timeline(node: &str, plan: &Plan, answers: Option<&DrainReport>) -> Vec<String> {
    let spec = &plan.spec;
    let terms = spec
        .deadline
        .map_or("no deadline".into(), |at| format!("deadline in {}", span(at.since(spec.start))));
    let mut lines = wrap("", &format!("Plan for node {node} ({}, {terms})", spec.reason()));
    if spec.kubelet_is_stopping {
        lines.extend(wrap("", "No pod waits, as the kubelet stops them all at the same time."));
    } else if let Some(deadline) = spec.deadline {
        lines.extend(bars(plan, deadline));
    }

    let names =
        plan.steps.iter().map(|step| &step.pod).chain(plan.skipped.iter().map(|skipped| &skipped.pod));
    let width = names
        .map(|pod| pod.to_string().chars().count())
        .max()
        .unwrap_or_default()
        .clamp(TITLE_WIDTH, NAME_WIDTH);
    for steps in plan.steps.chunk_by(|a, b| a.removal_plan.tier == b.removal_plan.tier) {
        let Some(first) = steps.first() else { continue };
        let title = format!("{} tier, {}", first.removal_plan.tier, count(steps.len(), "pod"));
        lines.extend([String::new(), format!("{title:0$}  method     waits    asks    gets", width + 2)]);
        for step in steps {
            let [asks, gets] = [Grace::within(step.removal_plan.grace_asked), step.grace]
                .map(|grace| format!("{}s", grace.seconds()));
            let waits = step.waits_until.map_or("-".into(), |until| span(until.since(spec.start)));
            lines.push(format!(
                "  {:width$}  {:7}  {waits:>7}  {asks:>6}  {gets:>6}",
                fit(&step.pod.to_string(), width),
                step.method
            ));
            let answer =
                answers.and_then(|report| report.pods.iter().find(|pod| pod.id == step.pod)?.reason.clone());
            let ignored = step.ignored_key.map(|key| format!("{key} has no effect without a deadline"));
            let obstacle = step.obstacle.as_ref().map(|why| format!("not replaced first, as {why}"));
            let stays = step.stays_until.map(|until| {
                format!("it can run on this node only, and stays until {}", span(until.since(spec.start)))
            });
            let remarks = [stays, obstacle, caveat(plan, step), ignored, answer];
            lines.extend(remarks.into_iter().flatten().flat_map(|remark| wrap("    ! ", &remark)));
        }
    }
    if plan.steps.is_empty() {
        lines.extend([String::new(), "No pod would be removed.".into()]);
    }
    if !plan.skipped.is_empty() {
        lines.extend([String::new(), format!("skipped, {}", count(plan.skipped.len(), "pod"))]);
        for Skipped { pod, skip, .. } in &plan.skipped {
            lines.extend(wrap(&format!("  {:width$}  ", fit(&pod.to_string(), width)), &skip.to_string()));
        }
    }
    let outages = answers.map(|report| outages(report, "would have")).unwrap_or_default();
    if let Some((_blank, outages)) = outages.split_last() {
        lines.extend([String::new()].iter().chain(outages).cloned());
    }
    lines
}

fn caveat(plan: &Plan, step: &Step) -> Option<String> {
    let budget = step.blocked_by()?;
    Some(match step.waits_until {
        Some(until) if until <= plan.first_delete => format!("budget {budget} is overridden at once"),
        Some(until) => format!(
            "budget {budget} is overridden at {}, unless it opens",
            span(until.since(plan.spec.start))
        ),
        None if plan.spec.kubelet_is_stopping => format!("budget {budget} is overridden at once"),
        None => format!("waits for budget {budget}"),
    })
}

/// One bar for each stretch of the window, from the cut-off before it to its own.
fn bars(plan: &Plan, deadline: Moment) -> Vec<String> {
    let start = plan.spec.start;
    let column = |offset: Duration| {
        let column = (offset.as_millis() * BAR_WIDTH as u128).checked_div(deadline.since(start).as_millis());
        column.and_then(|column| usize::try_from(column).ok()).unwrap_or_default()
    };
    let pause =
        (plan.first_delete.since(start) >= MIN_SHOWN_DELAY).then(|| ("pause".into(), plan.first_delete, '·'));
    let tiers =
        Tier::VARIANTS.iter().filter_map(|tier| Some((tier.to_string(), plan.schedule.cut_off(*tier)?, '█')));
    let mut from = Duration::ZERO;
    let bars = pause.into_iter().chain(tiers).chain([("margin".into(), deadline, '·')]).filter_map(
        |(name, end, ink)| {
            let to = end.since(start);
            let from = std::mem::replace(&mut from, to);
            let left = column(from).min(BAR_WIDTH - 1);
            let bar = " ".repeat(left) + &ink.to_string().repeat(column(to).saturating_sub(left).max(1));
            (to > from).then(|| format!("  {name:8}|{bar:BAR_WIDTH$}| {} to {}", span(from), span(to)))
        },
    );
    [String::new()].into_iter().chain(bars).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DrainSpec, Phase, Pod};
    use crate::plan::Rules;
    use crate::plan::tests::{budget, daemon, plan_for, pod};

    fn node() -> Vec<Pod> {
        let annotated = [("last-call/removal".into(), "request".into())].into();
        vec![
            pod("shop/web-5d4f7c9b8-x2x7q", 30),
            Pod { labels: [("app".into(), "db".into())].into(), ..pod("shop/db-0", 10) },
            Pod { annotations: annotated, ..pod("shop/queue-0", 5) },
            Pod {
                terminating: Some(Duration::from_mins(10)),
                ..pod("batch/report-with-a-name-that-goes-on-and-on-and-on-28401-abcde", 600)
            },
            pod("kube-system/coredns-7db6d8ff4d-9wq2k", 30),
            daemon("logging/shipper-4hx8n", 5),
            Pod { priority: 2_000_001_000, ..daemon("calico-system/calico-node-zt6vb", 5) },
            Pod { mirror: true, ..pod("kube-system/kube-proxy-node-1", 30) },
            Pod { phase: Phase::Succeeded, ..pod("batch/done-7h2mm", 30) },
        ]
    }

    fn drawn(window: Option<u64>, rules: &Rules) -> String {
        let spec = DrainSpec::manual(
            Moment::TEST,
            window.map(|seconds| Moment::TEST + Duration::from_secs(seconds)),
        );
        let lines = timeline("node-1", &plan_for(&node(), &[budget("shop/db", 0)], rules, &spec), None);
        assert!(lines.iter().all(|line| line.chars().count() <= WIDTH), "{lines:#?}");
        lines.join("\n")
    }

    #[test]
    fn thirty_seconds() {
        insta::assert_snapshot!(drawn(Some(30), &Rules::for_tests()));
    }

    #[test]
    fn two_minutes_with_a_pause_for_load_balancers() {
        let rules = Rules {
            deregistration_delay: Duration::from_secs(15),
            grace: Some(Duration::from_secs(20)),
            ..Rules::for_tests()
        };
        insta::assert_snapshot!(drawn(Some(120), &rules));
    }

    #[test]
    fn voluntary() {
        insta::assert_snapshot!(drawn(None, &Rules::for_tests()));
    }
}
