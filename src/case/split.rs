//! A case as two halves: what only it has, and what it has in common with thousands of others.
//!
//! The controller and the index keep each common half once, and answer most questions from those.

use std::ops::Deref;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::{Case, Evidence, Step};
use crate::model::business::Business;
use crate::model::hash::Suffix;
use crate::model::report::ChainId;
use crate::model::{CaseId, Digest, KeyHash, Partition, Place, Time};

/// A case with zeros where its [`Particulars`] go. Read those from them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Common(Case);

#[derive(Clone, Debug, Default)]
pub struct Particulars {
    pub partition: i32,
    pub offset: i64,
    pub opened_at: Time,
    pub opened_offset: i64,
    pub bytes: u32,
    pub business: Business,
    key: KeyHash,
    timestamp: i64,
    payload_sha256: Digest,
    letter_partition: i32,
    letter_offset: i64,
    suffix: Suffix,
    chain: i64,
    index: u32,
}

impl Case {
    pub fn split(mut self) -> (Common, Particulars) {
        let mut own = Particulars::default();
        self.swap(&mut own);
        (Common(self), own)
    }

    /// Splitting and joining are both this, so they cannot disagree.
    fn swap(&mut self, own: &mut Particulars) {
        use std::mem::swap;
        if let Some(first) = self.history.first_mut().filter(|it| it.at == self.opened_at) {
            *first = Arc::new(Step { at: own.opened_at, ..Step::clone(first) });
        }
        swap(&mut self.id.partition.number, &mut own.partition);
        swap(&mut self.id.offset, &mut own.offset);
        swap(&mut self.opened_at, &mut own.opened_at);
        swap(&mut self.opened_offset, &mut own.opened_offset);
        swap(&mut self.business, &mut own.business);
        swap(&mut self.origin.bytes, &mut own.bytes);
        swap(&mut self.origin.timestamp, &mut own.timestamp);
        swap(&mut self.origin.payload_sha256, &mut own.payload_sha256);
        swap(&mut self.evidence.partition, &mut own.letter_partition);
        swap(&mut self.evidence.offset, &mut own.letter_offset);
        swap(&mut self.evidence.suffix, &mut own.suffix);
        self.key_hash.iter_mut().for_each(|key| swap(key, &mut own.key));
        if let Some(place) = &mut self.place {
            swap(&mut place.chain, &mut own.chain);
            swap(&mut place.index, &mut own.index);
        }
    }
}

impl Deref for Common {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.0
    }
}

/// Both halves of one case, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Halves<'a> {
    pub common: &'a Common,
    pub own: &'a Particulars,
}

impl Halves<'_> {
    pub fn join(self) -> Case {
        let mut case = self.common.0.clone();
        case.swap(&mut self.own.clone());
        case
    }

    pub fn id(self) -> CaseId {
        let partition = Partition::new(self.common.id.partition.topic.clone(), self.own.partition);
        CaseId { partition, offset: self.own.offset, generation: self.common.id.generation }
    }

    pub fn has_id(self, id: &CaseId) -> bool {
        (self.own.offset, self.own.partition, self.common.id.generation)
            == (id.offset, id.partition.number, id.generation)
            && self.common.id.partition.topic == id.partition.topic
    }

    pub fn key(self) -> Option<KeyHash> {
        self.common.key_hash.map(|_| self.own.key)
    }

    pub fn place(self) -> Option<Place> {
        self.common.place.map(|place| Place { chain: self.own.chain, index: self.own.index, ..place })
    }

    pub fn chain(self, place: Place) -> Option<ChainId> {
        Some(ChainId { partition: self.id().partition, key: self.key()?, chain: place.chain })
    }

    pub fn timestamp(self) -> i64 {
        self.own.timestamp
    }

    pub fn payload_sha256(self) -> Digest {
        self.own.payload_sha256
    }

    pub fn evidence(self) -> Evidence {
        let Particulars { letter_partition: partition, letter_offset: offset, suffix, .. } = *self.own;
        Evidence { partition, offset, suffix, ..self.common.evidence }
    }
}

impl Particulars {
    pub fn pack(&self, out: &mut Vec<u8>) {
        let long = [self.offset, self.opened_at.0, self.opened_offset, self.timestamp, self.letter_offset, self.chain];
        long.into_iter().for_each(|it| out.put_i64_le(it));
        [self.partition, self.letter_partition].into_iter().for_each(|it| out.put_i32_le(it));
        [self.bytes, self.index].into_iter().for_each(|it| out.put_u32_le(it));
        for bytes in [&self.key.0[..], &self.payload_sha256.0, &self.suffix.0, self.business.packed().as_bytes()] {
            out.put_slice(bytes);
        }
    }

    pub fn unpack(mut bytes: &[u8]) -> Option<Self> {
        let mut own = Self::default();
        let Self { offset, opened_at, opened_offset, timestamp, letter_offset, chain, .. } = &mut own;
        for long in [offset, &mut opened_at.0, opened_offset, timestamp, letter_offset, chain] {
            *long = bytes.try_get_i64_le().ok()?;
        }
        (own.partition, own.letter_partition) = (bytes.try_get_i32_le().ok()?, bytes.try_get_i32_le().ok()?);
        (own.bytes, own.index) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
        bytes.try_copy_to_slice(&mut own.key.0).ok()?;
        bytes.try_copy_to_slice(&mut own.payload_sha256.0).ok()?;
        bytes.try_copy_to_slice(&mut own.suffix.0).ok()?;
        own.business = Business::from_packed(str::from_utf8(bytes).ok()?);
        Some(own)
    }
}
