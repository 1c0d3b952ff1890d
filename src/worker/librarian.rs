//! Asks the schema registry, on a thread of its own, so that no role's loop waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::helper::Helper;
use super::{Fatal, Shared};
use crate::case::Docket;
use crate::http::Registry;
use crate::kafka::Reader;
use crate::model::Record;
use crate::payload::Question;
use crate::topology::Topology;

const REST: Duration = Duration::from_secs(2);

pub(super) type Librarian = Helper<Vec<Question>, Result<(), String>>;

pub(super) fn start(shared: &Shared) -> Result<Option<Librarian>> {
    let topology = shared.site.topology.clone();
    let start = |_| {
        let topology = topology.clone();
        Helper::start("registry", move || {
            let mut registry = registry(&topology)?;
            Ok(move |questions: Vec<_>| registry.as_mut().map_or(Ok(()), |it| it.answer(questions)))
        })
    };
    topology.registry.as_ref().map(start).transpose()
}

pub fn registry(topology: &Topology) -> Result<Option<Registry>> {
    let registry = topology.registry.as_ref().map(|at| Registry::new(at, topology.payload.clone())).transpose();
    Ok(registry.map_err(|why| Fatal(format!("{why}; check the files of `payload.registry`")))?)
}

/// Keeps the controller from reading past a dead letter whose schema it lacks. Commands go on meanwhile.
pub(super) struct Schemas {
    librarian: Option<Librarian>,
    /// For each slot that waits, the offset to go on from.
    waiting: BTreeMap<usize, i64>,
    wanted: BTreeSet<Question>,
    asked: Vec<Question>,
    /// A schema that has left the registry is waited for only once.
    answered: BTreeSet<Question>,
    not_before: Instant,
}

impl Schemas {
    pub fn new(shared: &Shared) -> Result<Self> {
        let (waiting, wanted, asked, answered) = Default::default();
        Ok(Self { librarian: start(shared)?, waiting, wanted, asked, answered, not_before: Instant::now() })
    }

    pub fn holds_back(&mut self, slot: usize, record: &Record, docket: &Docket) -> bool {
        for question in docket.questions(record).into_iter().filter(|it| !self.answered.contains(it)) {
            self.wanted.insert(question);
            self.waiting.entry(slot).or_insert(record.offset);
        }
        self.waiting.contains_key(&slot)
    }

    /// The next offset to be applied.
    pub fn position(&self, reader: &Reader, slot: usize) -> i64 {
        self.waiting.get(&slot).copied().unwrap_or(reader.position(slot))
    }

    pub fn consult(&mut self, reader: &mut Reader) -> Result<()> {
        let Some(librarian) = self.librarian.as_mut().filter(|_| !self.waiting.is_empty()) else { return Ok(()) };
        self.waiting.keys().for_each(|&slot| reader.stop(slot));
        match librarian.answer(Duration::ZERO)? {
            Some(Ok(())) => {
                self.answered.extend(self.asked.drain(..));
                self.wanted.clear();
                for (slot, offset) in std::mem::take(&mut self.waiting) {
                    reader.start(&reader.partition(slot).clone(), offset)?;
                }
            }
            Some(Err(why)) => {
                tracing::warn!(why, "new cases wait for the schema registry");
                self.not_before = Instant::now() + REST;
            }
            None if librarian.is_busy() || Instant::now() < self.not_before => {}
            None => {
                self.asked = self.wanted.iter().copied().collect();
                librarian.ask(self.asked.clone());
            }
        }
        Ok(())
    }
}
