//! How the window is shared out: the reserve, each tier's cut-off, and each pod's grace.

use std::time::Duration;

use strum::VariantArray;

use crate::clock::Moment;
use crate::model::{DrainSpec, Grace, PerTier, Schedule, Tier};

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
/// The time allowed for marking and deleting a pod, once the gentler ways have been given up.
const LAST_RESORT: Duration = Duration::from_secs(1);
/// The time allowed for a whole tier's deletes before logind's delay is up.
const SENDING: Duration = Duration::from_secs(2);

impl Schedule {
    pub fn new(spec: &DrainSpec, longest: PerTier<Duration>, chosen_reserve: Option<Duration>) -> Self {
        let start = spec.shown_at.unwrap_or(spec.start);
        let cut_offs = spec.deadline.map(|deadline| {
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
        Self { start, longest, cut_offs, hurry: spec.held_until.map(|held_until| held_until - SENDING) }
    }

    pub fn cut_off(&self, tier: Tier) -> Option<Moment> {
        self.cut_offs.map(|cut_offs| cut_offs.of(tier))
    }

    /// The grace for a removal that is sent at `now`.
    pub fn grace(&self, tier: Tier, asked: Duration, now: Moment) -> Grace {
        let Some(cut_offs) = self.cut_offs else { return Grace::within(asked) };
        let end = if now > cut_offs.of(tier) { cut_offs.node } else { cut_offs.of(tier) };
        Grace::within(asked.min(end.since(now)))
    }

    /// When a pod's time for an EvictionRequest or an eviction runs out. `None` is never.
    pub fn gentle_until(&self, tier: Tier, asked: Duration) -> Option<Moment> {
        let fits_until =
            self.cut_off(tier).map(|cut_off| cut_off - Grace::within(asked).duration() - LAST_RESORT);
        fits_until.into_iter().chain(self.hurry.filter(|_| tier == Tier::Regular)).min()
    }

    /// When the tier begins if every pod ahead of it uses all of its grace.
    pub fn latest_start(&self, tier: Tier, first_delete: Moment) -> Moment {
        let ahead = [Tier::Regular, Tier::System].into_iter().filter(|ahead| *ahead < tier);
        ahead.fold(first_delete, |start, ahead| {
            let end = start + self.longest.of(ahead);
            self.cut_off(ahead).map_or(end, |cut_off| end.min(cut_off).max(start))
        })
    }

    /// The end of a pause of `delay` that begins at `now`, cut to what no pod's grace needs.
    pub fn first_delete(&self, delay: Duration, now: Moment) -> Moment {
        let mut needed = Duration::ZERO;
        let mut end = now + delay;
        for &tier in Tier::VARIANTS {
            needed = needed.saturating_add(self.longest.of(tier));
            end = self.gentle_until(tier, needed).map_or(end, |latest| end.min(latest));
        }
        end.max(now).max(self.start)
    }
}
