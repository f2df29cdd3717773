//! Replacing a pod first: it is marked, detached from its ReplicaSet, and serves on until enough replicas stay.
//!
//! The first two happen at the notice, whatever the pod's tier. Only the wait is a [`State`].

use std::sync::Arc;
use std::time::Duration;

use super::{PodRemoval, State};
use crate::clock::Moment;
use crate::drain::machine::News;
use crate::drain::queue::Goal;
use crate::model::{Method, Pod, ReplacementPlan, Replica, ReplicaSelector};
use crate::plan::{Patience, Timing};
use crate::progress::Progress;

/// With no deadline, how long a replacement is waited for: a Deployment's default `progressDeadlineSeconds`.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_mins(10);
/// How long a pod that is given back waits for its ReplicaSet. Without an owner, it may close its own budget.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a budget's status may take to show a replica that has become Ready.
const BUDGET_LAG: Duration = Duration::from_secs(1);

/// What the cluster says about one pod, in one step.
pub struct Advice {
    pub outlook: Outlook,
    /// Why it must go without a replacement.
    pub obstacle: Option<String>,
    pub has_local_traffic: bool,
    /// It is its Service's last pod, and a replacement is starting.
    pub shrinks: bool,
    /// A replica that no drain has marked is Ready on another node.
    pub has_ready_replica: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Outlook {
    /// Its Services or its owners are being read.
    #[default]
    Unread,
    Unneeded,
    Orphaned,
    /// Its replicas are being read.
    Uncounted,
    /// `None` if enough are left without it.
    Counted(Option<Patience>),
}

impl Advice {
    pub fn new(outlook: Outlook) -> Self {
        Self { outlook, obstacle: None, has_local_traffic: false, shrinks: false, has_ready_replica: false }
    }

    pub fn against(obstacle: String) -> Self {
        Self { obstacle: Some(obstacle), ..Self::new(Outlook::Unneeded) }
    }
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Replacement {
    outlook: Outlook,
    has_local_traffic: bool,
    detaches: bool,
    /// A replica has come to stay since it was first counted.
    has_gained: bool,
    /// When it met an obstacle.
    given_up_at: Option<Moment>,
    /// Its label is to go back on. That is done once, as another drain may have its own reason to detach it.
    gives_back: bool,
    shrink: Shrink,
    pub is_mark_refused: bool,
    /// Its wait has ended, and does not begin again under a new plan.
    pub is_over: bool,
}

/// Whether its minimum grace has shrunk.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Shrink {
    #[default]
    Never,
    Now,
    Until(Moment),
}

impl PodRemoval {
    /// Whether it has yet to come to its eviction or its delete. A hand-over goes ahead of a replacement.
    pub fn is_before_eviction(&self) -> bool {
        match self.state {
            State::Waiting => !self.plan.request && !self.replacement.is_over,
            State::Replacing { .. } => true,
            _ => false,
        }
    }

    fn is_blocked(&self) -> bool {
        self.history.was_blocked && matches!(self.state, State::Evicting { .. })
    }

    fn may_be_replaced(&self) -> bool {
        self.plan.may_replace() && self.history.not_replaced.is_none()
    }

    /// `None` unless it may wait for its replicas, or a budget makes it do so.
    pub fn follows_replicas(&self, pod: &Pod) -> Option<&ReplacementPlan> {
        let waits = (self.is_before_eviction() && self.may_be_replaced()) || self.is_blocked();
        self.plan.replace.as_ref().filter(|_| waits && (pod.ready || pod.is_detached()))
    }

    /// Whether this view of its replicas shows its mark. That is needed once, and only if it can be marked and may still wait.
    pub fn may_count(&self, pod: &Pod, selector: &ReplicaSelector, replicas: &[Replica]) -> bool {
        let Replacement { outlook, is_mark_refused, .. } = self.replacement;
        // A pod that is a replica is missing only from a view that is older than itself.
        let own = replicas.iter().find(|replica| replica.uid == pod.id.uid);
        matches!(outlook, Outlook::Counted(_))
            || is_mark_refused
            || !self.is_before_eviction()
            || own.map_or(!selector.matches(pod), |own| own.is_disruption_target)
    }

    /// Whether load balancers must keep the node while it waits. Other nodes pass on its traffic, unless that is local.
    pub(super) fn needs_node_for_traffic(&self) -> bool {
        let Replacement { outlook, has_local_traffic, .. } = self.replacement;
        let may_wait = !matches!(outlook, Outlook::Unneeded | Outlook::Orphaned | Outlook::Counted(None));
        self.is_before_eviction()
            && self.may_be_replaced()
            && may_wait
            && (self.plan.asks_to_be_replaced() || has_local_traffic || outlook == Outlook::Unread)
    }

    pub fn replacement_goals(&self, pod: &Pod, explanation: &Arc<str>) -> [Option<Goal>; 2] {
        let Some(plan) = self.plan.replace.as_ref().filter(|_| !self.is_deleted()) else {
            return [None, None];
        };
        let Replacement { outlook, detaches, gives_back, .. } = self.replacement;
        let is_counting = matches!(outlook, Outlook::Uncounted | Outlook::Counted(_));
        let marks =
            is_counting && self.is_before_eviction() && self.may_be_replaced() && !pod.is_disruption_target;
        let template_hash = || plan.template_hash.clone();
        let owner = if pod.is_detached() {
            gives_back.then(|| Goal::Reattach { template_hash: template_hash() })
        } else {
            detaches.then(|| Goal::Detach {
                template_hash: template_hash(),
                sync_options: plan.sync_options.clone(),
            })
        };
        [marks.then(|| Goal::MarkEarly { explanation: explanation.clone() }), owner]
    }

