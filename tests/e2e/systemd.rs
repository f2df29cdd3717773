//! The `.deb`, on real systemd and logind.

use crate::check::answer;
use crate::prelude::*;
use crate::support::vm::Vm;

const NO_CLOUD: &str = "LAST_CALL_PROVIDER=none";
const DELAY: &str = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager InhibitDelayMaxUSec";

#[track_caller]
pub fn wait_for_delay(vm: &Vm, seconds: u64) {
    wait_until("logind's delay", || vm.sh(DELAY).trim() == format!("t {seconds}000000"));
}

#[test]
fn poweroff_waits_for_the_pods_and_the_next_boot_restores_the_node() {
    let scene = Scene::real();
    let (found, vm) = (scene.marks(), Vm::boot(&scene));
    let slow = scene.pod("slow").needs(8).start();
    let bare = scene.pod("bare").bare().start();
    let kubelet = scene.write("kubelet.conf", std::fs::read(testbed().join("kubelet.kubeconfig")).unwrap());
    vm.sh(&format!("install -D -m600 {kubelet} /etc/kubernetes/kubelet.conf"));
    vm.install(&scene, &format!("{NO_CLOUD}\nLAST_CALL_NODE_NAME=node-1"));
    wait_for_delay(&vm, 300);

    vm.sh("systemctl restart last-call");
    assert!(vm.holds_lock() && slow.is_untouched() && !scene.is_cordoned());

    vm.sh("systemctl poweroff");
    wait_until("the pod to go", || !vm.is_running() || slow.is_gone());
    let gone = now();
    assert!(slow.is_gone() && slow.noted(&scene, "finished").is_some(), "the machine went first");
    assert_within("the wait after the drain", vm.wait_until_off() - gone, 0.0..15.0);
    assert!(bare.is_untouched() && api::condition(&scene.read_node(), "Drained")["status"] == "True");

    vm.boot_again();
    scene.wait_for_marks(&found);

    let next = scene.pod("next").needs(3).start();
    vm.sh("systemctl start --no-block poweroff.target");
    vm.wait_until_off();
    assert!(next.is_gone() && next.noted(&scene, "finished").is_some());
}

#[test]
fn a_short_delay_hurries_the_deletes_but_cuts_no_grace() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    let [web, db] =
        [("web", 60), ("db", 5)].map(|(name, grace)| scene.pod(name).grace(grace).never_stops().start());
    let dns = scene.pod("dns").system().grace(1).start();
    scene.budget("db", "db", 1);
    vm.set_delay("zzz-other.conf", "5");
    vm.install(&scene, NO_CLOUD);
    assert!(vm.holds_lock());
    assert_has(&vm.log(), &["logind delays a shutdown by only 5s"]);

    vm.sh("systemctl poweroff");

    wait_until("both deletes", || web.is_deleted() && db.is_deleted());
    let (calls, held_until) = (scene.calls(), seconds(&scene.record()["notices"][0]["heldUntil"]));
    assert!(calls.removal(&web).grace() >= 24.0 && calls.removal(&db).grace() == 5.0);
    assert_within("the override's lead on the lock's end", held_until - calls.removal(&db).at, 0.0..2.01);
    sleep(held_until + 2.0 - now());
    assert!(dns.is_untouched() && vm.is_running());
}

#[test]
fn the_lock_is_held_for_volumes_and_a_preemption_is_looked_for_first() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let vm = Vm::boot(&scene);
    let bare = scene.pod("bare").bare().claim("data").start();
    crate::volumes::set_in_use(&scene, &["kubernetes.io/csi/disk.example.com^data"]);
    vm.install(
        &scene,
        &format!(
            "LAST_CALL_PROVIDER=aws\nLAST_CALL_METADATA_URL={}\nLAST_CALL_POLL_INTERVAL=1h",
            cloud.server.url()
        ),
    );
    vm.wait_for_log("source aws/spot is up");
    cloud.preempt(120.0);

    vm.sh("systemctl poweroff");

    vm.wait_for_log("waiting for volumes");
    sleep(2.0);
    assert!(bare.is_gone() && vm.holds_lock());
    crate::volumes::set_in_use(&scene, &[]);
    vm.wait_until_off();
}

