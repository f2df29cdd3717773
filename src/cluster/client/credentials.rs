//! Finds the API server and a credential for it, and builds a client from them.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::certificates::explain;
use super::kubeconfig::{names_a_proxy, normalize, normalize_config};
use super::transport::Transport;
use crate::error::root_cause;

/// kube puts no limit on a credential plugin.
const LOAD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("no kubeconfig at {0}, and not running in a pod; pass --kubeconfig or set KUBECONFIG")]
    NoneFound(String),
    #[error("kubeconfig {} cannot be read: {cause}; fix it, or pass another with --kubeconfig", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error(
        "the kubeconfig cannot be used: {0}; see what `kubectl config get-contexts` shows, and pass --context"
    )]
    NoContext(String),
    #[error("the pod's service account cannot be used: {0}; mount its token or pass --kubeconfig")]
    InCluster(String),
    #[error(
        "the credential cannot be loaded: {0}; check the certificates, token or plugin that the kubeconfig names"
    )]
    Unusable(String),
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The user to act as, and its groups.
    pub impersonate: Option<(String, Vec<String>)>,
}

pub struct Loaded {
    pub transport: Transport,
    /// The context and the server, for people to read.
    pub target: String,
}

impl Credentials {
    /// Reads every file afresh. It has a thread of its own, as a credential plugin can take seconds.
    pub(super) async fn load(&self) -> Result<Loaded, CredentialsError> {
        let credentials = self.clone();
        let runtime = tokio::runtime::Handle::current();
        let loading = tokio::task::spawn_blocking(move || runtime.block_on(credentials.build()));
        let hung = |_| CredentialsError::Unusable("the credential plugin does not finish".into());
        let loaded = tokio::time::timeout(LOAD_TIMEOUT, loading).await.map_err(hung)?;
        loaded.map_err(|error| CredentialsError::Unusable(error.to_string()))?
    }

    async fn build(&self) -> Result<Loaded, CredentialsError> {
        let unusable =
            |error: &dyn std::error::Error| CredentialsError::Unusable(first_line(&error.to_string()));
        let (mut config, context) = if let Some(kubeconfig) = self.kubeconfig()? {
            let context = self.context.clone().or_else(|| kubeconfig.current_context.clone());
            let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
            let has_proxy = names_a_proxy(&kubeconfig, context.as_deref());
            let mut config =
                Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| match error {
                    KubeconfigError::CurrentContextNotSet
                    | KubeconfigError::LoadContext(_)
                    | KubeconfigError::LoadClusterOfContext(_) => {
                        CredentialsError::NoContext(error.to_string())
                    }
                    error => unusable(&error),
                })?;
            normalize_config(&mut config, has_proxy);
            (config, format!("context {}", context.unwrap_or_default()))
        } else {
            let config =
                Config::incluster().map_err(|error| CredentialsError::InCluster(error.to_string()))?;
            (config, "this pod's cluster".into())
        };
        if let Some((user, groups)) = self.impersonate.clone() {
            (config.auth_info.impersonate, config.auth_info.impersonate_groups) = (Some(user), Some(groups));
        }
        let target = format!("{context} ({})", config.cluster_url.to_string().trim_end_matches('/'));
        Ok(Loaded {
            transport: Transport::new(config)
                .map_err(|error| CredentialsError::Unusable(describe_auth(&error)))?,
            target,
        })
    }

    /// `None` means the pod's service account.
    fn kubeconfig(&self) -> Result<Option<Kubeconfig>, CredentialsError> {
        if let Some(path) = &self.kubeconfig {
            return read(path).map(Some);
        }
        let listed = env::var("KUBECONFIG").unwrap_or_default();
        let mut paths: Vec<PathBuf> =
            listed.split(':').map(str::trim).filter(|path| !path.is_empty()).map(PathBuf::from).collect();
        if paths.is_empty() {
            if self.context.is_none()
                && env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
            {
                return Ok(None);
            }
            paths.push(env::home_dir().unwrap_or_default().join(".kube/config"));
        }
        // As kubectl does it: files that are missing are passed over, and the first to set a value wins.
        let mut merged = None::<Kubeconfig>;
        for path in paths.iter().filter(|path| !matches!(path.try_exists(), Ok(false))) {
            let merge = merged.unwrap_or_default().merge(read(path)?);
            merged = Some(merge.map_err(|error| unreadable(path, &error.to_string()))?);
        }
        let tried = || paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" or ");
        merged.map(Some).ok_or_else(|| CredentialsError::NoneFound(tried()))
    }
}

fn read(path: &Path) -> Result<Kubeconfig, CredentialsError> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, &error.to_string()))?;
    // kube would panic on this.
    if matches!(bytes.as_slice(), [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) && bytes.len() % 2 == 1 {
        return Err(unreadable(path, "it is UTF-16 that ends in the middle of a character"));
    }
    let mut kubeconfig =
        Kubeconfig::read_from(path).map_err(|error| unreadable(path, &root_cause(&error)))?;
    normalize(&mut kubeconfig);
    Ok(kubeconfig)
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

fn unreadable(path: &Path, cause: &str) -> CredentialsError {
    CredentialsError::Unreadable { path: path.into(), cause: first_line(cause) }
}

/// The YAML parser goes on to quote the file, tokens and all.
fn first_line(message: &str) -> String {
    message.lines().next().unwrap_or_default().trim_start_matches("error: ").into()
}
