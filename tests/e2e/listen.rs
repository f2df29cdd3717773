//! `--listen`: probes and metrics, and clients that misbehave.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::prelude::*;
use crate::support::http::free_port;

pub struct Endpoint(pub u16);

impl Endpoint {
    pub fn new() -> Self {
        Self(free_port())
    }

    pub fn flag(&self) -> String {
        format!("--listen 127.0.0.1:{}", self.0)
    }

    fn connect(&self) -> TcpStream {
        wait_for("the listener", || TcpStream::connect(("127.0.0.1", self.0)).ok())
    }

    fn ask(&self, method: &str, path: &str) -> (u16, String) {
        let (mut stream, mut reply) = (self.connect(), String::new());
        stream.write_all(format!("{method} {path} HTTP/1.1\r\nhost: agent\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply.split(' ').nth(1).unwrap().parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.ask("GET", path)
    }
}

#[test]
fn metrics_tell_of_the_drain_and_pass_promtool() {
    let (mut scene, cloud, endpoint) = (Scene::new(), Cloud::start("aws"), Endpoint::new());
    scene.pods("web", 2, |pod| pod.needs(1));
    scene.pod("db").grace(600).start();
    scene.budget("db", "db", 1);
    let (proxy, failed) = (scene.proxy(), std::sync::atomic::AtomicBool::new(false));
    proxy.only(
        move |request| is_delete(request) && !failed.swap(true, std::sync::atomic::Ordering::SeqCst),
        Fault::Status(500),
    );
    let agent = scene.agent(&cloud, &endpoint.flag());
    wait_until("readiness", || endpoint.get("/readyz") == (200, "ok\n".into()));

    cloud.preempt(120.0);

    agent.result();
    let (_, metrics) = endpoint.get("/metrics");
    let samples = [
        "last_call_armed 1",
        "last_call_source_up{source=\"aws/spot\"} 1",
        "last_call_notices_total{kind=\"preemption\",source=\"aws/spot\"} 1",
        "last_call_pods_total{tier=\"regular\",method=\"delete\",outcome=\"gone\"} 3",
        "last_call_drains_total{outcome=\"drained\"} 1",
        "last_call_drains_total{outcome=\"incomplete\"} 0",
        "last_call_budget_overrides_total 1",
        "last_call_api_errors_total{operation=\"delete pod\",code=\"500\"} 1",
        "last_call_draining 0",
    ];
    assert_has(&metrics, &samples);
    let value =
        |name| metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok()).unwrap();
    let (to_last_delete, duration) =
        (value("last_call_notice_to_last_delete_seconds"), value("last_call_drain_duration_seconds"));
    assert!(
        0.0 < to_last_delete && to_last_delete < duration && duration >= 1.0 && !metrics.contains("web"),
        "{metrics}"
    );
    Command::new("sh")
        .args(["-c", "promtool check metrics <$0", &scene.write("metrics", &metrics)])
        .run()
        .with_status(0);
    let manual = std::fs::read_to_string(repository("docs/operating.md")).unwrap();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(name), "docs/operating.md lacks {name}");
    }
    assert_eq!((endpoint.ask("POST", "/metrics").0, endpoint.get("/drainNode").0), (405, 404));
}

#[test]
fn readiness_says_why_not_and_recovers() {
    let (mut scene, cloud, endpoint) = (Scene::new(), Cloud::start("gce"), Endpoint::new());
    scene.deny(&[("delete", "pods")]);
    let proxy = scene.proxy();
    proxy.server.close();
    let _agent = scene.agent_command(&cloud, &endpoint.flag()).start();
    let says =
        |text: &str| wait_until(text, || matches!(endpoint.get("/readyz"), (503, why) if why.contains(text)));

    says("Connection refused");
    assert_eq!(endpoint.get("/healthz").0, 200);
    proxy.heal();
    says("may not delete pods");
    scene.deny(&[]);

    wait_until("readiness", || endpoint.get("/readyz").0 == 200);
}

#[test]
fn a_port_that_is_taken_costs_the_metrics_until_it_is_free_and_never_the_drain() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let (endpoint, web) = (Endpoint::new(), scene.pod("web").start());
    let squatter = std::net::TcpListener::bind(endpoint.flag().rsplit([' ', '=']).next().unwrap()).unwrap();
    let agent = scene.agent(&cloud, &endpoint.flag());
    assert_has(&agent.log(), &["cannot listen", "--listen"]);

    cloud.preempt(30.0);

    assert!(agent.result()["outcome"] == "drained" && web.is_gone());
    drop(squatter);
    wait_until("the metrics", || endpoint.get("/metrics").1.contains("drains_total{outcome=\"drained\"} 1"));
}

#[test]
fn slow_and_oversized_requests_are_bounded_and_stop_neither_probes_nor_the_drain() {
    let (scene, cloud, endpoint) = (Scene::new(), Cloud::start("gce"), Endpoint::new());
    let web = scene.pod("web").start();
    let agent = scene.agent(&cloud, &endpoint.flag());
    let before = agent.descriptors();

    let slow: Vec<_> = (0..120)
        .map(|_| endpoint.connect())
        .inspect(|mut stream| drop(stream.write_all(b"GET /hea")))
        .collect();
    let mut oversized = endpoint.connect();
    oversized.write_all(b"GET /metrics HTTP/1.1\r\nx: ").unwrap();
    let megabytes = (0..256).take_while(|_| oversized.write_all(&vec![b'a'; 1 << 20]).is_ok()).count();

    assert!(megabytes < 32, "it took {megabytes} MiB, far more than the kernel buffers");
    assert!(agent.descriptors() <= before + 32 + 4, "{} descriptors, from {before}", agent.descriptors());
    assert_eq!(endpoint.get("/healthz").0, 200);
    cloud.preempt(30.0);
    assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
    drop(slow);
}
