//! Builds a client from a kubeconfig, or from the pod's service account.

use std::path::PathBuf;
use std::time::Duration;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::certificates::explain;
use super::kubeconfig::{has_expired_oidc_token, names_a_proxy, normalize_config};
use super::locate::Search;
use super::transport::Transport;
use crate::error::root_cause;

/// kube puts no limit on a credential plugin.
pub const LOAD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("no kubeconfig at {0}; name one with --kubeconfig or LAST_CALL_KUBECONFIG")]
    NoneFound(String),
    #[error("kubeconfig {} cannot be read: {cause}; fix it, or pass another with --kubeconfig", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("{} is no kubeconfig, but of the kind {kind}; pass another with --kubeconfig", path.display())]
    OtherKind { path: PathBuf, kind: String },
    #[error(
        "kubeconfig {origin} cannot be used: {cause}; see what `kubectl config get-contexts` shows, and pass --context"
    )]
    NoContext { origin: String, cause: String },
    #[error(
        "the OIDC token in {0} has expired, or is missing; any kubectl command that calls the cluster renews it"
    )]
    ExpiredOidcToken(String),
    #[error("the pod's service account cannot be used: {0}; mount its token or pass --kubeconfig")]
    InCluster(String),
    #[error("the credential cannot be loaded: {cause}; check the certificates, token or plugin of {origin}")]
    Unusable { origin: String, cause: String },
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The user to act as, and its groups.
    pub impersonate: Option<(String, Vec<String>)>,
    pub search: Search,
}

pub struct Loaded {
    pub transport: Transport,
    /// The context and the server, for people to read.
    pub target: String,
}

impl Credentials {
    /// Reads every file afresh.
    pub(super) async fn load(&self, limit: Duration) -> Result<Loaded, CredentialsError> {
        let [to_locate, to_build] = [self.clone(), self.clone()];
        let located = on_thread(limit, move || to_locate.locate()).await;
        let located = located.ok_or_else(|| unusable("the kubeconfig", "reading it does not finish"))??;
        let origin = located.as_ref().map_or("this pod".into(), |located| located.origin.clone());
        let runtime = tokio::runtime::Handle::current();
        let (kubeconfig, named) = (located.map(|located| located.kubeconfig), origin.clone());
        let built = on_thread(limit, move || runtime.block_on(to_build.build(kubeconfig, &named))).await;
        built.ok_or_else(|| unusable(&origin, "the credential plugin does not finish"))?
    }

    async fn build(&self, kubeconfig: Option<Kubeconfig>, origin: &str) -> Result<Loaded, CredentialsError> {
        let (mut config, context) = if let Some(kubeconfig) = kubeconfig {
            let context = self.context.clone().or_else(|| kubeconfig.current_context.clone());
            let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
            let has_proxy = names_a_proxy(&kubeconfig, context.as_deref());
            let mut config =
                Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| match error {
                    KubeconfigError::CurrentContextNotSet
                    | KubeconfigError::LoadContext(_)
                    | KubeconfigError::LoadClusterOfContext(_) => {
                        CredentialsError::NoContext { origin: origin.into(), cause: error.to_string() }
                    }
                    error => unusable(origin, &error.to_string()),
                })?;
            normalize_config(&mut config, has_proxy);
            (config, format!("context {}", context.unwrap_or_default()))
        } else {
            let config =
                Config::incluster().map_err(|error| CredentialsError::InCluster(error.to_string()))?;
            (config, "this pod's cluster".into())
        };
        if has_expired_oidc_token(&config.auth_info) {
            return Err(CredentialsError::ExpiredOidcToken(origin.into()));
        }
        if let Some((user, groups)) = self.impersonate.clone() {
            (config.auth_info.impersonate, config.auth_info.impersonate_groups) = (Some(user), Some(groups));
        }
        let target = format!("{context} ({})", config.cluster_url.to_string().trim_end_matches('/'));
        let transport = Transport::new(config).map_err(|error| unusable(origin, &describe_auth(&error)))?;
        Ok(Loaded { transport, target })
    }
}

/// For work that can block, as a credential plugin does for seconds. `None` if it has not ended within `limit`.
async fn on_thread<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    tokio::time::timeout(limit, tokio::task::spawn_blocking(work)).await.ok()?.ok()
}

/// kube's own message for a failed plugin quotes its stdout, and so perhaps a token.
pub(super) fn describe_auth(error: &(dyn std::error::Error + 'static)) -> String {
    match std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref()) {
        Some(kube::client::AuthError::AuthExecRun { out, .. }) => {
            format!(
                "its plugin ended with {}: {}",
                out.status,
                first_line(&String::from_utf8_lossy(&out.stderr))
            )
        }
        _ => explain(first_line(&root_cause(error))),
    }
}

fn unusable(origin: &str, cause: &str) -> CredentialsError {
    CredentialsError::Unusable { origin: origin.into(), cause: first_line(cause) }
}

/// The YAML parser goes on to quote the file, tokens and all.
pub(super) fn first_line(message: &str) -> String {
    message.lines().next().unwrap_or_default().trim_start_matches("error: ").into()
}
