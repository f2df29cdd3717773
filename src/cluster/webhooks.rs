//! The admission webhooks that every write to a Node depends on, and the pods that serve them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::{try_join, try_join_all};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1 as core;
use kube::api::{GetParams, ListParams};
use serde::Deserialize;
use tokio::time::sleep;

use super::decode::{self, Object};
use super::list::Query;
use super::{ApiError, Cluster, LOOKUP_TIMEOUT, api, label_selector};
use crate::model::{DrainSpec, Pod, Uid};
use crate::plan::needed_by_webhooks;

/// How often the pods are listed again, for as long as one of them is on this node.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How long a lookup that fails is tried. The pods have stopped waiting for it long before.
const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct ServiceName {
    namespace: String,
    name: String,
}

/// A Service's pods.
struct Backend {
    namespace: String,
    selector: String,
}

impl Cluster {
    /// For a plan that is only shown: adds the pods that a drain would keep.
    pub async fn with_kept_pods(&self, spec: DrainSpec) -> DrainSpec {
        if !spec.may_come_back {
            return spec;
        }
        let lookup = || async { self.pods_of(&self.webhook_backends().await?).await };
        let webhooks = self.client.retry_with_timeout(LOOKUP_TIMEOUT, lookup).await.unwrap_or_default();
        DrainSpec { kept: needed_by_webhooks(&webhooks, &self.node), ..spec }
    }

    /// Calls `tell` with the pods to keep on this node, and again every 5 s while one of a webhook's pods runs here.
    pub async fn follow_kept_pods(self, tell: impl Fn(BTreeSet<Uid>)) {
        let backends = self.client.retry_forbidden(TIMEOUT, || self.webhook_backends()).await;
        let backends = backends.unwrap_or_else(|error| {
            self.reporter.warn(format!(
                "no pod is kept for a webhook on Nodes, as those cannot be looked up: {error}"
            ));
            Vec::new()
        });
        loop {
            // After a failure the last answer stands.
            if let Ok(webhooks) = self.client.retry_forbidden(TIMEOUT, || self.pods_of(&backends)).await {
                tell(needed_by_webhooks(&webhooks, &self.node));
                if !webhooks.iter().flatten().any(|pod| pod.node == *self.node && pod.is_active()) {
                    return;
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// One for each fail-closed webhook on Nodes that runs in the cluster.
    async fn webhook_backends(&self) -> Result<Vec<Backend>, ApiError> {
        let query =
            |api| Query::new(api, ["list webhooks"; 2], ListParams::default(), services_for_nodes).cached();
        let (validating, mutating) = (
            query(api::<ValidatingWebhookConfiguration>(None)),
            query(api::<MutatingWebhookConfiguration>(None)),
        );
        let (validating, mutating) = try_join(self.list(&validating), self.list(&mutating)).await?;
        let services: BTreeSet<_> = validating.items.into_iter().chain(mutating.items).flatten().collect();
        let backends = try_join_all(services.into_iter().map(|service| self.backend(service))).await?;
        Ok(backends.into_iter().flatten().collect())
    }

    /// `None` if there is no such Service, or it selects no pods.
    async fn backend(
        &self,
        ServiceName { namespace, name }: ServiceName,
    ) -> Result<Option<Backend>, ApiError> {
        #[derive(Default, Deserialize)]
        struct Spec {
            selector: Option<BTreeMap<String, String>>,
        }

        let request = api::<core::Service>(Some(&namespace)).get(&name, &GetParams::default())?;
        let service: Object<Spec, serde::de::IgnoredAny> = match self.read("get service", request).await {
            Err(error) if error.is_not_found() => return Ok(None),
            service => service?,
        };
        let selector = label_selector(service.spec.and_then(|spec| spec.selector).unwrap_or_default());
        Ok((!selector.is_empty()).then_some(Backend { namespace, selector }))
    }

    async fn pods_of(&self, backends: &[Backend]) -> Result<Vec<Vec<Pod>>, ApiError> {
        let lists = backends.iter().map(|Backend { namespace, selector }| async move {
            let (api, params) = (api::<core::Pod>(Some(namespace)), ListParams::default().labels(selector));
            Ok(self.list(&Query::new(api, ["list webhook pods"; 2], params, decode::pod)).await?.items)
        });
        try_join_all(lists).await
    }
}

/// The Services of those of a configuration's webhooks that reject an update of a Node when they cannot be reached.
///
/// An `objectSelector` or `matchConditions` is taken to match: keeping a pod in vain costs less than a node that stays cordoned.
fn services_for_nodes(json: &str) -> serde_json::Result<Vec<ServiceName>> {
    #[derive(Deserialize)]
    struct Configuration {
        webhooks: Option<Vec<Webhook>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Webhook {
        failure_policy: Option<String>,
        client_config: ClientConfig,
        rules: Option<Vec<Rule>>,
    }
    #[derive(Deserialize)]
    struct ClientConfig {
        service: Option<ServiceName>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Rule {
        api_groups: Vec<String>,
        operations: Vec<String>,
        resources: Vec<String>,
        scope: String,
    }

    let has = |list: &[String], wanted: &[&str]| {
        list.iter().any(|item| item == "*" || wanted.contains(&item.as_str()))
    };
    let is_about_nodes = |rule: &Rule| {
        has(&rule.api_groups, &[""])
            && has(&rule.operations, &["UPDATE"])
            && has(&rule.resources, &["nodes", "nodes/*", "*/*"])
            && rule.scope != "Namespaced"
    };
    let webhooks = serde_json::from_str::<Configuration>(json)?.webhooks.into_iter().flatten();
    let fail_closed = webhooks.filter(|webhook| webhook.failure_policy.as_deref() != Some("Ignore"));
    let on_nodes = fail_closed.filter(|webhook| webhook.rules.iter().flatten().any(is_about_nodes));
    Ok(on_nodes.filter_map(|webhook| webhook.client_config.service).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn counts(rule: &Value, others: &Value) -> bool {
        let mut webhook = json!({
            "clientConfig": {"service": {"namespace": "policy", "name": "admission"}},
            "rules": [{"apiGroups": [""], "operations": ["UPDATE"], "resources": ["nodes"], "scope": "*"}],
        });
        webhook["rules"][0].as_object_mut().unwrap().extend(rule.as_object().unwrap().clone());
        webhook.as_object_mut().unwrap().extend(others.as_object().unwrap().clone());
        !services_for_nodes(&json!({"webhooks": [webhook]}).to_string()).unwrap().is_empty()
    }

    #[test]
    fn only_a_fail_closed_webhook_in_the_cluster_that_sees_updates_of_nodes_counts() {
        let same = json!({});
        let wildcards = json!({"apiGroups": ["*"], "operations": ["*"], "resources": ["*"]});
        assert!(
            counts(&same, &same)
                && counts(&wildcards, &same)
                && counts(&json!({"resources": ["*/*"]}), &same)
        );
        for rule in [
            json!({"resources": ["pods", "nodes/status"]}),
            json!({"operations": ["CREATE", "DELETE"]}),
            json!({"apiGroups": ["longhorn.io"]}),
            json!({"resources": ["*"], "scope": "Namespaced"}),
        ] {
            assert!(!counts(&rule, &same), "{rule}");
        }
        assert!(!counts(&same, &json!({"failurePolicy": "Ignore"})));
        assert!(!counts(&same, &json!({"clientConfig": {"url": "https://example.com"}})));
    }
}
