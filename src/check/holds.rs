//! Will a shutdown, or a scale-in, wait for the drain?

use std::time::Duration;

use crate::format::span;
use crate::hold::{AwsSettings, LifecycleHook};
use crate::host::{self, BusError, Logind};
use crate::model::{Action, Finding, Verdict};
use crate::notice::Cloud;

pub async fn shutdown(action: Action) -> Vec<Finding> {
    const LOCK: &str = "shutdown lock";
    const KUBELET: &str = "kubelet's graceful shutdown";

    if action == Action::Ignore {
        return vec![Finding::ok(LOCK, "not needed, as shutdowns are ignored")];
    }
    let unavailable = |error: BusError, remedy| {
        Finding::bad(Verdict::Warning, LOCK, format!("not available: {error}"), remedy)
    };
    let asked = async {
        let logind = Logind::connect().await?;
        Ok((logind.delay().await?, logind.lock_holders().await?, logind.lock().await.map(drop)))
    };
    let (delay, holders, lock) = match asked.await {
        Ok(answers) => answers,
        Err(error) => {
            let remedy = "run on a host with logind; a pod needs the host's /run/dbus, and under SELinux the chart's seLinuxOptions";
            return vec![unavailable(error, remedy)];
        }
    };
    let lock = match lock {
        Err(error) => unavailable(error, "run as root, or allow it in polkit"),
        Ok(()) if delay < host::USEFUL_DELAY => {
            Finding::bad(Verdict::Warning, LOCK, "available", host::short_delay(delay))
        }
        Ok(()) => Finding::ok(LOCK, format!("available, and delays a shutdown by up to {}", span(delay))),
    };
    let kubelet = if holders.iter().any(|who| who == "kubelet") {
        let answer = "on, so in a shutdown with no earlier notice pods stop at once, whatever their budgets";
        Finding::ok(KUBELET, answer)
    } else {
        Finding::bad(
            Verdict::Warning,
            KUBELET,
            "off, so nothing stops the pods if the API server is away in a shutdown",
            "where the control plane can go down with this node, set the kubelet's shutdownGracePeriod",
        )
    };
    let version = host::systemd_version().await;
    [lock, kubelet].into_iter().chain(version.as_deref().and_then(old_systemd)).collect()
}

fn old_systemd(version: &str) -> Option<Finding> {
    /// The first whose `poweroff`, `reboot` and `shutdown` go through logind when root runs them.
    const FIRST_GOOD: u32 = 251;
    let major: u32 =
        version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let answer =
        format!("version {major}, on which root's poweroff command skips the lock, as does a stop on Azure");
    let remedy =
        "use systemctl poweroff, the systemd unit in place of the DaemonSet, or systemd 251 or later";
    (major < FIRST_GOOD).then(|| Finding::bad(Verdict::Warning, "systemd", answer, remedy))
}

/// `window` is that of a scale-in, if a flag sets one.
pub async fn lifecycle_hook(
    settings: &AwsSettings,
    cloud: Option<&Cloud>,
    window: Option<Duration>,
) -> Finding {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemd_is_warned_of_below_251() {
        let warned = ["249.11-0ubuntu3.12", "v250", "251", "252.39-1~deb12u1", "unknown"]
            .map(|version| old_systemd(version).is_some());
        assert_eq!(warned, [true, true, false, false, false]);
    }
}
