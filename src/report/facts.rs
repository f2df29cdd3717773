//! What a webhook or a hook is told.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use super::summary::headline;
use super::text::{escape_control, inert_text};
use crate::clock::Moment;
use crate::model::HookCall;
use crate::model::{Action, ActiveNotice, DrainReport, Kind, Origin};
use crate::progress::{Progress, Sink};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts<'a> {
    pub event: &'static str,
    pub text: String,
    #[serde(flatten)]
    pub node: NodeFacts,
    /// A kind of notice, or `manual`.
    pub cause: String,
    pub simulated: bool,
    pub notice: Option<NoticeFacts>,
    pub result: Option<&'a DrainReport>,
}

#[derive(Clone, Serialize)]
pub struct NodeFacts {
    #[serde(flatten)]
    origin: Origin,
    labels: BTreeMap<String, String>,
}

impl NodeFacts {
    fn text(&self, sentence: &str) -> String {
        let cluster = self.origin.cluster.as_ref().map(|cluster| format!("[{cluster}] ")).unwrap_or_default();
        escape_control(&(cluster + sentence))
    }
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
        let node =
            NodeFacts { origin: Origin { node: node.into(), ..Origin::default() }, labels: BTreeMap::new() };
        Self(Arc::new(Mutex::new(Known { node, causes: Vec::new() })))
    }

    pub fn at_notice(&self, sentence: &str, notice: &ActiveNotice, action: Action) -> Facts<'static> {
        let node = self.known().node.clone();
        let text = node.text(&format!("node {}: {sentence}", node.origin.node));
        Facts {
            event: "notice",
            text,
            node,
            cause: notice.kind.to_string(),
            simulated: notice.is_simulated(),
            notice: Some(NoticeFacts::new(notice, action)),
            result: None,
        }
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
        let first = cause_among(&known.causes, cause);
        let notice = first.map(|first| NoticeFacts::new(first, Action::Drain));
        Facts {
            event,
            text: known.node.text(sentence),
            node: known.node.clone(),
            cause: cause.into(),
            simulated: first.is_some_and(ActiveNotice::is_simulated),
            notice,
            result,
        }
    }

    /// As JSON.
    pub fn for_hook(&self, HookCall { id, cause, result }: &HookCall) -> String {
        let ahead = || {
            let Known { node, causes } = &*self.known();
            let simulated = if causes.iter().any(ActiveNotice::is_simulated) { "simulated " } else { "" };
            format!("node {} is about to be drained ({simulated}{cause})", node.origin.node)
        };
        let sentence = result.as_deref().map_or_else(ahead, headline);
        let facts = self.in_drain(id.point.into(), &sentence, cause, result.as_deref());
        serde_json::json!(Facts { text: inert_text(&facts.text), ..facts }).to_string()
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The notice that a drain's terms name by its kind.
pub(super) fn cause_among<'a>(notices: &'a [ActiveNotice], cause: &str) -> Option<&'a ActiveNotice> {
    let of_that_kind = notices.iter().filter(|notice| notice.kind.to_string() == cause);
    of_that_kind.min_by_key(|notice| (notice.deadline.is_none(), notice.deadline))
}

impl Sink for Context {
    fn take(&mut self, progress: &Progress) {
        match progress {
            Progress::NodeSeen { origin, labels } => {
                self.known().node = NodeFacts { origin: origin.clone(), labels: labels.clone() };
            }
            Progress::Causes(notices) => self.known().causes.clone_from(notices),
            _ => {}
        }
    }
}
