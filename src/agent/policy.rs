//! What the operator wants done about each kind of notice.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Action, DryRun, Kind, KubeletGrace, Notice, Response};

/// The operator's departures from the defaults.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub responses: BTreeMap<Kind, Response>,
    pub windows: BTreeMap<Kind, Duration>,
    /// Tell the cloud once the node is drained.
    pub release: bool,
    /// A scale-in on AWS takes its window from a lifecycle hook, unless `windows` has one.
    pub has_lifecycle_hook: bool,
    /// No flag sets it: it is found out. A preemption on GKE lasts as long as the kubelet's shutdown.
    pub kubelet_grace: Option<KubeletGrace>,
}

impl Policy {
    /// All that GCE gives, and the most that Azure promises.
    pub const PREEMPTION_WINDOW: Duration = Duration::from_secs(30);
    /// GCE's warning before it stops a VM that cannot migrate.
    const MAINTENANCE_WINDOW: Duration = Duration::from_hours(1);
    /// What GCE allows between the power button and the power going off.
    const SHUTDOWN_WINDOW: Duration = Duration::from_mins(2);

    pub fn response(&self, kind: Kind) -> Response {
        self.responses.get(&kind).copied().unwrap_or(match kind {
            Kind::Maintenance => Response { action: Action::Drain, lead: Some(Self::MAINTENANCE_WINDOW) },
            Kind::Rebalance | Kind::Pause => Response { action: Action::Report, lead: None },
            Kind::Preemption | Kind::ScaleIn | Kind::Shutdown | Kind::Signal => {
                Response { action: Action::Drain, lead: None }
            }
        })
    }

    /// Why an agent with these settings would drain nothing on a preemption, if so.
    pub fn passivity(&self, dry_run: Option<DryRun>) -> Option<String> {
        match self.response(Kind::Preemption).action {
            _ if dry_run.is_some() => Some("this is a dry run, so no notice drains the node".into()),
            Action::Drain => None,
            action => Some(format!("with --on preemption={action}, a preemption does not drain the node")),
        }
    }

    /// The time left after `notice`, if it names none.
    pub fn window_after(&self, notice: &Notice) -> Option<Duration> {
        self.windows.get(&notice.kind).copied().or(notice.window).or(self.window(notice.kind))
    }

    /// The same for any notice of a kind.
    pub fn window(&self, kind: Kind) -> Option<Duration> {
        self.windows.get(&kind).copied().or(match kind {
            Kind::Preemption => {
                Some(Self::PREEMPTION_WINDOW).max(self.kubelet_grace.map(KubeletGrace::total))
            }
            Kind::Maintenance => Some(Self::MAINTENANCE_WINDOW),
            Kind::Shutdown => Some(Self::SHUTDOWN_WINDOW),
            Kind::ScaleIn | Kind::Rebalance | Kind::Pause | Kind::Signal => None,
        })
    }
}
