//! What lies between a process and the API server: the tower service under its client, and the faults.

use std::future::pending;
use std::io;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use kube::client::Body;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::api::{self, Call};
use super::scenario::{Fault, Kind, Trouble};
use super::world::{World, wait};
use crate::cluster::{Cluster, Connection, Transport};
use crate::progress::Reporter;

/// One way across the network.
const HOP: f64 = 0.004;
const BOOKMARK_INTERVAL: f64 = 60.0;
/// A slow body comes in this many.
const PIECES: usize = 10;

type Chunks = BoxStream<'static, io::Result<String>>;

#[derive(Default)]
pub struct Conditions {
    dice: fastrand::Rng,
    /// Each with its end.
    pub troubles: Vec<(Trouble, f64)>,
    /// When connections were last stalled, and last dropped.
    pub stalled: Option<f64>,
    pub dropped: Option<f64>,
    /// When last-call opened each of its pools of connections.
    pub pools: Vec<f64>,
    pub writes: usize,
}

/// A call of last-call's.
pub struct Audited {
    pub sent: f64,
    /// When it reached the server, or met its fault.
    pub at: f64,
    pub kind: Kind,
    pub call: Call,
    pub fault: Option<Fault>,
    pub code: Option<u16>,
}

/// One pool of connections.
#[derive(Clone)]
struct Link {
    world: World,
    opened: f64,
    /// `None` for the operator and for the twin's agent, who meet no fault.
    killed: Option<CancellationToken>,
}

impl Conditions {
    pub fn new(seed: u64) -> Self {
        Self { dice: fastrand::Rng::with_seed(seed), ..Self::default() }
    }
}

/// A process's view of the cluster. It carries nothing once the process is `killed`.
pub fn connect(world: &World, node: &str, killed: Option<CancellationToken>, reporter: &Reporter) -> Cluster {
    let world = world.clone();
    let transport = Transport::of_pools(move || {
        let link = Link { world: world.clone(), opened: world.now(), killed: killed.clone() };
        if killed.as_ref().is_some_and(|killed| !killed.is_cancelled()) {
            world.state().network.pools.push(link.opened);
        }
        kube::Client::new(tower::service_fn(move |request| link.clone().exchange(request)), "default").into()
    });
    Cluster::over(Connection::new(transport, "the simulation".into(), None, reporter), node, None, reporter)
}

fn kind_of(call: &Call) -> Kind {
    match (&*call.method, &*call.key.0) {
        _ if call.parameter("watch").is_some() => Kind::Watch,
        ("GET", "pods") if call.parameter("labelSelector").is_some() => Kind::ListReplicas,
        ("GET", "pods") => Kind::ListPods,
        ("GET", "poddisruptionbudgets") => Kind::ListBudgets,
        ("GET", resource) if resource.ends_with("webhookconfigurations") => Kind::ListWebhooks,
        ("GET", "services" | "replicasets" | "deployments") => Kind::ReadWorkload,
        ("PATCH", "pods") if call.body["metadata"]["annotations"].get("last-call/deadline").is_some() => {
            Kind::Announce
        }
        ("PATCH", "pods") if call.body["status"].is_null() => Kind::Detach,
        ("PATCH", "pods") => Kind::Mark,
        ("DELETE", "pods") => Kind::Delete,
        ("POST", "pods") => Kind::Evict,
        ("GET", "nodes") => Kind::ReadNode,
        ("PATCH", "nodes") => Kind::WriteNode,
        _ => Kind::Other,
    }
}

fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

