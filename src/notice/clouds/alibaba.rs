//! Alibaba Cloud ECS: spot interruptions.

use std::time::Duration;

use super::Provider;
use super::metadata::{Metadata, rfc3339};
use super::poll::{PollInterval, Source};
use super::token::{Headers, Session};
use crate::model::{Due, Kind, Listing, Notice, NoticeId, SourceError};

const PREEMPTION_SOURCE: &str = "alibaba/spot";

pub const ALIBABA: Provider = Provider {
    name: "alibaba",
    metadata_url: "http://100.100.100.200",
    dmi: &[("product_name", "Alibaba Cloud ECS")],
    // The scheme is optional: `cn-hangzhou.i-bp1abc` is a whole ID.
    owns_provider_id: |id| id.starts_with("alicloud://") || (id.contains(".i-") && !id.contains('/')),
    sources,
    preemption_source: PREEMPTION_SOURCE,
    shutdown_window: None,
    preemption_window: Some(Duration::from_mins(5)),
};

const INTERVAL: Duration = Duration::from_secs(1);

fn sources(metadata: &Metadata) -> Vec<Source> {
    let headers =
        Headers { lifetime: "X-aliyun-ecs-metadata-token-ttl-seconds", token: "X-aliyun-ecs-metadata-token" };
    vec![Source::new(
        PREEMPTION_SOURCE,
        &[Kind::Preemption],
        PollInterval::Urgent(INTERVAL),
        Session::new(metadata, headers)
            .key("instance/spot/termination-time", |text, metadata| spot(text, metadata.id("spot"))),
    )]
}

pub(super) fn spot(text: &str, id: NoticeId) -> Result<Listing, SourceError> {
    // Older documents give an empty body, and not 404, as the idle answer.
    if text.is_empty() {
        return Ok(Listing::default());
    }
    Ok(Listing::of([Notice::new(id, Kind::Preemption, Due::At(rfc3339(text)?), "spot interruption")]))
}
