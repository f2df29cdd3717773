//! Why rustls has refused a certificate, in words that an operator can act on.

const P521: &str = "a certificate or key may use the curve P-521, which last-call does not support. \
    Issue it again with P-256, P-384 or RSA";

/// A part of rustls's message, and what it means.
const CAUSES: [(&str, &str); 6] = [
    (
        "UnknownIssuer",
        "the server's certificate is not signed by the kubeconfig's certificate-authority, or that is missing",
    ),
    (
        "UnsupportedCertVersion",
        "a certificate is X.509 version 1, which last-call does not support. \
         Issue it again as version 3, which openssl does when it is given any extension",
    ),
    (
        "CaUsedAsEndEntity",
        "the server's certificate is a CA's, which last-call does not accept from a server. \
         Give the server a certificate with CA:FALSE that this CA has signed",
    ),
    ("failed to parse private key", P521),
    ("UnsupportedSignatureAlgorithm", P521),
    ("HandshakeFailure", P521),
];

/// Returns any other message as it is.
pub fn explain(message: String) -> String {
    match CAUSES.iter().find(|(sign, _)| message.contains(sign)) {
        Some((sign, cause)) => format!("{cause} ({sign})"),
        None => message,
    }
}
