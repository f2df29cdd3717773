//! Real machines that are taken away together, beside the scene's node, which stays. kube-proxy routes their Services.

use std::process::Command;

use serde_json::{Value, json};

use super::cloud::Cloud;
use super::kube_proxy::KubeProxy;
use super::machine::Machine;
pub use super::outage::Handler;
use super::pod::Draft;
use super::process::Launch;
use super::release::Release;
use super::scene::Scene;
use super::vm::packaged;
use super::{api, now, sleep, software, tool, try_tool, wait_until};

/// The label of the nodes that the scene's pods may run on. Other tests have Nodes too.
const STAGE: &str = "stage";

pub struct Pool {
    // Ahead of the scene, which must not end its turn while these exist.
    pub machines: Vec<Machine>,
    _proxy: KubeProxy,
    pub scene: Scene,
}

impl Pool {
    /// The scene's node is cordoned until [`Self::open`].
    pub fn boot(machines: usize) -> Self {
        let scene = Scene::real();
        software::load_images("ctr");
        scene.edit_node(
            &json!({"metadata": {"labels": {STAGE: scene.name}}, "spec": {"unschedulable": true}}),
        );
        let machines: Vec<_> = (0..machines).map(|_| Machine::boot(&scene)).collect();
        for machine in &machines {
            software::load_images(&machine.ctr());
            let labels = json!({STAGE: scene.name, "pool": "spot"});
            api::patch(&format!("/api/v1/nodes/{}", machine.name), &json!({"metadata": {"labels": labels}}));
        }
        Self { machines, _proxy: KubeProxy::start(), scene }
    }

    /// One for the `system` tier and one for the `node` tier on each machine, as real nodes have.
    pub fn add_system_pods(&self) {
        for Machine { name, .. } in &self.machines {
            self.scene.pod(&format!("dns-{name}")).system().needs(1).on(name).start();
        }
        let network = self.scene.pod("network").needs(1).node_critical_daemon();
        self.deploy(network.set(&["spec", "nodeSelector", "pool"], "spot"), "DaemonSet", json!({}));
    }

    /// The scheduler places its pods.
    pub fn deploy(&self, draft: Draft, kind: &str, spec: Value) {
        let draft = draft.set(&["spec", "nodeName"], Value::Null);
        draft.set(&["spec", "nodeSelector", STAGE], &*self.scene.name).deploy(kind, spec);
    }

    /// Gives the app a Service, and returns its address.
    pub fn expose(&self, app: &str, port: u16) -> String {
        self.add_service(app, json!({"selector": {"app": app}, "ports": [{"port": port}]}))
    }

    pub fn add_service(&self, name: &str, mut spec: Value) -> String {
        let address = KubeProxy::next_address();
        spec["externalIPs"] = json!([address]);
        self.create("api/v1", "services", &json!({"metadata": {"name": name}, "spec": spec}));
        address
    }

    pub fn create(&self, group: &str, resource: &str, object: &Value) {
        api::create(&format!("/{group}/namespaces/{}/{resource}", self.scene.name), object);
    }

    /// Waits for the Deployments and the DaemonSet.
    pub fn wait_until_ready(&self) {
        let list = |kind| api::list(&format!("/apis/apps/v1/namespaces/{}/{kind}", self.scene.name));
        wait_until("the workloads", || {
            list("deployments").iter().all(|it| it["status"]["readyReplicas"] == it["spec"]["replicas"])
                && list("daemonsets").iter().all(|it| it["status"]["numberReady"] == self.machines.len())
        });
    }

    /// Once all pods are Ready on the machines, lets the scene's node take their replacements.
    pub fn open(&self) {
        self.wait_until_ready();
        self.scene.edit_node(&json!({"spec": {"unschedulable": null}}));
    }

    /// Sends a spot notice, and pulls the plugs at its deadline, or sooner if nothing is left to happen by then.
    ///
    /// `begin` is called just ahead of the notice. `meanwhile` is called again and again, with the seconds since.
    pub fn lose<T>(
        &mut self,
        handler: Option<Handler>,
        window: f64,
        begin: impl FnOnce() -> T,
        meanwhile: impl Fn(&Scene, f64),
    ) -> T {
        let (scene, cloud) = (&self.scene, Cloud::start("aws"));
        let _release = (handler == Some(Handler::LastCall)).then(|| install(scene, &self.machines, &cloud));
        let clients = begin();
        let (noticed, deadline) = (now(), cloud.preempt(window));
        let drain = |machine: &Machine| {
            Command::new("kubectl")
                .args(["drain", "--ignore-daemonsets", "--delete-emptydir-data", &machine.name])
                .start()
        };
        let mut drains: Vec<_> =
            self.machines.iter().filter(|_| handler == Some(Handler::Kubectl)).map(drain).collect();
        while now() < deadline {
            meanwhile(scene, now() - noticed);
            let is_done = match handler {
                None => true,
                Some(Handler::Kubectl) => drains.iter_mut().all(|drain| !drain.is_running()),
                Some(Handler::LastCall) => self.machines.iter().all(|machine| is_true(machine, "Drained")),
            };
            if is_done {
                break;
            }
            sleep(0.2_f64.min(deadline - now()));
        }
        self.machines.iter_mut().for_each(Machine::pull_the_plug);
        clients
    }
}

/// The chart, with its agents on the machines only, as all would read the same cloud.
fn install<'a>(scene: &'a Scene, machines: &[Machine], cloud: &Cloud) -> Release<'a> {
    for machine in machines {
        tool(
            "sh",
            &["-c", &format!("{} -n k8s.io images import $0", machine.ctr()), &packaged("-image.tar")],
        );
    }
    let release = Release::install(scene, cloud, "--set nodeSelector.pool=spot");
    wait_until("the agents", || machines.iter().all(|machine| is_true(machine, "TerminationHandlerReady")));
    release
}

fn is_true(machine: &Machine, condition: &str) -> bool {
    api::condition(&api::get(&format!("/api/v1/nodes/{}", machine.name)), condition)["status"] == "True"
}

impl Drop for Pool {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "kubectl -n $0 get pods -o wide; kubectl -n $0 logs -l app --prefix --tail 10 --ignore-errors";
            eprintln!("{}", try_tool("sh", &["-c", script, &self.scene.name]).unwrap_or_else(|said| said));
        }
        self.scene
            .edit_node(&json!({"metadata": {"labels": {STAGE: null}}, "spec": {"unschedulable": null}}));
        api::delete(&format!("/api/v1/namespaces/{}/services", self.scene.name), 0);
    }
}
