//! How far a drain can trust its view of the node's pods.

use std::time::Duration;

use super::messages::{Command, Context};
use crate::clock::Moment;
use crate::cluster::{ApiError, Change};
use crate::model::Pod;
use crate::progress::Progress;

/// How long the pods wait for the list of budgets. Without it, each goes through the Eviction API.
pub const BUDGETS_WAIT: Duration = Duration::from_secs(1);
/// How long after the first list the watch may still be bringing what the cache lacked. It outlasts two stalled
/// connections, each of which takes 7 s to notice.
const CATCH_UP_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The API server's cache, which may lack pods.
    Cache,
    /// A current list has been asked for.
    Outdated,
    Current,
}

pub struct View {
    source: Source,
    /// When the first list arrived.
    pub listed: Option<Moment>,
    /// Why the latest list failed.
    failure: Option<ApiError>,
    has_unreadable_pod: bool,
}

impl View {
    pub fn new(source: Source) -> Self {
        Self { source, listed: None, failure: None, has_unreadable_pod: false }
    }

    pub fn take(&mut self, change: &Change<Pod>, cx: &mut Context) {
        match change {
            Change::Listed(_) => {
                // Only the very first list comes from the cache.
                if self.listed.is_some() {
                    self.source = Source::Current;
                }
                self.listed.get_or_insert(cx.now);
                (self.failure, self.has_unreadable_pod) = (None, false);
            }
            Change::Failed(error) => {
                let is_news = self.failure.as_ref().is_none_or(|last| last.code() != error.code());
                if is_news && !error.is_transient() {
                    cx.report(Progress::Warning(format!("the node's pods cannot be listed: {error}")));
                }
                self.failure = Some(error.clone());
            }
            Change::Unreadable => self.has_unreadable_pod = true,
            Change::Changed(_) | Change::Removed(_) => {}
        }
    }

    /// A removal has been accepted. To show that pod go, the watch must first bring all that came before.
    pub fn will_catch_up(&mut self) {
        self.source = Source::Current;
    }

    /// The regular tier looks finished, which is not taken on the word of a cache.
    pub fn verify(&mut self, cx: &mut Context) {
        if self.source == Source::Cache {
            self.refresh(cx);
        }
    }

    /// Trusts nothing until there is a current list.
    pub fn refresh(&mut self, cx: &mut Context) {
        self.source = Source::Outdated;
        cx.push(Command::ListPods);
    }

    pub fn may_lag(&self) -> bool {
        self.listed.is_none() || self.source != Source::Current || self.failure.is_some()
    }

    /// Whether a pod that appears now may have been on the node all along.
    pub fn may_be_catching_up(&self, now: Moment) -> bool {
        self.may_lag() || self.listed.is_some_and(|listed| now < listed + CATCH_UP_TIME)
    }

    /// Why there may be pods that the drain knows nothing of.
    pub fn doubt(&self) -> Option<String> {
        if self.listed.is_none() || self.source == Source::Outdated || self.failure.is_some() {
            let why = self.failure.as_ref().unwrap_or(&ApiError::Silent);
            return Some(format!("the node's pods could not be listed: {why}"));
        }
        self.has_unreadable_pod.then(|| "one of the node's pods could not be read".into())
    }
}
