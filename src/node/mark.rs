//! The marks that last-call can put on a Node, and how each is added and taken off.

use k8s_openapi::api::core::v1 as core;

use crate::model::{Mark, Taint};

const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const TRUE: &str = "true";

/// Which marks the operator wants beside the cordon.
#[derive(Clone, Debug, Default)]
pub struct Marking {
    pub taint: Option<Taint>,
    pub annotation: Option<String>,
    pub exclude_from_load_balancers: bool,
}

impl Mark {
    /// Whether the node has this mark in any form, from whomever.
    pub fn is_on(&self, node: &core::Node) -> bool {
        match self {
            Self::Cordon => node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
            Self::LoadBalancerLabel => {
                node.metadata.labels.iter().any(|labels| labels.contains_key(LOAD_BALANCER_LABEL))
            }
            Self::Annotation { key } => {
                node.metadata.annotations.iter().any(|all| all.get(key).is_some_and(|value| value == TRUE))
            }
            Self::Taint(taint) => {
                let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
                taints.any(|found| found.key == taint.key && found.effect == taint.effect)
            }
            Self::Conditions => false,
        }
    }

    /// Returns the value that an annotation had before.
    pub fn add_to(&self, node: &mut core::Node) -> Option<String> {
        let (metadata, spec) = (&mut node.metadata, node.spec.get_or_insert_default());
        match self {
            Self::Cordon => spec.unschedulable = Some(true),
            Self::LoadBalancerLabel => {
                drop(metadata.labels.get_or_insert_default().insert(LOAD_BALANCER_LABEL.into(), TRUE.into()));
            }
            Self::Annotation { key } => {
                return metadata.annotations.get_or_insert_default().insert(key.clone(), TRUE.into());
            }
            Self::Taint(Taint { key, value, effect }) => {
                spec.taints.get_or_insert_default().push(core::Taint {
                    key: key.clone(),
                    value: Some(value.clone()).filter(|value| !value.is_empty()),
                    effect: effect.clone(),
                    time_added: None,
                });
            }
            Self::Conditions => {}
        }
        None
    }

    /// Leaves a mark to which someone else has since given another value: it is theirs now.
    pub fn remove_from(&self, node: &mut core::Node, previous: Option<&str>) {
        let (metadata, spec) = (&mut node.metadata, node.spec.get_or_insert_default());
        let (map, key) = match self {
            Self::Cordon => return spec.unschedulable = None,
            Self::Conditions => return,
            Self::Taint(taint) => {
                let is_ours = |found: &core::Taint| {
                    (&found.key, found.value.as_deref().unwrap_or_default(), &found.effect)
                        == (&taint.key, &taint.value, &taint.effect)
                };
                return spec.taints.iter_mut().for_each(|taints| taints.retain(|found| !is_ours(found)));
            }
            Self::LoadBalancerLabel => (metadata.labels.get_or_insert_default(), LOAD_BALANCER_LABEL),
            Self::Annotation { key } => (metadata.annotations.get_or_insert_default(), key.as_str()),
        };
        if map.get(key).is_some_and(|value| value == TRUE) {
            map.remove(key);
            map.extend(previous.map(|previous| (key.into(), previous.into())));
        }
    }
}
