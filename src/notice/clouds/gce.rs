//! Google Compute Engine: preemption, host maintenance both imminent and upcoming, and graceful shutdown.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Deserialize;

use super::Provider;
use super::metadata::{Metadata, REQUEST_TIMEOUT, Reply, describe, object, rfc3339, unknown_value};
use super::poll::{Key, PollInterval, Source};
use crate::format::parse_duration;
use crate::model::{Due, Kind, KubeletGrace, Listing, Notice, NoticeId, SourceError};

const PREEMPTION_SOURCE: &str = "gce/preempted";

pub const GCE: Provider = Provider {
    name: "gce",
    metadata_url: "http://169.254.169.254",
    // Some machines leave out the rest of "Google Compute Engine".
    dmi: &[("product_name", "Google")],
    owns_provider_id: |id| id.starts_with("gce://"),
    sources,
    preemption_source: PREEMPTION_SOURCE,
    shutdown_window: Some(|metadata| Box::pin(shutdown_window(metadata))),
    preemption_window: None,
};

/// How long the service may hold a poll, and so for how long a dead connection can pass as "no change".
const HOLD: Duration = Duration::from_secs(10);
/// Keeps a server that answers long polls at once from being flooded.
const LONG_POLL: PollInterval = PollInterval::Urgent(Duration::from_millis(200));
/// From the power button to the loss of power on a Spot VM, whatever the cause of its shutdown.
const SPOT_SHUTDOWN_WINDOW: Duration = Duration::from_secs(30);

fn sources(metadata: &Metadata) -> Vec<Source> {
    let long_poll = |key, parse| LongPoll { metadata: metadata.clone(), key, parse, etag: None };
    vec![
        Source::new(PREEMPTION_SOURCE, &[Kind::Preemption], LONG_POLL, long_poll("preempted", preempted)),
        // Google warns of a migration only if this very key has been read since the last one.
        Source::new(
            "gce/maintenance-event",
            &[Kind::Maintenance, Kind::Pause],
            LONG_POLL,
            long_poll("maintenance-event", maintenance_event),
        ),
        Source::new(
            "gce/upcoming-maintenance",
            &[Kind::Maintenance, Kind::Pause],
            PollInterval::Slow,
            Upcoming(metadata.clone()),
        ),
        Source::new(
            "gce/graceful-shutdown",
            &[Kind::ScaleIn],
            PollInterval::Slow,
            GracefulShutdown(metadata.clone()),
        ),
    ]
}

fn get(metadata: &Metadata, key: &str) -> RequestBuilder {
    metadata
        .request(Method::GET, &format!("/computeMetadata/v1/instance/{key}"))
        .header("Metadata-Flavor", "Google")
}

struct LongPoll {
    metadata: Metadata,
    key: &'static str,
    parse: fn(&str, NoticeId) -> Result<Listing, SourceError>,
    etag: Option<String>,
}

#[async_trait]
impl Key for LongPoll {
    async fn read(&mut self) -> Result<Listing, SourceError> {
        // 0 is never a real tag, so the first poll, and the first after a failure, is answered at once.
        let (etag, hold) = self.etag.take().map_or(("0".into(), Duration::ZERO), |etag| (etag, HOLD));
        let key =
            format!("{}?wait_for_change=true&last_etag={etag}&timeout_sec={}", self.key, HOLD.as_secs());
        let reply = Reply::to(get(&self.metadata, &key).timeout(hold + REQUEST_TIMEOUT)).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Err(SourceError::PodNetwork("the key is hidden, as it is behind GKE's stand-in server"));
        }
        let listing = (self.parse)(reply.text()?, self.metadata.id(self.key))?;
        let etag = reply.headers.get("etag").and_then(|etag| etag.to_str().ok());
        self.etag = etag.map(|etag| etag.trim_matches('"').into());
        Ok(listing)
    }
}

pub(super) fn preempted(text: &str, id: NoticeId) -> Result<Listing, SourceError> {
    match text {
        "FALSE" => Ok(Listing::default()),
        "TRUE" => {
            Ok(Listing::of([Notice::new(id, Kind::Preemption, Due::Unnamed, "the VM is being preempted")]))
        }
        _ => Err(SourceError::malformed(format_args!("expected TRUE or FALSE, not {text:?}"))),
    }
}

pub(super) fn maintenance_event(text: &str, id: NoticeId) -> Result<Listing, SourceError> {
    let (id, kind) = match text {
        "NONE" => return Ok(Listing::default()),
        "MIGRATE_ON_HOST_MAINTENANCE" => (format!("migration/{id}"), Kind::Pause),
        "TERMINATE_ON_HOST_MAINTENANCE" | "SHUTDOWN_ON_HOST_MAINTENANCE" => (id, Kind::Maintenance),
        _ => return unknown_value(text, id),
    };
    Ok(Listing::of([Notice::new(id, kind, Due::Unnamed, text)]))
}

struct Upcoming(Metadata);

