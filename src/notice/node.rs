//! Notices that other software writes on the Node, as a label, a taint or a condition.

use std::fmt;

use crate::model::{Due, Kind, Listing, NODE_SOURCE, Node, NodeMark, Notice, Observation, Record};

/// One `--notice-on`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRule {
    pub kind: Kind,
    pub place: Place,
    pub key: String,
    /// `None` is any value of a label or a taint, and `True` for a condition.
    pub value: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Place {
    Label,
    Taint,
    Condition,
}

impl NodeRule {
    /// What last-call itself has written never counts, as that notice could never end.
    fn matches(&self, node: &Node, record: &Record) -> bool {
        let is_wanted = |found: &str| self.value.as_ref().is_none_or(|value| value == found);
        match self.place {
            Place::Label => {
                let is_ours =
                    self.key == NodeMark::LOAD_BALANCER_LABEL && record.claims(&NodeMark::LoadBalancerLabel);
                !is_ours && node.metadata.labels.get(&self.key).is_some_and(|found| is_wanted(found))
            }
            Place::Taint => node.spec.taints.iter().map(|found| &found.taint).any(|taint| {
                let follows_our_cordon =
                    taint.key == NodeMark::CORDON_TAINT && record.claims(&NodeMark::Cordon);
                let is_ours = follows_our_cordon || record.claims(&NodeMark::Taint(taint.clone()));
                !is_ours && taint.key == self.key && is_wanted(&taint.value)
            }),
            Place::Condition => node.status.conditions.get(&self.key).is_some_and(|found| {
                !found.is_ours() && found.status.eq_ignore_ascii_case(self.value.as_deref().unwrap_or("True"))
            }),
        }
    }
}

impl fmt::Display for NodeRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.place, self.key)?;
        self.value.iter().try_for_each(|value| write!(f, "={value}"))
    }
}

/// A notice for each rule that the Node matches.
pub fn read(rules: &[NodeRule], node: &Node, record: &Record) -> Observation {
    let notice = |rule: &NodeRule| {
        Notice::new(
            format!("{}/{rule}", rule.kind),
            rule.kind,
            Due::Unnamed,
            &format!("the Node has the {rule}"),
        )
    };
    Observation::now(
        NODE_SOURCE,
        Ok(Listing::of(rules.iter().filter(|rule| rule.matches(node, record)).map(notice))),
    )
}
