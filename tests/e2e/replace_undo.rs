//! No detached pod is left without an owner, whoever detached it and however that process ended.

use crate::prelude::*;
use crate::support::process::launched_by;

const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

#[test]
fn a_pod_is_put_back_as_it_was_on_a_withdrawal_also_if_the_agent_was_killed() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = App::deploy(&scene, scene.pod("web").annotated(SYNC_OPTIONS, "Validate=false"), json!({}), 0)
        .exposed(&json!({}));
    let agent = scene.agent(&cloud, "");

    cloud.preempt(120.0);
    web.wait_until_detached(1);
    assert_eq!(web.pods[0].annotation(SYNC_OPTIONS), "Prune=false,Validate=false");
    cloud.withdraw();
    web.wait_until_put_back();

    cloud.preempt(121.0);
    web.wait_until_detached(1);
    drop(agent);
    cloud.withdraw();
    scene.edit_node(&json!({"metadata": {"annotations": {"last-call/state": null}}}));
    let _agent = scene.agent(&cloud, "");
    web.wait_until_put_back();
    assert_eq!(web.pods[0].annotation(SYNC_OPTIONS), "Validate=false");
}

#[test]
fn a_drain_by_hand_puts_the_pod_back_however_it_ends() {
    let scene = Scene::new();
    let web = App::asking(&scene);

    let timed_out = scene.command("drain --timeout 5s").start();
    web.wait_until_detached(1);
    timed_out.end().with_status(3);
    web.wait_until_put_back();

    for signal in ["INT", "HUP"] {
        let interrupted = scene.aim(launched_by(&["env", "--default-signal"], "drain")).start();
        web.wait_until_detached(1);
        interrupted.signal(signal);
        interrupted.end().with_status(3);
        web.wait_until_put_back();
    }

    let killed = scene.command("drain").start();
    web.wait_until_detached(1);
    drop(killed);
    scene.command("restore").run().with_status(0);
    web.wait_until_put_back();
    assert!(web.pods[0].annotation(SYNC_OPTIONS).is_null() && scene.record().is_null());
}

#[test]
fn under_nohup_a_closed_terminal_ends_nothing() {
    let scene = Scene::new();
    let web = App::asking(&scene);
    let drain = scene.aim(launched_by(&["nohup"], "drain")).start();
    web.wait_until_detached(1);

    drain.signal("HUP");
    sleep(1.0);
    web.start_one_elsewhere();

    drain.end().with_status(0);
}

#[test]
fn the_agent_leaves_a_drain_by_hand_its_pod_and_puts_it_back_once_that_was_killed() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = App::asking(&scene);
    let agent = scene.agent(&cloud, "");
    let drain = scene.command("drain").start();
    web.wait_until_detached(1);
    let replacement = web.unscheduled();

    cloud.preempt(240.0);
    wait_until("the agent's drain", || !scene.record()["drain"].is_null());
    cloud.withdraw();
    agent.wait_for_log("called off");
    sleep(2.0);
    assert!(!replacement.is_deleted() && web.detached() == 1);

    drop(drain);
    web.wait_until_put_back();
    assert!(scene.is_cordoned());
}

#[test]
fn ctrl_c_beside_a_notice_leaves_the_agents_work() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = App::serving(&scene, 1);
    let job = scene
        .pod("job")
        .that_can_complete()
        .annotated("last-call/removal", "finish")
        .reading_its_deadline()
        .start();
    let _agent = scene.agent(&cloud, "");
    cloud.preempt(240.0);
    web.wait_until_detached(1);
    let replacement = web.unscheduled();
    let deadline =
        wait_for("the deadline", || Some(job.annotation("last-call/deadline")).filter(Value::is_string));

    let drain = scene.command("drain --deadline 20m").start();
    drain.wait_for_log("left to finish");
    drain.signal("INT");
    drain.end().with_status(3);

    wait_until("the earlier deadline to stand", || job.annotation("last-call/deadline") == deadline);
    sleep(1.0);
    assert!(!replacement.is_deleted() && web.detached() == 1 && web.pods[0].is_marked());
}

#[test]
fn a_pod_that_no_replica_set_will_adopt_is_removed() {
    let scene = Scene::new();
    let [disowned, stopped] = ["disowned", "stopped"]
        .map(|name| App::deploy(&scene, scene.pod(name), json!({}), 0).exposed(&json!({})));
    scene.budget("disowned", "disowned", 1);
    let killed = scene.command("drain --deadline 4m").start();
    disowned.wait_until_detached(1);
    stopped.wait_until_detached(1);
    drop(killed);
    api::delete(&disowned.path(), 0);
    wait_until("its ReplicaSet to go", || disowned.all().len() == 1);
    stopped.pods[0].finish("Failed");

    scene.command("restore").run().with_status(0);

    assert_eq!([disowned.deleted(), stopped.deleted()], [1, 1]);
    assert_eq!(scene.calls().removal(&disowned.pods[0]).grace(), 30.0);
}
