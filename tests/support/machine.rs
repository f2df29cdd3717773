//! A second real node, whose plug can be pulled.

use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};

use super::pod::Pod;
use super::scene::Scene;
use super::{api, repository, wait_until};

pub struct Machine {
    pub name: String,
    process: Child,
}

/// Tells a node's ports and its pods' subnet from every other's.
pub fn next_number() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed).to_string()
}

/// Takes a real node's pods and its Node out of the cluster.
pub fn forget_node(name: &str) {
    api::delete(&format!("/api/v1/nodes/{name}"), 0);
    for pod in api::list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={name}")) {
        api::delete(&Pod::of(&pod).path(), 0);
    }
}

impl Machine {
    /// The scene must be a real one, as another's DaemonSet would land on this node too.
    pub fn boot(scene: &Scene) -> Self {
        assert!(scene.is_real());
        let number = next_number();
        let name = format!("{}-machine-{number}", scene.name);
        let process =
            Command::new(repository("scripts/testbed/node")).args([&name, &number]).spawn().unwrap();
        wait_until("the second node", || {
            api::find(&format!("/api/v1/nodes/{name}")).is_some_and(|node| {
                api::condition(&node, "Ready")["status"] == "True" && node["spec"]["taints"].is_null()
            })
        });
        Self { name, process }
    }

    /// The words that run `ctr` against its containerd.
    pub fn ctr(&self) -> String {
        format!("ctr --address /proc/{}/root/run/containerd/containerd.sock", self.process.id())
    }

    /// Kills its kubelet and its containers.
    pub fn pull_the_plug(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.pull_the_plug();
        forget_node(&self.name);
    }
}
