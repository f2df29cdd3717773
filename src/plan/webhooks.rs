//! The pods without which the node could not be uncordoned.

use std::collections::BTreeSet;

use crate::model::{Pod, Uid};

/// Each of `webhooks` is the pods of one fail-closed webhook on Nodes. Unless one of them stays on another node,
/// one on this node must stay: with none, no Node can be uncordoned, and so none may be left to start another on.
pub fn needed_by_webhooks(webhooks: &[Vec<Pod>], node: &str) -> BTreeSet<Uid> {
    let needed = webhooks.iter().filter_map(|pods| {
        let serves_elsewhere = pods.iter().any(|pod| pod.node != node && pod.stays());
        let here = pods.iter().filter(|pod| pod.node == node && pod.is_active() && !serves_elsewhere);
        here.min_by_key(|pod| (!pod.ready, &pod.id))
    });
    needed.map(|pod| pod.id.uid.clone()).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::PodId;

    fn pod(name: &str, node: &str, ready: bool) -> Pod {
        let id = PodId { name: name.into(), uid: name.into(), ..PodId::default() };
        Pod { id, node: node.into(), ready, ..Pod::default() }
    }

    fn needed(pods: &[Pod]) -> Vec<String> {
        needed_by_webhooks(&[pods.to_vec()], "here").iter().map(Uid::to_string).collect()
    }

    #[test]
    fn one_pod_stays_and_a_ready_one_if_there_is_any() {
        assert_eq!(needed(&[pod("a", "here", false), pod("b", "here", true), pod("c", "here", true)]), ["b"]);
        assert_eq!(needed(&[pod("a", "here", false)]), ["a"]);
    }

    #[test]
    fn none_stays_only_if_one_elsewhere_is_ready_and_no_drain_has_touched_it() {
        let leaving = Pod { terminating: Some(Duration::from_secs(30)), ..pod("b", "there", true) };
        assert_eq!(needed(&[pod("a", "here", true), pod("b", "there", true)]), [""; 0]);
        assert_eq!(needed(&[pod("a", "here", true), pod("b", "there", false)]), ["a"]);
        assert_eq!(needed(&[pod("a", "here", true), leaving]), ["a"]);
        let marked = Pod { is_disruption_target: true, ..pod("b", "there", true) };
        assert_eq!(needed(&[pod("a", "here", true), marked]), ["a"]);
    }
}
