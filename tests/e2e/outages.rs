//! A result names workloads and outages, and claims no more than the drain did.

use crate::check::answer;
use crate::listen::Endpoint;
use crate::prelude::*;
use crate::status::{status, wait_for_reason};
use crate::support::kubelet;

pub fn expose(scene: &Scene, name: &str, spec: &Value) {
    let mut whole = json!({"selector": {"app": name}, "ports": [{"port": 80}]});
    whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    let services = format!("/api/v1/namespaces/{}/services", scene.name);
    api::create(&services, &json!({"metadata": {"name": name}, "spec": whole}));
}

/// A Deployment with a Service, whose one pod is not replaced first.
pub fn single(scene: &Scene, draft: Draft) -> App {
    App::deploy(scene, draft, json!({"strategy": {"type": "Recreate"}}), 0).exposed(&json!({}))
}

fn names(result: &Value) -> Vec<String> {
    let outages = result["outages"].as_array().unwrap().iter();
    outages.map(|it| format!("{}/{}", text(&it["kind"]), text(&it["name"]))).collect()
}

fn is_service_read(request: &Request) -> bool {
    request.query("labelSelector").is_some() && request.path().ends_with("/pods")
}

#[test]
fn only_a_workload_whose_clients_have_no_pod_left_is_an_outage_and_the_dry_run_and_check_foresee_it() {
    let scene = Scene::new();
    let elsewhere = scene.add_node("other");
    let member = |name: &str, app| {
        let pod = scene.pod(app).owned_by("StatefulSet").set(&["metadata", "name"], name);
        pod.set(&["metadata", "labels", "member"], name)
    };
    let single = single(&scene, scene.pod("single"));
    App::deploy(&scene, scene.pod("spread"), json!({"replicas": 2, "strategy": {"type": "Recreate"}}), 1)
        .exposed(&json!({}));
    for (name, app) in [("pair-0", "pair"), ("pair-1", "pair"), ("db-0", "db"), ("worker-0", "worker")] {
        member(name, app).start();
    }
    kubelet::run(&member("db-1", "db").on(&elsewhere).create());
    scene.pod("canary").app("shop").start();
    kubelet::run(&scene.pod("stable").app("shop").on(&elsewhere).create());
    for name in ["pair", "db", "shop"] {
        expose(&scene, name, &json!({}));
    }
    expose(&scene, "primary", &json!({"selector": {"member": "db-0"}}));
    expose(&scene, "worker", &json!({"ports": [{"name": "metrics", "port": 80}]}));
    let expected = ["StatefulSet/pair", "Deployment/single"];

    let foreseen = scene.command("drain --deadline 1m --dry-run -o json").run().with_status(0).json();
    let shown = scene.command("drain --deadline 1m --dry-run").run().with_status(0).stdout;
    let checked = scene.command("check --provider none").run().with_status(0).stdout;
    let result = scene.command("drain --deadline 1m -o json").run().with_status(0).json();

    assert!(names(&foreseen) == expected && names(&result) == expected, "{foreseen:#}{result:#}");
    assert_has(&answer(&checked, "outages in"), &["warn", "/pair (StatefulSet)", "/single (Deployment)"]);
    assert_has(&shown, &["would have no Ready pod", "/single (Deployment)"]);
    assert!(result["outages"][0]["namespace"] == *scene.name && result["outagesError"].is_null());
    assert_eq!(entry(&result, &single.pods[0])["workload"], json!({"kind": "Deployment", "name": "single"}));
    assert!(result["pods"].as_array().unwrap().iter().all(|pod| pod["workload"]["name"].is_string()));
}

