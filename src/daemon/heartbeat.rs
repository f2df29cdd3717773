//! Keeps the Node's condition `TerminationHandlerReady`, by which `last-call status` knows the agent.

use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{ApiError, Cluster, LOOKUP_TIMEOUT};
use crate::model::{Condition, Exposure, Protection, SourceState};
use crate::notice::Provider;
use crate::progress::{Progress, Reporter, Sink};

/// The least time between two writes. A source that flaps on every node must not flood the API server.
const MIN_INTERVAL: Duration = Duration::from_secs(10);
/// How long the last write may keep the process from ending.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// `None` is armed.
type Verdict = Option<(Exposure, String)>;

#[derive(Default)]
struct Known {
    armed: Option<Result<(), String>>,
    passive: Option<String>,
    /// The source of the cloud's preemptions, if there is a cloud.
    source: Option<(&'static str, SourceState)>,
}

impl Known {
    /// `None` until all has been heard.
    fn verdict(&self) -> Option<Verdict> {
        Some(match (self.armed.as_ref()?, &self.passive, &self.source) {
            (Err(why), ..) => Some((Exposure::CannotDrain, why.clone())),
            (_, Some(why), _) => Some((Exposure::PreemptionsNotDrained, why.clone())),
            (.., Some((name, SourceState::Unknown(why)))) => {
                Some((Exposure::PreemptionSourceDown, format!("source {name} cannot be read: {why}")))
            }
            (.., Some((_, SourceState::Starting))) => return None,
            _ => None,
        })
    }
}

struct Listening(watch::Sender<Known>);

impl Sink for Listening {
    fn take(&mut self, progress: &Progress) {
        match progress {
            // It comes with each self-check, changed or not, and so makes the heartbeat.
            Progress::Armed(armed) => self.0.send_modify(|known| known.armed = Some(armed.clone())),
            Progress::Passive(why) => self.0.send_modify(|known| known.passive = Some(why.clone())),
            Progress::Source { name, state } if Provider::announces_preemptions(name) => {
                let source = Some((*name, state.clone()));
                self.0
                    .send_if_modified(|known| std::mem::replace(&mut known.source, source.clone()) != source);
            }
            _ => {}
        }
    }
}

pub struct Heartbeat {
    cluster: Cluster,
    task: AbortOnDropHandle<()>,
}

impl Heartbeat {
    /// Call it ahead of whatever reports on the agent's readiness.
    pub fn start(cluster: &Cluster, reporter: &Reporter) -> Self {
        let (sender, known) = watch::channel(Known::default());
        reporter.add(Listening(sender));
        let task = tokio::spawn(beat(cluster.clone(), known, reporter.clone()));
        Self { cluster: cluster.clone(), task: AbortOnDropHandle::new(task) }
    }

    /// Says that the agent has gone, which would otherwise show only once the heartbeat is stale.
    pub async fn stop(self) {
        drop(self.task);
        let stopped = Some((Exposure::AgentStopped, "the agent has stopped".into()));
        timeout(LAST_WRITE_TIMEOUT, write(&self.cluster, &stopped, true)).await.ok();
    }
}

async fn beat(cluster: Cluster, mut known: watch::Receiver<Known>, reporter: Reporter) {
    let (mut was_armed, mut has_warned) = (None, false);
    while known.changed().await.is_ok() {
        let Some(verdict) = known.borrow_and_update().verdict() else { continue };
        let is_transition = was_armed != Some(verdict.is_none());
        match cluster
            .client
            .retry_forbidden(LOOKUP_TIMEOUT, || write(&cluster, &verdict, is_transition))
            .await
        {
            Ok(()) => was_armed = Some(verdict.is_none()),
            Err(error) if error.is_transient() => known.mark_changed(),
            Err(error) if !std::mem::replace(&mut has_warned, true) => reporter.warn(format!(
                "last-call status will not see this agent, as {} cannot be written: {error}",
                Protection::CONDITION
            )),
            Err(_) => {}
        }
        sleep(MIN_INTERVAL).await;
    }
}

async fn write(cluster: &Cluster, verdict: &Verdict, is_transition: bool) -> Result<(), ApiError> {
    let (status, reason, message) = match verdict {
        None => ("True", "Armed".into(), "a notice would drain this node"),
        Some((exposure, why)) => ("False", exposure.to_string(), why.as_str()),
    };
    let (message, now) = (format!("{}{message}", Condition::SIGNATURE), cluster.now());
    let mut condition = json!({
        "type": Protection::CONDITION, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now,
    });
    if let (true, Some(fields)) = (is_transition, condition.as_object_mut()) {
        fields.insert("lastTransitionTime".into(), now.into());
    }
    cluster.patch_node_conditions(None, &[condition]).await
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use kube::client::Body;
    use serde_json::Value;

    use super::*;
    use crate::cluster::{Connection, Transport};

    /// A cluster that accepts every write, and the conditions that it has been sent.
    fn recording_cluster(reporter: &Reporter) -> (Cluster, Arc<Mutex<Vec<Value>>>) {
        let conditions = Arc::<Mutex<Vec<Value>>>::default();
        let kept = conditions.clone();
        let accept = tower::service_fn(move |request: http::Request<Body>| {
            let kept = kept.clone();
            async move {
                let patch: Value =
                    serde_json::from_slice(&request.into_body().collect_bytes().await?).unwrap();
                kept.lock().unwrap().push(patch["status"]["conditions"][0].clone());
                Ok::<_, kube::Error>(http::Response::new(Body::empty()))
            }
        });
        let transport = Transport::of_pools(move || kube::Client::new(accept.clone(), "default").into());
        (
            Cluster::over(Connection::new(transport, String::new(), None, reporter), "node", None, reporter),
            conditions,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn each_self_check_makes_a_heartbeat_and_only_a_change_moves_the_transition_time() {
        let reporter = Reporter::default();
        let (cluster, conditions) = recording_cluster(&reporter);
        let _heartbeat = Heartbeat::start(&cluster, &reporter);

        for armed in [Ok(()), Ok(()), Err("may not delete pods".into())] {
            reporter.emit(Progress::Armed(armed));
            sleep(Duration::from_mins(3)).await;
        }

        let brief = |condition: &Value| {
            let has = |time: &str| condition[time].is_string();
            json!([condition["status"], has("lastHeartbeatTime"), has("lastTransitionTime")])
        };
        let written: Vec<_> = conditions.lock().unwrap().iter().map(brief).collect();
        assert_eq!(
            json!(written),
            json!([["True", true, true], ["True", true, false], ["False", true, true]])
        );
    }
}
