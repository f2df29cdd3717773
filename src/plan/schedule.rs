//! How the window is shared out: the reserve, and each tier's cut-off.

use std::time::Duration;

use crate::clock::Moment;
use crate::model::{DrainSpec, PerTier, Schedule, Tier};

/// The end of the window is kept for the kubelet, which overruns a grace by this much, and for the report.
const MARGIN: Duration = Duration::from_secs(2);
/// A pod's default grace.
const MAX_RESERVE: Duration = Duration::from_secs(30);
/// Unless a flag sets it, the reserve is at most a third of the window.
const RESERVE_DIVISOR: u32 = 3;
/// Whatever a flag says, regular pods keep half of the window.
const CHOSEN_RESERVE_DIVISOR: u32 = 2;
/// The `node` tier gets at most a third of the reserve.
const NODE_SHARE_DIVISOR: u32 = 3;
/// The time allowed for a whole tier's deletes before logind's delay is up.
const SENDING: Duration = Duration::from_secs(2);

impl Schedule {
    pub fn new(spec: &DrainSpec, longest: PerTier<Duration>, chosen_reserve: Option<Duration>) -> Self {
        let start = spec.shown_at.unwrap_or(spec.start);
        let cut_offs = spec.deadline.filter(|_| !spec.kubelet_is_stopping).map(|deadline| {
            let window = deadline.since(start);
            let most = match chosen_reserve {
                Some(chosen) => chosen.min(window / CHOSEN_RESERVE_DIVISOR),
                None => MAX_RESERVE.min(window / RESERVE_DIVISOR),
            };
            let reserve = most.min(longest.system.saturating_add(longest.node));
            let node_share = longest.node.min(reserve / NODE_SHARE_DIVISOR);
            let leaving = |kept: Duration| start + window.saturating_sub(MARGIN).saturating_sub(kept);
            PerTier { regular: leaving(reserve), system: leaving(node_share), node: leaving(Duration::ZERO) }
        });
        let send_by = spec.held_until.map(|held_until| held_until - SENDING);
        Self { start, longest, cut_offs, send_by, kubelet_grace: spec.kubelet_grace }
    }

    /// The most grace that the kubelet leaves a pod of this tier, if it is stopping them and that is known.
    pub fn kubelet_limit(&self, tier: Tier) -> Option<Duration> {
        self.kubelet_grace.map(|grace| grace.limit(tier))
    }

    pub fn cut_off(&self, tier: Tier) -> Option<Moment> {
        self.cut_offs.map(|cut_offs| cut_offs.of(tier))
    }
}
