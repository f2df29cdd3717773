//! The HTTP stack under the API client, tuned for a burst of new connections.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::ConfigExt;
use tokio::sync::watch;
use tower::{BoxError, ServiceBuilder, service_fn};

use super::authorization::Authorization;
use super::dialer::Dialer;

/// How long a connection may be quiet before TCP asks whether its peer is there. It also keeps
/// NAT gateways from forgetting the idle agent's watch.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;
/// The most that a connection buffers, and so the most for a reply's headers. hyper's default lets each grow to
/// 400 KB, which a burst of large pods would hold on every connection.
const MAX_BUFFER: usize = 32 << 10;

/// A set of connections, which opens more as they are needed.
#[derive(Clone)]
pub struct Pool {
    pub(super) client: kube::Client,
    /// Opens so many ahead of need. `None` behind a proxy, where kube makes the connections.
    pub(super) open_spares: Option<Arc<dyn Fn(usize) + Send + Sync>>,
}

impl From<kube::Client> for Pool {
    fn from(client: kube::Client) -> Self {
        Self { client, open_spares: None }
    }
}

/// All that comes of loading a credential.
pub struct Transport {
    /// Returns a pool with no connection yet. If that needs the credential to be loaded again, it returns the same one.
    pub(super) new_pool: Box<dyn Fn() -> Pool + Send + Sync>,
    pub(super) has_one_pool: bool,
    pub(super) authorization: Option<Authorization>,
    /// Whether loading the credential runs a program.
    pub(super) has_plugin: bool,
    pub(super) quickest_handshake: watch::Sender<Option<Duration>>,
}

impl Transport {
    /// Sends no credential.
    pub fn of_pools(new_pool: impl Fn() -> Pool + Send + Sync + 'static) -> Self {
        let (new_pool, quickest_handshake) = (Box::new(new_pool), watch::Sender::new(None));
        Self { new_pool, has_one_pool: false, authorization: None, has_plugin: false, quickest_handshake }
    }

    /// Blocks while a credential plugin runs.
    pub(super) fn new(mut config: Config) -> Result<Self, kube::Error> {
        let has_plugin = config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some();
        let authorization = config.auth_layer()?.map(Authorization::new);
        if authorization.is_some() {
            // kube would run the plugin again, to see whether it gives a certificate.
            (config.auth_info.exec, config.auth_info.auth_provider) = (None, None);
        }
        if config.proxy_url.is_some() {
            // kube's own retries would sit on a refused eviction for minutes, and resend a stale grace.
            config.default_retry = false;
            let pool = Pool::from(kube::Client::try_from(config.clone())?);
            // kube runs a plugin that gives certificates for each pool, which must not block the runtime.
            let has_one_pool = config.auth_info.exec.is_some();
            let new_pool = move || {
                let client = (!has_one_pool).then(|| kube::Client::try_from(config.clone()).ok()).flatten();
                client.map_or_else(|| pool.clone(), Pool::from)
            };
            return Ok(Self { has_one_pool, authorization, has_plugin, ..Self::of_pools(new_pool) });
        }
        Ok(Self { authorization, has_plugin, ..Self::direct(&config)? })
    }

    /// kube's stack, less its retries and with `TCP_NODELAY`. Without that, the first request on each
    /// connection waits for the handshake's last packet to be acknowledged: a round trip, or 40 ms.
    fn direct(config: &Config) -> Result<Self, kube::Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        let tls = config.rustls_https_connector_with_connector(tcp)?;
        let layers =
            ServiceBuilder::new().layer(config.base_uri_layer()).layer(config.extra_headers_layer()?);
        let (server, quickest_handshake) = (config.cluster_url.clone(), watch::Sender::new(None));
        let handshakes = quickest_handshake.clone();
        let new_pool = move || {
            let dialer = Dialer::new(tls.clone(), server.clone(), handshakes.clone());
            let for_spares = dialer.clone();
            let http = legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .http1_max_buf_size(MAX_BUFFER)
                .build(service_fn(move |_| dialer.clone().connect().boxed()));
            Pool {
                client: kube::Client::new(layers.clone().map_err(BoxError::from).service(http), "default"),
                open_spares: Some(Arc::new(move |count| for_spares.open_spares(count))),
            }
        };
        Ok(Self { quickest_handshake, ..Self::of_pools(new_pool) })
    }
}
