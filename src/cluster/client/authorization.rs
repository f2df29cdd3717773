//! The `Authorization` header, worked out once for a burst of requests.
//!
//! kube's own layer runs a credential plugin for every request, one after another, once its token is in its
//! last minute. Many plugins go on returning that same token until it has expired.

use std::time::Duration;

use futures::FutureExt;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};
use kube::client::middleware::AuthLayer;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::ApiError;
use super::credentials::describe_auth;

/// How long a header is reused. A token that expires sooner gets a 401, which loads the credential again.
const REUSE: Duration = Duration::from_secs(30);
/// How long a plugin's failure stands, so that the requests that waited for it do not each run it.
const FAILURE_REUSE: Duration = Duration::from_secs(1);

type Header = Result<HeaderValue, ApiError>;

pub struct Authorization {
    layer: AuthLayer,
    /// With the time until which it is reused.
    latest: Mutex<Option<(Header, Instant)>>,
}

impl Authorization {
    pub fn new(layer: AuthLayer) -> Self {
        Self { layer, latest: Mutex::default() }
    }

    pub async fn header(&self) -> Header {
        let mut latest = self.latest.lock().await;
        if let Some((header, until)) = &*latest
            && Instant::now() < *until
        {
            return header.clone();
        }
        let header = self.ask_kube().await;
        *latest = Some((header.clone(), Instant::now() + if header.is_ok() { REUSE } else { FAILURE_REUSE }));
        header
    }

    /// Passes an empty request through the layer, and reads the header off it.
    async fn ask_kube(&self) -> Header {
        let echo = service_fn(|mut request: Request<String>| {
            std::future::ready(Ok::<_, BoxError>(Response::new(request.headers_mut().remove(AUTHORIZATION))))
        });
        let echoed = self.layer.layer(echo).oneshot(Request::default()).boxed().await;
        let header = echoed.map_err(|error| ApiError::NoCredential(describe_auth(&*error)))?.into_body();
        header.ok_or_else(|| ApiError::NoCredential("it has no token".into()))
    }
}
