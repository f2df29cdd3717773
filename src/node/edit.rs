//! Works out the one write that brings a Node's marks and its record to what is wanted.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::mark::Marking;
use super::record::{self, ANNOTATION};
use super::{DesiredState, conditions};
use crate::model::{Action, AgentState, Entry, Node, NodeMark, Record, Simulation};

pub struct Editor<'a> {
    pub marking: &'a Marking,
    pub desired: &'a DesiredState,
    /// Whether load balancers may drop the node. Once the label is on, it stays for that drain.
    pub exclude_from_load_balancers: Option<bool>,
}

/// A node as it should be.
pub struct Edit {
    pub node: Node,
    pub record: Record,
    /// The marks that go on or come off.
    pub changed: Vec<NodeMark>,
}

impl Editor<'_> {
    /// Marks for which `may_change` is false stay as they are, on the node and in the record.
    pub fn edit(&self, before: &Node, may_change: impl Fn(&NodeMark) -> bool) -> Edit {
        let mut record = Record::to_edit(before);
        let claims = self.claims(before, &record);
        self.drop_claims(&mut record, NodeMark::Cordon.is_on(before));

        let (mut node, mut changed) = (before.clone(), Vec::new());
        for mut claim in claims {
            let adding = !claim.mark.is_on(before) && may_change(&claim.mark);
            if adding && claim.mark != NodeMark::Conditions {
                claim.previous = claim.mark.add_to(&mut node);
                changed.push(claim.mark.clone());
            }
            match record.marks.iter_mut().find(|entry| entry.mark == claim.mark) {
                Some(entry) => {
                    entry.for_notices.extend(claim.for_notices);
                    entry.by_hand |= claim.by_hand;
                }
                // A mark that is there without an entry is someone else's.
                None => record.marks.extend(adding.then_some(claim)),
            }
        }
        record.marks.retain(|entry| {
            let keep = entry.by_hand || !entry.for_notices.is_empty() || !may_change(&entry.mark);
            if !keep && entry.mark.is_on(before) {
                entry.mark.remove_from(&mut node, entry.previous.as_deref());
                changed.push(entry.mark.clone());
            }
            keep
        });

        if let DesiredState::ByHand(drain) = self.desired {
            let has_mark = record.marks.iter().any(|entry| entry.by_hand);
            record.is_draining_by_hand =
                drain.outcome.is_none() && !has_mark && NodeMark::Cordon.is_on(&node);
            if let Some(own) = drain.lease {
                record
                    .leases
                    .retain(|lease| lease.holder != own.holder && !lease.has_expired(own.renewed_at));
                record.leases.extend(drain.outcome.is_none().then_some(own));
            }
        }

        let annotations = &mut node.metadata.annotations;
        annotations.remove(ANNOTATION);
        if matches!(self.desired, DesiredState::Restore { .. }) {
            annotations.remove(Simulation::ANNOTATION);
        }
        annotations.extend(record.to_text().map(|text| (ANNOTATION.into(), text)));
        Edit { node, record, changed }
    }

    /// The marks that this process wants on `node`.
    pub fn wanted(&self, node: &Node) -> Vec<NodeMark> {
        self.claims(node, &Record::to_edit(node)).into_iter().map(|claim| claim.mark).collect()
    }

    /// Whether an agent that sees `node` must write, although its own wishes are as before.
    ///
    /// Other differences, as those between two agents' records, wait for its next write. They would be fought over.
    pub fn must_repair(&self, node: &Node, may_change: impl Fn(&NodeMark) -> bool) -> bool {
        let DesiredState::Agent(intent) = self.desired else { return false };
        let record = Record::to_edit(node);
        let is_recorded = |id: &String| record.state.notices.iter().any(|notice| notice.id == *id);
        let lacks = |mark: &NodeMark| *mark != NodeMark::Conditions && !mark.is_on(node) && may_change(mark);
        self.wanted(node).iter().any(lacks)
            || !intent.claims.iter().all(|(id, _)| is_recorded(id))
            || !record.state.of_sources(&intent.sources).restored.is_empty()
            || (record.is_claimed_by_hand() && !NodeMark::Cordon.is_on(node))
            || self.desired.stage(node, &record).is_some_and(|stage| conditions::contradict(node, stage))
            || Record::of(node).is_ok_and(|record| conditions::contradict_maintenance(node, &record))
    }

    /// Clears this process's part of the record, for `claims` to fill in again.
    fn drop_claims(&self, record: &mut Record, cordoned: bool) {
        // Whoever uncordons the node ends a drain by hand.
        let by_hand_stands =
            cordoned && !matches!(self.desired, DesiredState::CalledOff | DesiredState::Restore { .. });
        record.is_draining_by_hand &= by_hand_stands;
        record.leases.retain(|_| by_hand_stands);
        for entry in &mut record.marks {
            entry.by_hand &= by_hand_stands;
        }
        match self.desired {
            DesiredState::Agent(intent) => {
                let others = record.state.of_others(intent);
                for entry in &mut record.marks {
                    entry.for_notices.retain(|id| others.notices.iter().any(|other| other.id == *id));
                }
                record.state = intent.state.clone();
                if !others.notices.is_empty() {
                    // Their agent has yet to learn of a reboot.
                    record.state.boot_id.clone_from(&others.boot_id);
                }
                record.state.merge(others);
            }
            DesiredState::Restore { .. } => {
                let called_off = record.notices_acted_on();
                record.marks.iter_mut().for_each(|entry| entry.for_notices.clear());
                let AgentState { notices, drain, restored, .. } = &mut record.state;
                notices.retain(|notice| !called_off.contains(notice));
                restored.extend(called_off);
                *drain = None;
            }
            DesiredState::ByHand(_) | DesiredState::CalledOff => {}
        }
    }

    /// The marks that this process wants, the most important first.
    fn claims(&self, node: &Node, record: &Record) -> Vec<Entry> {
        let Marking { taint, annotation, exclude_from_load_balancers: may_exclude } = self.marking;
        let labelled = record.claims(&NodeMark::LoadBalancerLabel);
        let exclude_from_load_balancers =
            *may_exclude && (labelled || self.exclude_from_load_balancers == Some(true));
        let marks = [
            (Some(NodeMark::Cordon), Action::Cordon),
            (exclude_from_load_balancers.then_some(NodeMark::LoadBalancerLabel), Action::Drain),
            (annotation.clone().map(|key| NodeMark::Annotation { key }), Action::Cordon),
            (taint.clone().map(NodeMark::Taint), Action::Drain),
            (Some(NodeMark::Conditions), Action::Drain),
        ];
        let claim = |(mark, least): (Option<NodeMark>, Action)| {
            let mut entry = Entry { mark: mark?, for_notices: Vec::new(), by_hand: false, previous: None };
            match self.desired {
                DesiredState::Agent(intent) => {
                    let claimants = intent.claims.iter().filter(|(_, action)| *action >= least);
                    entry.for_notices.extend(claimants.map(|(id, _)| id.clone()));
                }
                DesiredState::ByHand(drain) => {
                    entry.by_hand = match entry.mark {
                        NodeMark::Cordon => true,
                        NodeMark::Conditions => self.desired.stage(node, record).is_some(),
                        _ => !drain.is_voluntary,
                    };
                }
                DesiredState::CalledOff | DesiredState::Restore { .. } => {}
            }
            (entry.by_hand || !entry.for_notices.is_empty()).then_some(entry)
        };
        marks.into_iter().filter_map(claim).collect()
    }
}