#[test]
fn an_outage_is_named_in_the_game_days_summary_the_event_the_webhook_the_metrics_and_status() {
    let (scene, cloud, receiver, endpoint) =
        (Scene::new(), Cloud::start("aws"), Recorder::accepting(), Endpoint::new());
    single(&scene, scene.pod("single"));
    let _agent = scene.agent(&cloud, &format!("--webhook-url {} {}", receiver.server.url(), endpoint.flag()));
    wait_for_reason(&scene, "Armed");
    let name = format!("{}/single (Deployment)", scene.name);

    let summary = scene.command(&format!("simulate {} --yes --keep", scene.node)).run().with_status(0).stdout;

    assert_has(&summary, &["Outage: its Service had no Ready pod", &name, "with 1 outage"]);
    let event = wait_for("the Event", || {
        api::events("default", &scene.node).into_iter().find(|it| it["reason"] == "Drained")
    });
    assert!(event["type"] == "Warning" && text(&event["message"]).contains(&name), "{event}");
    let call: Value =
        serde_json::from_str(&wait_for("the webhook", || receiver.requests().into_iter().nth(1)).body)
            .unwrap();
    assert!(text(&call["text"]).contains(&name) && names(&call["result"]) == ["Deployment/single"], "{call}");
    assert_has(
        &endpoint.get("/metrics").1,
        &["last_call_outages_total 1", r#"workload_kind="Deployment",workload="single"}"#],
    );
    assert_eq!(names(&status(&scene, 0)), ["Deployment/single"]);
}

#[test]
fn an_outage_that_is_over_by_the_result_counts_and_a_gap_that_the_sleep_covers_does_not() {
    let scene = Scene::new();
    let mut sleeper = scene.pod("sleeper").grace(600).never_stops();
    sleeper.object["spec"]["containers"][0]["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["sleep", "300"]}}});
    let (brief, sleeper) = (single(&scene, scene.pod("brief")), single(&scene, sleeper));
    let drain = scene.command("drain --deadline 1h -o json").start();
    drain.wait_for_log("outage:");

    brief.start_one_elsewhere();
    sleeper.start_one_elsewhere();
    api::delete(&sleeper.pods[0].path(), 0);

    assert_eq!(names(&drain.end().with_status(0).json()), ["Deployment/brief"]);
}

#[test]
fn a_pod_that_was_replaced_first_costs_no_further_read_and_one_that_waited_in_vain_is_an_outage() {
    let scene = Scene::new();
    let web = App::serving(&scene, 1);
    App::deploy(&scene, scene.pod("stuck"), json!({}), 0).exposed(&json!({}));
    let drain = scene.command("drain --deadline 20s -o json").start();

    web.start_one_elsewhere();

    assert_eq!(names(&drain.end().with_status(0).json()), ["Deployment/stuck"]);
    let calls = scene.calls();
    let paged = calls.of("list", "pods").into_iter().filter(|call| call.uri.contains("limit=100"));
    assert_eq!(paged.map(|call| call.uri.contains("stuck")).collect::<Vec<_>>(), [true]);
}

#[test]
fn reads_that_are_refused_or_hang_delay_no_delete_and_the_result_says_that_it_does_not_know() {
    for (fault, why) in [(Fault::Stall, "in time"), (Fault::Status(400), "cannot be listed")] {
        let mut scene = Scene::new();
        let (db, dns) = (scene.pod("db").start(), scene.pod("dns").system().never_stops().start());
        expose(&scene, "db", &json!({}));
        let proxy = scene.proxy();
        proxy.only(is_service_read, fault);
        let drain = scene.command("drain --deadline 1h -o json").start();

        wait_until("the next tier", || db.is_gone() && dns.is_deleted());
        api::delete(&dns.path(), 0);

        let result = drain.end().with_status(0).json();
        assert!(names(&result).is_empty() && text(&result["outagesError"]).contains(why), "{result}");
    }
}

#[test]
fn a_restarted_agent_still_names_an_outage_whose_pod_has_gone() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (single, slow) =
        (single(&scene, scene.pod("single")), scene.pod("slow").grace(90).never_stops().start());
    let agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    wait_until("the record", || single.pods[0].is_gone() && scene.record()["drain"]["outages"].is_array());

    drop(agent);
    let agent = scene.agent(&cloud, "");
    api::delete(&slow.path(), 0);

    assert_eq!(names(&agent.result()), ["Deployment/single"]);
}

#[test]
fn only_a_container_that_is_killed_after_the_delete_and_not_for_its_memory_makes_a_pod_killed() {
    let scene = Scene::new();
    let ended = |reason: &str, age: f64| json!({"terminated": {"exitCode": 137, "reason": reason, "finishedAt": format!("{:.0}", timestamp(now() - age))}});
    let report = |pod: &Pod, state: Value, last: Value| {
        let status = json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state, "lastState": last});
        api::patch(&format!("{}/status", pod.path()), &json!({"status": {"containerStatuses": [status]}}));
    };
    let pods = ["old", "looping", "hungry", "slow"].map(|name| scene.pod(name).never_stops().start());
    let [old, looping, hungry, slow] = &pods;
    let probe_kill = ended("Error", 60.0);
    report(old, ended("OOMKilled", 3600.0), json!({}));
    report(looping, json!({"waiting": {"reason": "CrashLoopBackOff"}}), probe_kill.clone());
    let drain = scene.command("drain --deadline 2m -o json").start();
    wait_until("the deletes", || pods.iter().all(Pod::is_deleted));

    report(looping, probe_kill, json!({}));
    report(hungry, ended("OOMKilled", 0.0), json!({}));
    report(slow, ended("Error", 0.0), json!({}));
    for pod in &pods {
        api::delete(&pod.path(), 0);
    }

    let result = drain.end().with_status(0).json();
    let told =
        pods.each_ref().map(|pod| json!([entry(&result, pod)["killed"], entry(&result, pod)["exitCodes"]]));
    assert_eq!(json!(told), json!([[false, {}], [false, {}], [false, {"main": 137}], [true, {"main": 137}]]));
}

