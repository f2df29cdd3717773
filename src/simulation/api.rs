//! An API server in memory, with as much of the real one's behaviour as last-call can see.
//!
//! `tests/e2e/contract.rs` compiles this file too, and holds its replies against a real server's.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// A resource, a namespace and a name.
pub type Key = (String, String, String);

#[derive(Default)]
pub struct Api {
    objects: BTreeMap<Key, Value>,
    /// Every change. The nth has the version n + 1.
    log: Vec<Logged>,
}

struct Logged {
    key: Key,
    event: &'static str,
    node: String,
    app: String,
    has_hash: bool,
    json: String,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub key: Key,
    pub subresource: String,
    pub query: String,
    pub body: Value,
}

impl Call {
    pub fn parse(method: &str, uri: &str, body: Value) -> Self {
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        let mut parts = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).peekable();
        let namespace = parts.next_if_eq(&"namespaces").and_then(|_| parts.next()).unwrap_or_default();
        let mut next = || parts.next().unwrap_or_default().to_owned();
        Self {
            method: method.into(),
            key: (next(), namespace.into(), next()),
            subresource: next(),
            query: query.into(),
            body,
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether it is about this object, whatever its hash.
    fn selects(&self, logged: &Logged) -> bool {
        let selected = |selector, prefix| self.parameter(selector)?.strip_prefix(prefix)?.split("%2C").next();
        logged.key.0 == self.key.0
            && (self.key.1.is_empty() || self.key.1 == logged.key.1)
            && selected("fieldSelector", "spec.nodeName%3D").is_none_or(|node| node == logged.node)
            && selected("labelSelector", "app%3D").is_none_or(|app| app == logged.app)
    }

    /// A pod that loses its hash is deleted, as far as a watch that selects by it can see.
    fn event_for(&self, logged: &Logged) -> &'static str {
        let needs_hash =
            self.parameter("labelSelector").is_some_and(|labels| labels.ends_with("pod-template-hash"));
        if needs_hash && !logged.has_hash { "DELETED" } else { logged.event }
    }
}

pub fn key_of(resource: &str, object: &Value) -> Key {
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default().to_owned();
    (resource.into(), field("namespace"), field("name"))
}

pub fn status(code: u16, reason: &str, message: &str, details: &Value) -> (u16, String) {
    let status =
        json!({"kind": "Status", "code": code, "reason": reason, "message": message, "details": details});
    (code, status.to_string())
}

pub fn not_found((resource, _, name): &Key) -> (u16, String) {
    status(
        404,
        "NotFound",
        &format!("{resource} {name:?} not found"),
        &json!({"kind": resource, "name": name}),
    )
}

