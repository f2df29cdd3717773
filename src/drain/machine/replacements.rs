//! The pods that each ReplicaSet has elsewhere, by which a released pod knows that its replacement is Ready.

use std::collections::BTreeMap;

use super::messages::{Command, Context};
use crate::cluster::{ApiError, Change};
use crate::model::{Pod, ReplicaSet};

#[derive(Default)]
pub struct Replacements(BTreeMap<ReplicaSet, Replicas>);

#[derive(Default)]
struct Replicas {
    /// By UID. `None` until they have been listed.
    pods: Option<BTreeMap<crate::model::Uid, Pod>>,
    refusal: Option<ApiError>,
    /// How many of the ReplicaSet's pods on this node are released, and waiting.
    released: usize,
    /// How many Ready pods are nobody's replacement, or have been taken as one. Counted before the first release.
    spoken_for: Option<usize>,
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
    /// Follows the ReplicaSets that pods wait for, each given with whether that pod is released, and no others.
    pub fn follow<'a>(&mut self, awaited: impl Iterator<Item = (&'a ReplicaSet, bool)>, cx: &mut Context) {
        let mut released = BTreeMap::<_, usize>::new();
        for (set, is_released) in awaited {
            *released.entry(set).or_default() += usize::from(is_released);
        }
        if !self.0.keys().eq(released.keys().copied()) {
            self.0.retain(|set, _| released.contains_key(set));
            cx.push(Command::WatchReplicas(released.keys().copied().cloned().collect()));
        }
        for (set, count) in released {
            self.0.entry(set.clone()).or_default().released = count;
        }
    }

    pub fn take(&mut self, set: &ReplicaSet, change: Change<Pod>) {
        let Some(replicas) = self.0.get_mut(set) else { return };
        match (change, &mut replicas.pods) {
            (Change::Failed(error), _) => {
                replicas.refusal = Some(error).filter(|error| !error.is_transient());
            }
            (change @ Change::Listed(_), pods) => change.apply_to(pods.get_or_insert_default()),
            (change, Some(pods)) => change.apply_to(pods),
            (_, None) => {}
        }
    }

    pub fn state(&mut self, set: &ReplicaSet, is_released: bool) -> ReplacementState {
        let Some(Replicas { pods, refusal, released, spoken_for }) = self.0.get_mut(set) else {
            return ReplacementState::NotKnownYet;
        };
        let Some(pods) = pods else {
            return refusal.clone().map_or(ReplacementState::NotKnownYet, ReplacementState::Hidden);
        };
        let active = || pods.values().filter(|pod| pod.is_active());
        let ready = active().filter(|pod| pod.ready).count();
        // After a restart, the replacements of pods that were released before it are among the active ones.
        let spoken_for =
            spoken_for.get_or_insert_with(|| ready.min(active().count().saturating_sub(*released)));
        if is_released && ready > *spoken_for {
            *spoken_for += 1;
            ReplacementState::Ready
        } else {
            ReplacementState::NoneReady
        }
    }
}
