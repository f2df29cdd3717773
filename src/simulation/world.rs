//! The state of one simulated run, and the cluster's own actors: a kubelet, a budget and the pods' controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::api::{self, Api, Key};
use super::deployments::AppState;
use super::holds::HookRun;
use super::network::{Audited, Conditions};
use super::scenario::{Kind, Owner, Scenario, Wish, Workload};
use crate::model::{Outcome, Tier};
use crate::node::ANNOTATION;

pub const NODE: &str = "node-1";
/// It has an agent too, which gets the same notices.
pub const TWIN: &str = "node-3";
/// The node that stays.
pub const ELSEWHERE: &str = "node-2";
const VOLUME: &str = "kubernetes.io/csi/disk^store";

#[derive(Clone)]
pub struct World {
    pub scenario: Arc<Scenario>,
    state: Arc<Mutex<State>>,
    origin: Instant,
    /// Wakes the watches.
    pub changed: watch::Sender<()>,
    /// Wakes the controllers of the Deployments.
    pub controllers: Arc<Notify>,
}

#[derive(Default)]
pub struct State {
    pub api: Api,
    pub network: Conditions,
    /// The API's version over time.
    versions: Vec<(f64, usize)>,
    /// Every pod that has been on the node, by UID.
    pub pods: BTreeMap<String, Life>,
    /// One for each of the scenario's.
    pub apps: Vec<AppState>,
    pub audit: Vec<Audited>,
    pub results: Vec<(f64, Outcome)>,
    /// By the name of the workload.
    pub reported_outages: BTreeSet<String>,
    pub hook_runs: Vec<HookRun>,
    /// Each time at which the machine was let go.
    pub let_go: Vec<f64>,
    /// The UIDs of the pods whose budget last-call has said that it overrides.
    pub reported_overrides: BTreeSet<String>,
    /// When the latest fault ended, or will.
    pub calm: f64,
    /// `None` unless someone is going to read it.
    pub trace: Option<Vec<String>>,
}

#[derive(Clone)]
pub struct Life {
    pub workload: Workload,
    /// How many of its owner's pods it has followed on the node.
    pub generation: u32,
    pub created: f64,
    pub deleted: Option<f64>,
    pub stopped: Option<f64>,
    pub gone: Option<f64>,
    /// It was deleted while its budget allowed no eviction.
    pub was_overridden: bool,
    /// The node's record has named it as a replacement that stays.
    pub was_on_record: bool,
}

pub fn node_key() -> Key {
    ("nodes".into(), String::new(), NODE.into())
}

fn budget_key() -> Key {
    ("poddisruptionbudgets".into(), "shop".into(), "db".into())
}

pub async fn wait(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds.max(0.0))).await;
}

impl State {
    pub fn node(&self) -> &Value {
        self.api.get(&node_key()).unwrap()
    }

    pub fn version_at(&self, time: f64) -> usize {
        self.versions.iter().rev().find(|(at, _)| *at <= time).unwrap_or(&self.versions[0]).1
    }
}

