//! Keeps the Node's condition `TerminationHandlerReady`, by which `last-call status` knows the agent.

use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::arming::{Armed, Arming};
use crate::cluster::{ApiError, Cluster, LOOKUP_TIMEOUT};
use crate::model::{Exposure, Profile, Protection, Unarmed};
use crate::progress::Reporter;

/// The least time between two writes. A source that flaps on every node must not flood the API server.
const MIN_INTERVAL: Duration = Duration::from_secs(10);
/// How long the last write may keep the process from ending.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Heartbeat {
    cluster: Cluster,
    task: AbortOnDropHandle<()>,
}

impl Heartbeat {
    pub fn start(cluster: &Cluster, arming: watch::Receiver<Arming>, reporter: &Reporter) -> Self {
        let task = tokio::spawn(beat(cluster.clone(), arming, reporter.clone()));
        Self { cluster: cluster.clone(), task: AbortOnDropHandle::new(task) }
    }

    /// Says that the agent has gone. An uninstall takes its rights away first, so `status` also looks for its pod.
    pub async fn stop(self) {
        drop(self.task);
        let stopped = Err(Unarmed { exposure: Exposure::AgentStopped, why: "the agent has stopped".into() });
        timeout(LAST_WRITE_TIMEOUT, write(&self.cluster, &stopped, &Profile::default(), true)).await.ok();
    }
}

async fn beat(cluster: Cluster, mut arming: watch::Receiver<Arming>, reporter: Reporter) {
    let (mut was_armed, mut has_warned) = (None, false);
    while arming.changed().await.is_ok() {
        let Some(verdict) = arming.borrow_and_update().verdict() else { continue };
        let profile = arming.borrow().profile();
        let is_transition = was_armed != Some(verdict.is_ok());
        match cluster
            .client
            .retry_forbidden(LOOKUP_TIMEOUT, || write(&cluster, &verdict, &profile, is_transition))
            .await
        {
            Ok(()) => was_armed = Some(verdict.is_ok()),
            Err(error) if error.is_transient() => arming.mark_changed(),
            Err(error) if !std::mem::replace(&mut has_warned, true) => reporter.warn(format!(
                "last-call status will not see this agent, as {} cannot be written: {error}",
                Protection::CONDITION
            )),
            Err(_) => {}
        }
        sleep(MIN_INTERVAL).await;
    }
}

async fn write(
    cluster: &Cluster,
    verdict: &Armed,
    profile: &Profile,
    is_transition: bool,
) -> Result<(), ApiError> {
    let (status, reason, message) = match verdict {
        Ok(()) => ("True", "Armed".into(), "a notice would drain this node"),
        Err(Unarmed { exposure, why }) => ("False", exposure.to_string(), why.as_str()),
    };
    let (message, now) = (profile.after(message), cluster.now());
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
    use crate::check::{Hearing, Settings};
    use crate::cluster::{Connection, Transport};
    use crate::progress::Progress;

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
        let arming =
            Arming::follow(Hearing::new(&Settings::for_tests(), None), Profile::default(), &reporter);
        let _heartbeat = Heartbeat::start(&cluster, arming, &reporter);

        for armed in [Ok(()), Ok(()), Err("may not delete pods".into())] {
            reporter.emit(Progress::MayDrain(armed));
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
