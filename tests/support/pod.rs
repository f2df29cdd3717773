//! Pods for a scene: how to describe one, and how to look at it afterwards.

use serde_json::{Value, json};

use super::api::{self, text};
use super::scene::Scene;
use super::{testbed, wait_until};

pub struct Draft<'a> {
    scene: &'a Scene,
    pub object: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl<'a> Draft<'a> {
    /// By default it has a controller, asks for 30 s of grace, and stops at once.
    pub fn new(scene: &'a Scene, name: &str) -> Self {
        let object = json!({
            "metadata": {"name": name, "namespace": scene.name, "labels": {"app": name}},
            "spec": {
                "nodeName": scene.node,
                "automountServiceAccountToken": false,
                "containers": [{"name": "main", "image": "testbed.local/busybox:1"}],
                "volumes": [],
            },
        });
        let draft = Self { scene, object }.owned_by("ReplicaSet");
        if scene.is_real() { draft.keeping_a_diary().needs(0) } else { draft }
    }

    fn keeping_a_diary(mut self) -> Self {
        self.object["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "diary", "mountPath": "/diary"}]);
        let diary = testbed().join("diary").join(&self.scene.name);
        self.volume(&json!({"name": "diary", "hostPath": {"path": diary, "type": "DirectoryOrCreate"}}))
    }

    pub fn set(mut self, path: &[&str], value: impl Into<Value>) -> Self {
        *path.iter().fold(&mut self.object, |object, key| &mut object[*key]) = value.into();
        self
    }

    pub fn annotated(self, key: &str, value: &str) -> Self {
        self.set(&["metadata", "annotations", key], value)
    }

    pub fn app(self, app: &str) -> Self {
        self.set(&["metadata", "labels", "app"], app)
    }

    pub fn grace(self, seconds: u32) -> Self {
        self.set(&["spec", "terminationGracePeriodSeconds"], seconds)
    }

    /// Takes this long to stop, and then exits 0.
    pub fn needs(self, seconds: u32) -> Self {
        self.on_sigterm(&format!("sleep {seconds}; note finished; exit 0"))
            .annotated("test/needs", &seconds.to_string())
    }

    /// For the real kubelet. `note WORD` writes the word and the time to the pod's diary.
    pub fn on_sigterm(mut self, commands: &str) -> Self {
        let note = r#"note() { echo "$1 $(cut -d' ' -f1 /proc/uptime)" >>/diary/$HOSTNAME; }"#;
        let script = format!("{note}; trap 'note sigterm; {commands}' TERM; note started; sleep 9999 & wait");
        self.object["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
        self
    }

    /// The played kubelet never reports it stopped.
    pub fn never_stops(self) -> Self {
        self.annotated("test/needs", "never")
    }

    /// A kind that Kubernetes does not have is taken for an operator's.
    pub fn owned_by(self, kind: &str) -> Self {
        let group = match kind {
            "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apps",
            "Job" => "batch",
            _ => "test.example",
        };
        self.owned_from(group, kind)
    }

    /// The garbage collector cannot look up an owner of the version `v0`, so it leaves the pod alone.
    pub fn owned_from(self, group: &str, kind: &str) -> Self {
        let name = text(&self.object["metadata"]["name"]);
        let owner = json!({"apiVersion": format!("{group}/v0"), "kind": kind, "name": name, "uid": format!("{kind}-{name}"), "controller": true});
        self.set(&["metadata", "ownerReferences"], json!([owner]))
    }

    pub fn bare(self) -> Self {
        self.set(&["metadata", "ownerReferences"], Value::Null)
    }

    /// In kube-system, which all scenes share, so its name gets the scene's in front.
    pub fn system(self) -> Self {
        let name = format!("{}-{}", self.scene.name, text(&self.object["metadata"]["name"]));
        self.set(&["metadata", "name"], name).set(&["metadata", "namespace"], "kube-system")
    }

    pub fn node_critical_daemon(self) -> Self {
        self.owned_by("DaemonSet").set(&["spec", "priorityClassName"], "system-node-critical")
    }

    pub fn on(self, node: &str) -> Self {
        self.set(&["spec", "nodeName"], node)
    }

    pub fn volume(mut self, volume: &Value) -> Self {
        self.object["spec"]["volumes"].as_array_mut().unwrap().push(volume.clone());
        self
    }

    /// It finds its deadline in the file `/info/deadline`.
    pub fn reading_its_deadline(mut self) -> Self {
        let item = json!({"path": "deadline", "fieldRef": {"fieldPath": "metadata.annotations['last-call/deadline']"}});
        if let Some(mounts) = self.object["spec"]["containers"][0]["volumeMounts"].as_array_mut() {
            mounts.push(json!({"name": "info", "mountPath": "/info"}));
        }
        self.volume(&json!({"name": "info", "downwardAPI": {"items": [item]}}))
    }

    pub fn that_can_complete(self) -> Self {
        self.set(&["spec", "restartPolicy"], "Never")
    }

    pub fn empty_dir(self) -> Self {
        self.volume(&json!({"name": "scratch", "emptyDir": {}}))
    }

    pub fn claim(self, claim: &str) -> Self {
        self.volume(&json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}))
    }

    /// Creates it, and does not wait for it to run.
    pub fn create(self) -> Pod {
        let namespace = text(&self.object["metadata"]["namespace"]);
        Pod::of(&api::create(&format!("/api/v1/namespaces/{namespace}/pods"), &self.object))
    }

    pub fn start(self) -> Pod {
        let scene = self.scene;
        let pod = self.create();
        pod.wait_until_running(scene);
        pod
    }

    /// Has a real controller of this kind make the pods. `spec` is the controller's, less its template.
    pub fn deploy(mut self, kind: &str, mut spec: Value) {
        let Value::Object(mut metadata) = self.object["metadata"].take() else { unreachable!() };
        let (name, namespace) =
            (metadata.remove("name").unwrap(), text(&metadata.remove("namespace").unwrap()));
        metadata.remove("ownerReferences");
        let group = if kind == "Job" { "batch" } else { "apps" };
        if kind != "Job" {
            spec["selector"] = json!({"matchLabels": metadata["labels"]});
        }
        spec["template"] = json!({"metadata": metadata, "spec": self.object["spec"]});
        let path = format!("/apis/{group}/v1/namespaces/{namespace}/{}s", kind.to_lowercase());
        api::create(&path, &json!({"metadata": {"name": name}, "spec": spec}));
    }

    /// For `deploy`: the scheduler places the pod, and so heeds the cordon.
    pub fn scheduled(self) -> Self {
        let node = self.scene.node.clone();
        self.set(&["spec", "nodeName"], Value::Null)
            .set(&["spec", "nodeSelector", "kubernetes.io/hostname"], node)
    }
}

