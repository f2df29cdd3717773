//! What clients and workloads suffer when their machine goes, under each way of handling the notice.

mod forecast;
mod jobs;
mod state;
mod web;

use std::collections::BTreeMap;

pub use self::jobs::jobs;
pub use self::state::state;
pub use self::web::{pool, slow, web};
use crate::judge;
use crate::support::pool::Handler;

const RUNS: usize = 3;
/// How long the clients go on after the machine has gone. A pod that needs 20 s to start is Ready by then.
const AFTERMATH: f64 = 25.0;

/// One run's counts, by what they count.
type Counts = BTreeMap<String, usize>;

/// Each run's, for one length of notice.
#[derive(Default)]
struct Compared {
    kubectl: Vec<Counts>,
    ours: Vec<Counts>,
}

/// Plays a scene under each handler, and prints its counts. With no handler, the length of the notice is of no account.
fn compare<const N: usize>(
    windows: [f64; N],
    play: impl Fn(Option<Handler>, f64) -> Counts,
) -> [Compared; N] {
    let (mut compared, mut none) = (windows.map(|_| Compared::default()), Vec::new());
    let play = |handler, window| {
        let counts = play(handler, window);
        println!("  {window} s, {handler:?}: {counts:?}");
        counts
    };
    for _ in 0..RUNS {
        for (window, compared) in windows.iter().zip(&mut compared) {
            compared.ours.push(play(Some(Handler::LastCall), *window));
            compared.kubectl.push(play(Some(Handler::Kubectl), *window));
        }
        none.push(play(None, windows[N - 1]));
    }
    for (window, Compared { kubectl, ours }) in windows.iter().zip(&compared) {
        println!(
            "\n  {:52} {:18} {:18} last-call",
            format!("a notice of {window} s"),
            "no handler",
            "kubectl drain"
        );
        for what in ours[0].keys() {
            let [none, kubectl, ours] = [&none, kubectl, ours].map(|runs| format!("{:?}", all(runs, what)));
            println!("  {what:52} {none:18} {kubectl:18} {ours}");
        }
    }
    compared
}

/// In rising order.
fn all(runs: &[Counts], what: &str) -> Vec<usize> {
    let mut all: Vec<_> = runs.iter().map(|counts| counts[what]).collect();
    all.sort_unstable();
    all
}

impl Compared {
    fn counting<'a>(&'a self, part: &'a str) -> impl Iterator<Item = &'a String> {
        self.ours[0].keys().filter(move |what| what.contains(part))
    }

    fn expect_none(&self, part: &str) {
        for what in self.counting(part) {
            let most = all(&self.ours, what)[RUNS - 1];
            judge(what, most as f64, most == 0, "none in any run");
        }
    }

    /// `spread` is by how much the runs of one and the same handler differ.
    fn expect_no_worse(&self, part: &str, spread: usize) {
        for what in self.counting(part) {
            let [ours, theirs] = [&self.ours, &self.kubectl].map(|runs| all(runs, what)[RUNS / 2]);
            let target = format!("a median of at most kubectl's {theirs}, within {spread}");
            judge(what, ours as f64, ours <= theirs + spread, &target);
        }
    }
}
