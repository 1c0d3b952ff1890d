//! Time as a value. Nothing here reads a clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use super::spelled_as_text;

/// Milliseconds since 1970, as Kafka counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(wait.as_millis()).unwrap_or(i64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX).fmt(f)
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.parse::<jiff::Timestamp>();
        parsed
            .map(|at| Self(at.as_millisecond()))
            .map_err(|_| "not a time with a zone; write it like 2027-01-02T14:31:05Z")
    }
}

spelled_as_text!(Time, "An RFC 3339 time with a zone.");

/// A length of time as people write it: `500ms`, `30s`, `15m`, `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signed = jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX);
        write!(f, "{signed:#}")
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const LONGEST: Duration = Duration::from_secs(30 * 366 * 86_400);
        let days_of_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        (text.to_lowercase().parse::<jiff::Span>().ok())
            .and_then(|span| span.to_duration(days_of_24_hours).ok())
            .and_then(|signed| Duration::try_from(signed).ok())
            .filter(|length| (Duration::from_millis(1)..=LONGEST).contains(length))
            .map(Self)
            .ok_or_else(|| {
                format!("`{text}` is not a duration between 1ms and 30 years; write it like 500ms, 30s or 15m")
            })
    }
}

spelled_as_text!(Period, "A duration such as 500ms, 30s or 15m.");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_a_zone_is_refused() {
        assert_eq!("2027-01-02T15:00:00+01:00".parse(), "2027-01-02T14:00:00Z".parse::<Time>());
        assert!("2027-01-02T14:00:00".parse::<Time>().is_err());
    }

    #[test]
    fn a_period_needs_a_unit() {
        for (text, millis) in [("500ms", 500), ("30 S", 30_000), ("1.5m", 90_000), ("1d", 86_400_000)] {
            assert_eq!(text.parse(), Ok(Period(Duration::from_millis(millis))));
        }
        for text in ["30", "-1s", "0s", "soon", "2 months"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }
}
