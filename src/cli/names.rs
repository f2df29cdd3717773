//! Parsers for values in Kubernetes's own syntax: names, taints and label selectors.

use kube::core::{Expression, Selector};

use super::values::{Maybe, choice, is};
use crate::model::{ObjectName, Taint, Tier};
use crate::node;
use crate::notice::node::{NodeRule, Place};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// kubectl's `node/NAME` is taken too.
pub fn node(text: &str) -> Result<String, String> {
    let text = text.trim();
    let name = text.strip_prefix("node/").unwrap_or(text);
    is_word(name, MAX_NAME)
        .then(|| name.into())
        .ok_or_else(|| "expected a name as kubectl get nodes shows it".into())
}

pub fn namespace(text: &str) -> Result<String, String> {
    let name = text.trim();
    is_subdomain(name)
        .then(|| name.into())
        .ok_or_else(|| "expected the name of a namespace, such as kube-system".into())
}

/// The second form is that of Google's handler.
pub fn pod(text: &str) -> Result<ObjectName, String> {
    let text = text.trim();
    let parts =
        text.split_once('/').or_else(|| text.split_once(':').map(|(name, namespace)| (namespace, name)));
    let parts = parts.filter(|(namespace, name)| is_subdomain(namespace) && is_subdomain(name));
    let (namespace, name) = parts.ok_or("expected NAMESPACE/NAME or NAME:NAMESPACE")?;
    Ok(ObjectName { namespace: namespace.into(), name: name.into() })
}

pub fn tier(text: &str) -> Result<(Tier, Selector), String> {
    let form = |problem: String| format!("{problem}; the form is TIER=SELECTOR, such as node=app=storage");
    let (tier, pods) = text.split_once('=').ok_or_else(|| form("expected a tier and a selector".into()))?;
    Ok((choice(tier).map_err(form)?, selector(pods).map_err(form)?))
}

pub fn node_rule(text: &str) -> Result<NodeRule, String> {
    let form = |problem: &str| {
        format!("{problem}; the form is KIND=label:KEY[=VALUE], or taint: or condition: in place of label:")
    };
    let (kind, rest) = text.split_once('=').ok_or_else(|| form("expected a kind of notice first"))?;
    let (place, mark) = rest.split_once(':').ok_or_else(|| form("expected label:, taint: or condition:"))?;
    let (key, value) =
        mark.split_once('=').map_or((mark.trim(), None), |(key, value)| (key.trim(), Some(value.trim())));
    let (kind, place) =
        (choice(kind).map_err(|problem| form(&problem))?, choice(place).map_err(|problem| form(&problem))?);
    if !is_key(key) || !value.is_none_or(is_value) {
        return Err(form("expected a key and a value as Kubernetes writes them, and no taint effect"));
    }
    if place == Place::Condition
        && value.is_some_and(|value| !["True", "False", "Unknown"].iter().any(|status| is(value, status)))
    {
        return Err(form("expected True, False or Unknown as a condition's value"));
    }
    Ok(NodeRule { kind, place, key: key.into(), value: value.map(String::from) })
}

pub fn label(text: &str) -> Result<String, String> {
    let key = text.trim();
    is_key(key)
        .then(|| key.into())
        .ok_or_else(|| "expected a label's key with no value, such as topology.kubernetes.io/zone".into())
}

pub fn annotation(text: &str) -> Result<String, String> {
    let key = text.trim();
    if key == node::ANNOTATION {
        return Err("that one holds last-call's record; expected another key".into());
    }
    is_key(key)
        .then(|| key.into())
        .ok_or_else(|| "expected an annotation's key, such as example.com/terminating".into())
}

pub fn taint(text: &str) -> Result<Maybe<Taint>, String> {
    const EXPECTED: &str =
        "expected KEY[=VALUE]:EFFECT or KEY:VALUE:EFFECT with NoSchedule or PreferNoSchedule, or none";

    if is(text, "none") {
        return Ok(None);
    }
    let (rest, effect) = text.trim().rsplit_once(':').ok_or(EXPECTED)?;
    let (key, value) = rest.split_once(['=', ':']).unwrap_or((rest, ""));
    if is(effect, "NoExecute") {
        return Err(
            "NoExecute would remove all pods at once, out of order and past their budgets; use NoSchedule"
                .into(),
        );
    }
    if key == "node.kubernetes.io/out-of-service" {
        return Err(
            "out-of-service detaches volumes that are still mounted, which corrupts data; use another key"
                .into(),
        );
    }
    let effect = ["NoSchedule", "PreferNoSchedule"].into_iter().find(|known| is(effect, known));
    let effect = effect.filter(|_| is_key(key) && is_value(value)).ok_or(EXPECTED)?;
    Ok(Some(Taint { key: key.into(), value: value.into(), effect: effect.into() }))
}

pub fn selector(text: &str) -> Result<Selector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    let expressions: Option<Selector> = terms.map(|term| expression(term.trim())).collect();
    expressions.ok_or_else(|| "expected a label selector, such as app=db,tier!=web or 'env in (a,b)'".into())
}

fn expression(term: &str) -> Option<Expression> {
    let key = |text: &str| Some(text.trim().to_owned()).filter(|key| is_key(key));
    let value = |text: &str| Some(text.trim().to_owned()).filter(|value| is_value(value));
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = set.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim_end().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, other)) = term.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(other)?));
    }
    if let Some((name, same)) = term.split_once("==").or_else(|| term.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(same)?));
    }
    match term.strip_prefix('!') {
        Some(name) => key(name).map(Expression::DoesNotExist),
        None => key(term).map(Expression::Exists),
    }
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_word(name, MAX_LABEL),
        None => is_word(key, MAX_LABEL),
    }
}

fn is_value(value: &str) -> bool {
    value.is_empty() || is_word(value, MAX_LABEL)
}

fn is_subdomain(name: &str) -> bool {
    is_word(name, MAX_NAME) && !name.contains(|c: char| c == '_' || c.is_ascii_uppercase())
}

fn is_word(word: &str, longest: usize) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    word.len() <= longest
        && word.starts_with(alphanumeric)
        && word.ends_with(alphanumeric)
        && word.chars().all(|c| alphanumeric(c) || matches!(c, '-' | '_' | '.'))
}