#[async_trait]
impl Key for Upcoming {
    async fn read(&mut self) -> Result<Listing, SourceError> {
        let reply = Reply::to(get(&self.0, "upcoming-maintenance?alt=json")).await?;
        let Some(due) = upcoming(reply.status, reply.body.trim())? else { return Ok(Listing::default()) };
        let kind = match Reply::to(get(&self.0, "scheduling/on-host-maintenance")).await?.text()? {
            "TERMINATE" => Kind::Maintenance,
            "" => return Err(SourceError::malformed("scheduling/on-host-maintenance is empty")),
            _ => Kind::Pause,
        };
        let notice =
            Notice::new(self.0.id(&format!("upcoming-{kind}")), kind, due, "upcoming host maintenance");
        Ok(Listing { skew: reply.skew, ..Listing::of([notice]) })
    }
}

/// Google's pages disagree on this key's shape, so every documented spelling is taken.
pub(super) fn upcoming(status: StatusCode, text: &str) -> Result<Option<Due>, SourceError> {
    #[derive(Deserialize)]
    struct Maintenance {
        error: Option<String>,
        #[serde(rename = "maintenanceType", alias = "maintenance_type")]
        kind: Option<String>,
        #[serde(rename = "type")]
        plain_kind: Option<String>,
        #[serde(rename = "maintenanceStatus", alias = "maintenance_status")]
        status: Option<String>,
        #[serde(rename = "windowStartTime", alias = "window_start_time")]
        start: Option<String>,
    }

    let found = match (status, object::<Maintenance>(text)) {
        // Only some machine families have the key.
        (StatusCode::NOT_FOUND, _)
        | (StatusCode::OK | StatusCode::SERVICE_UNAVAILABLE, Ok(Maintenance { error: Some(_), .. })) => {
            return Ok(None);
        }
        (StatusCode::OK, _) if matches!(text.replace(['"', ' ', '\n'], "").as_str(), "NONE" | "{}") => {
            return Ok(None);
        }
        (StatusCode::OK, found) => found?,
        (status, _) => return Err(SourceError::Status(status)),
    };
    let start = found.start.as_deref().map(rfc3339);
    match (found.kind.or(found.plain_kind).as_deref(), found.status.as_deref(), start) {
        (Some("NONE"), ..) => Ok(None),
        // Google sets it together with the hour's warning.
        (_, Some("ONGOING"), _) => Ok(Some(Due::Imminent)),
        (_, _, Some(start)) => Ok(Some(Due::At(start?))),
        (_, _, None) => Err(SourceError::malformed("it has no windowStartTime")),
    }
}

struct GracefulShutdown(Metadata);

#[async_trait]
impl Key for GracefulShutdown {
    async fn read(&mut self) -> Result<Listing, SourceError> {
        let reply = Reply::to(get(&self.0, "shutdown-details/?recursive=true")).await?;
        reply.read(|text| shutdown_details(text, self.0.id("graceful-shutdown")))
    }
}

pub(super) fn shutdown_details(text: &str, id: NoticeId) -> Result<Listing, SourceError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Details {
        stop_state: Option<String>,
        target_state: Option<String>,
        /// Seconds, as a number or as text.
        max_duration: Option<serde_json::Value>,
        request_timestamp: Option<String>,
    }

    let Details { stop_state, target_state, max_duration, request_timestamp } = object(text)?;
    let due = match (stop_state.as_deref(), max_duration.zip(request_timestamp)) {
        (None | Some("" | "UNSPECIFIED" | "NONE"), _) => return Ok(Listing::default()),
        (Some("PENDING_STOP"), Some((duration, requested))) => {
            let duration =
                parse_duration(duration.to_string().trim_matches('"')).map_err(SourceError::malformed)?;
            Due::At(rfc3339(&requested)?.checked_add(duration).map_err(SourceError::malformed)?)
        }
        (Some("PENDING_STOP"), None) => Due::Unnamed,
        (Some("STOPPING"), _) => Due::Started,
        (Some(state), _) => return unknown_value(state, id),
    };
    Ok(Listing::of([Notice::new(id, Kind::ScaleIn, due, &describe("graceful shutdown", target_state))]))
}

async fn shutdown_window(metadata: Metadata) -> Option<Duration> {
    let reply = Reply::to(get(&metadata, "scheduling/preemptible")).await.ok()?;
    (reply.text() == Ok("TRUE")).then_some(SPOT_SHUTDOWN_WINDOW)
}

/// GKE hands a node its kubelet's configuration file as an attribute.
pub(super) async fn kubelet_grace(metadata: &Metadata) -> Result<Option<KubeletGrace>, SourceError> {
    let reply = Reply::to(get(metadata, "attributes/kubelet-config")).await?;
    Ok(if reply.status == StatusCode::NOT_FOUND { None } else { kubelet_config(reply.text()?) })
}

pub(super) fn kubelet_config(yaml: &str) -> Option<KubeletGrace> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Config {
        shutdown_grace_period: String,
        shutdown_grace_period_critical_pods: Option<String>,
    }

    let config: Config = serde_saphyr::from_str(yaml).ok()?;
    let seconds = |text: &str| parse_duration(text).ok()?.as_secs().try_into().ok();
    Some(KubeletGrace {
        seconds: seconds(&config.shutdown_grace_period)?,
        critical_seconds: config.shutdown_grace_period_critical_pods.as_deref().map_or(Some(0), seconds)?,
    })
}
