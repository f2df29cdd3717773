//! What `scripts/package` writes beside the `.deb` and the chart, and how `scripts/publish` pushes it.

use std::process::Command;

use crate::prelude::*;
use crate::support::http::free_port;
use crate::support::vm::{Vm, packaged};
use crate::systemd::wait_for_delay;

fn sh(script: &str) -> String {
    tool("sh", &["-ec", script])
}

#[test]
fn the_rpm_installs_upgrades_and_goes_without_a_trace() {
    let scene = Scene::new();
    let (vm, rpm) =
        (Vm::boot(&scene), scene.write("last-call.rpm", std::fs::read(packaged(".rpm")).unwrap()));
    let settings = format!(
        "LAST_CALL_PROVIDER=none\nLAST_CALL_NODE_NAME={}\nLAST_CALL_KUBECONFIG={}\n",
        scene.node,
        scene.kubeconfig()
    );
    let before = vm.sh("find /etc/systemd /usr/share/last-call ! -type d 2>/dev/null | sort");
    assert_eq!(tool("rpm", &["--query", "--configfiles", "--package", &rpm]), "/etc/default/last-call\n");

    vm.sh(&format!(
        "cp {} /etc/default/last-call; rpm --install --nodeps {rpm}",
        scene.write("settings", &settings)
    ));

    vm.wait_for_log(" armed\n");
    wait_for_delay(&vm, 300);
    vm.sh(&format!("systemctl is-enabled last-call; rpm --upgrade --nodeps --replacepkgs {rpm}"));
    wait_until("the restart", || vm.log().matches(" armed\n").count() == 2);
    assert!(vm.holds_lock() && vm.sh("cat /etc/default/last-call") == settings);
    vm.sh("rpm --erase last-call; ! systemctl is-active last-call");
    assert_eq!(vm.sh("find /etc/systemd /usr/share/last-call ! -type d 2>/dev/null | sort"), before);
}

#[test]
fn a_release_candidates_packages_rank_below_its_release() {
    let (scene, version) = (Scene::new(), env!("CARGO_PKG_VERSION"));
    let (root, folder) = (repository(""), scene.folder.display());

    let ranks = sh(&format!(
        "cd {folder}; for name in $(ls {root}); do ln -s {root}/$name; done; rm scripts; cp -r {root}/scripts .
         printf '#!/bin/sh\necho {version}-rc.1' >scripts/version; touch stand-in; rm -f dist
         scripts/package --binary stand-in >/dev/null
         dpkg --compare-versions $(dpkg-deb --field dist/*.deb Version) lt {version}
         rpm --eval \"%{{lua:print(rpm.vercmp('$(rpm --query --queryformat '%{{VERSION}}' --package dist/*.rpm)', '{version}'))}}\""
    ));

    assert_eq!(ranks, "-1\n");
}

#[test]
fn the_sbom_lists_the_crates_that_are_linked_in_and_no_others() {
    let sbom: Value = serde_json::from_slice(&std::fs::read(packaged(".cdx.json")).unwrap()).unwrap();

    let crates = sbom["components"].as_array().unwrap();
    let has = |name| crates.iter().any(|component| component["name"] == name);
    assert!(has("rustls") && has("kube") && !has("proptest") && !has("serde_derive") && !has("last-call"));
    assert!(crates.iter().all(|component| !text(&component["licenses"][0]["expression"]).is_empty()));
    assert!(
        sbom["bomFormat"] == "CycloneDX"
            && sbom["metadata"]["component"]["version"] == env!("CARGO_PKG_VERSION")
    );
}

#[test]
fn the_krew_manifest_names_an_archive_that_holds_the_plugin() {
    let (manifest, archive) = (std::fs::read_to_string(packaged(".krew.yaml")).unwrap(), packaged(".tar.gz"));

    let sum = sh(&format!("sha256sum <{archive} | cut -d' ' -f1"));
    assert_has(&manifest, &[sum.trim(), archive.rsplit('/').next().unwrap(), "bin: last-call"]);
    assert_eq!(sh(&format!("tar -tzf {archive}")), "last-call\nLICENSE\n");
}

#[test]
fn a_binary_from_a_mac_joins_the_plugin() {
    let scene = Scene::new();
    let (linux, mac, folder) =
        (scene.write("linux", ""), scene.write("mac", "Mach-O"), scene.folder.display().to_string());

    tool(&repository("scripts/package"), &["--binary", &linux, "--mac", &mac, "--into", &folder]);

    let manifest = sh(&format!("cat {folder}/dist/*.krew.yaml"));
    assert_has(&manifest, &["{os: linux,", "{os: darwin, arch: arm64}", "_darwin_arm64.tar.gz"]);
    assert_eq!(sh(&format!("tar -xOzf {folder}/dist/*darwin_arm64.tar.gz last-call")), "Mach-O");
}

#[test]
fn the_image_and_the_chart_are_pushed_and_signed() {
    let scene = Scene::new();
    let (folder, address) = (scene.folder.display(), format!("127.0.0.1:{}", free_port()));
    let config = format!("version: 0.1\nstorage: {{inmemory: {{}}}}\nhttp: {{addr: '{address}'}}\n");
    let _registry =
        Command::new("docker-registry").args(["serve", &scene.write("registry.yaml", config)]).start();
    let (image, version) = (format!("{address}/team/last-call"), env!("CARGO_PKG_VERSION"));
    // Any file will do as the binary, and the real one is large.
    let stand_in = scene.write("stand-in", "");
    tool(
        &repository("scripts/package"),
        &["--binary", &stand_in, "--image", &image, "--into", &folder.to_string()],
    );
    wait_until("the registry", || std::net::TcpStream::connect(&address).is_ok());

    let publish = repository("scripts/publish");
    sh(&format!(
        "cd {folder}; export COSIGN_PASSWORD=; cosign generate-key-pair; COSIGN_KEY=cosign.key {publish} dist"
    ));

    for name in [image.clone(), format!("{image}/charts/last-call")] {
        sh(&format!("cosign verify --key {folder}/cosign.pub --insecure-ignore-tlog {name}:{version}"));
    }
    assert_has(
        &sh(&format!("skopeo inspect --raw --tls-verify=false docker://{image}:{version}")),
        &["\"manifests\"", "linux"],
    );
    let manifests =
        sh(&format!("helm template a oci://{image}/charts/last-call --version {version} --plain-http"));
    assert_has(&manifests, &[&format!("image: \"{image}:{version}\"")]);
}
