//! Volumes. The tests play the kubelet's part in `status.volumesInUse`.

use crate::prelude::*;

const DB_VOLUME: &str = "kubernetes.io/csi/disk.example.com^db";

pub fn set_in_use(scene: &Scene, volumes: &[&str]) {
    api::patch(&format!("{}/status", scene.node_path()), &json!({"status": {"volumesInUse": volumes}}));
}

fn plugin(scene: &Scene) -> Pod {
    let folder =
        json!({"name": "plugins", "hostPath": {"path": "/var/lib/kubelet/plugins/disk.example.com"}});
    scene.pod("plugin").owned_by("DaemonSet").volume(&folder).start()
}

#[test]
fn the_plugin_stays_until_the_volume_is_released() {
    let scene = Scene::new();
    scene.pod("db-0").owned_by("StatefulSet").claim("db").start();
    let plugin = plugin(&scene);
    set_in_use(&scene, &[DB_VOLUME]);
    let mut drain = scene.command("drain --deadline 60s -o json").start();

    drain.wait_for_log(&format!("waiting for volumes: {DB_VOLUME}"));
    sleep(2.0);
    assert!(drain.is_running() && plugin.is_untouched());
    set_in_use(&scene, &[]);

    let result = drain.end().with_status(0).json();
    assert_eq!(
        (&result["volumesReleased"], &entry(&result, &plugin)["tier"]),
        (&json!(true), &json!("node"))
    );
}

#[test]
fn a_volume_that_stays_is_reported_and_the_node_is_never_out_of_service() {
    let scene = Scene::new();
    scene.pod("db-0").owned_by("StatefulSet").claim("db").start();
    let plugin = plugin(&scene);
    set_in_use(&scene, &[DB_VOLUME]);

    let result = scene.command("drain --deadline 12s -o json").run().with_status(0).json();

    assert_eq!(result["volumesReleased"], false);
    assert_within(
        "the plugin's lead on the deadline",
        seconds(&result["deadline"]) - scene.calls().mark(&plugin).at,
        2.0..3.4,
    );
    assert!(scene.is_cordoned() && !scene.read_node()["spec"].to_string().contains("out-of-service"));
}

#[test]
fn the_volume_of_a_pod_that_stays_is_not_waited_for() {
    let csi = json!({"csi": {"driver": "disk.example.com", "volumeHandle": "kept"}});
    let in_tree =
        json!({"iscsi": {"targetPortal": "192.0.2.9:3260", "iqn": "iqn.2001-04.com.example:kept", "lun": 0}});
    for (mut volume, in_use) in
        [(csi, "kubernetes.io/csi/disk.example.com^kept"), (in_tree, "kubernetes.io/iscsi/kept")]
    {
        let (scene, size, modes) = (Scene::new(), json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
        (volume["capacity"], volume["accessModes"]) = (size.clone(), modes.clone());
        api::create("/api/v1/persistentvolumes", &json!({"metadata": {"name": scene.name}, "spec": volume}));
        let claim = json!({"volumeName": scene.name, "accessModes": modes, "resources": {"requests": size}});
        let claims = format!("/api/v1/namespaces/{}/persistentvolumeclaims", scene.name);
        api::create(&claims, &json!({"metadata": {"name": "kept"}, "spec": claim}));
        scene.pod("kept").claim("kept").start();
        set_in_use(&scene, &[DB_VOLUME, in_use]);
        let drain = scene.command("drain --deadline 10m --exclude-selector app=kept -o json").start();

        drain.wait_for_log("waiting for volumes");
        set_in_use(&scene, &[in_use]);

        assert_eq!(drain.end().with_status(0).json()["volumesReleased"], true);
    }
}

#[test]
fn a_credential_that_cannot_watch_the_node_does_not_wait() {
    let scene = Scene::new();
    set_in_use(&scene, &[DB_VOLUME]);
    scene.deny(&[("list", "nodes")]);

    let ended = scene.command("drain --deadline 10m -o json").run().with_status(0);

    assert!(ended.json()["volumesReleased"].is_null() && ended.stderr.contains("not waiting for volumes"));
}

#[test]
fn the_system_tier_waits_for_the_regular_pods_volumes() {
    let scene = Scene::new();
    scene.pod("db-0").owned_by("StatefulSet").claim("db").start();
    let storage = scene.pod("storage").owned_by("DaemonSet").start();
    set_in_use(&scene, &[DB_VOLUME]);
    let drain = scene.command("drain --deadline 2m").start();

    drain.wait_for_log("waiting for volumes");
    sleep(1.0);
    assert!(storage.is_untouched());
    set_in_use(&scene, &[]);

    drain.end().with_status(0);
    assert!(storage.is_gone());
}

#[test]
fn the_inline_volume_of_a_pod_that_comes_later_and_stays_is_not_waited_for() {
    let scene = Scene::new();
    set_in_use(&scene, &["kubernetes.io/iscsi/kept"]);
    let drain = scene.command("drain --deadline 10m --exclude-selector app=kept -o json").start();
    drain.wait_for_log("waiting for volumes");

    let iscsi = json!({"targetPortal": "192.0.2.9:3260", "iqn": "iqn.2001-04.com.example:kept", "lun": 0});
    scene.pod("kept").volume(&json!({"name": "kept", "iscsi": iscsi})).start();

    assert_eq!(drain.end().with_status(0).json()["volumesReleased"], true);
}
