//! The table of cases, which notes each change and keeps the backlog counted.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::case::{Case, State};
use crate::model::{CaseId, Cause, Name, Time};

/// A case's position in the table. Cases are in the order in which they opened.
pub(super) type Row = u32;

#[derive(Debug, Default)]
pub(super) struct Cases {
    rows: Vec<Case>,
    by_id: HashMap<CaseId, Row>,
    counts: [u64; State::ALL.len()],
    changed: Vec<Row>,
    /// Every row before this one is closed.
    oldest: usize,
    /// Many cases share these, so each is kept once.
    causes: HashSet<Arc<Cause>>,
    topics: HashSet<Name>,
}

impl Cases {
    pub fn load(&mut self, mut case: Case) {
        case.id.partition.topic = shared(&mut self.topics, case.id.partition.topic);
        let cause = case.cause.take().map(|cause| shared(&mut self.causes, cause));
        case.fail(cause);
        if let Some(previous) = self.rows.last() {
            for (step, same) in case.history.iter_mut().zip(&previous.history).filter(|(a, b)| a == b) {
                *step = same.clone();
            }
        }
        match self.find(&case.id) {
            Some(row) => self.rows[row as usize] = case,
            None => {
                self.by_id.insert(case.id.clone(), self.rows.len() as Row);
                self.rows.push(case);
            }
        }
    }

    /// Compaction changes the order in which cases are read, and must change nothing else.
    pub fn loaded(&mut self) {
        self.rows.sort_unstable_by_key(|case| case.opened_offset);
        for (row, case) in self.rows.iter().enumerate() {
            self.by_id.insert(case.id.clone(), row as Row);
            self.counts[case.state as usize] += 1;
        }
    }

    pub fn add(&mut self, case: Case) -> Row {
        self.counts[case.state as usize] += 1;
        self.load(case);
        self.changed.push(self.rows.len() as Row - 1);
        self.rows.len() as Row - 1
    }

    pub fn share(&mut self, cause: Cause) -> Arc<Cause> {
        shared(&mut self.causes, Arc::new(cause))
    }

    pub fn find(&self, id: &CaseId) -> Option<Row> {
        self.by_id.get(id).copied()
    }

    pub fn get(&self, row: Row) -> &Case {
        &self.rows[row as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (Row, &Case)> {
        (0..).zip(&self.rows)
    }

    pub fn edit<T>(&mut self, row: Row, change: impl FnOnce(&mut Case) -> T) -> T {
        let case = &mut self.rows[row as usize];
        self.counts[case.state as usize] -= 1;
        let result = change(case);
        self.counts[case.state as usize] += 1;
        self.oldest = self.oldest.min(row as usize);
        self.changed.push(row);
        result
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn flush<E>(&mut self, mut write: impl FnMut(&mut Case) -> Result<(), E>) -> Result<(), E> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.sort_unstable();
        changed.dedup();
        changed.into_iter().try_for_each(|row| write(&mut self.rows[row as usize]))
    }

    pub fn count(&self, state: State) -> u64 {
        self.counts[state as usize]
    }

    pub fn oldest_open(&mut self) -> Option<Time> {
        self.oldest += self.rows[self.oldest..].iter().take_while(|case| case.state == State::Closed).count();
        self.rows.get(self.oldest).map(|case| case.opened_at)
    }
}

fn shared<T: ?Sized + Eq + std::hash::Hash>(known: &mut HashSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value
    })
}
