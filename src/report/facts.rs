//! What a webhook or a hook is told.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use super::summary::headline;
use super::text::{escape_control, inert_text};
use crate::clock::Moment;
use crate::drain::HookCall;
use crate::model::{Action, ActiveNotice, DrainReport, Kind};
use crate::progress::{Progress, Sink};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts<'a> {
    pub event: &'static str,
    pub text: String,
    #[serde(flatten)]
    pub node: NodeFacts,
    pub notice: Option<NoticeFacts>,
    pub result: Option<&'a DrainReport>,
}

#[derive(Clone, Default, Serialize)]
pub struct NodeFacts {
    node: String,
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Serialize)]
pub struct NoticeFacts {
    id: String,
    kind: Kind,
    source: String,
    description: String,
    deadline: Option<Moment>,
    action: Action,
}

impl NoticeFacts {
    fn new(notice: &ActiveNotice, action: Action) -> Self {
        let ActiveNotice { id, kind, source, description, deadline, .. } = notice.clone();
        Self { id, kind, source, description, deadline, action }
    }
}

/// The facts that come from earlier progress. One clone must be a sink, ahead of those that use it.
#[derive(Clone)]
pub struct Context(Arc<Mutex<Known>>);

struct Known {
    node: NodeFacts,
    /// The notices that call for the present drain.
    causes: Vec<ActiveNotice>,
}

impl Context {
    pub fn new(node: &str) -> Self {
        let node = NodeFacts { node: node.into(), ..NodeFacts::default() };
        Self(Arc::new(Mutex::new(Known { node, causes: Vec::new() })))
    }

    pub fn at_notice(&self, sentence: &str, notice: &ActiveNotice, action: Action) -> Facts<'static> {
        let node = self.known().node.clone();
        let text = escape_control(&format!("node {}: {sentence}", node.node));
        Facts { event: "notice", text, node, notice: Some(NoticeFacts::new(notice, action)), result: None }
    }

    /// `cause` is that of the drain's terms.
    pub fn in_drain<'a>(
        &self,
        event: &'static str,
        sentence: &str,
        cause: &str,
        result: Option<&'a DrainReport>,
    ) -> Facts<'a> {
        let known = self.known();
        let causes = known.causes.iter().filter(|notice| notice.kind.to_string() == cause);
        let cause = causes.min_by_key(|notice| (notice.deadline.is_none(), notice.deadline));
        let notice = cause.map(|cause| NoticeFacts::new(cause, Action::Drain));
        Facts { event, text: escape_control(sentence), node: known.node.clone(), notice, result }
    }

    /// As JSON.
    pub fn for_hook(&self, HookCall { id, cause, result, .. }: &HookCall) -> String {
        let ahead = || format!("node {} is about to be drained ({cause})", self.known().node.node);
        let sentence = inert_text(&result.as_deref().map_or_else(ahead, headline));
        serde_json::json!(self.in_drain(id.point.into(), &sentence, cause, result.as_deref())).to_string()
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for Context {
    fn take(&mut self, progress: &Progress) {
        match progress {
            Progress::NodeSeen { labels } => self.known().node.labels.clone_from(labels),
            Progress::Causes(notices) => self.known().causes.clone_from(notices),
            _ => {}
        }
    }
}
