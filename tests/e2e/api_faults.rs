//! An API server that is slow, away or wrong, one fault at a time.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use crate::prelude::*;
use crate::support::pki::Identity;

#[test]
fn a_held_write_cannot_touch_the_pods_successor() {
    for held in [is_mark, is_delete] {
        let mut scene = Scene::new();
        let db = scene.pod("db-0").owned_by("StatefulSet").start();
        let keeps_it_running = scene.pod("slow").never_stops().start();
        let (proxy, gate, first) = (scene.proxy(), Arc::new(Barrier::new(2)), AtomicBool::new(true));
        let at_gate = gate.clone();
        proxy.set(move |request| match request {
            _ if !held(request) || !request.path().contains("db-0") => Fault::None,
            _ if !first.swap(false, SeqCst) => Fault::Stall,
            _ => {
                at_gate.wait();
                at_gate.wait();
                Fault::None
            }
        });
        let drain = scene.command("drain --deadline 2m").start();

        gate.wait();
        api::delete(&db.path(), 0);
        let reborn = scene.pod("db-0").on(&scene.add_node("other")).create();
        gate.wait();

        wait_until("the held write to be refused", || {
            scene.calls().to(&db).iter().any(|call| [409, 422].contains(&call.code))
        });
        api::delete(&keeps_it_running.path(), 0);
        drain.end().with_status(0);
        assert!(reborn.is_untouched() && scene.calls().to(&db).iter().all(|call| call.pin() == db.uid));
    }
}

#[test]
fn an_error_is_never_read_as_gone() {
    let mut scene = Scene::new();
    let web = scene.pod("web").needs(8).start();
    let proxy = scene.proxy();
    let drain = scene.command("drain --deadline 60s -o json").start();
    wait_until("the delete", || web.is_deleted());

    for code in [500, 404] {
        proxy.set(move |_| Fault::Status(code));
        proxy.server.drop_connections();
        sleep(1.5);
    }
    proxy.heal();

    let result = drain.end().with_status(0).json();
    assert!(seconds(&result["endedAt"]) > scene.calls_by("admin").removal(&web).at);
}

#[test]
fn a_stalled_watch_is_noticed_within_ten_seconds() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").needs(1).start();
    let dns = scene.pod("dns").system().start();
    let proxy = scene.proxy();
    let agent = scene.agent(&cloud, "--window preemption=2m");
    proxy.server.stall_connections();
    cloud.preempt(120.0);
    // Evicted, if it is the list of budgets that draws a dead connection.
    agent.wait_for_log(" with grace ");

    let stalled = now();
    proxy.server.stall_connections();

    assert_eq!(agent.result()["outcome"], "drained");
    assert!(web.is_gone());
    assert_within("the system tier's wait", scene.calls().removal(&dns).at - stalled, 0.0..10.0);
}

#[test]
fn an_expired_watch_is_followed_by_a_list() {
    let mut scene = Scene::new();
    let web = scene.pod("web").needs(1).start();
    let proxy = scene.proxy();
    proxy.set(|_| Fault::Expired);

    let ended = scene.command("drain --deadline 2m -o json").run().with_status(0);

    assert_eq!(entry(&ended.json(), &web)["outcome"], "gone");
    let calls = scene.calls();
    let lists = calls.of("list", "pods");
    assert!(calls.of("watch", "pods").is_empty() && lists.len() > 2);
    let cached = lists.iter().filter(|list| list.uri.contains("resourceVersion=0"));
    assert_eq!(cached.count(), 1, "a later list from the cache could be older than what has been seen");
}

#[test]
fn what_happens_while_a_watch_is_expiring_is_not_missed() {
    let mut scene = Scene::new();
    let web = scene.pod("web").never_stops().start();
    let proxy = scene.proxy();
    let drain = scene.command("drain --deadline 2m -o json").start();
    wait_until("a watch that works", || web.is_deleted() && !scene.calls().of("watch", "pods").is_empty());

    proxy.set(|_| Fault::Expired);
    proxy.server.drop_connections();
    let late = scene.pod("late").start();
    wait_until("the late pod to go", || late.is_gone());
    api::delete(&web.path(), 0);

    let result = drain.end().with_status(0).json();
    assert!([web, late].iter().all(|pod| entry(&result, pod)["outcome"] == "gone"));
}

