//! `status` and `audit` on a large cluster, in which some faults are planted.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::lists::in_parallel;
use crate::support::api::{self, text};
use crate::support::process::{Launch, launched_by};
use crate::support::scene::Scene;
use crate::support::{kubelet, now, testbed, timestamp, wait_until};
use crate::{RUNS, at_most, show};

const NODES: usize = 1000;
/// Each has five replicas.
const WORKLOADS: usize = 2000;
/// Every so many nodes, and workloads, have a fault.
const SPACING: usize = 50;
/// What a workload's fault is, in turn.
const FAULTS: [&str; 4] = ["outage", "budget-overridden", "grace-cut", "setting-ignored"];

pub fn overview() {
    let scene = Scene::new();
    in_parallel(NODES, |nth| add_node(&scene, nth));
    in_parallel(WORKLOADS, |nth| add_workload(&scene, nth));
    let budgets = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", scene.name);
    wait_until("the budgets' status", || {
        api::list(&budgets).iter().all(|budget| budget["status"]["currentHealthy"] == 5)
    });

    let (seconds, _, report) = measure(&scene, "status");
    at_most("seconds", seconds, 2.0);
    let unarmed = report["nodes"].as_array().unwrap().iter().filter(|node| node["armed"] == false);
    let planted = (0..NODES).step_by(SPACING).map(|nth| node(&scene, nth));
    compare(&unarmed.map(|row| text(&row["node"])).collect(), &planted.collect());

    let (seconds, memory, report) = measure(&scene, "audit");
    at_most("seconds", seconds, 10.0);
    at_most("peak memory", memory, 200.0);
    let found = report["workloads"].as_array().unwrap().iter();
    let found = found
        .map(|workload| format!("{} {}", text(&workload["name"]), text(&workload["findings"][0]["kind"])));
    let planted = (0..WORKLOADS).filter_map(|nth| Some(format!("app-{nth} {}", fault(nth)?)));
    compare(&found.collect(), &planted.collect());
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
    let (status, age) = match (nth % SPACING, nth / SPACING % 2) {
        (0, 0) => ("False", 0.0),
        (0, _) => ("True", 3600.0),
        _ => ("True", 0.0),
    };
    let heartbeat = format!("{:.0}", timestamp(now() - age));
    let ready = json!({"type": "TerminationHandlerReady", "status": status, "lastHeartbeatTime": heartbeat});
    let image = |nth| json!({"names": [format!("example.com/app-{nth}@sha256:{nth:064}"), format!("example.com/app-{nth}:1")], "sizeBytes": 1});
    let status = json!({"conditions": [ready], "images": (0..50).map(image).collect::<Vec<_>>()});
    api::create(
        "/api/v1/nodes",
        &json!({"metadata": {"name": node(scene, nth), "labels": {"pool": scene.name}}, "status": status}),
    );
}

fn fault(nth: usize) -> Option<&'static str> {
    nth.is_multiple_of(SPACING).then(|| FAULTS[nth / SPACING % FAULTS.len()])
}

fn add_workload(scene: &Scene, nth: usize) {
    let (app, fault) = (format!("app-{nth}"), fault(nth).unwrap_or_default());
    for replica in 0..5 {
        let on = node(scene, 5 * nth + if fault == "outage" { 0 } else { replica });
        let tier = if fault == "setting-ignored" { "last" } else { "regular" };
        let pod = scene
            .pod(&app)
            .on(&on)
            .grace(if fault == "grace-cut" { 60 } else { 10 })
            .annotated("last-call/tier", tier);
        kubelet::run(&pod.set(&["metadata", "name"], format!("{app}-{replica}")).create());
    }
    if nth.is_multiple_of(10) && fault != "outage" {
        let available = if fault == "budget-overridden" { 5 } else { 4 };
        let spec = json!({"minAvailable": available, "selector": {"matchLabels": {"app": app}}});
        let budgets = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", scene.name);
        api::create(&budgets, &json!({"metadata": {"name": app}, "spec": spec}));
    }
}
