//! What cannot move does not stop an hour early.

use crate::prelude::*;

fn pinned(scene: &Scene) -> Pod {
    scene.pod("monitor").set(&["spec", "nodeSelector", "kubernetes.io/hostname"], &*scene.node).start()
}

#[test]
fn a_pod_that_can_run_only_here_serves_on_until_the_deadline_is_near() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [scene.node]});
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}});
    let volume =
        json!({"local": {"path": "/disk"}, "nodeAffinity": affinity, "capacity": size, "accessModes": modes});
    api::create("/api/v1/persistentvolumes", &json!({"metadata": {"name": scene.name}, "spec": volume}));
    let claim = json!({"volumeName": scene.name, "accessModes": modes, "resources": {"requests": size}});
    let claims = format!("/api/v1/namespaces/{}/persistentvolumeclaims", scene.name);
    api::create(&claims, &json!({"metadata": {"name": "local"}, "spec": claim}));
    let staying =
        [pinned(&scene), scene.pod("store").claim("local").start(), scene.pod("dns").system().start()];
    let moving = [scene.pod("web").start(), scene.pod("db").claim("remote").start()];
    let agent = scene.agent(&cloud, "");

    cloud.schedule(&[azure_event("reboot", "Reboot", Some(now() + 900.0))]);
    wait_until("the pods that can move to go", || moving.iter().all(Pod::is_gone));
    sleep(1.0);
    assert!(staying.iter().all(Pod::is_untouched));
    cloud.schedule(&[azure_event("reboot", "Reboot", Some(now() + 370.0))]);

    let result = agent.result();
    for pod in &staying[..2] {
        let lead = seconds(&result["deadline"]) - scene.calls().removal(pod).at;
        assert_within("its lead on the deadline", lead, 330.0..364.0);
    }
}

#[test]
fn it_goes_at_once_if_the_machine_waits_for_the_drain() {
    let scene = Scene::new();
    let pod = pinned(&scene);
    let agent = scene.command("run --provider none --window shutdown=1h -o json").start().armed();

    agent.signal("PWR");

    assert_eq!(entry(&agent.result(), &pod)["outcome"], "gone");
}
