//! While a notice stands, no reply and no outage leaves a pod running.

use crate::prelude::*;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

fn drained(scene: &Scene) -> Value {
    api::condition(&scene.read_node(), "Drained")
}

/// Matches the pod deletes of this scene's credential, and no others.
fn own_deletes(scene: &Scene) -> (Value, Value) {
    let rules =
        json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}]);
    (
        rules,
        json!([{"name": "own", "expression": format!("request.userInfo.username == '{}'", scene.user())}]),
    )
}

/// The API server learns of a webhook or a policy through a watch.
fn wait_until_deletes_get(code: u16, scene: &Scene, pod: &Pod) {
    let dry_run = json!({"dryRun": ["All"]});
    wait_until("admission", || {
        api::call(&scene.token, reqwest::Method::DELETE, &pod.path(), &dry_run).0 == code
    });
}

#[test]
fn a_refusal_of_any_kind_is_tried_again_and_so_is_the_mark() {
    for fault in
        [Fault::Status(403), Fault::Status(400), Fault::NotFound("namespaces"), Fault::NotFound("pods")]
    {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
        let web = scene.pod("web").start();
        let proxy = scene.proxy();
        let agent = scene.agent(&cloud, "");
        let requests = proxy
            .record(move |request| if is_mark(request) || is_removal(request) { fault } else { Fault::None });
        cloud.preempt(120.0);
        wait_until("a refused delete", || requests.lock().unwrap().iter().any(is_delete));

        proxy.heal();

        assert_eq!(entry(&agent.result(), &web)["outcome"], "gone", "{fault:?}");
        assert!(scene.calls().mark(&web).at < scene.calls().removal(&web).at);
    }
}

#[test]
fn a_mark_that_was_refused_is_tried_again_while_the_pod_stops() {
    let mut scene = Scene::new();
    let web = scene.pod("web").never_stops().start();
    let proxy = scene.proxy();
    proxy.only(is_mark, Fault::Status(403));
    let _drain = scene.command("drain --deadline 2m").start();
    wait_until("the delete", || web.is_deleted());

    proxy.heal();

    wait_until("the mark", || web.is_marked());
}

#[test]
fn a_policys_denial_is_the_pods_reason_and_is_tried_again_but_never_routed_around() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let (rules, conditions) = own_deletes(&scene);
    let validations = json!([{"expression": "false", "message": "not during the sale"}]);
    let spec = json!({"matchConstraints": {"resourceRules": rules}, "matchConditions": conditions, "validations": validations});
    let metadata = json!({"name": scene.name});
    api::create(
        &format!("{ADMISSION}/validatingadmissionpolicies"),
        &json!({"metadata": metadata, "spec": spec}),
    );
    let (bindings, spec) = (
        format!("{ADMISSION}/validatingadmissionpolicybindings"),
        json!({"policyName": scene.name, "validationActions": ["Deny"]}),
    );
    api::create(&bindings, &json!({"metadata": metadata, "spec": spec}));
    wait_until_deletes_get(422, &scene, &web);
    let agent = scene.agent(&cloud, "");

    let noticed = cloud.preempt(10.0) - 11.0;

    assert_has(&text(&entry(&agent.result(), &web)["reason"]), &["not during the sale"]);
    let deletes = scene
        .calls()
        .of("delete", "pods")
        .iter()
        .filter(|call| call.at > noticed && !call.is_dry_run())
        .count();
    assert!((2..=7).contains(&deletes), "{deletes} deletes in 10 s");
    api::delete(&format!("{bindings}/{}", scene.name), 0);
    assert_eq!(agent.nth_result(1)["outcome"], "drained");
    assert!(scene.calls().of("create", "pods/eviction").is_empty());
}

