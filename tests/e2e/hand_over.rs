//! EvictionRequests. This Kubernetes predates the API, so CRDs stand in for it, with the test as controller and responder.

use std::sync::Once;

use crate::prelude::*;

struct Controller(String);

impl Controller {
    fn of(scene: &Scene) -> Self {
        static CRDS: Once = Once::new();
        CRDS.call_once(|| {
            tool("kubectl", &["apply", "-f", &repository("tests/fixtures/eviction-crds.yaml")]);
            tool("kubectl", &["wait", "--for=condition=Established", "crd", "--all"]);
        });
        Self(format!("/apis/lifecycle.k8s.io/v1alpha1/namespaces/{}", scene.name))
    }

    fn requests(&self) -> Vec<Value> {
        api::list(&format!("{}/evictionrequests", self.0))
    }

    /// Takes up the first request, and starts the Eviction that a responder acts on.
    fn accept(&self) -> Value {
        let request = wait_for("a request", || self.requests().pop());
        let metadata = json!({"name": request["metadata"]["name"]});
        let eviction = json!({"apiVersion": "lifecycle.k8s.io/v1alpha1", "kind": "Eviction", "metadata": metadata, "spec": {"target": request["spec"]["target"]}});
        api::create(&format!("{}/evictions", self.0), &eviction);
        self.report(&request, "False", "AwaitingEviction");
        request
    }

    fn report(&self, request: &Value, failed: &str, reason: &str) {
        let condition = json!({"type": "Failed", "status": failed, "reason": reason, "message": "", "lastTransitionTime": "2027-01-01T00:00:00Z"});
        let path = format!("{}/evictionrequests/{}/status", self.0, text(&request["metadata"]["name"]));
        api::patch(
            &path,
            &json!({"status": {"observedGeneration": request["metadata"]["generation"], "conditions": [condition]}}),
        );
    }

    /// The responder: moves the work of the Eviction's pod, and then deletes that pod.
    fn hand_over(&self, scene: &Scene) -> Pod {
        let name = text(&api::list(&format!("{}/evictions", self.0))[0]["spec"]["target"]["pod"]["name"]);
        let successor = scene.pod("successor").on(&scene.add_node("other")).create();
        // Longer than last-call waits for a controller's first answer.
        sleep(6.0);
        api::delete(&format!("/api/v1/namespaces/{}/pods/{name}", scene.name), 5);
        successor
    }

    fn wait_until_clean(&self) {
        wait_until("the requests to be deleted", || self.requests().is_empty());
    }
}

fn responsive(scene: &Scene) -> Pod {
    scene.pod("db").grace(5).annotated("last-call/removal", "request").start()
}

fn was_withdrawn(scene: &Scene) -> bool {
    scene
        .calls()
        .of("patch", "evictionrequests")
        .iter()
        .any(|call| call.body["spec"]["intent"] == "Withdrawn" && call.code == 200)
}

#[test]
fn a_responder_hands_over_and_last_call_never_deletes() {
    let scene = Scene::new();
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    let drain = scene.command("drain --deadline 2m -o json").start();

    assert_eq!(controller.accept()["spec"]["target"]["pod"], json!({"name": db.name, "uid": db.uid}));
    let successor = controller.hand_over(&scene);

    let result = drain.end().with_status(0).json();
    assert_eq!(
        (&entry(&result, &db)["method"], &entry(&result, &db)["outcome"]),
        (&json!("request"), &json!("gone"))
    );
    assert!(scene.calls().to(&db).is_empty() && successor.is_untouched() && !was_withdrawn(&scene));
    assert_eq!(scene.calls().of("delete", "evictionrequests").len(), 1);
    controller.wait_until_clean();
}

#[test]
fn with_a_stalled_responder_the_pod_is_deleted_in_time_for_its_whole_grace() {
    let scene = Scene::new();
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    let drain = scene.command("drain --deadline 16s -o json").start();

    controller.accept();

    let (result, calls) = (drain.end().with_status(0).json(), scene.calls());
    assert_within("its lead on the deadline", seconds(&result["deadline"]) - calls.mark(&db).at, 7.0..8.01);
    assert!(calls.removal(&db).grace() == 5.0 && was_withdrawn(&scene));
    controller.wait_until_clean();
}

#[test]
fn a_request_that_fails_goes_on_to_the_eviction_api() {
    let scene = Scene::new();
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    scene.budget("db", "db", 0);
    let drain = scene.command("drain --deadline 10m").start();

    controller.report(&controller.accept(), "True", "NoFurtherResponder");

    assert_has(&drain.end().with_status(0).stderr, &["NoFurtherResponder"]);
    assert!(scene.calls().removal(&db).is_eviction());
}

#[test]
fn a_failure_that_is_left_from_another_requester_ends_no_hand_over() {
    let scene = Scene::new();
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    let drain = scene.command("drain --deadline 10m -o json").start();

    controller.report(&controller.accept(), "True", "CanceledDueToNoRequesters");
    controller.hand_over(&scene);

    assert_eq!(entry(&drain.end().with_status(0).json(), &db)["method"], "request");
    assert!(scene.calls().to(&db).is_empty());
}

