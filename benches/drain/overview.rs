//! `status` and `audit` on a large cluster, in which some faults are planted.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::lists::in_parallel;
use crate::replace::add_service;
use crate::support::api::{self, text};
use crate::support::pod::Pod;
use crate::support::process::{Launch, launched_by};
use crate::support::scene::Scene;
use crate::support::{kubelet, now, sleep, testbed, timestamp, wait_for};
use crate::{RUNS, at_most, show};

const NODES: usize = 1000;
/// Each is a Deployment with a Service.
const WORKLOADS: usize = 2000;
const REPLICAS: usize = 5;
/// Every so many nodes, and workloads, have a fault.
const SPACING: usize = 50;
/// What a workload's fault is, in turn.
const FAULTS: [&str; 4] = ["outage", "budget-overridden", "grace-cut", "setting-ignored"];

pub fn overview() {
    let scene = Scene::new();
    in_parallel(NODES, |nth| add_node(&scene, nth));
    in_parallel(WORKLOADS, |nth| add_workload(&scene, nth));
    in_parallel(WORKLOADS, |nth| start_replicas(&scene, nth));
    let deployments = format!("/apis/apps/v1/namespaces/{}/deployments", scene.name);
    let budgets = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", scene.name);
    // The controllers take minutes to catch up. Only then are the cores left to what is measured.
    for (path, field) in [(deployments, "readyReplicas"), (budgets, "currentHealthy")] {
        while api::list(&path).iter().any(|it| it["status"][field] != REPLICAS) {
            sleep(5.0);
        }
    }

    let (seconds, _, report) = measure(&scene, "status");
    at_most("seconds", seconds, 2.0);
    let unarmed = report["nodes"].as_array().unwrap().iter().filter(|node| node["armed"] == false);
    let planted = (0..NODES).step_by(SPACING).map(|nth| node(&scene, nth));
    compare(&unarmed.map(|row| text(&row["node"])).collect(), &planted.collect());

    // The five replicas of a sound workload are in five zones, and all are in one pool.
    for (command, is_all_lost) in [("audit", false), ("audit --by zone", false), ("audit --by pool", true)] {
        let (seconds, memory, report) = measure(&scene, command);
        at_most("seconds", seconds, 10.0);
        at_most("peak memory", memory, 200.0);
        if is_all_lost {
            let foreseen = report["replaced"].as_array().unwrap().len();
            let recreated = (0..WORKLOADS).filter(|nth| is_recreated(*nth)).count();
            at_most(
                "workloads that are not foreseen to be replaced",
                (WORKLOADS - recreated - foreseen) as f64,
                0.0,
            );
            continue;
        }
        let found = report["workloads"].as_array().unwrap().iter();
        let found = found.map(|it| format!("{} {}", text(&it["name"]), text(&it["findings"][0]["kind"])));
        let planted = (0..WORKLOADS).filter_map(|nth| Some(format!("app-{nth} {}", fault(nth)?)));
        compare(&found.collect(), &planted.collect());
    }
}

fn compare(found: &BTreeSet<String>, planted: &BTreeSet<String>) {
    let what = format!("of {} planted faults, missed or made up", planted.len());
    at_most(&what, found.symmetric_difference(planted).count() as f64, 0.0);
}

/// Returns the median seconds and peak MiB, and the last report.
fn measure(scene: &Scene, command: &str) -> (f64, f64, Value) {
    let run = |_| {
        let words = format!("{command} -l pool={} -o json", scene.name);
        let mut timed = launched_by(&["time", "--quiet", "--format=%e %M"], &words);
        let ended = timed.env("KUBECONFIG", testbed().join("admin.kubeconfig")).run();
        let (seconds, kib) = ended.stderr.trim().split_once(' ').unwrap();
        (seconds.parse::<f64>().unwrap(), kib.parse::<f64>().unwrap() / 1024.0, ended.json())
    };
    let mut runs: Vec<_> = (0..RUNS).map(run).collect();
    let seconds = show(&format!("{command}, seconds"), runs.iter().map(|run| run.0));
    (seconds, show(&format!("{command}, peak MiB"), runs.iter().map(|run| run.1)), runs.remove(0).2)
}

