//! A machine with real systemd, D-Bus and logind, that is safe to power off.

use std::path::Path;

use super::machine::next_number;
use super::process::binary;
use super::process::has_verdict;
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
    /// The arguments of `scripts/testbed/vm` that boot it.
    boot: Vec<String>,
}

impl Vm {
    /// The scene's files and the testbed's CA are at their usual paths in it.
    pub fn boot(scene: &Scene) -> Self {
        Self::start(scene, &scene.name, vec!["boot".into(), scene.name.clone()])
    }

    /// Becomes the scene's Node, with a kubelet that has these settings too. The scene must be a real one.
    pub fn boot_node(scene: &mut Scene, kubelet: &str) -> Self {
        let name = format!("{}-systemd", scene.name);
        let [files, diary] = [testbed().join("nodes").join(&name), testbed().join("diary")];
        for folder in [&files, &diary] {
            std::fs::create_dir_all(folder).unwrap();
        }
        std::fs::write(files.join("kubelet.yaml"), kubelet).unwrap();
        scene.move_to(&name);
        let diary = format!("--bind={}", diary.display());
        Self::start(scene, &name, vec!["boot-node".into(), name.clone(), next_number(), diary])
    }

    fn start(scene: &Scene, name: &str, boot: Vec<String>) -> Self {
        let shared = [scene.folder.clone(), testbed().join("ca.crt")]
            .map(|path| format!("--bind-ro={}", path.display()));
        let packages = [(".deb", "last-call.deb"), ("-image.tar", "image.tar")]
            .map(|(suffix, file)| format!("--bind-ro={}:/root/{file}", packaged(suffix)));
        let vm = Self { name: name.into(), boot: boot.into_iter().chain(shared).chain(packages).collect() };
        vm.boot_again();
        vm
    }

    pub fn boot_again(&self) {
        tool(&repository("scripts/testbed/vm"), &self.boot.iter().map(String::as_str).collect::<Vec<_>>());
    }

    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        try_tool(&repository("scripts/testbed/vm"), &["exec", &self.name, "sh", "-ec", script])
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap_or_else(|said| panic!("{script}: {said}"))
    }

    /// Installs the package with these lines in `/etc/default/last-call`, and waits until the agent says whether it is armed.
    pub fn install(&self, scene: &Scene, settings: &str) {
        assert!(settings.contains("PROVIDER=none") || settings.contains("METADATA_URL=http://127.0.0.1:"));
        let defaults =
            format!("LAST_CALL_NODE_NAME={}\nLAST_CALL_KUBECONFIG={}\n", scene.node, scene.kubeconfig());
        let file = scene.write(
            "settings",
            format!("{settings}\n{}", if settings.contains("NODE_NAME") { "" } else { &defaults }),
        );
        self.sh(&format!("cp {file} /etc/default/last-call; dpkg --force-confold -i /root/last-call.deb"));
        wait_until("the agent's verdict", || has_verdict(&self.log()));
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
        self.has_lock_of("last-call")
    }

    pub fn has_lock_of(&self, who: &str) -> bool {
        self.try_sh("systemd-inhibit --list")
            .is_ok_and(|locks| locks.lines().any(|lock| lock.starts_with(who) && lock.contains("delay")))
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
