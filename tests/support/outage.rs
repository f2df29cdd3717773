//! The outage scene: seven workloads on a machine that is taken away, a client, and what each of them suffers.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};

use super::availability::Availability;
use super::cloud::Cloud;
use super::machine::Machine;
use super::pod::{Draft, Pod};
use super::process::Launch;
use super::scene::Scene;
use super::traffic::{self, Tally, Traffic};
use super::{api, now, sleep, testbed, wait_for, wait_until};

const SERVICES: [(&str, usize); 3] = [("web", 3), ("solo", 1), ("primary", 1)];
/// How long the Jobs have been working when the notice comes.
const HEAD_START: f64 = 10.0;
/// How long the stand-in operator needs to promote the replica.
const SWITCHOVER: f64 = 5.0;

/// It needs 3 s to start, and serves for 2 s after SIGTERM, as with a `preStop` hook.
const SERVER: &str =
    "trap 'sleep 2; leave 0' TERM; sleep 3; mkdir /www; echo ok >/www/index.html; httpd -h /www; idle";
const STORE: &str = "trap 'sleep 2; leave 0' TERM; echo $HOSTNAME >>/data/mounted; idle";
const SLOW_STOPPER: &str = "trap 'sleep 22; leave 0' TERM; idle";
/// 20 s of work, with no checkpoint.
const SHORT_JOB: &str =
    "trap 'leave 143' TERM; begin; for second in $(seq 20); do work; done; note saved; leave 0";
/// On SIGTERM it works on for 15 s, if its deadline leaves time for that. Its checkpoint takes 3 s.
const TRAINER: &str = r#"
    stop() {
        end=$(date -u -D %Y-%m-%dT%T -d "$(cut -c-19 /info/deadline)" +%s || echo 0)
        for second in $(seq 15); do [ $(date +%s) -lt $((end - 6)) ] && work; done
        sleep 3; note saved; leave 143
    }
    trap stop TERM; begin; while true; do work; done"#;
const PRELUDE: &str = r#"
    note() { echo "$1 $(cut -d' ' -f1 /proc/uptime)" >>/diary/$HOSTNAME; }
    leave() { note left; exit $1; }
    idle() { sleep 9999 & wait; }
    begin() { until [ -e /diary/begin ]; do sleep 0.2; done; }
    work() { sleep 1; note worked; }
    note started"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handler {
    Kubectl,
    LastCall,
}

#[derive(Debug)]
pub struct Harm {
    pub requests: BTreeMap<&'static str, Tally>,
    pub pods_killed: usize,
    /// Seconds that the Jobs' pods had worked and did not save.
    pub work_lost: usize,
    /// Seconds from the notice. `None` if it is still on the dead node.
    pub store_is_back: Option<f64>,
    /// The workloads that were left with no Ready pod, and those of which `last-call audit` foresaw it.
    pub outages: BTreeSet<String>,
    pub foreseen_outages: BTreeSet<String>,
}

impl Harm {
    pub fn failed_requests(&self) -> usize {
        self.requests.values().map(|tally| tally.failed).sum()
    }
}

pub struct Outage {
    // Ahead of the scene, which must not end its turn while this node exists.
    machine: Machine,
    scene: Scene,
    doomed: Vec<Pod>,
    /// The primary and its replica.
    database: [Pod; 2],
}

