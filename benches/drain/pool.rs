//! A whole pool goes at once, and with it every replica of every Deployment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::comparison::{Drainable, Drained, beside_the_floor, start_agents, wait_for_deletes};
use crate::cost::Cost;
use crate::floor::{self, Step};
use crate::footprint::memory;
use crate::lists::in_parallel;
use crate::replace::add_service;
use crate::support::api::{self, ADMIN, text};
use crate::support::cloud::Cloud;
use crate::support::pod::Pod;
use crate::support::process::Process;
use crate::support::scene::Scene;
use crate::support::{kubelet, sleep, wait_for};
use crate::{at_most, show};

const NODES: usize = 20;
pub const DEPLOYMENTS: usize = 30;
const PODS: usize = NODES * DEPLOYMENTS;
/// What a Deployment's default `maxUnavailable` asks for.
const ENOUGH: usize = NODES * 3 / 4;
const OTHER_NODES: usize = 10;

/// Each doomed node has one replica of each Deployment. The benchmark plays the scheduler and the other nodes' kubelets.
pub struct Pool {
    pub scene: Scene,
    doomed: Vec<(String, Vec<Pod>)>,
    others: Vec<String>,
    /// Of the cluster, when all was set up.
    version: String,
}

pub fn pool() {
    let compared = beside_the_floor(3, || Pool::new(NODES, true));
    at_most("times the floor, with every Service up", compared.time_ratio, 1.25);
    at_most("times the floor's CPU in the API server", compared.server_cpu_ratio, 1.25);
    show("peak memory, MiB", compared.ours.iter().map(|run| run.peak_memory));
}

fn start_on(node: &str, pod: &Pod) {
    let binding = json!({"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": node}});
    api::create(&format!("{}/binding", pod.path()), &binding);
    kubelet::run(pod);
}

