//! Fits text to a terminal, and guards the terminal against untrusted text.

use crate::clock::Moment;
use crate::format::span;

/// Every layout fits the narrowest terminal in common use.
pub const WIDTH: usize = 80;

/// Spells out whatever a terminal would act on: line breaks, escape codes, and marks that reverse the text.
pub fn escape_control(text: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::with_capacity(text.len()), |mut escaped, c| {
        if acts(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
        escaped
    })
}

/// Makes a sentence plain text to Slack, for which `<!channel>` is a call to everyone.
pub fn slack_text(sentence: &str) -> String {
    sentence.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The same for a receiver that may be Slack, or may show its entities as they are.
pub fn inert_text(sentence: &str) -> String {
    sentence.replace('<', "‹").replace('>', "›")
}

pub fn deadline(deadline: Option<Moment>, now: Moment) -> String {
    deadline
        .map_or("no deadline".into(), |at| format!("deadline {:.0}, in {}", at.wall(), span(at.since(now))))
}

/// Shortens from the middle, as the names of one workload's pods differ at the end.
pub fn fit(text: &str, width: usize) -> String {
    let chars: Vec<char> = escape_control(text).chars().collect();
    if chars.len() <= width {
        return chars.into_iter().collect();
    }
    let tail = width.saturating_sub(1) / 2;
    let head = width.saturating_sub(1 + tail);
    chars.iter().take(head).chain(&['…']).chain(chars.iter().skip(chars.len() - tail)).collect()
}

/// Breaks `text` between words. The first line starts with `lead`, and the others line up under its end.
pub fn wrap(lead: &str, text: &str) -> Vec<String> {
    let indent = console::measure_text_width(lead);
    let (mut lines, mut line, mut used) = (Vec::new(), lead.to_owned(), indent);
    for word in escape_control(text).split(' ') {
        let width = word.chars().count();
        if used > indent && used + 1 + width > WIDTH {
            lines.push(std::mem::replace(&mut line, " ".repeat(indent)));
            used = indent;
        } else if used > indent {
            line.push(' ');
            used += 1;
        }
        line.push_str(word);
        used += width;
    }
    lines.push(line);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_gets_through() {
        assert_eq!(escape_control("a\x1b[2J\r\n\u{9b}\u{202e}\"é"), "a\\u{1b}[2J\\r\\n\\u{9b}\\u{202e}\"é");
    }

    #[test]
    fn chat_text_calls_nobody() {
        assert_eq!(slack_text("<!channel> & co"), "&lt;!channel&gt; &amp; co");
        assert_eq!(inert_text("<!channel> & co"), "‹!channel› & co");
    }

    #[test]
    fn a_long_name_keeps_both_ends() {
        assert_eq!(fit("default/web-5d4f-abcde", 13), "defaul…-abcde");
    }
}
