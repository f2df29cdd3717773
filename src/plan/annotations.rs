//! What a pod's labels and annotations ask of a drain. One that cannot be read asks for nothing.

use std::fmt::Display;
use std::time::Duration;

use strum::VariantArray;

use crate::format::{parse_boolean, parse_duration};
use crate::model::{Method, Pod, Tier, keys};

pub fn tier(pod: &Pod) -> Option<Tier> {
    named(Tier::VARIANTS, pod.annotation(keys::TIER)?)
}

pub fn min_grace(pod: &Pod) -> Option<Duration> {
    parse_duration(pod.annotation(keys::MIN_GRACE)?).ok()
}

pub fn method(pod: &Pod) -> Option<Method> {
    named(&[Method::Request, Method::Replace, Method::Finish], pod.annotation(keys::REMOVAL)?)
}

pub fn replace(pod: &Pod) -> Option<bool> {
    parse_boolean(pod.annotation(keys::REPLACE)?).ok()
}

/// The key by which the pod asks another tool to leave it alone.
pub fn foreign_skip(pod: &Pod) -> Option<&'static str> {
    pod.label(keys::CLUSTER_API_DRAIN)?.eq_ignore_ascii_case("skip").then_some(keys::CLUSTER_API_DRAIN)
}

/// The key by which a pod that can complete asks another tool to wait for that.
pub fn foreign_finish(pod: &Pod) -> Option<&'static str> {
    let is_set = |value: &str| value == "true" || is_positive_go_duration(value);
    let is_wait_completed = |value: &str| value.replacen('-', "", 1).eq_ignore_ascii_case("WaitCompleted");
    if !pod.can_complete {
        None
    } else if pod.label(keys::CLUSTER_API_DRAIN).is_some_and(is_wait_completed) {
        Some(keys::CLUSTER_API_DRAIN)
    } else if pod.annotation(keys::SAFE_TO_EVICT) == Some("false") {
        Some(keys::SAFE_TO_EVICT)
    } else {
        pod.annotation(keys::DO_NOT_DISRUPT).is_some_and(is_set).then_some(keys::DO_NOT_DISRUPT)
    }
}

/// Such as `1h30m` or `1.5h`, which is all that Karpenter takes. Go knows no days, spaces or bare numbers.
fn is_positive_go_duration(text: &str) -> bool {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut units = text.split(is_numeric).filter(|unit| !unit.is_empty());
    text.starts_with(is_numeric)
        && !text.ends_with(is_numeric)
        && text.contains(|c: char| ('1'..='9').contains(&c))
        && units.all(|unit| ["ns", "us", "µs", "ms", "s", "m", "h"].contains(&unit))
}

/// What is wrong with each of the pod's `last-call/*` annotations that has no effect.
pub fn mistakes(pod: &Pod) -> impl Iterator<Item = String> {
    pod.annotations.iter().filter_map(|(key, value)| {
        let problem = match key.as_str() {
            keys::TIER if tier(pod).is_none() => "its values are regular, system and node",
            keys::MIN_GRACE if min_grace(pod).is_none() => "it takes a duration, such as 20s",
            keys::REMOVAL if method(pod).is_none() => "its values are request, replace and finish",
            keys::REMOVAL if method(pod) == Some(Method::Finish) && !pod.can_complete => {
                "a pod whose restartPolicy is Always never finishes"
            }
            keys::REPLACE if replace(pod).is_none() => "its values are true and false",
            keys::TIER | keys::MIN_GRACE | keys::REMOVAL | keys::REPLACE | keys::DEADLINE | keys::DETACHED => return None,
            key if keys::FOREIGN.contains(&key) => return None,
            _ => "the annotations are last-call/tier, last-call/removal, last-call/replace and last-call/min-grace",
        };
        Some(format!("ignored the annotation {key}={value:?}; {problem}"))
    })
}

fn named<T: Copy + Display>(choices: &[T], name: &str) -> Option<T> {
    choices.iter().copied().find(|choice| choice.to_string().eq_ignore_ascii_case(name.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::pod;

    #[test]
    fn other_tools_keys_mean_what_they_mean_to_those_tools() {
        let with = |key: &str, value: &str| {
            let entry = || [(key.into(), value.into())].into();
            Pod { labels: entry(), annotations: entry(), can_complete: true, ..pod("a/b", 30) }
        };
        let finishes = |key, value| foreign_finish(&with(key, value)).is_some();

        assert!(
            ["skip", "Skip"]
                .iter()
                .all(|value| foreign_skip(&with(keys::CLUSTER_API_DRAIN, value)).is_some())
        );
        for value in ["wait-completed", "WaitCompleted"] {
            assert!(finishes(keys::CLUSTER_API_DRAIN, value), "{value}");
        }
        for value in ["true", "30m", "1h30m", "0.5h", "0h1s"] {
            assert!(finishes(keys::DO_NOT_DISRUPT, value), "{value}");
        }
        for value in ["false", "", "0", "0s", "60", "-1h", "1d", "1h 30m", "1h30", "h"] {
            assert!(!finishes(keys::DO_NOT_DISRUPT, value), "{value}");
        }
    }
}