impl Outage {
    pub fn prepare() -> Self {
        let scene = Scene::real();
        let machine = Machine::boot(&scene);
        let member = |name, node: &str| {
            let pod = server(&scene, "db").owned_by("Cluster").set(&["metadata", "labels", "cluster"], "db");
            pod.set(&["metadata", "name"], name).app(name).grace(1800).on(node)
        };
        let database = [member("primary", &machine.name).create(), member("replica", &scene.node).create()];

        scene.edit_node(&json!({"spec": {"unschedulable": true}}));
        deploy(&scene, &machine.name);
        for (service, replicas) in SERVICES {
            let spec = json!({"selector": {"app": service}, "ports": [{"port": 80}]});
            api::create(
                &path(&scene, "api/v1", "services"),
                &json!({"metadata": {"name": service}, "spec": spec}),
            );
            wait_until(service, || traffic::addresses(&scene.name, service).len() == replicas);
        }
        for (name, selector) in [("db", json!({"cluster": "db"})), ("store", json!({"app": "store"}))] {
            let service =
                json!({"metadata": {"name": name}, "spec": {"clusterIP": "None", "selector": selector}});
            api::create(&path(&scene, "api/v1", "services"), &service);
        }
        scene.add_budget("web", "web", json!({"maxUnavailable": 1}));
        scene.add_budget("primary", "primary", json!({"minAvailable": 1}));
        let doomed = api::list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", machine.name));
        let doomed: Vec<_> = doomed.iter().map(Pod::of).collect();
        assert_eq!(doomed.len(), 9);
        for pod in doomed.iter().chain(&database) {
            pod.wait_until_running(&scene);
        }
        scene.edit_node(&json!({"spec": {"unschedulable": null}}));
        Self { machine, scene, doomed, database }
    }

    /// The machine goes at the deadline, or with `is_hasty` as soon as its pods have. The client goes on for `aftermath`.
    pub fn play(mut self, handler: Option<Handler>, window: f64, is_hasty: bool, aftermath: f64) -> Harm {
        let (scene, node, cloud) = (&self.scene, self.machine.name.clone(), Cloud::start("gce"));
        let flags = format!("--node-name {node} --window preemption={window}s");
        let mut agent = (handler == Some(Handler::LastCall)).then(|| scene.agent(&cloud, &flags));
        std::fs::write(diaries(scene).join("begin"), "").unwrap();
        let (began, availability) = (now(), Availability::watch(&scene.name));
        let foreseen_outages = self.foreseen_outages(window);
        sleep(began + HEAD_START - now());

        let traffic = Traffic::start(&scene.name, &SERVICES.map(|(service, _)| service));
        let (noticed, deadline) = (now(), cloud.preempt(window));
        let _kubectl = (handler == Some(Handler::Kubectl))
            .then(|| Command::new("kubectl").args(["drain", &node]).start());
        let (mut cordoned, mut has_switched, mut store_is_back, mut off) = (None, false, None, None);
        while off.is_none_or(|off| {
            now() < off + aftermath || (is_hasty && store_is_back.is_none() && now() < deadline)
        }) {
            let state = api::get(&format!("/api/v1/nodes/{node}"));
            cordoned = cordoned.or((state["spec"]["unschedulable"] == true).then(now));
            if !has_switched && cordoned.is_some_and(|cordoned| now() > cordoned + SWITCHOVER) {
                has_switched = true;
                self.switch_over();
            }
            store_is_back = store_is_back.or(self.is_store_back().then(|| now() - noticed));
            let is_drained = is_hasty && agent.as_ref().is_some_and(|agent| !agent.stdout().is_empty());
            if off.is_none() && (now() >= deadline || is_drained) {
                agent = None;
                self.machine.pull_the_plug();
                off = Some(now());
            }
            sleep(0.1);
        }

        let scene = &self.scene;
        let unsaved = |pod: &Pod| {
            let diary = std::fs::read_to_string(diaries(scene).join(&pod.name)).unwrap();
            diary.rsplit("saved").next().unwrap().matches("worked").count()
        };
        Harm {
            requests: traffic.stop(),
            pods_killed: self.doomed.iter().filter(|pod| pod.noted(scene, "left").is_none()).count(),
            work_lost: self.doomed.iter().map(unsaved).sum(),
            store_is_back,
            // The database's members trade their labels, and the slow stopper has no clients.
            outages: availability
                .outages()
                .into_iter()
                .filter(|app| app != "replica" && app != "slow")
                .collect(),
            foreseen_outages,
        }
    }

