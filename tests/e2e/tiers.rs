//! Who goes when, with how much grace, and who stays.

use crate::prelude::*;

#[test]
fn reserve_shrinks_to_a_share_of_the_window() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let app = scene.pod("app").needs(5).start();
    let dns = scene.pod("dns").system().start();
    let agent = scene.agent(&cloud, "--system-pod-grace-period 30s");

    cloud.preempt(30.0);

    assert_eq!(agent.result()["outcome"], "drained");
    let calls = scene.calls();
    // Half of the window is the reserve, and 2 s are the margin.
    assert_within("the app's grace", calls.removal(&app).grace(), 10.0..13.0);
    assert!(calls.removal(&dns).at > calls.removal(&app).at + 5.0);
    assert!(calls.removals().iter().all(|call| call.grace() >= 1.0));
}

#[test]
fn stragglers_do_not_hold_the_system_tier_past_the_cut_off() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.pods("app", 3, Draft::never_stops);
    let dns = scene.pod("dns").system().start();
    let agent = scene.agent(&cloud, "--window preemption=12s");

    cloud.preempt(12.0);

    let result = agent.result();
    let deadline = seconds(&result["deadline"]);
    assert_within(
        "the system tier's lead on the deadline",
        deadline - scene.calls().mark(&dns).at,
        4.5..6.01,
    );
    assert!(seconds(&result["endedAt"]) < deadline);
    assert_eq!(
        (&result["outcome"], &entry(&result, &dns)["outcome"]),
        (&json!("incomplete"), &json!("gone"))
    );
    wait_until("the conditions", || {
        api::condition(&scene.read_node(), "Drained")["reason"] == "DrainIncomplete"
    });
}

#[test]
fn a_full_node_is_deleted_in_parallel_and_before_its_events() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let pods = scene.pods("web", 110, Draft::never_stops);
    let proxy = scene.proxy();
    let agent = scene.agent(&cloud, "");
    proxy.set(|_| Fault::Latency(0.2));

    let noticed = cloud.preempt(30.0) - 30.0;

    wait_until("an Event for each pod", || {
        agent.log().matches("deleted with grace").count() == 110
            && scene.calls().of("create", "events").len() >= 112
    });
    let calls = scene.calls();
    let last = pods.iter().map(|pod| calls.removal(pod).at).fold(0.0, f64::max);
    assert!(pods.iter().all(|pod| calls.mark(pod).at < calls.removal(pod).at));
    // One after another, they would take 44 s. `scripts/bench` has the real figure.
    assert!(last - noticed < 11.0, "the last delete came after {:.1} s", last - noticed);
    assert!(
        calls
            .of("create", "events")
            .iter()
            .filter(|call| call.namespace == scene.name)
            .all(|call| call.at > last)
    );
    let requests = calls.0.iter().filter(|call| call.at > noticed).count();
    assert!(requests <= 3 * 110 + 30, "{requests} requests");
}

#[test]
fn grace_is_the_pods_own_or_the_rest_of_its_tier() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let [modest, greedy, none] =
        [10, 600, 0].map(|grace| scene.pod(&format!("asks-{grace}")).grace(grace).start());
    let agent = scene.agent(&cloud, "");

    let deadline = cloud.preempt(30.0);

    agent.result();
    let calls = scene.calls();
    assert_eq!((calls.removal(&modest).grace(), calls.removal(&none).grace()), (10.0, 1.0));
    assert_within(
        "its lead on the deadline",
        deadline - calls.removal(&greedy).at - calls.removal(&greedy).grace(),
        1.5..3.0,
    );
}

#[test]
fn a_notice_that_is_nearly_due_or_started_is_planned_as_ten_seconds() {
    for not_before in [Some(6.0), None] {
        let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
        let pods = scene.pods("web", 20, |pod| pod);
        let agent = scene.agent(&cloud, "--deregistration-delay 15s");

        cloud.schedule(&[azure_event("a", "Preempt", not_before.map(|seconds| now() + seconds))]);

        let (result, calls) = (agent.result(), scene.calls());
        let start = seconds(&result["startedAt"]);
        assert_within("the window", seconds(&result["deadline"]) - start, 9.5..10.01);
        assert_within("the wait for the first delete", calls.removals()[0].at - start, 2.5..5.0);
        assert!(pods.iter().all(|pod| (3.0..8.0).contains(&calls.removal(pod).grace())));
    }
}

