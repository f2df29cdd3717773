//! Fakes of the clouds' metadata services, built from the vendors' documents. Each enforces its vendor's headers and tokens.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};

use super::http::{Reply, Request, Server};
use super::{now, timestamp, wait_until};

pub const AWS_SPOT: &str = "/latest/meta-data/spot/instance-action";
pub const AWS_EVENTS: &str = "/latest/meta-data/events/maintenance/scheduled";
pub const AWS_REBALANCE: &str = "/latest/meta-data/events/recommendations/rebalance";
pub const AWS_TARGET_STATE: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";
pub const GCE_PREEMPTED: &str = "/computeMetadata/v1/instance/preempted";
pub const GCE_MAINTENANCE: &str = "/computeMetadata/v1/instance/maintenance-event";
pub const GCE_UPCOMING: &str = "/computeMetadata/v1/instance/upcoming-maintenance";
pub const GCE_ON_MAINTENANCE: &str = "/computeMetadata/v1/instance/scheduling/on-host-maintenance";
pub const GCE_PREEMPTIBLE: &str = "/computeMetadata/v1/instance/scheduling/preemptible";
pub const GKE_KUBELET_CONFIG: &str = "/computeMetadata/v1/instance/attributes/kubelet-config";
pub const GCE_SHUTDOWN: &str = "/computeMetadata/v1/instance/shutdown-details/";
pub const AZURE_EVENTS: &str = "/metadata/scheduledevents";
pub const AZURE_VM: &str = "vmss_1";
pub const TOKEN: &str = "/latest/api/token";
pub const AZURE_NAME: &str = "/metadata/instance/compute/name";
pub const ALIBABA_SPOT: &str = "/latest/meta-data/instance/spot/termination-time";
pub const TENCENT_SPOT: &str = "/latest/meta-data/spot/termination-time";

type Fault = Arc<dyn Fn(&Request) -> Option<Reply> + Send + Sync>;

pub struct Cloud {
    pub provider: &'static str,
    pub server: Server,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
pub struct State {
    values: HashMap<String, (u16, String)>,
    /// Only the latest token is good.
    pub token: u32,
    pub allows_no_token: bool,
    /// The life that a token is granted, if not the one that is asked for.
    pub token_life: Option<u32>,
    /// Seconds by which the cloud's clock is ahead of the machine's.
    pub skew: f64,
    /// How many requests each path has had.
    pub asked: HashMap<String, usize>,
    pub approvals: Vec<Request>,
    fault: Option<Fault>,
}

impl Cloud {
    pub fn start(provider: &'static str) -> Self {
        let shared = Arc::new((Mutex::<State>::default(), Condvar::new()));
        let served = shared.clone();
        let cloud = Self {
            provider,
            server: Server::start(None, move |request| answer(provider, &served, request)),
            shared,
        };
        cloud.withdraw();
        cloud
    }

