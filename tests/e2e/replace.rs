//! Pods that are named to be replaced first, and what stands in a replacement's way from the start.

use crate::prelude::*;
use crate::record::kubelet_credential;

#[test]
fn each_selected_pod_waits_for_a_replacement_of_its_own_and_keeps_its_traffic() {
    let scene = Scene::new();
    let web = App::deploy(&scene, scene.pod("web"), json!({"replicas": 3}), 1);
    let drain = scene.command("drain --deadline 4m --replace-selector app=web").start();

    web.wait_until_detached(2);
    sleep(1.0);
    assert_eq!(web.deleted(), 0, "the replica that was there before is no replacement");
    web.start_one_elsewhere();
    wait_until("one pod to go", || web.deleted() > 0);
    sleep(1.0);
    assert!(web.deleted() == 1 && scene.read_node()["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null());
    web.start_one_elsewhere();

    drain.end().with_status(0);
}

#[test]
fn with_no_deadline_only_a_pod_that_asks_is_replaced_first() {
    let scene = Scene::new();
    let asking = App::asking(&scene);
    let other = App::deploy(&scene, scene.pod("other"), json!({}), 0).exposed(&json!({}));
    let drain = scene.command("drain -o json").start();

    asking.start_one_elsewhere();

    let result = drain.end().with_status(0).json();
    assert_eq!([&asking, &other].map(|app| &entry(&result, &app.pods[0])["method"]), ["replace", "evict"]);
}

#[test]
fn a_pod_whose_replacement_never_comes_goes_when_its_wait_is_over() {
    let scene = Scene::new();
    let web = App::asking(&scene);
    let plan = scene.command("drain --deadline 14s --dry-run=server -o json").run().with_status(0).json();
    let planned = entry(&plan, &web.pods[0]);
    assert!(planned["method"] == "replace" && planned["reason"].is_null() && web.all().len() == 1);

    let ended = scene.command("drain --deadline 14s -o json").run().with_status(0);

    let foreseen = seconds(&plan["deadline"]) - seconds(&planned["waitsUntil"]);
    let lead = seconds(&ended.json()["deadline"]) - scene.calls().removal(&web.pods[0]).at;
    assert_within("the eviction's lead on the deadline", lead, foreseen - 1.0..foreseen + 0.5);
    assert_eq!(entry(&ended.json(), &web.pods[0])["method"], "evict");
    assert_has(&ended.stderr, &["no replacement was Ready in time"]);
}

#[test]
fn a_restarted_agent_finds_the_replacement_that_came_while_it_was_down() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = App::serving(&scene, 1);
    let agent = scene.agent(&cloud, "--window preemption=1h");
    cloud.preempt(3600.0);
    web.wait_until_detached(1);

    drop(agent);
    web.start_one_elsewhere();

    let result = scene.agent(&cloud, "--window preemption=1h").result();
    assert_eq!(entry(&result, &web.pods[0])["method"], "replace");
}

#[test]
fn a_pod_that_cannot_be_replaced_first_is_warned_of_and_evicted() {
    let scene = Scene::new();
    let asking = |name| scene.pod(name).annotated("last-call/removal", "replace");
    let web = App::deploy(&scene, asking("web"), json!({"strategy": {"type": "Recreate"}}), 0);
    let db = asking("db-0").owned_by("StatefulSet").start();
    let store =
        asking("store").set(&["metadata", "labels", "pod-template-hash"], "abc").claim("data").start();

    let ended = scene.command("drain --deadline 2m").run().with_status(0);

    assert_has(
        &ended.stderr,
        &["no Deployment owns it", "would wait for its volume", "strategy is Recreate"],
    );
    let calls = scene.calls();
    assert!([&web.pods[0], &db, &store].iter().all(|pod| calls.removal(pod).is_eviction()));
}

#[test]
fn without_the_rights_to_read_every_pod_goes_at_once_and_check_says_what_is_lacking() {
    for (is_kubelet, lacking) in [(false, "may list services"), (true, "may not get replicasets.apps")] {
        let scene = Scene::new();
        let web = App::serving(&scene, 1);
        let asking =
            App::deploy(&scene, scene.pod("asking").annotated("last-call/removal", "replace"), json!({}), 0);
        scene.deny(&[("list", "services"), ("get", "replicasets"), ("get", "deployments")]);
        let (kubeconfig, user) =
            if is_kubelet { kubelet_credential(&scene) } else { (scene.kubeconfig(), scene.user()) };
        let run = |words| scene.command(words).env("KUBECONFIG", &kubeconfig).run();
        let check = run("check --provider none").stdout;
        assert!(
            check.lines().any(|line| line.contains(lacking) && line.contains("no pod is replaced first")),
            "{check}"
        );

        let ended = run("drain --deadline 2m -o json").with_status(0);

        let (result, calls) = (ended.json(), scene.calls_by(&user));
        for pod in [&web.pods[0], &asking.pods[0]] {
            assert_has(&text(&entry(&result, pod)["notReplaced"]), &["cannot be read", "forbidden"]);
            assert_within("its delay", calls.removal(pod).at - seconds(&result["startedAt"]), 0.0..4.0);
        }
    }
}

#[test]
fn a_label_change_that_a_policy_denies_costs_that_pod_its_replacement_and_nothing_else() {
    let mut scene = Scene::new();
    let [web, guarded] =
        ["web", "guarded"].map(|name| App::deploy(&scene, scene.pod(name), json!({}), 0).exposed(&json!({})));
    let proxy = scene.proxy();
    let changes_label = |request: &Request| request.body.contains("pod-template-hash");
    proxy.only(
        move |request| request.path().contains("/pods/guarded") && changes_label(request),
        Fault::Denial(403),
    );
    let drain = scene.command("drain --deadline 4m").start();

    wait_until("the guarded pod to go", || guarded.deleted() == 1);
    assert_eq!(web.deleted(), 0);
    web.start_one_elsewhere();

    assert_has(
        &drain.end().with_status(0).stdout,
        &["Not replaced first: its label cannot be changed", &guarded.pods[0].name],
    );
    assert_eq!(scene.calls().removal(&guarded.pods[0]).grace(), 30.0);
}

#[test]
fn a_read_that_fails_is_tried_while_the_grace_fits_and_for_an_eighth_of_the_tier() {
    let mut scene = Scene::new();
    let deploy =
        |name, grace| App::deploy(&scene, scene.pod(name).grace(grace), json!({}), 0).exposed(&json!({}));
    let (quick, slow, plain) = (deploy("quick", 20), deploy("slow", 60), scene.pod("plain").start());
    let proxy = scene.proxy();
    proxy.only(|request| request.path().ends_with("/services"), Fault::Status(503));

    let result = scene.command("drain --deadline 34s -o json").run().with_status(0).json();

    let delay = |pod| scene.calls().removal(pod).at - seconds(&result["startedAt"]);
    assert_within("a pod that no Deployment owns", delay(&plain), 0.0..3.0);
    assert_within("a pod whose grace never fits", delay(&slow.pods[0]), 3.9..7.0);
    assert_within("a pod whose grace does", delay(&quick.pods[0]), 10.0..13.0);
    assert_has(&text(&entry(&result, &slow.pods[0])["notReplaced"]), &["could not be read in time"]);
}
