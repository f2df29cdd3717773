//! Replacing a pod first, under the real Deployment and ReplicaSet controllers.

use crate::prelude::*;
use crate::support::kubelet;

/// A Deployment whose pods are all on the scene's node. No node takes their replacements until a test says so.
struct Web<'a> {
    scene: &'a Scene,
    pods: Vec<Pod>,
    elsewhere: String,
}

impl<'a> Web<'a> {
    fn deploy(scene: &'a Scene, replicas: usize, shape: impl Fn(Draft) -> Draft) -> Self {
        scene.allow_replace();
        let draft =
            scene.pod("web").set(&["spec", "nodeName"], Value::Null).set(&["spec", "schedulerName"], "none");
        shape(draft).deploy("Deployment", json!({"replicas": replicas}));
        let mut web = Self { scene, pods: Vec::new(), elsewhere: scene.add_node("elsewhere") };
        for _ in 0..replicas {
            web.place(&scene.node);
        }
        web.pods = scene.deployed("web", replicas);
        web
    }

    fn asking(scene: &'a Scene, replicas: usize) -> Self {
        Self::deploy(scene, replicas, |web| web.annotated("last-call/removal", "replace"))
    }

    fn all(&self) -> Vec<Value> {
        api::list(&format!("/api/v1/namespaces/{}/pods?labelSelector=app=web", self.scene.name))
    }

    fn place(&self, node: &str) -> Pod {
        let pod = wait_for("a new pod", || {
            self.all().iter().find(|pod| pod["spec"]["nodeName"].is_null()).map(Pod::of)
        });
        let binding = json!({"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": node}});
        api::create(&format!("{}/binding", pod.path()), &binding);
        pod
    }

    fn start_one_elsewhere(&self) {
        kubelet::run(&self.place(&self.elsewhere));
    }

    fn wait_until_released(&self) {
        wait_until("the release", || self.all().len() == 2 * self.pods.len());
    }

    fn wait_until_put_back(&self) {
        wait_until("the ReplicaSet to drop the newer pod", || {
            self.all().iter().map(Pod::of).eq(self.pods.clone())
        });
        let metadata = &self.all()[0]["metadata"];
        assert!(
            metadata["ownerReferences"][0]["kind"] == "ReplicaSet"
                && self.pods[0].annotation("last-call/released").is_null()
        );
    }

    fn deleted(&self) -> usize {
        self.pods.iter().filter(|pod| pod.is_deleted()).count()
    }
}

#[test]
fn a_single_replica_serves_on_until_its_replacement_is_ready_elsewhere() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = Web::asking(&scene, 1);
    scene.budget("web", "web", 1);
    let hash = web.all()[0]["metadata"]["labels"]["pod-template-hash"].clone();
    let agent = scene.agent(&cloud, "");

    cloud.preempt(120.0);
    let replacement = web.place(&web.elsewhere);
    sleep(2.0);
    assert!(web.pods[0].is_untouched() && web.pods[0].annotation("last-call/released") == hash);
    assert!(
        scene.read_node()["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null(),
        "it must keep its traffic"
    );
    kubelet::run(&replacement);

    let result = agent.result();
    let facts = ["method", "outcome", "budgetOverridden"].map(|field| &entry(&result, &web.pods[0])[field]);
    assert_eq!(json!(facts), json!(["replace", "gone", false]));
    let calls = scene.calls();
    assert!(calls.removal(&web.pods[0]).is_eviction() && calls.of("patch", "pods").len() == 1);
    assert_eq!(web.all().iter().map(Pod::of).collect::<Vec<_>>(), [replacement]);
}

#[test]
fn each_selected_pod_waits_for_a_replacement_of_its_own() {
    let scene = Scene::new();
    let web = Web::deploy(&scene, 2, |web| web);
    api::patch(
        &format!("/apis/apps/v1/namespaces/{}/deployments/web", scene.name),
        &json!({"spec": {"replicas": 3}}),
    );
    web.start_one_elsewhere();
    let drain = scene.command("drain --replace-selector app=web").start();

    wait_until("the release", || web.all().len() == 5);
    sleep(1.0);
    assert_eq!(web.deleted(), 0, "the replica that was there before is no replacement");
    web.start_one_elsewhere();
    wait_until("one pod to go", || web.deleted() > 0);
    sleep(1.0);
    assert_eq!(web.deleted(), 1);
    web.start_one_elsewhere();

    drain.end().with_status(0);
}