#[test]
fn a_pod_behind_a_dead_webhook_is_evicted() {
    let scene = Scene::new();
    let web = scene.pod("web").grace(9).start();
    let (rules, conditions) = own_deletes(&scene);
    let webhook = json!({
        "name": "dead.example.com", "rules": rules, "matchConditions": conditions, "failurePolicy": "Fail",
        "clientConfig": {"url": format!("https://127.0.0.1:{}", crate::support::http::free_port())},
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    api::create(
        &format!("{ADMISSION}/validatingwebhookconfigurations"),
        &json!({"metadata": {"name": scene.name}, "webhooks": [webhook]}),
    );
    wait_until_deletes_get(500, &scene, &web);

    let result = scene.command("drain --deadline 60s -o json").run().with_status(0).json();

    assert_eq!(
        (&entry(&result, &web)["method"], scene.calls().removal(&web).grace()),
        (&json!("evict"), 9.0)
    );
}

#[test]
fn a_delete_that_hangs_is_also_tried_as_an_eviction_but_one_that_was_denied_is_not() {
    let mut scene = Scene::new();
    let [hung, denied] = ["hung", "denied"].map(|name| scene.pod(name).start());
    let (proxy, first) = (scene.proxy(), std::sync::atomic::AtomicBool::new(true));
    proxy.set(move |request| match request.path() {
        _ if !is_delete(request) => Fault::None,
        path if path.ends_with("hung") => Fault::Stall,
        _ if first.swap(false, std::sync::atomic::Ordering::SeqCst) => Fault::Denial(500),
        _ => Fault::Status(500),
    });

    let result = scene.command("drain --deadline 20s -o json").run().with_status(3).json();

    assert!(entry(&result, &hung)["method"] == "evict" && !denied.is_deleted());
}

#[test]
fn pods_get_ten_seconds_when_the_api_returns_after_the_deadline() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").needs(1).start();
    let dns = scene.pod("dns").system().start();
    let proxy = scene.proxy();
    let agent = scene.agent(&cloud, "--window preemption=3s");
    proxy.server.close();
    cloud.preempt(3.0);
    assert_has(&text(&agent.result()["error"]), &["could not be listed", "Connection refused"]);
    sleep(2.0);

    proxy.heal();

    assert_eq!(agent.nth_result(1)["outcome"], "drained");
    let calls = scene.calls();
    assert_eq!((calls.removal(&web).grace(), calls.removal(&dns).grace()), (8.0, 8.0));
    assert!(calls.removal(&dns).at > calls.removal(&web).at + 1.0);
    scene.wait_until_drained();
}

#[test]
fn a_pod_that_lands_on_the_drained_node_is_drained_also_after_a_restart() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let mut agent = scene.agent(&cloud, "");
    cloud.preempt(600.0);
    scene.wait_until_drained();
    for (name, results_before) in [("late", 1), ("later", 0)] {
        let late = scene.pod(name).never_stops().create();

        wait_until("its removal", || late.is_deleted() && drained(&scene)["status"] == "False");
        api::delete(&late.path(), 0);

        scene.wait_until_drained();
        assert_eq!(entry(&agent.nth_result(results_before), &late)["outcome"], "gone");
        assert_eq!(agent.stdout().lines().count(), results_before + 1, "a result with nothing new");
        drop(agent);
        agent = scene.agent(&cloud, "");
        cloud.wait_for_polls(AWS_SPOT, 2);
    }
}

#[test]
fn a_straggler_that_goes_after_the_deadline_makes_the_node_drained() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let slow = scene.pod("slow").never_stops().start();
    let agent = scene.agent(&cloud, "--window preemption=5s");
    cloud.preempt(5.0);
    assert_eq!(agent.result()["outcome"], "incomplete");
    wait_until("the delete", || slow.is_deleted());

    api::delete(&slow.path(), 0);

    scene.wait_until_drained();
    assert_eq!(agent.nth_result(1)["outcome"], "drained");
}

