//! Works out the one write that brings a Node's marks and its record to what is wanted.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::conditions::Stage;
use super::mark::Marking;
use super::record::{self, ANNOTATION};
use crate::agent::Intent;
use crate::model::{Action, AgentState, Entry, Mark, Node, Outcome, Record};

/// What one process wants of the node. It leaves the claims of the others alone.
#[derive(Clone, Debug)]
pub enum DesiredState {
    Agent(Intent),
    /// A drain by hand with a deadline, and its outcome once it has one.
    Drain(Option<Outcome>),
    /// A voluntary drain.
    Cordon,
    /// Undo every claim.
    Restore,
}

impl DesiredState {
    /// What the conditions should show, if anything.
    pub(super) fn stage(&self) -> Option<Stage> {
        let outcome = match self {
            Self::Agent(intent) => intent.state.drain.as_ref()?.outcome,
            Self::Drain(outcome) => *outcome,
            Self::Cordon | Self::Restore => return None,
        };
        Some(outcome.map_or(Stage::InProgress, Stage::Ended))
    }
}

pub struct Editor<'a> {
    pub marking: &'a Marking,
    pub desired: &'a DesiredState,
    /// Whether load balancers may drop the node. `None` leaves that as it is.
    pub exclude_from_load_balancers: Option<bool>,
}

/// A node as it should be.
pub struct Edit {
    pub node: Node,
    pub record: Record,
    /// The marks that go on or come off.
    pub changed: Vec<Mark>,
}

impl Editor<'_> {
    /// Marks for which `may_change` is false stay as they are, on the node and in the record.
    pub fn edit(&self, before: &Node, may_change: impl Fn(&Mark) -> bool) -> Edit {
        let mut record = Record::to_edit(before);
        let claims = self.claims(&record);
        self.drop_claims(&mut record, Mark::Cordon.is_on(before));

        let (mut node, mut changed) = (before.clone(), Vec::new());
        for mut claim in claims {
            let adding = !claim.mark.is_on(before) && may_change(&claim.mark);
            if adding && claim.mark != Mark::Conditions {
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

        let annotations = &mut node.metadata.annotations;
        annotations.remove(ANNOTATION);
        annotations.extend(record.to_text().map(|text| (ANNOTATION.into(), text)));
        Edit { node, record, changed }
    }

    /// Clears this process's part of the record, for `claims` to fill in again.
    fn drop_claims(&self, record: &mut Record, cordoned: bool) {
        for entry in &mut record.marks {
            // Whoever uncordons the node ends a drain by hand.
            entry.by_hand &= cordoned;
            match self.desired {
                DesiredState::Agent(_) => entry.for_notices.clear(),
                DesiredState::Drain(_) => entry.by_hand &= entry.mark != Mark::LoadBalancerLabel,
                DesiredState::Cordon => {}
                DesiredState::Restore => (entry.for_notices, entry.by_hand) = (Vec::new(), false),
            }
        }
        match self.desired {
            DesiredState::Agent(intent) => record.state = intent.state.clone(),
            DesiredState::Restore => {
                record.state = AgentState { notices: Vec::new(), drain: None, ..record.state.clone() }
            }
            DesiredState::Drain(_) | DesiredState::Cordon => {}
        }
    }

    /// The marks that this process wants, the most important first.
    fn claims(&self, record: &Record) -> Vec<Entry> {
        let Marking { taint, annotation, exclude_from_load_balancers: may_exclude } = self.marking;
        let labelled = record.marks.iter().any(|entry| entry.mark == Mark::LoadBalancerLabel);
        let exclude_from_load_balancers =
            *may_exclude && self.exclude_from_load_balancers.unwrap_or(labelled);
        let marks = [
            (Some(Mark::Cordon), Action::Cordon),
            (exclude_from_load_balancers.then_some(Mark::LoadBalancerLabel), Action::Drain),
            (annotation.clone().map(|key| Mark::Annotation { key }), Action::Cordon),
            (taint.clone().map(Mark::Taint), Action::Drain),
            (Some(Mark::Conditions), Action::Drain),
        ];
        let claim = |(mark, least): (Option<Mark>, Action)| {
            let mut entry = Entry { mark: mark?, for_notices: Vec::new(), by_hand: false, previous: None };
            match self.desired {
                DesiredState::Agent(intent) => {
                    let claimants = intent.claims.iter().filter(|(_, action)| *action >= least);
                    entry.for_notices.extend(claimants.map(|(id, _)| id.clone()));
                }
                DesiredState::Drain(_) => entry.by_hand = true,
                DesiredState::Cordon => entry.by_hand = entry.mark == Mark::Cordon,
                DesiredState::Restore => {}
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
    pub fn added(&self, before: &Node) -> Vec<Mark> {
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
