//! Holds the simulation's API server against the real one: the same objects and calls, the same replies.

#[expect(dead_code, reason = "the simulation uses the rest")]
#[path = "../../src/simulation/api.rs"]
mod simulated;

use self::simulated::{Api, Call, key_of};
use crate::prelude::*;

/// Both servers, side by side.
struct Pair {
    scene: Scene,
    api: Api,
}

/// What last-call can read from a reply.
fn gist(code: u16, reply: &Value) -> Value {
    if reply["kind"] == "Status" {
        let (message, details) = (text(&reply["message"]), &reply["details"]);
        let causes = details["causes"].as_array().into_iter().flatten();
        let causes: std::collections::BTreeSet<_> =
            causes.map(|cause| (text(&cause["reason"]), text(&cause["field"]))).collect();
        let words = ["UID", "more than one PodDisruptionBudget"]
            .map(|word| code >= 409 && code != 422 && message.contains(word));
        return json!([code, text(&reply["reason"]), (code == 404).then(|| &details["kind"]), causes, words]);
    }
    json!([code, state(reply)])
}

fn state(object: &Value) -> Value {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let conditions = ["DisruptionTarget", "Ready", "Drained"]
        .map(|kind| api::condition(object, kind))
        .map(|found| json!([found["status"], found["reason"]]));
    let is_terminating = metadata["deletionTimestamp"].is_string();
    json!([
        is_terminating,
        metadata["deletionGracePeriodSeconds"],
        metadata["labels"],
        metadata["annotations"]["last-call/deadline"],
        spec["unschedulable"],
        spec["taints"],
        conditions
    ])
}

impl Pair {
    fn new() -> Self {
        Self { scene: Scene::new(), api: Api::default() }
    }

    fn copy(&mut self, resource: &str, path: &str) {
        let object = api::get(path);
        self.api.put(&key_of(resource, &object), object);
    }

    fn pod(&mut self, name: &str) -> Pod {
        let pod = self.scene.pod(name).never_stops().start();
        self.copy("pods", &pod.path());
        pod
    }

    fn budget(&mut self, name: &str, app: &str, min_available: u32) {
        let path = self.scene.budget(name, app, min_available);
        self.copy("poddisruptionbudgets", &path);
    }

    /// Also compares the object afterwards.
    #[track_caller]
    fn agree(&mut self, method: &str, path: &str, subresource: &str, body: &Value, expected: u16) {
        let uri = format!("{path}{subresource}");
        let (code, real) = api::call(&api::ADMIN, method.parse().unwrap(), &uri, body);
        let call = Call::parse(method, &uri, body.clone());
        let (simulated_code, simulated) = self.api.handle(&call);

        assert_eq!(code, expected, "{real}");
        assert_eq!(
            gist(simulated_code, &serde_json::from_str(&simulated).unwrap()),
            gist(code, &real),
            "{method} {uri}"
        );
        assert_eq!(
            self.api.get(&call.key).map(state),
            api::find(path).as_ref().map(state),
            "after {method} {uri}"
        );
    }

    #[track_caller]
    fn evict(&mut self, pod: &Pod, expected: u16) {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options(pod, 7)});
        self.agree("POST", &pod.path(), "/eviction", &eviction, expected);
    }
}

fn options(pod: &Pod, grace: u32) -> Value {
    json!({"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}})
}

fn strangers(pod: &Pod) -> [Pod; 2] {
    [Pod { uid: "another".into(), ..pod.clone() }, Pod { name: "absent".into(), ..pod.clone() }]
}

#[test]
fn marks_and_deletes_get_the_same_replies() {
    let mut pair = Pair::new();
    let web = pair.pod("web");
    let [other_uid, absent] = strangers(&web);
    let patch =
        |pin: Value, condition: &Value| json!({"metadata": pin, "status": {"conditions": [condition]}});
    let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "NodeTermination", "lastTransitionTime": timestamp(now().floor())});
    let unmark = json!({"type": "DisruptionTarget", "$patch": "delete"});

    for (pod, code) in [(&absent, 404), (&other_uid, 422), (&web, 200)] {
        pair.agree("PATCH", &pod.path(), "/status", &patch(json!({"uid": pod.uid}), &mark), code);
    }
    pair.agree("PATCH", &web.path(), "/status", &patch(json!({"resourceVersion": "1"}), &unmark), 409);
    pair.agree("PATCH", &web.path(), "/status", &patch(json!({"uid": web.uid}), &unmark), 200);
    for (pod, grace, code) in [(&absent, 9, 404), (&other_uid, 9, 409), (&web, 9, 200), (&web, 20, 200)] {
        pair.agree("DELETE", &pod.path(), "", &options(pod, grace), code);
    }
}

