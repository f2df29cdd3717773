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
    (pod.label(keys::CLUSTER_API_DRAIN) == Some("skip")).then_some(keys::CLUSTER_API_DRAIN)
}

/// The key by which a pod that can complete asks another tool to wait for that.
pub fn foreign_finish(pod: &Pod) -> Option<&'static str> {
    let is_set = |value: &str| value == "true" || (value != "0" && parse_duration(value).is_ok());
    if !pod.can_complete {
        None
    } else if pod.label(keys::CLUSTER_API_DRAIN) == Some("wait-completed") {
        Some(keys::CLUSTER_API_DRAIN)
    } else if pod.annotation(keys::SAFE_TO_EVICT) == Some("false") {
        Some(keys::SAFE_TO_EVICT)
    } else {
        pod.annotation(keys::DO_NOT_DISRUPT).is_some_and(is_set).then_some(keys::DO_NOT_DISRUPT)
    }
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
