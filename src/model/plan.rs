//! The terms of a drain, and its plan. `plan/` works them out.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{KubeletGrace, ObjectName, Pod, PodId, Uid, Workload};
use crate::clock::Moment;

/// The terms of a drain.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct DrainSpec {
    /// A kind of notice, or `manual`.
    pub cause: String,
    /// For a game day: the machine stays.
    pub is_simulated: bool,
    pub start: Moment,
    /// When the plan was shown to an operator, who took until `start` to confirm it. The window counts from then.
    pub shown_at: Option<Moment>,
    /// Without one, every pod gets its own grace and no budget is overridden.
    pub deadline: Option<Moment>,
    /// When a short shutdown delay is up.
    pub held_until: Option<Moment>,
    /// The machine may well come back, and with it the pods that no controller would replace.
    pub may_be_reboot: bool,
    /// The machine may come back, after maintenance, a shutdown or a game day, and its Node must then be uncordoned.
    pub may_come_back: bool,
    /// The pods without which that could not be done. The drain finds them.
    pub kept: BTreeSet<Uid>,
    /// The machine waits for the drain, and goes as soon as that has ended, as under logind's lock or a lifecycle hook.
    pub is_machine_held: bool,
    /// The kubelet's own graceful shutdown is stopping the pods: the critical ones last, and all others at once.
    /// Nothing that waits can keep a pod alive then, and the kubelet keeps the time.
    pub kubelet_is_stopping: bool,
    /// What it gives them then, if that is known.
    pub kubelet_grace: Option<KubeletGrace>,
}

impl DrainSpec {
    const MANUAL: &str = "manual";

    pub fn manual(start: Moment, deadline: Option<Moment>) -> Self {
        Self::new(Self::MANUAL.into(), start, deadline)
    }

    pub fn new(cause: String, start: Moment, deadline: Option<Moment>) -> Self {
        Self {
            cause,
            is_simulated: false,
            start,
            shown_at: None,
            deadline,
            held_until: None,
            may_be_reboot: false,
            may_come_back: false,
            kept: BTreeSet::new(),
            is_machine_held: false,
            kubelet_is_stopping: false,
            kubelet_grace: None,
        }
    }

    /// With `Some`, the kubelet is stopping the pods from the start, as in a preemption on GKE.
    pub fn with_kubelet_grace(self, kubelet_grace: Option<KubeletGrace>) -> Self {
        Self {
            kubelet_is_stopping: self.kubelet_is_stopping || kubelet_grace.is_some(),
            kubelet_grace,
            ..self
        }
    }

    pub fn is_manual(&self) -> bool {
        self.cause == Self::MANUAL
    }

    pub fn mode(&self) -> DrainMode {
        match self.deadline {
            Some(_) => DrainMode::Deadline,
            None if self.is_manual() => DrainMode::Voluntary,
            None => DrainMode::NoDeadline,
        }
    }

    /// The cause, for people.
    pub fn reason(&self) -> String {
        format!("{}{}", if self.is_simulated { "simulated " } else { "" }, self.cause)
    }

    /// Tells a pod's owner why it must go.
    pub fn explain(&self, node: &str) -> String {
        let deadline = self.deadline.map_or("none".into(), |deadline| format!("{:.0}", deadline.wall()));
        format!("last-call is draining node {node} (cause: {}, deadline: {deadline})", self.reason())
    }
}

/// What ends a drain's waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainMode {
    Deadline,
    /// A notice that names no time. Nobody is watching, so each wait has a limit of its own.
    NoDeadline,
    /// By hand and with no deadline, like `kubectl drain`. It gives up on a refusal, and has `--timeout`.
    Voluntary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// Every pod is gone.
    Drained,
    Incomplete,
}

/// A way of removing a pod, from the gentlest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    /// Someone else has deleted it.
    Wait,
    /// An EvictionRequest asks its responder to hand the work over.
    Request,
    /// It serves on until a replacement is Ready on another node.
    Replace,
    /// It is left to complete.
    Finish,
    Evict,
    Delete,
}

