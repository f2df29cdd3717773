//! The agent's peak memory when a list is very large.

use serde_json::json;

use crate::footprint::memory;
use crate::support::api;
use crate::support::cloud::Cloud;
use crate::support::scene::Scene;
use crate::{RUNS, at_most, show};

const MAX_MIB: f64 = 20.0;

pub fn lists() {
    let scene = Scene::new();
    let padding = "x".repeat(200_000);
    in_parallel(350, |nth| {
        let job = scene.pod(&format!("job-{nth}")).bare().annotated("example.com/padding", &padding);
        job.start().finish("Succeeded");
    });
    at_most(
        "peak memory",
        show("a list of 70 MB, peak MiB", (0..RUNS).map(|_| peak_of_a_drain(&scene))),
        MAX_MIB,
    );
    api::delete(&format!("/api/v1/namespaces/{}/pods", scene.name), 0);

    // In another namespace, or the disruption controller would hold each against every pod as it comes.
    let (scene, elsewhere) = (Scene::new(), Scene::new());
    let budgets = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", elsewhere.name);
    in_parallel(20_000, |nth| {
        let name = format!("checkout-service-{nth}");
        let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/instance": "production"});
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": labels}});
        api::create(&budgets, &json!({"metadata": {"name": name}, "spec": spec}));
    });
    at_most(
        "peak memory",
        show("20,000 budgets, peak MiB", (0..RUNS).map(|_| peak_of_a_drain(&scene))),
        MAX_MIB,
    );
}

pub fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    const THREADS: usize = 8;
    std::thread::scope(|threads| {
        for first in 0..THREADS {
            let work = &work;
            threads.spawn(move || (first..count).step_by(THREADS).for_each(work));
        }
    });
}

/// The pods take long enough to stop for the list of budgets to have been read by then.
fn peak_of_a_drain(scene: &Scene) -> f64 {
    scene.pods("web", 20, |pod| pod.needs(6));
    let cloud = Cloud::start("gce");
    let agent = scene.agent(&cloud, "--log-level debug");
    cloud.preempt(30.0);
    assert_eq!(agent.result()["outcome"], "drained");
    agent.wait_for_log("budgets listed");
    let peak = memory(&agent, "VmHWM");
    cloud.withdraw();
    agent.wait_for_log("node restored");
    peak
}