#[test]
fn the_lock_is_taken_again_after_a_cancelled_shutdown_and_a_restart_of_logind() {
    let scene = Scene::new();
    let (found, vm) = (scene.marks(), Vm::boot(&scene));
    vm.install(&scene, NO_CLOUD);

    // Without its lock's file, the new logind does not know the old lock.
    vm.sh("systemctl stop systemd-logind; rm -f /run/systemd/inhibit/*; systemctl start systemd-logind");
    wait_until("the lock", || vm.holds_lock());

    // A target that refuses to start makes logind call the shutdown off, once the locks are gone.
    vm.sh("mkdir /etc/systemd/system/poweroff.target.d; printf '[Unit]\\nRefuseManualStart=yes\\n' >/etc/systemd/system/poweroff.target.d/no.conf
           systemctl daemon-reload; busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager PowerOff b false");
    vm.wait_for_log("drained in");
    vm.wait_for_log("was withdrawn");
    scene.wait_for_marks(&found);
    wait_until("the lock", || vm.holds_lock());
}

#[test]
fn the_unit_is_hardened_watched_and_reads_settings_as_people_save_them() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    let token = api::get("/api/v1/namespaces/kube-system/secrets/last-call-host")["data"]["token"].clone();
    let token = tool("sh", &["-c", "echo $0 | base64 -d", &text(&token)]);
    let own = scene.write("own", scene.kubeconfig_for(&format!("token: {token}")));
    vm.sh(&format!("install -D -m600 {own} /etc/last-call/kubeconfig
        mkdir -p /etc/systemd/system/last-call.service.d; printf '[Service]\\nWatchdogSec=3\\n' >/etc/systemd/system/last-call.service.d/short.conf"));

    vm.install(&scene, &format!("\u{feff}LAST_CALL_NODE_NAME = \"{}\" \r\n{NO_CLOUD}\r\n export LAST_CALL_PROVIDR=aws\r\nLAST_CALL_TAINT=\r\n", scene.node));

    assert_has(&vm.log(), &["ignored LAST_CALL_PROVIDR"]);
    assert_eq!(vm.sh("systemd-analyze security --threshold=25 last-call >/dev/null; systemd-analyze verify --man=no last-call.service 2>&1"), "");
    let checked = vm.sh("last-call check --provider none 2>&1");
    assert_has(&checked, &["the credential of last-call.service", &format!("has node {}", scene.node)]);
    assert_has(&vm.sh("! setpriv --reuid=nobody last-call check --provider none 2>&1"), &["try sudo"]);
    let restarts = || vm.sh("systemctl show --value -p NRestarts last-call");
    sleep(5.0);
    assert_eq!(restarts(), "0\n");
    vm.sh("systemctl kill --signal=STOP last-call");
    wait_until("the watchdog's restart", || restarts() == "1\n");

    vm.sh("echo LAST_CALL_REMOVAL=maybe >>/etc/default/last-call; ! systemctl restart last-call");
    vm.wait_for_log("LAST_CALL_REMOVAL");
    assert_eq!(vm.sh("systemctl show --value -p ActiveState -p ExecMainStatus last-call"), "2\nfailed\n");
}

#[test]
fn the_package_raises_logind_s_delay_and_never_lowers_it() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    vm.set_delay("unattended-upgrades-logind-maxdelay.conf", "30");
    vm.install(&scene, NO_CLOUD);
    wait_for_delay(&vm, 300);
    vm.sh("dpkg -r last-call; cd /etc/systemd/logind.conf.d; test ! -L zz-last-call.conf; rm ./*");
    wait_until("the lock to go", || !vm.holds_lock());

    for higher in ["10min", "infinity"] {
        vm.set_delay("99-kubelet.conf", higher);
        assert_eq!(
            vm.sh("dpkg -i /root/last-call.deb >/dev/null; ls /etc/systemd/logind.conf.d"),
            "99-kubelet.conf\n"
        );
        assert!(vm.holds_lock());
    }
}

#[test]
fn the_unit_runs_a_python_plugin_in_its_sandbox() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    // As the AWS CLI does on EKS, it loads ctypes, and would like to write below its home.
    let plugin = format!(
        "import ctypes, json, os\ntry: os.makedirs(os.path.expanduser('~/.aws/cli/cache'))\nexcept OSError: pass\n\
         print(json.dumps({{'apiVersion': 'client.authentication.k8s.io/v1beta1', 'kind': 'ExecCredential', 'status': {{'token': '{}'}}}}))",
        scene.token
    );
    let exec = format!(
        "exec: {{apiVersion: client.authentication.k8s.io/v1beta1, command: python3, args: [{}]}}",
        scene.write("plugin.py", plugin)
    );
    let kubeconfig = scene.write("with-plugin", scene.kubeconfig_for(&exec));
    vm.sh(&format!("install -D -m600 {kubeconfig} /var/lib/kubelet/kubeconfig"));

    vm.install(&scene, &format!("{NO_CLOUD}\nLAST_CALL_NODE_NAME={}", scene.node));

    vm.wait_for_log(" armed\n");
}

