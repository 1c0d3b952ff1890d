//! A plan's rate, in records and in bytes.
//!
//! What is in flight and what may be sent at once add up to a quarter of a second's worth. That is
//! the furthest that the handler can get ahead of the rate, after any stall or pause.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};

use crate::case::plan::Rate;
use crate::model::Time;

const IN_FLIGHT_SECONDS: f64 = 0.17;
const BURST_SECONDS: f64 = 0.08;
const RAMP_FROM: f64 = 0.1;
const MOST_IN_FLIGHT: usize = 12_000;
const MOST_BYTES_IN_FLIGHT: usize = 12 << 20;

#[derive(Debug)]
pub(super) struct Pace {
    rate: Rate,
    /// `governor` reads this clock, which moves only with the `now` that we are given.
    clock: FakeRelativeClock,
    last: Option<Time>,
    records: Bucket,
    bytes: Option<Bucket>,
    /// Since when, and for how long, the clock runs slow.
    pub ramp: Option<(Time, Duration)>,
}

impl Default for Pace {
    fn default() -> Self {
        Self::new(Rate { records: 1, bytes: None })
    }
}

impl Pace {
    pub fn new(rate: Rate) -> Self {
        let clock = FakeRelativeClock::default();
        let (records, bytes) = (Bucket::new(rate.records, &clock), rate.bytes.map(|it| Bucket::new(it, &clock)));
        Self { rate, clock, last: None, records, bytes, ramp: None }
    }

    pub fn records_a_second(&self) -> u64 {
        self.rate.records
    }

    /// How many records and bytes may be unanswered.
    pub fn window(&self) -> (usize, usize) {
        let share = |rate: u64, most| ((rate as f64 * IN_FLIGHT_SECONDS) as usize).clamp(1, most);
        (share(self.rate.records, MOST_IN_FLIGHT), share(self.rate.bytes.unwrap_or(u64::MAX), MOST_BYTES_IN_FLIGHT))
    }

    pub fn allows(&mut self, now: Time) -> bool {
        let speed = self.ramp.map_or(1.0, |(since, length)| {
            (RAMP_FROM + (1.0 - RAMP_FROM) * (now - since).div_duration_f64(length)).min(1.0)
        });
        self.clock.advance((now - self.last.replace(now).unwrap_or(now)).mul_f64(speed));
        self.records.pay() & self.bytes.as_mut().is_none_or(Bucket::pay)
    }

    pub fn charge(&mut self, bytes: usize) {
        self.records.owed += 1;
        self.bytes.iter_mut().for_each(|bucket| bucket.owed += bytes as u64);
    }
}

/// A send is paid for before the next one goes, so a record larger than the burst still passes.
#[derive(Debug)]
struct Bucket {
    limiter:
        RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<<FakeRelativeClock as Clock>::Instant>>,
    /// Units in one of the limiter's cells. It counts whole nanoseconds, so cells must not be too quick.
    cell: u64,
    instalment: u64,
    owed: u64,
}

impl Bucket {
    fn new(a_second: u64, clock: &FakeRelativeClock) -> Self {
        let cell = a_second.div_ceil(1_000_000).max(1);
        let cells = (a_second as f64 / cell as f64).max(1.0);
        let burst = NonZeroU32::new((cells * BURST_SECONDS) as u32).unwrap_or(NonZeroU32::MIN);
        let quota =
            Quota::with_period(Duration::from_secs_f64(1.0 / cells)).unwrap_or(Quota::per_second(NonZeroU32::MIN));
        let limiter = RateLimiter::direct_with_clock(quota.allow_burst(burst), clock.clone());
        Self { limiter, cell, instalment: u64::from(burst.get()).div_ceil(8), owed: 0 }
    }

    fn pay(&mut self) -> bool {
        while let Some(cells) = NonZeroU32::new((self.owed / self.cell).min(self.instalment) as u32) {
            if !matches!(self.limiter.check_n(cells), Ok(Ok(()))) {
                return false;
            }
            self.owed -= u64::from(cells.get()) * self.cell;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records sent in each of `seconds`, asking every 20 ms.
    fn sent(pace: &mut Pace, from: i64, seconds: i64, size: usize) -> u64 {
        let mut count = 0;
        for now in (from..from + seconds * 1000).step_by(20) {
            while pace.allows(Time(now)) {
                pace.charge(size);
                count += 1;
            }
        }
        count
    }

    #[test]
    fn the_rate_is_kept_and_a_pause_earns_no_burst() {
        let mut pace = Pace::new(Rate { records: 1000, bytes: None });
        assert!((9900..=10_100).contains(&sent(&mut pace, 0, 10, 1)));
        assert!(sent(&mut pace, 600_000, 1, 1) <= 1100);
    }

    #[test]
    fn a_ramp_begins_at_a_tenth_and_reaches_the_rate() {
        let ramp = Some((Time(0), Duration::from_secs(10)));
        let mut pace = Pace { ramp, ..Pace::new(Rate { records: 1000, bytes: None }) };
        assert!((140..=240).contains(&sent(&mut pace, 0, 1, 1)));
        sent(&mut pace, 1000, 9, 1);
        assert!((980..=1020).contains(&sent(&mut pace, 10_000, 1, 1)));
    }

    #[test]
    fn bytes_bound_it_too_even_for_records_larger_than_the_burst() {
        let mut pace = Pace::new(Rate { records: 1000, bytes: Some(10_000) });
        assert!((20..=21).contains(&sent(&mut pace, 0, 10, 5000)));
    }
}
