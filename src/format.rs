//! Numbers and durations as people write them.

use std::time::Duration;

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_short() {
        let spans = [0, 120, 17_960, 24_667, 59_990, 3_725_000].map(|ms| span(Duration::from_millis(ms)));
        assert_eq!(spans, ["0s", "0.1s", "18s", "24.7s", "1m", "1h2m5s"]);
    }
}