fn is_cached(request: &Request) -> bool {
    request.path() == "/api/v1/pods" && request.query("resourceVersion") == Some("0")
}

fn stale_list(pods: &[&Value]) -> Fault {
    Fault::Stale(json!({"metadata": {"resourceVersion": "1"}, "items": pods}).to_string().leak())
}

#[test]
fn a_cache_that_shows_only_a_pod_that_has_left_ends_neither_the_tier_nor_the_drain() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let (left, dns) = (scene.pod("left").start(), scene.pod("dns").system().start());
    let mut last_seen = left.read().unwrap();
    last_seen["metadata"]["resourceVersion"] = json!("1");
    api::delete(&left.path(), 0);
    let web = scene.pod("web").needs(1).start();
    let list = stale_list(&[&last_seen, &dns.read().unwrap()]);
    let event = Fault::Stale(format!("{}\n", json!({"type": "DELETED", "object": last_seen})).leak());
    let proxy = scene.proxy();
    proxy.set(move |request| match request.query("resourceVersion") {
        _ if is_cached(request) => list,
        Some("1") => event,
        _ => Fault::None,
    });
    let agent = scene.agent(&cloud, "");

    cloud.preempt(30.0);

    assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
    assert!(scene.calls().removal(&dns).at > scene.calls_by("admin").stopped(&web).unwrap());
    assert!(!agent.log().contains("watch pods failed"), "the second list came of a broken watch");
}

#[test]
fn an_empty_cache_is_no_success_while_no_current_list_can_be_had() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
    scene.pod("web").start();
    let (proxy, empty) = (scene.proxy(), stale_list(&[]));
    proxy.set(move |request| match request.path() {
        _ if is_cached(request) => empty,
        "/api/v1/pods" => Fault::Status(500),
        _ => Fault::None,
    });
    let agent = scene.agent(&cloud, "");

    cloud.preempt(8.0);

    let result = agent.result();
    assert_eq!(result["outcome"], "incomplete");
    assert_has(&text(&result["error"]), &["could not be listed"]);
}

#[test]
fn the_first_list_comes_from_the_servers_cache_but_an_empty_one_proves_nothing() {
    for (fault, from_the_cache) in [(Fault::None, true), (stale_list(&[]), false)] {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
        let web = scene.pod("web").start();
        let proxy = scene.proxy();
        proxy.set(move |request| match request.query("resourceVersion") {
            _ if is_cached(request) => fault,
            Some("1") => Fault::Stall,
            _ => Fault::None,
        });
        let agent = scene.agent(&cloud, "");

        cloud.preempt(30.0);

        assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
        let calls = scene.calls();
        let cached: Vec<_> =
            calls.of("list", "pods").iter().map(|call| call.uri.contains("resourceVersion=0")).collect();
        assert_eq!(cached, [from_the_cache]);
    }
}

#[test]
fn a_rotated_ca_token_and_certificate_are_picked_up() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").start();
    let proxy = scene.proxy();
    let rotate = |scene: &Scene| {
        let ca = Identity::issue(&scene.folder.join("ca"), "/CN=rotating-ca", None);
        let [server, client] = ["server", "client"]
            .map(|name| Identity::issue(&scene.folder.join(name), &format!("/CN={name}"), Some(&ca)));
        let request = json!({"spec": {"expirationSeconds": 600 + fastrand::u32(..9999)}});
        let token = api::create(
            &format!("/api/v1/namespaces/{}/serviceaccounts/default/token", scene.name),
            &request,
        );
        let token = text(&token["status"]["token"]);
        let user = format!(
            "tokenFile: {}, client-certificate: {}, client-key: {}",
            scene.write("token", &token),
            client.certificate(),
            client.key()
        );
        let kubeconfig =
            scene.kubeconfig_for(&user).replace(&Identity::of_testbed("ca").certificate(), &ca.certificate());
        proxy.server.set_tls(server.serving(Some(&ca)));
        let is_current =
            move |request: &Request| request.header("authorization") == Some(&format!("Bearer {token}"));
        proxy.only(move |request| !is_current(request), Fault::Status(401));
        proxy.server.drop_connections();
        scene.write("rotating.kubeconfig", kubeconfig)
    };
    let agent = scene.agent(&cloud, &format!("--kubeconfig {}", rotate(&scene)));

    rotate(&scene);
    cloud.preempt(30.0);

    assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
}

