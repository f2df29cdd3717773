//! Events, in core `v1`: the only kind that a kubelet's credential may write on every supported version.

use k8s_openapi::api::core::v1 as core;
use serde_json::json;

use super::{ApiError, COMPONENT, Cluster, api};
use crate::clock::Moment;
use crate::format::name_prefix;
use crate::model::PodId;

/// Leaves room for the suffix in a name of 253 characters.
const MAX_PREFIX: usize = 200;
/// The limit that `events.k8s.io` puts on a note.
const MAX_MESSAGE: usize = 1024;

#[derive(Clone, Copy, strum::Display)]
pub enum Severity {
    Normal,
    Warning,
}

pub struct Event {
    /// `None` is the node.
    pod: Option<PodId>,
    severity: Severity,
    reason: &'static str,
    message: String,
    /// It may be sent much later.
    happened: Moment,
    /// Keeps the name the same over retries, so that a lost reply makes no twin.
    suffix: u64,
}

impl Event {
    pub fn new(pod: Option<PodId>, severity: Severity, reason: &'static str, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        Self { pod, severity, reason, message, happened: Moment::now(), suffix: fastrand::u64(..) }
    }

    pub fn is_about_a_pod(&self) -> bool {
        self.pod.is_some()
    }
}

impl Cluster {
    pub async fn publish(&self, event: &Event) -> Result<(), ApiError> {
        let (namespace, name, object) = match &event.pod {
            Some(PodId { namespace, name, uid }) => (
                namespace.as_str(),
                name.as_str(),
                json!({ "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid }),
            ),
            // The kubelet gives a node's name as its UID, so that is what `kubectl describe` looks for.
            None => (
                "default",
                &*self.node,
                json!({ "apiVersion": "v1", "kind": "Node", "name": self.node, "uid": self.node }),
            ),
        };
        let time = format!("{:.0}", self.client.skew().to_theirs(event.happened.wall()));
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": format!("{}.{:016x}", name_prefix(name, MAX_PREFIX), event.suffix) },
            "involvedObject": object,
            "type": event.severity.to_string(),
            "reason": event.reason,
            "message": event.message,
            "source": { "component": COMPONENT, "host": self.node },
            "reportingComponent": COMPONENT,
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        let request =
            api::<core::Event>(Some(namespace)).create(&self.post_params(), body.to_string().into_bytes())?;
        match self.write("create event", request).await {
            Err(error) if error.is_conflict() || error.has_cause("NamespaceTerminating") => Ok(()),
            written => written,
        }
    }
}
