//! The whole schema of an `Interruption`, which outlives its Node. `docs/record.md` describes it, and the chart has its CRD.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ActiveNotice, DrainReport, Kind, Method, Origin, Outcome, Plan, PodOutcome, Workload};
use crate::clock::Moment;
use crate::format::name_prefix;

/// The CRD has the same limits. They keep an object under 110 KB, and a full node's is about 10 KB.
const MAX_WORKLOADS: usize = 128;
const MAX_TEXT: usize = 253;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interruption {
    pub spec: Announced,
    #[serde(default)]
    pub status: Happened,
}

/// The machine and its notice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Announced {
    pub node: String,
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    provider_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
    cause: Kind,
    source: String,
    description: String,
    simulated: bool,
    noticed_at: Moment,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Moment>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Happened {
    /// `None` until the drain has ended, and for good if the power goes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<End>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started_at: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at: Option<Moment>,
    /// What the drain could not find out. It is never left out, so that a merge patch can clear it.
    error: Option<String>,
    pods: usize,
    /// `None` until there is a result, as 0 would say too much.
    #[serde(skip_serializing_if = "Option::is_none")]
    killed: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outages: Option<usize>,
    /// The worst first.
    workloads: Vec<Fate>,
    omitted_workloads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum End {
    Drained,
    Incomplete,
    /// The notice ended ahead of its drain.
    CalledOff,
}

/// What happened to one workload's pods on the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fate {
    #[serde(flatten)]
    workload: Workload,
    pods: usize,
    #[serde(skip_serializing_if = "is_zero")]
    replaced: usize,
    #[serde(skip_serializing_if = "is_zero")]
    killed: usize,
    #[serde(skip_serializing_if = "is_zero")]
    budget_overridden: usize,
    #[serde(skip_serializing_if = "is_zero")]
    left: usize,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    outage: bool,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &usize) -> bool {
    *count == 0
}

fn bounded(text: &str) -> String {
    text.get(..text.floor_char_boundary(MAX_TEXT)).unwrap_or_default().into()
}

impl Interruption {
    /// `labels` are the Node's.
    pub fn new(origin: &Origin, labels: &BTreeMap<String, String>, notice: &ActiveNotice) -> Self {
        let spec = Announced {
            node: origin.node.clone(),
            provider_id: origin.provider_id.as_deref().map(bounded),
            instance_type: labels.get("node.kubernetes.io/instance-type").cloned(),
            zone: labels.get("topology.kubernetes.io/zone").cloned(),
            cause: notice.kind,
            source: notice.source.clone(),
            description: bounded(&notice.description),
            simulated: notice.is_simulated(),
            noticed_at: notice.first_seen,
            deadline: notice.deadline,
        };
        Self { spec, status: Happened::default() }
    }

    /// The node's, and the notice's millisecond in base 36. An agent that restarts comes to the same one.
    pub fn name(&self) -> String {
        const MAX_PREFIX: usize = 240;
        let millis = self.spec.noticed_at.wall().as_millisecond().unsigned_abs();
        let digit = |place| char::from_digit(u32::try_from(millis / 36_u64.pow(place) % 36).ok()?, 36);
        format!(
            "{}-{}",
            name_prefix(&self.spec.node, MAX_PREFIX),
            (0..8).rev().filter_map(digit).collect::<String>()
        )
    }
}

/// One notice can have several plans and results: a pod lands late, a shutdown joins, or the agent restarts. Each knows
/// only the pods that were there in its time, so of each count the highest stands.
impl Happened {
    pub fn plan(&mut self, plan: &Plan) {
        let mut fates = BTreeMap::new();
        for step in &plan.steps {
            Fate::of(&step.workload, &mut fates).pods += 1;
        }
        self.merge(Self {
            started_at: Some(plan.spec.start),
            workloads: fates.into_values().collect(),
            ..Self::default()
        });
    }

    pub fn outage(&mut self, workload: &Workload) {
        let fate = Fate { outage: true, ..Fate::new(workload) };
        self.merge(Self { outages: Some(1), workloads: vec![fate], ..Self::default() });
    }

    pub fn call_off(&mut self, now: Moment) {
        if self.outcome.is_none() {
            (self.outcome, self.ended_at) = (Some(End::CalledOff), Some(now));
        }
    }

    pub fn end(&mut self, report: &DrainReport) {
        let mut fates = BTreeMap::new();
        for pod in report.pods.iter().filter(|pod| pod.outcome != PodOutcome::Skipped) {
            let fate = Fate::of(&pod.workload, &mut fates);
            fate.pods += 1;
            fate.replaced += usize::from(pod.method == Some(Method::Replace));
            fate.killed += usize::from(pod.killed);
            fate.budget_overridden += usize::from(pod.budget_overridden);
            fate.left += usize::from(pod.outcome != PodOutcome::Gone);
        }
        for workload in &report.outages {
            Fate::of(workload, &mut fates).outage = true;
        }
        let outcome = Some(if report.outcome == Outcome::Drained { End::Drained } else { End::Incomplete });
        if fates.is_empty() && self.outcome == outcome {
            return;
        }
        self.merge(Self {
            outcome,
            started_at: Some(report.started_at),
            ended_at: Some(report.ended_at),
            error: report.error.as_deref().or(report.outages_error.as_deref()).map(bounded),
            killed: Some(0),
            outages: report.outages_error.is_none().then_some(0),
            workloads: fates.into_values().collect(),
            ..Self::default()
        });
    }

