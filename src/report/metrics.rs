//! Prometheus metrics. No label holds a pod's name, unless the pod is a workload of its own.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::text::escape_control;
use crate::clock::Moment;
use crate::model::{
    Exposure, Kind, Method, Outcome, PodOutcome, PodReport, SourceState, Tier, Uid, Workload,
};
use crate::progress::Progress;

type Labels = Vec<(&'static str, String)>;
type Seconds = Gauge<f64, AtomicU64>;

/// A node is drained about once in its life, so times are gauges: a histogram would hold one sample.
#[derive(Default)]
pub struct Metrics {
    registry: Registry,
    armed: Gauge,
    passive: Gauge,
    source_up: Family<Labels, Gauge>,
    notices: Family<Labels, Counter>,
    draining: Gauge,
    drains: Family<Labels, Counter>,
    pods: Family<Labels, Counter>,
    budget_overrides: Counter,
    pods_killed: Counter,
    outages: Counter,
    outage_times: Family<Labels, Gauge>,
    to_last_delete: Seconds,
    duration: Seconds,
    api_errors: Family<Labels, Counter>,
    drain_start: Option<Moment>,
    /// The pods that the last result counted. A later result of the same drain names them again.
    counted: Vec<(Uid, PodOutcome)>,
}

impl Metrics {
    pub fn new() -> Self {
        let metrics = Self::default();
        let mut registry = Registry::with_prefix("last_call");
        registry.register("armed", "Whether a notice would arrive and drain the node", metrics.armed.clone());
        registry.register(
            "passive",
            "Whether the agent is set up to drain nothing on a preemption",
            metrics.passive.clone(),
        );
        registry.register("source_up", "Whether a source of notices is answering", metrics.source_up.clone());
        registry.register("notices", "Notices seen", metrics.notices.clone());
        registry.register("draining", "Whether a drain is under way", metrics.draining.clone());
        registry.register("drains", "Drains that have ended", metrics.drains.clone());
        registry.register("pods", "Pods that drains have dealt with", metrics.pods.clone());
        registry.register(
            "budget_overrides",
            "Pods deleted against a disruption budget",
            metrics.budget_overrides.clone(),
        );
        registry.register(
            "pods_killed",
            "Pods in which a container was killed at the end of its grace",
            metrics.pods_killed.clone(),
        );
        registry.register(
            "outages",
            "Workloads that a drain left with no Ready pod",
            metrics.outages.clone(),
        );
        registry.register(
            "outage_timestamp_seconds",
            "When a drain left this workload with no Ready pod",
            metrics.outage_times.clone(),
        );
        registry.register(
            "notice_to_last_delete_seconds",
            "Time from acting on the latest notice to the last delete",
            metrics.to_last_delete.clone(),
        );
        registry.register("drain_duration_seconds", "Duration of the latest drain", metrics.duration.clone());
        registry.register("api_errors", "Failed requests to the API server", metrics.api_errors.clone());
        metrics.start_at_zero();
        Self { registry, ..metrics }
    }

    /// `increase()` misses the first step of a series that did not exist before it, and most agents drain only once.
    fn start_at_zero(&self) {
        for outcome in Outcome::VARIANTS {
            drop(self.drains.get_or_create(&vec![("outcome", outcome.to_string())]));
        }
        let add = |tier, method, outcome| drop(self.pods.get_or_create(&pod_labels(tier, method, outcome)));
        add(None, None, PodOutcome::Skipped);
        add(None, Some(Method::Finish), PodOutcome::Skipped);
        for &tier in Tier::VARIANTS {
            add(Some(tier), None, PodOutcome::NotRemoved);
            for method in [Method::Wait, Method::Request, Method::Replace, Method::Evict, Method::Delete] {
                add(Some(tier), Some(method), PodOutcome::Gone);
                add(Some(tier), Some(method), PodOutcome::NotConfirmedGone);
            }
        }
    }

    pub fn take(&mut self, progress: &Progress) {
        match progress {
            Progress::Armed(armed) => {
                self.armed.set(armed.is_ok().into());
                // It follows from the settings, and so outlasts a fault that hides it.
                if armed.as_ref().is_err_and(|unarmed| unarmed.exposure == Exposure::PreemptionsNotDrained) {
                    self.passive.set(1);
                }
            }
            Progress::Listening { source, kinds } => {
                for kind in kinds {
                    drop(self.notices.get_or_create(&notice_labels(*kind, source)));
                }
            }
            Progress::Source { name, state } => {
                let labels = vec![("source", (*name).to_owned())];
                match state {
                    SourceState::Off(_) => _ = self.source_up.remove(&labels),
                    state => {
                        self.source_up.get_or_create(&labels).set((*state == SourceState::Up).into());
                    }
                }
            }
            Progress::Noticed(notice, _) => {
                self.notices.get_or_create(&notice_labels(notice.kind, &notice.source)).inc();
            }
            Progress::Planned(plan) => {
                self.draining.set(1);
                self.drain_start.get_or_insert(plan.spec.start);
            }
            Progress::PodDeleted(pod) if pod.method != Some(Method::Wait) => {
                self.budget_overrides.inc_by(pod.budget_overridden.into());
                if let Some((deleted, start)) = pod.deleted_at.zip(self.drain_start) {
                    self.to_last_delete.set(deleted.since(start).as_secs_f64());
                }
            }
            // At once, as the machine may not see another scrape after the drain.
            Progress::PodGone(pod) => {
                self.pods_killed.inc_by(pod.killed.into());
                self.count(pod);
            }
            Progress::DrainEnded(report) => {
                let left = report.pods.iter().filter(|pod| pod.outcome != PodOutcome::Gone);
                let key = |pod: &PodReport| (pod.id.uid.clone(), pod.outcome);
                for pod in left.clone().filter(|pod| !self.counted.contains(&key(pod))) {
                    self.count(pod);
                }
                self.counted = left.map(key).collect();
                self.drains.get_or_create(&vec![("outcome", report.outcome.to_string())]).inc();
                let start = self.drain_start.take().unwrap_or(report.started_at);
                self.duration.set(report.ended_at.since(start).as_secs_f64());
                self.draining.set(0);
            }
            Progress::Outage(Workload { namespace, name, kind }) => {
                self.outages.inc();
                let labels = [("workload_namespace", namespace), ("workload_kind", kind), ("workload", name)];
                let labels = labels.map(|(label, text)| (label, label_value(text))).into();
                self.outage_times.get_or_create(&labels).set(Moment::now().wall().as_second());
            }
            Progress::NodeRestored => self.counted.clear(),
            Progress::DrainCalledOff => {
                self.draining.set(0);
                self.drain_start = None;
            }
            Progress::ApiFailed { operation, code, .. } => {
                self.api_errors
                    .get_or_create(&vec![("operation", (*operation).to_owned()), ("code", code.clone())])
                    .inc();
            }
            _ => {}
        }
    }

    fn count(&self, pod: &PodReport) {
        self.pods.get_or_create(&pod_labels(pod.tier, pod.method, pod.outcome)).inc();
    }

    /// In Prometheus's own text format, which every scraper and `promtool` read.
    pub fn encode(&self) -> String {
        let mut open_metrics = String::new();
        prometheus_client::encoding::text::encode(&mut open_metrics, &self.registry).ok();
        // OpenMetrics leaves `_total` out of a counter's HELP and TYPE lines, and ends with a marker.
        let counters: Vec<_> = open_metrics
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
            .collect();
        let line = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>().as_slice() {
            ["#", "EOF"] => String::new(),
            ["#", what, name, rest] if counters.contains(name) => format!("# {what} {name}_total {rest}\n"),
            _ => format!("{line}\n"),
        };
        open_metrics.lines().map(line).collect()
    }
}

fn notice_labels(kind: Kind, source: &str) -> Labels {
    vec![("kind", kind.to_string()), ("source", source.into())]
}

fn pod_labels(tier: Option<Tier>, method: Option<Method>, outcome: PodOutcome) -> Labels {
    vec![
        ("tier", tier.map_or("none".into(), |tier| tier.to_string())),
        ("method", method.map_or("none".into(), |method| method.to_string())),
        ("outcome", outcome.to_string()),
    ]
}

/// `prometheus-client` writes a value as it is, and an owner's name can be any text.
fn label_value(text: &str) -> String {
    escape_control(text).replace('\\', r"\\").replace('"', r#"\""#)
}
