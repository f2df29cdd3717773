//! Lists, decoded as they arrive, so that memory follows the number of objects and not the size of the reply.

use kube::api::ListParams;
use kube::client::Body;
use serde::Deserialize;

use super::client::{SILENCE_TIMEOUT, next_chunk};
use super::splitter::Splitter;
use super::{ApiError, Cluster};

/// Which objects to read, and how to decode each.
pub(super) struct Query<T> {
    pub api: kube::core::Request,
    /// The operations' names in logs and metrics.
    pub listing: &'static str,
    pub watching: &'static str,
    pub params: ListParams,
    pub decode: fn(&str) -> serde_json::Result<T>,
    /// Makes the best of an object that `decode` cannot read.
    pub salvage: fn(&str) -> Option<T>,
    /// A longer list is an error.
    pub max_items: usize,
    pub is_metadata_only: bool,
}

pub(super) struct List<T> {
    pub items: Vec<T>,
    /// How many more objects there are, of which nothing could be read.
    pub unreadable: usize,
    /// The version from which to watch.
    pub version: String,
    /// About how many objects the later pages have. The server says so only for a list with no selector.
    pub remaining: usize,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new(), unreadable: 0, version: String::new(), remaining: 0 }
    }
}

impl<T> Query<T> {
    pub fn new(
        api: kube::core::Request,
        [listing, watching]: [&'static str; 2],
        params: ListParams,
        decode: fn(&str) -> serde_json::Result<T>,
    ) -> Self {
        Self {
            api,
            listing,
            watching,
            params,
            decode,
            salvage: |_| None,
            max_items: usize::MAX,
            is_metadata_only: false,
        }
    }

    /// The same, from the API server's cache, which may be behind.
    pub fn cached(self) -> Self {
        Self { params: self.params.match_any(), ..self }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMetadata {
    pub resource_version: String,
    #[serde(rename = "continue")]
    continue_token: String,
    remaining_item_count: usize,
}

/// What any object can be known by.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    namespace: String,
    name: String,
    pub resource_version: String,
}

impl Identity {
    pub fn of(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_str::<Object>(json).map(|object| object.metadata)
    }
}

impl Cluster {
    /// Reads it in pages if the client has a page size, unless it comes from the cache, which has none.
    pub(super) async fn list<T: Send>(&self, query: &Query<T>) -> Result<List<T>, ApiError> {
        let limit = self.client.limits.page_size.filter(|_| query.params.resource_version.is_none());
        let mut params = ListParams { limit, ..query.params.clone() };
        let mut list = List::default();
        while self.next_page(query, &mut params, &mut list).await? {}
        Ok(list)
    }

    /// Adds one page to `list`, and moves `params` on. Returns whether there is another.
    pub(super) async fn next_page<T: Send>(
        &self,
        query: &Query<T>,
        params: &mut ListParams,
        list: &mut List<T>,
    ) -> Result<bool, ApiError> {
        let request =
            if query.is_metadata_only { query.api.list_metadata(params) } else { query.api.list(params) };
        let body = self.client.open(query.listing, request?).await?;
        let page = self.read_page(query, body, list).await;
        let page = page.inspect_err(|error| self.client.failed(query.listing, error))?;
        (list.version, list.remaining) = (page.resource_version, page.remaining_item_count);
        params.continue_token = Some(page.continue_token).filter(|token| !token.is_empty());
        Ok(params.continue_token.is_some())
    }

    async fn read_page<T: Send>(
        &self,
        query: &Query<T>,
        mut body: Body,
        list: &mut List<T>,
    ) -> Result<ListMetadata, ApiError> {
        let mut splitter = Splitter::default();
        let mut take = |json: &str| match self.decode(query, json) {
            _ if list.items.len() >= query.max_items => {
                Err(ApiError::TooLarge(format!("over {} items", query.max_items)))
            }
            item => {
                list.unreadable += usize::from(item.is_none());
                list.items.extend(item);
                Ok(())
            }
        };
        while let Some(chunk) = next_chunk(&mut body, SILENCE_TIMEOUT).await? {
            splitter.push(&chunk, &mut take)?;
        }
        splitter.finish(&mut take)
    }

    /// Reports an object that cannot be read in full.
    pub(super) fn decode<T>(&self, query: &Query<T>, json: &str) -> Option<T> {
        let error = match (query.decode)(json) {
            Ok(item) => return Some(item),
            Err(error) => error,
        };
        let Identity { namespace, name, .. } = Identity::of(json).unwrap_or_default();
        let salvaged = (query.salvage)(json);
        let consequence = if salvaged.is_some() { "only its metadata is used" } else { "it is left out" };
        self.reporter
            .warn(format!("{}: {namespace}/{name} cannot be read, so {consequence}: {error}", query.listing));
        salvaged
    }
}
