//! Shutdowns of a whole node: the kubelet and containerd are units of the machine that powers off.

use crate::prelude::*;
use crate::support::release::Release;
use crate::support::survival::Survival;
use crate::support::vm::Vm;
use crate::systemd::wait_for_delay;

const NO_CLOUD: &str = "LAST_CALL_PROVIDER=none";
/// As on EKS.
const GRACEFUL: &str = "shutdownGracePeriod: 150s\nshutdownGracePeriodCriticalPods: 30s";

fn install_chart<'a>(scene: &'a Scene, vm: &Vm, cloud: &Cloud) -> Release<'a> {
    vm.sh("ctr -n k8s.io images import /root/image.tar");
    let only_here = format!(r"--set nodeSelector.kubernetes\.io/hostname={}", scene.node);
    let release = Release::install(scene, cloud, &only_here);
    release.agent(None);
    wait_until("the lock", || vm.holds_lock());
    release
}

fn wait_until_restored(scene: &Scene) {
    wait_until("the node to be restored", || !scene.is_cordoned() && scene.record().is_null());
    assert!(scene.read_node()["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null());
}

#[test]
fn the_daemonset_holds_a_poweroff_for_its_tiers_and_restores_the_node_after_the_reboot() {
    let (mut scene, cloud) = (Scene::real(), Cloud::start("gce"));
    let vm = Vm::boot_node(&mut scene, "");
    vm.set_delay("98-last-call.conf", "300");
    let web = scene.pod("web").needs(7).start();
    let dns = scene.pod("dns").system().needs(1).start();
    let _release = install_chart(&scene, &vm, &cloud);

    vm.sh("systemctl poweroff");

    wait_until("the last pod to go", || !vm.is_running() || dns.is_gone());
    let gone = now();
    assert_within("the wait after the drain", vm.wait_until_off() - gone, 0.0..30.0);
    assert!(web.is_gone() && dns.is_gone() && dns.noted(&scene, "finished").is_some());
    assert!(
        web.noted(&scene, "finished").is_some_and(|finished| Some(finished) < dns.noted(&scene, "sigterm"))
    );
    assert!(api::condition(&scene.read_node(), "Drained")["status"] == "True" && scene.is_cordoned());

    vm.boot_again();
    wait_until_restored(&scene);
    wait_until("the lock", || vm.holds_lock());
}

/// The kubelet alone leaves every pod's object behind, and in its Services until it has stopped. last-call alone
/// would wait for the budget, and keep the ingress for a later tier.
fn shut_down_beside_the_kubelet(scene: &Scene, vm: &Vm, user: &str) {
    let quick = scene.pod("quick").start();
    let db = scene.pod("db").needs(4).start();
    let slow = scene.pod("slow").needs(8).start();
    let ingress = scene.pod("ingress").system().needs(4).start();
    let cni = scene.pod("cni").system().node_critical_daemon().needs(1).start();
    let job = Survival::deploy_job(scene, "batch", "exit 143");
    scene.budget("db", "db", 1);
    wait_until("both locks", || vm.holds_lock() && vm.has_lock_of("kubelet"));

    let began = now();
    vm.sh("systemctl poweroff");

    vm.wait_until_off();
    let calls = scene.calls_by(user);
    for pod in [&db, &slow, &ingress] {
        assert_within(&format!("the delete of {}", pod.name), calls.removal(pod).at - began, 0.0..4.0);
    }
    for pod in [&quick, &db, &slow, &ingress, &cni] {
        assert!(pod.noted(scene, "finished").is_some(), "{} was killed", pod.name);
        assert!(pod.is_gone(), "{} was left behind", pod.name);
    }
    assert!(cni.noted(scene, "sigterm") > slow.noted(scene, "finished"));
    assert!(job.is_deleted() && scene.is_cordoned());
    wait_until("the Job's verdict", || Survival::job_is_not_charged(scene, "batch"));

    vm.boot_again();
    wait_until_restored(scene);
}

#[test]
fn the_daemonset_beside_the_kubelets_graceful_shutdown_is_as_good_as_either_alone() {
    let (mut scene, cloud) = (Scene::real(), Cloud::start("gce"));
    let vm = Vm::boot_node(&mut scene, GRACEFUL);
    let _release = install_chart(&scene, &vm, &cloud);

    shut_down_beside_the_kubelet(&scene, &vm, "system:serviceaccount:kube-system:last-call");
}

#[test]
fn the_unit_beside_the_kubelets_graceful_shutdown_is_as_good_as_either_alone() {
    let mut scene = Scene::real();
    let vm = Vm::boot_node(&mut scene, GRACEFUL);
    vm.install(&scene, NO_CLOUD);

    shut_down_beside_the_kubelet(&scene, &vm, &scene.user());
}

#[test]
fn the_package_never_disarms_a_kubelet_that_starts_after_it() {
    let mut scene = Scene::real();
    let vm = Vm::boot_node(&mut scene, "");
    vm.install(&scene, NO_CLOUD);
    let config = testbed().join("nodes").join(&scene.node).join("kubelet.yaml");
    let usual = std::fs::read_to_string(&config).unwrap();

    for (period, delay) in [(150, 300), (600, 600)] {
        vm.sh("systemctl stop kubelet");
        wait_until("the old lock to go", || !vm.has_lock_of("kubelet"));
        std::fs::write(&config, format!("{usual}\nshutdownGracePeriod: {period}s\n")).unwrap();
        vm.sh("systemctl start kubelet");

        wait_until("the kubelet's lock", || vm.has_lock_of("kubelet"));
        wait_for_delay(&vm, delay);
    }
}

#[test]
fn the_command_that_check_prints_turns_the_kubelets_graceful_shutdown_on() {
    let mut scene = Scene::real();
    let vm = Vm::boot_node(&mut scene, "shutdownGracePeriod: 0s\nshutdownGracePeriodCriticalPods: 0s");
    vm.install(&scene, NO_CLOUD);
    let config = testbed().join("nodes").join(&scene.node).join("kubelet.yaml").display().to_string();
    let off = crate::check::answer(&vm.sh("last-call check"), "kubelet's graceful shutdown");

    let command = off.rsplit_once("run: ").unwrap().1.replace("/var/lib/kubelet/config.yaml", &config);
    vm.sh(&command.replace("sudo ", ""));

    wait_until("the kubelet's lock", || vm.has_lock_of("kubelet"));
}

#[test]
fn while_the_kubelet_keeps_the_time_no_tier_is_cut_off_and_the_result_is_still_in_time() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let slow = scene.pod("slow").grace(60).needs(14).start();
    let cni = scene.pod("cni").system().node_critical_daemon().start();
    let ready = json!({"type": "Ready", "status": "False", "message": "node is shutting down"});
    api::patch(&(scene.node_path() + "/status"), &json!({"status": {"conditions": [ready]}}));
    let agent = scene.agent(&cloud, "");

    let deadline = cloud.preempt(11.0);

    let first = agent.result();
    assert!(first["outcome"] == "incomplete" && seconds(&first["endedAt"]) < deadline + 1.0);
    scene.wait_until_drained();
    let calls = scene.calls();
    assert_eq!(calls.removal(&slow).grace(), 60.0);
    assert!(Some(calls.removal(&cni).at) > scene.calls_by("admin").stopped(&slow));
}
