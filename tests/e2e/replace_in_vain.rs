//! No pod waits for a replacement that cannot come while it runs.

use crate::prelude::*;

fn fill_quota(scene: &Scene, pods: usize) {
    let quotas = format!("/api/v1/namespaces/{}/resourcequotas", scene.name);
    api::create(&quotas, &json!({"metadata": {"name": "team"}, "spec": {"hard": {"pods": pods}}}));
    wait_until("the quota's status", || {
        api::get(&format!("{quotas}/team"))["status"]["used"]["pods"] == *pods.to_string()
    });
}

#[test]
fn under_a_full_quota_the_pod_is_given_back_which_opens_its_budget() {
    let scene = Scene::new();
    let web = App::serving(&scene, 1);
    scene.add_budget("web", "web", json!({"maxUnavailable": 1}));
    fill_quota(&scene, 1);

    let result = scene.command("drain --deadline 4m -o json").run().with_status(0).json();

    let told = entry(&result, &web.pods[0]);
    assert!(told["method"] == "evict" && text(&told["notReplaced"]).contains("exceeded quota"), "{told}");
    web.unscheduled();
}

#[test]
fn under_a_full_quota_one_pod_makes_room_and_the_last_waits_for_its_replacement() {
    let scene = Scene::new();
    let web = App::serving(&scene, 2);
    fill_quota(&scene, 2);
    let drain = scene.command("drain --deadline 4m").start();

    let replacement = web.place(&web.elsewhere);
    sleep(6.0);
    assert_eq!(web.deleted(), 1);
    kubelet::run(&replacement);
    wait_until("the last pod to go", || {
        // A quota that is being recounted can let one pod too many through, which is then worth waiting for.
        if web.all().iter().any(|pod| pod["spec"]["nodeName"].is_null()) {
            web.start_one_elsewhere();
        }
        web.deleted() == 2
    });

    drain.end().with_status(0);
}

#[test]
fn a_quota_that_a_stuck_rollout_has_filled_keeps_no_pod_waiting() {
    let scene = Scene::new();
    let web = App::serving(&scene, 1);
    api::patch(&web.path(), &json!({"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}));
    web.fail_one_elsewhere();
    fill_quota(&scene, 2);

    let result = scene.command("drain --deadline 4m -o json").run().with_status(0).json();

    assert_has(&text(&entry(&result, &web.pods[0])["notReplaced"]), &["exceeded quota"]);
}

#[test]
fn a_pod_waits_for_room_elsewhere_unless_it_may_be_in_the_way_itself() {
    let scene = Scene::new();
    let apart = |name, key| {
        let term = json!({"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": key});
        let rule = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        App::deploy(&scene, scene.pod(name).set(&["spec", "affinity"], rule), json!({}), 0)
            .exposed(&json!({}))
    };
    let (by_host, by_zone) =
        (apart("by-host", "kubernetes.io/hostname"), apart("by-zone", "topology.kubernetes.io/zone"));
    let drain = scene.command("drain --deadline 4m -o json").start();

    by_host.find_no_room();
    by_zone.find_no_room();
    wait_until("the pod that closes its zone to go", || by_zone.deleted() == 1);
    sleep(1.0);
    assert_eq!(by_host.deleted(), 0);
    by_host.start_one_elsewhere();

    let result = drain.end().with_status(0).json();
    assert_has(&text(&entry(&result, &by_zone.pods[0])["notReplaced"]), &["anti-affinity"]);
    assert_eq!(entry(&result, &by_host.pods[0])["method"], "replace");
}

#[test]
fn a_shutdown_does_not_wait_for_room_elsewhere() {
    let scene = Scene::new();
    let web = App::serving(&scene, 1);
    let agent = scene.command("run --provider none --window shutdown=10m -o json").start().armed();

    agent.signal("PWR");
    web.find_no_room();

    assert_has(&text(&entry(&agent.result(), &web.pods[0])["notReplaced"]), &["no other node has room"]);
}

#[test]
fn a_pod_whose_replacements_ignore_the_cordon_does_not_wait_for_them() {
    let scene = Scene::new();
    scene.pod("web").annotated("last-call/removal", "replace").deploy("Deployment", json!({}));
    let web = scene.deployed("web", 1).remove(0);

    let result = scene.command("drain --deadline 4m -o json").run().with_status(0).json();

    // Its first replacement is drained too. If that is Ready in time, it may be the one that goes last and gives the reason.
    let reasons: String =
        result["pods"].as_array().unwrap().iter().map(|pod| text(&pod["notReplaced"])).collect();
    assert_has(&reasons, &["put on this node again"]);
    assert!(web.is_gone());
}

#[test]
fn a_pod_whose_deployment_is_deleted_goes_at_once() {
    let scene = Scene::new();
    let web = App::asking(&scene);
    let drain = scene.command("drain").start();
    web.wait_until_detached(1);

    api::delete(&web.path(), 0);

    drain.end().with_status(0);
    assert!(web.pods[0].is_gone());
}

#[test]
fn no_pod_is_detached_once_the_kubelet_is_stopping_them() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = App::serving(&scene, 1);
    let stopping = json!({"type": "Ready", "status": "False", "message": "node is shutting down"});
    api::patch(&format!("{}/status", scene.node_path()), &json!({"status": {"conditions": [stopping]}}));
    let agent = scene.agent(&cloud, "");

    cloud.preempt(30.0);

    assert_eq!(entry(&agent.result(), &web.pods[0])["method"], "delete");
    let calls = scene.calls();
    assert!(calls.of("list", "services").iter().all(|list| list.at > calls.removal(&web.pods[0]).at));
}
