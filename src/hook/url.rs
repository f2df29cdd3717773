//! A hook that is one POST. It is not tried again, as it may have done its work.

use async_trait::async_trait;
use http::header::CONTENT_TYPE;
use reqwest::Url;

use super::{Hook, Payload};
use crate::http_client;
use crate::model::HookCall;

pub struct UrlHook {
    /// A secret.
    pub url: Url,
    pub payload: Payload,
}

#[async_trait]
impl Hook for UrlHook {
    fn name(&self) -> &'static str {
        "a URL"
    }

    fn obstacle(&self) -> Option<String> {
        http_client::build(&self.url).err()
    }

    async fn run(&self, call: &HookCall) -> Result<(), String> {
        let request = http_client::load(&self.url).await?.post(self.url.clone());
        let sent = request.header(CONTENT_TYPE, "application/json").body((self.payload)(call)).send().await;
        let status = sent.map_err(|error| http_client::failure(error, &self.url))?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }
}
