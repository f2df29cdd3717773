//! Is there a source of notices, and does each answer?

use super::{Hearing, NO_SOURCE};
use crate::format::count;
use crate::host::Logind;
use crate::model::{Finding, Observation, Reading, SourceError, Verdict};
use crate::notice::{Cloud, CloudSettings, Provider};

/// For an agent that reads no cloud. `provider_id` is the Node's.
pub async fn no_cloud(hearing: &Hearing, settings: &CloudSettings, provider_id: Option<&str>) -> Finding {
    let has_logind = async { Logind::connect().await?.delay().await }.await.is_ok();
    let others =
        [(has_logind, "OS shutdowns"), (hearing.reads_node, "the rules of --notice-on"), (true, "signals")];
    let others: Vec<_> = others.into_iter().filter_map(|(is_heard, name)| is_heard.then_some(name)).collect();
    let none = format!("none, so only {} start a drain", others.join(" and "));
    if hearing.needs_a_cloud(has_logind) {
        let remedy =
            "set --provider, or let it reach the host's D-Bus; with --provider none, signals are enough";
        Finding::bad(Verdict::Failure, "cloud", NO_SOURCE, remedy)
    } else if settings.detects_provider() {
        Finding::bad(Verdict::Warning, "cloud", format!("detected {none}"), "set --provider")
    } else if let Some(Provider { name, .. }) = Provider::detect(provider_id) {
        let answer = format!("{none}, although this machine is on {name}");
        Finding::bad(Verdict::Warning, "cloud", answer, "leave out --provider none to hear its preemptions")
    } else {
        Finding::ok("cloud", none)
    }
}

pub async fn metadata(cloud: &Cloud, heeds_preemptions: bool) -> Vec<Finding> {
    let finding = |Observation { source, reading, .. }| {
        let question = format!("source {source}");
        match reading {
            Reading::Known(listing) if listing.remarks.is_empty() => {
                Finding::ok(question, format!("answers, with {}", count(listing.notices.len(), "notice")))
            }
            Reading::Known(listing) => {
                Finding::bad(Verdict::Warning, question, "answers", listing.remarks.join("; "))
            }
            Reading::Unknown(error) => {
                let is_vital = heeds_preemptions && Provider::from_source(source).is_some();
                let remedy = if matches!(error, SourceError::PodNetwork(_)) {
                    "set hostNetwork, or run last-call on the host"
                } else {
                    "check --provider and --metadata-url, and hostNetwork in a pod"
                };
                Finding::bad(
                    if is_vital { Verdict::Failure } else { Verdict::Warning },
                    question,
                    error.to_string(),
                    remedy,
                )
            }
        }
    };
    cloud.ask_all().await.into_iter().map(finding).collect()
}
