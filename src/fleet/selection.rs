//! Which nodes a command is about.

use futures::{StreamExt, stream};
use kube::core::Selector;

use crate::cluster::{Fleet, NodeError};
use crate::model::Node;
use crate::progress::Reporter;

/// How many nodes are read by name at once.
const CONCURRENCY: usize = 16;

pub enum Selection {
    All,
    Named(Vec<String>),
    Labelled(Selector),
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("not found: node {}; use the names that kubectl get nodes shows", .0.join(", "))]
    Unknown(Vec<String>),
    #[error("no node matches the selector {0}; see kubectl get nodes --show-labels")]
    NoMatch(String),
    #[error("the cluster has no nodes; check the kubeconfig's context")]
    NoNodes,
    #[error(transparent)]
    Api(#[from] NodeError),
}

impl Selection {
    /// For a command that has no `--node-name`, which the usual error names.
    pub fn explain(error: NodeError) -> SelectionError {
        match error {
            NodeError::NotFound(name) => SelectionError::Unknown(vec![name]),
            error => error.into(),
        }
    }

    /// Never empty. Nodes that are named come in that order, and others by name.
    pub async fn find(&self, fleet: &Fleet) -> Result<Vec<Node>, SelectionError> {
        let (nodes, if_empty) = match self {
            Self::Named(names) => return by_name(names, fleet).await,
            Self::All => (fleet.nodes(None).await?, SelectionError::NoNodes),
            Self::Labelled(selector) => {
                (fleet.nodes(Some(selector)).await?, SelectionError::NoMatch(selector.to_string()))
            }
        };
        if nodes.is_empty() { Err(if_empty) } else { Ok(nodes) }
    }
}

async fn by_name(names: &[String], fleet: &Fleet) -> Result<Vec<Node>, SelectionError> {
    let find = |name: &String| {
        let cluster = fleet.node(name, &Reporter::default());
        async move { cluster.find_node(fleet.lookup_timeout).await }
    };
    let (mut replies, mut nodes, mut unknown) =
        (stream::iter(names).map(find).buffered(CONCURRENCY), Vec::new(), Vec::new());
    while let Some(reply) = replies.next().await {
        match reply {
            Err(NodeError::NotFound(name)) => unknown.push(name),
            reply => nodes.push(reply?),
        }
    }
    if unknown.is_empty() { Ok(nodes) } else { Err(SelectionError::Unknown(unknown)) }
}
