//! A crowd of agents beside the ReplicaSet controller, without the chart's `FlowSchema` and with it.

use std::thread::ScopedJoinHandle;

use reqwest::Method;
use serde_json::{Value, json};

use crate::comparison::{pairs_or, wait_for_deletes};
use crate::cost::{Cost, show_costs};
use crate::pool::{DEPLOYMENTS, Pool};
use crate::show;
use crate::support::api::{self, text};
use crate::support::cloud::Cloud;
use crate::support::process::binary;
use crate::support::release::helm;
use crate::support::vm::packaged;
use crate::support::{now, sleep, tool};

const NODES: usize = 100;
/// The API server shares out its seats anew every 10 s.
const SETTLING: f64 = 11.0;

struct Run {
    cost: Cost,
    /// From the notice until the controller has created the last replacement.
    replaced_after: f64,
    /// Of a workload that reads from the API server ten times a second meanwhile.
    slowest_read: f64,
}

pub fn fairness() {
    assert!(
        api::find("/api/v1/namespaces/kube-system/serviceaccounts/replicaset-controller").is_some(),
        "this cluster's controllers are exempt from the API server's queues"
    );
    api::create(
        "/api/v1/namespaces/kube-system/serviceaccounts",
        &json!({"metadata": {"name": "last-call"}}),
    );
    let pair = |nth: usize| {
        let early = nth.is_multiple_of(2).then(|| run(false));
        (run(true), early.unwrap_or_else(|| run(false)))
    };
    let (with, without): (Vec<_>, Vec<_>) = (0..pairs_or(3)).map(pair).unzip();
    for (who, runs) in [("without the FlowSchema", &without), ("with it", &with)] {
        show_costs(who, &runs.iter().map(|run| &run.cost).collect::<Vec<_>>());
        show("  pods deleted without their mark", runs.iter().map(|run| run.cost.unmarked()));
        show("  seconds to the last replacement", runs.iter().map(|run| run.replaced_after));
        show("  seconds of another workload's slowest read", runs.iter().map(|run| run.slowest_read));
    }
    let ratios =
        |of: fn(&Run) -> f64| with.iter().zip(&without).map(move |(with, without)| of(with) / of(without));
    show("each pair's ratio, to the last delete", ratios(|run| run.cost.seconds));
    show("each pair's ratio, to the last replacement", ratios(|run| run.replaced_after));
}

/// The Deployments have no Service, so the controller replaces each pod after its delete.
fn run(has_flow_schema: bool) -> Run {
    let (mut pool, cloud) = (Pool::new(NODES, false), Cloud::start("gce"));
    let bystander = pool.scene.token.clone();
    pool.scene.use_account("kube-system", "last-call");
    let only = "--set flowSchema.enabled=true --show-only templates/flowschema.yaml";
    let manifest = helm(&format!("template last-call {} -n kube-system {only}", packaged(".tgz"))).unwrap();
    let file = pool.scene.write("flowschema.yaml", manifest);
    let verb = if has_flow_schema { ["apply", "--server-side"] } else { ["delete", "--ignore-not-found"] };
    tool("kubectl", &[verb[0], verb[1], "-f", &file]);
    let agents = pool.start_agents(&binary(), &cloud);
    sleep(SETTLING);
    assert_eq!(level_of(&pool.scene.token), if has_flow_schema { "last-call" } else { "workload-high" });

    let (replacements, began) = (pool.replacements(), now());
    std::thread::scope(|threads| {
        let controller = threads.spawn(move || {
            replacements.for_each(drop);
            now() - began
        });
        let reader =
            threads.spawn(move || (slowest_read(&bystander, &controller), controller.join().unwrap()));
        let cost = Cost::of(&pool.scene, NODES * DEPLOYMENTS, || {
            cloud.preempt(120.0);
            wait_for_deletes(&agents, DEPLOYMENTS);
        });
        let (slowest_read, replaced_after) = reader.join().unwrap();
        Run { cost, replaced_after, slowest_read }
    })
}

fn slowest_read(token: &str, until: &ScopedJoinHandle<f64>) -> f64 {
    let mut slowest = 0.0_f64;
    while !until.is_finished() {
        let began = now();
        while api::call(token, Method::GET, "/api", &Value::Null).0 != 200 {
            sleep(1.0);
        }
        slowest = slowest.max(now() - began);
        sleep(0.1);
    }
    slowest
}

/// The priority level that serves this credential.
fn level_of(token: &str) -> String {
    let reply =
        api::CLIENT.get(format!("{}/api/v1/nodes/node-1", api::SERVER)).bearer_auth(token).send().unwrap();
    let uid = reply.headers()["x-kubernetes-pf-prioritylevel-uid"].to_str().unwrap();
    let levels = api::list("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations");
    text(&levels.iter().find(|level| level["metadata"]["uid"] == uid).unwrap()["metadata"]["name"])
}
