//! A fail-closed webhook on Nodes, without which a node that comes back could not be uncordoned.

use crate::prelude::*;
use crate::support::release::helm;

/// It names the Service `admission`, and matches no request, as the cluster is shared.
struct Webhook(String);

impl Webhook {
    fn new(scene: &Scene, kind: &str) -> Self {
        let spec = json!({"selector": {"app": "admission"}, "ports": [{"port": 443}]});
        let services = format!("/api/v1/namespaces/{}/services", scene.name);
        api::create(&services, &json!({"metadata": {"name": "admission"}, "spec": spec}));
        let webhook = json!({
            "name": "nodes.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}],
            "matchConditions": [{"name": "never", "expression": "false"}],
            "clientConfig": {"service": {"namespace": scene.name, "name": "admission"}},
        });
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
        api::create(&path, &json!({"metadata": {"name": scene.name}, "webhooks": [webhook]}));
        Self(format!("{path}/{}", scene.name))
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        api::delete(&self.0, 0);
    }
}

fn bind_the_charts_role(scene: &Scene) {
    let name = format!("chart-{}", scene.name);
    let words = format!("template {name} {} -s templates/rbac.yaml", repository("charts/last-call"));
    let manifests = helm(&words).unwrap();
    let role = manifests.split("---").find(|manifest| manifest.contains("\nkind: ClusterRole\n")).unwrap();
    let created = tool(
        "kubectl",
        &["create", "-o", "jsonpath={.metadata.name}", "-f", &scene.write("role.yaml", role)],
    );
    scene.bind(&created);
}

fn reboot(cloud: &Cloud) {
    cloud.schedule(&[azure_event("reboot", "Reboot", Some(now() + 120.0))]);
}

#[test]
fn its_last_pod_stays_through_maintenance_with_its_network_and_the_node_is_uncordoned_afterwards() {
    for kind in ["validating", "mutating"] {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("azure"));
        let (_webhook, admission) = (Webhook::new(&scene, kind), scene.pods("admission", 2, |pod| pod));
        let [web, cni] = [scene.pod("web"), scene.pod("cni").node_critical_daemon()].map(Draft::start);
        bind_the_charts_role(&scene);
        let (proxy, backends) = (scene.proxy(), admission.iter().map(Pod::path).collect::<Vec<_>>());
        let is_served = move || backends.iter().any(|path| api::find(path).is_some());
        proxy.only(
            move |request| request.method == "PATCH" && request.path().contains("/nodes/") && !is_served(),
            Fault::Status(500),
        );
        let agent = scene.agent(&cloud, "");

        reboot(&cloud);

        let result = agent.result();
        assert_has(&text(&entry(&result, &admission[0])["reason"]), &["webhook"]);
        assert!(result["outcome"] == "drained" && web.is_gone() && admission[1].is_gone());
        assert!(admission[0].is_untouched() && cni.is_untouched() && scene.is_cordoned());
        drop(agent);
        cloud.schedule(&[]);
        let _agent = scene.agent(&cloud, "");
        wait_until("the uncordon", || !scene.is_cordoned());
    }
}

#[test]
fn its_pod_goes_once_another_is_ready_elsewhere() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let (_webhook, here) = (Webhook::new(&scene, "validating"), scene.pod("admission").start());
    let elsewhere = scene.pod("other").app("admission").on(&scene.add_node("other")).create();
    let agent = scene.agent(&cloud, "");
    reboot(&cloud);
    assert_eq!(entry(&agent.result(), &here)["outcome"], "skipped");

    crate::support::kubelet::run(&elsewhere);

    assert_eq!(entry(&agent.nth_result(1), &here)["outcome"], "gone");
}

#[test]
fn its_pod_goes_if_the_machine_does_not_come_back() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (_webhook, admission) = (Webhook::new(&scene, "validating"), scene.pod("admission").start());
    let agent = scene.agent(&cloud, "");

    cloud.preempt(120.0);

    assert_eq!(entry(&agent.result(), &admission)["outcome"], "gone");
    assert!(scene.calls().of("list", "validatingwebhookconfigurations").is_empty());
}

#[test]
fn a_403_that_passes_does_not_cost_its_last_pod() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let (_webhook, admission) = (Webhook::new(&scene, "validating"), scene.pod("admission").start());
    let (proxy, since) = (scene.proxy(), std::sync::OnceLock::new());
    let is_lookup = |request: &Request| request.path().contains("webhookconfigurations");
    proxy.only(move |request| is_lookup(request) && now() < since.get_or_init(now) + 1.0, Fault::Status(403));
    let agent = scene.agent(&cloud, "");

    reboot(&cloud);

    assert!(agent.result()["outcome"] == "drained" && admission.is_untouched());
}

#[test]
fn a_lookup_that_is_refused_fails_or_hangs_keeps_no_pod() {
    for (fault, wait) in
        [(Fault::Status(404), 4.0), (Fault::Status(403), 9.0), (Fault::Status(503), 9.0), (Fault::Stall, 9.0)]
    {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("azure"));
        let web = scene.pod("web").start();
        let proxy = scene.proxy();
        proxy.only(|request| request.path().contains("webhookconfigurations"), fault);
        let agent = scene.agent(&cloud, "");

        reboot(&cloud);

        let began = seconds(&agent.result()["startedAt"]);
        assert_within(
            &format!("the wait after {fault:?}"),
            scene.calls().removal(&web).at - began,
            0.0..wait,
        );
    }
}
