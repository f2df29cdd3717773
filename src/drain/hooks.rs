//! The operator's own steps around a drain. `hook/` has their kinds.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;

use super::machine::{HookCall, HookId, HookPoint};
use crate::clock::Moment;
use crate::format::span;
use crate::progress::Reporter;

/// Each hook is given this long, however little time is left. No pod waits for it then.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

#[async_trait]
pub trait Hook: Send + Sync {
    /// For the log, and so with no secret in it.
    fn name(&self) -> &str;

    /// Why it could not be started, as far as that is known without a try.
    fn obstacle(&self) -> Option<String>;

    /// The hook is stopped when the future is dropped.
    async fn run(&self, call: &HookCall) -> Result<(), String>;
}

#[derive(Clone, Default)]
pub struct Hooks {
    pub before: Vec<Arc<dyn Hook>>,
    pub after: Vec<Arc<dyn Hook>>,
    /// For each of them.
    pub timeout: Duration,
}

impl Hooks {
    /// In the order in which they run.
    pub fn all(&self) -> impl Iterator<Item = (HookId, &Arc<dyn Hook>)> {
        [(HookPoint::BeforeDrain, &self.before), (HookPoint::AfterDrain, &self.after)].into_iter().flat_map(
            |(point, hooks)| (1..).zip(hooks).map(move |(number, hook)| (HookId { point, number }, hook)),
        )
    }

    /// Runs one of them, and reports how that went.
    pub(super) async fn run(&self, call: &HookCall, reporter: &Reporter) {
        let Some((id, hook)) = self.all().find(|(id, _)| *id == call.id) else { return };
        let began = Moment::now();
        let limit =
            call.until.map_or(self.timeout, |until| self.timeout.min(until.since(began).max(MIN_TIMEOUT)));
        let title = format!("{id} ({})", hook.name());
        match timeout(limit, hook.run(call)).await {
            Ok(Ok(())) => reporter.info(format!("{title} finished in {}", span(Moment::now().since(began)))),
            Ok(Err(problem)) => reporter.warn(format!("{title} failed: {problem}")),
            Err(_) => reporter.warn(format!("{title} did not finish in {}, and was stopped", span(limit))),
        }
    }
}
