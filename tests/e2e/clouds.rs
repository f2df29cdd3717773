//! Each cloud's preemption, from its metadata service to the audit log; and metadata that misbehaves.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::listen::Endpoint;
use crate::prelude::*;
use crate::support::http::Endless;
use crate::support::process::launched_by;

fn preemption_drains_in_order(provider: &'static str) {
    let (scene, cloud) = (Scene::new(), Cloud::start(provider));
    let short = scene.pod("short").grace(4).needs(1).start();
    let long = scene.pod("long").grace(600).needs(2).start();
    let dns = scene.pod("dns").system().needs(1).start();
    let cni = scene.pod("cni").node_critical_daemon().start();
    let bystander = scene.pod("bystander").on(&scene.add_node("other")).create();
    let agent = scene.agent(&cloud, "");
    let noticed = now();

    let deadline = cloud.preempt(30.0);

    let result = agent.result();
    scene.wait_until_drained();
    assert_eq!((&result["outcome"], &result["cause"]), (&json!("drained"), &json!("preemption")));
    assert_within("the deadline's error", seconds(&result["deadline"]) - deadline, -0.01..1.0);
    let (calls, kubelet) = (scene.calls(), scene.calls_by("admin"));
    for pod in [&short, &long, &dns, &cni] {
        let (mark, delete) = (calls.mark(pod), calls.removal(pod));
        assert_eq!((calls.to(pod).len(), mark.pin(), delete.pin()), (2, pod.uid.clone(), pod.uid.clone()));
        assert!(mark.at < delete.at);
        let condition = &mark.body["status"]["conditions"][0];
        assert_eq!(
            (&condition["type"], &condition["reason"]),
            (&json!("DisruptionTarget"), &json!("NodeTermination"))
        );
        assert_has(&text(&condition["message"]), &["preemption", "deadline: 20"]);
    }
    // A third of the window is the reserve, and a third of that is the node tier's. A regular pod may run beside the system tier.
    let (deadline, reserve) =
        (seconds(&result["deadline"]), (seconds(&result["deadline"]) - seconds(&result["startedAt"])) / 3.0);
    assert_eq!(calls.removal(&short).grace(), 4.0);
    for (pod, kept) in [(&long, reserve / 3.0), (&dns, reserve / 3.0), (&cni, 0.0)] {
        let delete = calls.removal(pod);
        assert_within(
            "time to spare at the cut-off",
            deadline - 2.0 - kept - delete.at - delete.grace(),
            -0.5..1.0,
        );
    }
    assert!(calls.mark(&dns).at > kubelet.stopped(&long).unwrap());
    assert!(calls.mark(&cni).at > kubelet.removal(&dns).at);
    let requests = calls.0.iter().filter(|call| call.at > noticed).count();
    assert!(requests <= 3 * 4 + 30, "{requests} requests");
    assert!(calls.of("get", "pods").is_empty() && bystander.is_untouched());

    let node = scene.read_node();
    assert_eq!(node["spec"]["unschedulable"], true);
    assert_eq!(node["spec"]["taints"], json!([{"key": "last-call/terminating", "effect": "NoSchedule"}]));
    assert_eq!(node["metadata"]["labels"][LOAD_BALANCER_LABEL], "true");
    assert_eq!(api::condition(&node, "DrainInProgress")["status"], "False");
    let first = &calls.of("patch", "nodes/status")[0].body["status"]["conditions"][0];
    assert_eq!((&first["type"], &first["status"]), (&json!("DrainInProgress"), &json!("True")));
}

#[test]
fn aws_preemption_drains_in_order() {
    preemption_drains_in_order("aws");
}

#[test]
fn gce_preemption_drains_in_order() {
    preemption_drains_in_order("gce");
}

#[test]
fn azure_preemption_drains_in_order() {
    preemption_drains_in_order("azure");
}

#[test]
fn alibaba_preemption_drains_in_order() {
    preemption_drains_in_order("alibaba");
}

#[test]
fn tencent_preemption_drains_in_order() {
    preemption_drains_in_order("tencent");
}

#[test]
fn gce_notice_that_is_already_up_is_seen_and_idle_polls_are_held() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    cloud.preempt(30.0);

    let agent = scene.agent(&cloud, "");

    assert_eq!(agent.result()["cause"], "preemption");
    cloud.wait_for_polls(GCE_UPCOMING, 0);
    assert!(cloud.asked(GCE_PREEMPTED) <= 4, "{} polls", cloud.asked(GCE_PREEMPTED));
}

#[test]
fn deadline_is_read_by_the_clouds_clock() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    cloud.state().skew = -600.0;
    let agent = scene.agent(&cloud, "");

    let deadline = cloud.preempt(120.0);

    assert_within("the deadline's error", seconds(&agent.result()["deadline"]) - deadline, -1.01..1.0);
}

