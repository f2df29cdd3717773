//! Finds and reads the kubeconfig: as kubectl does, and for the agent also where a kubelet keeps its own.

use std::env;
use std::path::{Path, PathBuf};

use kube::config::Kubeconfig;

use super::credentials::{Credentials, CredentialsError, first_line};
use super::kubeconfig::normalize;
use super::kubelet;
use crate::error::root_cause;

/// The agent's own, on a host where the kubelet's credential will not do.
const OWN_KUBECONFIG: &str = "/etc/last-call/kubeconfig";

/// Where to look if no flag or variable names a kubeconfig.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Search {
    /// `~/.kube/config`, and then the pod's service account.
    #[default]
    AsKubectl,
    AsKubectlThenOnHost,
    /// The agent's own, and then the kubelet's. For the systemd unit, as root's kubeconfig may be for another cluster.
    OnHost,
}

pub struct Located {
    pub kubeconfig: Kubeconfig,
    /// The files that it was read from, for people.
    pub origin: String,
}

impl Credentials {
    /// `None` means the pod's service account.
    pub(super) fn locate(&self) -> Result<Option<Located>, CredentialsError> {
        if let Some(path) = &self.kubeconfig {
            return Ok(Some(Located { kubeconfig: read(path)?, origin: path.display().to_string() }));
        }
        let listed = env::var("KUBECONFIG").unwrap_or_default();
        let listed: Vec<PathBuf> =
            listed.split(':').map(str::trim).filter(|path| !path.is_empty()).map(PathBuf::from).collect();
        if !listed.is_empty() {
            return merge(&listed)?.map(Some).ok_or_else(|| none_found(&listed));
        }
        // Without the variable, `env::home_dir` would ask the host's name service modules.
        let home = env::var_os("HOME").map(|home| Path::new(&home).join(".kube/config"));
        let home = home.filter(|_| self.search != Search::OnHost);
        let in_home = merge(home.as_slice())?;
        let is_in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty());
        let has_context =
            self.context.is_some() || in_home.iter().any(|found| found.kubeconfig.current_context.is_some());
        if is_in_pod && !has_context {
            return Ok(None);
        }
        if in_home.is_some() {
            return Ok(in_home);
        }
        let on_host = [OWN_KUBECONFIG].iter().chain(&kubelet::KUBECONFIGS).map(PathBuf::from);
        let on_host: Vec<_> = on_host.filter(|_| self.search != Search::AsKubectl).collect();
        for path in &on_host {
            match merge(std::slice::from_ref(path)) {
                Err(CredentialsError::OtherKind { .. }) if path != Path::new(OWN_KUBECONFIG) => {}
                Ok(None) => {}
                found => return found,
            }
        }
        Err(none_found(&[home.as_slice(), &on_host].concat()))
    }
}

/// The first file to set a value wins. One that is missing is passed over. So is one of another kind, unless no other is left.
fn merge(paths: &[PathBuf]) -> Result<Option<Located>, CredentialsError> {
    let (mut merged, mut origins, mut other_kind) = (Kubeconfig::default(), Vec::new(), None);
    for path in paths.iter().filter(|path| !matches!(path.try_exists(), Ok(false))) {
        match read(path) {
            Err(error @ CredentialsError::OtherKind { .. }) => other_kind = Some(error),
            kubeconfig => {
                merged = merged.merge(kubeconfig?).map_err(|error| unreadable(path, &error.to_string()))?;
                origins.push(path.display().to_string());
            }
        }
    }
    if origins.is_empty() {
        return other_kind.map_or(Ok(None), Err);
    }
    Ok(Some(Located { kubeconfig: merged, origin: origins.join(":") }))
}

pub fn read(path: &Path) -> Result<Kubeconfig, CredentialsError> {
    let bytes = std::fs::read(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied if rustix::process::geteuid().is_root() => {
            unreadable(path, &format!("{error}, as the unit can read only the files that root owns"))
        }
        _ => unreadable(path, &error.to_string()),
    })?;
    // kube would panic on this.
    if matches!(bytes.as_slice(), [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) && bytes.len() % 2 == 1 {
        return Err(unreadable(path, "it is UTF-16 that ends in the middle of a character"));
    }
    // kube reads the file again, to resolve relative paths. A pipe, as from `<(command)`, can be read only once.
    let parsed = if path.is_file() {
        Kubeconfig::read_from(path)
    } else {
        Kubeconfig::from_yaml(&String::from_utf8_lossy(&bytes))
    };
    let mut kubeconfig = parsed.map_err(|error| unreadable(path, &root_cause(&error)))?;
    if let Some(kind) = kubeconfig.kind.take().filter(|kind| !["Config", ""].contains(&kind.as_str())) {
        return Err(CredentialsError::OtherKind { path: path.into(), kind: first_line(&kind) });
    }
    normalize(&mut kubeconfig);
    Ok(kubeconfig)
}

fn unreadable(path: &Path, cause: &str) -> CredentialsError {
    CredentialsError::Unreadable { path: path.into(), cause: first_line(cause) }
}

fn none_found(paths: &[PathBuf]) -> CredentialsError {
    let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    CredentialsError::NoneFound(if paths.is_empty() { "$HOME/.kube/config".into() } else { paths.join(", ") })
}
