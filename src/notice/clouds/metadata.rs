//! Requests to a cloud's metadata service, and what the clouds' replies have in common.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::clock::Skew;
use crate::error::root_cause;
use crate::http_client;
use crate::model::{Listing, Notice, NoticeId, SourceError};

/// The service is on the same host and answers in milliseconds.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Every notice is stored on the Node. Real lists have one or two for a machine.
const MAX_ENTRIES: usize = 32;
/// Vendors' IDs have under 40 characters.
const MAX_ID: usize = 128;

impl SourceError {
    pub(super) fn malformed(why: impl std::fmt::Display) -> Self {
        // A parser's message may quote its whole input.
        const MAX_LENGTH: usize = 160;
        Self::Malformed(why.to_string().chars().take(MAX_LENGTH).collect())
    }
}

impl From<reqwest::Error> for SourceError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() { Self::Silent } else { Self::Unreachable(root_cause(&error)) }
    }
}

#[derive(Clone)]
pub struct Metadata {
    client: reqwest::Client,
    base: Arc<str>,
    boot_id: Arc<str>,
}

impl Metadata {
    pub fn new(base: &Url, boot_id: &str) -> reqwest::Result<Self> {
        let client = http_client::local()?;
        Ok(Self { client, base: base.as_str().trim_end_matches('/').into(), boot_id: boot_id.into() })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base)).timeout(REQUEST_TIMEOUT)
    }

    /// The ID of a notice to which its vendor gives none.
    pub fn id(&self, name: &str) -> NoticeId {
        format!("{name}/{}", self.boot_id)
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
    pub skew: Skew,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Result<Self, SourceError> {
        let mut response = request.send().await?;
        let skew = Skew::of_reply(response.headers(), Timestamp::now()).unwrap_or_default();
        let body =
            http_client::body(&mut response).await?.ok_or(SourceError::malformed(http_client::TOO_LONG))?;
        let headers = std::mem::take(response.headers_mut());
        Ok(Self { status: response.status(), headers, body, skew })
    }

    /// The body of a successful reply.
    pub fn text(&self) -> Result<&str, SourceError> {
        match self.status {
            StatusCode::OK => Ok(self.body.trim()),
            status => Err(SourceError::Status(status)),
        }
    }

    /// Reads a key for which 404 is the idle answer.
    pub fn read(
        &self,
        parse: impl FnOnce(&str) -> Result<Listing, SourceError>,
    ) -> Result<Listing, SourceError> {
        if self.status == StatusCode::NOT_FOUND {
            return Ok(Listing::default());
        }
        Ok(Listing { skew: self.skew, ..parse(self.text()?)? })
    }
}

/// Reads a JSON object. Serde alone would also take an array for a struct.
pub fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, SourceError> {
    if !text.starts_with('{') {
        return Err(SourceError::malformed("expected a JSON object"));
    }
    serde_json::from_str(text).map_err(SourceError::malformed)
}

pub fn rfc3339(text: &str) -> Result<Timestamp, SourceError> {
    text.trim().parse().map_err(|_| SourceError::malformed(format_args!("{text:?} is not an RFC 3339 time")))
}

/// Reads a date such as `Thu, 04 Mar 2027 10:00:30 GMT`, with or without its weekday.
pub fn rfc1123(text: &str) -> Result<Timestamp, SourceError> {
    let parser = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
    parser.parse_timestamp(text).or_else(|_| rfc3339(text)).map_err(|_| {
        SourceError::malformed(format_args!("{text:?} is not a date such as \"4 Mar 2027 10:00:00 GMT\""))
    })
}

/// The answer for a plain-text value that this version does not know.
///
/// A word may be a vendor's new state, which proves nothing either way. Anything else is garbage.
pub fn unknown_value(text: &str, id: NoticeId) -> Result<Listing, SourceError> {
    const MAX_LENGTH: usize = 64;
    let is_word = text.chars().all(|c| c.is_ascii_alphabetic() || matches!(c, '_' | ':'));
    if !is_word || !(1..=MAX_LENGTH).contains(&text.len()) {
        return Err(SourceError::malformed(format_args!("unexpected value {text:?}")));
    }
    Ok(Listing {
        unclear: vec![id],
        remarks: vec![format!("ignored the unknown value {text}")],
        ..Listing::default()
    })
}

/// An event's type, with the vendor's words about it if there are any.
pub fn describe(kind: &str, words: Option<String>) -> String {
    words
        .filter(|words| !words.trim().is_empty())
        .map_or_else(|| kind.into(), |words| format!("{kind}: {words}"))
}

/// Reads a list of events one by one, so that an unreadable entry hides no other.
pub fn each_event<E: DeserializeOwned>(
    entries: &[&RawValue],
    read: impl Fn(NoticeId, E) -> Result<Option<Notice>, SourceError>,
) -> Listing {
    #[derive(Deserialize)]
    struct Identified {
        #[serde(rename = "EventId")]
        id: String,
    }

    let mut listing = Listing::default();
    for entry in entries {
        let id = object(entry.get()).and_then(|Identified { id }| match id.len() {
            1..=MAX_ID => Ok(id),
            _ => Err(SourceError::malformed("its EventId is empty or too long")),
        });
        match id.clone().and_then(|id| read(id, object(entry.get())?)) {
            Ok(notice) if listing.notices.len() < MAX_ENTRIES => listing.notices.extend(notice),
            Err(error) if listing.remarks.len() < MAX_ENTRIES => {
                listing.remarks.push(format!("skipped an event: {error}"));
                listing.unclear.extend(id);
            }
            _ => {}
        }
    }
    listing
}