    /// Call it at the end of every step. `may_detach` is false while the cordon is on its way.
    pub fn follow(&mut self, advice: Advice, pod: &Pod, may_detach: bool, now: Moment, news: &mut News) {
        let Advice { outlook, obstacle, has_local_traffic, shrinks, has_ready_replica } = advice;
        if matches!(outlook, Outlook::Counted(_) | Outlook::Orphaned) {
            self.history.is_dispensable = has_ready_replica || outlook == Outlook::Orphaned;
        }
        if let (Outlook::Counted(before), Outlook::Counted(patience)) = (self.replacement.outlook, outlook) {
            self.replacement.has_gained |= patience < before;
        }
        self.replacement.gives_back &= pod.is_detached() || pod.saved_hash().is_none();
        (self.replacement.outlook, self.replacement.has_local_traffic) = (outlook, has_local_traffic);
        self.shrink(shrinks, now);
        if let Some(obstacle) = obstacle {
            self.give_up_replacing(pod, obstacle, now, news);
        }
        match self.state {
            // Nobody wants it any more, and a budget that selects only pods with no owner never opens.
            State::Replacing { .. } | State::Evicting { .. } if outlook == Outlook::Orphaned => {
                self.delete(pod, news);
            }
            State::Replacing { since } => self.await_replicas(pod, since, now, news),
            _ => {}
        }
        let is_needed = match outlook {
            Outlook::Counted(patience) if self.is_before_eviction() => {
                patience.is_some() || self.plan.exhausted_budget.is_some()
            }
            Outlook::Counted(_) => self.is_blocked(),
            _ => false,
        };
        self.replacement.detaches = is_needed && may_detach && self.may_be_replaced();
    }

    fn await_replicas(&mut self, pod: &Pod, since: Moment, now: Moment, news: &mut News) {
        let Replacement { outlook, given_up_at, .. } = self.replacement;
        let is_late = now >= self.replacing_until(since);
        match (outlook, given_up_at) {
            (_, Some(_)) if pod.controller.is_none() && !is_late => return,
            (_, Some(_)) | (Outlook::Unneeded | Outlook::Orphaned, _) => {}
            (Outlook::Counted(None), _) => self.history.was_replaced = pod.is_detached(),
            _ if !is_late && pod.is_detached() => {
                return self.explain(pod, "it serves on until a replacement is Ready".into(), news);
            }
            _ if !is_late => return,
            _ if self.replacement.has_gained => self.history.was_replaced = pod.is_detached(),
            // Half of its replicas or more are left.
            (Outlook::Counted(Some(Patience::WhileGraceFits)), _) => {}
            (Outlook::Counted(_), _) => {
                let why = "no replacement was Ready in time";
                self.history.not_replaced = Some(why.into());
                self.explain(pod, why.into(), news);
            }
            (Outlook::Unread | Outlook::Uncounted, _) => {
                self.history.not_replaced =
                    Some("its Services and replicas could not be read in time".into());
            }
        }
        self.replacement.is_over = true;
        self.proceed(pod, Method::Evict, now, news);
    }

    /// When the wait that began at `since` ends, as things stand.
    pub(super) fn replacing_until(&self, since: Moment) -> Moment {
        let until = match (self.replacement.outlook, self.replacement.given_up_at) {
            (_, Some(at)) => self.limit(Timing::waits_until).into_iter().chain([at + ADOPTION_TIMEOUT]).min(),
            (Outlook::Counted(Some(patience)), _) => self.limit(|timing| timing.waits_for_replicas(patience)),
            _ => self.limit(|timing| timing.waits_for_reads(since)),
        };
        until.unwrap_or(since + REPLACEMENT_TIMEOUT)
    }

    pub(super) fn give_up_replacing(&mut self, pod: &Pod, why: String, now: Moment, news: &mut News) {
        if !self.plan.may_replace() || self.is_deleted() || self.replacement.given_up_at.is_some() {
            return;
        }
        if self.plan.asks_to_be_replaced() || self.replacement.detaches {
            news.push(Progress::Warning(format!("pod {}: it cannot be replaced first, as {why}", pod.id)));
        }
        (self.history.not_replaced, self.replacement.given_up_at) = (Some(why), Some(now));
        self.replacement.gives_back = std::mem::take(&mut self.replacement.detaches) || pod.is_detached();
    }

    fn shrink(&mut self, shrinks: bool, now: Moment) {
        self.replacement.shrink = match (self.replacement.shrink, shrinks) {
            (Shrink::Never | Shrink::Until(_), true) => Shrink::Now,
            (Shrink::Now, false) => Shrink::Until(now + BUDGET_LAG),
            _ => return,
        };
        // With no time left, its eviction keeps the moment that it was given for an answer.
        if matches!(self.state, State::Evicting { .. }) && !now.is_past(self.waits_until()) {
            self.state = State::Evicting { until: self.waits_until() };
        }
    }

    /// One of its timing's limits, which comes later while its minimum grace has shrunk.
    pub(super) fn limit(&self, limit: impl Fn(&Timing) -> Option<Moment>) -> Option<Moment> {
        let timing = self.timing?;
        match self.replacement.shrink {
            Shrink::Never => limit(&timing),
            Shrink::Now => limit(&timing.shrunk()),
            Shrink::Until(end) => Some(limit(&timing)?.max(end).min(limit(&timing.shrunk())?)),
        }
    }

    /// For its grace. After a longer wait, the usual minimum would make that run past its end.
    pub(super) fn timing_of_grace(&self) -> Option<Timing> {
        self.timing
            .map(|timing| if self.replacement.shrink == Shrink::Never { timing } else { timing.shrunk() })
    }
}
