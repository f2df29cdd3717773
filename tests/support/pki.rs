//! Certificates, made with openssl.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::{testbed, tls, tool};

/// The files STEM.crt and STEM.key.
#[derive(Clone)]
pub struct Identity(PathBuf);

/// Also installs it, as reqwest needs.
pub fn provider() -> Arc<CryptoProvider> {
    tls::install();
    CryptoProvider::get_default().unwrap().clone()
}

impl Identity {
    pub fn at(stem: &Path) -> Self {
        Self(stem.into())
    }

    pub fn of_testbed(name: &str) -> Self {
        Self(testbed().join(name))
    }

    /// With no issuer, it is a CA.
    pub fn issue(stem: &Path, subject: &str, issuer: Option<&Self>) -> Self {
        let this = Self(stem.into());
        let mut words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".to_owned();
        words += &[" -subj ", subject, " -keyout ", &this.key(), " -out ", &this.certificate()].concat();
        if let Some(issuer) = issuer {
            words += &[" -CA ", &issuer.certificate(), " -CAkey ", &issuer.key()].concat();
            words += " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        }
        tool("openssl", &words.split(' ').collect::<Vec<_>>());
        this
    }

    pub fn certificate(&self) -> String {
        format!("{}.crt", self.0.display())
    }

    pub fn key(&self) -> String {
        format!("{}.key", self.0.display())
    }

    pub fn as_roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.certificate()).unwrap()).unwrap();
        roots
    }

    /// `clients` is the CA whose certificate a client must show, if any.
    pub fn serving(&self, clients: Option<&Self>) -> Arc<ServerConfig> {
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
            WebPkiClientVerifier::builder_with_provider(ca.as_roots().into(), provider()).build().unwrap()
        });
        let chain = vec![CertificateDer::from_pem_file(self.certificate()).unwrap()];
        let key = PrivateKeyDer::from_pem_file(self.key()).unwrap();
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        Arc::new(builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap())
    }
}
