//! Which hook is due, and the result that waits for the last of them. They run one at a time, and each once.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::messages::{Command, Context, Status};
use crate::clock::Moment;
use crate::model::DrainReport;

/// With less time than this left for the hooks after a drain, the deadline is not worth cutting them for.
const USEFUL_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum HookPoint {
    BeforeDrain,
    AfterDrain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HookId {
    pub point: HookPoint,
    /// Its place among the hooks of that point, from 1.
    pub number: usize,
}

impl HookId {
    /// Its name in the node's record.
    pub fn key(self) -> String {
        format!("{}/{}", self.point, self.number)
    }
}

impl fmt::Display for HookId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} hook {}", self.point, self.number)
    }
}

#[derive(Debug)]
pub struct HookCall {
    pub id: HookId,
    /// That of the drain's terms.
    pub cause: String,
    /// `None` before the drain.
    pub result: Option<Arc<DrainReport>>,
    /// Its own timeout is cut to this.
    pub until: Option<Moment>,
}

pub struct HookQueue {
    /// Those that have not ended.
    due: VecDeque<HookId>,
    is_running: bool,
    /// Whether the node has been marked, so that those before the drain may run.
    is_open: bool,
    /// When the pods stop waiting for them.
    until: Option<Moment>,
    /// A result that the drain's owner has yet to hear, as it would let the machine go.
    result: Option<Arc<DrainReport>>,
}

impl HookQueue {
    pub fn new(due: VecDeque<HookId>) -> Self {
        Self { due, is_running: false, is_open: false, until: None, result: None }
    }

    pub fn open(&mut self, until: Option<Moment>) {
        (self.is_open, self.until) = (true, until);
    }

    pub fn holds_pods(&self) -> bool {
        self.due.front().is_some_and(|id| id.point == HookPoint::BeforeDrain)
    }

    pub fn holds_result(&self) -> bool {
        self.result.is_some()
    }

    /// `None` if the drain has gone on since its result.
    pub fn set_result(&mut self, result: Option<Arc<DrainReport>>) {
        self.result = result;
    }

    /// No more hooks are run, or waited for.
    pub fn abandon(&mut self) {
        self.due.clear();
        self.is_running = false;
    }

    pub fn ended(&mut self, cx: &mut Context) {
        self.is_running = false;
        if let Some(id) = self.due.pop_front() {
            cx.push(Command::Status(Status::HookEnded(id)));
        }
    }

    /// Starts the next hook if its time has come, or passes the result on if there is none.
    pub fn advance(&mut self, cause: &str, report_by: Option<Moment>, cx: &mut Context) {
        let (id, result, until) = match (self.due.front(), &self.result) {
            _ if self.is_running => return,
            (None, _) => {
                return cx.commands.extend(self.result.take().map(Status::Ended).map(Command::Status));
            }
            // A drain that could not list its pods has a result without having begun.
            (Some(id), result) if self.holds_pods() && (self.is_open || result.is_some()) => {
                (*id, None, self.until.or(report_by))
            }
            (Some(id), Some(result)) => {
                (*id, Some(result.clone()), report_by.filter(|by| *by >= cx.now + USEFUL_TIME))
            }
            (Some(_), None) => return,
        };
        self.is_running = true;
        cx.push(Command::RunHook(HookCall { id, cause: cause.into(), result, until }));
    }
}
