//! What replacing every pod of a full node costs, in a cluster that has many other workloads.

use serde_json::json;

use crate::footprint::memory;
use crate::support::cloud::Cloud;
use crate::support::pod::Pod;
use crate::support::scene::Scene;
use crate::support::{api, kubelet, now, sleep, wait_until};
use crate::{at_most, show};

const FULL_NODE: usize = 110;
const RUNS: usize = 3;
/// How many Services, and how many ReplicaSets, another namespace has in the second round.
const OTHERS: usize = 5000;

struct Cost {
    memory: f64,
    reads: f64,
    watches: f64,
    /// Reads of Services, owners or replicas that were not confined to the pods' namespace.
    strays: f64,
    until_detached: f64,
    until_removed: f64,
}

pub fn replace() {
    for others in [0, OTHERS] {
        add_others(others);
        println!("  beside {others} other Services and ReplicaSets");
        let runs: Vec<_> = (0..RUNS).map(|_| drain()).collect();
        show("seconds until the last pod is detached", runs.iter().map(|run| run.until_detached));
        show("seconds until the last pod is removed", runs.iter().map(|run| run.until_removed));
        show("reads of Services, owners and replicas", runs.iter().map(|run| run.reads));
        show("watches of replicas", runs.iter().map(|run| run.watches));
        at_most("reads beyond the pods' namespace", runs.iter().map(|run| run.strays).sum(), 0.0);
        at_most("peak memory", show("peak memory, MiB", runs.iter().map(|run| run.memory)), 24.0);
    }
}

/// Headless, as the testbed has few cluster IPs.
pub fn add_service(namespace: &str, name: &str, selector: &serde_json::Value) {
    let service = json!({"metadata": {"name": name}, "spec": {"clusterIP": "None", "selector": selector}});
    api::create(&format!("/api/v1/namespaces/{namespace}/services"), &service);
}

fn add_others(count: usize) {
    let scene = Scene::extra();
    for name in (0..count).map(|nth| format!("other-{nth}")) {
        // With no selector, so that the controllers write no endpoints for it.
        add_service(&scene.name, &name, &json!(null));
        scene.pod(&name).deploy("ReplicaSet", json!({"replicas": 0}));
    }
    let last =
        format!("/apis/apps/v1/namespaces/{}/replicasets/other-{}", scene.name, count.saturating_sub(1));
    wait_until("the controllers", || {
        api::find(&last).is_none_or(|set| set["status"]["observedGeneration"] == 1)
    });
}

/// Binds each pod that waits for a node, until `node` has them all.
fn schedule(scene: &Scene, node: &str) -> Vec<Pod> {
    let pods = |node| {
        api::list(&format!("/api/v1/namespaces/{}/pods?fieldSelector=spec.nodeName={node}", scene.name))
    };
    let mut bound = Vec::new();
    wait_until("the pods", || {
        for pod in pods("").iter().map(Pod::of) {
            let binding = json!({"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": node}});
            api::create(&format!("{}/binding", pod.path()), &binding);
            bound.push(pod);
        }
        bound.len() == FULL_NODE
    });
    bound
}

fn drain() -> Cost {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    for name in (0..FULL_NODE).map(|nth| format!("web-{nth}")) {
        let pod =
            scene.pod(&name).set(&["spec", "nodeName"], json!(null)).set(&["spec", "schedulerName"], "none");
        pod.deploy("Deployment", json!({}));
        add_service(&scene.name, &name, &json!({"app": name}));
    }
    schedule(&scene, &scene.node);
    let deployments = format!("/apis/apps/v1/namespaces/{}/deployments", scene.name);
    wait_until("the Deployments", || {
        api::list(&deployments).iter().all(|it| it["status"]["readyReplicas"] == 1)
    });
    let (elsewhere, agent) = (scene.add_node("elsewhere"), scene.agent(&cloud, ""));
    sleep(2.0);

    let began = now();
    cloud.preempt(120.0);
    // No replacement is Ready before the last has been created, so that all watches are open at once.
    schedule(&scene, &elsewhere).iter().for_each(kubelet::run);

    let result = agent.result();
    assert!(result["pods"].as_array().unwrap().iter().all(|pod| pod["method"] == "replace"), "{result}");
    let calls = scene.calls();
    let about_workloads: Vec<_> = (calls.0.iter())
        .filter(|call| {
            ["services", "replicasets", "deployments"].contains(&&*call.resource)
                || call.uri.contains("labelSelector")
        })
        .collect();
    let watches = about_workloads.iter().filter(|call| call.verb == "watch").count();
    let detachments =
        calls.0.iter().filter(|call| call.body["metadata"]["labels"].get("pod-template-hash").is_some());
    api::delete(&deployments, 0);
    Cost {
        memory: memory(&agent, "VmHWM"),
        reads: (about_workloads.len() - watches) as f64,
        watches: watches as f64,
        strays: about_workloads.iter().filter(|call| call.namespace != scene.name).count() as f64,
        until_detached: detachments.map(|call| call.ended - began).fold(0.0, f64::max),
        until_removed: calls.removals().iter().map(|call| call.ended - began).fold(0.0, f64::max),
    }
}
