//! GKE's Spot nodes, where a preemption begins with the kubelet's own graceful shutdown.

use crate::audit::findings;
use crate::check::answer;
use crate::prelude::*;
use crate::support::vm::Vm;

fn make_spot(scene: &Scene) {
    scene.edit_node(&json!({"metadata": {"labels": {"cloud.google.com/gke-spot": "true"}}}));
}

fn kubelet_config(seconds: u32, critical: u32) -> String {
    format!("shutdownGracePeriod: {seconds}s\nshutdownGracePeriodCriticalPods: {critical}s\n")
}

/// With a real kubelet, to show that what a pod is told is when it is killed.
#[test]
fn a_pod_is_told_and_given_the_time_that_the_kubelet_leaves_it() {
    let (mut scene, cloud) = (Scene::real(), Cloud::start("gce"));
    let vm = Vm::boot_node(&mut scene, &kubelet_config(30, 15));
    make_spot(&scene);
    let [fits, slow] = [("fits", 11), ("slow", 20)].map(|(name, needs)| scene.pod(name).needs(needs).start());
    let told = scene.pod("told").reading_its_deadline().needs(20).start();
    vm.install(&scene, &format!("LAST_CALL_PROVIDER=gce\nLAST_CALL_METADATA_URL={}", cloud.server.url()));
    wait_until("both locks", || vm.holds_lock() && vm.has_lock_of("kubelet"));

    let began = cloud.preempt(0.0);
    vm.sh("systemctl poweroff");

    let deadline =
        wait_for("the deadline", || Some(told.annotation("last-call/deadline")).filter(Value::is_string));
    assert_within("its time", seconds(&deadline) - began, 14.0..17.0);
    vm.wait_until_off();
    assert_eq!(scene.calls().removal(&slow).grace(), 15.0);
    assert!(fits.noted(&scene, "finished").is_some() && slow.noted(&scene, "finished").is_none());
}

#[test]
fn the_pools_own_settings_beat_the_default_and_off_gives_the_usual_drain() {
    for (config, window, grace) in
        [(kubelet_config(120, 20), 120.0, 100.0..100.1), (kubelet_config(0, 0), 30.0, 24.0..28.0)]
    {
        let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
        make_spot(&scene);
        cloud.set(GKE_KUBELET_CONFIG, 200, config);
        let web = scene.pod("web").grace(200).start();
        let agent = scene.agent(&cloud, "");

        let deadline = cloud.preempt(window);

        assert_within("the deadline", seconds(&agent.result()["deadline"]) - deadline, -1.0..4.0);
        assert_within("the grace", scene.calls().removal(&web).grace(), grace);
    }
}

#[test]
fn audit_check_and_a_game_day_go_by_the_kubelets_time() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.bind("cluster-admin");
    make_spot(&scene);
    App::deploy(&scene, scene.pod("single").grace(15), json!({}), 0).exposed(&json!({}));
    App::deploy(&scene, scene.pod("pair").grace(15), json!({"replicas": 2}), 0).exposed(&json!({}));
    scene.budget("pair", "pair", 1);
    let slow = scene.pod("slow").grace(20).start();
    let audit = || findings(&scene.command(&format!("audit {} -o json", scene.node)).run().json());
    let hurt = ["Deployment/pair: outage budget-overridden", "Deployment/single: outage"];

    let without_an_agent = audit();
    assert!(
        without_an_agent[..2] == hurt && without_an_agent[2].ends_with("slow: grace-cut"),
        "{without_an_agent:?}"
    );
    let report = scene.command(&format!("check {}", cloud.flags())).run().stdout;
    assert_has(&answer(&report, "grace in a window"), &["warn", "slow gets 15s of 20s"]);

    cloud.set(GKE_KUBELET_CONFIG, 200, kubelet_config(120, 102));
    let _agent = scene.agent(&cloud, "");
    let profile = || text(&api::condition(&scene.read_node(), "TerminationHandlerReady")["message"]);
    wait_until("the agent to tell its kubelet's time", || profile().contains("102"));
    assert_eq!(audit(), without_an_agent);
    let result = scene.command(&format!("simulate {} --yes -o json", scene.node)).run().json();
    assert!(scene.calls().removal(&slow).grace() == 18.0 && entry(&result, &slow)["graceSeconds"] == 18);
}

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
