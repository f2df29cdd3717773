//! "Armed" means that a notice would arrive, and drain the node.

use std::process::Command;

use crate::check::answer;
use crate::listen::Endpoint;
use crate::prelude::*;
use crate::status::{status, wait_for_reason};
use crate::support::process::launched_by;
use crate::support::release::{Release, helm};
use crate::support::vm::Vm;

/// On a machine whose DMI names no cloud, and which has no D-Bus.
pub fn in_no_cloud(scene: &Scene, words: &str) -> Command {
    let launcher = ["unshare", "--mount", "sh", "-ec", r#"mount -t tmpfs none /sys/class; exec "$@""#, "sh"];
    scene.aim(launched_by(&launcher, words))
}

#[test]
fn an_agent_that_finds_no_cloud_and_no_logind_is_not_armed_until_its_node_names_a_cloud() {
    let (scene, cloud, endpoint) = (Scene::new(), Cloud::start("aws"), Endpoint::new());
    let flags = format!("--metadata-url {} {}", cloud.server.url(), endpoint.flag());

    let agent = in_no_cloud(&scene, &format!("run {flags}")).start().armed();

    wait_for_reason(&scene, "NoSource");
    assert!(!agent.log().contains("INFO armed"), "{}", agent.log());
    assert_has(&text(&status(&scene, 1)["reason"]), &["no notice would arrive", "--provider"]);
    assert_has(&endpoint.get("/metrics").1, &["last_call_armed 0"]);
    assert_eq!([endpoint.get("/readyz").0, endpoint.get("/readyz?exclude=sources").0], [503, 200]);
    let checked = in_no_cloud(&scene, &format!("check {flags}")).run().with_status(1).stdout;
    assert_has(&answer(&checked, "cloud:"), &["FAIL", "no notice would arrive"]);
    assert!(!checked.contains("are drained"), "{checked}");

    scene.edit_node(&json!({"spec": {"providerID": "aws:///eu-west-1a/i-0123456789abcdef0"}}));

    wait_for_reason(&scene, "Armed");
    assert!(status(&scene, 0)["sources"].as_array().unwrap().contains(&"aws/spot".into()));
    let table = scene.command(&format!("status {}", scene.node)).run().stdout;
    assert!(answer(&table, &scene.node).ends_with(" aws"), "{table}");
}

#[test]
fn a_source_that_the_operator_has_chosen_is_enough() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let by_label = format!("--metadata-url {} --notice-on preemption=label:going", cloud.server.url());
    for (flags, sources) in [(&*by_label, json!(["node"])), ("--provider none", json!([]))] {
        let agent = in_no_cloud(&scene, &format!("run {flags}")).start().armed();

        wait_for_reason(&scene, "Armed");

        assert_eq!(status(&scene, 0)["sources"], sources);
        agent.signal("TERM");
        agent.end().with_status(0);
    }
}

#[test]
fn a_machine_in_no_cloud_is_armed_by_logind() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let vm = Vm::boot(&scene);
    vm.sh("mkdir -p /etc/systemd/system/last-call.service.d");
    vm.sh(r"printf '[Service]\nTemporaryFileSystem=/sys/class\n' >/etc/systemd/system/last-call.service.d/no-dmi.conf");

    vm.install(&scene, &format!("LAST_CALL_METADATA_URL={}", cloud.server.url()));

    wait_for_reason(&scene, "Armed");
    assert_eq!(status(&scene, 0)["sources"], json!(["logind"]));
    let checked = vm.sh("last-call check --provider none");
    assert_has(
        &answer(&checked, "graceful shutdown"),
        &["warn", "API server is away", "shutdownGracePeriod"],
    );
}

