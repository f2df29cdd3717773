//! The HTTP stack under the API client, tuned for a burst of new connections.

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

/// kube's stack, less its retries and with `TCP_NODELAY`. Without that, the first request on each
/// connection waits for the handshake's last packet to be acknowledged: a round trip, or 40 ms.
pub fn client(mut config: Config) -> Result<Client, kube::Error> {
    if config.proxy_url.is_some() {
        // kube's own retries would sit on a refused eviction for minutes, and resend a stale grace.
        config.default_retry = false;
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(tls));
    Ok(Client::new(service, config.default_namespace))
}
