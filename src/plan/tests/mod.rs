mod replicas;

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use strum::VariantArray;

use super::*;
use crate::model::{Controller, DrainSpec, Method, OwnerKind, Phase, Plan, PodId, Step};

const START: Moment = Moment::TEST;

pub fn pod(id: &str, grace: u64) -> Pod {
    let (namespace, name) = id.split_once('/').unwrap();
    Pod {
        id: PodId { namespace: namespace.into(), name: name.into(), uid: id.into() },
        controller: Some(Controller {
            kind: OwnerKind::BuiltIn(BuiltIn::ReplicaSet),
            name: String::new(),
            uid: name.into(),
        }),
        grace: Duration::from_secs(grace),
        ready: true,
        ..Pod::default()
    }
}

pub fn daemon(id: &str, grace: u64) -> Pod {
    Pod {
        controller: Some(Controller {
            kind: OwnerKind::BuiltIn(BuiltIn::DaemonSet),
            name: String::new(),
            uid: id.into(),
        }),
        ..pod(id, grace)
    }
}

/// Selects the pods whose `app` is its own name.
pub fn budget(id: &str, disruptions_allowed: usize) -> Budget {
    let (namespace, name) = id.split_once('/').unwrap();
    let selector = [("app".to_owned(), name.to_owned())].into_iter().collect();
    Budget {
        namespace: namespace.into(),
        name: name.into(),
        selector,
        disruptions_allowed,
        holds_unready_pods: disruptions_allowed == 0,
    }
}

pub fn plan_for(pods: &[Pod], budgets: &[Budget], rules: &Rules, spec: &DrainSpec) -> Plan {
    let (pods, workloads) = (&pods.iter().collect::<Vec<_>>(), &Workloads::default());
    Planner { rules, spec, pods, budgets: Some(budgets), workloads }.plan(spec.start)
}

impl Rules {
    pub fn for_tests() -> Self {
        Self { system_namespaces: vec!["kube-system".into()], replace: true, ..Self::default() }
    }
}

fn within(window: Duration) -> DrainSpec {
    DrainSpec::manual(START, Some(START + window))
}

/// In tenths of a second.
fn cut_offs(window: u64, system: u64, node: u64, reserve: Option<u64>) -> [u128; 3] {
    let longest = PerTier {
        regular: Duration::MAX,
        system: Duration::from_secs(system),
        node: Duration::from_secs(node),
    };
    let schedule =
        Schedule::new(&within(Duration::from_secs(window)), longest, reserve.map(Duration::from_secs));
    [Tier::Regular, Tier::System, Tier::Node]
        .map(|tier| schedule.cut_off(tier).unwrap().since(START).as_millis() / 100)
}

#[test]
fn a_plan_is_much_worse_once_a_pod_has_lost_a_quarter_of_its_grace() {
    let (pod, rules, spec) = (pod("shop/web", 600), Rules::for_tests(), within(Duration::from_secs(42)));
    let workloads = &Workloads::default();
    let planner = Planner { rules: &rules, spec: &spec, pods: &[&pod], budgets: Some(&[]), workloads };
    let is_worse =
        |seconds| planner.plan(START + Duration::from_secs(seconds)).is_much_worse_than(&planner.plan(START));
    assert_eq!([0, 10, 11].map(is_worse), [false, false, true]);
}

#[test]
fn the_reserve_is_the_least_of_its_limits() {
    assert_eq!(cut_offs(30, 30, 30, None), [180, 246, 280], "a third of the window");
    assert_eq!(cut_offs(120, 30, 30, None), [880, 1080, 1180], "30 s");
    assert_eq!(cut_offs(120, 10, 2, None), [1060, 1160, 1180], "what the later tiers ask for");
    assert_eq!(cut_offs(30, 0, 0, None), [280, 280, 280], "none when they are empty");
    assert_eq!(cut_offs(120, 90, 0, Some(50)), [680, 1180, 1180], "the flag");
    assert_eq!(cut_offs(30, 90, 0, Some(50)), [130, 280, 280], "half of the window");
    assert_eq!(cut_offs(1, 30, 30, None), [0, 0, 0]);
}

#[test]
fn tiers_follow_namespace_priority_owner_and_annotation() {
    let annotated = Pod {
        annotations: [("last-call/tier".into(), "regular".into())].into(),
        ..daemon("kube-system/a", 1)
    };
    let placed = [
        (pod("shop/web", 1), Tier::Regular),
        (pod("kube-system/dns", 1), Tier::System),
        (daemon("logging/shipper", 1), Tier::System),
        (
            Pod { priority: 2_000_001_000, mounts_plugin_folder: true, ..pod("shop/critical", 1) },
            Tier::System,
        ),
        (Pod { priority: 2_000_001_000, ..daemon("calico/cni", 1) }, Tier::Node),
        (Pod { mounts_plugin_folder: true, ..daemon("disks/csi", 1) }, Tier::Node),
        (annotated, Tier::Regular),
    ];
    for (pod, tier) in placed {
        assert_eq!(Rules::for_tests().place(&pod, &within(Duration::from_secs(30))), Ok(tier), "{}", pod.id);
    }
}

