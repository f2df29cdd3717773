//! Hosts that differ from the testbed's: their name services, their systemd and their kubelets.

use crate::check::answer;
use crate::prelude::*;
use crate::support::pki::Identity;
use crate::support::vm::Vm;
use crate::systemd::wait_for_delay;

#[test]
fn a_server_is_found_by_its_name_whatever_modules_the_host_names() {
    let scene = Scene::new();
    let (vm, software) = (Vm::boot(&scene), std::env::var("TESTBED_TOOLS").unwrap() + "-software");
    let module = tool("find", &[&software, "/usr/lib", "-name", "libnss_myhostname.so.2", "-print", "-quit"]);
    let module = scene.write("libnss_myhostname.so.2", std::fs::read(module.trim()).unwrap());
    vm.install(&scene, "LAST_CALL_PROVIDER=none");
    crate::status::wait_for_reason(&scene, "Armed");
    vm.sh(&format!("cp {module} /usr/lib/; echo 127.0.0.1 api.example >>/etc/hosts"));
    let status = |name: &str| {
        let good = std::fs::read_to_string(scene.kubeconfig()).unwrap().replace("127.0.0.1", name);
        let named = good.replace("contexts:", "    tls-server-name: 127.0.0.1\ncontexts:");
        let kubeconfig = scene.write("by-name", named);
        vm.sh(&format!("last-call status {} --kubeconfig {kubeconfig} 2>&1 || echo exit $?", scene.node))
    };
    let [debian, fedora] =
        ["files dns", "files myhostname mdns4_minimal [NOTFOUND=return] resolve [!UNAVAIL=return] dns"];

    for services in [debian, fedora] {
        vm.sh(&format!("echo 'hosts: {services}' >/etc/nsswitch.conf"));

        assert_has(&status("api.example"), &["1 of 1 node armed"]);
        // The module answers for this name, and so is sure to run if it is loaded.
        assert_has(&status("api.localhost"), &["cannot be reached", "exit 1\n"]);
    }
}

#[test]
fn the_unit_and_check_find_each_distributions_kubelet_and_the_name_of_its_node() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    let subject = format!("/O=system:nodes/CN=system:node:{}", scene.node);
    let node = Identity::issue(&scene.folder.join("node"), &subject, Some(&Identity::of_testbed("ca")));
    let both = scene.write("both.pem", tool("cat", &[&node.key(), &node.certificate()]));
    let embedded = tool("base64", &["-w0", &node.certificate()]);
    let users = [
        format!("client-certificate: {both}, client-key: {both}"),
        format!("client-certificate-data: {embedded}, client-key: {}", node.key()),
    ];
    let places = [
        "/var/lib/kubelet/kubeconfig",
        "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
        "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
        "/var/lib/k0s/kubelet.conf",
        "/var/snap/microk8s/current/credentials/kubelet.config",
    ];
    // The first file is as on OpenShift. The second is root's own, which neither may use.
    vm.sh("hostname other; mkdir /etc/kubernetes /root/.kube; echo 'current-context: gone' >/root/.kube/config
           echo '{kind: KubeletConfiguration, apiVersion: kubelet.config.k8s.io/v1beta1}' >/etc/kubernetes/kubelet.conf
           printf 'LAST_CALL_PROVIDER=none\\nHOME=/root\\n' >/etc/default/last-call; dpkg --force-confold -i /root/last-call.deb");
    vm.wait_for_log("no kubeconfig at");
    assert_has(&vm.log(), &[&places[..], &["LAST_CALL_KUBECONFIG"]].concat());

    for (place, user) in places.into_iter().zip(users.iter().cycle()) {
        let (file, starts) =
            (scene.write("kubelet", scene.kubeconfig_for(user)), || vm.log().matches(" armed\n").count());
        vm.sh("systemctl stop last-call");
        let before = starts();

        vm.sh(&format!("install -D -m600 {file} {place}; systemctl start last-call"));

        wait_until(place, || starts() > before);
        assert_has(&vm.sh("HOME=/root last-call check 2>&1"), &[&format!("has node {}", scene.node)]);
        vm.sh(&format!("rm {place}"));
    }
}

