//! The operator's `--before-drain` and `--after-drain` hooks, each a URL or a program. The drain decides when they run.

mod program;
mod url;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::program::ProgramHook;
use self::url::UrlHook;
use crate::clock::Moment;
use crate::format::span;
use crate::model::{HookCall, HookId, HookPoint};
use crate::progress::Reporter;

/// Makes the JSON that a hook is given.
pub type Payload = Arc<dyn Fn(&HookCall) -> String + Send + Sync>;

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

    /// Runs one of them to its end, and reports how that went.
    pub async fn run(self, call: HookCall, reporter: Reporter) {
        let Some((id, hook)) = self.all().find(|(id, _)| *id == call.id) else { return };
        let (began, name) = (Moment::now(), hook.name());
        match hook.run(&call).await {
            Ok(()) => {
                reporter.info(format!("{id} ({name}) finished in {}", span(Moment::now().since(began))));
            }
            Err(problem) => reporter.warn(format!("{id} ({name}) failed: {problem}")),
        }
    }
}

/// The error says what is expected, and quotes nothing, as a URL may be a secret.
pub fn parse(text: &str, payload: Payload) -> Result<Arc<dyn Hook>, &'static str> {
    let text = text.trim();
    if text.split_whitespace().next().is_some_and(|word| word.contains("://")) {
        return Ok(Arc::new(UrlHook { url: crate::http_client::parse_url(text)?, payload }));
    }
    let words = shlex::split(text).ok_or("expected a program and its arguments, with every quote closed")?;
    let (program, arguments) = words.split_first().ok_or("expected a URL, or a program and its arguments")?;
    Ok(Arc::new(ProgramHook { program: program.clone(), arguments: arguments.into(), payload }))
}
