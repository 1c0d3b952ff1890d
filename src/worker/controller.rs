//! The controller: the only writer of cases.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::standby::{self, Term};
use super::{Fatal, Shared};
use crate::case::Docket;
use crate::kafka::{Fetched, Pacing, Reader};
use crate::model::{Name, Partition, Record, Side};
use crate::telemetry::Clock;

/// The most input that one transaction gathers, so that a command is not kept waiting.
const GATHERING: Duration = Duration::from_millis(150);
const TOPIC_CHECK: Duration = Duration::from_secs(5);

/// The reader's slots. The dead-letter partitions follow.
const CONTROL: usize = 0;
const REPORTS: usize = 1;
const DEAD_LETTERS: usize = 2;

pub fn run(shared: &Shared) -> Result<()> {
    standby::run(shared, "controller", Side::Control, |term| {
        let result = Controller::load(term).and_then(|mut controller| controller.lead(term));
        term.shared.metrics.backlog(None, Clock::start().now());
        result
    })
}

struct Controller {
    docket: Docket,
    reader: Reader,
    reports: Waiting,
    commands: Waiting,
    clock: Clock,
}

/// Records that must not be applied before what was written ahead of them on other topics.
///
/// A transaction turns visible one partition at a time. But its records are all in their logs before
/// any can be read, so the high watermarks, taken after reading one, lie above the rest.
#[derive(Default)]
struct Waiting {
    records: VecDeque<Record>,
    /// How many records wait for these slots to reach these offsets.
    barrier: Option<(usize, Vec<(usize, i64)>)>,
}

impl Controller {
    fn load(term: &mut Term<'_>) -> Result<Self> {
        let shared = term.shared;
        let mut docket = Docket::new(shared.site.clone());
        let topic = shared.site.topology.side(Side::Cases);
        let end = term.read_up(Side::Cases, 0, |record| {
            let unreadable = |why| Fatal(format!("cannot read offset {} of {topic}: {why}", record.offset));
            Ok(docket.load(&record).map_err(unreadable)?)
        })?;
        if !docket.loaded(end) {
            let holds = shared.site.topology.side(Side::Holds);
            bail!(Fatal(format!(
                "{holds} is not the one that {topic} was written with; restore it, or use a new `name`"
            )));
        }
        docket.checkpoint.follow_topics(topic_ids(shared)?);

        let checkpoint = &docket.checkpoint;
        let mut inputs = vec![
            (shared.side(Side::Control, 0), checkpoint.control),
            (shared.side(Side::Reports, 0), checkpoint.reports),
        ];
        inputs.extend(
            (0..).zip(&checkpoint.dead_letters).map(|(number, &offset)| (shared.side(Side::Dlq, number), offset)),
        );
        let mut reader = Reader::new(&shared.cluster.config, Pacing::Tail)?;
        for (partition, offset) in &inputs {
            reader.start(partition, if *offset == 0 { Reader::BEGINNING } else { *offset })?;
        }
        Ok(Self { docket, reader, reports: Waiting::default(), commands: Waiting::default(), clock: Clock::start() })
    }

    fn lead(&mut self, term: &mut Term<'_>) -> Result<()> {
        let (shared, mut checked, mut drains_behind) = (term.shared, Instant::now(), 0);
        loop {
            term.go_on()?;
            self.gather()?;
            self.apply_reports(shared)?;
            self.apply_commands(shared)?;
            let now = self.clock.now();
            if self.docket.has_changes() {
                let events = self.docket.flush(now, |outgoing| term.producer.send(&shared.site.topology, &outgoing))?;
                term.commit()?;
                shared.metrics.events(&events);
            }
            let backlog = self.docket.backlog();
            shared.metrics.backlog(Some(&backlog), now);
            if std::mem::replace(&mut drains_behind, backlog.drains_behind) < backlog.drains_behind {
                tracing::warn!(keys = drains_behind, "held records arrive faster than they drain; the rate is too low");
            }
            if checked.elapsed() > TOPIC_CHECK {
                checked = Instant::now();
                if topic_ids(shared)? != self.docket.checkpoint.topic_ids {
                    bail!("a side topic was deleted and made again");
                }
            }
        }
    }

    fn gather(&mut self) -> Result<()> {
        let (began, now) = (Instant::now(), self.clock.now());
        let (mut wait, mut lost) = (Duration::from_millis(200), Vec::new());
        loop {
            let has_more = self.reader.poll(wait, |slot, fetched| -> Result<()> {
                match (slot, fetched) {
                    (CONTROL, Fetched::Record(record)) => self.commands.records.push_back(record),
                    (REPORTS, Fetched::Record(record)) => self.reports.records.push_back(record),
                    (_, Fetched::Record(record)) => {
                        let number = (slot - DEAD_LETTERS) as i32;
                        self.docket.dead_letter(number, record, now).context("cannot read a dead letter")?;
                    }
                    (_, Fetched::End(_)) => {}
                    (_, Fetched::OutOfRange) => lost.push(slot),
                }
                Ok(())
            })?;
            if !has_more || began.elapsed() > GATHERING {
                break;
            }
            wait = Duration::from_millis(5);
        }
        for slot in lost {
            let partition = self.reader.partition(slot).clone();
            tracing::warn!(%partition, "retention passed the controller's position; reading from the start");
            self.reader.start(&partition, Reader::BEGINNING)?;
        }
        Ok(())
    }

    fn apply_reports(&mut self, shared: &Shared) -> Result<()> {
        let reader = &self.reader;
        for record in self.reports.take_cleared(shared, reader, DEAD_LETTERS, |slot| reader.position(slot))? {
            self.docket.reports(&record, self.clock.now()).context("cannot read a report")?;
        }
        Ok(())
    }

    fn apply_commands(&mut self, shared: &Shared) -> Result<()> {
        while self.commands.barrier.is_none()
            && let Some(record) = self.commands.records.pop_front_if(|it| !Docket::needs_catching_up(it))
        {
            self.docket.command(&record, self.clock.now());
        }
        let unapplied = self.reports.records.front().map(|record| record.offset);
        let applied = |slot| unapplied.filter(|_| slot == REPORTS).unwrap_or(self.reader.position(slot));
        for record in self.commands.take_cleared(shared, &self.reader, REPORTS, applied)? {
            self.docket.command(&record, self.clock.now());
        }
        Ok(())
    }
}

impl Waiting {
    /// The records that nothing holds back any more. They wait for the slots from `first` on.
    fn take_cleared(
        &mut self,
        shared: &Shared,
        reader: &Reader,
        first: usize,
        applied: impl Fn(usize) -> i64,
    ) -> Result<Vec<Record>> {
        let mut cleared = Vec::new();
        while !self.records.is_empty() {
            let (count, ends) = match self.barrier.take() {
                Some(barrier) => barrier,
                None => {
                    let slots = first..DEAD_LETTERS + shared.site.layout.width as usize;
                    let partitions: Vec<Partition> = slots.clone().map(|slot| reader.partition(slot).clone()).collect();
                    (self.records.len(), slots.zip(shared.cluster.ends(&partitions)?).collect())
                }
            };
            if ends.iter().any(|&(slot, end)| applied(slot) < end) {
                self.barrier = Some((count, ends));
                break;
            }
            cleared.extend(self.records.drain(..count));
        }
        Ok(cleared)
    }
}

fn topic_ids(shared: &Shared) -> Result<[Name; 3]> {
    let topics =
        shared.cluster.existing(&[Side::Dlq, Side::Reports, Side::Control].map(|it| shared.site.topology.side(it)))?;
    Ok(std::array::from_fn(|index| topics[index].id.clone()))
}
