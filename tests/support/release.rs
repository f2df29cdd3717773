//! The chart, installed until it is dropped.

use super::cloud::Cloud;
use super::pod::Pod;
use super::scene::Scene;
use super::vm::packaged;
use super::{api, tool, try_tool, wait_for, wait_until};

pub fn helm(words: &str) -> Result<String, String> {
    try_tool("helm", &words.split_whitespace().collect::<Vec<_>>())
}

pub struct Release<'a> {
    scene: &'a Scene,
    values: String,
}

impl<'a> Release<'a> {
    pub fn install(scene: &'a Scene, cloud: &Cloud, values: &str) -> Self {
        tool("ctr", &["-n", "k8s.io", "images", "import", &packaged("-image.tar")]);
        // The binary under test is a debug build, several times the size of the one that the limit is for.
        let values = format!(
            "--set provider={},metadataUrl={},resources.limits.memory=256Mi {values}",
            cloud.provider,
            cloud.server.url()
        );
        let release = Self { scene, values };
        release.upgrade("");
        release
    }

    pub fn upgrade(&self, values: &str) {
        helm(&format!(
            "upgrade --install last-call {} -n kube-system {} {values}",
            packaged(".tgz"),
            self.values
        ))
        .unwrap();
    }

    /// The agent's pod, once it is ready and `earlier` is gone. A DaemonSet replaces a pod that has stopped and is still there.
    pub fn agent(&self, earlier: Option<&Pod>) -> Pod {
        wait_until("the earlier agent to go", || earlier.is_none_or(Pod::is_gone));
        wait_for("a ready agent", || {
            let mut agents = self
                .scene
                .pods_here()
                .into_iter()
                .filter(|pod| pod["metadata"]["labels"]["app.kubernetes.io/name"] == "last-call");
            agents.find(|pod| api::condition(pod, "Ready")["status"] == "True").map(|pod| Pod::of(&pod))
        })
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let said = try_tool(
                "sh",
                &[
                    "-c",
                    "kubectl -n kube-system logs ds/last-call; kubectl -n kube-system describe pods -l app.kubernetes.io/name=last-call",
                ],
            );
            eprintln!("{}", said.unwrap_or_else(|said| said));
        }
        helm("uninstall last-call -n kube-system").ok();
    }
}
