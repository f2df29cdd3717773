//! GKE's Spot nodes, where a preemption begins with the kubelet's own graceful shutdown.

use crate::prelude::*;

#[test]
fn the_shutdown_that_a_preemption_brings_does_not_cut_its_window() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    cloud.set(GCE_PREEMPTIBLE, 200, "TRUE");
    let web = scene.pod("web").grace(100).never_stops().start();
    let agent = scene.agent(&cloud, "--window preemption=150s");
    let deadline = cloud.preempt(150.0);
    wait_until("the delete", || web.is_deleted());

    agent.signal("PWR");

    wait_until("the shutdown", || scene.record()["notices"][1]["kind"] == "shutdown");
    assert_within("the deadline", seconds(&scene.record()["drain"]["deadline"]) - deadline, -1.0..4.0);
}