impl Link {
    async fn exchange(
        self,
        request: Request<Body>,
    ) -> io::Result<Response<StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let call = Call::parse(head.method.as_str(), &head.uri.to_string(), body);
        self.hang_if_dead().await;
        let fault = self.draw_fault(kind_of(&call));
        // A request that has left goes on, whatever becomes of its sender.
        let served = tokio::spawn(self.clone().serve(call.clone(), fault)).await.unwrap();
        wait(HOP).await;
        self.hang_if_dead().await;
        let (code, body) = match (served, fault) {
            (_, Some(Fault::Hang)) => pending().await,
            (None, _) | (_, Some(Fault::LoseReply)) => return Err(reset()),
            (Some(reply), _) => reply,
        };
        let chunks = match fault {
            _ if code == 200 && body.is_empty() => self.watch(call),
            Some(Fault::SlowBody(seconds)) => self.trickle(&body, seconds),
            _ => stream::iter([Ok(body)]).boxed(),
        };
        let response = Response::builder().status(code);
        let response =
            if fault == Some(Fault::Throttle) { response.header("retry-after", 1) } else { response };
        Ok(response.body(StreamBody::new(chunks.map_ok(|chunk| Frame::data(chunk.into())).boxed())).unwrap())
    }

    async fn hang_if_dead(&self) {
        let is_stalled = self.world.state().network.stalled.is_some_and(|stalled| self.opened <= stalled);
        if self.killed.as_ref().is_some_and(|killed| killed.is_cancelled() || is_stalled) {
            pending::<()>().await;
        }
    }

    fn draw_fault(&self, kind: Kind) -> Option<Fault> {
        self.killed.as_ref()?;
        let (now, mut state) = (self.world.now(), self.world.state());
        let Conditions { dice, troubles, .. } = &mut state.network;
        let passing = troubles.iter().filter(|(_, end)| now < *end).map(|(trouble, _)| trouble);
        let mut troubles = passing.chain(&self.world.scenario.chronic);
        let strikes = |trouble: &&Trouble| {
            trouble.calls.is_none_or(|calls| calls == kind) && dice.f64() < trouble.share
        };
        troubles.find(strikes).map(|trouble| trouble.fault)
    }

    /// `None` if there is no reply. A watch that has begun has an empty body.
    async fn serve(self, call: Call, fault: Option<Fault>) -> Option<(u16, String)> {
        let (world, kind, sent) = (&self.world, kind_of(&call), self.world.now());
        wait(HOP + if let Some(Fault::Latency(seconds)) = fault { seconds } else { 0.0 }).await;
        let reply = match fault {
            Some(Fault::Reset | Fault::Hang) => None,
            Some(Fault::Throttle) => Some((429, "Too many requests, please try again later.".into())),
            Some(Fault::Status(code)) => Some(api::status(code, "", "injected", &Value::Null)),
            Some(Fault::Denial(code)) => {
                Some(api::status(code, "", r#"admission webhook "w" denied the request: no"#, &Value::Null))
            }
            Some(Fault::NotFound(resource)) => {
                Some(api::not_found(&(resource.into(), String::new(), "other".into())))
            }
            Some(Fault::Ignore) => Some((200, "{}".into())),
            Some(Fault::ExpiredWatch) if kind == Kind::Watch => Some((
                200,
                format!(
                    "{{\"type\":\"ERROR\",\"object\":{}}}\n",
                    api::status(410, "Expired", "too old", &Value::Null).1
                ),
            )),
            _ if kind == Kind::Watch => Some((200, String::new())),
            _ if call.parameter("resourceVersion") == Some("0") => {
                let version = self.cached_version();
                Some((200, world.state().api.list(&call, version)))
            }
            _ => Some(self.apply(&call, kind)),
        };
        let code = reply.as_ref().map(|(code, _)| *code);
        if self.killed.is_some() {
            let Call { method, key: (resource, _, name), subresource, query, body } = &call;
            let detail = if method == "GET" { query.clone() } else { summary(body, resource) };
            world.note(format_args!(
                "    {method} {resource}/{name}/{subresource} -> {code:?} {fault:?}  {detail}"
            ));
            world.state().audit.push(Audited { sent, at: world.now(), kind, call, fault, code });
        }
        reply
    }

    fn apply(&self, call: &Call, kind: Kind) -> (u16, String) {
        let world = &self.world;
        let before = world.state().api.get(&call.key).filter(|_| call.key.0 == "pods").cloned();
        let reply = world.write(|api| api.handle(call));
        match (kind, reply.0, before) {
            (Kind::Delete | Kind::Evict, ..300, Some(pod)) => {
                world.note_darkness(&pod);
                world.deleted(&call.key, &pod, options(call)["gracePeriodSeconds"].as_f64().unwrap(), kind);
            }
            (Kind::Detach, ..300, _) => world.wake_controllers(),
            (Kind::WriteNode, ..) => world.read_record(),
            _ => {}
        }
        if let Some(killed) = &self.killed
            && matches!(
                kind,
                Kind::Mark | Kind::Announce | Kind::Detach | Kind::Delete | Kind::Evict | Kind::WriteNode
            )
        {
            let mut state = world.state();
            state.network.writes += 1;
            if Some(state.network.writes) == world.scenario.kill_after_write {
                killed.cancel();
            }
        }
        reply
    }

    /// How far the server's cache has got.
    fn cached_version(&self) -> usize {
        let (now, state) = (self.world.now(), self.world.state());
        let lag = state.network.troubles.iter().find_map(|(trouble, end)| match trouble.fault {
            Fault::StaleCache(lag) if now < *end && self.killed.is_some() => Some(lag),
            _ => None,
        });
        lag.map_or(state.api.version(), |lag| state.version_at(now - lag))
    }

    fn trickle(self, body: &str, seconds: f64) -> Chunks {
        let pieces = body
            .as_bytes()
            .chunks(body.len().div_ceil(PIECES))
            .map(|piece| String::from_utf8_lossy(piece).into_owned());
        let pause = seconds / f64::from(u8::try_from(PIECES).unwrap());
        let arrive = move |piece| {
            let link = self.clone();
            async move {
                wait(pause).await;
                link.hang_if_dead().await;
                Ok(piece)
            }
        };
        stream::iter(pieces.collect::<Vec<_>>()).then(arrive).boxed()
    }

    fn watch(self, call: Call) -> Chunks {
        let number = |name| call.parameter(name).unwrap().parse::<u32>().unwrap();
        let (began, after) = (self.world.now(), number("resourceVersion") as usize);
        let end = began + f64::from(number("timeoutSeconds"));
        let next = move |(link, call, mut after): (Self, Call, usize)| async move {
            let bookmark = link.world.now() + BOOKMARK_INTERVAL;
            loop {
                let mut changed = link.world.changed.subscribe();
                link.hang_if_dead().await;
                let (version, now) = (link.cached_version(), link.world.now());
                let (events, latest, dropped) = {
                    let state = link.world.state();
                    (state.api.events(&call, after, version), state.api.version(), state.network.dropped)
                };
                after = after.max(version);
                if dropped.is_some_and(|dropped| began <= dropped) {
                    return Err(reset());
                } else if !events.is_empty() {
                    return Ok(Some((events, (link, call, after))));
                } else if now >= end {
                    return Ok(None);
                } else if now >= bookmark {
                    let event = json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": after.to_string()}}});
                    return Ok(Some((format!("{event}\n"), (link, call, after))));
                }
                tokio::select! {
                    _ = changed.changed() => wait(HOP).await,
                    () = wait(if after < latest { 0.1 } else { end.min(bookmark) - now + HOP }) => {}
                }
            }
        };
        stream::try_unfold((self, call, after), next).boxed()
    }
}

/// A delete's or an eviction's.
pub fn options(call: &Call) -> &Value {
    call.body.get("deleteOptions").unwrap_or(&call.body)
}

fn summary(body: &Value, resource: &str) -> String {
    match (resource, body.get("deleteOptions").unwrap_or(body).get("gracePeriodSeconds")) {
        ("nodes", _) => body.to_string(),
        _ if body["metadata"]["annotations"].is_object() => body["metadata"]["annotations"].to_string(),
        (_, Some(grace)) => format!("grace {grace}"),
        _ => String::new(),
    }
}
