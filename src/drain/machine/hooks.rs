//! Which hook runs, and until when. They run one at a time, and each once.

use std::collections::VecDeque;
use std::time::Duration;

use super::News;
use crate::clock::Moment;
use crate::format::span;
use crate::hook::Hooks;
use crate::model::{DrainState, HookId, HookPoint};
use crate::progress::Progress;

/// Each hook is given this long, however little time is left. No pod waits for it then.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// As they are now, so that a hook follows a deadline that moves.
#[derive(Clone, Copy)]
pub struct HookLimits {
    pub pause_limit: Option<Moment>,
    pub report_by: Option<Moment>,
    pub has_result: bool,
}

#[derive(Default)]
pub struct HookQueue {
    /// Those that have not ended, each with its name.
    due: VecDeque<(HookId, String)>,
    timeout: Duration,
    /// When the first of them was started.
    began: Option<Moment>,
    /// When that one is stopped.
    pub stops_at: Option<Moment>,
    /// The node has been cordoned, so those before the drain may run.
    pub may_begin: bool,
}

impl HookQueue {
    pub fn new(hooks: &Hooks, recorded: &DrainState) -> Self {
        let due =
            hooks.all().filter(|(id, _)| recorded.outcome.is_none() && !recorded.finished_hooks.contains(id));
        let due = due.map(|(id, hook)| (id, hook.name().into())).collect();
        Self { due, timeout: hooks.timeout, ..Self::default() }
    }

    pub fn running(&self) -> Option<HookId> {
        self.began.and(self.due.front()).map(|(id, _)| *id)
    }

    pub fn blocks_pods(&self) -> bool {
        self.due.front().is_some_and(|(id, _)| id.point == HookPoint::BeforeDrain)
    }

    pub fn have_ended(&self) -> bool {
        self.due.is_empty()
    }

    /// Returns the one that was running.
    pub fn end(&mut self) -> Option<HookId> {
        (self.began, self.stops_at) = (None, None);
        self.due.pop_front().map(|(id, _)| id)
    }

    /// Starts the next hook if its time has come. Returns one that it has stopped, and must then be called again.
    pub fn advance(&mut self, limits: HookLimits, now: Moment, news: &mut News) -> Option<HookId> {
        let HookLimits { pause_limit, report_by, has_result } = limits;
        let (id, name) = self.due.front()?;
        // A drain that could not list its pods has a result without having begun.
        let is_due = has_result || (self.may_begin && self.blocks_pods());
        let began = *self.began.insert(self.began.or(is_due.then_some(now))?);
        let until = match id.point {
            HookPoint::BeforeDrain => pause_limit.or(report_by),
            // Once the deadline has as good as passed, there is nothing to gain by cutting it short.
            HookPoint::AfterDrain => report_by.filter(|by| *by >= began + MIN_TIMEOUT),
        };
        let limit = until.map_or(self.timeout, |until| self.timeout.min(until.since(began).max(MIN_TIMEOUT)));
        if now < *self.stops_at.insert(began + limit) {
            return None;
        }
        let warning = format!("{id} ({name}) did not finish in {}, and was stopped", span(limit));
        news.push(Progress::Warning(warning));
        self.end()
    }
}
