//! Gets requests to the API server and replies back: transport, credentials, retries and concurrency.

mod authorization;
mod certificates;
mod concurrency;
mod connection;
mod credentials;
mod dialer;
mod error;
mod kubeconfig;
mod latency;
mod permit;
mod retry;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::client::Body;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::bytes::Bytes;
use tracing::debug;

pub use self::connection::Connection;
pub use self::credentials::{Credentials, CredentialsError};
pub use self::error::ApiError;
use self::latency::LatencyTracker;
pub use self::permit::Lane;
use self::permit::Lanes;
#[cfg(test)]
pub use self::transport::Transport;
use crate::clock::{Moment, Skew};
use crate::progress::{Progress, Reporter};

/// How long a reply may take to begin. The API server itself retries an eviction for up to 10 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
/// How long a reply that has begun may fall silent. Its length has no time limit.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// The most bytes of one object. etcd stores 1.5 MiB by default, which JSON's escapes can make six times that.
pub(super) const MAX_OBJECT: usize = 16 << 20;

pub type Request = http::Request<Vec<u8>>;

/// What kubectl's `--request-timeout` and `--chunk-size` set.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// Takes the place of [`REQUEST_TIMEOUT`].
    pub request_timeout: Option<Duration>,
    pub page_size: Option<u32>,
}

#[derive(Clone)]
pub struct Client {
    pub limits: Limits,
    connection: Arc<Connection>,
    lanes: Arc<Lanes>,
    latency: LatencyTracker,
    /// A cheap read, which shows whether the server answers at all.
    probe_path: Arc<str>,
    skew: watch::Sender<Skew>,
    reporter: Reporter,
}

impl Client {
    pub(super) fn new(connection: Arc<Connection>, probe_path: String, reporter: &Reporter) -> Self {
        Self {
            limits: Limits::default(),
            connection,
            lanes: Arc::new(Lanes::new()),
            latency: LatencyTracker::new(),
            probe_path: probe_path.into(),
            skew: watch::Sender::default(),
            reporter: reporter.clone(),
        }
    }

    /// A client on the same connections, with a concurrency limit of its own.
    pub(super) fn sibling(&self, probe_path: String, reporter: &Reporter) -> Self {
        Self {
            limits: self.limits,
            skew: self.skew.clone(),
            ..Self::new(self.connection.clone(), probe_path, reporter)
        }
    }

    /// The context and the server, for people to read.
    pub fn target(&self) -> &str {
        &self.connection.target
    }

    /// Makes the next request prove that a new connection, with the credential now on disk, works.
    pub fn reload(&self) {
        self.connection.reload();
    }

    /// Opens the connections for so many pods' removals now, if the server is so far away that this saves time.
    pub fn warm_up(&self, pods: usize) {
        let round_trip = self.latency.round_trip();
        if concurrency::is_distant(round_trip) {
            self.connection.open_spares(pods.min(concurrency::initial_limit(round_trip)));
        }
    }

    /// Returns when the connections that are open now have been given up.
    pub(super) async fn reconnected(&self) {
        self.connection.replaced().await;
    }

    /// The time by the API server's clock.
    pub fn now(&self) -> Timestamp {
        self.skew().to_theirs(Moment::now().wall())
    }

    pub fn skew(&self) -> Skew {
        *self.skew.borrow()
    }

    /// Returns the body of a successful reply.
    pub(super) async fn call(&self, operation: &'static str, request: Request) -> Result<Vec<u8>, ApiError> {
        let body = self.open(operation, request).await?;
        collect(body).await.inspect_err(|error| self.failed(operation, error))
    }

    /// Returns once a successful reply has begun. Whoever reads the body passes its failure to [`Self::failed`].
    pub(super) async fn open(&self, operation: &'static str, request: Request) -> Result<Body, ApiError> {
        let (sent, uri) = (Instant::now(), request.uri().clone());
        let reply =
            timeout(self.limits.request_timeout.unwrap_or(REQUEST_TIMEOUT), Box::pin(self.send(request)))
                .await
                .unwrap_or(Err(ApiError::Silent));
        let error = reply.as_ref().err();
        debug!(operation, %uri, took = ?sent.elapsed(), error = error.map(|error| tracing::field::debug(error.to_string())), "request");
        reply.inspect_err(|error| self.failed(operation, error))
    }

    /// Accounts for a failure, and renews whatever may have caused it.
    pub(super) fn failed(&self, operation: &'static str, error: &ApiError) {
        match error {
            ApiError::Silent => self.connection.reconnect(),
            ApiError::Unreachable(_) | ApiError::NoCredential(_) => self.connection.recover(),
            _ if error.code() == Some(StatusCode::UNAUTHORIZED) && !error.is_denial() => {
                self.connection.reload();
            }
            _ => {}
        }
        let is_an_answer = error.is_not_found() || error.is_conflict() || error.is_from_budgets();
        if !is_an_answer {
            let code = match error {
                ApiError::Silent => "timeout".into(),
                error => error.code().map_or("none".into(), |code| code.as_u16().to_string()),
            };
            let (message, transient) = (error.to_string(), error.is_transient());
            self.reporter.emit(Progress::ApiFailed { operation, code, message, transient });
        }
    }

    async fn send(&self, mut request: Request) -> Result<Body, ApiError> {
        let (pool, transport) = self.connection.current().await;
        if let Some(authorization) = &transport.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.header().await?);
        }
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(crate::http_client::USER_AGENT));
        let sent = Instant::now();
        // kube's typed calls drop the headers, and with them `Date` and `Retry-After`.
        let response =
            pool.client.send(request.map(Body::from)).await.map_err(|error| ApiError::transport(&error))?;
        retry::reply_has_begun();
        let (head, body) = response.into_parts();
        if let Some(skew) = Skew::of_reply(&head.headers, Moment::now().wall()) {
            self.skew.send_replace(skew);
        }
        if head.status.is_success() {
            self.latency.answered(sent);
            return Ok(body);
        }
        let error = ApiError::from_reply(head.status, &head.headers, &collect(body).await?);
        if error.is_throttled() {
            self.latency.throttled();
        } else if !error.is_transient() {
            self.latency.answered(sent);
        }
        Err(error)
    }
}

/// The next bytes of a reply, or `None` at its end.
pub(super) async fn next_chunk(body: &mut Body, silence: Duration) -> Result<Option<Bytes>, ApiError> {
    let frame = timeout(silence, body.frame()).await.map_err(|_| ApiError::Silent)?;
    let frame = frame.transpose().map_err(|error| ApiError::transport(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn collect(mut body: Body) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = next_chunk(&mut body, SILENCE_TIMEOUT).await? {
        if bytes.len() + chunk.len() > MAX_OBJECT {
            return Err(ApiError::oversized());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