#[test]
fn deletes_follow_within_five_seconds_of_the_apis_return() {
    for away in [None, Some(Fault::Stall), Some(Fault::Reset), Some(Fault::Throttle(1))] {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
        let web = scene.pod("web").grace(600).start();
        let proxy = scene.proxy();
        let agent = scene.agent(&cloud, "");
        match away {
            Some(fault) => proxy.set(move |_| fault),
            None => proxy.server.close(),
        }
        cloud.preempt(30.0);
        sleep(4.5);

        let back = now();
        proxy.heal();

        let (result, calls) = (agent.result(), scene.calls());
        let delete = calls.removal(&web);
        assert_within(&format!("the delay after {away:?}"), delete.at - back, 0.0..5.0);
        assert_within(
            "the time to spare",
            seconds(&result["deadline"]) - delete.at - delete.grace(),
            1.5..3.0,
        );
    }
}

#[test]
fn a_pod_first_reached_after_its_cut_off_may_use_the_reserve_for_its_minimum_grace() {
    let mut scene = Scene::new();
    let web = scene.pod("web").start();
    scene.pod("dns").system().never_stops().start();
    let (proxy, began) = (scene.proxy(), now());
    proxy.only(move |request| is_removal(request) && now() < began + 7.5, Fault::Status(503));

    scene.command("drain --deadline 15s --system-pod-grace-period 7s --min-grace 5s").run().with_status(3);

    assert_within("its grace", scene.calls().removal(&web).grace(), 3.0..6.0);
}

#[test]
fn a_failing_mark_holds_its_delete_a_second_and_is_tried_again() {
    let mut scene = Scene::new();
    let web = scene.pod("web").never_stops().start();
    let proxy = scene.proxy();
    proxy.only(is_mark, Fault::Status(500));
    let drain = scene.command("drain --deadline 2m -o json").start();

    wait_until("the delete", || web.is_deleted());
    assert!(!web.is_marked());
    proxy.heal();
    wait_until("the mark", || web.is_marked());

    api::delete(&web.path(), 0);
    let result = drain.end().with_status(0).json();
    assert_within(
        "the delete's wait",
        scene.calls().removal(&web).at - seconds(&result["startedAt"]),
        1.0..3.0,
    );
}

#[test]
fn pods_whose_requests_hang_hold_up_no_other() {
    let mut scene = Scene::new();
    scene.pods("stuck", 20, |pod| pod);
    let free = scene.pods("free", 5, |pod| pod);
    let proxy = scene.proxy();
    proxy.only(|request| request.path().contains("/pods/stuck"), Fault::Stall);

    let result = scene.command("drain --deadline 8s -o json").run().with_status(3).json();

    assert!(free.iter().all(|pod| entry(&result, pod)["outcome"] == "gone"));
}

#[test]
fn a_lost_reply_is_still_accounted_for() {
    let mut scene = Scene::new();
    let web = scene.pod("web").grace(9).needs(1).start();
    let proxy = scene.proxy();
    proxy.only(is_delete, Fault::LoseReply);

    let result = scene.command("drain --deadline 2m -o json").run().with_status(0).json();

    assert_eq!(
        (&entry(&result, &web)["method"], &entry(&result, &web)["graceSeconds"]),
        (&json!("delete"), &json!(9))
    );
}

