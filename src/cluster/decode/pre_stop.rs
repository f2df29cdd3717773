//! How long a container's `preStop` hook sleeps, where it says so plainly.

use std::time::Duration;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    pre_stop: Option<Hook>,
}

#[derive(Deserialize)]
struct Hook {
    sleep: Option<Sleep>,
    exec: Option<Exec>,
}

#[derive(Deserialize)]
struct Sleep {
    seconds: u32,
}

#[derive(Deserialize)]
struct Exec {
    command: Option<Vec<String>>,
}

impl Lifecycle {
    pub fn pre_stop_sleep(&self) -> Option<Duration> {
        let Hook { sleep, exec } = self.pre_stop.as_ref()?;
        let declared = sleep.as_ref().map(|sleep| Duration::from_secs(sleep.seconds.into()));
        declared.or_else(|| {
            let words: Vec<_> = exec.as_ref()?.command.as_ref()?.iter().map(String::as_str).collect();
            sleep_of(&words)
        })
    }
}

/// For `sleep N`, run directly or by a shell.
fn sleep_of(command: &[&str]) -> Option<Duration> {
    let (program, arguments) = command.split_first()?;
    match (program.rsplit('/').next()?, arguments) {
        ("sleep", [time]) => crate::format::parse_duration(time).ok(),
        ("sh" | "bash" | "ash" | "dash", ["-c" | "-ec", script]) => {
            sleep_of(&script.trim().trim_end_matches(';').split_whitespace().collect::<Vec<_>>())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn millis(hook: &Value) -> Option<u128> {
        let lifecycle: Lifecycle = serde_json::from_value(json!({"preStop": hook})).unwrap();
        lifecycle.pre_stop_sleep().map(|sleep| sleep.as_millis())
    }

    #[test]
    fn a_sleep_is_the_action_or_a_command_that_does_nothing_else() {
        assert_eq!(millis(&json!({"sleep": {"seconds": 20}})), Some(20_000));
        let commands = [
            (json!(["sleep", "20"]), Some(20_000)),
            (json!(["/usr/bin/sleep", "1.5"]), Some(1500)),
            (json!(["/bin/sh", "-c", "sleep 20s"]), Some(20_000)),
            (json!(["bash", "-c", " /bin/sleep 1m;\n"]), Some(60_000)),
            (json!(["sh", "-c", "sleep 20 && nginx -s quit"]), None),
            (json!(["sh", "-c", "sleep $DELAY"]), None),
            (json!(["sleep", "infinity"]), None),
            (json!(["/drain", "20"]), None),
            (json!([]), None),
        ];
        for (command, expected) in commands {
            assert_eq!(millis(&json!({"exec": {"command": command}})), expected, "{command}");
        }
    }
}
