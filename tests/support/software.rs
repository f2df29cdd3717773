//! Debian's own programs as workloads. Their image is a skeleton, and its `/usr` is the machine's with the
//! packages of `need_software` on top.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use super::pod::Draft;
use super::scene::Scene;
use super::{repository, testbed, tool};

const PREPARE: &str = r"
    mkdir -p $0/usr $0/image/usr $0/image/etc $0/image/tmp; cd $0
    mount -t overlay overlay -o lowerdir=$TESTBED_TOOLS-software/usr:/usr usr
    for folder in bin sbin lib lib64; do ln -s usr/$folder image/$folder; done
    chmod 1777 image/tmp
    printf '%s\n' root:x:0:0::/tmp:/bin/sh nobody:x:65534:65534::/tmp:/bin/sh postgres:x:999:999::/tmp:/bin/sh >image/etc/passwd
    printf '%s\n' root:x:0: nogroup:x:65534: postgres:x:999: >image/etc/group";

const NGINX: &str = r"
    mkdir -p /var/lib/nginx
    echo 'pid /tmp/pid; events {} http { access_log off; server { listen 80; return 200 ok; } }' >/tmp/nginx.conf
    exec /usr/sbin/nginx -e stderr -c /tmp/nginx.conf -g 'daemon off;'";

/// Call it before a machine boots, so that the machine has the mount.
pub fn prepare() -> &'static PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = testbed().join("software");
        tool("sh", &["-ec", PREPARE, &folder.display().to_string()]);
        folder
    });
    &FOLDER
}

/// `ctr` is the command for the node's containerd. nginx's own image also stops it with SIGQUIT.
pub fn load_images(ctr: &str) {
    let (ctr, script, image) =
        (format!("CTR={ctr}"), repository("scripts/testbed/load-image"), prepare().join("image"));
    for (name, signal) in [("testbed.local/debian:1", "SIGTERM"), ("testbed.local/nginx:1", "SIGQUIT")] {
        tool("env", &[&ctr, &script, name, &image.display().to_string(), "[]", signal]);
    }
}

/// A pod that runs this shell script.
pub fn debian<'a>(scene: &'a Scene, name: &str, script: &str) -> Draft<'a> {
    let mut pod =
        scene.pod(name).volume(&json!({"name": "usr", "hostPath": {"path": prepare().join("usr")}}));
    let container = &mut pod.object["spec"]["containers"][0];
    (container["image"], container["command"]) =
        ("testbed.local/debian:1".into(), json!(["sh", "-ec", script]));
    container["volumeMounts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "usr", "mountPath": "/usr", "readOnly": true}));
    pod
}

pub fn nginx<'a>(scene: &'a Scene, name: &str, starts_in: u32) -> Draft<'a> {
    let mut pod = web_server(scene, name, starts_in, NGINX);
    pod.object["spec"]["containers"][0]["image"] = "testbed.local/nginx:1".into();
    pod
}

/// It answers on port 80, and sleeps 3 s in its `preStop` hook.
pub fn web_server<'a>(scene: &'a Scene, name: &str, starts_in: u32, script: &str) -> Draft<'a> {
    let mut pod = debian(scene, name, &format!("sleep {starts_in}\n{script}"));
    let container = &mut pod.object["spec"]["containers"][0];
    container["readinessProbe"] = json!({"httpGet": {"port": 80}, "periodSeconds": 1});
    container["lifecycle"] = json!({"preStop": {"exec": {"command": ["sleep", "3"]}}});
    pod
}
