//! Which apps of a namespace have been left without a pod that serves, however briefly.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use super::api::{self, text};

/// Follows the pods until it is dropped.
pub struct Availability(Arc<Mutex<BTreeSet<String>>>);

impl Availability {
    /// Jobs are left out, as they are meant to end.
    pub fn watch(namespace: &str) -> Self {
        let (dark, pods) = (
            Arc::<Mutex<BTreeSet<_>>>::default(),
            format!("/api/v1/namespaces/{namespace}/pods?labelSelector=!job-name"),
        );
        let noted = Arc::downgrade(&dark);
        std::thread::spawn(move || {
            // The app of each pod that serves, by UID.
            let mut serving = BTreeMap::new();
            while noted.strong_count() > 0 {
                for (event, pod) in api::watch(&pods) {
                    let (metadata, Some(dark)) = (&pod["metadata"], noted.upgrade()) else { return };
                    let was = serving.remove(&text(&metadata["uid"]));
                    let is_ready = api::condition(&pod, "Ready")["status"] == "True";
                    if event != "DELETED" && is_ready && metadata["deletionTimestamp"].is_null() {
                        serving.insert(text(&metadata["uid"]), text(&metadata["labels"]["app"]));
                    }
                    dark.lock().unwrap().extend(was.filter(|app| serving.values().all(|other| other != app)));
                }
            }
        });
        Self(dark)
    }

    pub fn outages(&self) -> BTreeSet<String> {
        self.0.lock().unwrap().clone()
    }
}
