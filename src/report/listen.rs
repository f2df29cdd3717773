//! `/healthz`, `/readyz` and `/metrics`. Nothing here changes anything.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::{Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::metrics::Metrics;
use super::readiness::Readiness;
use super::text::escape_control;
use crate::progress::{Progress, Reporter, Sink};

/// The agent's loop goes round every few seconds, even when idle.
const STUCK_AFTER: Duration = Duration::from_secs(20);
/// The oldest connection makes way for a new one, so slow clients cannot lock a probe out.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// The least that hyper allows.
const MAX_REQUEST: usize = 8192;
/// The drain shares this thread, so a flood of requests gets only a small part of it.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(5);
const BIND_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Listener(Arc<Mutex<Status>>);

struct Status {
    loop_ran: Instant,
    readiness: Readiness,
    metrics: Metrics,
}

impl Listener {
    /// A port that is taken is a warning, and is tried again.
    pub async fn start(address: SocketAddr, reporter: &Reporter) -> Self {
        let status =
            Status { loop_ran: Instant::now(), readiness: Readiness::default(), metrics: Metrics::new() };
        let this = Self(Arc::new(Mutex::new(status)));
        let mut bound = bind(address).await;
        if let Err(error) = &bound {
            reporter.warn(format!(
                "no metrics or probes for now: cannot listen on {address}: {error}; see --listen"
            ));
        }
        let serving = this.clone();
        tokio::spawn(async move {
            loop {
                if let Ok(listener) = bound {
                    return serving.accept(listener).await;
                }
                sleep(BIND_BACKOFF).await;
                bound = bind(address).await;
            }
        });
        this
    }

    async fn accept(self, listener: TcpListener) {
        let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
        loop {
            if let Ok((stream, _)) = listener.accept().await {
                let this = self.clone();
                let service = hyper::service::service_fn(move |request| {
                    std::future::ready(Ok::<_, Infallible>(this.answer(&request)))
                });
                let serve = http1::Builder::new()
                    .keep_alive(false)
                    .max_buf_size(MAX_REQUEST)
                    .serve_connection(TokioIo::new(stream), service);
                connections.retain(|connection| !connection.is_finished());
                connections
                    .push_front(AbortOnDropHandle::new(tokio::spawn(timeout(CONNECTION_TIMEOUT, serve))));
                connections.truncate(MAX_CONNECTIONS);
            }
            sleep(ACCEPT_BACKOFF).await;
        }
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        let status = self.status();
        let unless = |problems: Vec<String>| {
            if problems.is_empty() {
                (StatusCode::OK, "ok\n".into())
            } else {
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    problems.iter().map(|problem| escape_control(problem) + "\n").collect(),
                )
            }
        };
        let (code, body) = match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                (StatusCode::METHOD_NOT_ALLOWED, "only GET\n".into())
            }
            "/healthz" => unless(
                (status.loop_ran.elapsed() > STUCK_AFTER)
                    .then(|| "the agent's loop is stuck".into())
                    .into_iter()
                    .collect(),
            ),
            "/readyz" if request.uri().query() == Some("exclude=sources") => {
                unless(status.readiness.of_cluster().collect())
            }
            "/readyz" => unless(status.readiness.of_cluster().chain(status.readiness.of_sources()).collect()),
            "/metrics" => (StatusCode::OK, status.metrics.encode()),
            _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = code;
        let plain = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(header::CONTENT_TYPE, plain);
        response
    }

    fn status(&self) -> MutexGuard<'_, Status> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        // `[::]` stands for every address, also on a machine without IPv6.
        Err(_) if address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

impl Sink for Listener {
    fn take(&mut self, progress: &Progress) {
        let mut status = self.status();
        if matches!(progress, Progress::LoopRan) {
            status.loop_ran = Instant::now();
        }
        status.readiness.take(progress);
        status.metrics.take(progress);
    }
}
