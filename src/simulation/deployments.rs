//! Services and Deployments, with their controllers: adoption, a quota, a rollout, and deletion.

use fastrand::Rng;
use serde_json::{Value, json};

use super::api::{self, Call, Key};
use super::scenario::{BUDGETED_GRACE, Kind, Owner, SYSTEM_GRACE, Wish, Workload, one_in, pick};
use super::world::{ELSEWHERE, TWIN, World, manifest, set_phase, wait};
use crate::model::Tier;

/// Of the first version, and of the one that is rolled out.
const HASHES: [&str; 2] = ["5d4f7c9b8", "7b9c6d5f4"];
/// How long the controllers take to see a change.
const LAG: f64 = 0.03;

/// A Deployment with the default strategy.
#[derive(Clone, Debug)]
pub struct App {
    pub name: String,
    pub tier: Tier,
    /// How many of its pods are on the node, on its twin, and on the node that stays.
    pub placed: [usize; 3],
    /// How long a new pod takes to be Ready.
    pub starts_in: f64,
    pub has_service: bool,
    /// Its one pod has the annotation.
    pub asks: bool,
    /// A quota allows no pod more than it has.
    pub is_at_quota: bool,
}

#[derive(Default)]
pub struct AppState {
    /// An index into [`HASHES`].
    version: usize,
    created: usize,
    pub is_deleted: bool,
    /// When all of its replicas were first Ready on the node that stays.
    pub moved: Option<f64>,
    /// Each time at which last-call removed its last pod that served.
    pub went_dark: Vec<f64>,
}

impl App {
    pub fn some(has_deadline: bool, has_twin: bool, rng: &mut Rng) -> Vec<Self> {
        let count = pick(rng, [0, 0, 1, 1, 2]);
        let app = |nth| {
            let asks = one_in(rng, 3);
            let placed = pick(
                rng,
                [[1, 0, 0], [1, 0, 0], [2, 0, 0], [1, 0, 1], [3, 0, 1], [1, 1, 0], [1, 1, 0], [2, 1, 0]],
            );
            Self {
                name: format!("app{nth}"),
                tier: if one_in(rng, 5) { Tier::System } else { Tier::Regular },
                placed: if asks || (placed[1] > 0 && !has_twin) { [1, 0, 0] } else { placed },
                starts_in: rng.f64().powi(2) * if has_deadline { 30.0 } else { 10.0 },
                has_service: !one_in(rng, 5),
                asks,
                is_at_quota: one_in(rng, 6),
            }
        };
        (0..count).map(app).collect()
    }

    pub fn replicas(&self) -> usize {
        self.placed.iter().sum()
    }

    /// Its pods on the node, if it is the scenario's `nth`.
    pub fn pods_here(&self, nth: usize, rng: &mut Rng) -> Vec<Workload> {
        let grace = if self.tier == Tier::Regular { BUDGETED_GRACE } else { SYSTEM_GRACE };
        let pod = |index| Workload {
            wish: Some(Wish::Replica(nth)),
            ..Workload::new(&format!("{}-{index}", self.name), self.tier, Owner::ReplicaSet, grace, rng)
        };
        (0..self.placed[0]).map(pod).collect()
    }

    /// Makes the pod one of this version's.
    pub fn claim(&self, pod: &mut Value, version: usize) {
        let metadata = &mut pod["metadata"];
        metadata["labels"] = json!({"app": self.name, "pod-template-hash": HASHES[version]});
        metadata["generateName"] = format!("{}-", self.replica_set(version).2).into();
        metadata["ownerReferences"] = owner("ReplicaSet", &self.replica_set(version).2);
        if self.asks {
            metadata["annotations"]["last-call/removal"] = "replace".into();
        }
    }

    fn key(&self, resource: &str, name: &str) -> Key {
        (resource.into(), if self.tier == Tier::Regular { "shop" } else { "kube-system" }.into(), name.into())
    }

    fn replica_set(&self, version: usize) -> Key {
        self.key("replicasets", &format!("{}-{}", self.name, HASHES[version]))
    }
}

fn owner(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}])
}

fn is_serving(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && !api::is_terminating(pod)
}

fn has_owner(pod: &Value) -> bool {
    !pod["metadata"]["ownerReferences"][0].is_null()
}

fn version_of(pod: &Value) -> Option<usize> {
    HASHES.iter().position(|hash| pod["metadata"]["labels"]["pod-template-hash"] == *hash)
}

impl World {
    /// Creates all but the pods on the node itself.
    pub fn deploy(&self) {
        for (nth, app) in self.scenario.apps.iter().enumerate() {
            self.state().apps.push(AppState::default());
            // With one replica on each of two nodes, either may then go at once if it counts on the other.
            let unavailable = if app.placed == [1, 1, 0] { "50%" } else { "25%" };
            let (labels, limits) =
                (json!({"app": app.name}), json!({"maxSurge": "25%", "maxUnavailable": unavailable}));
            let strategy = json!({"rollingUpdate": limits});
            let spec = json!({"replicas": app.replicas(), "selector": {"matchLabels": labels}, "strategy": strategy});
            self.put(&app.key("deployments", &app.name), json!({"spec": spec}));
            if app.has_service {
                self.put(&app.key("services", &app.name), json!({"spec": {"selector": labels}}));
            }
            self.put_replica_set(app, 0);
            for (node, count) in [(TWIN, app.placed[1]), (ELSEWHERE, app.placed[2])] {
                (0..count).for_each(|_| self.start_replica(nth, node, 0.0));
            }
        }
    }

    /// Call it once the node has its pods.
    pub async fn run_controllers(self) {
        loop {
            self.controllers.notified().await;
            wait(LAG).await;
            (0..self.scenario.apps.len()).for_each(|nth| self.reconcile(nth));
        }
    }