fn node(scene: &Scene, nth: usize) -> String {
    format!("{}-{}", scene.name, nth % NODES)
}

/// With the list of images that makes up most of a real Node.
fn add_node(scene: &Scene, nth: usize) {
    let (status, age, is_uninstalled) = match (nth % SPACING, nth / SPACING % 3) {
        (0, 0) => ("False", 0.0, false),
        (0, 1) => ("True", 3600.0, false),
        (remainder, _) => ("True", 0.0, remainder == 0),
    };
    let (agent, heartbeat) = (format!("agent-{nth}"), format!("{:.0}", timestamp(now() - age)));
    if !is_uninstalled {
        let pod = scene.pod(&agent).owned_by("DaemonSet").on(&node(scene, nth));
        kubelet::run(
            &pod.set(&["metadata", "labels", "app.kubernetes.io/name"], "last-call")
                .set(&["metadata", "namespace"], "kube-system")
                .create(),
        );
    }
    let profile = json!({"sources": ["gce/preempted"], "pod": {"namespace": "kube-system", "name": agent}, "flags": {"system-namespaces": ["kube-system", "logging"]}});
    let message = format!("last-call: as planted; agent: {profile}");
    let ready = json!({"type": "TerminationHandlerReady", "status": status, "lastHeartbeatTime": heartbeat, "message": message});
    let image = |nth| json!({"names": [format!("example.com/app-{nth}@sha256:{nth:064}"), format!("example.com/app-{nth}:1")], "sizeBytes": 1});
    let status = json!({"conditions": [ready], "images": (0..50).map(image).collect::<Vec<_>>()});
    api::create(
        "/api/v1/nodes",
        &json!({"metadata": {"name": node(scene, nth), "labels": {"pool": scene.name, "zone": (nth % REPLICAS).to_string()}}, "status": status}),
    );
}

fn fault(nth: usize) -> Option<&'static str> {
    nth.is_multiple_of(SPACING).then(|| FAULTS[nth / SPACING % FAULTS.len()])
}

/// A replacement would make up for these faults.
fn is_recreated(nth: usize) -> bool {
    matches!(fault(nth), Some("outage" | "budget-overridden"))
}

fn add_workload(scene: &Scene, nth: usize) {
    let (app, fault) = (format!("app-{nth}"), fault(nth).unwrap_or_default());
    let pod = scene
        .pod(&app)
        .set(&["spec", "nodeName"], Value::Null)
        .set(&["spec", "schedulerName"], "none")
        .grace(if fault == "grace-cut" { 60 } else { 10 })
        .annotated("last-call/tier", if fault == "setting-ignored" { "last" } else { "regular" });
    let strategy = if is_recreated(nth) { "Recreate" } else { "RollingUpdate" };
    pod.deploy("Deployment", json!({"replicas": REPLICAS, "strategy": {"type": strategy}}));
}

fn start_replicas(scene: &Scene, nth: usize) {
    let (app, fault) = (format!("app-{nth}"), fault(nth).unwrap_or_default());
    let path = format!("/api/v1/namespaces/{}/pods?labelSelector=app={app}&resourceVersion=0", scene.name);
    let pods = wait_for(&app, || Some(api::list(&path)).filter(|pods| pods.len() == REPLICAS));
    for (replica, pod) in pods.iter().map(Pod::of).enumerate() {
        let on = node(scene, REPLICAS * nth + if fault == "outage" { 0 } else { replica });
        let binding = json!({"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": on}});
        api::create(&format!("{}/binding", pod.path()), &binding);
        kubelet::run(&pod);
    }
    add_service(&scene.name, &app, &json!({"app": app}));
    if nth.is_multiple_of(10) && fault != "outage" {
        let available = if fault == "budget-overridden" { REPLICAS } else { REPLICAS - 1 };
        scene.add_budget(&app, &app, json!({"minAvailable": available}));
    }
}
