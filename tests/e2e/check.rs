//! `last-call check`: each question with a good answer and a bad one. logind's are in `systemd`.

use crate::prelude::*;
use crate::record::kubelet_credential;

/// The line that answers `question`.
#[track_caller]
pub fn answer(report: &str, question: &str) -> String {
    report
        .lines()
        .find(|line| line.contains(question))
        .unwrap_or_else(|| panic!("no {question:?} in:\n{report}"))
        .into()
}

fn check(scene: &Scene, words: &str, status: i32) -> String {
    scene.command(&format!("check {words}")).run().with_status(status).stdout
}

#[test]
fn every_answer_is_good_on_a_healthy_node_and_nothing_changes() {
    let scene = Scene::new();
    scene.pod("web").grace(10).start();
    scene.budget("web", "web", 0);
    for provider in ["aws", "gce", "azure", "alibaba", "tencent"] {
        let cloud = Cloud::start(provider);

        let report = check(&scene, &cloud.flags(), 0);

        for question in [
            "API server",
            "may delete pods",
            &format!("source {provider}/"),
            "other termination",
            "grace in",
            "budgets overridden",
        ] {
            assert!(answer(&report, question).starts_with("ok"), "{report}");
        }
        // There is no D-Bus outside the testbed's machines.
        assert_eq!(
            report.lines().filter(|line| !line.starts_with("ok")).collect::<Vec<_>>(),
            [answer(&report, "shutdown lock")]
        );
    }
    assert!(scene.calls().writes().is_empty());
}

#[test]
fn an_unreachable_api_or_an_unknown_node_fails() {
    let mut scene = Scene::new();
    assert_has(
        &answer(&check(&scene, "--provider none --node-name nobody", 1), "API server"),
        &["FAIL", "not found", "--node-name"],
    );

    scene.proxy().server.close();
    let report: Value = serde_json::from_str(&check(&scene, "--provider none -o json", 1)).unwrap();
    assert_eq!(
        (&report["verdict"], &report["findings"][0]["verdict"]),
        (&json!("failure"), &json!("failure"))
    );
    assert_has(&text(&report["findings"][0]["answer"]), &["Connection refused"]);
    assert!(report["findings"][0]["remedy"].is_string());
}

#[test]
fn a_missing_permission_fails_only_if_the_drain_needs_it() {
    let scene = Scene::new();
    scene.deny(&[("create", "events"), ("create", "pods/eviction")]);
    assert_has(&answer(&check(&scene, "--provider none", 0), "may create events"), &["warn", "ClusterRole"]);
    assert_has(&answer(&check(&scene, "--provider none --removal evict", 1), "pods/eviction"), &["FAIL"]);

    scene.deny(&[("delete", "pods")]);
    assert_has(&answer(&check(&scene, "--provider none", 1), "may delete pods"), &["FAIL", "ClusterRole"]);
}

#[test]
fn the_kubelets_credential_passes_with_warnings() {
    let scene = Scene::new();

    let report = check(&scene, &format!("--provider none --kubeconfig {}", kubelet_credential(&scene).0), 0);

    assert_has(&answer(&report, "may taint"), &["warn", "--taint none"]);
    assert!(
        answer(&report, "may patch nodes:").starts_with("ok")
            && answer(&report, "poddisruptionbudgets").starts_with("warn")
    );
}

#[test]
fn metadata_that_the_pod_network_hides_names_host_network() {
    let scene = Scene::new();
    let (gce, aws) = (Cloud::start("gce"), Cloud::start("aws"));
    gce.set(GCE_PREEMPTED, 404, "Not Found");
    aws.misbehave(|request| (request.path() == TOKEN).then_some(Reply::Hang));
    for (cloud, source) in [(gce, "gce/preempted"), (aws, "aws/spot")] {
        assert_has(&answer(&check(&scene, &cloud.flags(), 1), source), &["FAIL", "hostNetwork"]);
        let ignoring = check(&scene, &format!("{} --on preemption=ignore", cloud.flags()), 0);
        assert_has(&answer(&ignoring, source), &["warn", "hostNetwork"]);

        let endpoint = crate::listen::Endpoint::new();
        let agent = scene.agent(&cloud, &endpoint.flag());
        agent.wait_for_log(&format!("source {source} is unknown"));
        let (status, why) = endpoint.get("/readyz");
        assert!(status == 503 && answer(&why, source).contains("hostNetwork"), "{why}");
        assert_eq!((endpoint.get("/healthz").0, endpoint.get("/readyz?exclude=sources").0), (200, 200));
        assert_has(&endpoint.get("/metrics").1, &[&format!("last_call_source_up{{source=\"{source}\"}} 0")]);
    }
}

#[test]
fn another_handler_a_long_grace_and_an_exhausted_budget_are_warnings() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let handler = scene.pod("aws-node-termination-handler-x7k2p").owned_by("DaemonSet").grace(1).start();
    let db = scene.pod("db").grace(60).start();
    scene.budget("shield", "db", 1);

    let report = check(&scene, &cloud.flags(), 0);

    assert_has(&answer(&report, "other termination"), &["warn", &handler.id()]);
    assert_has(
        &answer(&report, "grace in a window of 30s"),
        &["warn", &format!("{} gets 15s of 60s", db.id())],
    );
    assert_has(&answer(&report, "budgets overridden"), &["warn", "/shield", "after 13s"]);
    assert!(
        answer(&check(&scene, &format!("{} --window preemption=150s", cloud.flags()), 0), "grace in")
            .starts_with("ok")
    );
}