impl Edit {
    pub fn is_kept_in(&self, node: &Node) -> bool {
        let marks_kept = self.changed.iter().all(|mark| mark.is_on(node) == mark.is_on(&self.node));
        marks_kept && record::text(node) == record::text(&self.node)
    }

    /// The marks that `before` does not have.
    pub fn added(&self, before: &Node) -> Vec<NodeMark> {
        self.changed.iter().filter(|mark| !mark.is_on(before)).cloned().collect()
    }

    /// The merge patch, or `None` if there is nothing to write. It conflicts if anyone has written
    /// the node since `before`, as it replaces the whole list of taints and the whole record.
    pub fn patch(&self, before: &Node) -> Option<Value> {
        let (old, new) = (&before.spec, &self.node.spec);
        let mut spec = Map::new();
        if old.unschedulable != new.unschedulable {
            spec.insert("unschedulable".into(), json!(new.unschedulable.then_some(true)));
        }
        if old.taints != new.taints {
            spec.insert("taints".into(), json!(new.taints));
        }
        let labels = difference(&before.metadata.labels, &self.node.metadata.labels);
        let annotations = difference(&before.metadata.annotations, &self.node.metadata.annotations);
        if spec.is_empty() && labels.is_empty() && annotations.is_empty() {
            return None;
        }
        let version = &before.metadata.resource_version;
        Some(
            json!({ "metadata": { "resourceVersion": version, "labels": labels, "annotations": annotations }, "spec": spec }),
        )
    }
}

fn difference(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Map<String, Value> {
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    changed.map(|key| (key.clone(), json!(new.get(key)))).collect()
}
