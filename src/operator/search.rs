//! One selection against the index. The sums of each block say which blocks can be passed over, or taken whole.

use std::collections::{BTreeMap, hash_map};
use std::hash::Hash;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::{Result, bail};
use foldhash::HashMap;
use rusqlite::types::Value;

use super::index::{BLOCK, stem_of};
use super::query::{find, particulars};
use super::{Casebook, Missing, Usage, listed};
use crate::case::select::{Filter, Passed, Select};
use crate::case::split::{Common, Halves, Particulars};
use crate::case::tally::Sums;
use crate::case::urgency::Urgency;
use crate::model::{Secret, Time, format};

pub(super) struct Search<'a> {
    book: &'a Casebook<'a>,
    filter: Filter<'a>,
    urgency: Urgency<'a>,
    /// An SQL condition that finds the few cases that can match, where there is one.
    lookup: Option<(&'static str, Value)>,
    /// `None` for a common half that the filter does not admit.
    kinds: HashMap<i64, Option<(Arc<Common>, Passed)>>,
}

/// For each block, the kinds to read there.
type Blocks = BTreeMap<i64, Vec<i64>>;
type Visit<'v> = dyn FnMut(Halves<'_>, i64, Passed) -> Result<ControlFlow<()>> + 'v;

impl<'a> Search<'a> {
    pub fn new(book: &'a Casebook<'a>, select: &'a Select) -> Result<Self> {
        let secret = if select.needs_secret() { book.operator.secret()? } else { Secret([0; 16]) };
        let filter = select.filter(&secret, &book.operator.topology).map_err(Usage)?;
        let lookup = match (openings(book, select)?.filter(|_| select.ranges.is_none()), filter.key) {
            (Some(openings), _) => {
                Some(("opened IN (SELECT value FROM json_each(?1))", serde_json::to_string(&openings)?.into()))
            }
            (None, key) => key.map(|key| ("key = ?1", stem_of(key).into())),
        };
        Ok(Self { book, filter, urgency: book.urgency(), lookup, kinds: HashMap::default() })
    }

