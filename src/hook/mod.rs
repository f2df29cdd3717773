//! The two kinds of `--before-drain` and `--after-drain` hook. Both get the webhook's JSON.

mod program;
mod url;

use std::sync::Arc;

use self::program::ProgramHook;
use self::url::UrlHook;
use crate::drain::Hook;
use crate::report::Context;

/// The error says what is expected, and quotes nothing, as a URL may be a secret.
pub fn parse(text: &str, context: &Context) -> Result<Arc<dyn Hook>, &'static str> {
    let (text, context) = (text.trim(), context.clone());
    if text.split_whitespace().next().is_some_and(|word| word.contains("://")) {
        return Ok(Arc::new(UrlHook { url: crate::http_client::parse_url(text)?, context }));
    }
    let words = shlex::split(text).ok_or("expected a program and its arguments, with every quote closed")?;
    let (program, arguments) = words.split_first().ok_or("expected a URL, or a program and its arguments")?;
    Ok(Arc::new(ProgramHook { program: program.clone(), arguments: arguments.into(), context }))
}
