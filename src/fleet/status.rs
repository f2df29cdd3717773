//! What a Node says about its agent, its notices and its drain.

use super::Agents;
use crate::clock::Moment;
use crate::model::{DrainSummary, Node, NodeSummary, NoticeSummary, Outcome, Record};
use crate::node;

pub fn summarize(node: &Node, agents: &Agents) -> NodeSummary {
    let reason = agents.protection(node).problem().map(String::from);
    let sources = agents.profile(node).map(|profile| profile.sources);
    let record = Record::of(node).ok();
    let drain = record.as_ref().map_or(Some(DrainSummary::Unknown), |record| drain_state(node, record));
    let state = record.unwrap_or_default().state;
    let called_off =
        state.served.iter().filter_map(|served| served.called_off.as_ref()).chain(&state.restored);
    let called_off =
        called_off.filter(|notice| !notice.is_simulated() && notice.deadline > Some(Moment::now()));
    let standing = state.notices.iter().map(|notice| NoticeSummary::new(notice, false));
    let mut notices: Vec<_> =
        standing.chain(called_off.map(|notice| NoticeSummary::new(notice, true))).collect();
    notices.sort_by_key(|notice| (notice.deadline.is_none(), notice.deadline));
    let outages = state.drain.map(|drain| drain.state.outages).unwrap_or_default();
    NodeSummary {
        node: node.metadata.name.clone(),
        armed: reason.is_none(),
        reason,
        sources,
        notices,
        drain,
        outages,
    }
}

fn drain_state(node: &Node, record: &Record) -> Option<DrainSummary> {
    let Some(drain) = &record.state.drain else {
        return node::drain_state(node).or((!record.marks.is_empty()).then_some(DrainSummary::Cordoned));
    };
    Some(match drain.state.outcome {
        None => DrainSummary::Draining,
        Some(Outcome::Drained) => DrainSummary::Drained,
        Some(Outcome::Incomplete) => DrainSummary::Incomplete,
    })
}
