//! Plays the kubelet of a Node that has none, through the real API.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use reqwest::Method;
use serde_json::{Value, json};

use super::api::{self, ADMIN};
use super::pod::Pod;
use super::{now, sleep, timestamp};

/// Works until it is dropped.
pub struct Kubelet(#[expect(dead_code, reason = "its thread holds the weak half")] Arc<()>);

impl Kubelet {
    pub fn play(node: &str) -> Self {
        // Each new watch begins with all that it selects, and finished pods can be many megabytes.
        let pods = format!("/api/v1/pods?fieldSelector=spec.nodeName={node},status.phase!=Succeeded");
        let alive = Arc::new(());
        let weak = Arc::downgrade(&alive);
        std::thread::spawn(move || follow(&pods, &weak));
        Self(alive)
    }
}

fn follow(pods: &str, alive: &Weak<()>) {
    let mut stopping = HashSet::new();
    while alive.upgrade().is_some() {
        for (event, object) in api::watch(pods).take_while(|_| alive.upgrade().is_some()) {
            let pod = Pod::of(&object);
            if event == "DELETED" {
            } else if let Some(grace) = object["metadata"]["deletionGracePeriodSeconds"].as_f64() {
                if stopping.insert(pod.uid.clone()) {
                    std::thread::spawn(move || stop(&pod, &object, grace));
                }
            } else if object["status"]["phase"] == "Pending" {
                run(&pod);
            }
        }
    }
}

pub fn run(pod: &Pod) {
    set_status(pod, "Running", "True");
}

/// As the real one does it: the phase first, and then the object goes.
fn stop(pod: &Pod, object: &Value, grace: f64) {
    let Ok(needs) = object["metadata"]["annotations"]["test/needs"].as_str().unwrap_or("0").parse::<f64>()
    else {
        return;
    };
    sleep(needs.min(grace));
    set_status(pod, if needs <= grace { "Succeeded" } else { "Failed" }, "False");
    api::call(
        &ADMIN,
        Method::DELETE,
        &pod.path(),
        &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}),
    );
}

fn set_status(pod: &Pod, phase: &str, ready: &str) {
    let condition =
        json!({"type": "Ready", "status": ready, "lastTransitionTime": format!("{:.0}", timestamp(now()))});
    let status = json!({"phase": phase, "conditions": [condition]});
    api::try_patch(
        &format!("{}/status", pod.path()),
        &json!({"metadata": {"uid": pod.uid}, "status": status}),
    );
}
