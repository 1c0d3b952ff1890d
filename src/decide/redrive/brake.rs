//! Watches how the handler and the live traffic bear a redrive, and caps all plans and drains together.

use std::time::Duration;

use super::pace::Pace;
use crate::case::plan::{Rate, Stop};
use crate::model::Time;
use crate::model::report::Strain;

const PERIOD: Duration = Duration::from_secs(1);
/// The brake never stops a redrive altogether, or nothing would show that it can go on.
const SLOWEST: u64 = 5;
/// More than this share of calls turned away is saturation.
const SATURATED: f64 = 0.01;
/// Lag is growing if it rose in this many samples in a row, by more than a tenth of what arrived.
const RISES: usize = 3;

/// The group's sources at one moment, summed over their partitions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lag {
    pub behind: u64,
    pub end: u64,
}

#[derive(Debug, Default)]
pub(super) struct Brake {
    max_rate: Option<u64>,
    /// In force while the handler is saturated or the lag grows, and for a while after.
    cap: Option<u64>,
    pace: Option<Pace>,
    since: Time,
    sent: u64,
    strain: Strain,
    /// The latest samples, oldest first.
    lags: Vec<Lag>,
    is_lag_new: bool,
}

/// One period's readings.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    strain: Strain,
    lag: Option<u64>,
}

impl Brake {
    pub fn new(max_rate: Option<u64>) -> Self {
        let mut brake = Self { max_rate, ..Self::default() };
        brake.set_cap(None);
        brake
    }

    pub fn cap(&self) -> Option<u64> {
        self.cap
    }

    pub fn allows(&mut self, now: Time) -> bool {
        self.pace.as_mut().is_none_or(|pace| pace.allows(now))
    }

    pub fn charge(&mut self) {
        self.sent += 1;
        self.pace.iter_mut().for_each(|pace| pace.charge(0));
    }

    pub fn hear_strain(&mut self, strain: Strain) {
        self.strain.add(strain);
    }

    pub fn hear_lag(&mut self, lag: Lag) {
        self.lags.drain(..self.lags.len().saturating_sub(RISES));
        self.lags.push(lag);
        self.is_lag_new = true;
    }

    /// Once a period: halves the cap under strain, and otherwise doubles it until it no longer binds.
    pub fn review(&mut self, now: Time) -> Option<Reading> {
        let elapsed = Some(now - self.since).filter(|&it| it >= PERIOD)?;
        let (strain, is_lag_new) = (std::mem::take(&mut self.strain), std::mem::take(&mut self.is_lag_new));
        let rate = (std::mem::take(&mut self.sent) as f64 / elapsed.as_secs_f64()) as u64;
        self.since = now;
        if elapsed > 3 * PERIOD {
            // Nothing was being sent, so all that is known is old.
            self.lags.clear();
            self.set_cap(None);
            return None;
        }
        let cap = match strain.share_saturated() > SATURATED || self.is_lag_growing() {
            true => Some((rate / 2).max(SLOWEST)),
            false => self.cap.filter(|&cap| rate >= cap / 2).map(|cap| cap * 2).or(self.cap.filter(|_| rate == 0)),
        };
        if cap != self.cap {
            self.set_cap(cap);
        }
        Some(Reading { strain, lag: self.lags.last().filter(|_| is_lag_new).map(|it| it.behind) })
    }

    fn is_lag_growing(&self) -> bool {
        let [first, .., last] = self.lags[..] else { return false };
        self.lags.len() > RISES
            && self.lags.is_sorted_by(|a, b| a.behind < b.behind)
            && last.behind - first.behind > last.end.saturating_sub(first.end) / 10 + 10
    }

    fn set_cap(&mut self, cap: Option<u64>) {
        self.cap = cap;
        self.pace = cap.into_iter().chain(self.max_rate).min().map(|records| Pace::new(Rate { records, bytes: None }));
    }
}

impl Reading {
    /// Why a plan with these stop rules must pause, if it must.
    pub fn trips(self, stop: Stop) -> Option<String> {
        let (share, Strain { calls, millis, .. }) = (self.strain.share_saturated(), self.strain);
        let latency = Duration::from_millis(millis / calls.max(1));
        if stop.latency.is_some_and(|most| latency > most.0) {
            Some(format!("calls to the handler took {latency:?} on average"))
        } else if stop.saturation.is_some_and(|most| share > most) {
            Some(format!("the handler turned away {:.0}% of its calls", share * 100.0))
        } else {
            self.lag.filter(|&lag| stop.lag.is_some_and(|most| lag > most)).map(|lag| format!("live lag reached {lag}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cap after each second in which a plan of 1000 a second met this lag and this many refusals.
    fn caps(seconds: &[(u64, u64)]) -> Vec<Option<u64>> {
        let mut brake = Brake::new(None);
        let second = |(number, &(behind, saturated)): (i64, &(u64, u64))| {
            (0..brake.cap.unwrap_or(1000).min(1000)).for_each(|_| brake.charge());
            brake.hear_lag(Lag { behind, end: number as u64 * 1000 });
            brake.hear_strain(Strain { calls: 1000, saturated, millis: 0 });
            brake.review(Time(number * 1000));
            brake.cap
        };
        (1..).zip(seconds).map(second).collect()
    }

    #[test]
    fn saturation_halves_the_rate_and_calm_gives_it_back() {
        let seen = caps(&[(0, 100), (0, 100), (0, 0), (0, 0), (0, 0), (0, 0), (0, 0)]);
        assert_eq!(seen, [Some(500), Some(250), Some(500), Some(1000), Some(2000), Some(4000), None]);
    }

    #[test]
    fn growing_lag_slows_it_and_lag_that_stands_still_does_not() {
        assert_eq!(caps(&[(0, 0), (500, 0), (1000, 0), (1500, 0)])[3], Some(500));
        assert_eq!(caps(&[(90_000, 0), (90_010, 0), (90_020, 0), (90_030, 0)]), [None; 4]);
    }
}
