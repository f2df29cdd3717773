//! What comes of real containers on the real kubelet.

use crate::prelude::*;
use crate::support::outage::{Handler, Outage};
use crate::support::survival::Survival;

#[test]
fn every_workload_survives_a_thirty_second_notice() {
    let (scene, cloud) = (Scene::real(), Cloud::start("gce"));
    let workloads = Survival::deploy(&scene, 6);
    let agent = scene.agent(&cloud, "");

    cloud.preempt(30.0);

    assert_eq!(agent.result()["outcome"], "drained");
    assert_eq!(workloads.misses(&scene), [""; 0]);
}

#[test]
fn a_machine_is_taken_away_and_no_client_notices() {
    let harm = Outage::prepare().play(Some(Handler::LastCall), 120.0, true, 2.0);

    assert!(harm.requests.values().all(|tally| tally.sent > 100), "{harm:?}");
    assert_eq!([harm.failed_requests(), harm.pods_killed, harm.work_lost], [0; 3], "{harm:?}");
    assert!(harm.store_is_back.is_some());
    assert_eq!([&harm.outages, &harm.foreseen_outages], [&["store"].map(String::from).into(); 2]);
}

#[test]
fn job_is_not_charged_for_a_preemption() {
    let (scene, cloud) = (Scene::real(), Cloud::start("aws"));
    let job = Survival::deploy_job(&scene, "job", "exit 143");
    let careless = Survival::deploy_job(&scene, "careless", "exit 0");
    let agent = scene.agent(&cloud, "");

    cloud.preempt(120.0);

    agent.result();
    let calls = scene.calls();
    assert!(calls.mark(&job).ended <= calls.removal(&job).ended);
    assert!(Survival::job_is_not_charged(&scene, "job"));
    let reasons = |pod: &Pod| {
        api::events(&pod.namespace, &pod.name).iter().map(|event| text(&event["reason"])).collect::<Vec<_>>()
    };
    wait_until("the warning about the Job that exited 0", || {
        reasons(&careless).contains(&"JobCutShort".into())
    });
    assert!(!reasons(&job).contains(&"JobCutShort".into()));

    cloud.withdraw();
    assert_ne!(scene.deployed("job", 1)[0], job);
}

#[test]
fn endpoints_turn_terminating_before_sigterm_and_nothing_is_left() {
    let scene = Scene::real();
    let mut draft = scene.pod("web");
    draft.object["spec"]["containers"][0]["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["sleep", "5"]}}});
    let web = draft.start();
    let service =
        json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    api::create(&format!("/api/v1/namespaces/{}/services", scene.name), &service);
    let endpoint = || {
        let slices =
            api::list(&format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", scene.name));
        slices.first().map(|slice| slice["endpoints"][0]["conditions"].clone()).unwrap_or_default()
    };
    wait_until("the endpoint", || endpoint()["ready"] == true);

    let drain = scene.command("drain --deadline 30s").start();

    wait_until("the endpoint to turn terminating", || endpoint()["terminating"] == true);
    assert_eq!(web.noted(&scene, "sigterm"), None);
    drain.end().with_status(0);
    assert!(web.noted(&scene, "finished").is_some() && scene.pods_here().is_empty());
}

#[test]
fn a_pod_that_outlasts_its_grace_is_reported_as_killed() {
    let (scene, cloud, endpoint) = (Scene::real(), Cloud::start("aws"), crate::listen::Endpoint::new());
    let slow = scene.pod("slow").grace(2).needs(60).start();
    let quick = scene.pod("quick").start();
    let agent = scene.agent(&cloud, &endpoint.flag());

    cloud.preempt(120.0);

    let result = agent.result();
    let facts = |pod| ["outcome", "killed", "exitCodes"].map(|field| entry(&result, pod)[field].clone());
    assert_eq!(
        json!([facts(&slow), facts(&quick)]),
        json!([["gone", true, {"main": 137}], ["gone", false, {"main": 0}]])
    );
    assert_has(&endpoint.get("/metrics").1, &["last_call_pods_killed_total 1"]);
    let names_it = |event: &Value| text(&event["message"]).contains(&format!("killed: {}", slow.id()));
    let event = wait_for("the Event", || api::events("default", &scene.node).into_iter().find(names_it));
    assert_eq!([&event["reason"], &event["type"]], ["Drained", "Warning"]);
}
