//! Will a scale-in on AWS wait for the drain?

use std::time::Duration;

use crate::format::span;
use crate::hold::{AwsSettings, LifecycleHook};
use crate::model::{Finding, Verdict};
use crate::notice::Cloud;

/// `window` is that of a scale-in, if a flag sets one.
pub async fn ask(settings: &AwsSettings, cloud: Option<&Cloud>, window: Option<Duration>) -> Finding {
    let question = format!("lifecycle hook {}", settings.lifecycle_hook);
    let Some(metadata) = cloud.and_then(Cloud::ec2_session) else {
        return Finding::bad(
            Verdict::Warning,
            question,
            "this machine is not on AWS",
            "leave out --lifecycle-hook",
        );
    };
    match LifecycleHook::look_up(settings.clone(), metadata).await {
        Ok(Some((_, timeouts))) if window > Some(timeouts.global) => Finding::bad(
            Verdict::Warning,
            question,
            format!("AWS waits {} at most, which cuts the window of a scale-in short", span(timeouts.global)),
            "raise the hook's timeout, or shorten --window scale-in",
        ),
        Ok(Some((group, timeouts))) => Finding::ok(
            question,
            format!("found in group {group}, with a timeout of {}", span(timeouts.heartbeat)),
        ),
        Ok(None) => {
            Finding::ok(question, "the credentials work, and this instance is in no Auto Scaling group")
        }
        Err(problem) => Finding::bad(
            Verdict::Failure,
            question,
            problem,
            "docs/notices.md has the hook and its IAM policy",
        ),
    }
}