/// The ways in which one pod may go, and until when.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each way is open or closed by itself")]
pub struct RemovalPlan {
    pub mode: DrainMode,
    pub tier: Tier,
    pub grace_asked: Duration,
    /// The least grace that waiting must leave it. `None` works it out from its time and its sleep.
    pub min_grace: Option<Duration>,
    pub pre_stop_sleep: Option<Duration>,
    /// The tier up to whose cut-off its grace may run.
    pub ends_with: Tier,
    pub request: bool,
    /// Whether it is replaced first then depends on its Services and its Deployment.
    pub replace: Option<ReplacementPlan>,
    /// Why there is no such plan, for a pod that asks or that a Deployment owns.
    pub obstacle: Option<&'static str>,
    /// If it can run on this node only, it is left alone until the deadline is near.
    pub may_stay_put: bool,
    pub finish: bool,
    pub evict: bool,
    /// If not, evictions go on to the end.
    pub may_override: bool,
    /// The budget that selects it, as far as that is known.
    pub budget: Option<String>,
    /// A budget that will not let all of its pods on this node go.
    pub exhausted_budget: Option<String>,
    /// Several budgets select it, so no eviction works.
    pub has_several_budgets: bool,
    /// Why it may not be removed at all. Only a pod that came after a voluntary drain began can have one.
    pub objection: Option<Objection>,
}

impl RemovalPlan {
    pub fn may_replace(&self) -> bool {
        self.replace.as_ref().is_some_and(|plan| plan.wish != Wish::Declined)
    }

    pub fn asks_to_be_replaced(&self) -> bool {
        self.replace.as_ref().is_some_and(|plan| plan.wish == Wish::Asked)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplacementPlan {
    /// Where its replacement will come from.
    pub replica_set: ObjectName,
    pub template_hash: String,
    /// Its own options for Argo CD, which it must get back.
    pub sync_options: Option<String>,
    pub wish: Wish,
}

/// What a pod's annotations, or the operator's selector, say about replacing it first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Asked,
    /// It is replaced first if clients would otherwise notice.
    Unsaid,
    /// Its replicas only decide how long its budget may keep it.
    Declined,
}

/// One pod's part in a plan.
#[derive(Clone, Debug)]
pub struct Step {
    pub pod: PodId,
    pub workload: Workload,
    pub removal_plan: RemovalPlan,
    /// The method and the grace that it gets if every pod ahead of it takes as long as it may.
    pub method: Method,
    pub grace: Grace,
    /// The same, unless it is replaced first. It is then what it gets if its replacement is Ready at once.
    pub grace_if_prompt: Grace,
    /// When it is deleted, if its method has not removed it by then. `None` if that never happens.
    pub waits_until: Option<Moment>,
    /// Another tool's label or annotation on it, which has no effect in this drain.
    pub ignored_key: Option<&'static str>,
    /// It can run on this node only, and is left alone until then.
    pub stays_until: Option<Moment>,
    /// Why it is not replaced first, although it should be.
    pub obstacle: Option<String>,
    /// Its one budget lets some pods go at once, and more as their replacements become Ready.
    pub budget_can_open: bool,
}

impl Step {
    pub fn is_shortened(&self) -> bool {
        self.method != Method::Wait && self.grace_if_prompt < Grace::within(self.removal_plan.grace_asked)
    }

    /// Whether it serves on until another of its workload's pods is Ready, as long as that is prompt.
    pub fn awaits_replicas(&self) -> bool {
        self.method == Method::Replace
            || self.blocked_by().is_some_and(|_| self.budget_can_open || !self.removal_plan.may_override)
    }

    /// The budget that is overridden unless it gives way in time.
    pub fn overrides(&self) -> Option<&str> {
        self.blocked_by().filter(|_| self.removal_plan.may_override)
    }

