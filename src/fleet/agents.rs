//! Which nodes have an agent, by what it has written on its Node and by whether its pod is still there.
//!
//! An uninstall takes an agent's rights away before it stops the agent, which then cannot say that it has stopped.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::cluster::Fleet;
use crate::model::{Node, ObjectName, Pod, Profile, Protection, keys};
use crate::progress::Reporter;

pub struct Agents {
    /// By the API server's clock.
    now: Timestamp,
    /// The nodes whose agent's pod is gone, or does not run.
    bereft: BTreeSet<String>,
}

impl Agents {
    /// Where it may not list pods it warns, and goes by the Nodes alone.
    pub async fn find(fleet: &Fleet, nodes: &[Node], reporter: &Reporter) -> Self {
        let mut agents = Self { now: fleet.client().now(), bereft: BTreeSet::new() };
        let mut by_namespace = BTreeMap::<_, BTreeMap<_, _>>::new();
        for node in nodes {
            if let Some(ObjectName { namespace, name }) = agents.profile(node).and_then(|profile| profile.pod)
            {
                let last = Reported { pod: name, at: Protection::heartbeat(node) };
                by_namespace.entry(namespace).or_default().insert(node.metadata.name.clone(), last);
            }
        }
        for (namespace, mut missing) in by_namespace {
            // A manifest of the operator's own may lack the label.
            for only_agents in [true, false] {
                match fleet.pods_in(&namespace, only_agents).await {
                    Ok(pods) => pods.iter().for_each(|pod| tick_off(&mut missing, pod)),
                    Err(error) => {
                        reporter.warn(format!(
                            "an agent that was uninstalled counts as armed for 15 minutes, as its pod cannot be looked for: {error}"
                        ));
                        missing.clear();
                    }
                }
                if missing.is_empty() {
                    break;
                }
            }
            agents.bereft.extend(missing.into_keys());
        }
        agents
    }

    pub fn protection(&self, node: &Node) -> Protection {
        if self.bereft.contains(&node.metadata.name) {
            return Protection::NoAgent("its agent's pod has been deleted, or is no longer Ready");
        }
        Protection::of(node, self.now)
    }

    /// `None` if no agent is running, or if it does not say.
    pub fn profile(&self, node: &Node) -> Option<Profile> {
        Profile::of(node).filter(|_| !matches!(self.protection(node), Protection::NoAgent(_)))
    }
}

/// What an agent has last written on its Node.
struct Reported {
    pod: String,
    at: Option<Timestamp>,
}

/// `missing` is by node.
fn tick_off(missing: &mut BTreeMap<String, Reported>, pod: &Pod) {
    let Some(reported) = missing.get(&pod.node).filter(|_| pod.is_active()) else { return };
    // A successor in a rollout may not have reported yet.
    let is_successor = pod.label(keys::APP_NAME) == Some(keys::AGENT) && pod.ready;
    // One that has lost its rights can only turn unready. One that is starting, or whose port is taken, has reported since.
    let is_well = pod.ready || (!pod.is_failing && pod.ready_since <= reported.at);
    if is_successor || (reported.pod == pod.id.name && is_well) {
        missing.remove(&pod.node);
    }
}