#[test]
fn aws_falls_back_to_v1_when_there_is_no_token() {
    let scene = Scene::new();
    for refusal in [|| Reply::text(403, ""), || Reply::text(405, ""), || Reply::Hang] {
        let cloud = Cloud::start("aws");
        cloud.state().allows_no_token = true;
        cloud.misbehave(move |request| (request.path() == TOKEN).then(refusal));
        let agent = scene.agent(&cloud, "--dry-run");

        cloud.preempt(120.0);

        assert_eq!(agent.result()["cause"], "preemption");
    }
}

#[test]
fn revoked_token_is_renewed_at_once() {
    for provider in ["aws", "alibaba"] {
        let (scene, cloud) = (Scene::new(), Cloud::start(provider));
        let pod = scene.pod("web").start();
        let agent = scene.agent(&cloud, "");
        agent.wait_for_log(&format!("source {provider}/spot is up"));

        cloud.state().token += 1;
        cloud.preempt(120.0);

        assert_eq!(entry(&agent.result(), &pod)["outcome"], "gone");
        assert_eq!(cloud.asked(TOKEN), 2);
        assert!(!agent.log().contains("is unknown"), "the poll that met the 401 should have asked again");
    }
}

#[test]
fn azure_keeps_polling_while_its_first_request_switches_the_service_on() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let first = AtomicUsize::new(0);
    cloud.misbehave(move |request| {
        (request.path() == AZURE_EVENTS && first.fetch_add(1, Ordering::SeqCst) < 2).then_some(Reply::Hang)
    });
    let agent = scene.agent(&cloud, "");

    cloud.preempt(60.0);

    assert_eq!(agent.result()["cause"], "preemption");
}

fn survives_broken_metadata(
    provider: &'static str,
    key: &'static str,
    broken_for_good: Option<&'static str>,
) {
    let (scene, cloud, elsewhere) = (Scene::new(), Cloud::start(provider), Recorder::accepting());
    let pod = scene.pod("web").start();
    let (turn, redirect) = (AtomicUsize::new(0), elsewhere.server.url());
    cloud.misbehave(move |request| {
        let faults = [
            Reply::text(503, "busy"),
            Reply::Hang,
            Reply::text(200, ""),
            Reply::text(200, r#"{"action": "termin"#),
            Reply::text(200, r#"{"action": "terminate", "time": "soon", "Events": 7}"#),
            Reply::text(200, [0xff, 0, 0x1b, b'[']),
            Reply::text(200, vec![b'{'; 3 << 20]),
            Reply::Stream(Box::new(Endless(0.0))),
            Reply::Stream(Box::new(Endless(0.5))),
            Reply::text(302, "").with("Location", &redirect),
            Reply::Reset,
        ];
        match request.path() {
            path if path == key => faults.into_iter().nth(turn.fetch_add(1, Ordering::SeqCst)),
            path => (Some(path) == broken_for_good).then(|| Reply::text(500, "")),
        }
    });
    let endpoint = Endpoint::new();
    let mut command = scene.agent_command(&cloud, &format!("{} --poll-interval 20ms", endpoint.flag()));
    let mut agent = command
        .env("http_proxy", elsewhere.server.url())
        .env("ALL_PROXY", elsewhere.server.url())
        .start()
        .armed();

    wait_until("every fault to have been served", || cloud.asked(key) > 11);

    assert!(agent.is_running() && pod.is_untouched() && scene.calls().writes().is_empty());
    // Without a token the key is still asked, and it is that refusal which is reported.
    let causes: &[_] =
        if key == TOKEN { &["401"] } else { &["503", "did not answer in time", "longer than 1 MiB", "302"] };
    assert_has(&agent.log(), &[&["is unknown"], causes].concat());
    assert!(elsewhere.requests().is_empty(), "a redirect or a proxy was followed");
    assert_eq!(endpoint.get("/healthz").0, 200);
    if broken_for_good.is_some() {
        assert_eq!(endpoint.get("/readyz").0, 503);
    }
    cloud.preempt(30.0);
    assert_eq!(entry(&agent.result(), &pod)["outcome"], "gone");
}

#[test]
fn aws_survives_broken_metadata() {
    survives_broken_metadata("aws", AWS_SPOT, Some(AWS_EVENTS));
}

#[test]
fn gce_survives_broken_metadata() {
    survives_broken_metadata("gce", GCE_PREEMPTED, Some(GCE_MAINTENANCE));
}

#[test]
fn azure_survives_broken_metadata() {
    survives_broken_metadata("azure", AZURE_EVENTS, None);
}

#[test]
fn alibaba_survives_broken_metadata() {
    survives_broken_metadata("alibaba", ALIBABA_SPOT, None);
}

#[test]
fn tencent_survives_broken_metadata() {
    survives_broken_metadata("tencent", TENCENT_SPOT, None);
}

#[test]
fn a_token_or_a_name_that_is_garbage_is_not_kept() {
    survives_broken_metadata("aws", TOKEN, None);
    survives_broken_metadata("azure", AZURE_NAME, None);
}

/// An agent that must find its cloud by itself, on a machine with this name in its firmware.
fn detecting_agent(scene: &Scene, cloud: &Cloud, product_name: &str) -> Process {
    let fake_dmi = r#"mount -t tmpfs none /sys/class; mkdir -p /sys/class/dmi/id; echo "$0" >/sys/class/dmi/id/product_name; exec "$@""#;
    let run = format!("run -o json --metadata-url {}", cloud.server.url());
    scene.aim(launched_by(&["unshare", "--mount", "sh", "-ec", fake_dmi, product_name], &run)).start()
}

#[test]
fn auto_reads_dmi_and_then_the_provider_id() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    scene.edit_node(&json!({"spec": {"providerID": "aws:///eu-west-1a/i-0abc"}}));

    assert_has(
        &detecting_agent(&scene, &cloud, "Google Compute Engine").armed().log(),
        &["watching provider gce"],
    );

    let agent = detecting_agent(&scene, &cloud, "Some Server").armed();
    cloud.preempt(120.0);
    assert_eq!(agent.result()["cause"], "preemption");
}

#[test]
fn a_provider_id_that_is_set_later_is_picked_up() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    // Until it is armed, the agent reads its Node every few seconds and not every few minutes.
    scene.deny(&[("delete", "pods")]);
    let agent = detecting_agent(&scene, &cloud, "Some Server");
    agent.wait_for_log("no cloud was detected");

    scene.edit_node(&json!({"spec": {"providerID": "aws:///eu-west-1a/i-0abc"}}));

    agent.wait_for_log("source aws/spot is up");
}

