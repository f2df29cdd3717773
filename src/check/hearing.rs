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
/// That of GCE's longest notice, with the shutdown that follows it.
const LONGEST_WINDOW: Duration = Duration::from_secs(150);

/// The settings that decide it. The running agent and `check` judge by the same ones.
pub struct Hearing {
    pub policy: Policy,
    cloud: CloudSettings,
    /// A mark on the Node can start a drain.
    pub reads_node: bool,
    dry_run: Option<DryRun>,
}

impl Hearing {
    pub fn new(Settings { policy, cloud, notice_on, .. }: &Settings, dry_run: Option<DryRun>) -> Self {
        let reads_node = notice_on.iter().any(|rule| policy.response(rule.kind).action == Action::Drain);
        Self { policy: policy.clone(), cloud: cloud.clone(), reads_node, dry_run }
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

    /// Why it is meant to drain nothing on a preemption, if so.
    pub fn passivity(&self) -> Option<String> {
        self.policy.passivity(self.dry_run)
    }

    /// Why it would be too late for one, if so.
    pub fn lateness(&self, provider: Option<&Provider>) -> Option<String> {
        self.objections(provider)
            .find(|finding| finding.verdict == Verdict::Failure)
            .map(|finding| finding.answer)
    }

    pub fn findings(&self, provider: Option<&Provider>) -> impl Iterator<Item = Finding> {
        let preemptions = match self.passivity() {
            Some(why) => Some(Finding::bad(
                Verdict::Warning,
                "preemptions",
                why,
                "remove that setting unless it is intended",
            )),
            None => provider
                .filter(|_| self.lateness(provider).is_none())
                .map(|_| Finding::ok("preemptions", "are drained")),
        };
        preemptions.into_iter().chain(self.objections(provider))
    }

    fn objections(&self, provider: Option<&Provider>) -> impl Iterator<Item = Finding> {
        let in_cloud =
            provider.into_iter().flat_map(|provider| [self.assumed_window(provider), self.polling(provider)]);
        in_cloud.chain(Kind::VARIANTS.iter().map(|kind| self.lead(*kind))).flatten()
    }

    fn assumed_window(&self, provider: &Provider) -> Option<Finding> {
        let (verdict, loss) = match self.warning_time(provider) {
            _ if provider.preemption_window.is_some() => return None,
            time if time < OVERDUE_WINDOW => (Verdict::Failure, "pods get no time to stop"),
            time if time > LONGEST_WINDOW => {
                (Verdict::Warning, "pods may still be waiting when the machine goes")
            }
            _ => return None,
        };
        let answer = format!("with --window preemption={}, {loss}", span(self.warning_time(provider)));
        Some(Finding::bad(verdict, "window", answer, "docs/notices.md has what each cloud gives"))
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