    /// From this `opened_offset` on.
    pub fn each(mut self, from: i64, mut take: impl FnMut(Halves<'_>) -> Result<ControlFlow<()>>) -> Result<()> {
        let blocks = self.blocks(from, |_, _, _| false)?;
        self.read(from, blocks, &mut |case, _, _| take(case))
    }

    pub fn sums_by<B: Hash + Eq>(mut self, part: impl Fn(&Particulars) -> B) -> Result<HashMap<(i64, B), Sums>> {
        let blocks = self.blocks(0, |_, _, _| false)?;
        self.add_up(blocks, HashMap::default(), part)
    }

    pub fn sums_over_time<B: Hash + Eq>(mut self, period: impl Fn(Time) -> B) -> Result<HashMap<(i64, B), Sums>> {
        let (select, is_coarse, now) = (self.filter.select, self.filter.is_coarse(), self.book.now);
        let mut totals = HashMap::<_, Sums>::default();
        let blocks = self.blocks(0, |(block, kind), passed, sums| {
            let Some(((first, last), (sums, is_overdue))) = sums.seen().zip(sums.at(passed.0, now)) else {
                return false;
            };
            let is_inside = select.since.is_none_or(|it| first >= it) && select.until.is_none_or(|it| last < it);
            let is_whole = is_coarse
                && is_inside
                && select.as_of.is_none_or(|it| it >= (block + 1) * BLOCK)
                && period(first) == period(last);
            if is_whole && select.overdue.is_none_or(|it| it == is_overdue) {
                totals.entry((kind, period(first))).or_default().merge(&sums);
            }
            is_whole
        })?;
        self.add_up(blocks, totals, |own| period(own.opened_at))
    }

    fn add_up<B: Hash + Eq>(
        mut self,
        blocks: Blocks,
        mut totals: HashMap<(i64, B), Sums>,
        part: impl Fn(&Particulars) -> B,
    ) -> Result<HashMap<(i64, B), Sums>> {
        let now = self.book.now;
        self.read(0, blocks, &mut |case, kind, passed| {
            totals.entry((kind, part(case.own))).or_default().add(case.own, passed.0, now);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(totals)
    }

    /// What may hold a match, less what `settles` deals with by its sums.
    fn blocks(&mut self, from: i64, mut settles: impl FnMut((i64, i64), Passed, Sums) -> bool) -> Result<Blocks> {
        let (mut blocks, select) = (Blocks::new(), self.filter.select);
        let mut statement = self.book.index.db.prepare_cached("SELECT block, kind, json FROM sums WHERE block >= ?")?;
        let mut rows = statement.query([if self.lookup.is_some() { i64::MAX } else { from / BLOCK }])?;
        while let Some(row) = rows.next()? {
            let (block, kind) = (row.get(0)?, row.get(1)?);
            let Some((_, passed)) = self.admitted(kind)? else { continue };
            let sums: Sums = format::decode(row.get_ref(2)?.as_blob()?)?;
            let overlaps =
                |(first, last)| select.since.is_none_or(|it| last >= it) && select.until.is_none_or(|it| first < it);
            if sums.seen().is_some_and(overlaps) && !settles((block, kind), passed, sums) {
                blocks.entry(block).or_default().push(kind);
            }
        }
        Ok(blocks)
    }

    fn read(&mut self, from: i64, blocks: Blocks, visit: &mut Visit<'_>) -> Result<()> {
        if let Some((condition, value)) = self.lookup.take() {
            return self.rows(condition, [value, Value::Null], from..i64::MAX, None, visit).map(drop);
        }
        // SQLite passes over a row for less than it takes to hand one out.
        let texts = self.filter.business_texts().map(|texts| texts.map(|it| Value::Blob(it.replace('\0', "").into())));
        let condition = if texts.is_some() { "(instr(own, ?1) OR instr(own, ?2))" } else { "true" };
        for (block, kinds) in blocks {
            let (values, offsets) =
                (texts.clone().unwrap_or([Value::Null, Value::Null]), from.max(block * BLOCK)..(block + 1) * BLOCK);
            if self.rows(condition, values, offsets, Some(&kinds), visit)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// `kinds` are sorted.
    fn rows(
        &mut self,
        condition: &str,
        [first, second]: [Value; 2],
        offsets: Range<i64>,
        kinds: Option<&[i64]>,
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        let sql =
            format!("SELECT kind, own FROM cases WHERE {condition} AND opened >= ?3 AND opened < ?4 ORDER BY opened");
        let mut statement = self.book.index.db.prepare_cached(&sql)?;
        let mut rows = statement.query([first, second, offsets.start.into(), offsets.end.into()])?;
        let mut last = None;
        while let Some(row) = rows.next()? {
            let kind = row.get(0)?;
            if last.as_ref().is_none_or(|(last, _)| *last != kind) {
                let is_wanted = kinds.is_none_or(|it| it.binary_search(&kind).is_ok());
                last = Some((kind, if is_wanted { self.admitted(kind)? } else { None }));
            }
            let Some((_, Some((common, passed)))) = &last else { continue };
            let case = Halves { common, own: &particulars(row)? };
            if self.filter.matches(*passed, case) && visit(case, kind, *passed)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn admitted(&mut self, kind: i64) -> Result<Option<(Arc<Common>, Passed)>> {
        Ok(match self.kinds.entry(kind) {
            hash_map::Entry::Occupied(known) => known.get().clone(),
            hash_map::Entry::Vacant(new) => {
                let common = self.book.index.common(kind)?;
                new.insert(self.filter.admits(&common, &self.urgency).map(|passed| (common, passed))).clone()
            }
        })
    }
}

/// Where the cases of `select.ids` are. An id that names no case is an error.
fn openings(book: &Casebook<'_>, select: &Select) -> Result<Option<Vec<i64>>> {
    let (mut openings, mut unknown) = (Vec::new(), Vec::new());
    let (wanted, left_out) = (select.ids.iter().flatten(), select.except.iter().flatten());
    for (id, is_wanted) in wanted.map(|it| (it, true)).chain(left_out.map(|it| (it, false))) {
        match find(&book.index.db, id)? {
            Some(case) => openings.extend(is_wanted.then_some(case.opened_offset)),
            None => unknown.push(id),
        }
    }
    if !unknown.is_empty() {
        unknown.sort_unstable();
        bail!(Missing(format!("{}; check the ids", listed("no case has the id", &unknown))));
    }
    Ok(select.ids.is_some().then_some(openings))
}
