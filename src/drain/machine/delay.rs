//! How long a pod waits between two attempts.

use std::time::Duration;

use crate::cluster::ApiError;

/// How long a mark that is failing, or lost, may hold up its delete.
pub const MARK_WAIT: Duration = Duration::from_secs(1);

/// Why there is another attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// It is the first of its kind, or the last one is lost, which has taken long enough.
    None,
    /// The last one has failed, and the server has asked for this long.
    Failure(Duration),
    /// A budget opens when a replacement becomes ready, which takes seconds at best.
    Budget,
    /// The same, for the pod that must notice within a second when the budget opens.
    BudgetPoll,
    /// The server has said no.
    Refusal,
    /// Only a person can mend it.
    Misconfiguration,
}

impl Delay {
    pub fn after(error: &ApiError) -> Self {
        if matches!(error, ApiError::Silent) { Self::None } else { Self::Failure(error.retry_after()) }
    }

    /// The backoff doubles with each setback, and jitter doubles it at most.
    pub fn duration(self, setbacks: u32, jitter: &mut fastrand::Rng) -> Duration {
        let (advised, first, max) = match self {
            Self::None => return Duration::ZERO,
            Self::Failure(advised) => (advised, 50, 500),
            Self::Budget => (Duration::ZERO, 500, 2000),
            Self::BudgetPoll => (Duration::ZERO, 400, 400),
            Self::Refusal => (Duration::ZERO, 2000, 2000),
            Self::Misconfiguration => (Duration::ZERO, 15_000, 15_000),
        };
        let millis = 2_u64.saturating_pow(setbacks.saturating_sub(1)).saturating_mul(first).min(max);
        advised + Duration::from_millis(millis + jitter.u64(..millis))
    }
}
