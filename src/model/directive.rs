//! What the redrive worker asks of a partition's owner, on the inbox topic.
//!
//! One partition's directives of one transaction make a parcel: a line of JSON, then the replays'
//! records, packed. A parcel is cut into as many Kafka records as it needs.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::format::{self, FormatError, Version};
use super::report::ChainId;
use super::{CaseId, Headers, KeyHash, Name, Partition, Place, Record, Secret, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Directive {
    Replay {
        replay: Replay,
        #[serde(skip)]
        record: Record,
    },
    /// The chain's places before `before` are closed or delivered.
    Release { chain: ChainId, before: u32 },
    /// Asks which sends the owner still has. With `recall`, it gives back all that are not in a call.
    Sync { token: u64, recall: bool },
}

/// One send of a claimed case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub id: CaseId,
    /// Which of the case's claims this belongs to.
    pub round: u32,
    pub send: u64,
    /// `None` for a held record that drains under no plan.
    pub plan: Option<Name>,
    /// Only an owner whose handler is on this version delivers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler_version: Option<Name>,
    /// The record's own, which is part of its idempotency key.
    pub timestamp: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// Which of the case's repairs is sent in place of the original. 0 is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repair: u32,
    /// The plan allows it to land after a newer record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub even_if_stale: bool,
    /// The worker found no newer record of the key below this source offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clear_below: Option<i64>,
}

const MARK_HEADER: &[u8] = b"inquest.replay";

/// The last header of a replay that goes through the source topic.
#[derive(Serialize, Deserialize)]
struct Mark {
    version: Version,
    replay: Replay,
    signature: KeyHash,
}

impl Replay {
    /// Marks `record` as this replay, so that its result lands on the same case.
    pub fn mark(&self, record: &mut Record, secret: &Secret) {
        let mark = Mark { version: Version, replay: self.clone(), signature: self.sign(record, secret) };
        record.headers.push(MARK_HEADER, Some(&format::encode(&mark)));
    }

    /// Takes our mark off `record`. A mark that is forged, copied from elsewhere or another topology's stays an ordinary header:
    /// a marked record that fails gets no dead letter, so believing one could lose it.
    pub fn unmark(record: &mut Record, partition: &Partition, secret: &Secret) -> Option<Self> {
        let (MARK_HEADER, Some(json)) = record.headers.iter().last()? else { return None };
        let Mark { replay, signature, .. } = format::decode(json).ok()?;
        if replay.id.partition != *partition || signature != replay.sign(record, secret) {
            return None;
        }
        record.headers = record.headers.split_last()?.1;
        Some(replay)
    }

    fn sign(&self, record: &Record, secret: &Secret) -> KeyHash {
        let mut message = Vec::new();
        format::encode_into(&mut message, self);
        Record { key: record.key.clone(), value: record.value.clone(), ..Record::default() }.pack(&mut message);
        secret.sign(&message)
    }
}

const PART_HEADER: &str = "inquest.part";

#[derive(Serialize, Deserialize)]
struct Contents {
    version: Version,
    directives: Vec<Directive>,
}

/// The inbox records that carry `directives` to the owner of `partition`.
pub fn parcel(partition: &Partition, directives: Vec<Directive>, limit: usize) -> impl Iterator<Item = Record> {
    let contents = Contents { version: Version, directives };
    let mut bytes = Vec::new();
    format::encode_into(&mut bytes, &contents);
    bytes.push(b'\n');
    for directive in &contents.directives {
        if let Directive::Replay { record, .. } = directive {
            record.pack(&mut bytes);
        }
    }
    let (key, bytes, room) = (partition.to_string(), Bytes::from(bytes), limit / 2);
    let count = bytes.len().div_ceil(room);
    (0..count).map(move |index| {
        let mut headers = Headers::default();
        headers.push(PART_HEADER.as_bytes(), Some(format!("{}/{count}", index + 1).as_bytes()));
        let part = bytes.slice(index * room..bytes.len().min((index + 1) * room));
        Record { headers, ..Record::new(key.clone(), Some(part)) }
    })
}

/// Puts one partition's parcels together again.
#[derive(Debug, Default)]
pub struct Unparcel {
    bytes: Vec<u8>,
    parts: usize,
}

impl Unparcel {
    /// The directives, once `record` completes a parcel. One whose start was missed is dropped.
    pub fn take(&mut self, record: &Record) -> Result<Vec<Directive>, FormatError> {
        let (number, count) = (record.headers.get(PART_HEADER))
            .and_then(|part| str::from_utf8(part).ok()?.split_once('/'))
            .and_then(|(number, count)| Some((number.parse::<usize>().ok()?, count.parse::<usize>().ok()?)))
            .ok_or(FormatError::Foreign)?;
        if number == 1 {
            *self = Self::default();
        }
        if number != self.parts + 1 {
            return Ok(Vec::new());
        }
        self.parts = number;
        self.bytes.extend_from_slice(record.value.as_deref().unwrap_or_default());
        if number < count {
            return Ok(Vec::new());
        }

        let bytes = std::mem::take(self).bytes;
        let line = bytes.iter().position(|&it| it == b'\n').ok_or(FormatError::Foreign)?;
        let Contents { mut directives, .. } = format::decode(&bytes[..line])?;
        let mut records = &bytes[line + 1..];
        for directive in &mut directives {
            if let Directive::Replay { record, .. } = directive {
                *record = Record::unpack(&mut records).ok_or(FormatError::Foreign)?;
            }
        }
        Ok(directives)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::record::tests::{any_record, seeded};

    fn replay() -> Replay {
        let id = Partition::new("orders", 0).case(5);
        Replay {
            id,
            round: 1,
            send: 9,
            plan: None,
            handler_version: None,
            timestamp: 1,
            place: None,
            repair: 0,
            even_if_stale: false,
            clear_below: None,
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_parcel_arrives_whole_or_not_at_all(record in any_record(900)) {
            let sent = vec![Directive::Sync { token: 1, recall: true }, Directive::Replay { replay: replay(), record }];
            let parts: Vec<_> = parcel(&Partition::new("orders", 0), sent.clone(), 400).collect();
            let mut unparcel = Unparcel::default();
            let arrived: Vec<_> = parts[1..].iter().chain(&parts).flat_map(|it| unparcel.take(it).unwrap()).collect();
            prop_assert_eq!(arrived, sent);
        }

        #[test]
        fn only_our_own_mark_on_the_same_bytes_is_believed(original in any_record(20)) {
            let (ours, theirs) = (Secret([1; 16]), Secret([2; 16]));
            let mut marked = original.clone();
            replay().mark(&mut marked, &ours);
            let mut altered = Record { value: Some(vec![0; 21].into()), ..marked.clone() };
            prop_assert_eq!(Replay::unmark(&mut altered, &replay().id.partition, &ours), None);
            prop_assert_eq!(Replay::unmark(&mut marked, &replay().id.partition, &theirs), None);
            prop_assert_eq!(Replay::unmark(&mut marked, &Partition::new("copy", 0), &ours), None);
            prop_assert_eq!(Replay::unmark(&mut marked, &replay().id.partition, &ours), Some(replay()));
            prop_assert_eq!(marked, original);
        }
    }
}
