//! Pods that are left to finish, and the keys by which pods ask other tools for that.

use crate::prelude::*;

fn asking(scene: &Scene) -> [Pod; 5] {
    let task = |name| scene.pod(name).owned_by("Job").that_can_complete().grace(3);
    [
        task("own").annotated("last-call/removal", "finish"),
        task("capi").set(&["metadata", "labels", "cluster.x-k8s.io/drain"], "wait-completed"),
        task("karpenter").annotated("karpenter.sh/do-not-disrupt", "true"),
        task("for-a-while").annotated("karpenter.sh/do-not-disrupt", "30m"),
        task("runner").annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ]
    .map(Draft::start)
}

fn to_skip(scene: &Scene) -> Pod {
    scene.pod("skip").set(&["metadata", "labels", "cluster.x-k8s.io/drain"], "skip").start()
}

#[test]
fn a_pod_that_asks_for_it_is_left_to_finish_ahead_of_the_system_tier() {
    let scene = Scene::new();
    let (tasks, dns) = (asking(&scene), scene.pod("dns").system().start());
    let server = scene.pod("server").annotated("karpenter.sh/do-not-disrupt", "true").start();
    let drain = scene.command("drain --deadline 10m -o json").start();

    wait_until("the pod that cannot complete to go", || server.is_gone());
    sleep(1.0);
    assert!(dns.is_untouched());
    for task in &tasks {
        task.finish("Succeeded");
    }

    let (result, calls) = (drain.end().with_status(0).json(), scene.calls());
    for task in &tasks {
        assert!(calls.to(task).is_empty() && entry(&result, task)["method"] == "finish", "{result}");
    }
    assert!(dns.is_gone());
}

#[test]
fn a_pod_that_does_not_finish_still_gets_its_whole_grace() {
    let scene = Scene::new();
    let task = |name| scene.pod(name).that_can_complete().annotated("last-call/removal", "finish");
    let (short, long) = (task("short").grace(5).start(), task("long").grace(600).start());

    let result = scene.command("drain --deadline 14s -o json").run().with_status(0).json();

    let calls = scene.calls();
    let lead = |pod| seconds(&result["deadline"]) - calls.mark(pod).at;
    assert_within("the lead of the pod whose grace fits", lead(&short), 7.0..8.01);
    assert!(calls.removal(&short).grace() == 5.0 && lead(&long) > 12.0);
}

#[test]
fn other_tools_keys_only_show_in_the_plan_of_a_voluntary_drain() {
    let scene = Scene::new();
    let ([own, foreign @ ..], skip) = (asking(&scene), to_skip(&scene));
    let plan = scene.command("drain --dry-run").run().with_status(0).stdout;
    assert_eq!(plan.matches("has no effect without a").count(), 5, "{plan}");

    let drain = scene.command("drain").start();

    wait_until("the others to go", || foreign.iter().chain([&skip]).all(Pod::is_gone));
    assert!(own.is_untouched());
    own.finish("Succeeded");
    drain.end().with_status(0);
}

#[test]
fn removal_delete_heeds_only_the_label_that_excludes_a_pod() {
    let scene = Scene::new();
    let (tasks, skip) = (asking(&scene), to_skip(&scene));

    let result = scene.command("drain --deadline 10m --removal delete -o json").run().with_status(0).json();

    assert!(tasks.iter().all(Pod::is_gone) && skip.is_untouched());
    assert_eq!(entry(&result, &skip)["reason"], "excluded");
}

#[test]
fn a_wish_that_cannot_be_read_or_met_is_a_warning_and_changes_nothing() {
    let scene = Scene::new();
    let wishes = [
        ("endless", "last-call/removal", "finish"),
        ("typo", "last-call/removal", "replcae"),
        ("vague", "last-call/min-grace", "a while"),
    ];
    let pods = wishes.map(|(name, key, value)| scene.pod(name).annotated(key, value).start());

    let ended = scene.command("drain --deadline 2m -o json").run().with_status(0);

    assert_has(&ended.stderr, &["never finishes", "request, replace and finish", "such as 20s"]);
    assert!(pods.iter().all(|pod| entry(&ended.json(), pod)["method"] == "delete"));
}