#[test]
fn a_request_that_an_earlier_drain_withdrew_and_left_behind_is_opened_again() {
    let scene = Scene::new();
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    let metadata = json!({"name": format!("last-call-{}", db.uid), "labels": {"last-call/node": scene.node}});
    let spec = json!({"target": {"pod": {"name": db.name, "uid": db.uid}}, "requester": "last-call/drain", "intent": "Withdrawn"});
    let left = json!({"apiVersion": "lifecycle.k8s.io/v1alpha1", "kind": "EvictionRequest", "metadata": metadata, "spec": spec});
    let left = api::create(&format!("{}/evictionrequests", controller.0), &left);
    controller.report(&left, "True", "NoFurtherResponder");

    let drain = scene.command("drain --deadline 10m -o json").start();

    let is_open = |request: &Value| request["spec"]["intent"] == "Eviction";
    wait_until("the request to be open", || controller.requests().iter().any(is_open));
    assert_eq!(controller.accept()["metadata"]["labels"]["last-call/by-hand"], "true");
    controller.hand_over(&scene);
    assert_eq!(entry(&drain.end().with_status(0).json(), &db)["method"], "request");
    assert!(scene.calls().to(&db).is_empty());
}

#[test]
fn without_a_controller_a_permission_or_the_api_the_pod_goes_another_way() {
    for (lacking, said) in
        [("controller", "no controller answers"), ("permission", "(403)"), ("api", "(404)")]
    {
        let mut scene = Scene::new();
        let (controller, db, proxy) = (Controller::of(&scene), responsive(&scene), scene.proxy());
        match lacking {
            "permission" => scene.deny(&[("create", "evictionrequests")]),
            "api" => proxy.only(|request| request.path().contains("lifecycle.k8s.io"), Fault::Status(404)),
            _ => {}
        }

        let ended = scene.command("drain --deadline 4m -o json").run().with_status(0);

        assert_has(&ended.stderr, &[said]);
        assert_eq!(entry(&ended.json(), &db)["method"], "delete");
        controller.wait_until_clean();
    }
}

#[test]
fn a_403_that_passes_costs_no_hand_over() {
    let mut scene = Scene::new();
    let (controller, db, proxy) = (Controller::of(&scene), responsive(&scene), scene.proxy());
    let is_creation =
        |request: &Request| request.method == "POST" && request.path().ends_with("/evictionrequests");
    let since = std::sync::OnceLock::new();
    proxy.only(
        move |request| is_creation(request) && now() < since.get_or_init(now) + 2.0,
        Fault::Status(403),
    );
    let drain = scene.command("drain --deadline 2m -o json").start();

    controller.accept();
    controller.hand_over(&scene);

    assert_eq!(entry(&drain.end().with_status(0).json(), &db)["method"], "request");
}

#[test]
fn a_pod_whose_grace_does_not_fit_gets_no_request() {
    let scene = Scene::new();
    let (_controller, db) = (Controller::of(&scene), responsive(&scene));

    scene.command("drain --deadline 7s").run().with_status(0);

    assert!(db.is_gone() && scene.calls().of("create", "evictionrequests").is_empty());
}

#[test]
fn a_withdrawn_notice_withdraws_its_requests_even_after_a_restart() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    let first = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    controller.accept();
    wait_until("the record", || !scene.record()["drain"].is_null());
    drop(first);

    cloud.withdraw();
    let _agent = scene.agent(&cloud, "");

    controller.wait_until_clean();
    assert!(was_withdrawn(&scene) && db.is_untouched());
}

#[test]
fn a_withdrawn_notice_leaves_the_request_of_a_drain_by_hand() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    let _by_hand = scene.command("drain").start();
    controller.accept();
    let agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    agent.wait_for_log("regular tier begins");
    agent.signal("TERM");
    agent.wait_for_log("the drain comes first");
    let withdrawn = now();

    cloud.withdraw();

    agent.end().with_status(0);
    let calls = scene.calls();
    assert!(
        calls.of("list", "evictionrequests").iter().any(|call| call.at > withdrawn),
        "it ended before taking anything back"
    );
    assert!(controller.requests().len() == 1 && !was_withdrawn(&scene) && db.is_untouched());
}

#[test]
fn ctrl_c_withdraws_its_own_requests_and_leaves_the_agents() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    let _agent = scene.agent(&cloud, "--exclude-selector app=queue");
    cloud.preempt(120.0);
    controller.accept();
    scene.pod("queue").annotated("last-call/removal", "request").start();
    let by_hand = scene.command("drain --pod-selector app=queue").start();
    wait_until("its request", || controller.requests().len() == 2);

    by_hand.signal("INT");

    by_hand.end().with_status(3);
    let left: Vec<_> =
        controller.requests().iter().map(|left| text(&left["spec"]["target"]["pod"]["uid"])).collect();
    assert_eq!(left, [db.uid]);
}

#[test]
fn ctrl_c_leaves_the_agents_request_for_a_pod_that_both_wait_for() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (controller, db) = (Controller::of(&scene), responsive(&scene));
    let _agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    controller.accept();
    let by_hand = scene.command("drain --log-level debug").start();
    wait_until("both to follow it", || scene.calls().of("watch", "evictionrequests").len() >= 4);

    by_hand.signal("INT");

    by_hand.end().with_status(3);
    assert!(controller.requests().len() == 1 && !was_withdrawn(&scene) && db.is_untouched());
}

#[test]
fn restore_fails_while_a_request_cannot_be_withdrawn() {
    let scene = Scene::new();
    let (controller, _db) = (Controller::of(&scene), responsive(&scene));
    let killed = scene.command("drain").start();
    controller.accept();
    drop(killed);
    scene.deny(&[("patch", "evictionrequests")]);

    assert_has(
        &scene.command("restore").run().with_status(1).stderr,
        &["was not withdrawn", "not fully restored"],
    );

    scene.deny(&[]);
    scene.command("restore").run().with_status(0);
    assert!(controller.requests().is_empty());
}