#[test]
fn gce_maintenance_that_is_started_by_hand_leaves_an_hour() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let trainer = scene.pod("trainer").grace(600).start();
    cloud.set(GCE_ON_MAINTENANCE, 200, "TERMINATE");
    cloud.set(
        GCE_UPCOMING,
        200,
        json!({"maintenanceStatus": "PENDING", "windowStartTime": timestamp(now() + 604_800.0)}),
    );
    let agent = scene.agent(&cloud, "");
    agent.wait_for_log("maintenance notice");

    cloud.set(
        GCE_UPCOMING,
        200,
        json!({"maintenanceStatus": "ONGOING", "windowStartTime": timestamp(now())}),
    );

    assert_eq!(entry(&agent.result(), &trainer)["graceSeconds"], 600);
    cloud.set(GCE_UPCOMING, 200, "{ }");
    agent.wait_for_log("was withdrawn");
}

#[test]
fn gce_graceful_shutdown_is_a_scale_in() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let (agent, requested) = (scene.agent(&cloud, ""), now().floor());

    let details =
        json!({"stopState": "PENDING_STOP", "maxDuration": "600", "requestTimestamp": timestamp(requested)});
    cloud.set(GCE_SHUTDOWN, 200, details);

    let result = agent.result();
    assert_eq!(result["cause"], "scale-in");
    assert_within("the window", seconds(&result["deadline"]) - requested, 599.0..601.0);
}

#[test]
fn a_shutdown_of_a_gce_spot_vm_has_thirty_seconds_unless_a_flag_says_more() {
    for (preemptible, flags, window) in
        [("TRUE", "", 30.0), ("FALSE", "", 120.0), ("TRUE", "--window shutdown=90s", 90.0)]
    {
        let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
        cloud.set(GCE_PREEMPTIBLE, 200, preemptible);
        let agent = scene.agent(&cloud, flags);

        agent.signal("PWR");

        let result = agent.result();
        assert_within(
            "the window",
            seconds(&result["deadline"]) - seconds(&result["startedAt"]),
            window - 1.0..window + 0.1,
        );
    }
}

#[test]
fn a_token_that_cannot_be_renewed_is_used_while_it_is_good() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    cloud.state().token_life = Some(20);
    let agent = scene.agent(&cloud, "");
    agent.wait_for_log("source aws/spot is up");
    cloud.misbehave(|request| (request.path() == TOKEN).then(|| Reply::text(503, "")));
    cloud.wait_for_polls(TOKEN, 0);

    cloud.preempt(120.0);

    assert_eq!(agent.result()["cause"], "preemption");
}
