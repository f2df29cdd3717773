//! Disruption budgets, and the traffic of the pods that they protect.

use crate::prelude::*;

fn label(scene: &Scene) -> Value {
    scene.read_node()["metadata"]["labels"][LOAD_BALANCER_LABEL].clone()
}

#[test]
fn budgets_are_honoured_while_the_grace_fits_and_then_overridden() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let [shielded, twice] = ["shielded", "twice"].map(|name| scene.pod(name).grace(5).start());
    scene.budget("shield", "shielded", 1);
    scene.budget("one", "twice", 0);
    scene.budget("other", "twice", 0);
    let agent = scene.agent(&cloud, "");

    let deadline = cloud.preempt(16.0);

    agent.wait_for_log("disruption budget");
    agent.wait_for_log("several disruption budgets");
    assert!(shielded.is_untouched() && label(&scene).is_null());
    let (result, calls) = (agent.result(), scene.calls());
    for pod in [&shielded, &twice] {
        assert_within("its lead on the deadline", deadline - calls.mark(pod).at, 7.0..8.01);
        assert!(!calls.removal(pod).is_eviction() && calls.removal(pod).grace() == 5.0);
        assert_eq!(entry(&result, pod)["budgetOverridden"], true);
    }
    let evictions = |pod| {
        calls.to(pod).iter().filter(|call| call.is_eviction()).map(|call| call.code).collect::<Vec<_>>()
    };
    assert!(evictions(&shielded).len() >= 2 && evictions(&shielded).iter().all(|code| *code == 429));
    assert_eq!(evictions(&twice), [500]);
    wait_until("the label", || label(&scene) == "true");
    assert_has(&agent.log(), &["overriding its disruption budget"]);
}

#[test]
fn a_budget_that_opens_lets_the_pod_be_evicted() {
    let scene = Scene::new();
    let db = scene.pod("db").grace(7).start();
    let budget = scene.budget("db", "db", 1);
    let drain = scene.command("drain --deadline 2m -o json").start();
    drain.wait_for_log("is held up");

    api::patch(&budget, &json!({"spec": {"minAvailable": 0}}));

    let (result, calls) = (drain.end().with_status(0).json(), scene.calls());
    assert_eq!(
        (&entry(&result, &db)["method"], &entry(&result, &db)["budgetOverridden"]),
        (&json!("evict"), &json!(false))
    );
    assert!(
        calls.to(&db).iter().all(|call| call.is_eviction() && call.pin() == db.uid && call.grace() == 7.0)
    );
}

#[test]
fn removal_evict_never_overrides_and_removal_delete_never_asks() {
    let scene = Scene::new();
    let db = scene.pod("db").start();
    scene.budget("db", "db", 1);

    let result = scene.command("drain --deadline 5s --removal evict -o json").run().with_status(3).json();
    assert!(db.is_untouched() && entry(&result, &db)["outcome"] == "not-removed");
    assert_has(&text(&entry(&result, &db)["reason"]), &["disruption budget", "/db"]);

    let began = now();
    scene.command("drain --deadline 2m --removal delete").run().with_status(0);
    let calls = scene.calls();
    assert!(calls.0.iter().filter(|call| call.at > began).all(|call| !call.is_eviction()));
}

#[test]
fn every_pod_is_evicted_if_budgets_cannot_be_listed() {
    let scene = Scene::new();
    let web = scene.pod("web").start();
    scene.deny(&[("list", "poddisruptionbudgets")]);

    scene.command("drain --deadline 2m").run().with_status(0);

    assert!(scene.calls().removal(&web).is_eviction());
}

#[test]
fn a_forbidden_eviction_honours_the_budget_until_its_time_runs_out() {
    let scene = Scene::new();
    let db = scene.pod("db").grace(2).start();
    scene.budget("db", "db", 1);
    scene.deny(&[("create", "pods/eviction")]);

    let result = scene.command("drain --deadline 10s -o json").run().with_status(0).json();

    assert_within(
        "its lead on the deadline",
        seconds(&result["deadline"]) - scene.calls().mark(&db).at,
        4.0..5.01,
    );
}

#[test]
fn a_pod_in_a_namespace_that_is_being_deleted_is_deleted_plainly() {
    let mut scene = Scene::new();
    let web = scene.pod("web").start();
    scene.deny(&[("list", "poddisruptionbudgets")]);
    let proxy = scene.proxy();
    // The namespace controller would race us to the pod, so the reply is played.
    proxy.only(|request| request.path().ends_with("/eviction"), Fault::NamespaceTerminating);

    let result = scene.command("drain --deadline 10m -o json").run().with_status(0).json();

    assert_eq!(entry(&result, &web)["method"], "delete");
}

#[test]
fn the_label_precedes_the_deletes_and_the_pause_ends_with_a_pods_wait() {
    for (window, pause) in [(120.0, 4.0..7.0), (10.0, 1.0..3.9)] {
        let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
        let web = scene.pod("web").start();
        let agent = scene.agent(&cloud, "--deregistration-delay 4s");

        cloud.preempt(window);

        agent.result();
        let calls = scene.calls();
        let labelled = calls
            .of("patch", "nodes")
            .into_iter()
            .find(|call| call.body["metadata"]["labels"][LOAD_BALANCER_LABEL] == "true");
        assert_within("the pause", calls.removal(&web).at - labelled.unwrap().at, pause);
        assert_eq!(agent.log().contains("the pause for load balancers ends after"), window == 10.0);
    }
}

