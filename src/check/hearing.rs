//! With these settings, would a notice arrive, and in time to drain?

use std::time::Duration;

use strum::VariantArray;

use super::Settings;
use crate::agent::Policy;
use crate::format::span;
use crate::model::{Action, DryRun, Finding, Kind, Response, Verdict};
use crate::notice::{CloudSettings, Provider};
use crate::plan::OVERDUE_WINDOW;

pub const NO_SOURCE: &str = "no cloud was detected and logind is not heard, so no notice would arrive";
/// Waiting for the next poll may take up to a tenth of the window before that is worth a warning.
const SHARE_FOR_POLLING: u32 = 10;

/// The settings that decide it. The running agent and `check` judge by the same ones.
pub struct Hearing {
    policy: Policy,
    cloud: CloudSettings,
    pub reads_node: bool,
    dry_run: Option<DryRun>,
}

impl Hearing {
    pub fn new(Settings { policy, cloud, notice_on, .. }: &Settings, dry_run: Option<DryRun>) -> Self {
        Self { policy: policy.clone(), cloud: cloud.clone(), reads_node: !notice_on.is_empty(), dry_run }
    }

    /// How long a drain for a preemption has in this cloud.
    pub fn window(&self, provider: &Provider) -> Duration {
        let warning = self.warning_time(provider);
        self.policy.response(Kind::Preemption).lead.map_or(warning, |lead| lead.min(warning))
    }

    fn warning_time(&self, provider: &Provider) -> Duration {
        provider.preemption_window.or(self.policy.window(Kind::Preemption)).unwrap_or_default()
    }

    /// Whether it was left to find a cloud, and would hear only signals if it found none.
    pub fn needs_a_cloud(&self, has_logind: bool) -> bool {
        let drains_at_shutdown = has_logind && self.policy.response(Kind::Shutdown).action == Action::Drain;
        self.cloud.detects_provider() && !self.reads_node && !drains_at_shutdown
    }

    /// Why a preemption would drain nothing, if so.
    pub fn passivity(&self, provider: Option<&Provider>) -> Option<String> {
        let mistake = || self.polling(provider?).filter(|finding| finding.verdict == Verdict::Failure);
        let mistake = || self.lead(Kind::Preemption).or_else(mistake).map(|finding| finding.answer);
        self.policy.passivity(self.dry_run).or_else(mistake)
    }

    pub fn findings(&self, provider: Option<&Provider>) -> Vec<Finding> {
        let passive = self.policy.passivity(self.dry_run).map(|why| {
            Finding::bad(Verdict::Warning, "preemptions", why, "remove that setting unless it is intended")
        });
        let is_drained = provider.is_some() && self.passivity(provider).is_none();
        let drained = is_drained.then(|| Finding::ok("preemptions", "are drained"));
        let leads = Kind::VARIANTS.iter().map(|kind| self.lead(*kind));
        let polling = provider.and_then(|provider| self.polling(provider));
        [passive, drained, polling].into_iter().chain(leads).flatten().collect()
    }

    fn lead(&self, kind: Kind) -> Option<Finding> {
        let Response { action, lead } = self.policy.response(kind);
        let lead = span(lead.filter(|lead| action == Action::Drain && *lead < OVERDUE_WINDOW)?);
        Some(Finding::bad(
            if kind == Kind::Preemption { Verdict::Failure } else { Verdict::Warning },
            format!("lead for {kind}"),
            format!("with --on {kind}=drain:{lead}, the drain begins only {lead} before the machine goes"),
            format!("--on {kind}=drain begins it at once"),
        ))
    }

    fn polling(&self, provider: &Provider) -> Option<Finding> {
        let time = self.warning_time(provider);
        let interval = self.cloud.poll_interval.filter(|interval| *interval > time / SHARE_FOR_POLLING)?;
        let (verdict, loss) = if interval + OVERDUE_WINDOW > time {
            (Verdict::Failure, "can be missed")
        } else {
            (Verdict::Warning, "is seen up to that much later")
        };
        Some(Finding::bad(
            verdict,
            "poll interval",
            format!(
                "with --poll-interval {}, a preemption with {} of warning {loss}",
                span(interval),
                span(time)
            ),
            "leave it out, or give it a unit, as a bare number is seconds",
        ))
    }
}
