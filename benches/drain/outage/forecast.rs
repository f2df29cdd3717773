//! Holds `audit`, and the history, against the requests that really failed.

use serde_json::Value;

use super::Counts;
use crate::judge;
use crate::support::process::{Launch, last_call};
use crate::support::scene::Scene;
use crate::support::{api, history, seconds, testbed};

pub struct Forecast {
    nodes: Vec<String>,
    audit: Value,
}

impl Forecast {
    /// Call it once the agents run, so that it goes by their settings.
    pub fn take(nodes: &[String], window: f64) -> Self {
        let mut audit =
            last_call(&format!("audit {} --by pool --deadline {window}s -o json", nodes.join(" ")));
        let audit = audit.env("KUBECONFIG", testbed().join("admin.kubeconfig")).run().with_status(0).json();
        Self { nodes: nodes.into(), audit }
    }

    /// `failed` is by the name of the workload.
    pub fn judge(&self, scene: &Scene, noticed: f64, failed: &Counts) {
        let find =
            |list: &Value, name: &str| list.as_array().unwrap().iter().find(|it| it["name"] == name).cloned();
        let interruptions: Vec<_> = self.nodes.iter().filter_map(|node| history::of(node).pop()).collect();
        let (mut misjudged, mut misreported) = (Vec::new(), Vec::new());
        for (name, &failed) in failed {
            let has_outage =
                find(&self.audit["workloads"], name).is_some_and(|it| it["findings"][0]["kind"] == "outage");
            let within = find(&self.audit["replaced"], name).and_then(|it| it["readyWithinSeconds"].as_f64());
            let is_late = within.is_some_and(|within| first_ready(scene, name) > noticed + within);
            if has_outage != (failed > 0) && !is_late {
                misjudged.push(name);
            }
            let names_it =
                |it: &Value| find(&it["status"]["workloads"], name).is_some_and(|it| it["outage"] == true);
            if interruptions.iter().any(names_it) != (failed > 0) {
                misreported.push(name);
            }
        }
        for (what, wrong) in [("audit", misjudged), ("the history", misreported)] {
            let what = format!("workloads that {what} was wrong about {wrong:?}");
            judge(&what, wrong.len() as f64, wrong.is_empty(), "none");
        }
    }
}

/// When the first replacement became Ready. The API gives the second, so this is the end of that.
fn first_ready(scene: &Scene, app: &str) -> f64 {
    let pods = scene.pods_here().into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == app);
    let ready = pods.map(|pod| api::condition(&pod, "Ready")).filter(|ready| ready["status"] == "True");
    ready.map(|ready| seconds(&ready["lastTransitionTime"]) + 1.0).fold(f64::INFINITY, f64::min)
}
