//! Interruptions. All scenes share them, and an agent with a short `--history` deletes everyone's.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use serde_json::{Value, json};

use super::{api, wait_for};

pub const INTERRUPTIONS: &str = "/apis/history.last-call/v1/interruptions";

static PRUNING: RwLock<()> = RwLock::new(());

/// For a test that reads them. Take it ahead of the scene.
pub fn keep() -> RwLockReadGuard<'static, ()> {
    PRUNING.read().unwrap_or_else(PoisonError::into_inner)
}

/// For a test that deletes them. Take it ahead of the scene.
pub fn may_prune() -> RwLockWriteGuard<'static, ()> {
    PRUNING.write().unwrap_or_else(PoisonError::into_inner)
}

/// The oldest first.
pub fn of(node: &str) -> Vec<Value> {
    api::list(&format!("{INTERRUPTIONS}?labelSelector=last-call/node={node}"))
}

/// The node's latest, once it has this outcome.
#[track_caller]
pub fn ended(node: &str, outcome: &str) -> Value {
    wait_for("the Interruption's outcome", || of(node).pop().filter(|it| it["status"]["outcome"] == outcome))
}

/// The stored sample of version 1, as if it were this node's.
pub fn sample(node: &str, nth: usize) -> Value {
    let mut sample: Value = serde_json::from_str(include_str!("../fixtures/interruption-v1.json")).unwrap();
    sample["metadata"] = json!({"name": format!("{node}-{nth}"), "labels": {"last-call/node": node}});
    sample["spec"]["node"] = node.into();
    sample
}
