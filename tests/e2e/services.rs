//! Which pods are replaced first with default settings, and how long they wait.

use crate::prelude::*;
use crate::support::kube_proxy::Client;
use crate::support::pool::{Handler, Pool};
use crate::support::{kubelet, software};

const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

fn is_excluded_from_load_balancers(scene: &Scene) -> bool {
    !scene.read_node()["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null()
}

#[test]
fn under_the_default_chart_no_request_to_a_single_nginx_fails_when_its_machine_goes() {
    let mut pool = Pool::boot(1);
    pool.add_system_pods();
    pool.deploy(software::nginx(&pool.scene, "web", 0), "Deployment", json!({}));
    let address = pool.expose("web", 80);
    pool.open();

    let client = pool.lose(Some(Handler::LastCall), 120.0, || Client::start(&address), |_, _| {});
    sleep(2.0);

    let tally = client.stop();
    assert!(tally.sent > 50 && tally.failed == 0, "{tally:?}");
}

#[test]
fn a_services_only_pod_serves_on_until_its_replacement_is_ready_elsewhere() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = App::serving(&scene, 1);
    scene.budget("web", "web", 1);
    let (pod, hash) = (&web.pods[0], web.all()[0]["metadata"]["labels"]["pod-template-hash"].clone());
    let agent = scene.agent(&cloud, "");

    cloud.preempt(120.0);
    let replacement = web.place(&web.elsewhere);
    sleep(2.0);
    assert!(!pod.is_deleted() && pod.is_marked());
    assert_eq!(
        [pod.annotation("last-call/released"), pod.annotation(SYNC_OPTIONS)],
        [hash, "Prune=false".into()]
    );
    kubelet::run(&replacement);

    let result = agent.result();
    let facts =
        ["method", "outcome", "budgetOverridden", "notReplaced"].map(|field| &entry(&result, pod)[field]);
    assert_eq!(json!(facts), json!(["replace", "gone", false, null]));
    let calls = scene.calls();
    assert!(calls.removal(pod).is_eviction() && calls.of("patch", "pods").is_empty());
    assert_eq!(web.all().iter().map(Pod::of).collect::<Vec<_>>(), [replacement]);
    let reads =
        calls.0.iter().filter(|call| ["services", "replicasets", "deployments"].contains(&&*call.resource));
    assert_eq!(reads.map(|call| &*call.namespace).collect::<Vec<_>>()[..3], [&*scene.name; 3]);
}

#[test]
fn with_time_to_spare_no_more_pods_are_missing_than_in_a_rollout() {
    let scene = Scene::new();
    let web = App::deploy(&scene, scene.pod("web"), json!({"replicas": 8}), 1).exposed(&json!({}));

    let drain = scene.command("drain --deadline 4m").start();

    web.wait_until_detached(5);
    for deleted in 2..7 {
        wait_until("the next pod to go", || web.deleted() >= deleted);
        sleep(0.5);
        assert_eq!(web.deleted(), deleted);
        web.start_one_elsewhere();
    }
    drain.end().with_status(0);
}

#[test]
fn a_replacement_counts_once_it_has_been_ready_for_min_ready_seconds() {
    let scene = Scene::new();
    let web = App::deploy(&scene, scene.pod("web"), json!({"minReadySeconds": 5}), 0).exposed(&json!({}));
    let drain = scene.command("drain --deadline 4m").start();

    let replacement = web.start_one_elsewhere();

    drain.end().with_status(0);
    let ready = seconds(&api::condition(&replacement.read().unwrap(), "Ready")["lastTransitionTime"]);
    assert_within("the wait after Ready", scene.calls().removal(&web.pods[0]).at - ready, 4.0..9.0);
}