    /// The budget that it must wait for. A replacement opens a single budget.
    pub fn blocked_by(&self) -> Option<&str> {
        let RemovalPlan { exhausted_budget, has_several_budgets, .. } = &self.removal_plan;
        exhausted_budget.as_deref().filter(|_| self.method != Method::Replace || *has_several_budgets)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub spec: DrainSpec,
    pub schedule: Schedule,
    /// When the pause for load balancers ends.
    pub first_delete: Moment,
    /// When it ends at the latest, as does the wait for hooks.
    pub pause_limit: Option<Moment>,
    /// By tier, then by name.
    pub steps: Vec<Step>,
    pub skipped: Vec<Skipped>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Skipped {
    pub pod: PodId,
    pub workload: Workload,
    pub skip: Skip,
}

impl Skipped {
    pub fn new(pod: &Pod, skip: Skip) -> Self {
        Self { pod: pod.id.clone(), workload: pod.workload(), skip }
    }
}

/// In the order in which they go.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Tier {
    Regular,
    System,
    Node,
}

/// Why a pod is never touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Skip {
    #[strum(to_string = "mirror pod")]
    Mirror,
    #[strum(to_string = "finished")]
    Finished,
    #[strum(to_string = "was left to finish, and has finished")]
    LeftToFinish,
    #[strum(to_string = "last-call's agent")]
    Agent,
    #[strum(to_string = "excluded")]
    Excluded,
    #[strum(to_string = "DaemonSet pods are kept")]
    DaemonSet,
    #[strum(to_string = "no controller would bring it back after a reboot")]
    NoController,
    #[strum(to_string = "it serves a webhook without which the node could not be uncordoned")]
    NodeWebhook,
    #[strum(to_string = "a pod that stays on the node still needs it")]
    StillNeeded,
    #[strum(to_string = "replacement that its controller put on this node again")]
    Replacement,
    #[strum(to_string = "has been terminating for too long to wait for")]
    StuckTerminating,
}

impl Skip {
    /// Whether the pod is meant to go on running, and so still needs the node's network and storage.
    pub fn keeps_node_tier(self) -> bool {
        matches!(self, Self::Excluded | Self::NoController | Self::NodeWebhook)
    }
}

/// What makes `kubectl drain` refuse a pod, unless a flag allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Objection {
    #[strum(to_string = "no controller would replace it (use --force)")]
    NoController,
    #[strum(to_string = "its emptyDir would be lost (use --delete-emptydir-data)")]
    EmptyDir,
    #[strum(to_string = "a DaemonSet owns it (use --ignore-daemonsets)")]
    DaemonSet,
}

/// Seconds a pod is given to stop. Never zero, which the API takes as a force delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Grace(NonZeroU32);

impl Grace {
    /// The whole seconds of `time`, and at least one.
    pub fn within(time: Duration) -> Self {
        Self(NonZeroU32::new(time.as_secs().try_into().unwrap_or(u32::MAX)).unwrap_or(NonZeroU32::MIN))
    }

    pub fn seconds(self) -> u32 {
        self.0.get()
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.seconds().into())
    }
}

/// A value for each tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerTier<T> {
    pub regular: T,
    pub system: T,
    pub node: T,
}

impl<T: Copy> PerTier<T> {
    pub fn from_fn(value: impl Fn(Tier) -> T) -> Self {
        Self { regular: value(Tier::Regular), system: value(Tier::System), node: value(Tier::Node) }
    }

    pub fn of(&self, tier: Tier) -> T {
        match tier {
            Tier::Regular => self.regular,
            Tier::System => self.system,
            Tier::Node => self.node,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub start: Moment,
    /// The longest grace that each tier's pods ask for.
    pub longest: PerTier<Duration>,
    /// `None` without a deadline, or where the kubelet keeps the time.
    pub cut_offs: Option<PerTier<Moment>>,
    /// When the first tier's deletes must be on their way, if a short shutdown delay is running.
    pub send_by: Option<Moment>,
    pub kubelet_grace: Option<KubeletGrace>,
}
