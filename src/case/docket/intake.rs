//! Dead letters become cases.

use std::sync::{Arc, LazyLock};

use super::Docket;
use super::cases::Row;
use crate::case::{Case, Evidence, Origin, State, Step};
use crate::model::envelope::Envelope;
use crate::model::format::{FormatError, Version};
use crate::model::letter::Letter;
use crate::model::{Name, Record, Side, Time};

/// The actor of steps that no person took.
pub(super) static INQUEST: LazyLock<Name> = LazyLock::new(|| "inquest".into());

impl Docket {
    /// Applies one record of partition `partition` of the dead-letter topic.
    pub fn dead_letter(&mut self, partition: i32, record: Record, now: Time) -> Result<(), FormatError> {
        if let Some(next) = self.checkpoint.dead_letters.get_mut(partition as usize) {
            *next = record.offset + 1;
        }
        if record.value.is_none() {
            return Ok(());
        }
        let offset = record.offset;
        match Letter::begin(record) {
            Ok(Some(letter)) => self.open(&letter, Evidence { partition, offset }, now),
            Ok(None) => {}
            Err(error) => return self.ignore(Side::Dlq, offset, error),
        }
        Ok(())
    }

    fn open(&mut self, letter: &Letter, evidence: Evidence, now: Time) {
        let Envelope { dead_letter_id, source, failure, held, place, runtime, key_hash, .. } = &letter.envelope;
        let origin = Origin {
            timestamp: source.timestamp,
            payload_sha256: source.payload_sha256,
            partitions: source.partitions,
        };
        let cause = failure.as_ref().map(|it| self.cases.share(it.cause(runtime.handler_version.clone())));
        let state = if failure.is_some() { State::Open } else { State::Held };
        let at = failure.as_ref().map(|it| it.last_failed_at).or(held.as_ref().map(|it| it.at)).unwrap_or(now);
        let mut case = Case {
            version: Version,
            id: dead_letter_id.clone(),
            state,
            code: None,
            cause,
            overtaken: false,
            outcome: None,
            refusal: None,
            opened_at: at,
            opened_offset: i64::MAX,
            key_hash: *key_hash,
            origin,
            evidence,
            copies: Vec::new(),
            place: *place,
            spare_places: Vec::new(),
            claim: None,
            round: 0,
            history: vec![Arc::new(Step { state, at, actor: INQUEST.clone(), command: None, plan: None })],
            steps_dropped: 0,
        };

        case.overtaken = self.is_read_again(&case);
        let identity = |it: &Case| (it.origin.timestamp, it.origin.payload_sha256, it.key_hash);
        let row = loop {
            match self.cases.find(&case.id) {
                None => break self.cases.add(case),
                // The same dead letter, read a second time.
                Some(row) if (self.cases.get(row).evidence, self.cases.get(row).opened_at) == (evidence, at) => return,
                Some(row) if identity(self.cases.get(row)) == identity(&case) => break self.repeat(row, case),
                Some(_) => case.id.generation += 1,
            }
        };
        if let Some(place) = *place {
            self.chains.link(self.cases.get(row), place, row);
        }
    }

    /// After an offset reset, a held record can be older than its chain. Draining it would undo newer ones.
    fn is_read_again(&self, case: &Case) -> bool {
        let chain = case.place.filter(|place| place.holds).and_then(|place| case.chain(place));
        let head = chain.and_then(|chain| self.chains.links(&chain).next()).map(|(_, row)| self.cases.get(row));
        head.is_some_and(|head| case.id.offset < head.id.offset && case.origin.timestamp <= head.origin.timestamp)
    }

    /// The same record is dead again, after an offset reset.
    fn repeat(&mut self, row: Row, again: Case) -> Row {
        self.cases.edit(row, |case| {
            if !case.is_settled() && (case.place.is_some() || case.claim.is_some()) {
                // It keeps its turn. The chain skips the second one.
                case.spare_places.extend(again.place);
                return case.add_copy(again.evidence);
            }
            case.spare_places.extend(std::mem::replace(&mut case.place, again.place));
            let earlier = std::mem::replace(&mut case.evidence, again.evidence);
            case.add_copy(earlier);
            (case.origin, case.overtaken, case.outcome, case.refusal) = (again.origin, again.overtaken, None, None);
            // A failed case must not slip out as a follower, with no approval.
            if case.is_settled() || again.state == State::Open {
                case.fail(again.cause);
                again.history.into_iter().for_each(|step| case.step(step));
            }
        });
        row
    }
}
