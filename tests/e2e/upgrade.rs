//! Upgrades from earlier releases' own binaries.

use std::process::Command;

use crate::history::chart_of_its_own;
use crate::prelude::*;
use crate::support::release::helm;

#[test]
#[ignore = "it needs that release built, which scripts/test-release does"]
fn an_upgrade_in_mid_drain_resumes_with_the_first_deadline_and_later_restores_the_node() {
    let (scene, cloud) = (Scene::real(), Cloud::start("gce"));
    let web = scene.pod("web").needs(5).start();
    let dns = scene.pod("dns").system().grace(600).needs(1).start();
    let found = scene.marks();
    let mut old = scene.aim(Command::new(std::env::var("FIRST_RELEASE_BINARY").unwrap()));
    let old =
        old.arg("run").args(cloud.flags().split(' ')).args(["--window", "preemption=60s"]).start().armed();
    cloud.preempt(60.0);
    wait_until("the drain", || {
        web.is_deleted() && api::condition(&scene.read_node(), "DrainInProgress")["status"] == "True"
    });
    let recorded = scene.record()["drain"].clone();

    drop(old);
    assert!(dns.is_untouched());
    // This notice names no time, so only the record knows the deadline.
    let new = scene.agent(&cloud, "--window preemption=1h");

    let result = new.result();
    assert_eq!([&result["startedAt"], &result["deadline"]], [&recorded["start"], &recorded["deadline"]]);
    assert!(result["outcome"] == "drained" && scene.calls().removal(&dns).grace() < 55.0);
    assert!(
        web.noted(&scene, "finished").is_some()
            && dns.noted(&scene, "sigterm") > web.noted(&scene, "finished")
    );
    cloud.withdraw();
    scene.wait_for_marks(&found);
}

#[test]
#[ignore = "it needs that release built, which scripts/test-release does"]
fn an_upgrade_with_a_pod_detached_goes_on_waiting_and_later_puts_it_back() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let (web, found) = (App::asking(&scene), scene.marks());
    // That release needs `patch` on pods.
    scene.bind("cluster-admin");
    let mut old = scene.aim(Command::new(std::env::var("LAST_RELEASE_BINARY").unwrap()));
    let old =
        old.arg("run").args(cloud.flags().split(' ')).args(["--window", "preemption=4m"]).start().armed();
    cloud.preempt(240.0);
    web.wait_until_detached(1);
    let replacement = web.unscheduled();

    drop(old);
    scene.bind(scene::SHIPPED_ROLE);
    let new = scene.agent(&cloud, "");

    new.wait_for_log("it serves on until a replacement is Ready");
    assert!(web.deleted() == 0 && !replacement.is_deleted());
    cloud.withdraw();
    web.wait_until_put_back();
    scene.wait_for_marks(&found);
}

#[test]
#[ignore = "it needs that release unpacked, which scripts/test-release does"]
fn an_upgrade_from_the_released_chart_brings_the_crd_and_the_rights_even_with_the_old_values() {
    let scene = Scene::new();
    let (name, (chart, group)) = (&scene.name, chart_of_its_own(&scene));
    let released = std::env::var("LAST_RELEASE_CHART").unwrap();
    helm(&format!("install {name} {released} -n {name} --set nodeSelector.no=where")).unwrap();

    helm(&format!("upgrade {name} {chart} -n {name} --reuse-values")).unwrap();

    wait_for("the CRD", || api::find(&format!("/apis/{group}/v1/interruptions")));
    assert_has(
        &tool("kubectl", &["get", "clusterrole", &format!("{name}-last-call"), "-o", "json"]),
        &["interruptions"],
    );
    helm(&format!("uninstall {name} -n {name}")).unwrap();
}
