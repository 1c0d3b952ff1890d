//! Fetches chosen dead letters, seeking over the long stretches between them.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Shared;
use crate::case::Evidence;
use crate::kafka::{Fetched, Pacing, Reader};
use crate::model::format::FormatError;
use crate::model::letter::Letter;
use crate::model::{CaseId, Record, Side};

/// One round ends at either of these, so that a pause is never kept waiting.
const ROUND_TIME: Duration = Duration::from_millis(250);
const ROUND_BYTES: usize = 24 << 20;
/// Reading past this many records costs more than a seek.
const WORTH_A_SEEK: i64 = 4000;

pub(super) struct Archive {
    reader: Reader,
}

/// What is still wanted from one partition.
#[derive(Default)]
struct Search {
    wanted: VecDeque<(i64, CaseId)>,
    /// A letter whose later chunks are still to come. One source partition's letters never interleave.
    unfinished: Vec<(CaseId, Letter)>,
}

impl Archive {
    pub fn new(shared: &Shared) -> Result<Self> {
        Ok(Self { reader: Reader::new(&shared.cluster.config, Pacing::Scan)? })
    }

    /// Passes on the originals of a first part of `wanted`, which is sorted. `None` is a lost or damaged one.
    pub fn fetch(
        &mut self,
        shared: &Shared,
        wanted: Vec<(Evidence, CaseId)>,
        mut found: impl FnMut(&CaseId, Option<Record>),
    ) -> Result<()> {
        let mut searches = BTreeMap::<usize, Search>::new();
        for run in wanted.chunk_by(|a, b| a.0.partition == b.0.partition) {
            let slot = self.reader.start(&shared.side(Side::Dlq, run[0].0.partition), run[0].0.offset)?;
            searches.entry(slot).or_default().wanted = run.iter().map(|(at, id)| (at.offset, id.clone())).collect();
        }

        let (began, mut bytes) = (Instant::now(), 0);
        // A round goes on until it has found something, or a large letter might never be fetched at all.
        let is_due = |bytes| bytes > ROUND_BYTES || bytes > 0 && began.elapsed() > ROUND_TIME;
        while !searches.is_empty() && !is_due(bytes) && began.elapsed() < shared.cluster.config.session_timeout() {
            self.reader.poll(Duration::from_millis(20), |slot, fetched| -> Result<()> {
                let Some(search) = searches.get_mut(&slot) else { return Ok(()) };
                Ok(search.read(fetched, |id, original| {
                    bytes += original.as_ref().map_or(1, Record::size);
                    found(id, original);
                })?)
            })?;
            for (&slot, search) in searches.iter().filter(|(_, search)| search.unfinished.is_empty()) {
                match search.wanted.front() {
                    None => self.reader.stop(slot),
                    Some(&(offset, _)) if offset > self.reader.position(slot) + WORTH_A_SEEK => {
                        self.reader.start(&self.reader.partition(slot).clone(), offset)?;
                    }
                    Some(_) => {}
                }
            }
            searches.retain(|_, search| !(search.wanted.is_empty() && search.unfinished.is_empty()));
        }
        searches.into_keys().for_each(|slot| self.reader.stop(slot));
        Ok(())
    }
}

impl Search {
    fn read(&mut self, fetched: Fetched, mut found: impl FnMut(&CaseId, Option<Record>)) -> Result<(), FormatError> {
        let Fetched::Record(record) = fetched else {
            // A case's evidence was committed before the case was, so it cannot lie past the end.
            let passed = if matches!(fetched, Fetched::End(_)) { self.wanted.len() } else { self.wanted.len().min(1) };
            self.unfinished.drain(..).for_each(|(id, _)| found(&id, None));
            self.wanted.drain(..passed).for_each(|(_, id)| found(&id, None));
            self.wanted.clear();
            return Ok(());
        };
        while let Some((_, id)) = self.wanted.pop_front_if(|(offset, _)| *offset < record.offset) {
            found(&id, None);
        }
        self.unfinished.iter_mut().any(|(_, letter)| letter.extend(&record));
        if let Some((_, id)) = self.wanted.pop_front_if(|(offset, _)| *offset == record.offset) {
            match Letter::begin(record) {
                Ok(Some(letter)) => self.unfinished.push((id, letter)),
                Ok(None) | Err(FormatError::Foreign) => found(&id, None),
                Err(newer) => return Err(newer),
            }
        }
        for (id, letter) in self.unfinished.extract_if(.., |(_, letter)| letter.is_whole()) {
            found(&id, letter.original());
        }
        Ok(())
    }
}
