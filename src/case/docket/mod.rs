//! The controller's state: every case, plan and chain, and what has changed since the last transaction.
//!
//! [Dead letters](intake), [reports](results) and [commands](commands) go in. [`Docket::flush`]
//! gives the records of one transaction. When that fails, the docket is dropped and loaded again.

mod cases;
mod chains;
mod commands;
mod intake;
mod planning;
mod results;
mod steering;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashSet;

use self::cases::Cases;
use self::chains::Chains;
use super::journal::{self, Checkpoint, Entry, GapReport};
use super::{Case, Outcome, Plan, State};
use crate::model::format::{self, FormatError};
use crate::model::steering::Steering;
use crate::model::{CaseId, Name, Outgoing, Partition, Record, Side, Time, Topic};
use crate::topology::Site;

#[derive(Debug)]
pub struct Docket {
    site: Arc<Site>,
    cases: Cases,
    chains: Chains,
    plans: BTreeMap<Name, Scheduled>,
    /// The cases of each plan that awaits approval, in parts.
    members: BTreeMap<(Name, usize), Vec<CaseId>>,
    answered: HashSet<Name>,
    steering: Steering,
    gaps: BTreeMap<(Partition, i64), GapReport>,
    pub checkpoint: Checkpoint,
    flushed_checkpoint: Checkpoint,
    /// Only we write the case topic, so each record's offset is known beforehand.
    next_offset: i64,
    changed_plans: BTreeSet<Name>,
    /// Case-topic records other than cases and plans, and steering for the consumers.
    writes: Vec<Outgoing>,
    events: Vec<Event>,
}

/// A plan, and what the controller keeps beside it.
#[derive(Debug)]
struct Scheduled {
    plan: Plan,
    /// Its latest results since it last started. True is a failure.
    recent: VecDeque<bool>,
}

/// What the log and the metrics should hear of, once it is committed.
#[derive(Debug, PartialEq)]
pub enum Event {
    Command {
        id: Name,
        refused: bool,
    },
    /// A record of this topic could not be understood, and was passed over.
    Ignored {
        side: Side,
        offset: i64,
    },
    Replay(&'static str),
    Closed(Outcome),
    PlanStopped {
        plan: Name,
        why: String,
    },
}

/// The backlog at one moment.
#[derive(Debug, Default)]
pub struct Backlog {
    pub by_state: Vec<(State, u64)>,
    pub oldest_open: Option<Time>,
    /// Keys whose held records arrive faster than they drain.
    pub drains_behind: usize,
}

impl Docket {
    pub fn new(site: Arc<Site>) -> Self {
        Self {
            site,
            cases: Cases::default(),
            chains: Chains::default(),
            plans: BTreeMap::new(),
            members: BTreeMap::new(),
            answered: HashSet::default(),
            steering: Steering::default(),
            gaps: BTreeMap::new(),
            checkpoint: Checkpoint::default(),
            flushed_checkpoint: Checkpoint::default(),
            next_offset: 0,
            changed_plans: BTreeSet::new(),
            writes: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Applies one record of the case topic.
    pub fn load(&mut self, record: &Record) -> Result<(), FormatError> {
        match Entry::read(record)? {
            Entry::Case(case) => self.cases.load(*case),
            Entry::Plan(plan) => _ = self.plans.insert(plan.plan.clone(), Scheduled::new(*plan)),
            Entry::Members(it) => _ = self.members.insert((it.plan, it.part), it.ids),
            Entry::Receipt(receipt) => _ = self.answered.insert(receipt.id),
            Entry::Release(release) => self.chains.load_release(release),
            Entry::Gap(report) => _ = self.gaps.insert((report.partition.clone(), report.gap.from), report),
            Entry::Steering(steering) => self.steering = steering,
            Entry::Checkpoint(checkpoint) => self.checkpoint = checkpoint,
        }
        Ok(())
    }

    /// Ends loading, with the case topic read to `end`. False if its key hashes were made with another secret.
    pub fn loaded(&mut self, end: i64) -> bool {
        self.next_offset = end;
        self.cases.loaded();
        self.chains.rebuild(&self.cases);
        self.flushed_checkpoint = self.checkpoint.clone();
        self.checkpoint.dead_letters.resize(self.site.layout.width as usize, 0);
        let check = self.site.layout.secret.sign(b"secret check");
        self.checkpoint.secret_check.replace(check).is_none_or(|earlier| earlier == check)
    }

    pub fn has_changes(&self) -> bool {
        self.checkpoint != self.flushed_checkpoint || self.cases.has_changes() || !self.writes.is_empty()
    }

    /// Passes on the records of one transaction, and returns what it will mean once committed.
    pub fn flush<E>(&mut self, now: Time, mut write: impl FnMut(Outgoing) -> Result<(), E>) -> Result<Vec<Event>, E> {
        self.advance_chains(now);
        self.complete_plans();
        let mut offset = self.next_offset;
        let mut append = |outgoing: Outgoing| {
            offset += i64::from(outgoing.topic == Topic::Side(Side::Cases));
            write(outgoing).map(|()| offset)
        };
        let mut next = self.next_offset;
        for name in std::mem::take(&mut self.changed_plans) {
            next = append(to_cases(Entry::Plan(Box::new(self.plans[&name].plan.clone())).record()))?;
        }
        self.cases.flush(|case| {
            case.opened_offset = case.opened_offset.min(next);
            let record = Record::new(journal::case_key(&case.id), Some(format::encode(case)));
            append(to_cases(record)).map(|after| next = after)
        })?;
        for outgoing in self.writes.drain(..) {
            append(outgoing)?;
        }
        let end = append(to_cases(Entry::Checkpoint(self.checkpoint.clone()).record()))?;
        // The commit marker takes an offset too.
        self.next_offset = end + 1;
        self.flushed_checkpoint = self.checkpoint.clone();
        Ok(std::mem::take(&mut self.events))
    }

    pub fn backlog(&mut self) -> Backlog {
        Backlog {
            by_state: State::ALL.iter().map(|&state| (state, self.cases.count(state))).collect(),
            oldest_open: self.cases.oldest_open(),
            drains_behind: self.chains.falling_behind(),
        }
    }

    pub fn cases(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().map(|(_, case)| case)
    }

    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.plans.values().map(|it| &it.plan)
    }

    fn store(&mut self, entry: &Entry) {
        self.writes.push(to_cases(entry.record()));
    }

    fn delete(&mut self, key: String) {
        self.writes.push(to_cases(Record::new(key, None)));
    }

    /// Passes over a foreign record. One from a newer release must stop us instead.
    fn ignore(&mut self, side: Side, offset: i64, error: FormatError) -> Result<(), FormatError> {
        match error {
            FormatError::Foreign => self.events.push(Event::Ignored { side, offset }),
            FormatError::Newer(_) => return Err(error),
        }
        Ok(())
    }
}

impl Scheduled {
    fn new(plan: Plan) -> Self {
        Self { plan, recent: VecDeque::new() }
    }
}

fn to_cases(record: Record) -> Outgoing {
    Outgoing::to_side(Side::Cases, 0, record)
}

#[cfg(test)]
mod tests;
