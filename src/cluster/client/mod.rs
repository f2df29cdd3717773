//! Gets requests to the API server and replies back: transport, credentials, retries and concurrency.

mod connection;
mod credentials;
mod error;
mod latency;
mod retry;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use jiff::Timestamp;
use kube::client::Body;

use self::connection::Connection;
pub use self::credentials::{Credentials, CredentialsError};
pub use self::error::ApiError;
use self::latency::LatencyTracker;
use self::retry::ConcurrencyLimit;
use crate::clock::Skew;
use crate::progress::{Progress, Reporter};

/// The API server itself retries an eviction for up to 10 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);

pub type Request = http::Request<Vec<u8>>;

#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    concurrency: Arc<ConcurrencyLimit>,
    latency: LatencyTracker,
    /// A cheap read, which shows whether the server answers at all.
    probe_path: Arc<str>,
    skew: tokio::sync::watch::Sender<Skew>,
    reporter: Reporter,
}

impl Client {
    pub(super) async fn new(
        credentials: Credentials,
        probe_path: String,
        reporter: &Reporter,
    ) -> Result<Self, CredentialsError> {
        Ok(Self {
            connection: Connection::open(credentials).await?,
            concurrency: Arc::new(ConcurrencyLimit::new()),
            latency: LatencyTracker::new(),
            probe_path: probe_path.into(),
            skew: tokio::sync::watch::Sender::default(),
            reporter: reporter.clone(),
        })
    }

    /// The context and the server, for people to read.
    pub fn target(&self) -> &str {
        &self.connection.target
    }

    /// Makes the next request prove that a new connection, with the credential now on disk, works.
    pub fn reconnect(&self) {
        self.connection.renew();
    }

    /// The time by the API server's clock.
    pub(super) fn now(&self) -> Timestamp {
        self.skew.borrow().to_theirs(Timestamp::now())
    }

    pub(super) async fn call(&self, operation: &'static str, request: Request) -> Result<Vec<u8>, ApiError> {
        self.limited(operation, async { body(self.send(request).await?).await }).await
    }

    /// Puts the time limit on an exchange, and accounts for its failure.
    pub(super) async fn limited<T>(
        &self,
        operation: &'static str,
        exchange: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let result =
            tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(exchange)).await.unwrap_or(Err(ApiError::Silent));
        result.inspect_err(|error| self.failed(operation, error))
    }

    pub(super) fn failed(&self, operation: &'static str, error: &ApiError) {
        if matches!(error.code(), None | Some(StatusCode::UNAUTHORIZED)) {
            self.connection.renew();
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

    /// Returns once the head of a successful reply is there.
    pub(super) async fn send(&self, mut request: Request) -> Result<Response<Body>, ApiError> {
        let client = self.connection.client().await;
        let sent = tokio::time::Instant::now();
        let agent = http::HeaderValue::from_static(concat!("last-call/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(http::header::USER_AGENT, agent);
        // kube's typed calls drop the headers, and with them `Date` and `Retry-After`.
        let response = client.send(request.map(Body::from)).await;
        let response = response.map_err(|error| ApiError::Unreachable(credentials::describe(&error)))?;
        if let Some(skew) = Skew::of_reply(response.headers(), Timestamp::now()) {
            self.skew.send_replace(skew);
        }
        if response.status().is_success() {
            self.latency.answered(sent);
            return Ok(response);
        }
        let (code, headers) = (response.status(), response.headers().clone());
        let error = ApiError::from_reply(code, &headers, &body(response).await?);
        if !error.is_transient() {
            self.latency.answered(sent);
        }
        Err(error)
    }
}

async fn body(response: Response<Body>) -> Result<Vec<u8>, ApiError> {
    use http_body_util::BodyExt;

    // Frame by frame, so that a long list is in memory once and not twice.
    let (mut frames, mut bytes) = (response.into_body(), Vec::new());
    while let Some(frame) = frames.frame().await {
        if let Some(data) = frame.map_err(|error| ApiError::transport(&error))?.data_ref() {
            bytes.extend_from_slice(data);
        }
    }
    Ok(bytes)
}
