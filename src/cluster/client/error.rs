//! The ways in which a call to the API server fails.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, StatusDetails};

use crate::error::root_cause;

/// The longest `Retry-After` that is honoured. A server's advice counts for less than the deadline.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server did not answer in time")]
    Silent,
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the API server's reply cannot be read: {0}")]
    Unreadable(String),
    #[error("the API server's reply is too large: {0}")]
    TooLarge(String),
    #[error("the list has an object that cannot be read")]
    Incomplete,
    #[error("there is no credential to send: {0}")]
    NoCredential(String),
    #[error("the request cannot be made: {0}")]
    Unsendable(String),
    #[error("the API server accepted the write and did not keep it, as when a webhook undoes it")]
    Undone,
    #[error("{} ({})", .0.message, .0.code.as_u16())]
    Answered(Box<Answer>),
}

/// A reply that is not a success.
#[derive(Clone, Debug)]
pub struct Answer {
    code: StatusCode,
    message: String,
    /// `None` unless the body is a `Status`, as it is from the API server's handlers but not from a proxy.
    reason: Option<String>,
    /// The resource that the reply is about, such as `pods`.
    kind: Option<String>,
    causes: Vec<String>,
    retry_after: Option<Duration>,
}

impl ApiError {
    pub(in crate::cluster) fn transport(error: &dyn std::error::Error) -> Self {
        Self::Unreachable(super::certificates::explain(root_cause(error)))
    }

    pub fn from_reply(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| status.code.is_some());
        let reason = status.as_ref().map(|status| status.reason.clone().unwrap_or_default());
        let Status { message, details, .. } = status.unwrap_or_default();
        let StatusDetails { kind, causes, .. } = details.unwrap_or_default();
        let retry_after =
            headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Self::Answered(Box::new(Answer {
            code,
            message: message.unwrap_or_else(|| code.canonical_reason().unwrap_or("unexpected reply").into()),
            reason,
            kind,
            causes: causes
                .into_iter()
                .flatten()
                .flat_map(|cause| [cause.reason, cause.field])
                .flatten()
                .collect(),
            retry_after: retry_after.map(Duration::from_secs),
        }))
    }

    /// The `Status` with which a server ends a watch. Without a code, it is taken for a version that is too old.
    pub(in crate::cluster) fn from_watch_event(json: &str) -> Self {
        let code =
            serde_json::from_str::<Status>(json).ok().and_then(|status| u16::try_from(status.code?).ok());
        let code = code.and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or(StatusCode::GONE);
        Self::from_reply(code, &HeaderMap::new(), json.as_bytes())
    }

    pub(in crate::cluster) fn oversized() -> Self {
        Self::TooLarge(format!("an object of over {} MiB", super::MAX_OBJECT >> 20))
    }

    fn answer(&self) -> Option<&Answer> {
        if let Self::Answered(answer) = self { Some(answer) } else { None }
    }

    pub fn code(&self) -> Option<StatusCode> {
        self.answer().map(|answer| answer.code)
    }

    /// An admission webhook or policy has said no. It may choose any code and reason, which then mean nothing.
    pub fn is_denial(&self) -> bool {
        (self.mentions("admission webhook") && self.mentions("denied the request"))
            || (self.mentions("ValidatingAdmissionPolicy") && self.mentions("denied request"))
    }

    /// The reply, if it has its usual meaning.
    fn verdict(&self) -> Option<&Answer> {
        self.answer().filter(|_| !self.is_denial())
    }

    fn is(&self, code: StatusCode) -> bool {
        self.verdict().is_some_and(|answer| answer.code == code)
    }

    /// The API server itself, and not something in front of it, says that some object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.verdict().is_some_and(|answer| answer.reason.as_deref() == Some("NotFound"))
    }

    /// The object that does not exist is of this resource.
    pub(in crate::cluster) fn is_missing(&self, resource: &str) -> bool {
        self.is_not_found() && self.answer().is_some_and(|answer| answer.kind.as_deref() == Some(resource))
    }

    pub fn is_conflict(&self) -> bool {
        self.is(StatusCode::CONFLICT)
    }

    pub fn is_forbidden(&self) -> bool {
        self.is(StatusCode::FORBIDDEN)
    }

    pub fn is_bad_credential(&self) -> bool {
        self.is(StatusCode::UNAUTHORIZED) || self.is_forbidden()
    }

    /// The server asks for less load.
    pub fn is_throttled(&self) -> bool {
        self.is(StatusCode::TOO_MANY_REQUESTS) && !self.is_from_budgets()
    }

    /// The server, or a webhook that it depends on, is broken.
    pub fn is_server_error(&self) -> bool {
        self.verdict().is_some_and(|answer| answer.code.is_server_error()) && !self.is_from_budgets()
    }

    /// Whether the same request may succeed at once. A 401 may: credentials are read again after it.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Silent | Self::Unreachable(_) | Self::Unreadable(_) | Self::NoCredential(_) => true,
            Self::TooLarge(_) | Self::Incomplete | Self::Unsendable(_) | Self::Undone => false,
            Self::Answered(_) => {
                self.is_server_error()
                    || self.is_throttled()
                    || self.is(StatusCode::UNAUTHORIZED)
                    || self.is(StatusCode::REQUEST_TIMEOUT)
            }
        }
    }

    /// An eviction was turned down by a budget (429), or because several select the pod (500).
    pub(in crate::cluster) fn is_from_budgets(&self) -> bool {
        self.answer().is_some_and(|answer| match answer.code {
            StatusCode::TOO_MANY_REQUESTS => self.has_cause("DisruptionBudget"),
            StatusCode::INTERNAL_SERVER_ERROR => self.mentions("more than one PodDisruptionBudget"),
            _ => false,
        })
    }

    pub(in crate::cluster) fn mentions(&self, text: &str) -> bool {
        self.answer().is_some_and(|answer| answer.message.contains(text))
    }

    /// Whether the reply's details name this reason or field.
    pub(in crate::cluster) fn has_cause(&self, cause: &str) -> bool {
        self.answer().is_some_and(|answer| answer.causes.iter().any(|named| named == cause))
    }

    /// How long the server has asked for before the next attempt, as far as that is honoured.
    pub fn retry_after(&self) -> Duration {
        self.answer().and_then(|answer| answer.retry_after).unwrap_or_default().min(MAX_RETRY_AFTER)
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Unsendable(error.to_string())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}
