//! Questions about cases, plans and commands, answered from the index.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, bail};
use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension};
use serde::de::DeserializeOwned;

use super::index::{Index, place_of, stem_of};
use super::{Operator, Progress};
use crate::case::receipt::Receipt;
use crate::case::select::{Passed, Select};
use crate::case::split::{Common, Halves, Particulars};
use crate::case::tally::{Group, Sums};
use crate::case::urgency::Urgency;
use crate::case::{Case, Plan};
use crate::model::{CaseId, Secret, Time, format, nearest};
use crate::telemetry::Clock;

const DAMAGED: &str = "the index is damaged; delete it, and ask again";

/// The cases as they stood at one moment.
pub struct Casebook<'a> {
    pub operator: &'a Operator<'a>,
    pub index: Index,
    pub now: Time,
}

impl<'a> Casebook<'a> {
    pub fn open(operator: &'a Operator<'a>, folder: Option<&std::path::Path>, progress: Progress<'_>) -> Result<Self> {
        Ok(Self { operator, index: Index::open(operator, folder, progress)?, now: Clock::start().now() })
    }

    pub fn refresh(&mut self) -> Result<()> {
        self.now = Clock::start().now();
        self.index.refresh(self.operator)
    }

    pub fn urgency(&self) -> Urgency<'a> {
        Urgency::new(&self.operator.topology, self.now)
    }

    /// For `select.as_of`: no case that opens from now on has this offset or a lower one.
    pub fn as_of(&self) -> i64 {
        self.index.position - 1
    }

    pub fn case(&self, id: &CaseId) -> Result<Case> {
        find(&self.index.db, id)?.with_context(|| format!("there is no case {id}; check the id"))
    }

    /// Each selected case, in the order in which they opened. An id that names no case is an error.
    pub fn each(&self, select: &Select, mut take: impl FnMut(Halves<'_>) -> Result<ControlFlow<()>>) -> Result<()> {
        self.scan(select, |case, _, _| take(case)).map(drop)
    }

    pub fn cases(&self, select: &Select, most: usize) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        self.each(select, |case| {
            cases.extend((cases.len() < most).then(|| case.join()));
            Ok(if cases.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(cases)
    }

    /// Sums by `coarse`, which is asked once for each common half, and by `fine`, which is asked of each case.
    pub fn groups<A: Ord, B: Ord + Clone + std::hash::Hash>(
        &self,
        select: &Select,
        coarse: impl Fn(&Case) -> A,
        fine: impl Fn(&Particulars) -> B,
    ) -> Result<BTreeMap<(A, B), Group>> {
        let mut sums = HashMap::<_, Sums>::default();
        let kinds = self.scan(select, |case, kind, passed| {
            sums.entry((kind, fine(case.own))).or_default().add(case, passed.0, self.now);
            Ok(ControlFlow::Continue(()))
        })?;
        let (mut groups, urgency) = (BTreeMap::<_, Group>::new(), self.urgency());
        for ((kind, part), sums) in sums {
            let (common, _) = kinds[&kind].as_deref().context(DAMAGED)?;
            groups.entry((coarse(common), part)).or_default().add(common, &sums, &urgency);
        }
        Ok(groups)
    }

    fn scan(
        &self,
        select: &Select,
        mut take: impl FnMut(Halves<'_>, i64, Passed) -> Result<ControlFlow<()>>,
    ) -> Result<Kinds> {
        let secret = if select.needs_secret() { self.operator.secret()? } else { Secret([0; 16]) };
        let (filter, urgency, db) = (
            select.filter(&secret, &self.operator.topology).map_err(|why| anyhow!(why))?,
            self.urgency(),
            &self.index.db,
        );
        let (named, mut kinds) = (self.openings(select)?, Kinds::default());
        let (condition, value) = match (named.filter(|_| select.ranges.is_none()), filter.key) {
            (Some(openings), _) => {
                ("opened IN (SELECT value FROM json_each(?))", serde_json::to_string(&openings)?.into())
            }
            (None, Some(key)) => ("key = ?", stem_of(key).into()),
            (None, None) => ("opened >= ?", rusqlite::types::Value::Integer(0)),
        };
        let mut statement = db.prepare(&format!("SELECT kind, own FROM cases WHERE {condition} ORDER BY opened"))?;
        let mut rows = statement.query([value])?;
        while let Some(row) = rows.next()? {
            let kind = row.get(0)?;
            let admitted = match kinds.entry(kind) {
                std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::hash_map::Entry::Vacant(new) => {
                    let common = common(db, kind)?;
                    new.insert(filter.admits(&common, &urgency).map(|passed| Box::new((common, passed))))
                }
            };
            let Some((common, passed)) = admitted.as_deref() else { continue };
            let case = Halves { common, own: &Particulars::unpack(row.get_ref(1)?.as_blob()?).context(DAMAGED)? };
            if filter.matches(*passed, case) && take(case, kind, *passed)?.is_break() {
                break;
            }
        }
        Ok(kinds)
    }

    /// Where the cases of `select.ids` are.
    fn openings(&self, select: &Select) -> Result<Option<Vec<i64>>> {
        let (mut openings, mut unknown) = (Vec::new(), Vec::new());
        for (id, is_wanted) in
            select.ids.iter().flatten().map(|it| (it, true)).chain(select.except.iter().flatten().map(|it| (it, false)))
        {
            match find(&self.index.db, id)? {
                Some(case) => openings.extend(is_wanted.then_some(case.opened_offset)),
                None => unknown.push(id),
            }
        }
        if !unknown.is_empty() {
            unknown.sort_unstable();
            bail!("{}; check the ids", listed("no case has the id", &unknown));
        }
        Ok(select.ids.is_some().then_some(openings))
    }

    pub fn plan(&self, name: &str) -> Result<Plan> {
        if let Some(plan) = self.entry(&format!("plan/{name}"))? {
            return Ok(plan);
        }
        match nearest(name, self.entries::<Plan>("plan")?.iter().map(|it| &*it.plan)) {
            Some(meant) => bail!("there is no plan {name}; did you mean {meant}?"),
            None => bail!("there is no plan {name}; `inquest redrive list` shows them"),
        }
    }

    pub fn receipt(&self, id: &str) -> Result<Option<Receipt>> {
        self.entry(&format!("command/{id}"))
    }

    /// The record of the case topic with this key.
    pub fn entry<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let mut statement = self.index.db.prepare_cached("SELECT json FROM entries WHERE name = ?")?;
        let json: Option<Vec<u8>> = statement.query_row([key], |row| row.get(0)).optional()?;
        Ok(json.as_deref().map(format::decode).transpose()?)
    }

    /// Those whose keys begin with `kind/`, by when they last changed.
    pub fn entries<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>> {
        let sql = "SELECT json FROM entries WHERE name > ?1 || '/' AND name < ?1 || '0' ORDER BY at";
        let mut statement = self.index.db.prepare(sql)?;
        statement.query_and_then([kind], |row| Ok(format::decode(row.get_ref(0)?.as_blob()?)?))?.collect()
    }
}

/// `None` for a common half that the filter does not admit.
type Kinds = HashMap<i64, Option<Box<(Common, Passed)>>>;

fn common(db: &Connection, kind: i64) -> Result<Common> {
    let json: Vec<u8> =
        db.prepare_cached("SELECT json FROM kinds WHERE kind = ?")?.query_row([kind], |row| row.get(0))?;
    format::decode(&json).context(DAMAGED)
}

pub(super) fn find(db: &Connection, id: &CaseId) -> Result<Option<Case>> {
    let mut statement = db.prepare_cached("SELECT kind, own FROM cases WHERE place = ?")?;
    let mut rows = statement.query([place_of(id)])?;
    while let Some(row) = rows.next()? {
        let own = &Particulars::unpack(row.get_ref(1)?.as_blob()?).context(DAMAGED)?;
        let case = Halves { common: &common(db, row.get(0)?)?, own };
        if case.has_id(id) {
            return Ok(Some(case.join()));
        }
    }
    Ok(None)
}

/// `lead`, and the first of `items`.
pub fn listed(lead: &str, items: &[impl ToString]) -> String {
    const MOST: usize = 20;
    let shown: Vec<_> = items.iter().take(MOST).map(ToString::to_string).collect();
    let rest = items.len().checked_sub(MOST).filter(|&it| it > 0).map(|it| format!(", or {it} more"));
    format!("{lead} {}{}", shown.join(", "), rest.unwrap_or_default())
}