impl Api {
    pub fn version(&self) -> usize {
        self.log.len()
    }

    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key)
    }

    pub fn pods_of(&self, app: &str) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects
            .iter()
            .filter(move |(key, pod)| key.0 == "pods" && pod["metadata"]["labels"]["app"] == app)
    }

    /// Returns the object's JSON.
    pub fn put(&mut self, key: &Key, object: Value) -> String {
        self.record(key, if self.objects.contains_key(key) { "MODIFIED" } else { "ADDED" }, object)
    }

    /// Does nothing if there is no such object.
    pub fn update(&mut self, key: &Key, change: impl FnOnce(&mut Value)) {
        if let Some(mut object) = self.objects.remove(key) {
            change(&mut object);
            self.record(key, "MODIFIED", object);
        }
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some(object) = self.objects.remove(key) {
            self.record(key, "DELETED", object);
        }
    }

    fn record(&mut self, key: &Key, event: &'static str, mut object: Value) -> String {
        object["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        let (node, json) =
            (object["spec"]["nodeName"].as_str().unwrap_or_default().into(), object.to_string());
        let app = object["metadata"]["labels"]["app"].as_str().unwrap_or_default().into();
        let has_hash = object["metadata"]["labels"]["pod-template-hash"].is_string();
        self.log.push(Logged { key: key.clone(), event, node, app, has_hash, json: json.clone() });
        if event != "DELETED" {
            self.objects.insert(key.clone(), object);
        }
        json
    }

    fn snapshot(&self, call: &Call, version: usize) -> Vec<&str> {
        let selected = self.log[..version].iter().filter(|logged| call.selects(logged));
        let latest: BTreeMap<_, _> = selected.map(|logged| (&logged.key, logged)).collect();
        latest
            .into_values()
            .filter(|logged| call.event_for(logged) != "DELETED")
            .map(|logged| &*logged.json)
            .collect()
    }

    /// The list as it was at `version`.
    pub fn list(&self, call: &Call, version: usize) -> String {
        format!(
            r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":[{}]}}"#,
            self.snapshot(call, version).join(",")
        )
    }

    /// A watch's events up to `version`. One from version 0 begins with what there is.
    pub fn events(&self, call: &Call, after: usize, version: usize) -> String {
        let events: Vec<_> = if after == 0 {
            self.snapshot(call, version).into_iter().map(|json| ("ADDED", json)).collect()
        } else {
            let selected = self.log[after.min(version)..version].iter().filter(|logged| call.selects(logged));
            selected.map(|logged| (call.event_for(logged), &*logged.json)).collect()
        };
        events
            .into_iter()
            .flat_map(|(event, json)| [r#"{"type":""#, event, r#"","object":"#, json, "}\n"])
            .collect()
    }

    fn create(&mut self, resource: &str, object: Value) -> (u16, String) {
        let key = key_of(resource, &object);
        if self.objects.contains_key(&key) {
            return status(409, "AlreadyExists", "it already exists", &Value::Null);
        }
        (201, self.put(&key, object))
    }

    /// Answers any call but a watch.
    pub fn handle(&mut self, call: &Call) -> (u16, String) {
        let (resource, _, name) = &call.key;
        match (&*call.method, &**resource, &*call.subresource, self.objects.get(&call.key)) {
            ("POST", "interruptions", ..) => self.create(resource, call.body.clone()),
            (_, "evictionrequests", ..) => (404, "404 page not found".into()),
            ("POST", "events", ..) => (201, "{}".into()),
            ("POST", "selfsubjectaccessreviews", ..) => (201, r#"{"status":{"allowed":true}}"#.into()),
            ("GET", ..) if name.is_empty() => (200, self.list(call, self.version())),
            (.., None) => not_found(&call.key),
            ("GET", .., Some(object)) => (200, object.to_string()),
            ("PATCH", .., Some(object)) => self.patch(call, object.clone()),
            ("DELETE", .., Some(pod)) => self.delete(&call.key, pod.clone(), &call.body),
            ("POST", _, "eviction", Some(pod)) => self.evict(call, pod.clone()),
            _ => panic!("the real API server knows more than this one: {call:?}"),
        }
    }

    fn patch(&mut self, call: &Call, mut object: Value) -> (u16, String) {
        let differs = |field: &str| {
            call.body["metadata"].get(field).is_some_and(|pin| *pin != object["metadata"][field])
        };
        if differs("resourceVersion") {
            return status(409, "Conflict", "the object has been modified", &json!({"kind": call.key.0}));
        }
        if differs("uid") {
            let cause = json!({"reason": "FieldValueInvalid", "field": "metadata.uid"});
            return status(422, "Invalid", "field is immutable", &json!({"kind": "Pod", "causes": [cause]}));
        }
        if let Some(conditions) = call.body["status"]["conditions"].as_array() {
            for condition in conditions {
                set_condition(&mut object, condition);
            }
        } else {
            merge(&mut object, &call.body);
        }
        (200, self.put(&call.key, object))
    }

    fn delete(&mut self, key: &Key, mut pod: Value, options: &Value) -> (u16, String) {
        if options["preconditions"].get("uid").is_some_and(|uid| *uid != pod["metadata"]["uid"]) {
            return status(
                409,
                "Conflict",
                "Precondition failed: UID in precondition",
                &json!({"kind": "Pod"}),
            );
        }
        let grace = &options["gracePeriodSeconds"];
        if *grace == 0 || has_stopped(&pod) {
            self.remove(key);
        } else if !is_terminating(&pod) {
            pod["metadata"]["deletionTimestamp"] = "2027-03-04T10:00:00Z".into();
            pod["metadata"]["deletionGracePeriodSeconds"] = grace.clone();
            return (200, self.put(key, pod));
        }
        (200, pod.to_string())
    }

    fn evict(&mut self, call: &Call, mut pod: Value) -> (u16, String) {
        let selects = |(key, budget): &(&Key, &Value)| {
            key.0 == "poddisruptionbudgets"
                && key.1 == call.key.1
                && budget["spec"]["selector"]["matchLabels"]["app"] == pod["metadata"]["labels"]["app"]
        };
        let is_serving = pod["status"]["phase"] == "Running" && !is_terminating(&pod);
        let budgets = self.objects.iter().filter(|_| is_serving).filter(selects);
        let budgets: Vec<_> = budgets
            .map(|(key, budget)| (key.clone(), budget["status"]["disruptionsAllowed"].as_u64()))
            .collect();
        match budgets.as_slice() {
            [] => {}
            [(key, Some(allowed @ 1..))] => {
                self.update(key, |budget| budget["status"]["disruptionsAllowed"] = (allowed - 1).into());
            }
            [_] => {
                let details = json!({"causes": [{"reason": "DisruptionBudget"}]});
                return status(
                    429,
                    "TooManyRequests",
                    "Cannot evict pod as it would violate the pod's disruption budget.",
                    &details,
                );
            }
            _ => return status(500, "", "This pod has more than one PodDisruptionBudget", &Value::Null),
        }
        set_condition(
            &mut pod,
            &json!({"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}),
        );
        match self.delete(&call.key, pod, &call.body["deleteOptions"]) {
            (200, _) => status(201, "", "", &Value::Null),
            refusal => refusal,
        }
    }
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

fn has_stopped(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

/// Null if there is none.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// A strategic merge of one condition.
pub fn set_condition(object: &mut Value, condition: &Value) {
    let mut conditions =
        object["status"]["conditions"].take().as_array_mut().map(std::mem::take).unwrap_or_default();
    conditions.retain(|other| other["type"] != condition["type"]);
    conditions.extend((condition["$patch"] != "delete").then(|| condition.clone()));
    object["status"]["conditions"] = conditions.into();
}

/// A JSON merge patch.
fn merge(object: &mut Value, patch: &Value) {
    for (field, change) in patch.as_object().unwrap() {
        match change {
            Value::Null => drop(object.as_object_mut().map(|fields| fields.remove(field))),
            Value::Object(changes) if changes.is_empty() => {}
            Value::Object(_) => merge(&mut object[field], change),
            _ => object[field] = change.clone(),
        }
    }
}
