//! What a pod, or a volume, requires of the scheduler.

use std::collections::BTreeMap;

use serde::Deserialize;

const HOST_NAME: &str = "kubernetes.io/hostname";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: Required<Option<NodeSelector>>,
    pod_anti_affinity: Required<Vec<Topology>>,
}

#[derive(Default, Deserialize)]
struct Required<T: Default> {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: T,
}

/// A term of an anti-affinity, or a spread constraint.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Topology {
    topology_key: String,
    /// A term of an anti-affinity has none.
    when_unsatisfiable: Option<String>,
}

#[derive(Deserialize)]
pub struct NodeSelector {
    #[serde(rename = "nodeSelectorTerms")]
    terms: Vec<Term>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

/// Storage drivers have keys of their own for a host, whose value is the Node's name.
fn names_a_host(key: &str, value: &str, node: &str) -> bool {
    key == HOST_NAME || value == node
}

impl NodeSelector {
    /// Whether it allows no other host than `node`, which it is known to allow.
    pub fn allows_only(&self, node: &str) -> bool {
        let hosts = self.terms.iter().map(|term| {
            term.match_expressions.iter().chain(&term.match_fields).find_map(|requirement| {
                let Requirement { key, operator, values } = requirement;
                let [value] = values.as_slice() else { return None };
                (operator == "In" && names_a_host(key, value, node)).then_some(value)
            })
        });
        hosts.reduce(|one, other| one.filter(|_| one == other)).flatten().is_some()
    }
}

impl Affinity {
    pub fn is_pinned_to(&self, node: &str, node_selector: &BTreeMap<String, String>) -> bool {
        node_selector.iter().any(|(key, value)| names_a_host(key, value, node))
            || self.node_affinity.required.as_ref().is_some_and(|selector| selector.allows_only(node))
    }

    pub fn repels_widely(&self, spread: &[Topology]) -> bool {
        self.pod_anti_affinity.required.iter().chain(spread).any(|rule| {
            rule.topology_key != HOST_NAME && rule.when_unsatisfiable.as_deref() != Some("ScheduleAnyway")
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::Pod;

    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

    fn pod(mut spec: Value) -> Pod {
        spec["nodeName"] = "node-1".into();
        crate::cluster::decode::pod(&json!({"metadata": {}, "spec": spec}).to_string()).unwrap()
    }

    #[test]
    fn a_pod_is_pinned_if_it_allows_one_host_only() {
        let term = |key, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
        let is_pinned = |terms: &[Value]| {
            pod(json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}})).is_pinned
        };
        let by_field =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]});

        assert!(pod(json!({"nodeSelector": {HOST_NAME: "ip-10-0-0-1"}})).is_pinned);
        assert!(is_pinned(&[term(HOST_NAME, &["ip-10-0-0-1"])]) && is_pinned(&[by_field]));
        assert!(is_pinned(&[term("topology.topolvm.io/node", &["node-1"])]));
        assert!(!pod(json!({"nodeSelector": {"pool": "spot"}})).is_pinned);
        assert!(!is_pinned(&[term(HOST_NAME, &["node-1", "node-2"])]));
        assert!(!is_pinned(&[term(HOST_NAME, &["node-1"]), term(HOST_NAME, &["node-2"])]));
        assert!(!is_pinned(&[term(HOST_NAME, &["node-1"]), term("zone", &["a"])]) && !is_pinned(&[]));
    }

    #[test]
    fn a_pod_repels_widely_by_a_required_rule_that_is_not_for_a_host() {
        let apart =
            |when: &str, key| pod(json!({"affinity": {"podAntiAffinity": {when: [{"topologyKey": key}]}}}));
        let spread = |when, key| {
            pod(json!({"topologySpreadConstraints": [{"topologyKey": key, "whenUnsatisfiable": when}]}))
        };
        let pods = [
            apart(REQUIRED, "zone"),
            spread("DoNotSchedule", "zone"),
            apart(REQUIRED, HOST_NAME),
            apart("preferredDuringSchedulingIgnoredDuringExecution", "zone"),
            spread("DoNotSchedule", HOST_NAME),
            spread("ScheduleAnyway", "zone"),
        ];
        assert_eq!(pods.map(|pod| pod.repels_widely), [true, true, false, false, false, false]);
    }
}
