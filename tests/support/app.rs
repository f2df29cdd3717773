//! A Deployment under the real controllers, whose pods a test places and starts by hand.

use serde_json::{Value, json};

use super::pod::{Draft, Pod};
use super::scene::Scene;
use super::{api, kubelet, wait_for, wait_until};

pub struct App {
    pub name: String,
    namespace: String,
    /// Those that it began with on the scene's node.
    pub pods: Vec<Pod>,
    /// A Node with no kubelet.
    pub elsewhere: String,
}

impl App {
    /// `spec` is the Deployment's. Its pods run on the scene's node, but for `there` of them.
    pub fn deploy(scene: &Scene, draft: Draft, spec: Value, there: usize) -> Self {
        let (name, namespace) =
            (draft.object["metadata"]["name"].clone(), draft.object["metadata"]["namespace"].clone());
        let (name, namespace) = (api::text(&name), api::text(&namespace));
        let replicas = usize::try_from(spec["replicas"].as_u64().unwrap_or(1)).unwrap();
        let draft =
            draft.app(&name).set(&["spec", "nodeName"], Value::Null).set(&["spec", "schedulerName"], "none");
        draft.deploy("Deployment", spec);
        let elsewhere = scene.add_node(&format!("for-{name}"));
        let mut app = Self { name, namespace, pods: Vec::new(), elsewhere };
        app.pods = (there..replicas).map(|_| app.place(&scene.node)).collect();
        (0..there).for_each(|_| drop(app.start_one_elsewhere()));
        app.pods.iter().for_each(|pod| pod.wait_until_running(scene));
        app
    }

    /// `web`, with a Service and all of its pods on the scene's node.
    pub fn serving(scene: &Scene, replicas: usize) -> Self {
        Self::deploy(scene, scene.pod("web"), json!({"replicas": replicas}), 0).exposed(&json!({}))
    }

    /// `web`, with one pod that asks to be replaced, and no Service.
    pub fn asking(scene: &Scene) -> Self {
        Self::deploy(scene, scene.pod("web").annotated("last-call/removal", "replace"), json!({}), 0)
    }

    /// Gives it a Service. `changes` are to the Service's spec.
    pub fn exposed(self, changes: &Value) -> Self {
        let mut spec = json!({"selector": {"app": self.name}, "ports": [{"port": 80}]});
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let service = json!({"metadata": {"name": self.name}, "spec": spec});
        api::create(&format!("/api/v1/namespaces/{}/services", self.namespace), &service);
        self
    }

    pub fn path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/{}", self.namespace, self.name)
    }

    pub fn all(&self) -> Vec<Value> {
        api::list(&format!("/api/v1/namespaces/{}/pods?labelSelector=app={}", self.namespace, self.name))
    }

    pub fn unscheduled(&self) -> Pod {
        wait_for("a new pod", || self.all().iter().find(|pod| pod["spec"]["nodeName"].is_null()).map(Pod::of))
    }

    pub fn place(&self, node: &str) -> Pod {
        let pod = self.unscheduled();
        let binding = json!({"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": node}});
        api::create(&format!("{}/binding", pod.path()), &binding);
        pod
    }

    pub fn start_one_elsewhere(&self) -> Pod {
        let pod = self.place(&self.elsewhere);
        kubelet::run(&pod);
        pod
    }

    /// Says of the next new pod what the scheduler does when no node will take it.
    pub fn find_no_room(&self) {
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        api::patch(
            &format!("{}/status", self.unscheduled().path()),
            &json!({"status": {"conditions": [condition]}}),
        );
    }

    /// Puts the next new pod elsewhere, with an image that cannot be pulled.
    pub fn fail_one_elsewhere(&self) {
        let waiting = json!({"waiting": {"reason": "ImagePullBackOff"}});
        let container = json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": waiting});
        let status = format!("{}/status", self.place(&self.elsewhere).path());
        api::patch(&status, &json!({"status": {"containerStatuses": [container]}}));
    }

    /// How many of its first pods run with no owner.
    pub fn detached(&self) -> usize {
        let is_detached = |pod: &Value| {
            pod["metadata"]["ownerReferences"].is_null() && pod["metadata"]["deletionTimestamp"].is_null()
        };
        self.all().iter().filter(|pod| is_detached(pod)).count()
    }

    #[track_caller]
    pub fn wait_until_detached(&self, pods: usize) {
        wait_until("pods to be detached", || self.detached() == pods);
        self.unscheduled();
    }

    #[track_caller]
    pub fn wait_until_put_back(&self) {
        wait_until("the pods to be as they were", || {
            let is_back = |pod: &Pod| pod.annotation("last-call/released").is_null() && pod.is_untouched();
            self.all().len() == self.pods.len() && self.detached() == 0 && self.pods.iter().all(is_back)
        });
    }

    pub fn deleted(&self) -> usize {
        self.pods.iter().filter(|pod| pod.is_deleted()).count()
    }
}
