//! The tests' own, administrator's, access to the API server.

use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use reqwest::blocking::Client;
use reqwest::{Certificate, Method};
use serde_json::{Value, json};

use super::{pki, testbed};

pub const SERVER: &str = "https://127.0.0.1:443";

pub static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    pki::provider();
    let ca = Certificate::from_pem(&std::fs::read(testbed().join("ca.crt")).unwrap()).unwrap();
    Client::builder().no_proxy().timeout(None).tls_certs_only([ca]).build().unwrap()
});

pub static ADMIN: LazyLock<String> =
    LazyLock::new(|| std::fs::read_to_string(testbed().join("admin.token")).unwrap().trim().into());

/// A PATCH is a strategic merge on built-in kinds, and a plain merge on custom ones.
pub fn call(token: &str, method: Method, path: &str, body: &Value) -> (u16, Value) {
    let content_type = match method {
        Method::PATCH if path.contains("lifecycle.k8s.io") || path.contains("history.last-call") => {
            "application/merge-patch+json"
        }
        Method::PATCH => "application/strategic-merge-patch+json",
        _ => "application/json",
    };
    let request = CLIENT
        .request(method, format!("{SERVER}{path}"))
        .bearer_auth(token)
        .header("content-type", content_type);
    let response = if body.is_null() { request } else { request.body(body.to_string()) }.send().unwrap();
    (response.status().as_u16(), serde_json::from_slice(&response.bytes().unwrap()).unwrap_or_default())
}

#[track_caller]
fn must(method: Method, path: &str, body: &Value) -> Value {
    let (status, reply) = call(&ADMIN, method, path, body);
    assert!(status < 300, "{path}: {reply}");
    reply
}

pub fn find(path: &str) -> Option<Value> {
    match call(&ADMIN, Method::GET, path, &Value::Null) {
        (200, object) => Some(object),
        (404, _) => None,
        (_, reply) => panic!("{path}: {reply}"),
    }
}

#[track_caller]
pub fn get(path: &str) -> Value {
    must(Method::GET, path, &Value::Null)
}

pub fn list(path: &str) -> Vec<Value> {
    get(path)["items"].as_array().unwrap().clone()
}

#[track_caller]
pub fn create(path: &str, object: &Value) -> Value {
    must(Method::POST, path, object)
}

#[track_caller]
pub fn patch(path: &str, change: &Value) -> Value {
    must(Method::PATCH, path, change)
}

/// It is no fault if the object has gone, or has another UID by now.
pub fn try_patch(path: &str, change: &Value) {
    call(&ADMIN, Method::PATCH, path, change);
}

/// It is no fault if the object has gone.
pub fn delete(path: &str, grace: u32) {
    call(&ADMIN, Method::DELETE, path, &json!({"gracePeriodSeconds": grace}));
}

/// Each event's type and object, beginning with what is there. It ends after a minute.
pub fn watch(path: &str) -> impl Iterator<Item = (String, Value)> + use<> {
    watch_lines(&ADMIN, &format!("{path}&timeoutSeconds=60")).map(|line| {
        let mut event: Value = serde_json::from_str(&line).unwrap();
        (event["type"].as_str().unwrap().to_owned(), event["object"].take())
    })
}

/// Each event as it is sent.
pub fn watch_lines(token: &str, path: &str) -> impl Iterator<Item = String> + use<> {
    loop {
        let response = CLIENT.get(format!("{SERVER}{path}&watch=true")).bearer_auth(token).send().unwrap();
        if response.status() != 429 {
            return BufReader::new(response).lines().map_while(Result::ok);
        }
        super::sleep(1.0);
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The condition of this type in a pod's or a node's status, or null.
pub fn condition(object: &Value, kind: &str) -> Value {
    let conditions = object["status"]["conditions"].as_array();
    conditions
        .and_then(|all| all.iter().find(|condition| condition["type"] == kind))
        .cloned()
        .unwrap_or_default()
}

/// last-call's Events about the object of this name.
pub fn events(namespace: &str, name: &str) -> Vec<Value> {
    list(&format!(
        "/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.name={name},source=last-call"
    ))
}
