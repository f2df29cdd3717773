//! What a drain must have read before it plans, and how far it can trust its view of the node's pods.

use std::time::Duration;

use super::{Need, News};
use crate::clock::Moment;
use crate::cluster::{ApiError, Change, Written};
use crate::drain::queue::{Feedback, WriteEvent};
use crate::model::{DrainSpec, Pod};
use crate::progress::Progress;

/// How long the pods wait for the list of budgets. Without it, each goes through the Eviction API.
pub const BUDGETS_WAIT: Duration = Duration::from_secs(1);
/// The lookup of webhooks gets a sixteenth of the window: no less than the budgets get, and no more than this.
const MAX_WEBHOOKS_WAIT: Duration = Duration::from_secs(5);
/// How long after the first list the watch may still be bringing what the cache lacked. It outlasts two stalled
/// connections, each of which takes 7 s to notice.
const CATCH_UP_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Freshness {
    /// The pods are from the API server's cache, which may lack some.
    Cached,
    /// A current list has been asked for.
    Outdated,
    #[default]
    Current,
}

#[derive(Default)]
pub struct View {
    freshness: Freshness,
    pods_serial: u32,
    /// `None` if budgets are not heeded.
    budgets_serial: Option<u32>,
    pub awaits_budgets: bool,
    pub awaits_webhooks: bool,
    /// When the first list arrived.
    listed: Option<Moment>,
    /// That list and what has followed, until the first plan.
    pub changes: Vec<Change<Pod>>,
    /// Why the latest list failed.
    failure: Option<ApiError>,
    /// Since when a list has been awaited.
    pub blind_since: Option<Moment>,
    has_unreadable_pod: bool,
}

impl View {
    pub fn new(may_use_cache: bool, heeds_budgets: bool) -> Self {
        Self {
            freshness: if may_use_cache { Freshness::Cached } else { Freshness::Current },
            pods_serial: (!may_use_cache).into(),
            budgets_serial: heeds_budgets.then_some(0),
            awaits_budgets: heeds_budgets,
            awaits_webhooks: true,
            ..Self::default()
        }
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        std::iter::once(Need::Pods(self.pods_serial)).chain(self.budgets_serial.map(Need::Budgets))
    }

    /// When the first plan is made, with or without what is optional.
    pub fn plans_at(&self, spec: &DrainSpec) -> Option<Moment> {
        let share = spec.held_until.or(spec.deadline).map_or(Duration::MAX, |end| end.since(spec.start) / 16);
        let awaits_webhooks = self.awaits_webhooks && spec.may_come_back && !spec.kubelet_is_stopping;
        let webhooks = awaits_webhooks.then(|| share.clamp(BUDGETS_WAIT, MAX_WEBHOOKS_WAIT));
        Some(self.listed? + webhooks.max(self.awaits_budgets.then_some(BUDGETS_WAIT)).unwrap_or_default())
    }

    pub fn observe(&mut self, change: &Change<Pod>, now: Moment, news: &mut News) {
        match change {
            Change::Listed(_) => {
                // Only the very first list comes from the cache.
                if self.listed.is_some() {
                    self.freshness = Freshness::Current;
                }
                self.listed.get_or_insert(now);
                (self.failure, self.has_unreadable_pod) = (None, false);
            }
            Change::Failed(error) => {
                let is_news = self.failure.as_ref().is_none_or(|last| last.code() != error.code());
                if is_news && !error.is_transient() {
                    news.push(Progress::Warning(format!("the node's pods cannot be listed: {error}")));
                }
                self.failure = Some(error.clone());
            }
            Change::Unreadable => self.has_unreadable_pod = true,
            Change::Changed(_) | Change::Removed(_) => {}
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// How many pods the first list had, until the first plan.
    pub fn listed_pods(&self) -> Option<usize> {
        if let Change::Listed(pods) = self.changes.first()? { Some(pods.len()) } else { None }
    }

    pub fn tick(&mut self, now: Moment) {
        self.blind_since = self.awaits_list().then(|| self.blind_since.unwrap_or(now));
    }

    pub fn observe_write(&mut self, Feedback { goal, event, .. }: &Feedback) {
        // To show that pod go, the watch must first bring all that came before.
        if goal.is_removal() && matches!(event, WriteEvent::Answered(Written::Accepted)) {
            self.freshness = Freshness::Current;
        }
    }

    /// The regular tier looks finished, which is not taken on the word of a cache.
    pub fn verify(&mut self) {
        if self.freshness == Freshness::Cached {
            self.refresh();
        }
    }

    /// Trusts nothing until there is a current list.
    pub fn refresh(&mut self) {
        (self.freshness, self.pods_serial) = (Freshness::Outdated, self.pods_serial + 1);
    }

    pub fn list_budgets_again(&mut self) {
        self.budgets_serial = self.budgets_serial.map(|serial| serial + 1);
    }

    fn awaits_list(&self) -> bool {
        self.listed.is_none() || self.freshness == Freshness::Outdated || self.failure.is_some()
    }

    pub fn may_lag(&self) -> bool {
        self.awaits_list() || self.freshness == Freshness::Cached
    }

    /// Whether a pod that appears now may have been on the node all along.
    pub fn may_be_catching_up(&self, now: Moment) -> bool {
        self.may_lag() || self.listed.is_some_and(|listed| now < listed + CATCH_UP_TIME)
    }

    /// Why there may be pods that the drain knows nothing of.
    pub fn doubt(&self) -> Option<String> {
        if self.awaits_list() {
            let why = self.failure.as_ref().unwrap_or(&ApiError::Silent);
            return Some(format!("the node's pods could not be listed: {why}"));
        }
        self.has_unreadable_pod.then(|| "one of the node's pods could not be read".into())
    }
}
