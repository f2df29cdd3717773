//! The workloads of the survival test, and the verdict on each.

use serde_json::json;

use super::pod::Pod;
use super::scene::Scene;
use super::{api, wait_for};

pub struct Survival {
    web: Vec<Pod>,
    quick: Pod,
    budgeted: Vec<Pod>,
    dns: Pod,
    shipper: Pod,
}

impl Survival {
    pub fn deploy(scene: &Scene, web_pods: usize) -> Self {
        scene.pod("web").needs(12).scheduled().deploy("Deployment", json!({"replicas": web_pods}));
        scene.pod("db").needs(3).grace(10).scheduled().deploy("Deployment", json!({"replicas": 2}));
        scene.pod("shipper").needs(2).scheduled().deploy("DaemonSet", json!({}));
        Self::deploy_job(scene, "job", "exit 143");
        let survival = Self {
            quick: scene.pod("quick").needs(5).start(),
            dns: scene.pod("dns").system().needs(2).start(),
            web: scene.deployed("web", web_pods),
            budgeted: scene.deployed("db", 2),
            shipper: scene.deployed("shipper", 1).remove(0),
        };
        scene.budget("db", "db", 2);
        survival
    }

    /// One failure is its end, but a disruption is none.
    pub fn deploy_job(scene: &Scene, name: &str, on_sigterm: &str) -> Pod {
        let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
        let pod = scene.pod(name).on_sigterm(on_sigterm).scheduled().set(&["spec", "restartPolicy"], "Never");
        pod.deploy("Job", json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [ignore]}}));
        scene.deployed(name, 1).remove(0)
    }

    /// Call it once the Job's first pod has gone.
    pub fn job_is_not_charged(scene: &Scene, name: &str) -> bool {
        wait_for("the Job to fail or to try again", || {
            let status =
                &api::get(&format!("/apis/batch/v1/namespaces/{}/jobs/{name}", scene.name))["status"];
            let pods = api::list(&format!("/api/v1/namespaces/{}/pods?labelSelector=app={name}", scene.name));
            let charged = !status["failed"].is_null();
            (charged || pods.iter().any(|pod| pod["status"]["phase"] == "Pending")).then_some(!charged)
        })
    }

    /// The promises that were not kept.
    pub fn misses(&self, scene: &Scene) -> Vec<&'static str> {
        let finished = |pod: &Pod| pod.noted(scene, "finished");
        let last_web = self.web.iter().filter_map(finished).fold(0.0, f64::max);
        let goes_last = |pod: &Pod| finished(pod).is_some() && pod.noted(scene, "sigterm") >= Some(last_web);
        let promises = [
            ("the web pods finish", self.web.iter().all(|pod| finished(pod).is_some())),
            ("the pod that needs 5 s finishes", finished(&self.quick).is_some()),
            (
                "the pods under an exhausted budget finish",
                self.budgeted.iter().all(|pod| finished(pod).is_some()),
            ),
            ("the Job is not charged", Self::job_is_not_charged(scene, "job")),
            ("the kube-system pod stops after the web pods, and finishes", goes_last(&self.dns)),
            ("the log shipper stops after the web pods, and finishes", goes_last(&self.shipper)),
        ];
        promises.into_iter().filter(|(_, kept)| !kept).map(|(promise, _)| promise).collect()
    }
}
