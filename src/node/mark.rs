//! The marks that last-call can put on a Node, and how each is added and taken off.

use crate::model::{Node, NodeMark, NodeTaint, Taint};

const TRUE: &str = "true";

/// Which marks the operator wants beside the cordon.
#[derive(Clone, Debug, Default)]
pub struct Marking {
    pub taint: Option<Taint>,
    pub annotation: Option<String>,
    pub exclude_from_load_balancers: bool,
}

impl NodeMark {
    /// Whether the node has this mark in any form, from whomever.
    pub fn is_on(&self, node: &Node) -> bool {
        match self {
            Self::Cordon => node.spec.unschedulable,
            Self::LoadBalancerLabel => node.metadata.labels.contains_key(Self::LOAD_BALANCER_LABEL),
            Self::Annotation { key } => node.metadata.annotations.get(key).is_some_and(|value| value == TRUE),
            Self::Taint(ours) => node
                .spec
                .taints
                .iter()
                .any(|NodeTaint { taint, .. }| taint.key == ours.key && taint.effect == ours.effect),
            Self::Conditions => false,
        }
    }

    /// Returns the value that an annotation had before.
    pub fn add_to(&self, node: &mut Node) -> Option<String> {
        match self {
            Self::Cordon => node.spec.unschedulable = true,
            Self::LoadBalancerLabel => {
                node.metadata.labels.insert(Self::LOAD_BALANCER_LABEL.into(), TRUE.into());
            }
            Self::Annotation { key } => return node.metadata.annotations.insert(key.clone(), TRUE.into()),
            Self::Taint(taint) => node.spec.taints.push(NodeTaint { taint: taint.clone(), time_added: None }),
            Self::Conditions => {}
        }
        None
    }

    /// Leaves a mark to which someone else has since given another value: it is theirs now.
    pub fn remove_from(&self, node: &mut Node, previous: Option<&str>) {
        let (map, key) = match self {
            Self::Cordon => return node.spec.unschedulable = false,
            Self::Conditions => return,
            Self::Taint(ours) => return node.spec.taints.retain(|found| found.taint != *ours),
            Self::LoadBalancerLabel => (&mut node.metadata.labels, Self::LOAD_BALANCER_LABEL),
            Self::Annotation { key } => (&mut node.metadata.annotations, key.as_str()),
        };
        if map.get(key).is_some_and(|value| value == TRUE) {
            map.remove(key);
            map.extend(previous.map(|previous| (key.into(), previous.into())));
        }
    }
}