impl World {
    pub fn new(scenario: Scenario, seed: u64, traces: bool) -> Self {
        let state =
            State { network: Conditions::new(seed), trace: traces.then(Vec::new), ..State::default() };
        let world = Self {
            scenario: scenario.into(),
            state: Arc::new(state.into()),
            origin: Instant::now(),
            changed: watch::Sender::default(),
            controllers: Arc::default(),
        };
        let leftover = json!({"type": "Drained", "status": "True", "reason": "DrainCompleted"});
        let lease = json!({"type": "example.com/lease", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"});
        let conditions: Vec<_> =
            world.scenario.has_stale_condition.then_some(leftover).into_iter().chain([lease]).collect();
        let node = json!({
            "metadata": {"name": NODE, "labels": {"zone": "a"}, "annotations": {"owner": "ops"}},
            "spec": {"taints": [{"key": "gpu", "effect": "NoExecute", "timeAdded": "2027-01-01T00:00:00Z"}]},
            "status": {"conditions": conditions},
        });
        let budget = json!({
            "metadata": {"namespace": "shop", "name": "db"},
            "spec": {"selector": {"matchLabels": {"app": "db"}}},
            "status": {"disruptionsAllowed": world.scenario.budget.0},
        });
        let claim =
            json!({"metadata": {"namespace": "shop", "name": "store"}, "spec": {"volumeName": "store"}});
        let volume = json!({"metadata": {"name": "store"}, "spec": {"csi": {"driver": "disk", "volumeHandle": "store"}}});
        let objects = [
            ("nodes", node),
            ("nodes", json!({"metadata": {"name": TWIN}, "spec": {}})),
            ("poddisruptionbudgets", budget),
            ("persistentvolumeclaims", claim),
            ("persistentvolumes", volume),
        ];
        world.write(|api| objects.map(|(resource, object)| api.put(&api::key_of(resource, &object), object)));
        world
    }

    pub fn now(&self) -> f64 {
        self.origin.elapsed().as_secs_f64()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn note(&self, line: fmt::Arguments) {
        if let Some(trace) = &mut self.state().trace {
            trace.push(format!("{:8.3}  {line}", self.now()));
        }
    }

    /// Notes that something is amiss for so long.
    pub fn disturb(&self, seconds: f64) {
        let mut state = self.state();
        state.calm = state.calm.max(self.now() + seconds);
    }

    pub fn write<T>(&self, change: impl FnOnce(&mut Api) -> T) -> T {
        let mut state = self.state();
        let before = state.api.version();
        let done = change(&mut state.api);
        let version = state.api.version();
        if version != before {
            state.versions.push((self.now(), version));
            self.changed.send_replace(());
        }
        done
    }

    pub fn create(&self, workload: Workload, generation: u32) {
        let uid = format!("{}#{generation}", workload.name);
        let mut pod = manifest(&workload, generation, &uid, NODE);
        if let Some(Wish::Replica(app)) = workload.wish {
            self.scenario.apps[app].claim(&mut pod, 0);
        }
        let key = api::key_of("pods", &pod);
        self.write(|api| api.put(&key, pod));
        if workload.owner == Owner::StatefulSet {
            self.write(|api| {
                api.update(&node_key(), |node| node["status"]["volumesInUse"] = json!([VOLUME]));
            });
        }
        if let Some(Wish::Finish(at)) = workload.wish {
            tokio::spawn(self.clone().finish(key.clone(), uid.clone(), at));
        }
        let (world, starts_in, created) = (self.clone(), workload.starts_in, self.now());
        self.state().pods.insert(
            uid,
            Life {
                workload,
                generation,
                created,
                deleted: None,
                stopped: None,
                gone: None,
                was_overridden: false,
                was_on_record: false,
            },
        );
        if starts_in > 0.0 {
            tokio::spawn(async move {
                wait(starts_in).await;
                world.write(|api| {
                    api.update(&key, |pod| {
                        if !api::is_terminating(pod) {
                            set_phase(pod, "Running");
                        }
                    });
                });
            });
        }
    }

    /// The kubelet and the controllers learn that a delete or an eviction of the pod has been accepted.
    pub fn deleted(&self, key: &Key, pod: &Value, grace: f64, how: Kind) {
        self.wake_controllers();
        let (uid, mut state) = (pod["metadata"]["uid"].as_str().unwrap(), self.state());
        if !state.pods.contains_key(uid) {
            tokio::spawn(self.clone().stop_elsewhere(key.clone()));
        }
        let is_closed = state.api.get(&budget_key()).unwrap()["status"]["disruptionsAllowed"] == 0;
        if state.api.get(key).is_none()
            && let Some(life) = state.pods.get_mut(uid)
        {
            life.gone.get_or_insert(self.now());
        }
        if let Some(life) = state.pods.get_mut(uid).filter(|life| life.deleted.is_none()) {
            life.deleted = Some(self.now());
            life.was_overridden = how == Kind::Delete && life.workload.is_budgeted && is_closed;
            tokio::spawn(self.clone().replace(life.clone()));
            tokio::spawn(self.clone().stop(key.clone(), uid.into(), life.workload.clone(), grace));
        }
    }

    /// Notes the pods that the node's record names.
    pub fn read_record(&self) {
        let mut state = self.state();
        let record =
            state.node()["metadata"]["annotations"][ANNOTATION].as_str().unwrap_or_default().to_owned();
        for (uid, life) in &mut state.pods {
            life.was_on_record |= record.contains(&format!("{uid:?}"));
        }
    }

    async fn stop_elsewhere(self, key: Key) {
        wait(1.0).await;
        self.write(|api| api.remove(&key));
        self.wake_controllers();
    }

    /// A pod that has completed by itself is as good as gone.
    async fn finish(self, key: Key, uid: String, at: f64) {
        wait(at - self.now()).await;
        if self.state().pods[&uid].deleted.is_none() {
            self.note(format_args!("kubelet: {uid} has completed"));
            self.write(|api| api.update(&key, |pod| set_phase(pod, "Succeeded")));
            let (now, mut state) = (Some(self.now()), self.state());
            let life = state.pods.get_mut(&uid).unwrap();
            (life.deleted, life.stopped, life.gone) = (now, now, now);
        }
    }

    async fn stop(self, key: Key, uid: String, workload: Workload, grace: f64) {
        let Some(needs) = workload.needs else { return };
        wait(needs.min(grace)).await;
        self.write(|api| api.update(&key, |pod| set_phase(pod, "Succeeded")));
        self.state().pods.get_mut(&uid).unwrap().stopped = Some(self.now());
        wait(0.2).await;
        self.write(|api| api.remove(&key));
        self.state().pods.get_mut(&uid).unwrap().gone.get_or_insert(self.now());
        self.note(format_args!("kubelet: {uid} is gone"));
        self.wake_controllers();
        if workload.owner == Owner::StatefulSet {
            self.write(|api| api.put(&key, manifest(&workload, 0, "successor", ELSEWHERE)));
            wait(0.5).await;
            self.write(|api| api.update(&node_key(), |node| node["status"]["volumesInUse"] = json!([])));
        }
    }

    async fn replace(self, Life { workload, generation, .. }: Life) {
        if matches!(workload.owner, Owner::Pinned | Owner::DaemonSet) {
            wait(0.1).await;
            self.create(workload, generation + 1);
        } else if let Some(ready_in) = self.scenario.budget.1.filter(|_| workload.is_budgeted) {
            wait(ready_in).await;
            self.note(format_args!("the budget opens"));
            self.write(|api| {
                api.update(&budget_key(), |budget| budget["status"]["disruptionsAllowed"] = 1.into());
            });
        }
    }
}

pub fn manifest(workload: &Workload, generation: u32, uid: &str, node: &str) -> Value {
    let kind = match workload.owner {
        Owner::ReplicaSet | Owner::Pinned => "ReplicaSet",
        Owner::StatefulSet => "StatefulSet",
        Owner::DaemonSet => "DaemonSet",
    };
    let mut pod = json!({
        "metadata": {
            "namespace": if workload.tier == Tier::Regular { "shop" } else { "kube-system" },
            "name": if generation == 0 { workload.name.clone() } else { format!("{}-{generation}", workload.name) },
            "uid": uid,
            "labels": {"app": if workload.is_budgeted { "db" } else { "other" }},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "uid": workload.name, "controller": true}],
        },
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": workload.grace,
            "priority": if workload.tier == Tier::Node { 2_000_001_000 } else { 0 },
        },
    });
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "store"}});
    let item = json!({"fieldRef": {"fieldPath": "metadata.annotations['last-call/deadline']"}});
    let info = json!({"name": "info", "downwardAPI": {"items": [item]}});
    let volumes =
        [(workload.owner == Owner::StatefulSet).then_some(claim), workload.reads_deadline.then_some(info)];
    pod["spec"]["volumes"] = volumes.into_iter().flatten().collect();
    if let Some(Wish::Finish(_)) = workload.wish {
        pod["metadata"]["annotations"]["last-call/removal"] = "finish".into();
        pod["spec"]["restartPolicy"] = "Never".into();
    }
    set_phase(&mut pod, if workload.starts_in > 0.0 { "Pending" } else { "Running" });
    pod
}

/// The condition's date is one that the API server accepts, and many libraries do not.
pub fn set_phase(pod: &mut Value, phase: &str) {
    pod["status"]["phase"] = phase.into();
    let status = if phase == "Running" { "True" } else { "False" };
    api::set_condition(
        pod,
        &json!({"type": "Ready", "status": status, "lastTransitionTime": "9999-12-31T23:59:59Z"}),
    );
}
