use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::edit::Editor;
use super::*;
use crate::agent::Intent;
use crate::clock::Moment;
use crate::model::{Action, AgentState, Lease, Node, NodeMark, Outcome, Record, Taint};

const VERSION_1: &str = include_str!("../../tests/fixtures/state-v1.json");

/// A node with marks of other people's.
pub fn found() -> Node {
    let metadata = json!({"labels": {"zone": "a"}, "annotations": {"example.com/going": "false"}});
    serde_json::from_value(
        json!({"metadata": metadata, "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}),
    )
    .unwrap()
}

pub fn written(node: &Node, desired: &DesiredState) -> Node {
    let taint =
        Taint { key: "last-call/terminating".into(), value: String::new(), effect: "NoSchedule".into() };
    let marking = Marking {
        taint: Some(taint),
        annotation: Some("example.com/going".into()),
        exclude_from_load_balancers: true,
    };
    Editor { marking: &marking, desired, exclude_from_load_balancers: Some(true) }.edit(node, |_| true).node
}

fn claimed(claims: &[(&str, Action)]) -> DesiredState {
    let claims = claims.iter().map(|(id, action)| ((*id).into(), *action)).collect();
    DesiredState::Agent(
        Intent { state: AgentState::default(), claims, held: Vec::new(), sources: Vec::new() }.into(),
    )
}

fn by_hand(is_voluntary: bool) -> DesiredState {
    DesiredState::ByHand(ByHand { is_voluntary, is_partial: false, outcome: None, lease: None })
}

fn marks(node: &Node) -> Vec<String> {
    Record::of(node).unwrap().marks.iter().map(|entry| entry.mark.to_string()).collect()
}

#[test]
fn version_1_opens_whole() {
    let text = Record::parse(VERSION_1).unwrap().to_text().unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&text).unwrap(),
        serde_json::from_str::<Value>(VERSION_1).unwrap()
    );
}

#[test]
fn a_mark_stays_while_another_notice_needs_it() {
    let both = written(&found(), &claimed(&[("hint", Action::Cordon), ("spot", Action::Drain)]));
    assert_eq!(marks(&both).len(), 5);
    assert_eq!(
        marks(&written(&both, &claimed(&[("hint", Action::Cordon)]))),
        ["cordon", "annotation example.com/going"]
    );
}

#[test]
fn a_mark_that_someone_has_taken_over_is_left() {
    let mut node = written(&found(), &by_hand(false));
    node.metadata.labels.values_mut().for_each(|value| *value = "theirs".into());
    let labels = node.metadata.labels.clone();

    assert_eq!(written(&node, &DesiredState::Restore { force: true }).metadata.labels, labels);
}

#[test]
fn an_uncordon_ends_a_drain_by_hand_with_all_of_its_marks() {
    let mut node = written(&found(), &by_hand(false));
    assert_eq!(written(&node, &claimed(&[])), node);

    node.spec.unschedulable = false;

    assert_eq!(written(&node, &claimed(&[])), found());
}

#[test]
fn an_unreadable_record_that_is_huge_makes_way_for_the_marks() {
    let mut node = found();
    node.metadata.annotations.insert(ANNOTATION.into(), "\"".repeat(200 << 10));

    assert!(record::text(&written(&node, &by_hand(true))).unwrap().len() < 100);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_record_is_read_or_refused_and_never_prevents_a_cordon(text in crate::testing::mangled(&[VERSION_1, r#"{"version": 1}"#])) {
        let mut node = found();
        node.metadata.annotations.insert(ANNOTATION.into(), text);

        let marked = written(&node, &by_hand(true));

        prop_assert!(NodeMark::Cordon.is_on(&marked) && Record::of(&marked).is_ok());
        if let Err(error) = Record::of(&node) {
            prop_assert!(error.to_string().contains(ANNOTATION));
            prop_assert_eq!(written(&marked, &DesiredState::Restore { force: true }), node);
        }
    }
}

#[test]
fn each_drain_by_hand_keeps_its_own_lease_and_drops_those_that_have_run_out() {
    let write = |node: &Node, holder, seconds, outcome| {
        let lease = Some(Lease { holder, renewed_at: (Moment::TEST + Duration::from_secs(seconds)).wall() });
        written(node, &DesiredState::ByHand(ByHand { is_voluntary: true, is_partial: false, outcome, lease }))
    };
    let holders =
        |node: &Node| Record::of(node).unwrap().leases.iter().map(|lease| lease.holder).collect::<Vec<_>>();
    let both = write(&write(&found(), 1, 0, None), 2, 10, None);

    assert_eq!(holders(&both), [1, 2]);
    assert_eq!(holders(&write(&both, 2, 20, Some(Outcome::Drained))), [1]);
    assert_eq!(holders(&write(&both, 2, 46, None)), [2]);
    assert_eq!(holders(&written(&both, &claimed(&[("spot", Action::Drain)]))), [1, 2]);
    assert_eq!(written(&both, &DesiredState::Restore { force: true }), found());
}
