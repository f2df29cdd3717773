//! Does each metadata source answer?

use crate::format::count;
use crate::model::{Finding, Observation, Reading, SourceError, Verdict};
use crate::notice::{Cloud, Provider};

pub async fn metadata(cloud: Option<&Cloud>, chosen: bool, heeds_preemptions: bool) -> Vec<Finding> {
    let Some(cloud) = cloud else {
        let none = "none, so only OS shutdowns and signals start a drain";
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
            Reading::Unknown(error) => {
                let is_vital = heeds_preemptions && Provider::announces_preemptions(source);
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
