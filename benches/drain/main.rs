//! The packaged binary beside `kubectl drain` and a bare client, in one run. `scripts/bench` starts it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]
#![allow(clippy::print_stdout, clippy::print_stderr, clippy::cast_precision_loss)]

mod comparison;
mod cost;
mod cpu;
mod fairness;
mod floor;
mod footprint;
mod lists;
mod outage;
mod overview;
mod pool;
mod replace;
mod speed;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

const RUNS: usize = 5;
static MISSED: AtomicBool = AtomicBool::new(false);

fn main() -> ExitCode {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let measures: [(&str, fn()); 19] = [
        ("outage-web", outage::web),
        ("outage-slow", outage::slow),
        ("outage-pool", outage::pool),
        ("outage-state", outage::state),
        ("outage-jobs", outage::jobs),
        ("idle", footprint::idle),
        ("soak", footprint::soak),
        ("drain", speed::drain),
        ("latency", speed::latency),
        ("large", speed::large),
        ("heavy", speed::heavy),
        ("fleet", speed::fleet),
        ("crowd", speed::crowd),
        ("pool", pool::pool),
        ("fairness", fairness::fairness),
        ("survival", speed::survival),
        // Last, as their objects stay.
        ("replace", replace::replace),
        ("overview", overview::overview),
        ("lists", lists::lists),
    ];
    let names = |word: &str, name: &str| name == word || name.split('-').next() == Some(word);
    assert!(
        chosen.iter().all(|word| measures.iter().any(|(name, _)| names(word, name))),
        "unknown measure in {chosen:?}"
    );
    // That one needs a cluster of another kind.
    let is_chosen =
        |name| (chosen.is_empty() && name != "fairness") || chosen.iter().any(|word| names(word, name));
    for (name, measure) in measures.into_iter().filter(|(name, _)| is_chosen(name)) {
        println!("\n{name}");
        measure();
    }
    u8::from(MISSED.load(Ordering::Relaxed)).into()
}

/// Prints the median and the range, and returns the median.
fn show(what: &str, samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    let median = samples[samples.len() / 2];
    println!(
        "  {what:52} {median:8.3}  ({:.3} to {:.3}, {} runs)",
        samples[0],
        samples[samples.len() - 1],
        samples.len()
    );
    median
}

fn at_most(what: &str, value: f64, limit: f64) {
    judge(what, value, value <= limit, &format!("at most {limit}"));
}

fn judge(what: &str, value: f64, met: bool, target: &str) {
    MISSED.fetch_or(!met, Ordering::Relaxed);
    println!("  {what:52} {value:8.3}  {}: {target}", if met { "met" } else { "MISSED" });
}