    /// The flags that point last-call here.
    pub fn flags(&self) -> String {
        format!("--provider {} --metadata-url {}", self.provider, self.server.url())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub fn set(&self, path: &str, status: u16, body: impl std::fmt::Display) {
        self.state().values.insert(path.into(), (status, body.to_string()));
        self.shared.1.notify_all();
    }

    /// `fault` may answer a request before the fake does.
    pub fn misbehave(&self, fault: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        self.state().fault = Some(Arc::new(fault));
    }

    pub fn asked(&self, path: &str) -> usize {
        self.state().asked.get(path).copied().unwrap_or_default()
    }

    /// Returns once the agent has had, and has had time to act on, `answers` more answers for `path`.
    pub fn wait_for_polls(&self, path: &str, answers: usize) {
        let before = self.asked(path);
        wait_until("more polls", || self.asked(path) > before + answers);
    }

    /// Every key gives its idle answer.
    pub fn withdraw(&self) {
        let idle = [
            (AWS_EVENTS, 200, "[]"),
            (GCE_PREEMPTED, 200, "FALSE"),
            (GCE_MAINTENANCE, 200, "NONE"),
            (GCE_UPCOMING, 503, r#"{"error": "no notifications have been received yet, try again later"}"#),
            (GCE_ON_MAINTENANCE, 200, "MIGRATE"),
            (AZURE_EVENTS, 200, r#"{"DocumentIncarnation": 1, "Events": []}"#),
            (AZURE_NAME, 200, AZURE_VM),
        ];
        self.state().values =
            idle.map(|(path, status, body)| (path.to_owned(), (status, body.to_owned()))).into();
        self.shared.1.notify_all();
    }

    /// Announces a preemption in so many seconds, and returns its time. GCE names none, so `--window` must agree.
    pub fn preempt(&self, window: f64) -> f64 {
        // The vendors write whole seconds.
        let deadline = if self.provider == "gce" { now() + window } else { (now() + window).ceil() };
        let theirs = deadline + self.state().skew;
        match self.provider {
            "aws" => self.set(AWS_SPOT, 200, json!({"action": "terminate", "time": timestamp(theirs)})),
            "gce" => self.set(GCE_PREEMPTED, 200, "TRUE"),
            "azure" => self.schedule(&[azure_event("preempt-1", "Preempt", Some(theirs))]),
            "alibaba" => self.set(ALIBABA_SPOT, 200, timestamp(theirs)),
            _ => self.set(TENCENT_SPOT, 200, timestamp(theirs + 8.0 * 3600.0).strftime("%F %T")),
        }
        deadline
    }

    pub fn schedule(&self, events: &[Value]) {
        self.set(AZURE_EVENTS, 200, json!({"DocumentIncarnation": 2, "Events": events}));
    }
}

/// With no time, it has started.
pub fn azure_event(id: &str, kind: &str, not_before: Option<f64>) -> Value {
    json!({
        "EventId": id, "EventType": kind, "ResourceType": "VirtualMachine", "Resources": [AZURE_VM],
        "EventStatus": if not_before.is_some() { "Scheduled" } else { "Started" },
        "NotBefore": not_before.map(http_date).unwrap_or_default(),
        "Description": "", "EventSource": "Platform", "DurationInSeconds": -1,
    })
}

pub fn http_date(time: f64) -> String {
    timestamp(time).strftime("%a, %d %b %Y %T GMT").to_string()
}

fn answer(provider: &str, (state, changed): &(Mutex<State>, Condvar), request: &Request) -> Reply {
    let fault = {
        let mut state = state.lock().unwrap();
        *state.asked.entry(request.path().into()).or_default() += 1;
        state.fault.clone()
    };
    if let Some(reply) = fault.and_then(|fault| fault(request)) {
        return reply;
    }
    let mut state = state.lock().unwrap();
    if let Some(reply) = gate(provider, &mut state, request) {
        return reply;
    }
    let value =
        |state: &State| state.values.get(request.path()).cloned().unwrap_or((404, "Not Found".into()));
    let etag = |state: &State| format!("{:x}", value(state).1.bytes().map(usize::from).sum::<usize>());
    if request.query("wait_for_change") == Some("true") {
        // Without a tag, the real one waits for the next change and so hides a notice that is already up.
        let known = request.query("last_etag").map_or_else(|| etag(&state), str::to_owned);
        let limit = Duration::from_secs(request.query("timeout_sec").unwrap().parse().unwrap());
        state = changed.wait_timeout_while(state, limit, |state| etag(state) == known).unwrap().0;
    }
    let (status, body) = value(&state);
    Reply::text(status, body).with("ETag", etag(&state)).with("Date", http_date(now() + state.skew))
}

/// What the vendor says before it looks a key up, if anything.
fn gate(provider: &str, state: &mut State, request: &Request) -> Option<Reply> {
    let refuse = |status| Some(Reply::text(status, ""));
    let header = if provider == "aws" { "x-aws-ec2-metadata-token" } else { "x-aliyun-ecs-metadata-token" };
    match provider {
        _ if request.header("x-forwarded-for").is_some() => refuse(403),
        "aws" | "alibaba" if request.path() == TOKEN => {
            let lifetime = format!("{header}-ttl-seconds");
            match request.header(&lifetime).and_then(|seconds| seconds.parse::<u32>().ok()) {
                _ if request.method != "PUT" => refuse(405),
                Some(seconds @ 1..=21600) => Some(
                    Reply::text(200, format!("token-{}", state.token))
                        .with(&lifetime, state.token_life.unwrap_or(seconds)),
                ),
                _ => refuse(400),
            }
        }
        "aws" | "alibaba" => match request.header(header) {
            None if state.allows_no_token => None,
            Some(token) if token == format!("token-{}", state.token) => None,
            _ => refuse(401),
        },
        "gce" if request.header("metadata-flavor") != Some("Google") => refuse(403),
        "azure"
            if request.header("metadata") != Some("true")
                || request.query("api-version") < Some("2020-07-01") =>
        {
            refuse(400)
        }
        "azure" if request.method == "POST" => {
            state.approvals.push(request.clone());
            Some(Reply::text(200, ""))
        }
        _ => None,
    }
}
