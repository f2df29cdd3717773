//! The binary under test, as a running process.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde_json::Value;

use super::{tool, wait_for};

/// `scripts/bench` names the packaged one.
pub fn binary() -> String {
    std::env::var("LAST_CALL").unwrap_or(env!("CARGO_BIN_EXE_last-call").into())
}

/// A command with these words as its arguments, and none of the caller's variables.
pub fn last_call(words: &str) -> Command {
    launched_by(&[], words)
}

/// The same, with `launcher`'s words in front of the binary.
pub fn launched_by(launcher: &[&str], words: &str) -> Command {
    let asks_a_cloud = words.starts_with("run") || words.starts_with("check");
    let is_contained =
        words.contains("--metadata-url http://127.0.0.1:") || words.contains("--provider none");
    assert!(is_contained || !asks_a_cloud, "a test must never reach a real metadata service: {words}");
    let binary = binary();
    let mut all = launcher.iter().copied().chain([binary.as_str()]).chain(words.split_whitespace());
    let mut command = Command::new(all.next().unwrap());
    command.args(all).env_clear().env("PATH", "/usr/bin:/bin").env("HOME", "/nonexistent");
    command
}

/// Whether an agent's log says that it is armed, or that only its settings or its sources stand in the way.
pub fn has_verdict(log: &str) -> bool {
    [" armed\n", "WARN not armed", "\"armed\""].iter().any(|verdict| log.contains(verdict))
}

pub struct Process {
    child: Child,
    outputs: [Arc<Mutex<Vec<u8>>>; 2],
    readers: Vec<JoinHandle<()>>,
}

pub struct Ended {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub trait Launch {
    fn start(&mut self) -> Process;

    fn run(&mut self) -> Ended {
        self.start().end()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Process {
        let mut child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let outputs = [Arc::default(), Arc::default()];
        let readers = vec![
            collect(child.stdout.take().unwrap(), &outputs[0]),
            collect(child.stderr.take().unwrap(), &outputs[1]),
        ];
        Process { child, outputs, readers }
    }
}

fn collect(mut pipe: impl Read + Send + 'static, into: &Arc<Mutex<Vec<u8>>>) -> JoinHandle<()> {
    let into = into.clone();
    std::thread::spawn(move || {
        let mut chunk = [0; 4096];
        while let Ok(length @ 1..) = pipe.read(&mut chunk) {
            into.lock().unwrap().extend(&chunk[..length]);
        }
    })
}

impl Process {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.outputs[0].lock().unwrap()).into()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.outputs[1].lock().unwrap()).into()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        super::wait_until(text, || self.log().contains(text));
    }

    #[track_caller]
    pub fn armed(self) -> Self {
        super::wait_until("the agent to be armed", || has_verdict(&self.log()));
        self
    }

    /// The nth result that an agent with `-o json` prints.
    #[track_caller]
    pub fn nth_result(&self, nth: usize) -> Value {
        wait_for("a result", || serde_json::from_str(self.stdout().lines().nth(nth)?).ok())
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        self.nth_result(0)
    }

    pub fn signal(&self, name: &str) {
        tool("kill", &["-s", name, &self.child.id().to_string()]);
    }

    pub fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.child.id())
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(self.proc("fd")).unwrap().count()
    }

    #[track_caller]
    pub fn end(mut self) -> Ended {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        for reader in self.readers.drain(..) {
            reader.join().unwrap();
        }
        Ended { status: status.code().unwrap_or(-1), stdout: self.stdout(), stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("--- what the process said ---\n{}{}", self.log(), self.stdout());
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn with_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stderr, self.stdout);
        self
    }

    /// The one line in which a command says why it failed.
    #[track_caller]
    pub fn complaint(self, status: i32) -> String {
        let ended = self.with_status(status);
        assert_eq!((ended.stderr.lines().count(), ended.stdout.as_str()), (1, ""), "{}", ended.stderr);
        ended.stderr
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

/// A pod's entry in a drain's result.
#[track_caller]
pub fn entry<'a>(result: &'a Value, pod: &super::pod::Pod) -> &'a Value {
    let found = result["pods"].as_array().unwrap().iter().find(|entry| entry["uid"] == *pod.uid);
    found.unwrap_or_else(|| panic!("{} is not in {result:#}", pod.id()))
}