/// The first text field of this name in a watch's event. Decoding each would take a good part of the machine.
fn field<'a>(event: &'a str, name: &str) -> &'a str {
    event.split_once(&format!(r#""{name}":""#)).unwrap().1.split('"').next().unwrap()
}

impl Pool {
    pub fn new(nodes: usize, has_services: bool) -> Self {
        let mut scene = Scene::extra();
        scene.kubelet = None;
        let add_nodes =
            |count, kind| (0..count).map(|nth| scene.add_node(&format!("{kind}-{nth}"))).collect::<Vec<_>>();
        let (doomed, others) = (add_nodes(nodes, "doomed"), add_nodes(OTHER_NODES, "other"));
        let (path, placed) =
            (format!("/api/v1/namespaces/{}/pods", scene.name), Mutex::new(BTreeMap::<_, Vec<_>>::new()));
        in_parallel(DEPLOYMENTS, |nth| {
            let app = format!("app-{nth}");
            let draft = scene
                .pod(&app)
                .set(&["spec", "nodeName"], Value::Null)
                .set(&["spec", "schedulerName"], "none");
            draft.deploy("Deployment", json!({"replicas": nodes}));
            if has_services {
                add_service(&scene.name, &app, &json!({"app": app}));
            }
            let pods = wait_for(&app, || {
                sleep(0.5);
                Some(api::list(&format!("{path}?labelSelector=app={app}&resourceVersion=0")))
                    .filter(|pods| pods.len() == nodes)
            });
            for (node, pod) in doomed.iter().zip(pods.iter().map(Pod::of)) {
                start_on(node, &pod);
                placed.lock().unwrap().entry(node.clone()).or_default().push(pod);
            }
        });
        let deployments = format!("/apis/apps/v1/namespaces/{}/deployments", scene.name);
        while api::list(&deployments).iter().any(|it| it["status"]["availableReplicas"] != nodes) {
            sleep(0.5);
        }
        sleep(1.0);
        let version = text(&api::get(&format!("{path}?limit=1"))["metadata"]["resourceVersion"]);
        Self { doomed: placed.into_inner().unwrap().into_iter().collect(), others, version, scene }
    }

    /// It resumes when the server ends it, as that does with a watch that falls behind.
    fn watch(&self, token: &str, selectors: &str) -> impl Iterator<Item = String> + use<> {
        let (token, path) =
            (token.to_owned(), format!("/api/v1/namespaces/{}/pods?{selectors}", self.scene.name));
        let from =
            move |version: &str| api::watch_lines(&token, &format!("{path}&resourceVersion={version}"));
        let (mut events, mut version) = (from(&self.version), self.version.clone());
        std::iter::repeat_with(move || {
            loop {
                if let Some(event) = events.next().filter(|event| event.ends_with("}}")) {
                    assert_ne!(field(&event, "type"), "ERROR", "{event}");
                    version = field(&event, "resourceVersion").into();
                    break event;
                }
                events = from(&version);
            }
        })
    }

    /// The event of each one's creation.
    pub fn replacements(&self) -> impl Iterator<Item = String> + use<> {
        let events = self.watch(&ADMIN, "fieldSelector=spec.nodeName=");
        events.filter(|event| field(event, "type") == "ADDED").take(self.doomed.len() * DEPLOYMENTS)
    }

    pub fn start_agents(&self, binary: &str, cloud: &Cloud) -> Vec<Process> {
        let nodes: Vec<_> = self.doomed.iter().map(|(node, _)| &**node).collect();
        start_agents(binary, &self.scene, cloud, &nodes, "--window preemption=2m")
    }

    /// Starts each replacement on another node while `work` runs. Fails if a Service went dark.
    fn measure(&self, work: impl FnOnce()) -> Cost {
        let created = Mutex::new(self.replacements().zip(self.others.iter().cycle()));
        let running = self.watch(&ADMIN, "fieldSelector=status.phase=Running");
        std::thread::scope(|threads| {
            let dark = threads.spawn(|| self.dark_services(running));
            threads.spawn(|| {
                in_parallel(PODS, |_| {
                    let (event, node) = created.lock().unwrap().next().unwrap();
                    let [namespace, name, uid] =
                        ["namespace", "name", "uid"].map(|name| field(&event, name).into());
                    start_on(node, &Pod { namespace, name, uid });
                });
            });
            let cost = Cost::of(&self.scene, PODS, work);
            assert_eq!(dark.join().unwrap(), BTreeSet::new());
            cost
        })
    }

    /// Follows the running pods until all the doomed ones have been deleted.
    fn dark_services(&self, events: impl Iterator<Item = String>) -> BTreeSet<String> {
        let mut serving = BTreeMap::<_, BTreeSet<_>>::new();
        for pod in self.doomed.iter().flat_map(|(_, pods)| pods) {
            serving.entry(app_of(&pod.name).to_owned()).or_default().insert(pod.name.clone());
        }
        let (mut dark, mut deleted) = (BTreeSet::new(), BTreeSet::new());
        for event in events {
            let name = field(&event, "name").to_owned();
            let pods = serving.get_mut(app_of(&name)).unwrap();
            if event.contains(r#""deletionTimestamp":"#) {
                pods.remove(&name);
                dark.extend(pods.is_empty().then(|| app_of(&name).to_owned()));
                deleted.insert(name);
            } else {
                pods.insert(name);
            }
            if deleted.len() == PODS {
                break;
            }
        }
        dark
    }
}

/// Of a pod that is named `APP-HASH-SUFFIX`.
fn app_of(pod: &str) -> &str {
    pod.rsplitn(3, '-').last().unwrap()
}

impl Drainable for Pool {
    /// Each node's client has one watch, which brings it only the replacements that have started.
    fn by_the_floor(self) -> Cost {
        let token = &self.scene.token;
        let drain = |pods: &[Pod]| {
            let mut started = BTreeMap::<_, usize>::new();
            let events =
                self.watch(token, "labelSelector=pod-template-hash&fieldSelector=status.phase=Running");
            let is_enough = |app: &String| {
                *started.entry(app.clone()).and_modify(|count| *count += 1).or_insert(1) == ENOUGH
            };
            let apps = events
                .filter(|event| field(event, "type") == "ADDED")
                .map(|event| app_of(field(&event, "name")).to_owned());
            let free =
                apps.filter(is_enough).map(|app| pods.iter().find(|pod| app_of(&pod.name) == app).unwrap());
            floor::take_steps(
                443,
                token,
                pods.iter().map(Step::Detach).chain(free.take(DEPLOYMENTS).map(Step::MarkAndDelete)),
            );
        };
        self.measure(|| {
            std::thread::scope(|threads| {
                for (_, pods) in &self.doomed {
                    threads.spawn(|| drain(pods));
                }
            });
        })
    }

    fn by(self, binary: &str) -> Drained {
        let cloud = Cloud::start("gce");
        let agents = self.start_agents(binary, &cloud);
        let cost = self.measure(|| {
            cloud.preempt(120.0);
            wait_for_deletes(&agents, DEPLOYMENTS);
        });
        Drained {
            cost,
            requests: self.scene.calls().0.len() as f64,
            peak_memory: memory(&agents[0], "VmHWM"),
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let (namespace, pods) = (&self.scene.name, format!("/api/v1/namespaces/{}/pods", self.scene.name));
        api::delete(&format!("/apis/apps/v1/namespaces/{namespace}/deployments"), 0);
        while !api::list(&format!("{pods}?limit=1")).is_empty() {
            api::delete(&pods, 0);
            sleep(1.0);
        }
    }
}
