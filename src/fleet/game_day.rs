//! Gives a running agent a simulated notice, follows its drain, and withdraws the notice.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::Agents;
use super::observer::Observer;
use crate::clock::until;
use crate::cluster::{ApiError, Cluster, LOOKUP_TIMEOUT, Watch};
use crate::model::{
    DrainReport, DrainState, Kind, Node, NoticeId, Outcome, Plan, Protection, Record, Simulation,
};
use crate::progress::Reporter;

/// How long the agent may take to put the notice on record. It needs a fraction of a second.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long after the deadline the agent's result is waited for.
const RESULT_TIMEOUT: Duration = Duration::from_secs(20);
/// How far the watch of the pods may be behind that of the Node.
const WATCH_LAG: Duration = Duration::from_secs(1);
const RESTORE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum GameDayError {
    #[error("nothing was changed, as the node has no agent to play with: {0}")]
    NoAgent(&'static str),
    #[error("nothing was changed, as last-call has marked the node already; see last-call status")]
    Busy,
    #[error(
        "no agent has taken the notice; there is none, or it ignores {0} notices, or may not watch its Node"
    )]
    NoAnswer(Kind),
    #[error(
        "the agent took the notice and does not drain for it; its --on {0}=ACTION says what it does instead"
    )]
    NoDrain(Kind),
    #[error("the annotation {key} cannot be written: {0}", key = Simulation::ANNOTATION)]
    Annotation(#[from] ApiError),
    #[error("the agent has not taken its marks off; run last-call restore")]
    NotRestored,
}

pub struct GameDay {
    cluster: Cluster,
    kind: Kind,
    reporter: Reporter,
    /// That of the notice, once it may have been given.
    id: Option<NoticeId>,
}

impl GameDay {
    /// Changes nothing yet.
    pub fn new(
        cluster: &Cluster,
        node: &Node,
        agents: &Agents,
        kind: Kind,
        reporter: &Reporter,
    ) -> Result<Self, GameDayError> {
        if let Protection::NoAgent(why) = agents.protection(node) {
            return Err(GameDayError::NoAgent(why));
        }
        if !Record::of(node).is_ok_and(|record| record.marks.is_empty()) {
            return Err(GameDayError::Busy);
        }
        Ok(Self { cluster: cluster.clone(), kind, reporter: reporter.clone(), id: None })
    }

    /// `plan` is what the agent is expected to do. Returns its result, or how far it was when `interrupted`
    /// returned or the notice was called off.
    pub async fn play(
        &mut self,
        plan: Plan,
        interrupted: impl Future,
    ) -> Result<Arc<DrainReport>, GameDayError> {
        let (deadline, skew) = (plan.spec.deadline.unwrap_or(plan.spec.start), self.cluster.client.skew());
        let simulation = Simulation {
            kind: self.kind,
            requested_at: self.cluster.client.now(),
            deadline: skew.to_theirs(deadline.wall()),
        };
        let (id, mut nodes, mut pods) =
            (simulation.id(), self.cluster.watch_node(), self.cluster.watch_pods());
        // Once the pods are listed, no change to them is missed.
        let listed = timeout(LOOKUP_TIMEOUT, pods.next()).await;
        self.id = Some(id.clone());
        self.annotate(Some(json!(simulation).to_string())).await?;

        let taken = timeout(ANSWER_TIMEOUT, wait_for(&mut nodes, |record| has_notice(record, &id))).await;
        let record = taken.map_err(|_| GameDayError::NoAnswer(self.kind))?;
        if !record.state.is_simulating() {
            return Err(GameDayError::NoDrain(self.kind));
        }
        let mut observer = Observer::new(plan, &self.reporter);
        if let Ok(listed) = listed {
            observer.take(listed);
        }
        let mut state = DrainState::default();
        let ended = async {
            let mut record = record;
            while let (true, Some(drain)) = (record.state.is_simulating(), record.state.drain) {
                state = drain.state;
                if state.outcome.is_some() {
                    return;
                }
                record = wait_for(&mut nodes, |_| true).await;
            }
            self.reporter.warn("the simulated drain was called off, or a real notice has taken its place");
        };
        tokio::select! {
            () = ended => {}
            _ = interrupted => {}
            () = until(deadline + RESULT_TIMEOUT) => {}
            () = async { loop { observer.take(pods.next().await) } } => {}
        }
        let caught_up = async {
            while state.outcome == Some(Outcome::Drained) && observer.has_pods_terminating() {
                observer.take(pods.next().await);
            }
        };
        timeout(WATCH_LAG, caught_up).await.ok();
        Ok(observer.report(self.cluster.origin(), state))
    }

    /// Takes the annotation off, and waits until the agent has undone what it did for it. Returns whether the node
    /// still has marks, for another notice or for a drain by hand.
    pub async fn withdraw(&self) -> Result<bool, GameDayError> {
        let Some(id) = &self.id else { return Ok(false) };
        self.annotate(None).await?;
        let restored = async {
            let mut nodes = self.cluster.watch_node();
            loop {
                let Some(node) = nodes.next().await.into_node() else { continue };
                let record = Record::of(&node).unwrap_or_default();
                // The conditions come off last.
                let is_clean = !record.marks.is_empty() || crate::node::drain_state(&node).is_none();
                if !has_notice(&record, id) && is_clean {
                    return !record.marks.is_empty();
                }
            }
        };
        timeout(RESTORE_TIMEOUT, restored).await.map_err(|_| GameDayError::NotRestored)
    }

    async fn annotate(&self, value: Option<String>) -> Result<(), ApiError> {
        let patch = json!({ "metadata": { "annotations": { Simulation::ANNOTATION: value } } });
        self.cluster
            .client
            .retry_forbidden(LOOKUP_TIMEOUT, || self.cluster.patch_node(&patch))
            .await
            .map(drop)
    }
}

fn has_notice(record: &Record, id: &str) -> bool {
    record.state.notices.iter().any(|notice| notice.id == id)
}

async fn wait_for(nodes: &mut Watch<Node>, holds: impl Fn(&Record) -> bool) -> Record {
    loop {
        let record = nodes.next().await.into_node().and_then(|node| Record::of(&node).ok());
        if let Some(record) = record.filter(&holds) {
            return record;
        }
    }
}