#[test]
fn the_annotation_beats_the_flag_which_beats_the_table() {
    let labels = BTreeMap::from([("longhorn.io/component".to_owned(), "instance-manager".to_owned())]);
    let engine = Pod { labels: labels.clone(), ..pod("longhorn-system/engine", 30) };
    let annotated =
        Pod { annotations: [("last-call/tier".into(), "regular".into())].into(), ..engine.clone() };
    let flagged = Rules { tiers: vec![(Tier::System, labels.into_iter().collect())], ..Rules::for_tests() };
    let spec = within(Duration::from_secs(30));

    let tiers = [(&Rules::for_tests(), &engine), (&flagged, &engine), (&flagged, &annotated)]
        .map(|(rules, pod)| rules.place(pod, &spec));

    assert_eq!(tiers, [Tier::Node, Tier::System, Tier::Regular].map(Ok));
}

/// Each pod has the owner, priority, labels and host paths of its product's own manifest.
#[test]
fn the_storage_and_network_of_well_known_products_outlive_their_users() {
    let labelled = |key: &str, value: &str, pod| Pod { labels: [(key.into(), value.into())].into(), ..pod };
    let critical = |pod| Pod { priority: 2_000_001_000, ..pod };
    let plugin = |id| Pod { mounts_plugin_folder: true, ..daemon(id, 30) };
    let placed = [
        (
            labelled(
                "longhorn.io/component",
                "instance-manager",
                pod("longhorn-system/instance-manager", 30),
            ),
            Tier::Node,
        ),
        (plugin("longhorn-system/longhorn-csi-plugin"), Tier::Node),
        (plugin("rook-ceph/csi-rbdplugin"), Tier::Node),
        (critical(pod("rook-ceph/rook-ceph-osd-0", 30)), Tier::System),
        (labelled("app", "io-engine", daemon("openebs/io-engine", 30)), Tier::Node),
        (plugin("openebs/csi-node"), Tier::Node),
        (labelled("s3.csi.aws.com/mountpoint-version", "1.20.0", pod("mount-s3/mp-x7k2p", 600)), Tier::Node),
        (labelled("app.kubernetes.io/name", "juicefs-mount", pod("kube-system/juicefs-pvc", 10)), Tier::Node),
        (labelled("app.kubernetes.io/name", "juicefs-gateway", pod("shop/gateway", 30)), Tier::Regular),
        (critical(daemon("kube-system/cilium", 1)), Tier::Node),
    ];
    for (pod, tier) in placed {
        assert_eq!(Rules::for_tests().place(&pod, &within(Duration::from_secs(30))), Ok(tier), "{}", pod.id);
    }
}

#[test]
fn a_budget_is_exhausted_if_it_allows_fewer_than_are_here() {
    let db = |id| Pod { labels: [("app".into(), "db".into())].into(), ..pod(id, 5) };
    let pods = [db("shop/db-0"), db("shop/db-1"), db("other/db-0")];
    let exhausted = |allowed| {
        let plan = plan_for(
            &pods,
            &[budget("shop/db", allowed)],
            &Rules::for_tests(),
            &within(Duration::from_secs(30)),
        );
        plan.steps.iter().map(|step| (step.method, step.overrides().is_some())).collect::<Vec<_>>()
    };
    assert_eq!(exhausted(1), [(Method::Delete, false), (Method::Evict, true), (Method::Evict, true)]);
    assert_eq!(exhausted(2), [(Method::Delete, false), (Method::Evict, false), (Method::Evict, false)]);
}

/// In a window of 30 s beside a system pod: until when the pod waits, and its grace at 0, 13, 17 and 25 s.
fn time_of(pod: Pod, rules: &Rules) -> (u64, [u32; 4]) {
    let plan =
        plan_for(&[pod, self::pod("kube-system/dns", 30)], &[], rules, &within(Duration::from_secs(30)));
    let timing = Timing::new(&plan.schedule, &plan.steps[0].removal_plan, START);
    let graces = [0, 13, 17, 25].map(|seconds| timing.grace(START + Duration::from_secs(seconds)).seconds());
    (timing.waits_until().unwrap().since(START).as_secs(), graces)
}