#[test]
fn a_pod_whose_grace_can_never_fit_still_waits_and_goes_as_its_budget_opens() {
    let scene = Scene::new();
    let primaries = scene.pods("db", 3, |pod| pod.grace(1800));
    let budget = scene.budget("db", "db", 3);
    let drain = scene.command("drain --deadline 2m -o json").start();
    let refusals = |pod| scene.calls().to(pod).iter().filter(|call| call.code == 429).count();
    wait_until("each to be refused twice", || primaries.iter().all(|pod| refusals(pod) >= 2));
    assert!(primaries.iter().all(Pod::is_untouched));

    let opened = now();
    api::patch(&budget, &json!({"spec": {"minAvailable": 0}}));

    let (result, calls) = (drain.end().with_status(0).json(), scene.calls());
    for pod in &primaries {
        assert!(entry(&result, pod)["method"] == "evict" && entry(&result, pod)["budgetOverridden"] == false);
        assert_within("its wait for the open budget", calls.removal(pod).at - opened, 0.0..8.0);
        assert_within("its grace", calls.removal(pod).grace(), 59.0..118.0);
    }
}

#[test]
fn an_override_is_foreseen_for_an_unready_pod_and_known_without_the_list_of_budgets() {
    let scene = Scene::new();
    let db = scene.pod("db").grace(600).annotated("last-call/min-grace", "10m").start();
    let budget = scene.budget("db", "db", 1);
    api::patch(
        &format!("{}/status", db.path()),
        &json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
    );
    wait_until("the budget's status", || api::get(&budget)["status"]["currentHealthy"] == 0);

    let foreseen = scene.command("drain --deadline 60s -o json --dry-run").run().with_status(0).json();
    scene.deny(&[("list", "poddisruptionbudgets")]);
    let result = scene.command("drain --deadline 60s -o json").run().with_status(0).json();

    assert_eq!(
        [&foreseen, &result].map(|result| entry(result, &db)["budgetOverridden"].clone()),
        [true, true]
    );
    assert_eq!(scene.calls().of("create", "pods/eviction").len(), 1, "it had no time to wait");
}

#[test]
fn with_a_pause_the_label_goes_on_at_once_although_a_budget_holds_a_pod() {
    let scene = Scene::new();
    let [ingress, db] = ["ingress", "db"].map(|name| scene.pod(name).start());
    scene.budget("db", "db", 1);

    let _drain = scene.command("drain --deadline 2m --deregistration-delay 3s").start();

    wait_until("the delete", || ingress.is_deleted());
    let calls = scene.calls();
    let labelled = calls
        .of("patch", "nodes")
        .into_iter()
        .find(|call| call.body["metadata"]["labels"][LOAD_BALANCER_LABEL] == "true" && call.code == 200);
    assert!(calls.removal(&ingress).at - labelled.unwrap().at >= 3.0 && db.is_untouched());
}

#[test]
fn a_pod_that_an_operator_runs_is_evicted_and_its_webhook_has_a_say() {
    let mut scene = Scene::new();
    let vm = scene.pod("vm").owned_by("VirtualMachineInstance").start();
    let proxy = scene.proxy();
    proxy.only(|request| request.path().ends_with("/eviction"), Fault::Denial(429));
    let drain = scene.command("drain --deadline 2m -o json").start();
    drain.wait_for_log("denied the request");
    assert!(vm.is_untouched());

    proxy.heal();

    assert_eq!(entry(&drain.end().with_status(0).json(), &vm)["method"], "evict");
}

#[test]
fn an_operators_kind_with_a_built_ins_name_is_evicted_and_keeps_its_place() {
    let scene = Scene::new();
    let native = scene.pod("native").owned_by("StatefulSet").start();
    let foreign =
        [("apps.kruise.io", "StatefulSet"), ("batch.volcano.sh", "Job"), ("apps.kruise.io", "DaemonSet")]
            .map(|(group, kind)| scene.pod(&kind.to_lowercase()).owned_from(group, kind).start());

    let ended = scene.command("drain --deadline 2m -o json").run().with_status(0);

    let calls = scene.calls();
    assert!(
        foreign.iter().all(|pod| calls.removal(pod).is_eviction()) && !calls.removal(&native).is_eviction()
    );
    assert_eq!(entry(&ended.json(), &foreign[2])["tier"], "system");
    assert!(!ended.stderr.contains("its Job counts it as complete"), "only Kubernetes's own Job does");
}

#[test]
fn a_budget_that_is_made_in_mid_drain_counts_once_the_budgets_are_listed_again() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (slow, dns) = (
        scene.pod("slow").grace(200).never_stops().start(),
        scene.pod("dns").annotated("last-call/tier", "system").start(),
    );
    let _agent = scene.agent(&cloud, "");
    cloud.preempt(280.0);
    wait_until("the delete", || slow.is_deleted());
    scene.budget("dns", "dns", 1);
    // The first list is relied on for a minute.
    sleep(61.0);

    cloud.preempt(200.0);
    wait_until("the second list", || scene.calls().of("list", "poddisruptionbudgets").len() == 2);
    api::delete(&slow.path(), 0);

    wait_until("its turn", || !scene.calls().to(&dns).is_empty());
    assert!(scene.calls().to(&dns)[0].is_eviction() && dns.is_untouched());
}

#[test]
fn a_wait_for_a_budget_leaves_the_pod_its_pre_stop_sleep() {
    let scene = Scene::new();
    let mut web = scene.pod("web");
    web.object["spec"]["containers"][0]["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["sleep", "18"]}}});
    let web = web.start();
    scene.budget("web", "web", 1);

    scene.command("drain --deadline 30s").run().with_status(0);

    assert_within("its grace", scene.calls().removal(&web).grace(), 22.0..24.5);
}