#[test]
fn releases_and_deadlines_get_the_same_replies() {
    let mut pair = Pair::new();
    let web = pair.pod("web");
    let [other_uid, absent] = strangers(&web);

    for value in [json!("x"), Value::Null] {
        for (pod, code) in [(&absent, 404), (&other_uid, 422), (&web, 200)] {
            let label = json!({"metadata": {"uid": pod.uid, "labels": {"pod-template-hash": value}}});
            pair.agree("PATCH", &pod.path(), "/status", &label, code);
            let deadline =
                json!({"metadata": {"uid": pod.uid, "annotations": {"last-call/deadline": value}}});
            pair.agree("PATCH", &pod.path(), "/status", &deadline, code);
        }
    }
}

#[test]
fn evictions_get_the_same_replies() {
    let mut pair = Pair::new();
    let [free, open, closed, twice] = ["free", "open", "closed", "twice"].map(|name| pair.pod(name));
    for (name, app, min_available) in
        [("open", "open", 0), ("closed", "closed", 1), ("one", "twice", 0), ("other", "twice", 0)]
    {
        pair.budget(name, app, min_available);
    }
    let [other_uid, absent] = strangers(&free);

    for (pod, code) in [
        (&absent, 404),
        (&other_uid, 409),
        (&free, 201),
        (&open, 201),
        (&open, 201),
        (&closed, 429),
        (&twice, 500),
    ] {
        pair.evict(pod, code);
    }
}

#[test]
fn writes_to_the_node_get_the_same_replies() {
    let mut pair = Pair::new();
    let path = pair.scene.node_path();
    pair.copy("nodes", &path);
    let marks = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"unschedulable": true, "taints": [{"key": "k", "effect": "NoSchedule"}]}});
    let conditions = |condition: Value| json!({"status": {"conditions": [condition]}});
    let stale = json!({"metadata": {"resourceVersion": "1"}, "status": {"conditions": []}});

    pair.agree("PATCH", &path, "", &marks, 200);
    pair.agree("PATCH", &path, "/status", &conditions(json!({"type": "Drained", "status": "True"})), 200);
    for subresource in ["", "/status"] {
        pair.agree("PATCH", &path, subresource, &stale, 409);
    }
    pair.agree("PATCH", &path, "/status", &conditions(json!({"type": "Drained", "$patch": "delete"})), 200);
    pair.agree(
        "PATCH",
        &path,
        "",
        &json!({"metadata": {"labels": {"a": null}}, "spec": {"unschedulable": null}}),
        200,
    );
}

#[test]
fn lists_and_watches_show_the_same_pods() {
    let mut pair = Pair::new();
    let web = pair.pod("web");
    let elsewhere = pair.scene.pod("elsewhere").on(&pair.scene.add_node("other")).create();
    pair.copy("pods", &elsewhere.path());
    let uri = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", pair.scene.node);
    let (call, from) = (Call::parse("GET", &uri, Value::Null), pair.api.version());
    let (real, simulated) =
        (api::get(&uri), serde_json::from_str::<Value>(&pair.api.handle(&call).1).unwrap());
    let pods = |list: &Value| list["items"].as_array().unwrap().iter().map(Pod::of).collect::<Vec<_>>();
    assert_eq!([pods(&real), pods(&simulated)], [[web.clone()], [web.clone()]]);

    pair.agree("DELETE", &web.path(), "", &options(&web, 9), 200);
    api::delete(&web.path(), 0);
    pair.api.remove(&key_of("pods", &real["items"][0]));

    let events = pair.api.events(&call, from, pair.api.version());
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let simulated: Vec<_> = events.map(|event| (text(&event["type"]), Pod::of(&event["object"]))).collect();
    let mut watched =
        api::watch(&format!("{uri}&resourceVersion={}", text(&real["metadata"]["resourceVersion"])));
    // The real one stores a force delete's grace before it removes the pod.
    let real = [watched.next(), watched.find(|(event, _)| event != "MODIFIED")];
    assert_eq!(simulated, real.map(|event| event.map(|(event, pod)| (event, Pod::of(&pod))).unwrap()));
}
