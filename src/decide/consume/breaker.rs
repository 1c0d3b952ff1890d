//! What the calls so far show about the handler, and how many more it may be sent.
//!
//! Calls are numbered as they begin, so "a call that began after that failure" is a comparison.

use std::time::Duration;

use super::trouble::backoff;
use crate::model::Time;
use crate::topology::Retry;

/// This many records failing for the first time, with no success between, make an outage.
const STREAK: u32 = 5;

#[derive(Debug)]
pub(super) struct Breaker {
    begun: u64,
    in_flight: usize,
    /// A suspect is in its call, and nothing else may be.
    exclusive: bool,
    concurrency: usize,
    /// Grows by one with each success after an outage.
    allowed: usize,
    streak: u32,
    outage: Option<Outage>,
    /// Successes up to this call came before the last outage, and prove nothing now.
    void_through: u64,
    last_success: u64,
    last_healthy: u64,
    /// The latest call when one last failed.
    last_failure: u64,
    health: Health,
}

#[derive(Debug)]
struct Outage {
    probes: u32,
    next_probe: Time,
    /// A passing health check can end it.
    doubtful: bool,
}

#[derive(Debug, PartialEq)]
enum Health {
    Idle,
    Due(Time),
    InFlight,
}

/// How much one failed call says about the handler as a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Symptom {
    /// It is down or throttling, beyond doubt.
    pub conclusive: bool,
    /// The record had not failed before.
    pub fresh: bool,
    /// A passing health check would not show that this is over.
    pub hidden_from_health: bool,
    pub retry_after: Option<Duration>,
}

impl Breaker {
    pub fn new(concurrency: usize) -> Self {
        Self {
            begun: 0,
            in_flight: 0,
            exclusive: false,
            concurrency,
            allowed: concurrency,
            streak: 0,
            outage: None,
            void_through: 0,
            last_success: 0,
            last_healthy: 0,
            last_failure: 0,
            health: Health::Idle,
        }
    }

    pub fn is_out(&self) -> bool {
        self.outage.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    pub fn may_call(&self, now: Time) -> bool {
        match &self.outage {
            Some(outage) => self.is_idle() && now >= outage.next_probe,
            None => self.in_flight < self.allowed && !self.exclusive,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn allowed(&self) -> usize {
        self.allowed
    }

    pub fn deadlines(&self) -> [Option<Time>; 2] {
        [
            self.outage.as_ref().map(|outage| outage.next_probe),
            if let Health::Due(at) = self.health { Some(at) } else { None },
        ]
    }

    /// The number of the latest call.
    pub fn clock(&self) -> u64 {
        self.begun
    }

    pub fn begin(&mut self, exclusive: bool) -> u64 {
        (self.begun, self.in_flight, self.exclusive) = (self.begun + 1, self.in_flight + 1, exclusive);
        self.begun
    }

    pub fn end(&mut self) {
        (self.in_flight, self.exclusive) = (self.in_flight - 1, false);
    }

    /// The handler judged a record in call `number`, so it is there. Only a success shows that it works.
    pub fn answered(&mut self, number: u64, success: bool) {
        self.streak = 0;
        if number > self.void_through {
            self.outage = None;
            self.allowed = (self.allowed + 1).min(self.concurrency);
        }
        if success {
            self.last_success = self.last_success.max(number);
        }
    }

    pub fn failed(&mut self, number: u64, symptom: Symptom, retry: &Retry, dice: &mut fastrand::Rng, now: Time) {
        self.want_health_check(now);
        self.last_failure = self.begun;
        self.streak += u32::from(symptom.fresh);
        let is_news = number > self.void_through;
        if self.outage.is_none() && !(symptom.conclusive && is_news) && self.streak < STREAK {
            return;
        }
        let outage = self.outage.get_or_insert(Outage { probes: 0, next_probe: now, doubtful: true });
        outage.doubtful &= !symptom.hidden_from_health;
        if is_news || outage.probes == 0 {
            outage.probes += 1;
            outage.next_probe = now + backoff(retry, outage.probes, None, dice);
            (self.void_through, self.allowed) = (self.begun, 1);
        }
        if symptom.retry_after.is_some() {
            outage.next_probe = outage.next_probe.max(now + backoff(retry, 1, symptom.retry_after, dice));
        }
    }

    /// Whether a call that began after call `since`, and after the last outage, has succeeded.
    pub fn has_succeeded(&self, since: u64) -> bool {
        self.last_success > since.max(self.void_through)
    }

    pub fn has_succeeded_since_failure(&self) -> bool {
        self.has_succeeded(self.last_failure)
    }

    pub fn was_healthy(&self, since: u64) -> bool {
        self.last_healthy > since.max(self.void_through)
    }

    pub fn had_outage(&self, since: u64) -> bool {
        self.void_through > since || self.is_out()
    }

    pub fn want_health_check(&mut self, now: Time) {
        if self.health == Health::Idle {
            self.health = Health::Due(now);
        }
    }

    pub fn begin_health_check(&mut self, now: Time) -> Option<u64> {
        matches!(self.health, Health::Due(at) if at <= now).then(|| {
            (self.health, self.begun) = (Health::InFlight, self.begun + 1);
            self.begun
        })
    }

    pub fn end_health_check(&mut self, number: u64, passed: bool, retry: &Retry, now: Time) {
        // A record that failed while this check ran needs one that began later.
        self.health = match passed {
            true if number <= self.last_failure => Health::Due(now),
            false if !self.has_succeeded_since_failure() => Health::Due(now + retry.backoff.0),
            _ => Health::Idle,
        };
        if passed && number > self.void_through {
            self.last_healthy = number;
            if self.outage.take_if(|outage| outage.doubtful).is_some() {
                self.streak = 0;
            }
        }
    }
}