    fn foreseen_outages(&self, window: f64) -> BTreeSet<String> {
        let mut audit =
            self.scene.command(&format!("audit {} --deadline {window}s -o json", self.machine.name));
        let report = audit.env("KUBECONFIG", testbed().join("admin.kubeconfig")).run().with_status(0).json();
        let hurt = report["workloads"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|workload| workload["findings"][0]["kind"] == "outage");
        hurt.map(|workload| api::text(&workload["name"])).collect()
    }

    /// What a database's operator does when its primary's node is cordoned. The budget follows the label.
    fn switch_over(&self) {
        let [primary, replica] = &self.database;
        for (pod, app) in [(replica, "primary"), (primary, "replica")] {
            api::try_patch(&pod.path(), &json!({"metadata": {"labels": {"app": app}}}));
        }
    }

    fn is_store_back(&self) -> bool {
        api::find(&format!("{}/store-0", path(&self.scene, "api/v1", "pods"))).is_some_and(|pod| {
            pod["spec"]["nodeName"] == *self.scene.node && api::condition(&pod, "Ready")["status"] == "True"
        })
    }
}

fn diaries(scene: &Scene) -> std::path::PathBuf {
    testbed().join("diary").join(&scene.name)
}

fn path(scene: &Scene, group: &str, resource: &str) -> String {
    format!("/{group}/namespaces/{}/{resource}", scene.name)
}

fn running<'a>(scene: &'a Scene, name: &str, script: &str) -> Draft<'a> {
    let mut pod = scene.pod(name);
    pod.object["spec"]["containers"][0]["command"] = json!(["sh", "-c", format!("{PRELUDE}\n{script}")]);
    pod
}

fn server<'a>(scene: &'a Scene, name: &str) -> Draft<'a> {
    let mut pod = running(scene, name, SERVER);
    pod.object["spec"]["containers"][0]["readinessProbe"] =
        json!({"tcpSocket": {"port": 80}, "periodSeconds": 1});
    pod
}

/// The scheduler may put each pod on the doomed node, or on the scene's.
fn deploy(scene: &Scene, doomed: &str) {
    let nodes = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [doomed, scene.node]});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [nodes]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    let place = |pod: Draft, kind, spec| {
        pod.set(&["spec", "nodeName"], Value::Null)
            .set(&["spec", "affinity"], affinity.clone())
            .deploy(kind, spec);
    };
    let job = |name, script| running(scene, name, script).that_can_complete();

    place(server(scene, "web"), "Deployment", json!({"replicas": 3}));
    place(server(scene, "solo"), "Deployment", json!({}));
    place(running(scene, "slow", SLOW_STOPPER), "Deployment", json!({}));
    place(job("report", SHORT_JOB).grace(5).annotated("last-call/removal", "finish"), "Job", json!({}));
    place(job("trainer", TRAINER).reading_its_deadline(), "Job", json!({}));
    let mut store = running(scene, "store", STORE).claim("data");
    let mounts = store.object["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap();
    mounts.push(json!({"name": "data", "mountPath": "/data"}));
    provide_disk(scene, "data");
    place(store, "StatefulSet", json!({}));
    let store = format!("{}/store-0", path(scene, "api/v1", "pods"));
    wait_for("the StatefulSet's pod", || api::find(&store).filter(|pod| pod["spec"]["nodeName"] == doomed));
}

fn provide_disk(scene: &Scene, claim: &str) {
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let volume = json!({"flexVolume": {"driver": "testbed/disk"}, "capacity": size, "accessModes": modes});
    api::create("/api/v1/persistentvolumes", &json!({"metadata": {"name": scene.name}, "spec": volume}));
    let spec = json!({"volumeName": scene.name, "accessModes": modes, "resources": {"requests": size}});
    let claims = path(scene, "api/v1", "persistentvolumeclaims");
    api::create(&claims, &json!({"metadata": {"name": claim}, "spec": spec}));
}
