//! The application: what it answers, and what has landed in it.

use std::collections::HashMap;

use inquest::model::failure::{Sign, VerdictKind};
use inquest::model::{Code, Fault, Record, Stage, Time, Verdict};
use inquest::protocol::answer::{self, Outcome};

/// What a record does to the application. Its value says which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Good,
    /// Fails once, then passes.
    Flaky,
    /// Rejected until the fix ships.
    Poison,
    /// Answered with 500 until the fix ships.
    Cursed,
    /// Always rejected. An operator has to close its case.
    Hopeless,
}

impl Nature {
    const ALL: [Self; 5] = [Self::Good, Self::Flaky, Self::Poison, Self::Cursed, Self::Hopeless];

    /// A value is `[serial, nature]`, which a gate's schema can judge too.
    pub fn value(self, serial: usize) -> String {
        format!("[{serial},{}]", self as usize)
    }

    pub fn of(record: &Record) -> (usize, Self) {
        let (serial, nature): (usize, usize) = serde_json::from_slice(record.value.as_deref().unwrap()).unwrap();
        (serial, Self::ALL[nature])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    Refused,
    Throttled,
    Unavailable,
    Erroring,
}

#[derive(Default)]
pub struct Application {
    pub is_fixed: bool,
    pub outage: Option<(Outage, Time)>,
    /// The serials that it accepted, in order, repeats included.
    pub landed: Vec<usize>,
    /// How often each record has met a fault of its own, lost its answer, or met a second outage.
    pub mishaps: HashMap<usize, u32>,
    outages_met: HashMap<usize, Time>,
}

impl Application {
    pub fn call(&mut self, records: &[Record], loses_answer: bool, now: Time) -> Outcome {
        if let Some((outage, until)) = self.outage.filter(|(_, until)| now < *until) {
            for (serial, _) in records.iter().map(Nature::of) {
                if self.outages_met.insert(serial, until).is_some_and(|earlier| earlier != until) {
                    *self.mishaps.entry(serial).or_default() += 1;
                }
            }
            return Outcome::Whole(match outage {
                Outage::Refused => answer::unanswered(Sign::Unreachable, String::new()),
                Outage::Throttled => verdict(VerdictKind::Unavailable, Sign::Throttled),
                Outage::Unavailable => verdict(VerdictKind::Unavailable, Sign::Answered),
                Outage::Erroring => verdict(VerdictKind::Retry, Sign::Answered),
            });
        }
        let natures: Vec<_> = records.iter().map(Nature::of).collect();
        let errs = |&(serial, nature): &(usize, Nature)| match nature {
            Nature::Cursed => !self.is_fixed,
            Nature::Flaky => !self.mishaps.contains_key(&serial),
            Nature::Good | Nature::Poison | Nature::Hopeless => false,
        };
        let erring: Vec<_> = natures.iter().copied().filter(errs).collect();
        for (serial, _) in if loses_answer { &natures } else { &erring } {
            *self.mishaps.entry(*serial).or_default() += 1;
        }
        if !erring.is_empty() {
            return Outcome::Whole(verdict(VerdictKind::Retry, Sign::Answered));
        }
        let judge = |(serial, nature)| {
            if nature == Nature::Hopeless || nature == Nature::Poison && !self.is_fixed {
                return verdict(VerdictKind::Reject, Sign::Answered);
            }
            self.landed.push(serial);
            Verdict::Ok
        };
        let verdicts = natures.into_iter().map(judge).collect();
        match loses_answer {
            true => Outcome::Whole(answer::unanswered(
                if now.0 % 100 == 0 { Sign::Lost } else { Sign::TimedOut },
                String::new(),
            )),
            false => Outcome::Each(verdicts),
        }
    }
}

pub fn verdict(kind: VerdictKind, sign: Sign) -> Verdict {
    kind.with(Fault { sign, ..Fault::new(Stage::Handler, kind.default_class(), Code::own("SIMULATED"), String::new()) })
}
