//! Which pods are replaced first, and how long they wait.

use super::*;
use crate::model::{Deployment, Owners, Replica, ReplicaSet, RollingUpdate, Service};

/// A Deployment whose first pods are on the node, with a Service, beside a system pod.
struct Web {
    pods: Vec<Pod>,
    deployment: Deployment,
    services: Vec<Service>,
    elsewhere: Vec<Replica>,
    failure: Option<String>,
    budgets: Vec<Budget>,
    rules: Rules,
    window: Option<u64>,
}

fn available() -> Replica {
    Replica { node: "there".into(), ready_since: Some(START - Duration::from_mins(1)), ..Replica::default() }
}

impl Web {
    fn new(here: usize, elsewhere: usize) -> Self {
        let replica = |nth| {
            let mut pod = Pod { node: "here".into(), ..pod(&format!("shop/web-{nth}"), 30) };
            pod.labels = [("app".into(), "web".into()), ("pod-template-hash".into(), "abc".into())].into();
            pod.controller.as_mut().unwrap().name = "web-abc".into();
            pod
        };
        let replicas = here + elsewhere;
        let limits = RollingUpdate { max_surge: replicas.div_ceil(4), max_unavailable: replicas / 4 };
        Self {
            pods: (0..here).map(replica).collect(),
            deployment: Deployment { replicas, rolling_update: Some(limits), ..Deployment::default() },
            services: vec![Service { selector: vec![("app".into(), "web".into())], ..Service::default() }],
            elsewhere: vec![available(); elsewhere],
            failure: None,
            budgets: Vec::new(),
            rules: Rules::for_tests(),
            window: Some(30),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn annotated(self, key: &str, value: &str) -> Self {
        self.with(|web| {
            web.pods.iter_mut().for_each(|pod| drop(pod.annotations.insert(key.into(), value.into())));
        })
    }

    fn find(&self, lookup: Lookup) -> Found {
        match lookup {
            Lookup::Services(namespace) => {
                Found::Services(namespace, self.services.iter().cloned().collect())
            }
            Lookup::Owners(id) => {
                let replica_set = Some(ReplicaSet { failure: self.failure.clone(), ..ReplicaSet::default() });
                Found::Owners(id, Owners { replica_set, deployment: Some(self.deployment.clone()) }.into())
            }
            Lookup::Replicas(selector) => Found::Replicas(selector, self.elsewhere.clone()),
            Lookup::Volume(claim) => Found::Volume(claim.clone(), claim.name == "local"),
        }
    }

    /// With how many things it has read.
    fn plan(&self) -> (Plan, usize) {
        let (dns, mut workloads, mut reads) = (pod("kube-system/dns", 30), Workloads::default(), 0);
        let pods = &self.pods.iter().chain([&dns]).collect::<Vec<_>>();
        let spec = &DrainSpec::manual(START, self.window.map(|window| START + Duration::from_secs(window)));
        loop {
            let planner = Planner {
                rules: &self.rules,
                spec,
                pods,
                budgets: Some(&self.budgets),
                workloads: &workloads,
            };
            let Some(lookup) = planner.lookups(START).pop_first() else {
                return (planner.plan(START), reads);
            };
            workloads.insert(self.find(lookup));
            reads += 1;
        }
    }

    /// For each pod that is replaced first, until which second it waits.
    fn waits(&self) -> Vec<Option<u64>> {
        let wait = |step: &Step| step.waits_until.map_or(u64::MAX, |until| until.since(START).as_secs());
        let steps = self.plan().0.steps;
        steps[..self.pods.len()]
            .iter()
            .map(|step| (step.method == Method::Replace).then(|| wait(step)))
            .collect()
    }

    fn wait(&self) -> Option<u64> {
        self.waits()[0]
    }
}

#[test]
fn a_pod_waits_the_longer_the_fewer_replicas_would_be_left() {
    assert_eq!(Web::new(4, 0).waits(), [None, None, Some(13), Some(17)]);
    let with_time =
        Web::new(7, 1).with(|web| (web.window, web.pods[6].grace) = (Some(120), Duration::from_secs(31)));
    assert_eq!(with_time.waits(), [None, None, Some(58), Some(58), Some(58), Some(58), Some(58)]);
    assert_eq!(Web::new(1, 1).wait(), None, "its whole grace does not fit");
    assert_eq!(
        Web::new(1, 3).with(|web| web.window = Some(120)).wait(),
        None,
        "a rollout would leave as few"
    );
}

#[test]
fn the_last_pod_waits_while_its_whole_grace_fits_before_its_own_end() {
    let headless = |grace| {
        Web::new(1, 0)
            .with(|web| (web.services[0].is_headless, web.pods[0].grace) = (true, Duration::from_secs(grace)))
    };
    assert_eq!([5, 12, 30].map(|grace| headless(grace).wait()), [Some(17), Some(15), Some(13)]);
}

#[test]
fn only_the_last_pod_behind_a_cluster_ip_with_the_default_grace_has_its_minimum_shrunk() {
    let alone = || Web::new(1, 0).with(|web| web.window = Some(60));
    let sleeping =
        |seconds| alone().with(|web| web.pods[0].pre_stop_sleep = Some(Duration::from_secs(seconds)));
    assert_eq!(alone().wait(), Some(37), "a second ahead of the next tier");
    assert_eq!([3, 25].map(|seconds| sleeping(seconds).wait()), [Some(37), Some(30)]);
    assert_eq!(alone().with(|web| web.pods[0].grace = Duration::from_secs(31)).wait(), Some(28));
    assert_eq!(alone().annotated("last-call/min-grace", "25s").wait(), Some(32));
}

#[test]
fn a_replica_stays_only_if_it_is_available_elsewhere_and_unmarked() {
    let beside = |other: Replica| {
        Web::new(1, 1)
            .with(|web| (web.elsewhere, web.deployment.min_ready) = (vec![other], Duration::from_secs(10)))
            .wait()
    };
    assert_eq!(beside(available()), None);
    assert_eq!(beside(Replica { is_disruption_target: true, ..available() }), Some(17));
    assert_eq!(beside(Replica { ready_since: None, ..available() }), Some(17));
    assert_eq!(beside(Replica { node: "here".into(), ..available() }), Some(17));
    assert_eq!(
        beside(Replica { ready_since: Some(START), ..available() }),
        Some(13),
        "Ready, but not for long"
    );
}

#[test]
fn a_pod_is_replaced_unasked_only_where_its_deployment_allows_and_a_service_needs_it() {
    let limits = |max_surge, max_unavailable| Some(RollingUpdate { max_surge, max_unavailable });
    let by_hash = ("pod-template-hash".to_owned(), "abc".to_owned());
    let web = || Web::new(1, 0);
    // With whether it is replaced if it asks.
    let others = [
        (web().with(|web| web.services.clear()), true),
        (web().with(|web| web.window = None), true),
        (web().with(|web| web.deployment.rolling_update = limits(0, 1)), true),
        (web().with(|web| web.deployment.rolling_update = limits(1, 1)), true),
        (web().with(|web| web.deployment.rolling_update = None), false),
        (web().with(|web| web.services[0].selector.push(by_hash)), false),
        (web().with(|web| web.failure = Some("exceeded quota".into())), false),
        (web().with(|web| web.pods[0].ready = false), false),
        (web().with(|web| web.pods[0].inline_disks = 1), false),
        (web().with(|web| web.pods[0].is_pinned = true), false),
        (web().with(|web| web.rules.replace = false), false),
        (web().annotated("last-call/replace", " False"), false),
    ];
    for (nth, (other, may_ask)) in others.into_iter().enumerate() {
        assert_eq!(other.wait(), None, "{nth}");
        assert_eq!(other.annotated("last-call/removal", "replace").wait().is_some(), may_ask, "{nth}");
    }
}

#[test]
fn a_pod_that_asks_waits_for_all_replicas_and_a_bad_value_asks_for_nothing() {
    assert_eq!(Web::new(1, 7).annotated("last-call/replace", "true").wait(), Some(13));
    let typo = Web::new(1, 0).annotated("last-call/replace", "nope");
    assert_eq!(typo.wait(), Web::new(1, 0).wait());
    assert!(typo.rules.warnings(&typo.pods[0]).any(|warning| warning.contains("true and false")));
}

#[test]
fn a_pod_whose_budget_is_closed_is_replaced_although_enough_would_be_left() {
    let web = Web::new(1, 7).with(|web| web.budgets.push(budget("shop/web", 0)));
    assert_eq!((web.wait(), web.plan().0.steps[0].overrides()), (Some(13), None));
}

#[test]
fn nothing_is_read_that_no_pod_depends_on() {
    let reads = |web: Web| web.plan().1;
    assert_eq!(reads(Web::new(9, 0)), 3);
    assert_eq!(reads(Web::new(9, 0).with(|web| web.services.clear())), 1);
    assert_eq!(reads(Web::new(9, 0).with(|web| web.rules.replace = false)), 0);
    assert_eq!(reads(Web::new(9, 0).with(|web| web.window = None)), 0);
}

#[test]
fn a_pod_that_cannot_move_stays_until_five_minutes_before_its_grace_would_stop_fitting() {
    let stays = |window, change: fn(&mut Pod)| {
        let web = Web::new(1, 0).with(|web| web.window = Some(window)).with(|web| change(&mut web.pods[0]));
        web.plan().0.steps[0].stays_until.map(|until| until.since(START).as_secs())
    };
    assert_eq!(stays(3600, |pod| pod.is_pinned = true), Some(3600 - 2 - 30 - 30 - 1 - 300));
    assert_eq!(stays(3600, |pod| pod.volume_claims = vec!["disk".into(), "local".into()]), Some(3237));
    assert_eq!(stays(3600, |pod| pod.volume_claims = vec!["disk".into()]), None);
    assert_eq!(stays(3600, |pod| (pod.is_pinned, pod.acts_as_daemon) = (true, true)), None);
    assert_eq!(stays(360, |pod| pod.is_pinned = true), None);
}
