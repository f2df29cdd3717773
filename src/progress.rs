//! The event bus: everything that any part has to tell. The sinks are in `report/`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio_util::task::TaskTracker;

use crate::model::{
    Ability, ActiveNotice, DrainReport, Ending, Kind, KubeletGrace, NodeMark, Origin, Plan, PodId, PodReport,
    Response, Skip, SourceState, Tier, Unarmed, Workload,
};

/// How long a command that is done waits for its last writes, Events and webhooks.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Progress {
    /// The agent's loop has gone round.
    LoopRan,
    /// The Node has been read.
    NodeSeen {
        origin: Origin,
        labels: BTreeMap<String, String>,
    },
    /// Whether the API server would let the agent drain its node, and if not, why. Each self-check says so anew.
    MayDrain(Result<(), String>),
    /// What its credential does not allow, of all that is optional.
    Lacks(Vec<Ability>),
    /// What the kubelet gives the pods in a preemption, where that begins with its shutdown.
    KubeletGrace(Option<KubeletGrace>),
    /// Whether a notice would arrive and drain the node.
    Armed(Result<(), Unarmed>),
    /// From now on a notice of these kinds may come from this source.
    Listening {
        source: &'static str,
        kinds: Vec<Kind>,
    },
    Source {
        name: &'static str,
        state: SourceState,
    },
    Noticed(ActiveNotice, Response),
    NoticeMoved(ActiveNotice),
    NoticeEnded(ActiveNotice, Ending),
    /// The notices that call for a drain now, those from before a restart among them.
    Causes(Vec<ActiveNotice>),
    /// The machine has been let go, in this way.
    Released(String),
    NodeMarked(Vec<NodeMark>),
    NodeRestored,
    Rehearsed(Arc<Plan>, Arc<DrainReport>),
    /// A drain has begun, or has new terms.
    Planned(Arc<Plan>),
    TierBegan {
        tier: Tier,
        pods: usize,
    },
    /// A pod has joined the drain since the plan.
    PodAdded {
        pod: PodId,
        tier: Tier,
    },
    PodSkipped {
        pod: PodId,
        skip: Skip,
    },
    #[strum(serialize = "pod-held")]
    PodBlocked {
        pod: PodId,
        why: String,
    },
    /// The pod is about to be deleted against its budget.
    Overriding(PodId),
    /// The same for a pod that may have a budget, of which the Eviction API has said nothing in time.
    MayOverride(PodId),
    PodDeleted(PodReport),
    PodGone(PodReport),
    JobCutShort(PodId),
    /// The drain has left its Service with no Ready pod.
    Outage(Workload),
    AwaitingVolumes(Vec<String>),
    DrainEnded(Arc<DrainReport>),
    DrainCalledOff,
    ApiFailed {
        operation: &'static str,
        /// The HTTP status, `timeout` or `none`.
        code: String,
        message: String,
        transient: bool,
    },
    Info(String),
    Warning(String),
}

pub trait Sink: Send {
    /// Must neither block nor emit. Whatever takes time goes to a thread, or to [`Reporter::deliver`].
    fn take(&mut self, progress: &Progress);
}

#[derive(Clone, Default)]
pub struct Reporter {
    sinks: Arc<Mutex<Vec<Box<dyn Sink>>>>,
    deliveries: TaskTracker,
}

impl Reporter {
    pub fn add(&self, sink: impl Sink + 'static) {
        self.sinks().push(Box::new(sink));
    }

    #[expect(clippy::needless_pass_by_value, reason = "every caller builds the value for this call")]
    pub fn emit(&self, progress: Progress) {
        self.sinks().iter_mut().for_each(|sink| sink.take(&progress));
    }

    pub fn emit_all(&self, news: Vec<Progress>) {
        for progress in news {
            self.emit(progress);
        }
    }

    pub fn emit_if(&self, happened: bool, progress: Progress) {
        if happened {
            self.emit(progress);
        }
    }

    pub fn info(&self, text: impl Into<String>) {
        self.emit(Progress::Info(text.into()));
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.emit(Progress::Warning(text.into()));
    }

    /// Runs in the background something that should get out before the process ends.
    pub fn deliver(&self, delivery: impl Future<Output = ()> + Send + 'static) {
        self.deliveries.spawn(delivery);
    }

    /// Waits, with no limit, until nothing is being delivered.
    pub async fn delivered(&self) {
        self.deliveries.close();
        self.deliveries.wait().await;
    }

    /// Writes out what is queued for stderr and stdout. Nothing is reported after this.
    pub fn close(&self) {
        self.sinks().clear();
    }

    fn sinks(&self) -> MutexGuard<'_, Vec<Box<dyn Sink>>> {
        self.sinks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
