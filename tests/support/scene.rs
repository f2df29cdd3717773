//! One test's part of the shared cluster: a Node, a namespace, and a credential by which the audit log knows it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, Once, PoisonError};

use serde_json::{Value, json};

use super::api::{self, SERVER, text};
use super::audit::{self, Calls};
use super::cloud::Cloud;
use super::kubelet::Kubelet;
use super::machine::forget_node;
use super::pod::{Draft, Pod};
use super::process::{Launch, Process, last_call};
use super::proxy::Proxy;
use super::{history, repository, testbed, tool, wait_for, wait_until};

const REAL_NODE: &str = "node-1";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
/// The role that ships for the systemd unit. A test holds the chart's against it.
pub const SHIPPED_ROLE: &str = "last-call-host";

pub struct Scene {
    pub name: String,
    pub node: String,
    /// The namespace and the name of the service account whose token the scene uses.
    account: [String; 2],
    pub token: String,
    pub folder: PathBuf,
    /// Where last-call finds the API server.
    pub server: String,
    audit_from: u64,
    pub kubelet: Option<Kubelet>,
    real: Option<MutexGuard<'static, ()>>,
    _seat: Option<Seat>,
}

impl Scene {
    /// On a Node of its own, whose kubelet the harness plays.
    pub fn new() -> Self {
        Self::unseated(Some(Seat::take()))
    }

    /// For callers that set their own limit on how many there are at once.
    pub fn extra() -> Self {
        Self::unseated(None)
    }

    fn unseated(seat: Option<Seat>) -> Self {
        let mut scene = Self::prepare(None, seat);
        scene.node = scene.add_node("node");
        scene.kubelet = Some(Kubelet::play(&scene.node));
        scene
    }

