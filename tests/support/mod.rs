//! What the end-to-end tests and the benchmark share. All of it runs under `scripts/testbed/cluster`.

pub mod api;
pub mod app;
pub mod audit;
pub mod auto_scaling;
pub mod availability;
pub mod cloud;
pub mod distance;
pub mod history;
pub mod http;
pub mod kube_proxy;
pub mod kubelet;
pub mod machine;
pub mod outage;
pub mod pki;
pub mod pod;
pub mod pool;
pub mod process;
pub mod proxy;
pub mod release;
pub mod scene;
pub mod software;
pub mod survival;
pub mod traffic;
// The product's own, so that the benchmark's bare client pays the same for a handshake.
#[path = "../../src/tls.rs"]
mod tls;
pub mod vm;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use jiff::Timestamp;

/// Longer than any window in the tests. Only a failing test waits for it.
const LIMIT: Duration = Duration::from_secs(90);

pub fn testbed() -> PathBuf {
    std::env::var_os("TESTBED").expect("this test needs a cluster; run it with scripts/test").into()
}

pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Seconds since the epoch, the unit of every time in the tests.
pub fn now() -> f64 {
    Timestamp::now().as_duration().as_secs_f64()
}

pub fn seconds(time: &serde_json::Value) -> f64 {
    let time: Timestamp = time.as_str().unwrap_or_else(|| panic!("{time} is no time")).parse().unwrap();
    time.as_duration().as_secs_f64()
}

pub fn timestamp(seconds: f64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs_f64(seconds)
}

/// For a scenario's own timeline, never to wait for the product.
pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds.max(0.0)));
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(began.elapsed() < LIMIT, "gave up waiting for {what}");
        sleep(0.1);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Runs a tool that must succeed, and returns its stdout.
#[track_caller]
pub fn tool(program: &str, arguments: &[&str]) -> String {
    try_tool(program, arguments).unwrap_or_else(|said| panic!("{program} {arguments:?} failed: {said}"))
}

/// The error holds all that the tool said.
pub fn try_tool(program: &str, arguments: &[&str]) -> Result<String, String> {
    let output =
        Command::new(program).args(arguments).output().unwrap_or_else(|error| panic!("{program}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn assert_within(what: &str, value: f64, range: std::ops::Range<f64>) {
    assert!(range.contains(&value), "{what} is {value:.2}, and not in {range:?}");
}
