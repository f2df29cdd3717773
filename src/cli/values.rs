//! Parsers for the values of flags. Each error says what is accepted.

use std::fmt::Display;
use std::net::{Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::Url;
use strum::VariantArray;

use crate::clock::Moment;
pub use crate::format::{parse_boolean as boolean, parse_duration as duration};
use crate::model::{DryRun, Kind, Response, Simulation};
use crate::notice::{Provider, ProviderChoice};

/// A value that may be `auto` or `none` instead. Clap gives a bare `Option` another meaning.
pub type Maybe<T> = Option<T>;

pub fn duration_or_auto(text: &str) -> Result<Maybe<Duration>, String> {
    if is(text, "auto") {
        Ok(None)
    } else {
        duration(text).map(Some).map_err(|expected| expected + ", or auto")
    }
}

/// A bare number is refused. As seconds, a `30` that means days would delete the whole history.
pub fn history(text: &str) -> Result<Maybe<Duration>, String> {
    let has_unit = text.contains(char::is_alphabetic);
    match positive_duration(text) {
        Ok(kept_for) if has_unit => Ok(Some(kept_for)),
        // YAML makes false of off.
        _ if has_unit && boolean(text) == Ok(false) => Ok(None),
        _ => Err("expected a duration with its unit, of up to a year, such as 30d or 12h, or off".into()),
    }
}

/// As for kubectl, a negative number means the pod's own.
pub fn grace(text: &str) -> Result<Maybe<Duration>, String> {
    if text.trim().parse::<i64>().is_ok_and(i64::is_negative) { Ok(None) } else { duration(text).map(Some) }
}

/// A duration counts from now, and not from the answer to the question.
pub fn deadline(text: &str) -> Result<Moment, String> {
    let now = Moment::now();
    let deadline = match (duration(text), text.trim().parse::<Timestamp>()) {
        (Ok(left), _) => now + left,
        (_, Ok(time)) => now.at(time),
        _ => {
            return Err(
                "expected a duration such as 2m, or an RFC 3339 time such as 2027-03-04T10:00:00Z".into()
            );
        }
    };
    (deadline > now)
        .then_some(deadline)
        .ok_or_else(|| "it has passed; expected a time ahead, or a duration such as 30s".into())
}

pub fn count(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| "expected a whole number, such as 10".into())
}

pub fn positive_count(text: &str) -> Result<usize, String> {
    let count: Result<NonZeroUsize, _> = text.trim().parse();
    count.map(NonZeroUsize::get).map_err(|_| "expected a whole number above zero, such as 10".into())
}

/// A user's or a group's name, which is sent as a header.
pub fn subject(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_name = !name.is_empty() && !name.contains(char::is_control);
    is_name.then(|| name.into()).ok_or_else(|| "expected a name as RBAC has it".into())
}

/// How long before the machine would go, for a notice that is not real.
pub fn lead_time(text: &str) -> Result<Duration, String> {
    let lead = positive_duration(text).map_err(|expected| expected + "; it counts from the notice")?;
    (lead <= Simulation::MAX_WINDOW).then_some(lead).ok_or_else(|| "expected at most 24h".into())
}

pub fn choice<T: VariantArray + Display + Copy>(text: &str) -> Result<T, String> {
    let found = T::VARIANTS.iter().copied().find(|variant| is(text, &variant.to_string()));
    found.ok_or_else(|| one_of(T::VARIANTS.iter().map(T::to_string)))
}

pub fn level(text: &str) -> Result<tracing::Level, String> {
    let levels = [tracing::Level::DEBUG, tracing::Level::INFO, tracing::Level::WARN, tracing::Level::ERROR];
    levels
        .into_iter()
        .find(|level| is(text, level.as_str()))
        .ok_or_else(|| "expected one of: debug, info, warn, error".into())
}

