//! The ways in which a call to the API server fails.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;

use crate::error::root_cause;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server did not answer in time")]
    Silent,
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the API server's reply cannot be read: {0}")]
    Unreadable(String),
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
    causes: Vec<String>,
    retry_after: Option<Duration>,
}

impl ApiError {
    pub(in crate::cluster) fn transport(error: &dyn std::error::Error) -> Self {
        Self::Unreachable(root_cause(error))
    }

    pub(in crate::cluster) fn from_reply(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| status.code.is_some());
        let reason = status.as_ref().map(|status| status.reason.clone().unwrap_or_default());
        let Status { message, details, .. } = status.unwrap_or_default();
        let causes = details.and_then(|details| details.causes).unwrap_or_default();
        let retry_after =
            headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Self::Answered(Box::new(Answer {
            code,
            message: message.unwrap_or_else(|| code.canonical_reason().unwrap_or("unexpected reply").into()),
            reason,
            causes: causes.into_iter().flat_map(|cause| [cause.reason, cause.field]).flatten().collect(),
            retry_after: retry_after.map(Duration::from_secs),
        }))
    }

    fn answer(&self) -> Option<&Answer> {
        if let Self::Answered(answer) = self { Some(answer) } else { None }
    }

    pub fn code(&self) -> Option<StatusCode> {
        self.answer().map(|answer| answer.code)
    }

    /// The API server itself, and not something in front of it, says that there is no such object.
    pub fn is_not_found(&self) -> bool {
        self.answer().is_some_and(|answer| answer.reason.as_deref() == Some("NotFound"))
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(StatusCode::CONFLICT)
    }

    pub fn is_bad_credential(&self) -> bool {
        matches!(self.code(), Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
    }

    /// Whether the same request may succeed later. A 401 may: credentials are read again after it.
    pub fn is_transient(&self) -> bool {
        use StatusCode as S;
        match self {
            Self::Silent | Self::Unreachable(_) | Self::Unreadable(_) => true,
            Self::Unsendable(_) | Self::Undone => false,
            Self::Answered(_) if self.is_from_budgets() => false,
            Self::Answered(answer) => {
                answer.code.is_server_error()
                    || matches!(answer.code, S::UNAUTHORIZED | S::REQUEST_TIMEOUT | S::TOO_MANY_REQUESTS)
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

    /// Whether the API server's handlers wrote the reply. Its throttle answers in plain text.
    pub(in crate::cluster) fn has_status(&self) -> bool {
        self.answer().is_some_and(|answer| answer.reason.is_some())
    }

    pub(in crate::cluster) fn retry_after(&self) -> Option<Duration> {
        self.answer()?.retry_after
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
