//! End-to-end tests: the real binary against a real API server, kubelet and systemd. Only the clouds are fakes.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::print_stderr
)]
#![allow(clippy::float_cmp, reason = "graces are whole numbers")]

#[path = "../support/mod.rs"]
mod support;

mod alerts;
mod api_faults;
mod armed;
mod audit;
mod audit_remedies;
mod budgets;
mod chart;
mod check;
mod client;
mod clouds;
mod command;
mod concurrency;
mod contract;
mod convergence;
mod deadline;
mod finish;
mod game_day;
mod gke;
mod hand_over;
mod history;
mod hooks;
mod hosts;
mod input;
mod kubeconfig;
mod kubelet;
mod lifecycle_hook;
mod listen;
mod node_notices;
mod node_webhooks;
mod notices;
mod outages;
mod packages;
mod record;
mod replace;
mod replace_in_vain;
mod replace_undo;
mod reports;
mod restore;
mod runbooks;
mod schedules;
mod services;
mod several;
mod status;
mod staying;
mod systemd;
mod systemd_node;
mod tiers;
mod undo;
mod upgrade;
mod volumes;
mod voluntary;
mod waits;

mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::support::api::{self, text};
    pub use crate::support::app::App;
    pub use crate::support::cloud::*;
    pub use crate::support::http::{Recorder, Reply, Request};
    pub use crate::support::pod::{Draft, Pod};
    pub use crate::support::process::{Launch, Process, entry, last_call};
    pub use crate::support::proxy::{Fault, is_delete, is_mark, is_removal, is_watch};
    pub use crate::support::scene::Scene;
    pub use crate::support::*;

    pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
}
