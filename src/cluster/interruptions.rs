//! Interruptions: last-call's own kind, which the cluster may lack.

use jiff::Timestamp;
use kube::api::{DeleteParams, GetParams, ListParams, Patch};
use serde::Deserialize;
use serde_json::json;

use super::list::{List, Query};
use super::{ApiError, Cluster, NODE_LABEL};
use crate::format::name_prefix;
use crate::model::{Happened, Interruption};

pub const INTERRUPTIONS: &str = "interruptions.history.last-call";
const API_VERSION: &str = "history.last-call/v1";
const MAX_LABEL: usize = 63;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub name: String,
    pub creation_timestamp: Timestamp,
}

pub struct Page {
    pub items: Vec<Stored>,
    /// About how many come after these.
    pub remaining: usize,
    /// `None` for the last.
    pub next: Option<String>,
}

fn api() -> kube::core::Request {
    kube::core::Request::new(format!("/apis/{API_VERSION}/interruptions"))
}

impl Cluster {
    /// If there is one of this name already, it stays as it is, and its status is returned.
    pub async fn create_interruption(
        &self,
        interruption: &Interruption,
    ) -> Result<Option<Happened>, ApiError> {
        let (name, Interruption { spec, status }) = (interruption.name(), interruption);
        let metadata = json!({ "name": name, "labels": { NODE_LABEL: name_prefix(&spec.node, MAX_LABEL) } });
        let body = json!({ "apiVersion": API_VERSION, "kind": "Interruption", "metadata": metadata, "spec": spec, "status": status });
        match self
            .write("create interruption", api().create(&self.post_params(), body.to_string().into())?)
            .await
        {
            Err(error) if error.is_conflict() => {
                let request = api().get(&name, &GetParams::default())?;
                Ok(Some(self.read::<Interruption>("get interruption", request).await?.status))
            }
            created => created.map(|()| None),
        }
    }

    pub async fn update_interruption(&self, interruption: &Interruption) -> Result<(), ApiError> {
        let request = api().patch(&interruption.name(), &self.patch_params(), &Patch::Merge(interruption))?;
        self.write("patch interruption", request).await
    }

    pub async fn delete_interruption(&self, name: &str) -> Result<(), ApiError> {
        self.write("delete interruption", api().delete(name, &DeleteParams::default())?).await
    }

    /// Only their metadata. `from` is the `next` of the page before.
    pub async fn interruptions(&self, limit: u32, from: Option<String>) -> Result<Page, ApiError> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Stored,
        }

        let mut params = ListParams { continue_token: from, ..ListParams::default().limit(limit) };
        let decode = |json: &str| serde_json::from_str::<Object>(json).map(|object| object.metadata);
        let query = Query {
            is_metadata_only: true,
            ..Query::new(api(), ["list interruptions"; 2], params.clone(), decode)
        };
        let mut page = List::default();
        self.next_page(&query, &mut params, &mut page).await?;
        Ok(Page { items: page.items, remaining: page.remaining, next: params.continue_token })
    }
}
