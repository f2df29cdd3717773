//! Does each metadata source answer? Will a shutdown wait?

use crate::format::{count, span};
use crate::host::{self, BusError, Logind};
use crate::model::{Action, Finding, Observation, Reading, SourceError, Verdict};
use crate::notice::Cloud;

pub async fn metadata(cloud: Option<&Cloud>, chosen: bool) -> Vec<Finding> {
    let Some(cloud) = cloud else {
        let none = "none; only shutdowns and signals are heard";
        let undetected =
            || Finding::bad(Verdict::Warning, "cloud", format!("detected {none}"), "set --provider");
        return vec![if chosen { Finding::ok("cloud", none) } else { undetected() }];
    };
    let finding = |Observation { source, reading, .. }| {
        let question = format!("source {source}");
        match reading {
            Reading::Known(listing) if listing.remarks.is_empty() => {
                Finding::ok(question, format!("answers, with {}", count(listing.notices.len(), "notice")))
            }
            Reading::Known(listing) => {
                Finding::bad(Verdict::Warning, question, "answers", listing.remarks.join("; "))
            }
            Reading::Unknown(error @ SourceError::PodNetwork(_)) => Finding::bad(
                Verdict::Warning,
                question,
                error.to_string(),
                "set it, or run last-call on the host",
            ),
            Reading::Unknown(error) => Finding::bad(
                Verdict::Warning,
                question,
                error.to_string(),
                "check --provider and --metadata-url, and hostNetwork in a pod",
            ),
        }
    };
    cloud.ask_all().await.into_iter().map(finding).collect()
}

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
            let lock = unavailable(error, "run on a host with logind; a pod needs the host's /run/dbus");
            return vec![lock, Finding::ok(KUBELET, "cannot be seen without logind")];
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
        let answer = "on as well, so the kubelet stops pods in its own order on the same signal";
        Finding::bad(
            Verdict::Warning,
            KUBELET,
            answer,
            "set its shutdownGracePeriod to 0, or use --on shutdown=ignore",
        )
    } else {
        Finding::ok(KUBELET, "off")
    };
    vec![lock, kubelet]
}
