//! A record that keeps failing: when to try it again, and when it is to blame.

use std::time::Duration;

use super::breaker::Breaker;
use crate::model::failure::Sign;
use crate::model::{Code, Fault, Time, status};
use crate::topology::Retry;

/// A handler cannot make us wait longer than this, or than `max_backoff` if that is longer.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// The wait after the `failures`th failure: doubling, capped, and up to a quarter shorter at random.
pub(super) fn backoff(retry: &Retry, failures: u32, asked: Option<Duration>, dice: &mut fastrand::Rng) -> Duration {
    let doubled = retry.backoff.0.saturating_mul(1 << failures.saturating_sub(1).min(31));
    let jittered = doubled.min(retry.max_backoff.0).mul_f64(1.0 - dice.f64() / 4.0);
    jittered.max(asked.unwrap_or_default().min(LONGEST_RETRY_AFTER.max(retry.max_backoff.0)))
}

#[derive(Debug)]
pub(super) struct Trouble {
    pub code: Code,
    pub since: Time,
    pub due: Time,
    /// It was in a call when the connection broke, so it is sent alone.
    pub suspect: bool,
    /// Its last verdict was `unavailable`.
    pub unavailable: bool,
    /// It has used up its attempts, but nothing shows that the handler works.
    pub stuck: bool,
    spent: u32,
    waits: u32,
    /// Time spent failing while the handler worked for others.
    age: Duration,
    last_failed: Time,
    /// The latest call when it first failed, and when it last did.
    first_call: u64,
    last_call: u64,
    /// What was known when its current attempt began.
    evidence: Evidence,
}

#[derive(Clone, Copy, Debug, Default)]
struct Evidence {
    /// The handler has worked since the record first failed.
    standing: bool,
    /// Another record has succeeded since this one last failed.
    recent: bool,
}

/// One failed attempt of a record in a call of its own.
pub(super) struct Attempt<'a> {
    pub fault: &'a Fault,
    pub unavailable: bool,
    /// No other record's last verdict is `unavailable`.
    pub lone: bool,
    /// No other call was in flight.
    pub exclusive: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    DeadLetter,
    RetryAt(Time),
    /// The breaker decides when.
    Probe,
}

impl Trouble {
    pub fn new(code: Code, breaker: &Breaker, now: Time) -> Self {
        Self {
            code,
            since: now,
            due: now,
            suspect: false,
            unavailable: false,
            stuck: false,
            spent: 0,
            waits: 0,
            age: Duration::ZERO,
            last_failed: now,
            first_call: breaker.clock(),
            last_call: breaker.clock(),
            evidence: Evidence::default(),
        }
    }

    /// Counts pass to the next owner. Evidence does not: that owner calls another replica.
    pub fn inherit(retry: &status::Retry, limits: &Retry, breaker: &Breaker, now: Time) -> Self {
        let (spent, age) = (retry.spent, Duration::from_millis(retry.age_ms));
        let fresh = Self::new(Code::own("EARLIER_FAILURE"), breaker, now);
        Self {
            since: retry.since,
            due: retry.due.min(now + limits.max_backoff.0),
            suspect: retry.suspect,
            spent,
            waits: spent,
            age,
            ..fresh
        }
    }

    pub fn bequeath(&self, offset: i64, calls: u32, uncertain: bool) -> status::Retry {
        let Self { spent, since, due, suspect, .. } = *self;
        status::Retry { offset, calls, spent, age_ms: self.age.as_millis() as u64, since, due, uncertain, suspect }
    }

    pub fn has_seen_recovery(&self, breaker: &Breaker) -> bool {
        breaker.has_succeeded(self.last_call) || breaker.was_healthy(self.last_call)
    }

    /// Notes the evidence as an attempt begins. Where health can be asked, only fresh evidence will do.
    pub fn begin(&mut self, breaker: &Breaker, has_health_url: bool) {
        let since = if has_health_url { self.last_call } else { self.first_call };
        self.evidence = Evidence {
            standing: breaker.has_succeeded(since) || breaker.was_healthy(since),
            recent: breaker.has_succeeded(self.last_call),
        };
    }

    /// Call this after the breaker has heard of the failure.
    pub fn failed(
        &mut self,
        attempt: &Attempt<'_>,
        breaker: &Breaker,
        retry: &Retry,
        dice: &mut fastrand::Rng,
        now: Time,
    ) -> Next {
        let fault = attempt.fault;
        let is_first = self.waits == 0;
        let undisturbed = !breaker.had_outage(self.last_call);
        let interval = now - std::mem::replace(&mut self.last_failed, now);
        (self.code, self.last_call) = (fault.code.clone(), breaker.clock());
        if fault.sign.is_blameless() {
            return Next::Probe;
        }
        // Of several calls that broke together, any one may have killed the handler.
        let shared = fault.sign == Sign::Lost && !attempt.exclusive;
        self.suspect = fault.sign == Sign::Lost;
        if breaker.is_out() {
            return Next::Probe;
        }

        let proven = !shared && if attempt.unavailable { self.evidence.recent } else { self.evidence.standing };
        let counts = if attempt.unavailable { attempt.lone && (proven || is_first) } else { !shared };
        self.spent += u32::from(counts);
        self.waits += 1;
        if proven && undisturbed {
            self.age += interval;
        }
        let (attempts, max_age) = retry.limits(&fault.code);
        if proven && (counts && self.spent >= attempts || self.age >= max_age) {
            return Next::DeadLetter;
        }
        self.stuck = !proven && self.waits >= attempts;
        let failures = if self.stuck && self.waits > attempts { u32::MAX } else { self.waits };
        self.due = now + backoff(retry, failures, fault.retry_after, dice);
        Next::RetryAt(self.due)
    }
}