    /// On the one real kubelet, which tests take in turn.
    pub fn real() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self::prepare(Some(TURN.lock().unwrap_or_else(PoisonError::into_inner)), None)
    }

    fn prepare(real: Option<MutexGuard<'static, ()>>, seat: Option<Seat>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        static INSTALL: Once = Once::new();
        let name = format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let folder = testbed().join("scenes").join(&name);
        INSTALL.call_once(|| {
            let [role, crd] = ["systemd/rbac.yaml", "charts/last-call/files/crd.yaml"].map(repository);
            tool("kubectl", &["apply", "-f", &role, "-f", &crd]);
            wait_for("the CRD", || api::find(history::INTERRUPTIONS));
        });
        std::fs::create_dir_all(&folder).unwrap();
        api::create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        let audit_from = audit::position();
        let mut scene = Self {
            name: name.clone(),
            node: REAL_NODE.into(),
            account: Default::default(),
            token: String::new(),
            folder,
            server: SERVER.into(),
            audit_from,
            kubelet: None,
            real,
            _seat: seat,
        };
        scene.use_account(&name, "default");
        scene
    }

    /// Makes that service account the scene's credential, with the shipped role.
    pub fn use_account(&mut self, namespace: &str, name: &str) {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}");
        wait_for("the service account", || api::find(&path));
        self.token = text(&api::create(&format!("{path}/token"), &json!({"spec": {}}))["status"]["token"]);
        self.account = [namespace, name].map(Into::into);
        self.bind(SHIPPED_ROLE);
    }

    pub fn is_real(&self) -> bool {
        self.real.is_some()
    }

    /// Makes another real node the scene's. It is taken out of the cluster with the scene.
    pub fn move_to(&mut self, node: &str) {
        assert!(self.is_real());
        self.node = node.into();
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}", self.account.join(":"))
    }

    /// Gives the scene's credential this role, and no other.
    pub fn bind(&self, role: &str) {
        const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
        api::delete(&format!("{BINDINGS}/{}", self.name), 0);
        let role_ref = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        let subjects =
            json!([{"kind": "ServiceAccount", "namespace": self.account[0], "name": self.account[1]}]);
        api::create(
            BINDINGS,
            &json!({"metadata": {"name": self.name}, "roleRef": role_ref, "subjects": subjects}),
        );
        // The authorizer learns of it through a watch.
        let review = json!({"spec": {"user": self.user(), "resourceAttributes": {"verb": "get", "resource": "nodes"}}});
        wait_until("the role to take effect", || {
            text(&api::create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["reason"]).contains(role)
        });
    }

    /// Another Node, whose kubelet the harness plays, with the label `pool` set to the scene's name.
    pub fn add_to_pool(&self, suffix: &str) -> (String, Kubelet) {
        let name = self.add_node(suffix);
        api::patch(&format!("/api/v1/nodes/{name}"), &json!({"metadata": {"labels": {"pool": self.name}}}));
        let kubelet = Kubelet::play(&name);
        (name, kubelet)
    }

    /// Gives the scene's credential the shipped role, less some `(verb, resource)`.
    pub fn deny(&self, denied: &[(&str, &str)]) {
        let mut rules = Vec::new();
        for rule in api::get(&format!("{ROLES}/{SHIPPED_ROLE}"))["rules"].as_array().unwrap() {
            for resource in rule["resources"].as_array().unwrap() {
                let verbs = rule["verbs"].as_array().unwrap().iter();
                let granted = verbs.filter(|verb| !denied.contains(&(&text(verb), &text(resource))));
                rules.extend(granted.map(
                    |verb| json!({"apiGroups": rule["apiGroups"], "resources": [resource], "verbs": [verb]}),
                ));
            }
        }
        let role = api::create(ROLES, &json!({"metadata": {"generateName": "less-"}, "rules": rules}));
        self.bind(&text(&role["metadata"]["name"]));
    }

    pub fn add_node(&self, suffix: &str) -> String {
        let name = format!("{}-{suffix}", self.name);
        api::create(
            "/api/v1/nodes",
            &json!({"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}}),
        );
        api::patch(&format!("/api/v1/nodes/{name}"), &json!({"spec": {"taints": null}}));
        name
    }

    /// From now on, last-call reaches the API server through the proxy.
    pub fn proxy(&mut self) -> Proxy {
        let proxy = Proxy::start();
        self.server = proxy.server.url();
        proxy
    }

    pub fn pod(&self, name: &str) -> Draft<'_> {
        Draft::new(self, name)
    }

    /// Starts many pods at once.
    pub fn pods<'a>(&'a self, name: &str, count: usize, shape: impl Fn(Draft<'a>) -> Draft<'a>) -> Vec<Pod> {
        let pods: Vec<_> =
            (0..count).map(|index| shape(self.pod(&format!("{name}-{index}")).app(name)).create()).collect();
        for pod in &pods {
            pod.wait_until_running(self);
        }
        pods
    }

    pub fn pods_here(&self) -> Vec<Value> {
        api::list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", self.node))
    }

    /// Waits for a controller's pods to run, and returns them.
    pub fn deployed(&self, app: &str, count: usize) -> Vec<Pod> {
        let pods = wait_for(app, || {
            let pods = self.pods_here().into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == app);
            Some(pods.map(|pod| Pod::of(&pod)).collect::<Vec<_>>()).filter(|pods| pods.len() == count)
        });
        for pod in &pods {
            pod.wait_until_running(self);
        }
        pods
    }

    /// A budget over the pods of one app, which must be running. Returns its path once its status is worked out.
    pub fn budget(&self, name: &str, app: &str, min_available: u32) -> String {
        let path = self.add_budget(name, app, json!({"minAvailable": min_available}));
        let running = self.pods_here().iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).count();
        wait_until("the budget's status", || api::get(&path)["status"]["currentHealthy"] == running);
        path
    }

    /// `spec` has the limit. Returns the budget's path.
    pub fn add_budget(&self, name: &str, app: &str, mut spec: Value) -> String {
        let budgets = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", self.name);
        spec["selector"] = json!({"matchLabels": {"app": app}});
        api::create(&budgets, &json!({"metadata": {"name": name}, "spec": spec}));
        format!("{budgets}/{name}")
    }

    pub fn node_path(&self) -> String {
        format!("/api/v1/nodes/{}", self.node)
    }

    pub fn read_node(&self) -> Value {
        api::get(&self.node_path())
    }

    pub fn edit_node(&self, patch: &Value) {
        api::patch(&self.node_path(), patch);
    }

    pub fn is_cordoned(&self) -> bool {
        self.read_node()["spec"]["unschedulable"] == true
    }

    /// All of the node that last-call could change.
    pub fn marks(&self) -> Value {
        let node = self.read_node();
        let (metadata, spec) = (&node["metadata"], &node["spec"]);
        let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
        // The controller manager adds this in its own time.
        annotations.remove("node.alpha.kubernetes.io/ttl");
        let conditions =
            ["DrainInProgress", "Drained", "MaintenancePlanned"].map(|kind| api::condition(&node, kind));
        json!([spec["unschedulable"], spec["taints"], metadata["labels"], annotations, conditions])
    }

    #[track_caller]
    pub fn wait_for_marks(&self, marks: &Value) {
        wait_until("the node to be as it was", || self.marks() == *marks);
    }

    /// Null if there is none, or if it is no JSON.
    pub fn record(&self) -> Value {
        serde_json::from_str(&text(&self.read_node()["metadata"]["annotations"]["last-call/state"]))
            .unwrap_or_default()
    }

    pub fn wait_until_drained(&self) {
        wait_until("the condition Drained", || {
            api::condition(&self.read_node(), "Drained")["status"] == "True"
        });
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// `user` is the inside of the user's entry.
    pub fn kubeconfig_for(&self, user: &str) -> String {
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: scene\n\
             clusters:\n- name: scene\n  cluster:\n    server: {}\n    certificate-authority: {}\n\
             contexts:\n- name: scene\n  context: {{cluster: scene, user: scene}}\n\
             users:\n- name: scene\n  user: {{{user}}}\n",
            self.server,
            testbed().join("ca.crt").display(),
        )
    }

    pub fn kubeconfig(&self) -> String {
        let (path, content) =
            (self.folder.join("kubeconfig"), self.kubeconfig_for(&format!("token: {}", self.token)));
        // A process that is running may be reading it.
        if std::fs::read_to_string(&path).ok().as_ref() != Some(&content) {
            self.write("kubeconfig", content);
        }
        path.display().to_string()
    }

    /// Points a command at this scene's node, with its credential.
    pub fn aim(&self, mut command: Command) -> Command {
        command.env("KUBECONFIG", self.kubeconfig()).env("NODE_NAME", &self.node);
        command
    }

    pub fn command(&self, words: &str) -> Command {
        self.aim(last_call(words))
    }

    pub fn agent_command(&self, cloud: &Cloud, words: &str) -> Command {
        self.command(&format!("run {} -o json {words}", cloud.flags()))
    }

    pub fn agent(&self, cloud: &Cloud, words: &str) -> Process {
        self.agent_command(cloud, words).start().armed()
    }

    pub fn calls(&self) -> Calls {
        self.calls_by(&self.user())
    }

    /// The played kubelet's calls are among the administrator's.
    pub fn calls_by(&self, user: &str) -> Calls {
        // The server logs a request just after it has replied. This one's round trip is time for that.
        self.read_node();
        Calls::read(self.audit_from, user)
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if !self.is_real() {
            return;
        }
        let controllers = [
            "apps/v1/deployments",
            "apps/v1/replicasets",
            "apps/v1/daemonsets",
            "apps/v1/statefulsets",
            "batch/v1/jobs",
        ];
        for (group, kind) in controllers.map(|path| path.rsplit_once('/').unwrap()) {
            api::delete(&format!("/apis/{group}/namespaces/{}/{kind}", self.name), 0);
        }
        api::delete(&format!("/api/v1/namespaces/{}/pods", self.name), 1);
        if self.node != REAL_NODE {
            return forget_node(&self.node);
        }
        wait_until("the node to be empty", || {
            self.pods_here().iter().map(|pod| api::delete(&Pod::of(pod).path(), 1)).count() == 0
        });
        last_call(&format!("restore --force {REAL_NODE}"))
            .env("KUBECONFIG", testbed().join("admin.kubeconfig"))
            .run();
        // The next scene's notices have the same IDs, and must not count as restored.
        self.edit_node(&json!({"metadata": {"annotations": {"last-call/state": null}}}));
    }
}

/// With more scenes at work than this to a core, they would starve each other of time.
struct Seat;

static SEATS: LazyLock<(Mutex<usize>, Condvar)> =
    LazyLock::new(|| (Mutex::new(3 * std::thread::available_parallelism().unwrap().get()), Condvar::new()));

impl Seat {
    fn take() -> Self {
        *SEATS.1.wait_while(SEATS.0.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
        Self
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        *SEATS.0.lock().unwrap() += 1;
        SEATS.1.notify_one();
    }
}
