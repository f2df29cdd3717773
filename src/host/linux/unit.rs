//! The variables with which systemd runs the agent on this machine.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::Command;

use crate::host::UNIT;

/// `None` if the unit is not installed.
///
/// systemd itself works them out, for a unit that only prints them, as no crate reads its files as it does.
pub fn unit_variables() -> Option<Result<Vec<(OsString, OsString)>, String>> {
    let shown = run(Command::new("systemctl").args([
        "show",
        "--property=LoadState,Environment,EnvironmentFiles",
        UNIT,
    ]));
    let shown = String::from_utf8(shown.ok()?)
        .ok()
        .filter(|shown| shown.lines().any(|line| line == "LoadState=loaded"))?;
    let properties = shown.lines().filter_map(|line| match line.split_once('=')? {
        ("Environment", _) => Some(format!("--property={line}")),
        ("EnvironmentFiles", file) => {
            Some(format!("--property=EnvironmentFile=-{}", file.rsplit_once(" (")?.0))
        }
        _ => None,
    });
    let mut printer = Command::new("systemd-run");
    printer
        .args(["--quiet", "--pipe", "--collect", "--no-ask-password"])
        .args(properties)
        .args(["env", "-0"]);
    Some(run(&mut printer).map(|printed| printed.split(|byte| *byte == 0).filter_map(variable).collect()))
}

fn variable(entry: &[u8]) -> Option<(OsString, OsString)> {
    let mut parts = entry.splitn(2, |byte| *byte == b'=').map(|part| OsString::from_vec(part.into()));
    parts.next().zip(parts.next())
}

fn run(command: &mut Command) -> Result<Vec<u8>, String> {
    let output = command.output().map_err(|error| error.to_string())?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).trim().into())
    }
}