impl Pod {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
        }
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// `None` once this very pod has gone.
    pub fn read(&self) -> Option<Value> {
        api::find(&self.path()).filter(|object| object["metadata"]["uid"] == *self.uid)
    }

    pub fn is_gone(&self) -> bool {
        self.read().is_none()
    }

    pub fn is_deleted(&self) -> bool {
        self.read().is_none_or(|object| !object["metadata"]["deletionTimestamp"].is_null())
    }

    pub fn is_marked(&self) -> bool {
        self.read().is_some_and(|object| api::condition(&object, "DisruptionTarget")["status"] == "True")
    }

    pub fn annotation(&self, key: &str) -> Value {
        self.read().unwrap_or_default()["metadata"]["annotations"][key].clone()
    }

    pub fn is_untouched(&self) -> bool {
        !self.is_deleted() && !self.is_marked()
    }

    pub fn wait_until_running(&self, scene: &Scene) {
        wait_until(&format!("{} to run", self.id()), || {
            let ready =
                self.read().is_some_and(|object| api::condition(&object, "Ready")["status"] == "True");
            ready && (!scene.is_real() || self.noted(scene, "started").is_some())
        });
    }

    pub fn finish(&self, phase: &str) {
        api::patch(&format!("{}/status", self.path()), &json!({"status": {"phase": phase}}));
    }

    /// When a pod on the real kubelet wrote this word to its diary, in seconds of uptime.
    pub fn noted(&self, scene: &Scene, word: &str) -> Option<f64> {
        let diary =
            std::fs::read_to_string(testbed().join("diary").join(&scene.name).join(&self.name)).ok()?;
        diary.lines().find_map(|line| line.strip_prefix(word)?.trim().parse().ok())
    }
}
