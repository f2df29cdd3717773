//! Will a shutdown of this host be heard, and wait for the drain? Where one command mends a fault, the remedy ends with it.

use crate::format::span;
use crate::host::{self, BusError, HOLDER, Logind, UNIT, UnitState};
use crate::model::{Action, Finding, Verdict};

const LOCK: &str = "shutdown lock";

pub async fn ask(action: Action) -> Vec<Finding> {
    if action == Action::Ignore {
        let unit = host::unit_state().await.map(|state| unit(state, None));
        return unit.into_iter().chain([Finding::ok(LOCK, "not needed, as shutdowns are ignored")]).collect();
    }
    let asked = async {
        let logind = Logind::connect().await?;
        Ok((logind.lock_holders().await?, lock(&logind).await?, logind.power_key_action().await?))
    };
    let (state, version) = (host::unit_state().await, host::systemd_version().await);
    let mut findings = match asked.await {
        Ok((holders, lock, on_power_key)) => {
            let has_lock = |who: &str| holders.iter().any(|holder| holder == who);
            let unit = state.map(|state| unit(state, Some(has_lock(HOLDER))));
            unit.into_iter()
                .chain([lock, power_button(&on_power_key), kubelet(has_lock("kubelet"))])
                .collect()
        }
        Err(error) => {
            state.map(|state| unit(state, None)).into_iter().chain([no_logind(&error)]).collect::<Vec<_>>()
        }
    };
    findings.extend(version.as_deref().and_then(old_systemd));
    findings.extend((action != Action::Drain).then(|| {
        let answer = format!("with --on shutdown={action}, a shutdown does not drain the node");
        Finding::bad(Verdict::Warning, "shutdowns", answer, "remove that setting unless it is intended")
    }));
    findings
}

/// `has_agent` is whether any agent holds the lock, where one would.
fn unit(state: UnitState, has_agent: Option<bool>) -> Finding {
    let remedy = format!("run: sudo systemctl unmask {UNIT} && sudo systemctl enable --now {UNIT}");
    match state {
        UnitState { is_running: true, is_enabled: true } => {
            Finding::ok(UNIT, "is running, and starts at boot")
        }
        UnitState { is_running: true, .. } => {
            Finding::bad(Verdict::Warning, UNIT, "is running, but does not start at boot", remedy)
        }
        _ if has_agent == Some(true) => Finding::ok(UNIT, "is not running, but another agent is"),
        _ if has_agent.is_none() => Finding::bad(
            Verdict::Warning,
            UNIT,
            "is not running",
            format!("unless this node has the DaemonSet, {remedy}"),
        ),
        _ => {
            let answer =
                format!("is not running, so nothing drains this node, and journalctl -u {UNIT} says why");
            Finding::bad(Verdict::Failure, UNIT, answer, remedy)
        }
    }
}

fn no_logind(error: &BusError) -> Finding {
    let remedy = "a pod needs the host's /run/dbus, and under SELinux the chart's seLinuxOptions; \
        on the host, run: sudo systemctl unmask dbus systemd-logind && sudo systemctl start dbus systemd-logind";
    Finding::bad(Verdict::Warning, LOCK, format!("not available: {error}"), remedy)
}

async fn lock(logind: &Logind) -> Result<Finding, BusError> {
    let delay = logind.delay().await?;
    Ok(match logind.lock().await {
        Err(error) => Finding::bad(
            Verdict::Warning,
            LOCK,
            format!("not available: {error}"),
            "run as root, or allow it in polkit",
        ),
        Ok(_) if delay < host::USEFUL_DELAY => {
            Finding::bad(Verdict::Warning, LOCK, "available", host::short_delay(delay))
        }
        Ok(_) => Finding::ok(LOCK, format!("available, and delays a shutdown by up to {}", span(delay))),
    })
}

/// A cloud stops a machine by pressing it, and cuts the power a little later.
fn power_button(action: &str) -> Finding {
    const QUESTION: &str = "power button";

    if ["poweroff", "reboot", "halt", "kexec"].contains(&action) {
        return Finding::ok(QUESTION, "begins a shutdown");
    }
    let answer =
        format!("logind's action is {action}, so a stop by the cloud begins no shutdown, unless acpid does");
    let remedy = format!("on the host, run: {}", host::set_in_logind("HandlePowerKey", "poweroff"));
    Finding::bad(Verdict::Warning, QUESTION, answer, remedy)
}

fn kubelet(has_lock: bool) -> Finding {
    const QUESTION: &str = "kubelet's graceful shutdown";
    const KUBEADM_CONFIG: &str = "/var/lib/kubelet/config.yaml";

    if has_lock {
        return Finding::ok(
            QUESTION,
            "on, so in a shutdown with no earlier notice pods stop at once, whatever their budgets",
        );
    }
    Finding::bad(
        Verdict::Warning,
        QUESTION,
        "off, so nothing stops the pods if the API server is away in a shutdown",
        format!(
            "where the control plane can go down with this node, set the kubelet's shutdownGracePeriod; with kubeadm, run: \
             sudo sed -i -e '$a shutdownGracePeriod: 150s' -e '$a shutdownGracePeriodCriticalPods: 30s' -e '/^shutdownGracePeriod/d' \
             {KUBEADM_CONFIG} && sudo systemctl restart kubelet"
        ),
    )
}

fn old_systemd(version: &str) -> Option<Finding> {
    /// The first whose `poweroff`, `reboot` and `shutdown` go through logind when root runs them.
    const FIRST_GOOD: u32 = 251;
    let major: u32 =
        version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let answer =
        format!("version {major}, on which root's poweroff command skips the lock, as does a stop on Azure");
    let remedy =
        "use systemctl poweroff, the systemd unit in place of the DaemonSet, or systemd 251 or later";
    (major < FIRST_GOOD).then(|| Finding::bad(Verdict::Warning, "systemd", answer, remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemd_is_warned_of_below_251() {
        let warned = ["249.11-0ubuntu3.12", "v250", "251", "252.39-1~deb12u1", "unknown"]
            .map(|version| old_systemd(version).is_some());
        assert_eq!(warned, [true, true, false, false, false]);
    }
}
