//! A machine with real systemd, D-Bus and logind, that is safe to power off.

use std::path::Path;

use super::process::binary;
use super::scene::Scene;
use super::{repository, testbed, tool, try_tool, wait_until};

/// A file that `scripts/test` has packaged from the binary under test, by the end of its name.
pub fn packaged(suffix: &str) -> String {
    let dist = std::fs::read_dir(Path::new(&binary()).with_file_name("dist"))
        .expect("no packages; run scripts/test");
    dist.map(|file| file.unwrap().path().display().to_string()).find(|path| path.ends_with(suffix)).unwrap()
}

pub struct Vm {
    name: String,
    binds: Vec<String>,
}

impl Vm {
    /// The scene's files and the testbed's CA are at their usual paths in it.
    /// Its bus is also in the scene's folder `dbus`.
    pub fn boot(scene: &Scene) -> Self {
        let shared = [scene.folder.clone(), testbed().join("ca.crt")]
            .map(|path| format!("--bind-ro={}", path.display()));
        let package = format!("--bind-ro={}:/root/last-call.deb", packaged(".deb"));
        std::fs::create_dir(scene.folder.join("dbus")).unwrap();
        let bus = format!("--bind={}/dbus:/run/dbus", scene.folder.display());
        let vm = Self { name: scene.name.clone(), binds: shared.into_iter().chain([package, bus]).collect() };
        vm.boot_again();
        vm
    }

    pub fn boot_again(&self) {
        let arguments = ["boot", &self.name].into_iter().chain(self.binds.iter().map(String::as_str));
        tool(&repository("scripts/testbed/vm"), &arguments.collect::<Vec<_>>());
    }

    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        try_tool(&repository("scripts/testbed/vm"), &["exec", &self.name, "sh", "-ec", script])
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap_or_else(|said| panic!("{script}: {said}"))
    }

    /// Installs the package with these lines in `/etc/default/last-call`, and waits until the agent is armed.
    pub fn install(&self, scene: &Scene, settings: &str) {
        assert!(settings.contains("PROVIDER=none") || settings.contains("METADATA_URL=http://127.0.0.1:"));
        let defaults =
            format!("LAST_CALL_NODE_NAME={}\nLAST_CALL_KUBECONFIG={}\n", scene.node, scene.kubeconfig());
        let file = scene.write(
            "settings",
            format!("{settings}\n{}", if settings.contains("NODE_NAME") { "" } else { &defaults }),
        );
        self.sh(&format!("cp {file} /etc/default/last-call; dpkg --force-confold -i /root/last-call.deb"));
        self.wait_for_log(" armed\n");
    }

    pub fn set_delay(&self, file: &str, delay: &str) {
        self.sh(&format!(
            "mkdir -p /etc/systemd/logind.conf.d; printf '[Login]\\nInhibitDelayMaxSec={delay}\\n' >/etc/systemd/logind.conf.d/{file}
             systemctl kill --signal=HUP systemd-logind"
        ));
    }

    pub fn log(&self) -> String {
        self.try_sh("journalctl -b -u last-call -o cat").unwrap_or_else(|said| said)
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(text, || self.log().contains(text));
    }

    pub fn holds_lock(&self) -> bool {
        self.try_sh("systemd-inhibit --list")
            .is_ok_and(|locks| locks.contains("last-call") && locks.contains("delay"))
    }

    pub fn is_running(&self) -> bool {
        try_tool(&repository("scripts/testbed/vm"), &["running", &self.name]).is_ok()
    }

    /// Returns when it was found to be off.
    pub fn wait_until_off(&self) -> f64 {
        wait_until("the machine to power off", || !self.is_running());
        super::now()
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the unit's journal ---\n{}", self.log());
        }
        try_tool(&repository("scripts/testbed/vm"), &["kill", &self.name]).ok();
    }
}
