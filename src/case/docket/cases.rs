//! The table of cases, which notes each change and keeps the backlog counted.
//!
//! A row holds a case's [particulars](Particulars) and the number of its kind. A kind is a
//! [common half](Common), kept once for as long as any row has it.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Milestone;
use crate::case::split::{Common, Halves, Particulars};
use crate::case::{Case, State};
use crate::model::{CaseId, Name, Time};

/// A case's position in the table. Cases are in the order in which they opened.
pub(super) type Row = u32;

/// The kind of a row whose case has been removed.
const GONE: u32 = u32::MAX;

#[derive(Debug, Default)]
pub(super) struct Cases {
    rows: Vec<Slot>,
    by_id: HashTable<Row>,
    kinds: Kinds,
    counts: [u64; State::ALL.len()],
    changed: Vec<Row>,
    /// Every row before this one is closed.
    oldest: usize,
    /// How many cases of each tier have reached each, after so many seconds, since this was last emptied.
    pub milestones: foldhash::HashMap<(Milestone, Option<Name>, u64), u64>,
    hasher: RandomState,
}

#[derive(Debug)]
struct Slot {
    own: Particulars,
    kind: u32,
    is_changed: bool,
    /// An approved plan has it, and has not claimed it yet.
    is_reserved: bool,
}

#[derive(Debug, Default)]
struct Kinds {
    slots: Vec<Option<Box<Kind>>>,
    free: Vec<u32>,
    by_content: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Debug)]
struct Kind {
    common: Common,
    hash: u64,
    rows: u64,
}

impl Cases {
    pub fn load(&mut self, case: Case) {
        match self.find(&case.id) {
            Some(row) => self.replace(row, case),
            None => _ = self.push(case),
        }
    }

    pub fn add(&mut self, case: Case) -> Row {
        let row = self.push(case);
        self.mark(row);
        row
    }

    fn push(&mut self, case: Case) -> Row {
        let ((common, own), row) = (case.split(), self.rows.len() as Row);
        self.counts[common.state as usize] += 1;
        self.rows.push(Slot { own, kind: self.kinds.hold(common), is_changed: false, is_reserved: false });
        self.index(row);
        row
    }

    fn index(&mut self, row: Row) {
        let hash = |&row: &Row| {
            let own = &self.rows[row as usize].own;
            self.hasher.hash_one((own.partition, own.offset))
        };
        self.by_id.insert_unique(hash(&row), row, hash);
    }

    fn replace(&mut self, row: Row, case: Case) {
        let (common, own) = case.split();
        self.counts[self.common(row).state as usize] -= 1;
        self.counts[common.state as usize] += 1;
        let slot = &mut self.rows[row as usize];
        let earlier = std::mem::replace(&mut slot.kind, self.kinds.hold(common));
        slot.own = own;
        self.kinds.release(earlier);
    }

    /// The row stays, empty, until [`Self::tidy`].
    pub fn remove(&mut self, row: Row) {
        self.counts[self.common(row).state as usize] -= 1;
        let slot = &mut self.rows[row as usize];
        let hash = self.hasher.hash_one((slot.own.partition, slot.own.offset));
        self.by_id.find_entry(hash, |it| *it == row).into_iter().for_each(|it| _ = it.remove());
        self.kinds.release(std::mem::replace(&mut slot.kind, GONE));
    }

    pub fn is_mostly_empty(&self) -> bool {
        self.rows.len() > 2 * self.by_id.len()
    }

    /// Numbers the rows afresh. Compaction changes the order in which cases are read, and must change nothing else.
    pub fn tidy(&mut self) {
        self.rows.retain(|slot| slot.kind != GONE);
        self.rows.sort_unstable_by_key(|slot| slot.own.opened_offset);
        self.by_id.clear();
        (0..self.rows.len() as Row).for_each(|row| self.index(row));
        self.oldest = 0;
    }

    pub fn find(&self, id: &CaseId) -> Option<Row> {
        self.by_id
            .find(self.hasher.hash_one((id.partition.number, id.offset)), |&row| self.view(row).has_id(id))
            .copied()
    }

