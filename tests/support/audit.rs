//! The API server's own account of what it was asked, and when.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde_json::Value;

use super::api::text;
use super::pod::Pod;
use super::{seconds, testbed};

#[derive(Clone, Debug)]
pub struct Call {
    /// When the request arrived.
    pub at: f64,
    pub ended: f64,
    pub verb: String,
    /// Such as `pods` or `pods/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
    pub body: Value,
}

pub struct Calls(pub Vec<Call>);

pub fn position() -> u64 {
    std::fs::metadata(testbed().join("audit.jsonl")).unwrap().len()
}

impl Calls {
    /// One user's requests from a position in the log on, in the order of their arrival.
    pub fn read(from: u64, user: &str) -> Self {
        let mut log = File::open(testbed().join("audit.jsonl")).unwrap();
        log.seek(SeekFrom::Start(from)).unwrap();
        let user = format!("\"username\":\"{user}\"");
        let lines = BufReader::new(log).lines().map_while(Result::ok).filter(|line| line.contains(&user));
        let events = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        let once = |event: &Value| {
            event["stage"] == if event["verb"] == "watch" { "ResponseStarted" } else { "ResponseComplete" }
        };
        let mut calls: Vec<_> = events.filter(once).map(|event| Call::of(&event)).collect();
        calls.sort_by(|a, b| a.at.total_cmp(&b.at));
        Self(calls)
    }

    /// Leaves out the agent's heartbeat.
    pub fn of(&self, verb: &str, resource: &str) -> Vec<&Call> {
        self.0
            .iter()
            .filter(|call| call.verb == verb && call.resource == resource && !call.is_heartbeat())
            .collect()
    }

    /// Requests that could store something, other than the agent's heartbeat.
    pub fn writes(&self) -> Vec<&Call> {
        let reads = |call: &Call| {
            ["get", "list", "watch"].contains(&call.verb.as_str()) || call.resource.starts_with("selfsubject")
        };
        self.0.iter().filter(|call| !reads(call) && !call.is_heartbeat()).collect()
    }

    pub fn to(&self, pod: &Pod) -> Vec<&Call> {
        self.writes().into_iter().filter(|call| call.is_to(pod)).collect()
    }

    /// The deletes and evictions that were accepted.
    pub fn removals(&self) -> Vec<&Call> {
        self.0.iter().filter(|call| call.is_removal() && call.code < 300).collect()
    }

    pub fn try_removal(&self, pod: &Pod) -> Option<&Call> {
        self.removals().into_iter().find(|call| call.is_to(pod))
    }

    #[track_caller]
    pub fn removal(&self, pod: &Pod) -> &Call {
        self.try_removal(pod).unwrap_or_else(|| panic!("{} was not removed: {:#?}", pod.id(), self.to(pod)))
    }

    #[track_caller]
    pub fn mark(&self, pod: &Pod) -> &Call {
        let mark =
            self.of("patch", "pods/status").into_iter().find(|call| call.is_to(pod) && call.code < 300);
        mark.unwrap_or_else(|| panic!("{} was not marked: {:#?}", pod.id(), self.to(pod)))
    }

    /// For the played kubelet's calls: when it began to report that the pod had stopped.
    pub fn stopped(&self, pod: &Pod) -> Option<f64> {
        let terminal =
            |call: &&Call| ["Succeeded", "Failed"].contains(&text(&call.body["status"]["phase"]).as_str());
        self.to(pod).into_iter().find(terminal).map(|call| call.at)
    }
}

impl Call {
    fn of(event: &Value) -> Self {
        let object = &event["objectRef"];
        Self {
            at: seconds(&event["requestReceivedTimestamp"]),
            ended: seconds(&event["stageTimestamp"]),
            verb: text(&event["verb"]),
            resource: format!("{}/{}", text(&object["resource"]), text(&object["subresource"]))
                .trim_end_matches('/')
                .into(),
            namespace: text(&object["namespace"]),
            name: text(&object["name"]),
            uri: text(&event["requestURI"]),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            body: event["requestObject"].clone(),
        }
    }

    pub fn is_to(&self, pod: &Pod) -> bool {
        self.resource.starts_with("pods") && self.namespace == pod.namespace && self.name == pod.name
    }

    pub fn is_heartbeat(&self) -> bool {
        self.body["status"]["conditions"][0]["type"] == "TerminationHandlerReady"
    }

    pub fn is_removal(&self) -> bool {
        self.is_eviction() || (self.verb == "delete" && self.resource == "pods")
    }

    pub fn is_eviction(&self) -> bool {
        self.resource == "pods/eviction"
    }

    pub fn is_dry_run(&self) -> bool {
        self.uri.contains("dryRun=All") || self.options()["dryRun"][0] == "All"
    }

    fn options(&self) -> &Value {
        if self.is_eviction() { &self.body["deleteOptions"] } else { &self.body }
    }

    #[track_caller]
    pub fn grace(&self) -> f64 {
        self.options()["gracePeriodSeconds"].as_f64().expect("a removal with no grace")
    }

    /// The UID to which a write to a pod is pinned.
    pub fn pin(&self) -> String {
        text(if self.is_removal() {
            &self.options()["preconditions"]["uid"]
        } else {
            &self.body["metadata"]["uid"]
        })
    }
}
