//! The redrive worker: runs approved plans, and drains held keys.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::evidence::Archive;
use super::standby::{self, Term};
use super::{Shared, random, topics};
use crate::case::journal::{Checkpoint, Entry};
use crate::decide::redrive::{LiveCheck, Redriver, RunName};
use crate::kafka::{Fetched, Pacing, Reader};
use crate::model::format::{self, FormatError};
use crate::model::report::Reports;
use crate::model::{Partition, Record, Side, Time};
use crate::telemetry::Clock;

const BUSY_WAIT: Duration = Duration::from_millis(10);
const IDLE_WAIT: Duration = Duration::from_millis(200);
/// How long one round reads its inputs, and how long it reads live partitions.
const READING: Duration = Duration::from_millis(100);
const SOURCE_CHECK: Duration = Duration::from_secs(1);

/// The reader's slot for the case topic. The other is the reports topic's.
const CASES: usize = 0;

pub fn run(shared: &Shared) -> Result<()> {
    standby::run(shared, "redrive", Side::Cases, |term| Worker::load(term)?.lead(term))
}

struct Worker {
    redriver: Redriver,
    reader: Reader,
    archive: Option<Archive>,
    /// A reader of live partitions for each plan that needs one.
    tails: HashMap<RunName, Reader>,
    clock: Clock,
}

impl Worker {
    fn load(term: &mut Term<'_>) -> Result<Self> {
        let (shared, clock) = (term.shared, Clock::start());
        let mut redriver = Redriver::new(shared.site.clone(), random()?);
        let mut checkpoint = Checkpoint::default();
        let cases_end = term.read_up(Side::Cases, 0, |record| {
            let entry = Entry::read(&record).context("cannot read the case topic")?;
            if let Entry::Checkpoint(latest) = &entry {
                checkpoint = latest.clone();
            }
            redriver.journal(entry);
            Ok(())
        })?;
        redriver.loaded();
        // Results that the controller has not applied yet must not be earned a second time.
        let reports_end =
            term.read_up(Side::Reports, checkpoint.reports, |it| report(&mut redriver, &it, clock.now()))?;

        let mut reader = Reader::new(&shared.cluster.config, Pacing::Tail)?;
        reader.start(&shared.side(Side::Cases, 0), cases_end)?;
        reader.start(&shared.side(Side::Reports, 0), reports_end)?;
        Ok(Self { redriver, reader, archive: None, tails: HashMap::new(), clock })
    }

    fn lead(&mut self, term: &mut Term<'_>) -> Result<()> {
        let (shared, mut sources_checked) = (term.shared, None::<Instant>);
        let topology = &shared.site.topology;
        loop {
            term.go_on()?;
            self.read(if self.redriver.is_busy() { BUSY_WAIT } else { IDLE_WAIT })?;
            if self.redriver.is_busy() && sources_checked.is_none_or(|at| at.elapsed() > SOURCE_CHECK) {
                let facts = topics::facts(&shared.cluster, &topology.source.topics)?;
                self.redriver.sources = topology.source.topics.iter().cloned().zip(facts).collect();
                sources_checked = Some(Instant::now());
            }
            self.fetch_evidence(shared)?;
            self.follow_live_partitions(shared)?;
            let writes = self.redriver.send(self.clock.now());
            if !writes.is_empty() {
                writes.iter().try_for_each(|outgoing| term.producer.send(topology, outgoing))?;
                term.commit()?;
            }
        }
    }

    fn read(&mut self, mut wait: Duration) -> Result<()> {
        let (began, now) = (Instant::now(), self.clock.now());
        let mut take = |slot, fetched| match fetched {
            Fetched::Record(record) if slot == CASES => {
                self.redriver.journal(Entry::read(&record).context("cannot read the case topic")?);
                Ok(())
            }
            Fetched::Record(record) => report(&mut self.redriver, &record, now),
            Fetched::End(_) => Ok(()),
            Fetched::OutOfRange => bail!("the case or reports topic no longer has the next offset"),
        };
        while self.reader.poll(wait, &mut take)? && began.elapsed() < READING {
            wait = Duration::from_millis(2);
        }
        Ok(())
    }

    fn fetch_evidence(&mut self, shared: &Shared) -> Result<()> {
        let wanted = self.redriver.wanted();
        if wanted.is_empty() {
            return Ok(());
        }
        let archive = match &mut self.archive {
            Some(archive) => archive,
            unopened => unopened.insert(Archive::new(shared)?),
        };
        archive.fetch(shared, wanted, |id, original| self.redriver.fetched(id, original))
    }

    fn follow_live_partitions(&mut self, shared: &Shared) -> Result<()> {
        let mut by_run = BTreeMap::<_, Vec<_>>::new();
        for (name, partition, check) in self.redriver.live_checks() {
            by_run.entry(name).or_default().push((partition, check));
        }
        self.tails.retain(|name, _| by_run.contains_key(name));
        for (name, checks) in by_run {
            let reader = match self.tails.entry(name.clone()) {
                std::collections::hash_map::Entry::Occupied(open) => open.into_mut(),
                std::collections::hash_map::Entry::Vacant(none) => {
                    none.insert(Reader::new(&shared.cluster.config, Pacing::Scan)?)
                }
            };
            catch_up(shared, reader, checks)?;
        }
        Ok(())
    }
}

/// Reads each check's partition on towards its present end, and marks those that get there.
fn catch_up(shared: &Shared, reader: &mut Reader, checks: Vec<(&Partition, &mut LiveCheck)>) -> Result<()> {
    let partitions: Vec<_> = checks.iter().map(|(partition, _)| (*partition).clone()).collect();
    let mut by_slot = BTreeMap::new();
    for ((partition, check), end) in checks.into_iter().zip(shared.cluster.ends(&partitions)?) {
        let slot = match reader.slot(partition).filter(|&slot| reader.position(slot) == check.position) {
            Some(slot) => slot,
            None => reader.start(partition, check.position)?,
        };
        let end = *check.target.get_or_insert(end);
        by_slot.insert(slot, (partition, check, end));
    }
    (0..reader.slots()).filter(|slot| !by_slot.contains_key(slot)).for_each(|slot| reader.stop(slot));

    let began = Instant::now();
    loop {
        reader.poll(Duration::from_millis(2), |slot, fetched| -> Result<()> {
            let Some((partition, check, _)) = by_slot.get_mut(&slot) else { return Ok(()) };
            match fetched {
                Fetched::Record(record) => check.read(record),
                Fetched::End(offset) => check.position = offset,
                Fetched::OutOfRange => check.skip_to(shared.cluster.starts(std::slice::from_ref(partition))?[0]),
            }
            Ok(())
        })?;
        let mut is_behind = false;
        for (_, check, end) in by_slot.values_mut() {
            check.is_current = check.position >= *end;
            check.target.take_if(|_| check.is_current);
            is_behind |= !check.is_current;
        }
        if !is_behind || began.elapsed() > READING {
            return Ok(());
        }
    }
}

fn report(redriver: &mut Redriver, record: &Record, now: Time) -> Result<()> {
    match format::decode(record.value.as_deref().unwrap_or_default()) {
        Ok(Reports { reports, .. }) => reports.into_iter().for_each(|report| redriver.report(report, now)),
        // The controller counts these.
        Err(FormatError::Foreign) => {}
        Err(newer) => return Err(newer).context("cannot read a report"),
    }
    Ok(())
}
