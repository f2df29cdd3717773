//! Where the machine's CPU time goes. The testbed has its own process namespace, so every process is one of ours.

use std::path::Path;

/// Each part's name, and the processes that make it up, by the kernel's 15 characters.
pub const PARTS: [(&str, &[&str]); 4] = [
    ("the API server", &["kube-apiserver"]),
    ("etcd", &["etcd"]),
    ("the controllers", &["kube-controller", "kube-scheduler"]),
    ("the agents", &["last-call"]),
];

pub const API_SERVER: usize = 0;
pub const AGENTS: usize = 3;

/// By the scheduler's own count, over the threads that are alive.
pub fn of_process(folder: impl AsRef<Path>) -> f64 {
    let threads = std::fs::read_dir(folder.as_ref().join("task")).into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

/// The seconds that each of [`PARTS`] spends while `work` runs.
pub fn during(work: impl FnOnce()) -> [f64; PARTS.len()] {
    let before = so_far();
    work();
    let after = so_far();
    std::array::from_fn(|part| after[part] - before[part])
}

fn so_far() -> [f64; PARTS.len()] {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let named: Vec<_> = processes
        .filter_map(|folder| Some((std::fs::read_to_string(folder.join("comm")).ok()?, folder)))
        .collect();
    PARTS.map(|(_, names)| {
        named
            .iter()
            .filter(|(name, _)| names.contains(&name.trim()))
            .map(|(_, folder)| of_process(folder))
            .sum()
    })
}
