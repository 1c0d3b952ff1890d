//! What the handler's answer means for the records of a call.

use std::cmp::Reverse;

use super::breaker::Symptom;
use super::lane::{End, Slot, Step};
use super::trouble::{Attempt, Next, Trouble};
use super::{Call, Engine, Ticket, Wake};
use crate::model::failure::Sign;
use crate::model::report::{Replayed, Strain};
use crate::model::{Fault, Time, Verdict};
use crate::protocol::answer::Outcome;

impl Engine {
    /// `handler_version` is what the response said of itself.
    pub fn answer(&mut self, call: Call, outcome: Outcome, handler_version: Option<&str>, now: Time) {
        self.note_version(handler_version);
        self.breaker.end();
        self.replay_calls -= usize::from(call.has_replay());
        let is_turned_away = |it: &Verdict| matches!(it, Verdict::Unavailable(_));
        let saturated = match &outcome {
            Outcome::Whole(verdict) => is_turned_away(verdict),
            Outcome::Each(verdicts) => verdicts.iter().any(is_turned_away),
        };
        self.outbox.strain.add(Strain { calls: 1, saturated: saturated.into(), millis: (now.0 - call.began.0) as u64 });
        match (outcome, &call.tickets[..]) {
            (Outcome::Whole(verdict), &[ticket]) => self.judge(&call, ticket, verdict, now),
            (Outcome::Whole(Verdict::Ok), tickets) => {
                tickets.iter().for_each(|&it| self.judge(&call, it, Verdict::Ok, now))
            }
            (Outcome::Whole(verdict), _) => self.split(&call, &verdict, now),
            (Outcome::Each(verdicts), tickets) => {
                // Successes last, so that a run of failures beside them is not left standing as an outage.
                let (passed, failed): (Vec<_>, Vec<_>) =
                    tickets.iter().zip(verdicts).partition(|it| it.1 == Verdict::Ok);
                let is_mixed = !passed.is_empty();
                for (&ticket, verdict) in failed.into_iter().chain(passed) {
                    if is_mixed {
                        self.breaker.answered(call.number, false);
                    }
                    self.judge(&call, ticket, verdict, now);
                }
            }
        }
    }

    pub fn health_checked(&mut self, number: u64, passed: bool, handler_version: Option<&str>, now: Time) {
        self.note_version(handler_version);
        self.breaker.end_health_check(number, passed, &self.site.topology.retry, now);
    }

    fn note_version(&mut self, reported: Option<&str>) {
        if let Some(version) = reported.filter(|&it| Some(it) != self.handler_version.as_deref()) {
            self.handler_version = Some(version.into());
        }
    }

    fn judge(&mut self, call: &Call, ticket: Ticket, verdict: Verdict, now: Time) {
        let (fault, unavailable) = match verdict {
            Verdict::Ok => {
                self.breaker.answered(call.number, true);
                self.wants_witness &= !self.breaker.has_succeeded_since_failure();
                return self.conclude(ticket, None, now);
            }
            Verdict::Reject(fault) => {
                self.breaker.answered(call.number, false);
                return self.conclude(ticket, Some(fault), now);
            }
            Verdict::Retry(fault) => (fault, false),
            Verdict::Unavailable(fault) => (fault, true),
        };
        let fresh = self.entry(ticket).is_some_and(|entry| entry.trouble.is_none());
        self.note_failure(call, &fault, fresh, unavailable, now);
        self.note_doubt(ticket, &fault);

        let lane = &mut self.lanes[ticket.lane];
        if let Slot::Window(number) = ticket.slot {
            lane.troubled.insert(number);
        }
        let Some(entry) = lane.get_mut(ticket.slot) else { return };
        // From now on it goes alone, so that its verdicts are its own.
        entry.batch_limit = if fault.sign.is_blameless() { entry.batch_limit } else { 1 };
        let trouble =
            entry.trouble.get_or_insert_with(|| Box::new(Trouble::new(fault.code.clone(), &self.breaker, now)));
        self.unavailable -= usize::from(std::mem::replace(&mut trouble.unavailable, unavailable));
        let attempt = Attempt { fault: &fault, unavailable, lone: self.unavailable == 0, exclusive: call.exclusive };
        self.unavailable += usize::from(unavailable);

        match trouble.failed(&attempt, &self.breaker, &self.site.topology.retry, &mut self.dice, now) {
            Next::DeadLetter => self.conclude(ticket, Some(fault), now),
            Next::Probe => self.send_again(ticket, None, now),
            Next::RetryAt(due) => {
                self.wants_witness = true;
                self.send_again(ticket, Some(due), now);
            }
        }
    }

    /// A batch that fails whole blames none of its records. Halves of it are tried instead.
    fn split(&mut self, call: &Call, verdict: &Verdict, now: Time) {
        let (Verdict::Reject(fault) | Verdict::Retry(fault) | Verdict::Unavailable(fault)) = verdict else { return };
        if !matches!(verdict, Verdict::Reject(_)) {
            let fresh = call.tickets.iter().any(|&it| self.entry(it).is_some_and(|entry| entry.calls == 1));
            self.note_failure(call, fault, fresh, matches!(verdict, Verdict::Unavailable(_)), now);
        }
        for &ticket in call.tickets.iter().rev() {
            self.note_doubt(ticket, fault);
            if let Some(entry) = self.lanes[ticket.lane].get_mut(ticket.slot).filter(|_| !fault.sign.is_blameless()) {
                entry.batch_limit = call.tickets.len().div_ceil(2) as u16;
            }
            self.send_again(ticket, None, now);
        }
    }

    fn note_failure(&mut self, call: &Call, fault: &Fault, fresh: bool, unavailable: bool, now: Time) {
        let shares_origin = self
            .site
            .topology
            .handler()
            .is_some_and(|it| it.health.as_ref().is_some_and(|url| url.has_origin_of(&it.url)));
        let hidden_from_health = unavailable && !(fault.sign == Sign::Unreachable && shares_origin);
        let symptom = Symptom {
            conclusive: fault.sign.is_blameless(),
            fresh,
            hidden_from_health,
            retry_after: fault.retry_after,
        };
        self.breaker.failed(call.number, symptom, &self.site.topology.retry, &mut self.dice, now);
        self.last_code = Some(fault.code.clone());
    }

    /// A call with no answer may have had its effect, and so may have overtaken a case.
    fn note_doubt(&mut self, ticket: Ticket, fault: &Fault) {
        let lane = &mut self.lanes[ticket.lane];
        let Some(entry) = lane.get_mut(ticket.slot).filter(|_| fault.sign.is_uncertain()) else { return };
        entry.uncertain = true;
        if let (Some(key), replay) = (entry.key, entry.replay.clone()) {
            lane.chains.landed(key, replay.as_deref());
        }
    }

    fn send_again(&mut self, ticket: Ticket, due: Option<Time>, now: Time) {
        let Some(entry) = self.entry(ticket) else { return };
        if entry.recalled {
            return self.finish(ticket, End::replayed(Replayed::Deferred), now);
        }
        match due.filter(|_| self.quarantine_reason(ticket, now).is_none()) {
            Some(due) => {
                self.set_step(ticket, Step::Parked);
                self.timers.push(Reverse((due, Wake::Record(ticket))));
            }
            None => self.make_ready(ticket),
        }
    }
}