#[test]
fn a_drained_that_another_tool_left_is_false_until_the_pods_are_gone() {
    for words in ["drain --deadline 2m", "drain"] {
        let scene = Scene::new();
        let web = scene.pod("web").never_stops().start();
        let stale = json!({"type": "Drained", "status": "True", "reason": "DrainCompleted"});
        api::patch(&format!("{}/status", scene.node_path()), &json!({"status": {"conditions": [stale]}}));

        let drain = scene.command(words).start();

        wait_until("Drained to be false", || drained(&scene)["status"] == "False" && web.is_deleted());
        api::delete(&web.path(), 0);
        drain.end().with_status(0);
        assert_eq!(drained(&scene)["status"], "True");
    }
}

#[test]
fn a_drain_of_selected_pods_never_says_that_the_node_is_drained() {
    let scene = Scene::new();
    let [web, db] = ["web", "db"].map(|name| scene.pod(name).start());

    scene.command("drain --deadline 2m --pod-selector app=web").run().with_status(0);

    assert!(web.is_gone() && db.is_untouched());
    assert_eq!(
        [&drained(&scene)["status"], &api::condition(&scene.read_node(), "DrainInProgress")["status"]],
        ["False"; 2]
    );
}

#[test]
fn a_404_about_a_budget_is_not_about_the_pod_even_in_a_voluntary_drain() {
    let mut scene = Scene::new();
    let web = scene.pod("web").start();
    let (proxy, first) = (scene.proxy(), std::sync::atomic::AtomicBool::new(true));
    proxy.only(
        move |request| is_removal(request) && first.swap(false, std::sync::atomic::Ordering::SeqCst),
        Fault::NotFound("poddisruptionbudgets"),
    );

    scene.command("drain --timeout 30s").run().with_status(0);

    assert!(web.is_gone());
}

#[test]
fn a_pod_that_becomes_ready_before_its_turn_is_held_by_its_budget() {
    let mut scene = Scene::new();
    let web = scene.pod("web").start();
    scene.kubelet = None;
    scene.budget("db", "db", 1);
    let db = scene.pod("db").grace(2).annotated("last-call/tier", "system").create();
    let drain = scene.command("drain --deadline 4m").start();
    wait_until("the plan", || web.is_deleted());

    crate::support::kubelet::run(&db);
    api::delete(&web.path(), 0);

    wait_until("its turn", || !scene.calls().to(&db).is_empty());
    assert!(
        db.is_untouched() && scene.calls().to(&db).iter().all(|call| call.is_eviction() && call.code == 429)
    );
    drain.wait_for_log("is held up");
}

#[test]
fn the_node_tier_goes_once_the_pod_that_needed_it_has_finished() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let [kept, cni] = [scene.pod("kept"), scene.pod("cni").node_critical_daemon()].map(Draft::start);
    let agent = scene.agent(&cloud, "--exclude-selector app=kept");
    cloud.preempt(600.0);
    assert_eq!(entry(&agent.result(), &cni)["outcome"], "skipped");

    kept.finish("Succeeded");

    assert_eq!(entry(&agent.nth_result(1), &cni)["outcome"], "gone");
}

#[test]
fn a_mark_that_someone_takes_off_is_put_back() {
    let mut scene = Scene::new();
    let web = scene.pod("web").start();
    let proxy = scene.proxy();
    proxy.only(is_delete, Fault::Status(403));
    let _drain = scene.command("drain --deadline 4m").start();
    wait_until("the mark", || web.is_marked());

    let unmark = json!({"type": "DisruptionTarget", "$patch": "delete"});
    api::patch(&format!("{}/status", web.path()), &json!({"status": {"conditions": [unmark]}}));

    wait_until("the mark to be back", || web.is_marked());
}

#[test]
fn a_delete_past_a_webhook_that_denied_the_eviction_is_reported_as_an_override() {
    let mut scene = Scene::new();
    let db = scene.pod("db").grace(2).start();
    scene.budget("db", "db", 0);
    let proxy = scene.proxy();
    proxy.only(|request| request.path().ends_with("/eviction"), Fault::Denial(403));

    let result = scene.command("drain --deadline 10s -o json").run().with_status(0).json();

    assert_eq!(entry(&result, &db)["budgetOverridden"], true);
}
