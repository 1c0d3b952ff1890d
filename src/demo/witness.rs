//! What the demo knows of the incident: only what it reads back from the topics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::case::journal::Entry;
use crate::case::{Case, Plan, State};
use crate::kafka::{Fetched, Pacing, Reader};
use crate::model::letter::Letter;
use crate::model::{CaseId, Partition, Side};
use crate::worker::Shared;

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Witness<'a> {
    shared: &'a Shared,
    reader: Reader,
    pub letters: Vec<Letter>,
    pub cases: BTreeMap<CaseId, Case>,
    pub plan: Option<Plan>,
}

impl<'a> Witness<'a> {
    pub fn new(shared: &'a Shared) -> Result<Self> {
        let mut reader = Reader::new(&shared.cluster.config, Pacing::Tail)?;
        let dead_letters = (0..shared.site.layout.width).map(|number| (Side::Dlq, number));
        for (side, number) in [(Side::Cases, 0)].into_iter().chain(dead_letters) {
            reader.start(&Partition::new(shared.site.topology.side(side), number), Reader::BEGINNING)?;
        }
        Ok(Self { shared, reader, letters: Vec::new(), cases: BTreeMap::new(), plan: None })
    }

    pub fn count(&self, state: State) -> usize {
        self.cases.values().filter(|case| case.state == state).count()
    }

    /// Reads on until `is_so`, which is asked about 50 times a second.
    pub fn until(&mut self, what: &str, mut is_so: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        let began = Instant::now();
        while !is_so(self)? {
            if began.elapsed() > PATIENCE || self.shared.stop.is_requested() {
                bail!("the demo gave up waiting for {what}; INQUEST_LOG=info shows why");
            }
            self.reader.poll(Duration::from_millis(20), |slot, fetched| -> Result<()> {
                let Fetched::Record(record) = fetched else { return Ok(()) };
                if slot > 0 {
                    self.letters.extend(Letter::begin(record)?);
                    return Ok(());
                }
                match Entry::read(&record)? {
                    Entry::Case(case) => _ = self.cases.insert(case.id.clone(), *case),
                    Entry::Plan(plan) => self.plan = Some(*plan),
                    _ => {}
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
