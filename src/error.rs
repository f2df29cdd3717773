//! The part of an error that tells an operator what happened.

use std::error::Error;

/// The innermost message, such as "Connection refused". The outer ones name layers of the HTTP
/// stack, and may quote a URL that is a secret.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
