//! Amazon EC2: spot interruptions, scheduled events, rebalance hints and Auto Scaling's target state.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::Provider;
use super::metadata::{Metadata, describe, each_event, object, rfc1123, rfc3339, unknown_value};
use super::poll::{PollInterval, Source};
use super::token::{Headers, Session};
use crate::model::{AUTO_SCALING, Due, Kind, Listing, Notice, NoticeId, SourceError};

const PREEMPTION_SOURCE: &str = "aws/spot";

pub const AWS: Provider = Provider {
    name: "aws",
    metadata_url: "http://169.254.169.254",
    dmi: &[("sys_vendor", "Amazon EC2"), ("bios_version", "amazon")],
    owns_provider_id: |id| id.starts_with("aws://"),
    sources,
    preemption_source: PREEMPTION_SOURCE,
    shutdown_window: None,
    preemption_window: Some(Duration::from_mins(2)),
};

/// A hibernation starts at once. The service allows 1024 packets a second, DNS included.
const SPOT_INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn session(metadata: &Metadata) -> Arc<Session> {
    Session::new(
        metadata,
        Headers { lifetime: "X-aws-ec2-metadata-token-ttl-seconds", token: "X-aws-ec2-metadata-token" },
    )
}

fn sources(metadata: &Metadata) -> Vec<Source> {
    let (session, mut was_in_service) = (session(metadata), false);
    vec![
        Source::new(
            PREEMPTION_SOURCE,
            &[Kind::Preemption],
            PollInterval::Urgent(SPOT_INTERVAL),
            session.key("spot/instance-action", |text, metadata| spot(text, metadata.id("spot"))),
        ),
        Source::new(
            "aws/scheduled-events",
            &[Kind::Maintenance],
            PollInterval::Slow,
            session.key("events/maintenance/scheduled", |text, _| scheduled_events(text)),
        ),
        Source::new(
            "aws/rebalance",
            &[Kind::Rebalance],
            PollInterval::Slow,
            session.key("events/recommendations/rebalance", |text, metadata| {
                rebalance(text, metadata.id("rebalance"))
            }),
        ),
        Source::new(
            AUTO_SCALING,
            &[Kind::ScaleIn],
            PollInterval::Slow,
            session.key("autoscaling/target-lifecycle-state", move |text, metadata| {
                target_state(text, metadata.id("scale-in"), &mut was_in_service)
            }),
        ),
    ]
}

pub(super) fn spot(text: &str, id: NoticeId) -> Result<Listing, SourceError> {
    #[derive(Deserialize)]
    struct InstanceAction {
        action: String,
        time: Option<String>,
    }

    let InstanceAction { action, time } = object(text)?;
    let due = match (action.as_str(), time) {
        ("", _) => return Err(SourceError::malformed("the action is empty")),
        (_, Some(time)) => Due::At(rfc3339(&time)?),
        ("hibernate", None) => Due::Started,
        (_, None) => Due::Unnamed,
    };
    Ok(Listing::of([Notice::new(id, Kind::Preemption, due, &format!("spot interruption: {action}"))]))
}

pub(super) fn scheduled_events(text: &str) -> Result<Listing, SourceError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Event {
        code: String,
        state: String,
        not_before: Option<String>,
        description: Option<String>,
    }

    let entries: Vec<_> = serde_json::from_str(text).map_err(SourceError::malformed)?;
    Ok(each_event(&entries, |id, event: Event| match event.state.to_ascii_lowercase().as_str() {
        "active" => {
            let due = Due::At(rfc1123(&event.not_before.unwrap_or_default())?);
            Ok(Some(Notice::new(id, Kind::Maintenance, due, &describe(&event.code, event.description))))
        }
        "completed" | "canceled" => Ok(None),
        state => Err(SourceError::malformed(format_args!("unknown State {state:?}"))),
    }))
}

pub(super) fn rebalance(text: &str, id: NoticeId) -> Result<Listing, SourceError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Recommendation {
        notice_time: String,
    }

    // The time says when the hint was issued. It is no deadline.
    let issued = rfc3339(&object::<Recommendation>(text)?.notice_time)?;
    Ok(Listing::of([Notice::new(
        id,
        Kind::Rebalance,
        Due::Unnamed,
        &format!("rebalance recommendation of {issued}"),
    )]))
}

pub(super) fn target_state(
    state: &str,
    id: NoticeId,
    was_in_service: &mut bool,
) -> Result<Listing, SourceError> {
    *was_in_service |= state == "InService";
    let warmed = state.starts_with("Warmed:");
    match state {
        "InService" | "Detached" | "Standby" => Ok(Listing::default()),
        // Either a fresh instance of a warm pool, or a departure that began before this process did.
        _ if warmed && !*was_in_service => Ok(Listing { unclear: vec![id], ..Listing::default() }),
        _ if warmed || state == "Terminated" => {
            let description = format!("Auto Scaling target state {state}");
            Ok(Listing::of([Notice::new(id, Kind::ScaleIn, Due::Unnamed, &description)]))
        }
        _ => unknown_value(state, id),
    }
}