#[test]
fn a_terminating_pod_is_only_waited_for() {
    let scene = Scene::new();
    let [earlier, running] = ["earlier", "running"].map(|name| scene.pod(name).grace(600).needs(600).start());
    let dns = scene.pod("dns").system().start();
    api::delete(&earlier.path(), 600);

    let result = scene.command("drain --deadline 12s -o json").run().with_status(3).json();

    let calls = scene.calls();
    assert!(calls.to(&earlier).is_empty());
    assert_eq!((calls.to(&running).len(), &entry(&result, &earlier)["method"]), (2, &json!("wait")));
    assert!(calls.removal(&running).grace() <= 10.0 && dns.is_gone());
}

#[test]
fn the_summary_names_only_the_straggler() {
    let scene = Scene::new();
    scene.pods("quick", 9, |pod| pod.grace(1));
    let slow = scene.pod("slow").grace(2).never_stops().start();

    let ended = scene.command("drain --deadline 8s").run().with_status(3);

    assert_has(
        &ended.stdout,
        &[
            "9 pods gone, 1 left",
            "Not confirmed gone: still terminating (deleted at ",
            "grace 2s",
            &slow.id(),
        ],
    );
    assert!(!ended.stdout.contains("quick") && !ended.stdout.contains("killed"), "{}", ended.stdout);
}

#[test]
fn a_log_shipper_outlives_the_app_wherever_it_runs() {
    let scene = Scene::new();
    let app = scene.pod("app").needs(2).start();
    let shipper = scene.pod("shipper").owned_by("DaemonSet").start();

    scene.command("drain --deadline 60s").run().with_status(0);

    assert!(scene.calls().mark(&shipper).at > scene.calls_by("admin").stopped(&app).unwrap());
}

#[test]
fn the_network_agent_outlives_both_earlier_tiers() {
    let scene = Scene::new();
    let app = scene.pod("app").needs(1).start();
    let slow = scene.pod("slow").system().needs(2).start();
    let cni = scene.pod("cni").node_critical_daemon().start();

    scene.command("drain --deadline 60s").run().with_status(0);

    let (marked, kubelet) = (scene.calls().mark(&cni).at, scene.calls_by("admin"));
    assert!(marked > kubelet.removal(&app).at && marked > kubelet.removal(&slow).at);
}

#[test]
fn replacements_are_reported_and_not_chased() {
    let scene = Scene::new();
    let everything = json!([{"operator": "Exists"}]);
    scene.pod("pinned").needs(1).deploy("Deployment", json!({"replicas": 1}));
    scene.pod("daemon").needs(2).set(&["spec", "tolerations"], everything).deploy("DaemonSet", json!({}));
    scene.pod("cni").node_critical_daemon().needs(2).start();
    scene.deployed("pinned", 1);
    scene.deployed("daemon", 1);

    let result = scene.command("drain --deadline 60s -o json").run().with_status(0).json();

    let calls = scene.calls();
    let deletes = |owner: &str| calls.removals().iter().filter(|call| call.name.starts_with(owner)).count();
    assert_eq!((deletes("pinned"), deletes("daemon")), (2, 1));
    let replacements =
        result["pods"].as_array().unwrap().iter().filter(|pod| text(&pod["reason"]).contains("replacement"));
    assert_eq!(replacements.count(), 2, "{result:#}");
}

#[test]
fn a_restarted_agent_leaves_the_replacements_running_too() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    scene.pod("pinned").needs(1).deploy("Deployment", json!({"replicas": 1}));
    scene.deployed("pinned", 1);
    let agent = scene.agent(&cloud, "");
    cloud.preempt(600.0);
    agent.wait_for_log("replacement that its controller");
    scene.wait_until_drained();
    let kept = scene.deployed("pinned", 1).remove(0);

    drop(agent);
    let agent = scene.agent(&cloud, "");
    let late = scene.pod("late").create();

    wait_until("the late pod's result", || agent.stdout().contains(&late.uid));
    assert!(kept.is_untouched() && late.is_gone());
    assert_eq!(scene.record()["drain"]["replacements"], json!([kept.uid]));
}

