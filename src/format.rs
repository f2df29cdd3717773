//! Numbers, durations, names and switches as people write them.

use std::time::Duration;

/// Anything longer is a typing mistake.
const MAX_DURATION: Duration = Duration::from_hours(365 * 24);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err("expected a small m for minutes, such as 2m".into());
    }
    let parsed = humantime::parse_duration(text).or_else(|_| humantime::parse_duration(&format!("{text}s")));
    // With an `s` added, "1m30" would pass, and "1e" or "5u" with it.
    let plausible =
        humantime::parse_duration(text).is_ok() || text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let parsed = parsed.ok().filter(|parsed| plausible && *parsed <= MAX_DURATION);
    parsed.ok_or_else(|| {
        "expected a duration of up to a year, such as 30s, 2m or 1h30m, or bare seconds".into()
    })
}

pub fn parse_boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The beginning of an object's name, as it can stand in a label or at the start of another name.
pub fn name_prefix(name: &str, max_length: usize) -> &str {
    name.split_at(name.floor_char_boundary(max_length)).0.trim_end_matches(['.', '-'])
}

/// In tenths of a second below a minute, and in whole seconds from there.
pub fn span(duration: Duration) -> String {
    match duration.saturating_add(Duration::from_millis(50)).as_millis() / 100 {
        tenths @ ..600 if tenths % 10 == 0 => format!("{}s", tenths / 10),
        tenths @ ..600 => format!("{}.{}s", tenths / 10, tenths % 10),
        _ => {
            let seconds = duration.saturating_add(Duration::from_millis(500)).as_secs();
            humantime::format_duration(Duration::from_secs(seconds)).to_string().replace(' ', "")
        }
    }
}

/// Rounded down to whole seconds, as a countdown shows it.
pub fn whole_span(duration: Duration) -> String {
    span(Duration::from_secs(duration.as_secs()))
}

/// In one unit and rounded down, as kubectl shows an age.
pub fn rough_span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_short() {
        let spans = [0, 120, 17_960, 24_667, 59_990, 3_725_000].map(|ms| span(Duration::from_millis(ms)));
        assert_eq!(spans, ["0s", "0.1s", "18s", "24.7s", "1m", "1h2m5s"]);
    }
}