    pub fn wake_controllers(&self) {
        self.controllers.notify_one();
    }

    pub fn roll_out(&self) {
        for (nth, app) in self.scenario.apps.iter().enumerate() {
            if !self.state().apps[nth].is_deleted {
                self.put_replica_set(app, 1);
                self.state().apps[nth].version = 1;
            }
        }
        self.wake_controllers();
    }

    pub fn delete_deployment(&self) {
        let Some(app) = self.scenario.apps.first() else { return };
        for key in [app.key("deployments", &app.name), app.replica_set(0), app.replica_set(1)] {
            self.write(|api| api.remove(&key));
        }
        self.state().apps[0].is_deleted = true;
        self.wake_controllers();
    }

    /// For a removal by last-call that has been accepted. `pod` is as it was before.
    pub fn note_darkness(&self, pod: &Value) {
        let mut state = self.state();
        for (nth, app) in self.scenario.apps.iter().enumerate() {
            let is_last = pod["metadata"]["labels"]["app"] == *app.name
                && is_serving(pod)
                && !state.api.pods_of(&app.name).any(|(_, pod)| is_serving(pod));
            if is_last && !state.apps[nth].is_deleted {
                state.apps[nth].went_dark.push(self.now());
            }
        }
    }

    fn put(&self, key: &Key, mut object: Value) {
        (object["metadata"]["namespace"], object["metadata"]["name"]) = (json!(key.1), json!(key.2));
        self.write(|api| api.put(key, object));
    }

    fn put_replica_set(&self, app: &App, version: usize) {
        let selector = json!({"matchLabels": {"app": app.name, "pod-template-hash": HASHES[version]}});
        let metadata = json!({"ownerReferences": owner("Deployment", &app.name)});
        self.put(&app.replica_set(version), json!({"metadata": metadata, "spec": {"selector": selector}}));
    }

    fn pods_of(&self, app: &App) -> Vec<(Key, Value)> {
        self.state().api.pods_of(&app.name).map(|(key, pod)| (key.clone(), pod.clone())).collect()
    }

    /// A rollout starts all new pods at once, and stops an old one for each that is Ready.
    fn reconcile(&self, nth: usize) {
        let app = &self.scenario.apps[nth];
        let AppState { version, is_deleted, .. } = self.state().apps[nth];
        for (key, pod) in self.pods_of(app).iter().filter(|(_, pod)| !api::is_terminating(pod)) {
            let owners = match version_of(pod) {
                None if has_owner(pod) => json!([]),
                Some(version) if !has_owner(pod) && !is_deleted => {
                    owner("ReplicaSet", &app.replica_set(version).2)
                }
                _ => continue,
            };
            self.write(|api| api.update(key, |pod| pod["metadata"]["ownerReferences"] = owners));
        }
        let mut pods = self.pods_of(app);
        let room = if app.is_at_quota { app.replicas().saturating_sub(pods.len()) } else { usize::MAX };
        pods.retain(|(_, pod)| has_owner(pod) && !api::is_terminating(pod));
        pods.sort_by_key(|(_, pod)| !is_serving(pod));
        let (current, old): (Vec<_>, Vec<_>) =
            pods.iter().partition(|(_, pod)| version_of(pod) == Some(version));
        let wanted = if is_deleted { 0 } else { app.replicas() };
        let ready = current.iter().filter(|(_, pod)| is_serving(pod)).count();
        let old_kept =
            wanted.saturating_sub(ready).min(old.iter().filter(|(_, pod)| is_serving(pod)).count());
        for (key, pod) in current.iter().skip(wanted).chain(old.iter().skip(old_kept)) {
            self.note(format_args!("controller: deletes {}", key.2));
            let uri = format!("/api/v1/namespaces/{}/pods/{}", key.1, key.2);
            self.write(|api| api.handle(&Call::parse("DELETE", &uri, json!({"gracePeriodSeconds": 3}))));
            self.deleted(key, pod, 3.0, Kind::Other);
        }
        let missing = wanted.saturating_sub(current.len());
        (0..missing.min(room)).for_each(|_| self.start_replica(nth, ELSEWHERE, app.starts_in));
        let failure = json!([{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]);
        for version in 0..=version {
            let conditions = if missing > room { failure.clone() } else { json!([]) };
            self.write(|api| {
                api.update(&app.replica_set(version), |set| set["status"]["conditions"] = conditions);
            });
        }
        let has_moved = |(_, pod): &&(Key, Value)| is_serving(pod) && pod["spec"]["nodeName"] == ELSEWHERE;
        if pods.iter().filter(has_moved).count() >= app.replicas() {
            self.state().apps[nth].moved.get_or_insert(self.now());
        }
    }

    fn start_replica(&self, nth: usize, node: &str, starts_in: f64) {
        let app = &self.scenario.apps[nth];
        self.state().apps[nth].created += 1;
        let AppState { version, created, .. } = self.state().apps[nth];
        let (name, mut like) =
            (format!("{}-x{created}", app.name), app.pods_here(nth, &mut Rng::with_seed(0)));
        let mut pod = manifest(&Workload { name: name.clone(), starts_in, ..like.remove(0) }, 0, &name, node);
        app.claim(&mut pod, version);
        let (world, key) = (self.clone(), app.key("pods", &name));
        self.put(&key, pod);
        tokio::spawn(async move {
            wait(starts_in).await;
            if world.state().api.get(&key).is_some_and(|pod| !is_serving(pod) && !api::is_terminating(pod)) {
                world.note(format_args!("kubelet: {name} is Ready"));
                world.write(|api| api.update(&key, |pod| set_phase(pod, "Running")));
                world.wake_controllers();
            }
        });
    }
}
