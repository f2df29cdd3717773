//! Delays between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Delays that double from `first` to `max`, each lengthened by up to its own size. It never ends.
pub fn backoff(first: Duration, max: Duration) -> impl FnMut() -> Duration {
    let builder = ExponentialBuilder::new().with_min_delay(first).with_max_delay(max);
    let mut backoff = builder.without_max_times().with_jitter().build();
    move || backoff.next().unwrap_or(max)
}
