//! The only code that calls the Kubernetes API: time limits, retries, and what each reply means.
//!
//! A method makes one attempt unless it says otherwise. [`Cluster::persist`] makes more.

mod access;
mod connection;
mod credentials;
mod error;
mod events;
mod nodes;
mod pace;
mod pod_facts;
mod pods;
mod pulse;
mod requests;
mod transport;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use jiff::Timestamp;
use kube::client::Body;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::access::{Permission, Scope};
use self::connection::Connection;
pub use self::credentials::{Credentials, CredentialsError};
pub use self::error::ApiError;
pub use self::events::{Event, Severity};
pub use self::nodes::Attachment;
use self::pace::Turns;
pub use self::pods::{Evicted, Written};
use self::pulse::Pulse;
pub use self::requests::{EvictionRequest, RequestState};
pub use self::watch::{Change, Watch};
use crate::clock::Skew;
use crate::report::{Progress, Reporter};

/// The API server itself retries an eviction for up to 10 s.
const REQUEST_LIMIT: Duration = Duration::from_secs(12);
/// The name under which last-call's writes appear in `managedFields` and in Events.
const COMPONENT: &str = "last-call";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DryRun {
    /// Send no write.
    Client,
    /// Let the API server check each write, and store nothing.
    Server,
}

/// One node's view of the cluster.
#[derive(Clone)]
pub struct Cluster {
    node: Arc<str>,
    dry_run: Option<DryRun>,
    connection: Arc<Connection>,
    turns: Arc<Turns>,
    pulse: Pulse,
    skew: tokio::sync::watch::Sender<Skew>,
    reporter: Reporter,
}

type Request = http::Request<Vec<u8>>;

impl Cluster {
    /// Loads the credential. Nothing is sent yet.
    pub async fn new(
        credentials: Credentials,
        node: &str,
        dry_run: Option<DryRun>,
        reporter: &Reporter,
    ) -> Result<Self, CredentialsError> {
        Ok(Self {
            node: node.into(),
            dry_run,
            connection: Connection::open(credentials).await?,
            turns: Arc::new(Turns::new()),
            pulse: Pulse::new(),
            skew: tokio::sync::watch::Sender::default(),
            reporter: reporter.clone(),
        })
    }

    pub fn node_name(&self) -> &str {
        &self.node
    }

    pub fn dry_run(&self) -> Option<DryRun> {
        self.dry_run
    }

    /// The context and the server, for people to read.
    pub fn target(&self) -> &str {
        &self.connection.target
    }

    /// Makes the next request prove that a new connection, with the credential now on disk, works.
    pub fn reconnect(&self) {
        self.connection.renew();
    }

    /// The time by the API server's clock, in the API's format.
    pub fn now(&self) -> String {
        format!("{:.0}", self.skew.borrow().to_theirs(Timestamp::now()))
    }

    async fn read<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        request: Request,
    ) -> Result<T, ApiError> {
        Ok(serde_json::from_slice(&self.call(operation, request).await?)?)
    }

    /// Sends nothing in a client's dry run.
    async fn write(&self, operation: &'static str, request: Request) -> Result<(), ApiError> {
        if self.dry_run == Some(DryRun::Client) {
            Ok(())
        } else {
            self.call(operation, request).await.map(drop)
        }
    }

    fn patch_params(&self) -> kube::api::PatchParams {
        let field_manager = Some(COMPONENT.into());
        kube::api::PatchParams { dry_run: self.dry_run.is_some(), field_manager, ..Default::default() }
    }

    fn post_params(&self) -> kube::api::PostParams {
        kube::api::PostParams { dry_run: self.dry_run.is_some(), field_manager: Some(COMPONENT.into()) }
    }

    async fn call(&self, operation: &'static str, request: Request) -> Result<Vec<u8>, ApiError> {
        self.limited(operation, async { body(self.send(request).await?).await }).await
    }

    /// Puts the time limit on an exchange, and accounts for its failure.
    async fn limited<T>(
        &self,
        operation: &'static str,
        exchange: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let result =
            tokio::time::timeout(REQUEST_LIMIT, Box::pin(exchange)).await.unwrap_or(Err(ApiError::Silent));
        result.inspect_err(|error| self.failed(operation, error))
    }

    fn failed(&self, operation: &'static str, error: &ApiError) {
        if matches!(error.code(), None | Some(StatusCode::UNAUTHORIZED)) {
            self.connection.renew();
        }
        let is_an_answer = error.is_not_found() || error.is_conflict() || error.is_from_budgets();
        if !is_an_answer {
            self.reporter.emit(Progress::ApiFailed { operation, error: error.clone() });
        }
    }

    /// Returns once the head of a successful reply is there.
    async fn send(&self, mut request: Request) -> Result<Response<Body>, ApiError> {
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
            self.pulse.answered(sent);
            return Ok(response);
        }
        let (code, headers) = (response.status(), response.headers().clone());
        let error = ApiError::from_reply(code, &headers, &body(response).await?);
        if !error.may_pass() {
            self.pulse.answered(sent);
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

/// The requests for one kind of object, in one namespace or in all.
fn api<K: kube::Resource<DynamicType = ()>>(namespace: Option<&str>) -> kube::core::Request {
    kube::core::Request::new(K::url_path(&(), namespace))
}