#[test]
fn no_pod_vetoes_another() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let mut pods = scene.pods("plain", 5, |pod| pod);
    pods.extend(
        [
            scene.pod("scratch").empty_dir(),
            scene.pod("bare").bare(),
            scene.pod("daemon").owned_by("DaemonSet"),
        ]
        .map(Draft::start),
    );
    let mirror = scene.pod("static").bare().annotated("kubernetes.io/config.mirror", "hash").start();
    let agent = scene.agent(&cloud, "");

    cloud.preempt(120.0);

    let result = agent.result();
    assert_eq!(
        (&result["outcome"], &entry(&result, &mirror)["reason"]),
        (&json!("drained"), &json!("mirror pod"))
    );
    assert!(pods.iter().all(Pod::is_gone) && mirror.is_untouched());
}

#[test]
fn a_new_uid_counts_as_gone() {
    let mut scene = Scene::new();
    let db = scene.pod("db-0").owned_by("StatefulSet").never_stops().start();
    let dns = scene.pod("dns").system().start();
    let proxy = scene.proxy();
    proxy.set(|_| Fault::Expired);
    let drain = scene.command("drain --deadline 120s --exclude-selector app=reborn -o json").start();
    wait_until("the delete", || db.is_deleted());
    assert!(dns.is_untouched());

    // No watch shows the gap: the name is on the node in one list and in the next.
    proxy.server.close();
    api::delete(&db.path(), 0);
    let reborn = scene.pod("db-0").app("reborn").start();
    proxy.server.open();

    let result = drain.end().with_status(0).json();
    assert!(dns.is_gone() && reborn.is_untouched());
    assert_eq!([&db, &reborn].map(|pod| text(&entry(&result, pod)["outcome"])), ["gone", "skipped"]);
}

#[test]
fn with_no_kubelet_the_drain_ends_on_time_and_forces_nothing() {
    let mut scene = Scene::new();
    let pod = scene.pod("web").set(&["metadata", "finalizers"], json!(["example.com/keep"])).start();
    scene.kubelet = None;

    let result = scene.command("drain --deadline 6s -o json").run().with_status(3).json();

    assert_within(
        "its lead on the deadline",
        seconds(&result["deadline"]) - seconds(&result["endedAt"]),
        0.0..0.51,
    );
    assert_eq!(entry(&result, &pod)["outcome"], "not-confirmed-gone");
    assert_eq!(pod.read().unwrap()["metadata"]["finalizers"], json!(["example.com/keep"]));
    assert_eq!(scene.calls().to(&pod).len(), 2);
}

#[test]
fn a_pod_held_only_by_finalizers_is_gone() {
    let scene = Scene::new();
    let pod = scene.pod("web").set(&["metadata", "finalizers"], json!(["example.com/keep"])).start();

    let result = scene.command("drain --deadline 60s -o json").run().with_status(0).json();

    assert!(entry(&result, &pod)["outcome"] == "gone" && !pod.is_gone());
}

#[test]
fn finished_pods_are_not_marked() {
    let scene = Scene::new();
    let [failed, succeeded, running] = ["failed", "succeeded", "running"].map(|name| scene.pod(name).start());
    failed.finish("Failed");
    succeeded.finish("Succeeded");

    let result = scene.command("drain --deadline 60s -o json").run().with_status(0).json();

    assert!(failed.is_untouched() && succeeded.is_untouched() && running.is_gone());
    assert_eq!(entry(&result, &failed)["reason"], "finished");
}

#[test]
fn a_pod_that_arrives_in_mid_drain_is_drained_and_one_that_finishes_is_left() {
    let scene = Scene::new();
    let slow = scene.pod("slow").never_stops().start();
    let batch = scene.pod("batch").system().start();
    let drain = scene.command("drain --deadline 60s -o json").start();
    wait_until("the delete", || slow.is_deleted());

    batch.finish("Failed");
    let late = scene.pod("late").create();
    wait_until("the late pod to go", || late.is_gone());
    api::delete(&slow.path(), 0);

    let result = drain.end().with_status(0).json();
    assert_eq!(
        (&entry(&result, &late)["method"], &entry(&result, &batch)["reason"]),
        (&json!("delete"), &json!("finished"))
    );
    assert!(batch.is_untouched());
}