#[test]
fn check_objects_to_settings_that_miss_a_notice_and_an_agent_with_them_is_not_armed() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let check = |flags: &str| scene.command(&format!("check {} {flags}", cloud.flags()));
    for (flags, why) in [("--poll-interval 500", "8m20s"), ("--on preemption=drain:0", "only 0s before")] {
        let checked = check(flags).run().with_status(1).stdout;
        assert!(answer(&checked, why).starts_with("FAIL") && !checked.contains("are drained"), "{checked}");

        let _agent = scene.agent(&cloud, flags);

        wait_until(why, || text(&status(&scene, 1)["reason"]).contains(why));
    }
    for (flags, why) in
        [("--poll-interval 30s", "that much later"), ("--on maintenance=drain:1", "only 1s before")]
    {
        assert!(answer(&check(flags).run().with_status(0).stdout, why).starts_with("warn"));
    }
    let gce = Cloud::start("gce");
    for (window, status, verdict) in [("2s", 1, "FAIL"), ("10m", 0, "warn")] {
        let checked = scene.command(&format!("check {} --window preemption={window}", gce.flags())).run();
        assert!(answer(&checked.with_status(status).stdout, "--window").starts_with(verdict));
    }
    let only_reports = format!("check --metadata-url {} --notice-on rebalance=label:a", cloud.server.url());
    in_no_cloud(&scene, &only_reports).run().with_status(1);
    let usual = check("--poll-interval 500ms --on preemption=drain:1m").run().with_status(0).stdout;
    assert_has(&usual, &["are drained", "in a window of 1m"]);
    let misspelt = check("").env("LAST_CALL_MINGRACE", "20s").run().with_status(0).stdout;
    assert!(answer(&misspelt, "LAST_CALL_MINGRACE").starts_with("warn"));
    scene.edit_node(&json!({"spec": {"providerID": "gce://project/zone/vm"}}));
    let deaf = in_no_cloud(&scene, "check --provider none").run().with_status(0).stdout;
    assert_has(&answer(&deaf, "cloud:"), &["warn", "is on gce"]);
}

#[test]
fn a_node_whose_kubelet_has_stopped_reporting_is_not_armed() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let _agent = scene.agent(&cloud, "");
    wait_for_reason(&scene, "Armed");

    let unknown = json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"});
    api::patch(&format!("{}/status", scene.node_path()), &json!({"status": {"conditions": [unknown]}}));

    assert_has(&text(&status(&scene, 1)["reason"]), &["kubelet"]);
}

#[test]
fn an_uninstall_shows_at_once_by_helm_or_by_kubectl() {
    let (scene, cloud) = (Scene::real(), Cloud::start("aws"));
    let is_armed = || scene.command("status node-1").run().status == 0;
    let release = Release::install(&scene, &cloud, "");
    wait_until("the agent", is_armed);
    let manifests = helm("get manifest last-call -n kube-system").unwrap();
    assert!(!manifests.contains("CustomResourceDefinition"));

    let agent = release.agent(None);
    drop(release);
    wait_until("the pod's delete", || agent.is_deleted());

    assert_has(&text(&status(&scene, 1)["reason"]), &["its agent"]);
    assert_has(&scene.command("simulate node-1 --yes").run().complaint(1), &["no agent"]);

    let manifests = scene.write("last-call.yaml", manifests);
    wait_until("the pod to go", || agent.is_gone());
    tool("kubectl", &["apply", "-f", &manifests]);
    wait_until("the agent", is_armed);
    let agent = Pod::of(&scene.pods_here()[0]);
    tool("kubectl", &["delete", "-f", &manifests]);
    wait_until("the pod's delete", || agent.is_deleted());

    assert_has(&text(&status(&scene, 1)["reason"]), &["its agent"]);
}

#[test]
fn an_agent_counts_while_its_pod_runs_and_status_needs_no_right_to_pods() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let pod = scene.pod("unlabelled").start();
    let mut run = scene.agent_command(&cloud, "");
    let agent = run.env("POD_NAMESPACE", &pod.namespace).env("POD_NAME", &pod.name).start();
    wait_for_reason(&scene, "Armed");
    status(&scene, 0);

    drop(agent);
    for (age, expected) in [(60.0, 0), (-2.0, 1)] {
        let since = format!("{:.0}", timestamp(now() - age));
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": since});
        api::patch(&format!("{}/status", pod.path()), &json!({"status": {"conditions": [unready]}}));
        status(&scene, expected);
    }
    api::delete(&pod.path(), 0);

    let row = status(&scene, 1);
    assert!(text(&row["reason"]).contains("pod has been deleted") && row["sources"].is_null(), "{row}");
    scene.deny(&[("list", "pods")]);
    let ended = scene.command(&format!("status {}", scene.node)).run().with_status(0);
    assert_has(&ended.stderr, &["uninstalled counts as armed for 15 minutes"]);
}