#[test]
fn a_pods_wait_and_grace_follow_its_end_and_its_minimum() {
    let (web, rules) = (pod("shop/web", 30), Rules::for_tests());
    let ten = Some(Duration::from_secs(10));
    let annotated =
        Pod { annotations: [("last-call/min-grace".into(), " 25s".into())].into(), ..web.clone() };
    let with_claim = Pod { volume_claims: vec!["data".into()], ..web.clone() };
    let with_minimum = Rules { min_grace: ten, ..rules.clone() };

    assert_eq!(time_of(web.clone(), &rules), (13, [28, 15, 11, 3]), "it may run beside the system tier");
    assert_eq!(time_of(pod("shop/quick", 2), &rules), (15, [2; 4]), "its whole grace fits for longer");
    assert_eq!(time_of(with_claim, &rules), (8, [18, 9, 9, 3]), "its volume must be unmounted");
    assert_eq!(
        time_of(web.clone(), &Rules { reserve: ten, ..rules }),
        (8, [18, 9, 9, 3]),
        "the reserve is exclusive"
    );
    assert_eq!(time_of(web, &with_minimum).0, 17, "the flag");
    assert_eq!(time_of(annotated, &with_minimum).0, 2, "the annotation beats the flag");
}

#[test]
fn a_wait_leaves_time_for_a_pre_stop_sleep_that_fits_and_moves_nothing_else() {
    let sleeper = |seconds| Pod { pre_stop_sleep: Some(Duration::from_secs(seconds)), ..pod("shop/web", 30) };
    let rules = Rules::for_tests();
    let chosen = Rules { min_grace: Some(Duration::from_secs(14)), ..rules.clone() };
    let paused = Rules { deregistration_delay: Duration::from_secs(10), ..rules.clone() };

    assert_eq!([3, 20, 60].map(|sleep| time_of(sleeper(sleep), &rules).0), [13, 2, 13]);
    assert_eq!(time_of(sleeper(20), &rules).1, time_of(pod("shop/web", 30), &rules).1, "its graces");
    assert_eq!(time_of(sleeper(20), &chosen).0, 13, "a minimum that someone has chosen");
    let plan = plan_for(&[sleeper(20)], &[], &paused, &within(Duration::from_secs(30)));
    assert_eq!(plan.first_delete, START + paused.deregistration_delay);
}

#[test]
fn pods_are_evicted_if_an_operator_runs_them_or_the_window_is_long() {
    let controller = Some(Controller {
        kind: OwnerKind::new("kubevirt.io/v1", "VirtualMachineInstance"),
        name: String::new(),
        uid: "vm".into(),
    });
    let pods = [Pod { controller, ..pod("shop/a-vm", 30) }, pod("shop/web", 30)];
    let methods = |window| {
        let plan = plan_for(&pods, &[], &Rules::for_tests(), &within(Duration::from_secs(window)));
        [plan.steps[0].method, plan.steps[1].method]
    };
    assert_eq!(
        [3, 300, 301].map(methods),
        [[Method::Evict, Method::Delete], [Method::Evict, Method::Delete], [Method::Evict; 2]]
    );
}

fn any_duration() -> impl Strategy<Value = Duration> {
    prop_oneof![
        4 => (0..200_000_u64).prop_map(Duration::from_millis),
        2 => (0..40_u64).prop_map(Duration::from_secs),
        1 => any::<u64>().prop_map(Duration::from_secs),
    ]
}

fn any_pods() -> impl Strategy<Value = Vec<Pod>> {
    let shapes = prop::collection::vec((any_duration(), 0..6_u8, 0..12_u8), 0..12);
    shapes.prop_map(|shapes| {
        let build = |(index, (grace, kind, oddity)): (usize, (Duration, u8, u8))| {
            let (name, grace) = (format!("shop/p{index}"), grace.as_secs());
            let pod = match kind {
                0 => pod(&format!("kube-system/p{index}"), grace),
                1 => daemon(&name, grace),
                2 => Pod { mounts_plugin_folder: true, ..daemon(&name, grace) },
                _ => pod(&name, grace),
            };
            match oddity {
                0 => Pod { mirror: true, ..pod },
                1 => Pod { phase: Phase::Failed, ..pod },
                2 => Pod { controller: None, ..pod },
                3 => Pod { has_responders: true, ..pod },
                4 => Pod { terminating: Some(pod.grace), ..pod },
                5 | 6 => Pod { labels: [("app".into(), "db".into())].into(), ..pod },
                _ => pod,
            }
        };
        shapes.into_iter().enumerate().map(build).collect()
    })
}