#[test]
fn excluded_pods_stay_and_keep_the_node_tier() {
    let scene = Scene::new();
    let [by_name, by_googles_name, by_label, own] =
        ["a", "b", "c", "own"].map(|name| scene.pod(name).start());
    let agent = scene
        .pod("agent")
        .owned_by("DaemonSet")
        .set(&["metadata", "labels", "app.kubernetes.io/name"], "last-call")
        .start();
    let cni = scene.pod("cni").node_critical_daemon().start();
    let web = scene.pod("web").start();

    let mut command = scene.command(&format!(
        "drain --deadline 60s -o json --exclude-pods {},b:{}",
        by_name.id(),
        scene.name
    ));
    command
        .args(["--exclude-selector", "app in (c, d)"])
        .env("POD_NAME", "own")
        .env("POD_NAMESPACE", &scene.name);
    let result = command.run().with_status(0).json();

    assert!(
        [&by_name, &by_googles_name, &by_label, &own, &agent, &cni].iter().all(|pod| pod.is_untouched())
            && web.is_gone()
    );
    let reasons = [&by_label, &own, &cni].map(|pod| text(&entry(&result, pod)["reason"]));
    assert_eq!(reasons, ["excluded", "last-call's agent", "a pod that stays on the node still needs it"]);
}

#[test]
fn flags_and_annotations_choose_the_tier() {
    let scene = Scene::new();
    let here = scene.pod("here").start();
    let dns = scene.pod("dns").system().start();
    let chosen = scene.pod("chosen").annotated("last-call/tier", "Node").start();
    let misspelt = scene
        .pod("misspelt")
        .annotated("last-call/teir", "node")
        .annotated("last-call/removal", "ask")
        .start();
    let daemon = scene.pod("daemon").owned_by("DaemonSet").start();

    let words =
        format!("drain --deadline 60s -o json --daemonsets KEEP --system-namespaces {},other", scene.name);
    let ended = scene.command(&words).run().with_status(0);

    let tiers = [&here, &dns, &chosen, &misspelt].map(|pod| text(&entry(&ended.json(), pod)["tier"]));
    assert_eq!(tiers, ["system", "regular", "node", "system"]);
    assert_has(&ended.stderr, &["warning", "last-call/teir", "last-call/removal=\"ask\""]);
    assert!(daemon.is_untouched() && misspelt.is_gone());
}

#[test]
fn a_late_tier_is_marked_just_before_its_delete_by_the_servers_clock() {
    let mut scene = Scene::new();
    let app = scene.pod("app").needs(4).start();
    let dns = scene.pod("dns").system().start();
    let proxy = scene.proxy();
    proxy.set(|_| Fault::Skew(300.0));

    scene.command("drain --deadline 4m").run().with_status(0);

    let calls = scene.calls();
    let mark = calls.mark(&dns);
    assert!(mark.at > calls.removal(&app).at + 4.0);
    let stamped = seconds(&mark.body["status"]["conditions"][0]["lastTransitionTime"]);
    assert_within("the mark's time, against ours", stamped - mark.at, 296.0..301.0);
}

#[test]
fn the_tier_flag_and_the_autoscalers_annotation_place_pods() {
    let scene = Scene::new();
    let [storage, cache] = ["storage", "cache"].map(|name| scene.pod(name).start());
    let daemon =
        scene.pod("daemon").annotated("cluster-autoscaler.kubernetes.io/daemonset-pod", "true").start();

    let mut command = scene.command("drain --deadline 60s -o json");
    let result = command
        .env("LAST_CALL_TIER", "node=app=storage; System=app in (cache, proxy)")
        .run()
        .with_status(0)
        .json();

    assert_eq!(
        [&storage, &cache, &daemon].map(|pod| text(&entry(&result, pod)["tier"])),
        ["node", "system", "system"]
    );
    for bad in ["--tier node", "--tier last=app=a", "--tier node=", "--tier node=app=(a"] {
        assert_has(
            &scene.command(&format!("drain {bad}")).run().complaint(2),
            &["--tier", "TIER=SELECTOR, such as"],
        );
    }
}