#[test]
fn a_pod_whose_replacement_never_comes_goes_when_its_wait_is_over() {
    let scene = Scene::new();
    let web = Web::asking(&scene, 1);
    let plan = scene.command("drain --deadline 14s --dry-run=server -o json").run().with_status(0).json();
    let planned = entry(&plan, &web.pods[0]);
    assert!(planned["method"] == "replace" && web.all().len() == 1);

    let ended = scene.command("drain --deadline 14s -o json").run().with_status(0);

    let foreseen = seconds(&plan["deadline"]) - seconds(&planned["waitsUntil"]);
    let lead = seconds(&ended.json()["deadline"]) - scene.calls().removal(&web.pods[0]).at;
    assert_within("the eviction's lead on the deadline", lead, foreseen - 1.0..foreseen + 0.5);
    assert_eq!(entry(&ended.json(), &web.pods[0])["method"], "evict");
    assert_has(&ended.stderr, &["no replacement was Ready in time"]);
}

#[test]
fn a_released_pod_is_put_back_on_a_withdrawal_also_if_the_agent_was_killed() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = Web::asking(&scene, 1);
    let agent = scene.agent(&cloud, "");

    cloud.preempt(120.0);
    web.wait_until_released();
    cloud.withdraw();
    web.wait_until_put_back();

    cloud.preempt(121.0);
    web.wait_until_released();
    drop(agent);
    cloud.withdraw();
    scene.edit_node(&json!({"metadata": {"annotations": {"last-call/state": null}}}));
    let _agent = scene.agent(&cloud, "");
    web.wait_until_put_back();
}

#[test]
fn a_restarted_agent_finds_the_replacement_that_came_while_it_was_down() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = Web::asking(&scene, 1);
    let agent = scene.agent(&cloud, "--window preemption=1h");
    cloud.preempt(3600.0);
    web.wait_until_released();

    drop(agent);
    web.start_one_elsewhere();

    let result = scene.agent(&cloud, "--window preemption=1h").result();
    assert_eq!(entry(&result, &web.pods[0])["method"], "replace");
}

#[test]
fn a_drain_by_hand_puts_the_pod_back_however_it_ends() {
    let scene = Scene::new();
    let web = Web::asking(&scene, 1);

    scene.command("drain --timeout 3s").run().with_status(3);
    assert_eq!(scene.calls().of("patch", "pods").len(), 2);
    web.wait_until_put_back();

    let interrupted = scene.command("drain").start();
    web.wait_until_released();
    interrupted.signal("INT");
    web.wait_until_put_back();

    let killed = scene.command("drain").start();
    web.wait_until_released();
    drop(killed);
    scene.command("restore").run().with_status(0);
    web.wait_until_put_back();
}

#[test]
fn a_pod_that_cannot_be_replaced_first_is_warned_of_and_evicted() {
    let scene = Scene::new();
    let web = Web::asking(&scene, 1);
    let asking = |name| scene.pod(name).annotated("last-call/removal", "replace");
    let db = asking("db-0").owned_by("StatefulSet").start();
    let store =
        asking("store").set(&["metadata", "labels", "pod-template-hash"], "abc").claim("data").start();
    scene.bind(scene::SHIPPED_ROLE);
    assert_has(&scene.command("check --provider none").run().stdout, &["warn  may patch pods: no"]);

    let ended = scene.command("drain --deadline 2m").run().with_status(0);

    assert_has(&ended.stderr, &["no Deployment owns it", "would wait for its volume", "replace.enabled"]);
    let calls = scene.calls();
    assert!([&web.pods[0], &db, &store].iter().all(|pod| calls.removal(pod).is_eviction()));
}
