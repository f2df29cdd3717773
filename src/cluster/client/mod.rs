//! Gets requests to the API server and replies back: transport, credentials and retries.

mod authorization;
mod certificates;
mod connection;
mod credentials;
mod dialer;
mod error;
mod kubeconfig;
pub mod kubelet;
mod latency;
mod locate;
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
use tokio_util::task::TaskTracker;
use tracing::debug;

pub use self::connection::Connection;
pub use self::credentials::{Credentials, CredentialsError};
pub use self::error::ApiError;
pub use self::latency::{LOST_AFTER, Latency};
pub use self::locate::Search;
pub use self::retry::FORBIDDEN_TIMEOUT;
#[cfg(test)]
pub use self::transport::Transport;
use crate::clock::{Moment, Skew, until};
use crate::progress::{Progress, Reporter};

/// How long a reply may take to begin. The API server itself retries an eviction for up to 10 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
/// How long a reply that has begun may fall silent. Its length has no time limit.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const UNREAD_BODY_TIMEOUT: Duration = Duration::from_millis(500);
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
    /// Has a token for each drain that runs on these connections.
    pub drains: TaskTracker,
    /// Has a token while a drain is about to send its first removals, or has any in flight.
    pub removals: TaskTracker,
    connection: Arc<Connection>,
    latency: watch::Sender<Latency>,
    next_probe: watch::Sender<Moment>,
    /// A cheap read, which shows whether the server answers at all.
    probe_path: Arc<str>,
    skew: watch::Sender<Skew>,
    reporter: Reporter,
}

impl Client {
    pub(super) fn new(connection: Arc<Connection>, probe_path: String, reporter: &Reporter) -> Self {
        let removals = TaskTracker::new();
        // Only a closed tracker can be waited for. It still tracks.
        removals.close();
        Self {
            limits: Limits::default(),
            drains: TaskTracker::new(),
            removals,
            connection,
            latency: watch::Sender::new(Latency::new(Moment::now())),
            next_probe: watch::Sender::new(Moment::now()),
            probe_path: probe_path.into(),
            skew: watch::Sender::default(),
            reporter: reporter.clone(),
        }
    }

    /// A client on the same connections, for another node.
    pub(super) fn sibling(&self, probe_path: String, reporter: &Reporter) -> Self {
        let fresh = Self::new(self.connection.clone(), probe_path, reporter);
        Self { limits: self.limits, skew: self.skew.clone(), ..fresh }
    }

    /// The context and the server, for people to read.
    pub fn target(&self) -> &str {
        &self.connection.target
    }

    /// Makes the next request prove that a new connection, with the credential now on disk, works.
    pub fn reload(&self) {
        self.connection.reload();
    }

    /// Opens so many connections ahead of the requests that will need them.
    pub fn open_spares(&self, count: usize) {
        self.connection.open_spares(count);
    }

    pub fn latency(&self) -> Latency {
        *self.latency.borrow()
    }

    /// The network's round trip, or somewhat more. A busy server is slow to answer but still quick to shake hands,
    /// which a distant one is not. Zero if no handshake has been timed, as behind a proxy.
    pub fn round_trip(&self) -> Duration {
        let handshake = self.connection.quickest_handshake().unwrap_or_default();
        self.latency().quickest.map_or(handshake, |answer| answer.min(handshake))
    }

    /// For a request that no pod waits for. Returns when no removal is about to be sent or in flight, or after `limit`.
    pub async fn give_way(&self, limit: Duration) {
        timeout(limit, self.removals.wait()).await.ok();
    }

    /// Returns when the server has neither queued nor throttled a request for a while.
    pub async fn wait_while_busy(&self) {
        while Moment::now() < self.latency().busy_until() {
            until(self.latency().busy_until()).await;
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

    /// For a write, of whose reply only the status counts. The body is read so that the connection can be used again.
    pub(super) async fn write(&self, operation: &'static str, request: Request) -> Result<(), ApiError> {
        timeout(UNREAD_BODY_TIMEOUT, collect(self.open(operation, request).await?)).await.ok();
        Ok(())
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
        let sent = Moment::now();
        // kube's typed calls drop the headers, and with them `Date` and `Retry-After`.
        let response =
            pool.client.send(request.map(Body::from)).await.map_err(|error| ApiError::transport(&error))?;
        retry::REPLY_HAS_BEGUN.try_with(|begun| begun.set(true)).ok();
        let (head, body) = response.into_parts();
        if let Some(skew) = Skew::of_reply(&head.headers, Moment::now().wall()) {
            self.skew.send_replace(skew);
        }
        if head.status.is_success() {
            self.latency.send_modify(|latency| latency.answered(sent, Moment::now()));
            return Ok(body);
        }
        let error = ApiError::from_reply(head.status, &head.headers, &collect(body).await?);
        if error.is_throttled() {
            self.latency.send_modify(|latency| latency.throttled(Moment::now()));
        } else if !error.is_transient() {
            self.latency.send_modify(|latency| latency.answered(sent, Moment::now()));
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
