//! What the open transaction will write, and what it will count for once committed.

use super::lane::Lane;
use crate::model::envelope::Runtime;
use crate::model::letter::{self, Draft};
use crate::model::report::{self, ChainId, Report, Strain};
use crate::model::{Cause, Failure, Name, Outgoing, Place, Record, Side, Time};
use crate::topology::Site;

#[derive(Debug)]
pub(super) struct Outbox {
    writes: Vec<Outgoing>,
    pub bytes: usize,
    reports: Vec<Report>,
    /// The redrive worker is waiting for one of the reports.
    pub urgent: bool,
    pub tally: Tally,
    /// The calls that have ended since the last transaction.
    pub strain: Strain,
    letters: letter::Writer,
    runtime: Runtime,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub delivered: u64,
    pub held: u64,
    /// Runs of dead letters with one cause.
    pub dead_letters: Vec<(Cause, u64)>,
}

impl Tally {
    pub fn count(&mut self, cause: Cause) {
        match self.dead_letters.last_mut() {
            Some((last, count)) if cause == *last => *count += 1,
            _ => self.dead_letters.push((cause, 1)),
        }
    }
}

impl Outbox {
    pub fn new(site: &Site, seed: u64) -> Self {
        Self {
            writes: Vec::new(),
            bytes: 0,
            reports: Vec::new(),
            urgent: false,
            tally: Tally::default(),
            strain: Strain::default(),
            letters: letter::Writer::new(
                site.topology.redact_headers.clone(),
                site.layout.secret,
                site.record_limit,
                seed,
            ),
            runtime: site.topology.runtime(),
        }
    }

    pub fn add(&mut self, write: Outgoing) {
        self.bytes += write.record.size();
        self.writes.push(write);
    }

    pub fn add_report(&mut self, lane: &mut Lane, report: Report) {
        (lane.touched, self.urgent) = (true, true);
        self.reports.push(report);
    }

    /// `failure` is `None` for a held record.
    pub fn add_letter(
        &mut self,
        lane: &Lane,
        record: Record,
        (failure, handler_version): (Option<Failure>, Option<Name>),
        place: Option<Place>,
        site: &Site,
        now: Time,
    ) {
        match &failure {
            Some(failure) => self.tally.count(failure.cause(handler_version.clone())),
            None => self.tally.held += 1,
        }
        let runtime = site.topology.payload.identify(&record, Runtime { handler_version, ..self.runtime.clone() });
        let draft =
            Draft { partition: &lane.partition, partitions: lane.partitions, record, failure, place, runtime, now };
        let route = site.layout.route(&lane.partition);
        self.letters.write(draft, |record| {
            self.bytes += record.size();
            self.writes.push(Outgoing::to_side(Side::Dlq, route, record));
        });
    }

    pub fn add_holds(&mut self, lane: &mut Lane, site: &Site) {
        for record in lane.chains.take_changes(&lane.partition, &site.topology.source.group) {
            lane.touched = true;
            self.add(Outgoing::to_side(Side::Holds, site.layout.route(&lane.partition), record));
        }
        for (key, chain, before) in lane.chains.take_overtaken() {
            let chain = ChainId { partition: lane.partition.clone(), key, chain };
            self.reports.push(Report::Overtaken { chain, before });
        }
    }

    pub fn close(&mut self, site: &Site) -> Tally {
        report::batched(std::mem::take(&mut self.reports), site.record_limit, &mut self.writes);
        self.urgent = false;
        std::mem::take(&mut self.tally)
    }

    pub fn take(&mut self) -> Vec<Outgoing> {
        self.bytes = 0;
        let room = self.writes.len().min(4096);
        std::mem::replace(&mut self.writes, Vec::with_capacity(room))
    }
}
