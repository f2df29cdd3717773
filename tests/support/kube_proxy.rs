//! The real kube-proxy, and a client that knows only a Service's address.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::json;

use super::process::{Launch, Process};
use super::traffic::{INTERVAL, Tally};
use super::{api, now, sleep, testbed, tool, wait_until};

/// It sets no sysctl of the machine's. All nodes share one network, so one does for all.
const SCRIPT: &str = "mount --bind -o ro /proc/sys /proc/sys; mount -o remount,bind,ro /sys
    exec kube-proxy --kubeconfig $0 --hostname-override node-1 --proxy-mode iptables --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 \
    --iptables-localhost-nodeports=false $1";

/// Runs until it is dropped.
pub struct KubeProxy(Option<Process>);

fn command(flag: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", SCRIPT]).arg(testbed().join("control-plane.kubeconfig")).arg(flag);
    command
}

impl KubeProxy {
    pub fn start() -> Self {
        // Its cluster IP is the API server's own address.
        let labels = json!({"service.kubernetes.io/service-proxy-name": "none"});
        api::patch(
            "/api/v1/namespaces/default/services/kubernetes",
            &json!({"metadata": {"labels": labels}}),
        );
        tool("ip", &["route", "replace", "203.0.113.0/24", "dev", "node0"]);
        Self(Some(command("").start()))
    }

    /// For a Service's `externalIPs`. The cluster IPs are on loopback, from which no packet is routed.
    pub fn next_address() -> String {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        format!("203.0.113.{}", NEXT.fetch_add(1, Relaxed).max(1))
    }
}

impl Drop for KubeProxy {
    fn drop(&mut self) {
        self.0 = None;
        command("--cleanup").output().ok();
    }
}

/// Sends ten requests a second, each on a new connection and with no retry.
pub struct Client {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<Tally>>,
}

impl Client {
    /// Returns once the Service answers.
    pub fn start(address: &str) -> Self {
        let http = reqwest::blocking::Client::builder().no_proxy().pool_max_idle_per_host(0);
        let (http, url) =
            (http.timeout(Duration::from_secs(2)).build().unwrap(), format!("http://{address}/"));
        let succeeds = move || http.get(&url).send().is_ok_and(|reply| reply.status().is_success());
        wait_until("the Service to answer", &succeeds);
        let is_over = Arc::<AtomicBool>::default();
        let seen = is_over.clone();
        let send = move || {
            let (mut requests, mut due) = (Vec::new(), now());
            while !seen.load(Relaxed) {
                requests.push(std::thread::spawn(succeeds.clone()));
                due += INTERVAL;
                sleep(due - now());
            }
            let replies: Vec<_> = requests.into_iter().map(|request| request.join().unwrap()).collect();
            Tally { sent: replies.len(), failed: replies.iter().filter(|succeeded| !**succeeded).count() }
        };
        Self { is_over, thread: Some(std::thread::spawn(send)) }
    }

    /// Sends no more. [`Self::stop`] waits for the last replies.
    pub fn pause(&self) {
        self.is_over.store(true, Relaxed);
    }

    pub fn stop(mut self) -> Tally {
        self.pause();
        self.thread.take().unwrap().join().unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.pause();
    }
}
