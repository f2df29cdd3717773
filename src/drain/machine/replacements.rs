//! The pods that each ReplicaSet has elsewhere, by which a detached pod knows that its replacement is Ready.

use std::collections::BTreeMap;

use crate::clock::Moment;
use crate::cluster::{ApiError, Change, FORBIDDEN_TIMEOUT};
use crate::model::{Pod, ReplicaSet, Uid};

#[derive(Default)]
pub struct Replacements(BTreeMap<ReplicaSet, Replicas>);

#[derive(Default)]
struct Replicas {
    /// `None` until they have been listed.
    pods: Option<BTreeMap<Uid, Pod>>,
    /// The first of the refusals to list them, and when it becomes final.
    refusal: Option<(ApiError, Moment)>,
    /// How many of the ReplicaSet's pods on this node are detached, and waiting.
    detached: usize,
    /// A pod has its replacement when more than this many are Ready. It begins as the number that were Ready
    /// before the first was detached, and grows by one for each pod that goes.
    baseline: Option<usize>,
}

/// What a pod that waits for a replacement can expect.
pub enum ReplacementState {
    NotKnownYet,
    Hidden(ApiError),
    NoneReady,
    /// One more is Ready, and now counts as this pod's.
    Ready,
}

impl Replacements {
    /// Follows the ReplicaSets that these pods wait for, and no others.
    pub fn follow<'a>(&mut self, awaited: impl Iterator<Item = (&'a Pod, &'a ReplicaSet)>) {
        let mut detached = BTreeMap::<_, usize>::new();
        for (pod, set) in awaited {
            *detached.entry(set).or_default() += usize::from(pod.is_detached());
        }
        self.0.retain(|set, _| detached.contains_key(set));
        for (set, count) in detached {
            self.0.entry(set.clone()).or_default().detached = count;
        }
    }

    pub fn followed(&self) -> impl Iterator<Item = &ReplicaSet> {
        self.0.keys()
    }

    pub fn apply(&mut self, set: &ReplicaSet, change: Change<Pod>, now: Moment) {
        let Some(replicas) = self.0.get_mut(set) else { return };
        match (change, &mut replicas.pods) {
            (Change::Failed(error), _) if error.is_transient() => replicas.refusal = None,
            (Change::Failed(error), _) => {
                let final_at = if error.is_forbidden() { now + FORBIDDEN_TIMEOUT } else { now };
                replicas.refusal.get_or_insert((error, final_at));
            }
            (change @ Change::Listed(_), pods) => change.apply_to(pods.get_or_insert_default()),
            (change, Some(pods)) => change.apply_to(pods),
            (_, None) => {}
        }
    }

    pub fn state(&mut self, set: &ReplicaSet, is_detached: bool, now: Moment) -> ReplacementState {
        let (pods, detached, baseline) = match self.0.get_mut(set) {
            Some(Replicas { pods: Some(pods), detached, baseline, .. }) => (pods, *detached, baseline),
            Some(Replicas { refusal: Some((error, final_at)), .. }) if *final_at <= now => {
                return ReplacementState::Hidden(error.clone());
            }
            _ => return ReplacementState::NotKnownYet,
        };
        let active = || pods.values().filter(|pod| pod.is_active());
        let ready = active().filter(|pod| pod.ready).count();
        // After a restart, the replacements of pods that were detached before it are among the active ones.
        let baseline = baseline.get_or_insert_with(|| ready.min(active().count().saturating_sub(detached)));
        if is_detached && ready > *baseline {
            *baseline += 1;
            ReplacementState::Ready
        } else {
            ReplacementState::NoneReady
        }
    }
}
