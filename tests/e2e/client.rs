//! The API client: replies that are large, slow or odd, and credentials.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::prelude::*;

fn is_list(request: &Request) -> bool {
    request.path() == "/api/v1/pods" && !is_watch(request)
}

#[test]
fn a_list_that_takes_longer_than_any_timeout_is_asked_for_once() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let proxy = scene.proxy();
    let agent = scene.agent(&cloud, "");
    proxy.only(is_list, Fault::Trickle(14.0));

    cloud.preempt(120.0);

    assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
    assert_eq!(scene.calls().of("list", "pods").len(), 1);
}

#[test]
fn a_date_in_the_year_9999_hides_neither_a_pod_nor_the_node() {
    let scene = Scene::new();
    let pods = scene.pods("web", 2, |pod| pod);
    let lease =
        json!({"type": "example.com/lease", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    for path in [pods[0].path(), scene.node_path()] {
        api::patch(&format!("{path}/status"), &json!({"status": {"conditions": [lease]}}));
    }

    scene.command("drain --deadline 60s").run().with_status(0);

    assert!(pods.iter().all(Pod::is_gone) && scene.is_cordoned());
}

#[test]
fn an_object_that_cannot_be_read_is_reported_and_hides_no_other() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let [web, odd] = ["web", "odd"].map(|name| scene.pod(name).start());
    let mut list = api::get(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", scene.node));
    list["items"][0]["spec"]["priority"] = json!("high");
    list["items"].as_array_mut().unwrap().insert(0, json!({"metadata": 7}));
    let proxy = scene.proxy();
    proxy.only(is_list, Fault::Stale(list.to_string().leak()));
    let agent = scene.agent(&cloud, "");

    cloud.preempt(30.0);

    let result = agent.result();
    assert!(web.is_gone() && odd.is_gone() && result["outcome"] == "incomplete");
    assert_has(&text(&result["error"]), &["could not be read"]);
    assert_has(&agent.log(), &[&format!("{} cannot be read, so only its metadata is used", odd.id())]);
}

#[test]
fn with_more_budgets_than_are_kept_every_pod_is_evicted() {
    let mut scene = Scene::new();
    let web = scene.pod("web").needs(3).start();
    let budgets = vec![json!({"metadata": {"namespace": "a", "name": "b"}}); 25_001];
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": budgets}).to_string().leak();
    let proxy = scene.proxy();
    proxy.only(|request| request.path().ends_with("/poddisruptionbudgets"), Fault::Stale(list));
    let slow = scene.pod("slow").never_stops().start();
    let drain = scene.command("drain --deadline 2m").start();

    drain.wait_for_log("over 25000 items");

    wait_until("the removals", || web.is_deleted() && slow.is_deleted());
    assert!(scene.calls().removal(&web).is_eviction());
}

#[test]
fn a_watch_that_breaks_resumes_without_a_list() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").never_stops().start();
    let proxy = scene.proxy();
    let agent = scene.agent(&cloud, "--window preemption=2m");
    cloud.preempt(120.0);
    agent.wait_for_log(" with grace ");
    wait_until("the watch", || !scene.calls().of("watch", "pods").is_empty());

    proxy.server.close();
    api::delete(&web.path(), 0);
    agent.wait_for_log("watch pods failed");
    proxy.heal();

    assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
    assert_eq!(scene.calls().of("list", "pods").len(), 1);
}

#[test]
fn a_credential_plugin_runs_once_for_a_burst_although_its_token_is_about_to_expire() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.pods("web", 10, |pod| pod);
    let status = json!({"token": scene.token, "expirationTimestamp": timestamp(now().ceil() + 50.0)});
    let answer =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    let runs = scene.write("runs", "");
    let plugin = scene.write("plugin", format!("echo >>{runs}; echo '{answer}'"));
    let user = format!(
        "exec: {{apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: sh, args: [{plugin}]}}"
    );
    let agent = scene.agent(
        &cloud,
        &format!("--kubeconfig {}", scene.write("plugin.kubeconfig", scene.kubeconfig_for(&user))),
    );
    scene.write("runs", "");

    cloud.preempt(30.0);

    assert_eq!(agent.result()["outcome"], "drained");
    assert!(std::fs::read_to_string(runs).unwrap().len() <= 1);
}

#[test]
fn a_credential_that_cannot_be_loaded_again_is_logged_and_the_old_one_is_used() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").start();
    let (proxy, first) = (scene.proxy(), AtomicBool::new(true));
    let agent = scene.agent(&cloud, "");
    scene.write("kubeconfig", "kind: [");
    // A credential that has only just been loaded is not loaded again.
    sleep(1.0);
    proxy.only(move |request| is_delete(request) && first.swap(false, SeqCst), Fault::Status(401));

    cloud.preempt(30.0);

    assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
    assert_has(&agent.log(), &["loaded earlier stays in use", "cannot be read"]);
}

#[test]
fn the_debug_level_shows_each_request_and_retry_and_no_token() {
    let mut scene = Scene::new();
    let web = scene.pod("web").start();
    let (proxy, first) = (scene.proxy(), AtomicBool::new(true));
    proxy.only(move |request| is_list(request) && first.swap(false, SeqCst), Fault::Status(503));

    let log = scene.command("drain --deadline 60s --log-level debug").run().with_status(0).stderr;

    assert_has(&log, &["DEBUG", "retrying", "injected (503)", "operation=\"delete pod\"", &web.path()]);
    assert!(!log.contains(&scene.token));
}

#[test]
fn a_notice_cordons_without_reading_the_node_and_writes_ask_for_metadata_only() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.pod("web").start();
    let proxy = scene.proxy();
    let agent = scene.agent(&cloud, "");
    let requests = proxy.record(|_| Fault::None);

    cloud.preempt(30.0);

    assert_eq!(agent.result()["outcome"], "drained");
    let requests = requests.lock().unwrap();
    assert_eq!(requests.iter().find(|request| request.path() == scene.node_path()).unwrap().method, "PATCH");
    let writes: Vec<_> = requests.iter().filter(|request| is_mark(request) || is_delete(request)).collect();
    assert!(writes.len() >= 2);
    for write in writes {
        assert_has(write.header("accept").unwrap(), &["as=PartialObjectMetadata"]);
    }
}
