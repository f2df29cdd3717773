//! Hosts that differ from the testbed's: their name services, their systemd and their kubelets.

use crate::prelude::*;
use crate::support::vm::Vm;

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
