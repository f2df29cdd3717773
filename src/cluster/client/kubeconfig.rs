//! Makes what kube has read of a kubeconfig mean what it means to kubectl.

use std::net::IpAddr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use kube::Config;
use kube::config::{AuthInfo, Cluster, Context, Kubeconfig};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

pub fn normalize(kubeconfig: &mut Kubeconfig) {
    // kubectl writes an empty one into a file that only holds clusters or users.
    kubeconfig.current_context.take_if(|context| context.is_empty());
    kubeconfig.clusters.iter_mut().flat_map(|named| &mut named.cluster).for_each(normalize_cluster);
    kubeconfig.auth_infos.iter_mut().flat_map(|named| &mut named.auth_info).for_each(normalize_user);
}

fn normalize_cluster(cluster: &mut Cluster) {
    unset_empty_path(&mut cluster.certificate_authority);
    unwrap_base64(&mut cluster.certificate_authority_data);
    for text in [&mut cluster.server, &mut cluster.proxy_url, &mut cluster.tls_server_name] {
        text.take_if(|text| text.is_empty());
    }
    // kubectl takes plain HTTP where no TLS is set up. A credential is never sent that way unasked.
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        server.insert_str(0, "https://");
    }
}

fn normalize_user(user: &mut AuthInfo) {
    [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
        .into_iter()
        .for_each(unset_empty_path);
    unwrap_base64(&mut user.client_certificate_data);
    let mut key = user.client_key_data.as_ref().map(|key| key.expose_secret().to_owned());
    unwrap_base64(&mut key);
    user.client_key_data = key.map(SecretString::from);
    for text in [&mut user.username, &mut user.impersonate, &mut user.impersonate_uid] {
        text.take_if(|text| text.is_empty());
    }
    user.token.take_if(|token| token.expose_secret().is_empty());
}

/// kube has by now made it relative to the kubeconfig's directory.
fn unset_empty_path(path: &mut Option<String>) {
    path.take_if(|path| path.is_empty() || path.ends_with('/'));
}

fn unwrap_base64(data: &mut Option<String>) {
    *data =
        data.as_ref().map(|data| data.split_whitespace().collect::<String>()).filter(|data| !data.is_empty());
}

/// Does the same for the context that has been chosen. `names_a_proxy` is whether its cluster has a `proxy-url`.
pub fn normalize_config(config: &mut Config, names_a_proxy: bool) {
    // The file beats an inline token. It is read again with the rest of the credential, as after a 401.
    let user = &mut config.auth_info;
    if let Some(token) = user.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok()) {
        user.token = Some(token.trim_start_matches('\u{feff}').trim().into());
    }
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    if !names_a_proxy
        && (host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()))
    {
        config.proxy_url = None;
    }
}

pub fn names_a_proxy(kubeconfig: &Kubeconfig, context: Option<&str>) -> bool {
    let name = context_named(kubeconfig, context).map(|context| &context.cluster);
    let clusters = kubeconfig.clusters.iter().filter(|named| Some(&named.name) == name);
    clusters.flat_map(|named| &named.cluster).any(|cluster| cluster.proxy_url.is_some())
}

pub fn user_of<'a>(kubeconfig: &'a Kubeconfig, context: Option<&str>) -> Option<&'a AuthInfo> {
    let name = context_named(kubeconfig, context)?.user.as_ref()?;
    kubeconfig.auth_infos.iter().find(|named| named.name == *name)?.auth_info.as_ref()
}

fn context_named<'a>(kubeconfig: &'a Kubeconfig, name: Option<&str>) -> Option<&'a Context> {
    kubeconfig.contexts.iter().find(|named| Some(named.name.as_str()) == name)?.context.as_ref()
}

/// For `auth-provider: oidc`. kubectl renews the token and saves the new refresh token. kube's feature `oidc` would
/// save none, and so log the user out of kubectl wherever a refresh token is good only once.
pub fn has_expired_oidc_token(user: &AuthInfo) -> bool {
    #[derive(Deserialize)]
    struct Claims {
        exp: i64,
    }

    let expiry = |token: &String| {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        Some(serde_json::from_slice::<Claims>(&claims).ok()?.exp)
    };
    user.auth_provider.as_ref().filter(|provider| provider.name == "oidc").is_some_and(|provider| {
        let token = provider.config.get("id-token");
        token.is_none_or(|token| expiry(token).is_some_and(|expiry| expiry <= Timestamp::now().as_second()))
    })
}
