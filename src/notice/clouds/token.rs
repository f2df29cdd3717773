//! Session tokens, as AWS's IMDSv2 and Alibaba's hardened mode want them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::HeaderValue;
use reqwest::{Method, StatusCode};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::metadata::{Metadata, Reply};
use super::poll::Key;
use crate::model::{Listing, SourceError};

/// The longest life that either vendor grants.
const LIFETIME: Duration = Duration::from_hours(6);
/// Behind the hop limit the reply never comes, and the notice's key is waiting.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(1);
/// How long after a failure a token is asked for again, unless a 401 demands it sooner.
const RENEWAL_BACKOFF: Duration = Duration::from_mins(1);
const UNANSWERED: &str = "the token request was never answered";

/// A vendor's names for the two headers.
pub struct Headers {
    pub lifetime: &'static str,
    pub token: &'static str,
}

/// One token, shared by all of a cloud's keys. Requests go without one where none is to be had.
pub struct Session {
    metadata: Metadata,
    headers: Headers,
    lease: Mutex<Option<Lease>>,
    unanswered: AtomicBool,
}

#[derive(Clone, PartialEq)]
struct Lease {
    token: Option<HeaderValue>,
    renew_at: Instant,
    expires_at: Instant,
}

pub(super) struct SessionKey<F> {
    session: Arc<Session>,
    name: &'static str,
    parse: F,
}

#[async_trait]
impl<F: FnMut(&str, &Metadata) -> Result<Listing, SourceError> + Send> Key for SessionKey<F> {
    async fn read(&mut self) -> Result<Listing, SourceError> {
        let Self { session, name, parse } = self;
        session.read(name, |text| parse(text, &session.metadata)).await
    }
}

impl Session {
    pub(super) fn new(metadata: &Metadata, headers: Headers) -> Arc<Self> {
        Arc::new(Self {
            metadata: metadata.clone(),
            headers,
            lease: Mutex::default(),
            unanswered: false.into(),
        })
    }

    /// A key under `/latest/meta-data/`, for which 404 is the idle answer.
    pub(super) fn key<F>(self: &Arc<Self>, name: &'static str, parse: F) -> SessionKey<F>
    where
        F: FnMut(&str, &Metadata) -> Result<Listing, SourceError>,
    {
        SessionKey { session: self.clone(), name, parse }
    }

    async fn read(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<Listing, SourceError>,
    ) -> Result<Listing, SourceError> {
        let reply = self.ask(key).await;
        if !self.unanswered.load(Ordering::Relaxed) {
            return reply?.read(parse);
        }
        let blocked = SourceError::PodNetwork(UNANSWERED);
        let mut listing =
            reply.ok().filter(|reply| !is_refusal(reply)).ok_or(blocked.clone())?.read(parse)?;
        listing.remarks.push(format!("read without a token, because {blocked}"));
        Ok(listing)
    }

    /// The value of a key under `/latest/meta-data/`.
    pub async fn text(&self, key: &str) -> Result<String, SourceError> {
        Ok(self.ask(key).await?.text()?.into())
    }

    /// A refusal renews the token and asks again at once.
    async fn ask(&self, key: &str) -> Result<Reply, SourceError> {
        let path = &format!("/latest/meta-data/{key}");
        let lease = self.lease(None).await;
        match self.get(path, &lease).await {
            Ok(reply) if is_refusal(&reply) => self.get(path, &self.lease(Some(&lease)).await).await,
            reply => reply,
        }
    }

    async fn get(&self, path: &str, lease: &Lease) -> Result<Reply, SourceError> {
        let request = self.metadata.request(Method::GET, path);
        Reply::to(
            lease.token.iter().fold(request, |request, token| request.header(self.headers.token, token)),
        )
        .await
    }

    async fn lease(&self, refused: Option<&Lease>) -> Lease {
        let mut held = self.lease.lock().await;
        let usable = held.clone().filter(|lease| Some(lease) != refused && Instant::now() < lease.expires_at);
        let lease = match usable {
            Some(lease) if Instant::now() < lease.renew_at => lease,
            usable => self.renew(usable.filter(|lease| lease.token.is_some())).await,
        };
        held.insert(lease).clone()
    }

    /// If no new token is to be had, the `old` one goes on for as long as it is good.
    async fn renew(&self, old: Option<Lease>) -> Lease {
        let request = self.metadata.request(Method::PUT, "/latest/api/token");
        let request = request.header(self.headers.lifetime, LIFETIME.as_secs()).header("content-length", 0);
        let reply = Reply::to(request.timeout(TOKEN_TIMEOUT)).await;
        self.unanswered.store(old.is_none() && matches!(reply, Err(SourceError::Silent)), Ordering::Relaxed);
        let (now, retry_at) = (Instant::now(), Instant::now() + RENEWAL_BACKOFF);
        match (reply.ok().and_then(|reply| granted(&reply, self.headers.lifetime)), old) {
            (Some((token, half_life)), _) => {
                Lease { token: Some(token), renew_at: now + half_life, expires_at: now + 2 * half_life }
            }
            (None, Some(old)) => Lease { renew_at: retry_at, ..old },
            (None, None) => Lease { token: None, renew_at: retry_at, expires_at: retry_at },
        }
    }
}

fn is_refusal(reply: &Reply) -> bool {
    matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// The token, and for how long to use it: half of its life, so that it never expires in use.
pub(super) fn granted(reply: &Reply, lifetime_header: &str) -> Option<(HeaderValue, Duration)> {
    let token = reply.text().ok().filter(|token| !token.is_empty())?.parse().ok()?;
    let seconds = reply.headers.get(lifetime_header).and_then(|ttl| ttl.to_str().ok()?.parse().ok());
    Some((token, seconds.map_or(LIFETIME, Duration::from_secs).min(LIFETIME) / 2))
}