#[test]
fn the_count_follows_a_rollout_and_a_scaling() {
    let scene = Scene::new();
    let deploy = |name| {
        App::deploy(&scene, scene.pod(name), json!({"revisionHistoryLimit": 0}), 0).exposed(&json!({}))
    };
    let (rolled, scaled) = (deploy("rolled"), deploy("scaled"));
    let drain = scene.command("drain --deadline 4m -o json").start();
    rolled.wait_until_detached(1);
    scaled.wait_until_detached(1);

    // It never becomes Ready.
    rolled.place(&rolled.elsewhere);
    api::patch(
        &rolled.path(),
        &json!({"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}),
    );
    api::patch(&scaled.path(), &json!({"spec": {"replicas": 0}}));
    wait_until("the pod that is no longer wanted to go", || scaled.deleted() == 1);
    assert_eq!(rolled.deleted(), 0);
    assert_eq!(rolled.start_one_elsewhere().annotation("version"), "2");

    assert_eq!(entry(&drain.end().with_status(0).json(), &rolled.pods[0])["method"], "replace");
}

#[test]
fn replacements_start_at_the_notice_in_every_tier_and_their_pods_stop_in_order() {
    let scene = Scene::new();
    let web = App::serving(&scene, 1);
    let dns = App::deploy(&scene, scene.pod("dns").system(), json!({"replicas": 2}), 0).exposed(&json!({}));
    let drain = scene.command("drain --deadline 4m --deregistration-delay 8s").start();

    web.wait_until_detached(1);
    dns.wait_until_detached(2);
    let [first, _] = [(); 2].map(|()| dns.start_one_elsewhere());
    web.start_one_elsewhere();

    drain.end().with_status(0);
    let (calls, stopped) = (scene.calls(), scene.calls_by("admin").stopped(&web.pods[0]).unwrap());
    let created = seconds(&first.read().unwrap()["metadata"]["creationTimestamp"]);
    assert!(created + 5.0 < calls.removal(&web.pods[0]).at, "it began ahead of the pause");
    assert!(dns.pods.iter().all(|pod| calls.removal(pod).at > stopped));
    api::delete(&dns.path(), 0);
}

#[test]
fn two_nodes_that_go_together_never_count_on_each_others_pod() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let mut web = App::deploy(&scene, scene.pod("web"), json!({"replicas": 2}), 1).exposed(&json!({}));
    let twin = std::mem::replace(&mut web.elsewhere, scene.add_node("third"));
    let _kubelet = kubelet::Kubelet::play(&twin);
    // Each agent has listed the replicas by the time that either mark lands.
    let proxy = scene.proxy();
    proxy.only(is_mark, Fault::Latency(0.7));
    let agents = [&scene.node, &twin].map(|node| scene.agent(&cloud, &format!("--node-name {node}")));
    let availability = availability::Availability::watch(&scene.name);

    cloud.preempt(30.0);
    wait_until("a pod to be detached", || web.detached() > 0);
    sleep(2.0);
    web.start_one_elsewhere();

    assert!(agents.iter().all(|agent| agent.result()["outcome"] == "drained"));
    assert!(availability.outages().is_empty());
}

#[test]
fn a_pod_that_gains_nothing_or_must_not_have_a_replacement_first_goes_at_once() {
    let scene = Scene::new();
    let rolling = |surge, unavailable| json!({"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}});
    let deploy = |name, spec| App::deploy(&scene, scene.pod(name), spec, 0);
    let by_hash = deploy("by-hash", json!({}));
    let selector = json!({"selector": by_hash.all()[0]["metadata"]["labels"]});
    let declining = scene.pod("declining").annotated("last-call/replace", "false");
    let apps = [
        (deploy("recreate", json!({"strategy": {"type": "Recreate"}})).exposed(&json!({})), "Recreate"),
        (deploy("no-surge", rolling(0, 1)).exposed(&json!({})), "maxSurge"),
        (deploy("all-down", rolling(1, 1)).exposed(&json!({})), "maxUnavailable"),
        (by_hash.exposed(&selector), "pod-template-hash"),
        (App::deploy(&scene, scene.pod("stored").claim("data"), json!({}), 0).exposed(&json!({})), "volume"),
        (deploy("worker", json!({})), ""),
        (
            deploy("metered", json!({})).exposed(&json!({"ports": [{"name": "http-metrics", "port": 9090}]})),
            "",
        ),
        (App::deploy(&scene, declining, json!({}), 0).exposed(&json!({})), ""),
        (App::deploy(&scene, scene.pod("spread"), json!({"replicas": 2}), 1).exposed(&json!({})), ""),
    ];

    let plan = scene.command("drain --deadline 30s --dry-run -o json").run().with_status(0).json();
    let result = scene.command("drain --deadline 30s -o json").run().with_status(0).json();

    let calls = scene.calls();
    for (App { name, pods, .. }, why) in &apps {
        assert!(calls.removal(&pods[0]).grace() >= 23.0, "{name}");
        assert!(calls.to(&pods[0]).iter().all(|call| call.body["metadata"]["labels"].is_null()), "{name}");
        for told in [&plan, &result].map(|report| entry(report, &pods[0])) {
            let said = text(&told["notReplaced"]);
            assert!(
                told["method"] == "delete" && said.contains(why) && said.is_empty() == why.is_empty(),
                "{told}"
            );
        }
    }
}

#[test]
fn the_flag_turns_all_replacing_off_and_a_bad_annotation_none() {
    let scene = Scene::new();
    let web = App::deploy(&scene, scene.pod("web").annotated("last-call/replace", "never"), json!({}), 0)
        .exposed(&json!({}));
    let asking =
        App::deploy(&scene, scene.pod("asking").annotated("last-call/removal", "replace"), json!({}), 0);

    let planned =
        scene.command(&format!("drain --replace {} --deadline 4m --dry-run -o json", scene.node)).run();
    assert_has(&planned.stderr, &["last-call/replace=\"never\"", "true and false"]);
    assert!([&web, &asking].iter().all(|app| entry(&planned.json(), &app.pods[0])["method"] == "replace"));
    let before = scene.calls().of("list", "services").len();

    let result = scene.command("drain --deadline 4m --replace=false -o json").run().with_status(0).json();

    assert!([&web, &asking].iter().all(|app| entry(&result, &app.pods[0])["method"] == "delete"));
    let calls = scene.calls();
    assert!(calls.of("list", "services")[before..].iter().all(|list| list.at > calls.removals()[0].at));
}

#[test]
fn load_balancers_keep_the_node_only_for_a_service_whose_traffic_is_local() {
    for policy in ["Cluster", "Local"] {
        let scene = Scene::new();
        let web = App::deploy(&scene, scene.pod("web"), json!({}), 0);
        let web = web.exposed(&json!({"type": "NodePort", "externalTrafficPolicy": policy}));
        let drain = scene.command("drain --deadline 4m").start();

        web.wait_until_detached(1);
        if policy == "Local" {
            sleep(1.0);
            assert!(!is_excluded_from_load_balancers(&scene));
        } else {
            wait_until("the label", || is_excluded_from_load_balancers(&scene));
        }
        web.start_one_elsewhere();

        drain.end().with_status(0);
        assert!(is_excluded_from_load_balancers(&scene));
    }
}

#[test]
fn the_last_pod_keeps_only_five_seconds_while_a_replacement_is_starting_also_under_a_budget() {
    let scene = Scene::new();
    let deploy =
        |draft, replicas| App::deploy(&scene, draft, json!({"replicas": replicas}), 0).exposed(&json!({}));
    let [starting, failing, unplaced] =
        ["starting", "failing", "unplaced"].map(|name| deploy(scene.pod(name), 1));
    let budgeted = deploy(scene.pod("budgeted").annotated("last-call/replace", "false"), 2);
    scene.budget("budgeted", "budgeted", 1);
    let drain = scene.command("drain --deadline 30s -o json").start();

    for app in [&starting, &budgeted] {
        app.place(&app.elsewhere);
    }
    failing.fail_one_elsewhere();

    let (result, calls) = (drain.end().with_status(0).json(), scene.calls());
    let least = |app: &App| app.pods.iter().map(|pod| calls.removal(pod).grace()).fold(f64::MAX, f64::min);
    for (app, graces) in
        [(&starting, 4.0..6.5), (&budgeted, 4.0..6.5), (&failing, 12.0..15.5), (&unplaced, 12.0..15.5)]
    {
        assert_within(&app.name, least(app), graces);
    }
    assert_eq!(entry(&result, &starting.pods[0])["notReplaced"], "no replacement was Ready in time");
}

#[test]
fn a_pod_that_its_budget_blocks_gets_a_replacement_which_opens_it() {
    let scene = Scene::new();
    let web = App::deploy(&scene, scene.pod("web"), json!({"replicas": 4}), 3).exposed(&json!({}));
    scene.add_budget("web", "web", json!({"maxUnavailable": 0}));
    let drain = scene.command("drain --deadline 4m -o json").start();

    web.start_one_elsewhere();

    assert_eq!(entry(&drain.end().with_status(0).json(), &web.pods[0])["budgetOverridden"], false);
}

#[test]
fn the_last_of_two_pods_counts_as_replaced_once_one_replacement_is_ready() {
    let scene = Scene::new();
    let web = App::serving(&scene, 2);
    let drain = scene.command("drain --deadline 30s -o json").start();
    web.wait_until_detached(1);

    web.start_one_elsewhere();

    let result = drain.end().with_status(0).json();
    let mut methods: Vec<_> = web.pods.iter().map(|pod| text(&entry(&result, pod)["method"])).collect();
    methods.sort();
    assert_eq!(methods, ["delete", "replace"]);
}

#[test]
fn no_pod_is_detached_ahead_of_a_cordon_that_is_slow() {
    let mut scene = Scene::new();
    let web = App::serving(&scene, 1);
    let proxy = scene.proxy();
    let cordons = |request: &Request| request.body.contains(r#""unschedulable":true"#);
    proxy.only(cordons, Fault::Latency(1.0));
    let _drain = scene.command("drain --deadline 4m").start();

    web.wait_until_detached(1);

    let calls = scene.calls();
    let detachment =
        calls.to(&web.pods[0]).into_iter().find(|call| call.body["metadata"]["labels"].is_object());
    assert!(calls.of("patch", "nodes")[0].at < detachment.unwrap().at);
}

#[test]
fn a_dry_run_of_two_nodes_counts_on_neither_ones_pod() {
    let scene = Scene::new();
    let web = App::deploy(&scene, scene.pod("web"), json!({"replicas": 2}), 1).exposed(&json!({}));

    let words = format!("drain {} {} --max-nodes 2 --deadline 30s --dry-run", scene.node, web.elsewhere);

    assert_eq!(scene.command(&words).run().with_status(0).stdout.matches("  replace  ").count(), 2);
}