fn any_rules() -> impl Strategy<Value = Rules> {
    let choices = (
        prop::option::of(prop::sample::select(DaemonSets::VARIANTS)),
        prop::sample::select(Removal::VARIANTS),
    );
    let times = [(); 3].map(|()| prop::option::of(any_duration()));
    (times, choices, 0..30_usize).prop_map(
        |([reserve, delay, min_grace], (daemonsets, removal), excluded)| Rules {
            reserve,
            daemonsets,
            removal,
            min_grace,
            deregistration_delay: delay.unwrap_or_default(),
            excluded_pods: vec![crate::model::ObjectName {
                namespace: "shop".into(),
                name: format!("p{excluded}"),
            }],
            ..Rules::for_tests()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4 * crate::testing::seeded().cases, ..crate::testing::seeded() })]

    #[test]
    fn every_pod_is_planned_or_skipped_exactly_once(
        pods in any_pods(), rules in any_rules(), window in prop::option::of(any_duration()), may_be_reboot: bool,
    ) {
        let spec = DrainSpec { may_be_reboot, ..DrainSpec::manual(START, window.map(|window| START + window)) };
        let plan = plan_for(&pods, &[budget("shop/db", 0)], &rules, &spec);
        let mut seen: Vec<_> = plan.steps.iter().map(|step| &step.pod).chain(plan.skipped.iter().map(|it| &it.pod)).collect();
        let mut all: Vec<_> = pods.iter().map(|pod| &pod.id).collect();
        seen.sort();
        all.sort();
        prop_assert_eq!(seen, all);
        prop_assert!(window.is_some() || plan.steps.iter().all(|step| step.overrides().is_none()));
    }

    #[test]
    fn grace_is_at_least_a_second_and_at_most_the_pods_own(
        pods in any_pods(), rules in any_rules(), window in any_duration(), elapsed in any_duration(),
    ) {
        let plan = plan_for(&pods, &[], &rules, &within(window));
        for step in &plan.steps {
            let own = pods.iter().find(|pod| pod.id == step.pod).unwrap().grace.as_secs();
            let later = Timing::new(&plan.schedule, &step.removal_plan, START).grace(START + elapsed);
            for grace in [step.grace, later] {
                prop_assert!((1..=own.max(1)).contains(&grace.seconds().into()));
            }
            prop_assert!(later.seconds() == 1 || START + elapsed + later.duration() <= START + window);
        }
    }

    #[test]
    fn cut_offs_never_go_backwards_or_past_the_deadline(pods in any_pods(), rules in any_rules(), window in any_duration()) {
        let plan = plan_for(&pods, &[], &rules, &within(window));
        let cut_offs = Tier::VARIANTS.iter().map(|tier| plan.schedule.cut_off(*tier).unwrap());
        prop_assert!([START, plan.first_delete].into_iter().chain(cut_offs).chain([START + window]).is_sorted());
    }

    #[test]
    fn a_longer_window_never_gives_a_pod_less_grace(
        pods in any_pods(), rules in any_rules(), window in any_duration(), more in any_duration(),
    ) {
        // A longer window also allows a longer pause, which does take from the pods' time.
        let rules = Rules { deregistration_delay: Duration::ZERO, ..rules };
        let [short, long] = [window, window.saturating_add(more)].map(|window| plan_for(&pods, &[], &rules, &within(window)));
        for (short, long) in short.steps.iter().zip(&long.steps) {
            prop_assert!(short.grace <= long.grace, "{}: {:?} and then {:?}", short.pod, short.grace, long.grace);
        }
    }

    #[test]
    fn a_later_removal_never_gets_more_grace(
        pods in any_pods(), rules in any_rules(), window in any_duration(),
        begins in any_duration(), sent in any_duration(), later in any_duration(),
    ) {
        let plan = plan_for(&pods, &[], &rules, &within(window));
        for step in &plan.steps {
            let timing = Timing::new(&plan.schedule, &step.removal_plan, START + begins);
            prop_assert!(timing.grace(START + sent + later) <= timing.grace(START + sent));
        }
    }

    #[test]
    fn a_pod_waits_while_its_whole_grace_fits_and_never_until_the_next_tier_is_due(
        pods in any_pods(), rules in any_rules(), window in any_duration(), begins in any_duration(),
    ) {
        let plan = plan_for(&pods, &[], &rules, &within(window));
        for Step { removal_plan, .. } in &plan.steps {
            let cut_off = plan.schedule.cut_off(removal_plan.tier).unwrap();
            let fits_until = cut_off - Grace::within(removal_plan.grace_asked).duration() - LAST_RESORT;
            let waits_until = Timing::new(&plan.schedule, removal_plan, START + begins).waits_until().unwrap();
            prop_assert!((fits_until..=cut_off - LAST_RESORT).contains(&waits_until));
        }
    }

    #[test]
    fn the_pause_ends_by_every_regular_pods_wait(pods in any_pods(), rules in any_rules(), window in any_duration()) {
        let plan = plan_for(&pods, &[], &rules, &within(window));
        for step in plan.steps.iter().filter(|step| step.removal_plan.tier == Tier::Regular && step.method != Method::Wait) {
            let waits_until = Timing::new(&plan.schedule, &step.removal_plan, START).waits_until().unwrap();
            prop_assert!(plan.first_delete <= waits_until.max(START));
        }
    }
}