pub fn dry_run(text: &str) -> Result<Maybe<DryRun>, String> {
    match boolean(text) {
        Ok(on) => Ok(on.then_some(DryRun::Client)),
        Err(_) if is(text, "none") => Ok(None),
        Err(_) => choice(text).map(Some).map_err(|expected| expected + ", none"),
    }
}

pub fn provider(text: &str) -> Result<ProviderChoice, String> {
    let named = Provider::ALL.iter().map(|provider| (provider.name, ProviderChoice::Named(Some(provider))));
    let mut choices = [("auto", ProviderChoice::Auto)]
        .into_iter()
        .chain(named)
        .chain([("none", ProviderChoice::Named(None))]);
    let expected = one_of(choices.clone().map(|(name, _)| name.to_owned()));
    choices.find(|(name, _)| is(text, name)).map(|(_, choice)| choice).ok_or(expected)
}

pub fn metadata_url(text: &str) -> Result<Url, String> {
    let is_bare = |url: &Url| {
        url.scheme() == "http" && url.path() == "/" && url.query().is_none() && url.fragment().is_none()
    };
    text.trim()
        .parse()
        .ok()
        .filter(is_bare)
        .ok_or_else(|| "expected http://HOST or http://HOST:PORT, with no path".into())
}

pub fn lifecycle_hook(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_name = (1..=255).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_/".contains(c));
    is_name
        .then(|| name.into())
        .ok_or_else(|| "expected a hook's name: up to 255 letters, digits, -, _ and /".into())
}

/// An EKS cluster's ARN is one too.
pub fn cluster_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_name =
        name.len() <= 253 && name.contains(char::is_alphanumeric) && !name.contains(char::is_control);
    is_name
        .then(|| name.into())
        .ok_or_else(|| "expected a name of up to 253 characters, such as prod-eu".into())
}

/// `KIND=ACTION[:LEAD]`
pub fn response(text: &str) -> Result<(Kind, Response), String> {
    let (kind, response) = for_kind(text, "KIND=ACTION[:LEAD], such as maintenance=drain:1h")?;
    let (action, lead) =
        response.split_once(':').map_or((response, None), |(action, lead)| (action, Some(lead)));
    let action = choice(action).map_err(|expected| format!("unknown action; {expected}"))?;
    Ok((kind, Response { action, lead: lead.map(duration).transpose()? }))
}

/// `KIND=DURATION`
pub fn window(text: &str) -> Result<(Kind, Duration), String> {
    let (kind, window) = for_kind(text, "KIND=DURATION, such as preemption=150s")?;
    Ok((kind, positive_duration(window)?))
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a duration above zero, such as 30s".into())
}

fn for_kind<'a>(text: &'a str, form: &str) -> Result<(Kind, &'a str), String> {
    let (kind, rest) = text.split_once('=').ok_or_else(|| format!("expected {form}"))?;
    Ok((choice(kind).map_err(|expected| format!("unknown kind; {expected}"))?, rest))
}

/// `:PORT` is every address.
pub fn listen(text: &str) -> Result<Maybe<SocketAddr>, String> {
    let text = text.trim();
    let address = match text.strip_prefix(':').unwrap_or(text).parse() {
        _ if is(text, "off") => return Ok(None),
        Ok(port) => Some((Ipv6Addr::UNSPECIFIED, port).into()),
        Err(_) => text.replacen("localhost:", "127.0.0.1:", 1).parse().ok(),
    };
    address.map(Some).ok_or_else(|| "expected ADDRESS:PORT or :PORT, such as 127.0.0.1:9797, or off".into())
}

pub fn is(text: &str, word: &str) -> bool {
    text.trim().eq_ignore_ascii_case(word)
}

/// The values of a flag that is repeated, or whose variable has one on each line.
pub fn lines(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().flat_map(|lines| lines.lines()).filter(|line| !line.trim().is_empty())
}

fn one_of(names: impl Iterator<Item = String>) -> String {
    format!("expected one of: {}", names.collect::<Vec<_>>().join(", "))
}