    /// Takes in a later account.
    pub fn merge(&mut self, later: Self) {
        let mut fates: BTreeMap<_, _> =
            self.workloads.drain(..).map(|it| (it.workload.clone(), it)).collect();
        if later.outcome.is_some() {
            (self.outcome, self.ended_at, self.error) = (later.outcome, later.ended_at, later.error);
            for fate in fates.values_mut() {
                fate.left = 0;
            }
        }
        for fate in later.workloads {
            Fate::of(&fate.workload, &mut fates).raise_to(&fate);
        }
        let sum = |count: fn(&Fate) -> usize| fates.values().map(count).sum::<usize>();
        let [killed, outages] = [sum(|fate| fate.killed), sum(|fate| fate.outage.into())];
        self.started_at = self.started_at.or(later.started_at);
        self.pods = sum(|fate| fate.pods).max(self.pods).max(later.pods);
        self.killed = self.killed.max(later.killed).map(|known| known.max(killed));
        self.outages = self.outages.max(later.outages).max(Some(outages).filter(|found| *found > 0));
        self.omitted_workloads = fates
            .len()
            .saturating_sub(MAX_WORKLOADS)
            .max(self.omitted_workloads)
            .max(later.omitted_workloads);
        self.workloads = fates.into_values().collect();
        self.workloads.sort_by_key(|it| Reverse((it.outage, it.left, it.killed, it.budget_overridden)));
        self.workloads.truncate(MAX_WORKLOADS);
    }
}

impl Fate {
    fn new(Workload { namespace, name, kind }: &Workload) -> Self {
        let workload = Workload { namespace: namespace.clone(), name: bounded(name), kind: bounded(kind) };
        Self { workload, ..Self::default() }
    }

    fn of<'a>(workload: &Workload, fates: &'a mut BTreeMap<Workload, Self>) -> &'a mut Self {
        let new = Self::new(workload);
        fates.entry(new.workload.clone()).or_insert(new)
    }

    fn raise_to(&mut self, other: &Self) {
        self.pods = self.pods.max(other.pods);
        self.replaced = self.replaced.max(other.replaced);
        self.killed = self.killed.max(other.killed);
        self.budget_overridden = self.budget_overridden.max(other.budget_overridden);
        self.left = self.left.max(other.left);
        self.outage |= other.outage;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::{DrainSpec, PodId, PodReport};

    const VERSION_1: &str = include_str!("../../tests/fixtures/interruption-v1.json");

    fn pod(workload: &str, outcome: PodOutcome) -> PodReport {
        let workload =
            Workload { namespace: "shop".into(), name: workload.into(), kind: "Deployment".into() };
        PodReport::new(PodId::default(), workload, outcome)
    }

    fn report(outcome: Outcome, pods: Vec<PodReport>) -> DrainReport {
        let spec = DrainSpec::manual(Moment::TEST, None);
        DrainReport { pods, ..DrainReport::new(Origin::default(), &spec, outcome, Moment::TEST) }
    }

    #[test]
    fn version_1_is_read_and_written_unchanged_under_its_own_name() {
        let stored: Value = serde_json::from_str(VERSION_1).unwrap();

        let read: Interruption = serde_json::from_str(VERSION_1).unwrap();

        assert_eq!(json!(read), json!({"spec": stored["spec"], "status": stored["status"]}));
        assert_eq!(read.name(), stored["metadata"]["name"]);
    }

    #[test]
    fn a_later_result_keeps_the_pods_of_an_earlier_one_and_says_what_is_left() {
        let killed = PodReport { killed: true, ..pod("web", PodOutcome::Gone) };
        let mut happened = Happened::default();

        happened.end(&report(Outcome::Incomplete, vec![killed, pod("db", PodOutcome::NotConfirmedGone)]));
        happened.end(&report(Outcome::Drained, vec![pod("late", PodOutcome::Gone)]));

        assert_eq!((happened.outcome, happened.pods, happened.killed), (Some(End::Drained), 3, Some(1)));
        assert!(
            happened.workloads[0].workload.name == "web" && happened.workloads.iter().all(|it| it.left == 0)
        );
    }

    #[test]
    fn of_too_many_workloads_the_worst_are_kept_and_all_are_counted() {
        let mut pods: Vec<_> =
            (0..1000).map(|nth| pod(&format!("{nth:0250}{}", "é".repeat(999)), PodOutcome::Gone)).collect();
        pods[999].killed = true;
        let mut happened = Happened::default();

        happened.end(&report(Outcome::Drained, pods));

        assert_eq!((happened.pods, happened.omitted_workloads, happened.workloads[0].killed), (1000, 872, 1));
        assert!(json!(happened).to_string().len() < 50_000);
    }
}
