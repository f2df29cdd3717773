//! Where each distribution keeps its kubelet's kubeconfig, and the node's name that this holds.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::kubeconfig::user_of;
use super::locate::read;

/// The unit's `After=` names each one's service.
pub const KUBECONFIGS: [&str; 6] = [
    // kubeadm. On OpenShift this file holds the kubelet's settings instead.
    "/etc/kubernetes/kubelet.conf",
    // OpenShift, EKS, GKE and AKS.
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "/var/lib/k0s/kubelet.conf",
    "/var/snap/microk8s/current/credentials/kubelet.config",
];

/// What a kubelet's user name begins with. The node's name follows.
pub const NODE_USER: &str = "system:node:";

/// The name in the kubelet's client certificate, if it has one. `chosen` may be the kubelet's kubeconfig in another place.
pub fn node_name(chosen: Option<&Path>) -> Option<String> {
    let paths = chosen.into_iter().chain(KUBECONFIGS.map(Path::new));
    paths
        .filter(|path| path.is_file())
        .find_map(|path| Some(user_name(path)?.strip_prefix(NODE_USER)?.into()))
}

fn user_name(path: &Path) -> Option<String> {
    let kubeconfig = read(path).ok()?;
    let user = user_of(&kubeconfig, kubeconfig.current_context.as_deref())?;
    let pem = match &user.client_certificate_data {
        Some(data) => BASE64_STANDARD.decode(data).ok()?,
        None => std::fs::read(user.client_certificate.as_ref()?).ok()?,
    };
    let certificate = Certificate::from_der(&CertificateDer::from_pem_slice(&pem).ok()?).ok()?;
    Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into())
}