/// Puts a script ahead of the real program, also for the package's scripts.
fn wrap_systemd_analyze(vm: &Vm, refused_verb: &str) {
    vm.sh(&format!(
        r#"cd /usr/bin; [ -e real-analyze ] || mv systemd-analyze real-analyze
           printf '#!/bin/sh\n[ $1 != {refused_verb} ] || {{ echo Unknown operation >&2; exit 1; }}\nexec real-analyze "$@"\n' >systemd-analyze
           chmod +x systemd-analyze"#
    ));
}

#[test]
fn the_package_reads_loginds_delay_as_systemd_does_with_the_tools_of_rhel_8() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    wrap_systemd_analyze(&vm, "timespan");

    vm.install(&scene, "LAST_CALL_PROVIDER=none");

    wait_for_delay(&vm, 300);
    for span in [
        "299",
        "4min 59s",
        "4m60",
        "5 minutes",
        "0.1h",
        "0.05h",
        "1d",
        "400000ms",
        "2000ms",
        "soon",
        "9 days ago",
        "",
    ] {
        vm.set_delay("50-site.conf", span);
        vm.sh("/var/lib/dpkg/info/last-call.postinst configure upgrade 2>&1; systemctl reset-failed");

        let by_systemd = vm.sh(&format!("real-analyze timespan '{span}' 2>&1 | sed -n 's/^ *[^ ]*s: //p'"));
        let is_short = by_systemd.trim().parse().unwrap_or(0_u64) < 300_000_000;
        assert_eq!(vm.sh("ls /etc/systemd/logind.conf.d").contains("98-last-call"), is_short, "{span}");
    }
}

#[test]
fn a_package_that_cannot_raise_the_delay_says_so_and_changes_nothing() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    vm.install(&scene, "LAST_CALL_PROVIDER=none");
    let files = || vm.sh("find /etc/systemd | sort");
    let before = files();
    wrap_systemd_analyze(&vm, "cat-config");

    let said = vm.sh("dpkg -i /root/last-call.deb 2>&1");

    assert_has(&said, &["could not raise logind's delay", "last-call check"]);
    assert!(files() == before && vm.holds_lock());
}

#[test]
fn check_names_each_fault_of_a_host_with_a_command_that_mends_it() {
    let scene = Scene::new();
    let vm = Vm::boot(&scene);
    vm.install(&scene, "LAST_CALL_PROVIDER=none");
    let check = |question| answer(&vm.sh("last-call check 2>&1 || true"), question);
    let set = |line| {
        format!(
            "printf '[Login]\\n{line}\\n' >>\"/etc/systemd/logind.conf.d/zzz site's.conf\"; systemctl kill -s HUP systemd-logind"
        )
    };
    let faults = [
        (set("InhibitDelayMaxSec=5"), "shutdown lock", "only 5s"),
        (set("HandlePowerKey=ignore"), "power button", "action is ignore"),
        ("systemctl disable last-call".into(), "last-call.service:", "does not start at boot"),
        ("systemctl stop last-call".into(), "last-call.service:", "FAIL"),
        ("systemctl mask --now systemd-logind".into(), "shutdown lock", "not available"),
    ];

    for (fault, question, words) in faults {
        wait_until("a good answer", || check(question).starts_with("ok"));
        vm.sh(&fault);
        let bad = wait_for(words, || Some(check(question)).filter(|answer| answer.contains(words)));

        vm.sh(&format!("sudo() {{ \"$@\"; }}; {}", bad.rsplit_once("run: ").unwrap().1));

        wait_until("the remedy to work", || check(question).starts_with("ok"));
    }
}
