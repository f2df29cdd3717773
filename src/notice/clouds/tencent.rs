//! Tencent Cloud CVM: spot interruptions.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;

use super::Provider;
use super::metadata::{Metadata, Reply, rfc3339};
use super::poll::{Key, PollInterval, Source};
use crate::model::{Due, Kind, Listing, Notice, NoticeId, SourceError};

const PREEMPTION_SOURCE: &str = "tencent/spot";

pub const TENCENT: Provider = Provider {
    name: "tencent",
    metadata_url: "http://metadata.tencentyun.com",
    dmi: &[("sys_vendor", "Tencent Cloud")],
    owns_provider_id: |id| id.starts_with("qcloud://") || id.starts_with("tencentcloud://"),
    sources: |metadata| {
        vec![Source::new(
            PREEMPTION_SOURCE,
            &[Kind::Preemption],
            PollInterval::Urgent(INTERVAL),
            Spot(metadata.clone()),
        )]
    },
    preemption_source: PREEMPTION_SOURCE,
    shutdown_window: None,
    preemption_window: Some(Duration::from_mins(2)),
};

const INTERVAL: Duration = Duration::from_secs(1);
/// Times carry no zone, and are China's in every region.
const ZONE: &str = "+08:00";

struct Spot(Metadata);

#[async_trait]
impl Key for Spot {
    async fn read(&mut self) -> Result<Listing, SourceError> {
        let request = self.0.request(Method::GET, "/latest/meta-data/spot/termination-time");
        Reply::to(request).await?.read(|text| spot(text, self.0.id("spot")))
    }
}

pub(super) fn spot(text: &str, id: NoticeId) -> Result<Listing, SourceError> {
    let time = rfc3339(&format!("{text}{ZONE}")).or_else(|_| rfc3339(text))?;
    Ok(Listing::of([Notice::new(id, Kind::Preemption, Due::At(time), "spot interruption")]))
}
