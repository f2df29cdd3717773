//! The cryptography behind every TLS connection.

use rustls::crypto::{CryptoProvider, ring};

pub fn install() {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is small and needs only a C compiler"
    )]
    let provider = ring::default_provider();
    // The first is the one that is used. ring's own first, P-384, costs both ends several times as
    // much, and a drain opens 16 connections at once. P-256 is also there on a server built for FIPS.
    let kx_groups = vec![ring::kx_group::SECP256R1, ring::kx_group::X25519, ring::kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..provider }.install_default().ok();
}
