//! Azure Scheduled Events, for this VM only.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Provider;
use super::metadata::{Metadata, Reply, describe, each_event, object, rfc1123};
use super::poll::{Key, PollInterval, Source};
use crate::model::{Due, Kind, Listing, Notice, SourceError};

const PREEMPTION_SOURCE: &str = "azure/scheduled-events";

pub const AZURE: Provider = Provider {
    name: "azure",
    metadata_url: "http://169.254.169.254",
    dmi: &[("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77")],
    owns_provider_id: |id| id.starts_with("azure://"),
    sources,
    preemption_source: PREEMPTION_SOURCE,
    shutdown_window: None,
    preemption_window: Some(Duration::from_secs(30)),
};

const EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";
const OWN_NAME: &str = "/metadata/instance/compute/name?api-version=2021-02-01&format=text";
/// Microsoft's advice. All callers on a VM share five requests a second.
const INTERVAL: Duration = Duration::from_secs(1);
/// The first request switches the service on, which can take two minutes.
const ACTIVATION_TIMEOUT: Duration = Duration::from_secs(130);

fn sources(metadata: &Metadata) -> Vec<Source> {
    let key = ScheduledEvents { metadata: metadata.clone(), own_name: None, activated: false };
    let kinds = &[Kind::Preemption, Kind::Maintenance, Kind::ScaleIn, Kind::Rebalance, Kind::Pause];
    vec![Source::new(PREEMPTION_SOURCE, kinds, PollInterval::Urgent(INTERVAL), key)]
}

fn request(metadata: &Metadata, method: Method, path: &str) -> RequestBuilder {
    metadata.request(method, path).header("Metadata", "true")
}

struct ScheduledEvents {
    metadata: Metadata,
    /// Not the host name, which counts a scale set's instances in base 36.
    own_name: Option<String>,
    activated: bool,
}

#[async_trait]
impl Key for ScheduledEvents {
    async fn read(&mut self) -> Result<Listing, SourceError> {
        let get = |path| request(&self.metadata, Method::GET, path);
        let own_name = match &self.own_name {
            Some(name) => name,
            None => self.own_name.insert(vm_name(Reply::to(get(OWN_NAME)).await?.text()?)?),
        };
        let reply = Reply::to(get(EVENTS)).await;
        if !self.activated && matches!(reply, Err(SourceError::Silent)) {
            // One request sees the activation through, while the polls keep their short limit.
            tokio::spawn(Reply::to(get(EVENTS).timeout(ACTIVATION_TIMEOUT)));
            self.activated = true;
        }
        let reply = reply?;
        Ok(Listing { skew: reply.skew, ..events(reply.text()?, own_name)? })
    }
}

/// The name is kept for good, so garbage must not pass for one: no event would ever match it.
pub(super) fn vm_name(text: &str) -> Result<String, SourceError> {
    let is_name =
        !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.'));
    is_name
        .then(|| text.into())
        .ok_or_else(|| SourceError::malformed(format_args!("{text:?} is not a VM's name")))
}

pub(super) fn events(text: &str, own_name: &str) -> Result<Listing, SourceError> {
    #[derive(Deserialize)]
    struct Document<'a> {
        #[serde(rename = "Events", borrow)]
        events: Vec<&'a RawValue>,
    }

    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Event {
        #[serde(rename = "EventType")]
        kind: String,
        #[serde(rename = "EventStatus")]
        status: Option<String>,
        resources: Vec<String>,
        not_before: Option<String>,
        description: Option<String>,
    }

    Ok(each_event(&object::<Document>(text)?.events, |id, event: Event| {
        let is_own = |name: &String| name.eq_ignore_ascii_case(own_name);
        if !event.resources.iter().any(is_own) {
            return Ok(None);
        }
        let kind = match event.kind.as_str() {
            "Preempt" => Kind::Preemption,
            "Reboot" | "Redeploy" => Kind::Maintenance,
            "Terminate" => Kind::ScaleIn,
            "Freeze" => Kind::Pause,
            // Version 2020-07-01 does not list it. Should it come, it is no unknown type.
            "SpotRebalanceRecommendation" => Kind::Rebalance,
            other => return Err(SourceError::malformed(format_args!("unknown EventType {other:?}"))),
        };
        let due = match (event.status.as_deref(), event.not_before.as_deref()) {
            (Some("Started"), _) => Due::Started,
            (_, None | Some("")) => Due::Unnamed,
            (_, Some(time)) => Due::At(rfc1123(time)?),
        };
        let notice = Notice::new(id, kind, due, &describe(&event.kind, event.description));
        // An approval starts the event for every VM that it names.
        Ok(Some(Notice { releasable: event.resources.iter().all(is_own), ..notice }))
    }))
}

pub(super) async fn approve(metadata: &Metadata, id: &str) -> Result<(), SourceError> {
    let body = serde_json::json!({ "StartRequests": [{ "EventId": id }] }).to_string();
    let request =
        request(metadata, Method::POST, EVENTS).header("content-type", "application/json").body(body);
    Reply::to(request).await?.text().map(drop)
}
