//! The HTTP clients for all but the API server.

use reqwest::{Client, Response, Url, redirect};

use crate::error::root_cause;

pub const USER_AGENT: &str = concat!("last-call/", env!("CARGO_PKG_VERSION"));
/// Real replies are a few kilobytes at most.
const MAX_BODY: usize = 1 << 20;
pub const TOO_LONG: &str = "it is longer than 1 MiB";

/// Reads the CA roots if `url` needs them. They take a megabyte, so the idle agent keeps no client.
pub fn build(url: &Url) -> Result<Client, String> {
    // A redirect would hand the headers to someone else.
    let builder = || Client::builder().user_agent(USER_AGENT).redirect(redirect::Policy::none());
    let built = match builder().build() {
        Err(_) if url.scheme() == "http" => builder().tls_certs_only([]).build(),
        built => built,
    };
    built.map_err(|error| root_cause(&error))
}

/// The same, on another thread, so that it holds up no drain.
pub async fn load(url: &Url) -> Result<Client, String> {
    let url = url.clone();
    tokio::task::spawn_blocking(move || build(&url)).await.map_err(|error| error.to_string())?
}

/// For a service on this machine or its host: plain HTTP, and never through a proxy.
pub fn local() -> reqwest::Result<Client> {
    Client::builder().no_proxy().redirect(redirect::Policy::none()).tls_certs_only([]).build()
}

/// `None` if it is [`TOO_LONG`].
pub async fn body(response: &mut Response) -> reqwest::Result<Option<String>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BODY {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(String::from_utf8_lossy(&body).into()))
}

/// Why a request failed, with no part of a `url` that is a secret. A certificate's fault would name the host.
pub fn failure(error: reqwest::Error, url: &Url) -> String {
    root_cause(&error.without_url()).replace(url.host_str().unwrap_or("\0"), "[host]")
}

/// The error quotes nothing, as the URL may be a secret.
pub fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Some(text.trim())
        .filter(|url| !url.contains(char::is_whitespace))
        .and_then(|url| Url::parse(url).ok());
    url.filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or("expected one URL that begins with https:// or http://")
}