#[test]
fn a_node_that_could_not_be_cordoned_and_has_pods_again_is_not_drained() {
    let scene = Scene::new();
    scene.pod("web").deploy("Deployment", json!({}));
    scene.deployed("web", 1);
    scene.deny(&[("patch", "nodes")]);

    let result = scene.command("drain -o json").run().with_status(3).json();

    assert_eq!(result["outcome"], "incomplete");
    let left: Vec<_> =
        result["pods"].as_array().unwrap().iter().filter(|pod| pod["outcome"] != "gone").collect();
    assert!(left.len() == 1 && text(&left[0]["reason"]).contains("could not be cordoned"), "{result:#}");
}

#[test]
fn an_outage_that_is_found_after_the_result_makes_a_second_one() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
    single(&scene, scene.pod("single"));
    let proxy = scene.proxy();
    proxy.only(is_service_read, Fault::Status(503));
    let agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    assert!(agent.result()["outagesError"].is_string());

    proxy.heal();

    let second = agent.nth_result(1);
    assert!(names(&second) == ["Deployment/single"] && second["outagesError"].is_null(), "{second}");
}

#[test]
fn a_dry_run_of_several_nodes_counts_on_none_of_their_pods_unless_a_budget_makes_them_take_turns() {
    let scene = Scene::new();
    let pool = ["a", "b"].map(|name| scene.add_to_pool(name));
    for app in ["bare", "guarded"] {
        for (node, _) in &pool {
            scene.pod(app).set(&["metadata", "name"], format!("{app}-{node}")).on(node).start();
        }
        expose(&scene, app, &json!({}));
    }
    let budget = scene.add_budget("guarded", "guarded", json!({"minAvailable": 1}));
    wait_until("the budget's status", || api::get(&budget)["status"]["disruptionsAllowed"] == 1);
    let foreseen = |nodes: &str| {
        let lines = scene.command(&format!("drain {nodes} --dry-run -o json")).run().with_status(0).stdout;
        names(&serde_json::Deserializer::from_str(&lines).into_iter().next().unwrap().unwrap())
    };

    assert!(foreseen(&pool[0].0).is_empty());
    assert_eq!(foreseen(&format!("-l pool={}", scene.name)), ["ReplicaSet/bare"]);
}