#[test]
fn a_drain_that_never_sees_its_pods_is_incomplete() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let proxy = scene.proxy();
    let agent = scene.agent(&cloud, "--window preemption=3s");
    proxy.server.close();

    cloud.preempt(3.0);

    assert_eq!(agent.result()["outcome"], "incomplete");
    assert_has(&text(&agent.result()["error"]), &["could not be listed"]);
}

#[test]
fn a_request_that_is_lost_on_a_slow_server_is_sent_again_before_its_limit() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").start();
    let (proxy, first) = (scene.proxy(), AtomicBool::new(true));
    let agent = scene.agent(&cloud, "--window preemption=2m");
    proxy.set(move |request| {
        if is_delete(request) && first.swap(false, SeqCst) { Fault::Stall } else { Fault::Latency(0.7) }
    });

    cloud.preempt(120.0);

    assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
    assert!(!agent.log().contains("delete pod failed"), "it waited for the request's limit");
}

#[test]
fn retry_after_is_honoured_up_to_three_seconds() {
    for (advised, waited) in [(1, 1.0..3.0), (600, 3.0..5.0)] {
        let mut scene = Scene::new();
        scene.pod("web").start();
        let (proxy, first) = (scene.proxy(), AtomicBool::new(true));
        let requests = proxy.record(move |request| {
            if is_delete(request) && first.swap(false, SeqCst) {
                Fault::Throttle(advised)
            } else {
                Fault::None
            }
        });

        scene.command("drain --deadline 2m").run().with_status(0);

        let requests = requests.lock().unwrap();
        let deletes: Vec<_> = requests.iter().filter(|request| is_delete(request)).collect();
        assert_within("the pause", deletes[1].at - deletes[0].at, waited);
    }
}

#[test]
fn the_deadline_cuts_no_retry_after_short() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.pod("web").start();
    let proxy = scene.proxy();
    let requests = proxy.record(|request| if is_delete(request) { Fault::Throttle(3) } else { Fault::None });
    let deletes = || -> Vec<_> {
        requests.lock().unwrap().iter().filter(|request| is_delete(request)).map(|delete| delete.at).collect()
    };
    let _agent = scene.agent(&cloud, "--window preemption=5s");

    cloud.preempt(5.0);

    wait_until("deletes on both sides of the deadline", || deletes().len() >= 4);
    assert!(deletes().is_sorted_by(|one, next| next - one >= 3.0), "{:?}", deletes());
}

#[test]
fn behind_a_starved_watch_one_list_confirms_the_deletes_and_none_is_repeated() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let pods = scene.pods("web", 3, Draft::never_stops);
    let proxy = scene.proxy();
    proxy.only(|request| is_watch(request) && request.path() == "/api/v1/pods", Fault::Stale(""));
    let _agent = scene.agent(&cloud, "--window preemption=2m");

    let noticed = cloud.preempt(120.0) - 120.0;

    wait_until("the deletes", || pods.iter().all(Pod::is_deleted));
    sleep(23.0);
    let calls = scene.calls();
    let lists = calls.of("list", "pods").into_iter().filter(|list| list.at > noticed - 1.0);
    let cached: Vec<_> = lists.map(|list| list.uri.contains("resourceVersion=0")).collect();
    assert_eq!((calls.of("delete", "pods").len(), cached), (3, vec![true, false]));
}

#[test]
fn the_self_check_leaves_a_drain_its_connections() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").never_stops().start();
    let proxy = scene.proxy();
    // A self-check that fails comes round within seconds.
    let is_review = |request: &Request| request.path().ends_with("/selfsubjectaccessreviews");
    let requests =
        proxy.record(move |request| if is_review(request) { Fault::Status(400) } else { Fault::None });
    let reviews = || requests.lock().unwrap().iter().filter(|request| is_review(request)).count();
    let agent = scene.agent_command(&cloud, "--window preemption=2m --log-level debug").start();
    agent.wait_for_log("loading the credential again");

    cloud.preempt(120.0);

    wait_until("the delete", || web.is_deleted());
    let (before, log) = (reviews(), agent.log().len());
    wait_until("two more self-checks", || reviews() >= before + 2);
    assert!(!agent.log().split_off(log).contains("loading the credential again"));
}
