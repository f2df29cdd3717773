//! Points in time that a step of the wall clock cannot move.

use std::cmp::Ordering;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::Duration;

use http::HeaderMap;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[cfg(test)]
thread_local! {
    static SIMULATED_ORIGIN: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) };
}

/// On this thread it is [`Moment::TEST`] now, and both clocks follow tokio's from here.
#[cfg(test)]
pub fn simulate() {
    SIMULATED_ORIGIN.set(Some(Instant::now()));
}

/// A point on the monotonic clock, with the wall time that it stood for when it was fixed.
///
/// Comparisons and waits use the former; people and the node's record get the latter.
/// All arithmetic saturates.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    steady: SignedDuration,
    wall: Timestamp,
}

impl Moment {
    pub fn now() -> Self {
        #[cfg(test)]
        if let Some(origin) = SIMULATED_ORIGIN.get() {
            return Self::TEST + origin.elapsed();
        }
        Self { steady: signed(ORIGIN.elapsed()), wall: Timestamp::now() }
    }

    /// 2027-03-04 10:00:00 UTC.
    #[cfg(test)]
    pub const TEST: Self = Self { steady: SignedDuration::ZERO, wall: Timestamp::constant(1_804_154_400, 0) };

    pub fn wall(self) -> Timestamp {
        self.wall
    }

    /// The moment at which the wall clock will show `wall`, if it is not stepped after `self`.
    pub fn at(self, wall: Timestamp) -> Self {
        self.shift(wall.duration_since(self.wall))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.steady.saturating_sub(earlier.steady).try_into().unwrap_or_default()
    }

    /// Whether `time` has come by this moment. `None` never does.
    pub fn is_past(self, time: Option<Self>) -> bool {
        time.is_some_and(|time| time <= self)
    }

    fn shift(self, by: SignedDuration) -> Self {
        Self { steady: self.steady.saturating_add(by), wall: shift(self.wall, by) }
    }
}

/// Returns at `moment`, or never if there is none.
pub async fn until(moment: impl Into<Option<Moment>>) {
    match moment.into() {
        Some(moment) => tokio::time::sleep(moment.since(Moment::now())).await,
        None => std::future::pending().await,
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        self.shift(signed(duration))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        self.shift(-signed(duration))
    }
}

impl Ord for Moment {
    fn cmp(&self, other: &Self) -> Ordering {
        self.steady.cmp(&other.steady)
    }
}

impl PartialOrd for Moment {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Moment {
    fn eq(&self, other: &Self) -> bool {
        self.steady == other.steady
    }
}

impl Eq for Moment {}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:.3}", self.wall))
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(|wall| Self::now().at(wall))
    }
}

/// How far a server's clock is ahead of this machine's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skew(SignedDuration);

impl Skew {
    /// Reads the `Date` of a reply that arrived at `now`.
    ///
    /// The header has whole seconds only, so our own clock is believed as far as the header allows.
    pub fn of_reply(headers: &HeaderMap, now: Timestamp) -> Option<Self> {
        let date = DateTimeParser::new().parse_timestamp(headers.get(http::header::DATE)?.as_bytes()).ok()?;
        let theirs = now.clamp(date, shift(date, SignedDuration::from_secs(1)));
        Some(Self(theirs.duration_since(now)))
    }

    pub fn to_theirs(self, ours: Timestamp) -> Timestamp {
        shift(ours, self.0)
    }

    pub fn to_ours(self, theirs: Timestamp) -> Timestamp {
        shift(theirs, -self.0)
    }
}

fn shift(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.saturating_add(by).unwrap_or(time)
}

fn signed(duration: Duration) -> SignedDuration {
    duration.try_into().unwrap_or(SignedDuration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skew(date: &str, now: &str) -> Option<SignedDuration> {
        let headers = HeaderMap::from_iter([(http::header::DATE, date.parse().unwrap())]);
        Skew::of_reply(&headers, now.parse().unwrap()).map(|skew| skew.0)
    }

    #[test]
    fn own_clock_is_believed_as_far_as_the_date_header_allows() {
        let date = "Thu, 04 Mar 2027 10:00:00 GMT";
        assert_eq!(skew(date, "2027-03-04T10:00:00.7Z"), Some(SignedDuration::ZERO));
        assert_eq!(skew(date, "2027-03-04T09:55:00Z"), Some(SignedDuration::from_secs(300)));
        assert_eq!(skew(date, "2027-03-04T10:05:00Z"), Some(SignedDuration::from_secs(-299)));
        assert_eq!(skew("soon", "2027-03-04T10:05:00Z"), None);
    }

    #[test]
    fn arithmetic_saturates() {
        let end = Moment::TEST + Duration::MAX + Duration::MAX;
        assert_eq!(end.wall(), Timestamp::MAX);
        assert_eq!((Moment::TEST - Duration::MAX - Duration::MAX).since(end), Duration::ZERO);
    }
}