#[test]
fn check_sees_the_lock_its_delay_and_the_kubelets_own() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    vm.install(&scene, NO_CLOUD);
    wait_for_delay(&vm, 300);
    let check = |prefix: &str| {
        vm.sh(&format!(
            "{prefix} last-call check --provider none --node-name {} --kubeconfig {}",
            scene.node,
            scene.kubeconfig()
        ))
    };

    let good = check("");
    assert!(
        answer(&good, "shutdown lock").starts_with("ok")
            && answer(&good, "kubelet's graceful").starts_with("warn"),
        "{good}"
    );
    assert_has(
        &answer(&check("setpriv --reuid=nobody"), "shutdown lock"),
        &["warn", "not available", "root"],
    );

    vm.set_delay("zzz-other.conf", "5");
    wait_for_delay(&vm, 5);
    let bad = check("systemd-inhibit --who=kubelet --what=shutdown --mode=delay");
    assert_has(&answer(&bad, "shutdown lock"), &["warn", "only 5s", "InhibitDelayMaxSec"]);
    assert_has(&answer(&bad, "kubelet's graceful"), &["ok", "on, so"]);

    let ignoring =
        check("systemd-inhibit --who=kubelet --what=shutdown --mode=delay env LAST_CALL_ON=shutdown=ignore");
    assert!(!ignoring.contains("warn"), "{ignoring}");
    vm.sh("echo LAST_CALL_ON=shutdown=ignore >>/etc/default/last-call; systemctl restart last-call");
    assert!(!vm.holds_lock());
}

#[test]
fn a_poweroff_after_sigpwr_has_drained_the_node_is_not_held_back() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    vm.install(&scene, NO_CLOUD);
    wait_for_delay(&vm, 300);
    vm.sh("systemctl kill --signal=PWR last-call");
    scene.wait_until_drained();
    sleep(2.0);

    let began = now();
    vm.sh("systemctl poweroff");

    assert_within("the wait", vm.wait_until_off() - began, 0.0..30.0);
}

#[test]
fn a_system_that_stops_before_the_api_has_answered_still_drains() {
    let mut scene = Scene::new();
    let (proxy, vm) = (scene.proxy(), Vm::boot(&scene));
    let web = scene.pod("web").start();
    vm.install(&scene, NO_CLOUD);
    proxy.server.close();
    vm.sh("systemctl restart last-call; systemctl start --no-block poweroff.target");
    vm.wait_for_log("the drain comes first");

    proxy.heal();

    vm.wait_until_off();
    assert!(web.is_gone());
}
