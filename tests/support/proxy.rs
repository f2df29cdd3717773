//! A proxy in front of the real API server that does to each request what a test says.

use std::sync::{Arc, Mutex, RwLock};

use serde_json::json;

use super::api::{CLIENT, SERVER};
use super::http::{Reply, Request, Server, Trickle};
use super::pki::Identity;
use super::sleep;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Latency(f64),
    Reset,
    /// The request is swallowed, and the connection stays open.
    Stall,
    /// 429 with a `Retry-After` of so many seconds, in plain text, as the API server's throttle sends it.
    Throttle(u32),
    Status(u16),
    /// An admission webhook says no, with this code.
    Denial(u16),
    /// A 404 about an object of this resource.
    NotFound(&'static str),
    NamespaceTerminating,
    /// The reply's body takes so many seconds to arrive, and never pauses for long.
    Trickle(f64),
    /// As a mutating webhook might, the taints are taken out of a write.
    DropTaints,
    /// A watch is told that its version is too old. Other requests pass.
    Expired,
    /// The request is answered with this body, as by a cache that lags.
    Stale(&'static str),
    /// The request takes effect, and then the connection is reset.
    LoseReply,
    /// The reply's `Date` is ahead by so many seconds.
    Skew(f64),
}

type Rule = Arc<dyn Fn(&Request) -> Fault + Send + Sync>;

pub struct Proxy {
    pub server: Server,
    rule: Arc<RwLock<Rule>>,
}

impl Proxy {
    pub fn start() -> Self {
        let rule = Arc::new(RwLock::<Rule>::new(Arc::new(|_| Fault::None)));
        let current = rule.clone();
        let server = Server::start(Some(Identity::of_testbed("server").serving(None)), move |request| {
            let rule = current.read().unwrap().clone();
            apply(rule(request), request)
        });
        Self { server, rule }
    }

    /// The rule may block, which holds the request.
    pub fn set(&self, rule: impl Fn(&Request) -> Fault + Send + Sync + 'static) {
        *self.rule.write().unwrap() = Arc::new(rule);
    }

    pub fn only(&self, matches: impl Fn(&Request) -> bool + Send + Sync + 'static, fault: Fault) {
        self.set(move |request| if matches(request) { fault } else { Fault::None });
    }

    /// Sets the rule, and keeps every request that it sees.
    pub fn record(
        &self,
        rule: impl Fn(&Request) -> Fault + Send + Sync + 'static,
    ) -> Arc<Mutex<Vec<Request>>> {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let kept = requests.clone();
        self.set(move |request| {
            kept.lock().unwrap().push(request.clone());
            rule(request)
        });
        requests
    }

    pub fn heal(&self) {
        self.set(|_| Fault::None);
        self.server.open();
    }
}

pub fn is_watch(request: &Request) -> bool {
    request.query("watch") == Some("true")
}

pub fn is_mark(request: &Request) -> bool {
    request.path().contains("/pods/") && request.method == "PATCH"
}

pub fn is_delete(request: &Request) -> bool {
    request.path().contains("/pods/") && request.method == "DELETE"
}

pub fn is_removal(request: &Request) -> bool {
    is_delete(request) || request.path().ends_with("/eviction")
}

fn apply(fault: Fault, request: &Request) -> Reply {
    let status =
        |code, message| json!({"kind": "Status", "status": "Failure", "code": code, "message": message});
    match fault {
        Fault::Reset => Reply::Reset,
        Fault::Stall => Reply::Hang,
        Fault::Throttle(seconds) => {
            Reply::text(429, "Too many requests, please try again later.").with("Retry-After", seconds)
        }
        Fault::Status(code) => Reply::text(code, status(code, "injected").to_string()),
        Fault::Denial(code) => {
            Reply::text(code, status(code, "admission webhook \"w\" denied the request").to_string())
        }
        Fault::NotFound(resource) => {
            let mut status = status(404, "not found");
            (status["reason"], status["details"]) = (json!("NotFound"), json!({"kind": resource}));
            Reply::text(404, status.to_string())
        }
        Fault::Trickle(seconds) => match forward(request, 0.0) {
            Reply::Whole(200, _, body) => Reply::Stream(Box::new(Trickle::new(body, seconds))),
            reply => reply,
        },
        Fault::NamespaceTerminating => {
            let mut status = status(403, "unable to create new content in the namespace");
            status["details"] = json!({"causes": [{"reason": "NamespaceTerminating"}]});
            Reply::text(403, status.to_string())
        }
        Fault::Expired if is_watch(request) => Reply::text(
            200,
            format!("{}\n", json!({"type": "ERROR", "object": status(410, "too old resource version")})),
        ),
        Fault::Stale(body) => Reply::text(200, body),
        Fault::Latency(seconds) => {
            sleep(seconds);
            forward(request, 0.0)
        }
        Fault::LoseReply => {
            forward(request, 0.0);
            Reply::Reset
        }
        Fault::DropTaints => {
            let mut body: serde_json::Value = serde_json::from_str(&request.body).unwrap();
            body["spec"].as_object_mut().unwrap().remove("taints");
            forward(&Request { body: body.to_string(), ..request.clone() }, 0.0)
        }
        Fault::Skew(seconds) => forward(request, seconds),
        Fault::None | Fault::Expired => forward(request, 0.0),
    }
}

fn forward(request: &Request, skew: f64) -> Reply {
    let upstream = CLIENT.request(request.method.parse().unwrap(), format!("{SERVER}{}", request.target));
    let headers =
        request.headers.iter().filter(|(name, _)| !["host", "content-length"].contains(&name.as_str()));
    let upstream = headers.fold(upstream, |upstream, (name, value)| upstream.header(name, value));
    let Ok(response) = upstream.body(request.body.clone()).send() else { return Reply::Reset };
    if is_watch(request) && response.status().is_success() {
        return Reply::Stream(Box::new(response));
    }
    let kept = ["content-type", "retry-after"].into_iter();
    let headers = kept
        .filter_map(|name| Some((name.into(), response.headers().get(name)?.to_str().ok()?.into())))
        .collect();
    let reply =
        Reply::Whole(response.status().as_u16(), headers, response.bytes().unwrap_or_default().into());
    reply.with("Date", super::cloud::http_date(super::now() + skew))
}
