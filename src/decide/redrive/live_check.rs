//! Reading a live source partition, to learn whether anything newer has come for a plan's keys.
//!
//! A case is clear only if its own record is still in the log. Retention, compaction and a
//! re-created topic would each have taken that record before any newer one, so one rule covers them all.

use std::time::Duration;

use foldhash::HashMap;

use crate::model::directive::Replay;
use crate::model::report::Refusal;
use crate::model::{KeyHash, Partition, Record, Secret, Time};

const FRESH: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct LiveCheck {
    partition: Partition,
    secret: Secret,
    /// The plan's own cases, by offset.
    cases: HashMap<i64, Original>,
    /// For each of their keys, the offset of its newest record that is not one of them.
    newest: HashMap<KeyHash, i64>,
    /// The next offset to read.
    pub position: i64,
    /// The end to read up to. A new one is taken only when it is reached: open transactions hold a reader back.
    target: Option<(i64, Time)>,
    /// How old a target may be when it is reached. It grows while readers are always held back for longer.
    freshness: Duration,
    /// The log has just been read to its end.
    pub is_current: bool,
}

#[derive(Debug)]
struct Original {
    key: KeyHash,
    timestamp: i64,
    is_in_log: bool,
}

impl LiveCheck {
    /// `cases` are offsets, keys and timestamps. An imported one may have -1 for a timestamp that is not known.
    pub fn new(partition: Partition, secret: Secret, cases: impl Iterator<Item = (i64, KeyHash, i64)>) -> Self {
        let cases: HashMap<_, _> =
            cases.map(|(offset, key, timestamp)| (offset, Original { key, timestamp, is_in_log: false })).collect();
        let newest = cases.values().map(|it| (it.key, -1)).collect();
        Self {
            partition,
            secret,
            position: cases.keys().min().copied().unwrap_or(0),
            cases,
            newest,
            target: None,
            freshness: FRESH,
            is_current: false,
        }
    }

    /// `end` is the log's present end.
    pub fn aim(&mut self, end: i64, now: Time) {
        self.target.get_or_insert((end, now));
    }

    pub fn has_arrived(&self) -> bool {
        self.target.is_some_and(|(end, _)| self.position >= end)
    }

    /// Ends a spell of reading. An end that was taken long ago says nothing of what has come since.
    pub fn settle(&mut self, now: Time) {
        let reached = self.target.take_if(|(end, _)| self.position >= *end);
        self.is_current = reached.is_some_and(|(_, taken)| now - taken <= self.freshness);
        if reached.is_some() {
            self.freshness = if self.is_current { FRESH } else { self.freshness.saturating_mul(2) };
        }
    }

    pub fn read(&mut self, mut record: Record) {
        self.position = record.offset + 1;
        let Some(key) = record.key.as_deref().map(|key| self.secret.hash(key)) else { return };
        let Some(newest) = self.newest.get_mut(&key) else { return };
        match self
            .cases
            .get_mut(&record.offset)
            .filter(|it| it.key == key && [record.timestamp, -1].contains(&it.timestamp))
        {
            Some(own) => own.is_in_log = true,
            // A replay is as old as the record that it repeats.
            None => {
                *newest = (*newest).max(
                    Replay::unmark(&mut record, &self.partition, &self.secret).map_or(record.offset, |it| it.id.offset),
                )
            }
        }
    }

    /// The log lost records before we read them, and now starts at `offset`.
    pub fn skip_to(&mut self, offset: i64) {
        self.cases.values_mut().for_each(|it| it.is_in_log = false);
        self.position = offset;
    }

    pub(super) fn covers(&self, offset: i64) -> bool {
        self.cases.contains_key(&offset)
    }

    pub fn verdict(&self, offset: i64) -> Result<(), Refusal> {
        match self.cases.get(&offset) {
            Some(own) if self.newest.get(&own.key).is_some_and(|&newest| newest > offset) => Err(Refusal::Stale),
            Some(own) if own.is_in_log => Ok(()),
            _ => Err(Refusal::OrderUnknown),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Secret = Secret([3; 16]);

    /// Cases of key `k` at offsets 5 and 7, against a log of offsets, keys and timestamps.
    fn verdicts(log: &[(i64, &'static str, i64)]) -> [Result<(), Refusal>; 2] {
        let mut check = LiveCheck::new(
            Partition::new("orders", 0),
            SECRET,
            [5, 7].into_iter().map(|offset| (offset, SECRET.hash(b"k"), 1)),
        );
        for &(offset, key, timestamp) in log {
            check.read(Record { offset, timestamp, ..Record::new(key, None) });
        }
        [check.verdict(5), check.verdict(7)]
    }

    #[test]
    fn only_a_newer_record_outside_the_plan_makes_a_case_stale() {
        assert_eq!(verdicts(&[(5, "k", 1), (6, "other", 1), (7, "k", 1)]), [Ok(()), Ok(())]);
        assert_eq!(verdicts(&[(5, "k", 1), (6, "k", 1), (7, "k", 1)]), [Err(Refusal::Stale), Ok(())]);
    }

    #[test]
    fn an_end_that_took_long_to_reach_is_not_the_present_one() {
        let mut check = LiveCheck::new(Partition::new("orders", 0), SECRET, std::iter::empty());
        for (now, is_current) in [(60_000, false), (60_010, true)] {
            check.aim(0, Time(if is_current { 60_000 } else { 0 }));
            check.settle(Time(now));
            assert_eq!(check.is_current, is_current);
        }
    }

    #[test]
    fn a_case_whose_record_has_left_the_log_is_never_clear() {
        assert_eq!(verdicts(&[(7, "k", 1)]), [Err(Refusal::OrderUnknown), Ok(())]);
        assert_eq!(verdicts(&[(5, "other", 2), (7, "other", 2)]), [Err(Refusal::OrderUnknown); 2]);
    }
}