    pub fn view(&self, row: Row) -> Halves<'_> {
        let slot = &self.rows[row as usize];
        Halves { common: self.kinds.get(slot.kind), own: &slot.own }
    }

    pub fn common(&self, row: Row) -> &Common {
        self.view(row).common
    }

    pub fn id(&self, row: Row) -> CaseId {
        self.view(row).id()
    }

    pub fn get(&self, row: Row) -> Case {
        self.view(row).join()
    }

    /// The rows of the kinds that `admit` says something about, each with what it said.
    pub fn scan<T: Copy, F>(&self, mut admit: F) -> impl Iterator<Item = (Row, T)> + use<'_, T, F>
    where
        F: FnMut(&Common) -> Option<T>,
    {
        let said: Vec<_> = self.kinds.slots.iter().map(|kind| admit(&kind.as_ref()?.common)).collect();
        let rows = if said.iter().any(Option::is_some) { &self.rows[..] } else { &[] };
        (0..).zip(rows).filter_map(move |(row, slot)| Some((row, (*said.get(slot.kind as usize)?)?)))
    }

    pub fn rows_where(&self, is_so: impl Fn(&Common) -> bool) -> impl Iterator<Item = Row> {
        self.scan(move |common| is_so(common).then_some(())).map(|(row, ())| row)
    }

    pub fn edit<T>(&mut self, row: Row, change: impl FnOnce(&mut Case) -> T) -> T {
        let mut case = self.get(row);
        let (before, result) = (Milestone::reached(&case), change(&mut case));
        for ((milestone, _), _) in
            Milestone::reached(&case).into_iter().zip(before).filter(|(now, before)| now.1 && !before.1)
        {
            let took = case.history.last().map_or(0, |step| (step.at - case.opened_at).as_secs());
            *self.milestones.entry((milestone, case.triage.tier.clone(), took)).or_default() += 1;
        }
        self.replace(row, case);
        self.mark(row);
        result
    }

    fn mark(&mut self, row: Row) {
        self.oldest = self.oldest.min(row as usize);
        if !std::mem::replace(&mut self.rows[row as usize].is_changed, true) {
            self.changed.push(row);
        }
    }

    pub fn is_reserved(&self, row: Row) -> bool {
        self.rows[row as usize].is_reserved
    }

    pub fn reserve(&mut self, row: Row, is_reserved: bool) {
        self.rows[row as usize].is_reserved = is_reserved;
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Passes on each changed case. `offset` is where the first will be written.
    pub fn flush<E>(&mut self, offset: &mut i64, mut write: impl FnMut(Case) -> Result<(), E>) -> Result<(), E> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.sort_unstable();
        for row in changed {
            let slot = &mut self.rows[row as usize];
            (slot.is_changed, slot.own.opened_offset) = (false, slot.own.opened_offset.min(*offset));
            if slot.kind != GONE {
                write(self.get(row))?;
                *offset += 1;
            }
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn count(&self, state: State) -> u64 {
        self.counts[state as usize]
    }

    pub fn oldest_open(&mut self) -> Option<Time> {
        let is_over = |slot: &&Slot| slot.kind == GONE || self.kinds.get(slot.kind).state == State::Closed;
        self.oldest += self.rows[self.oldest..].iter().take_while(is_over).count();
        self.rows.get(self.oldest).map(|slot| slot.own.opened_at)
    }
}

impl Kinds {
    fn slot(slots: &[Option<Box<Kind>>], kind: u32) -> &Kind {
        slots[kind as usize].as_deref().expect("a row keeps its kind alive")
    }

    fn get(&self, kind: u32) -> &Common {
        &Self::slot(&self.slots, kind).common
    }

    fn hold(&mut self, common: Common) -> u32 {
        let hash = self.hasher.hash_one(&common);
        if let Some(&kind) = self.by_content.find(hash, |&kind| *self.get(kind) == common) {
            self.slots[kind as usize].iter_mut().for_each(|it| it.rows += 1);
            return kind;
        }
        let kind = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[kind as usize] = Some(Box::new(Kind { common, hash, rows: 1 }));
        self.by_content.insert_unique(hash, kind, |&kind| Self::slot(&self.slots, kind).hash);
        kind
    }

    fn release(&mut self, kind: u32) {
        let is_last = |it: &mut Box<Kind>| {
            it.rows -= 1;
            it.rows == 0
        };
        if let Some(unused) = self.slots[kind as usize].take_if(is_last) {
            self.by_content.find_entry(unused.hash, |it| *it == kind).into_iter().for_each(|it| _ = it.remove());
            self.free.push(kind);
        }
    }
}
