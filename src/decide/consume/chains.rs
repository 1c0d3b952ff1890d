//! What a partition's owner knows of each key that has open cases, and its form on the holds topic.
//!
//! A chain is a few counters, however many cases it has. Its changes commit with the dead letters
//! and reports that caused them.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::model::directive::Replay;
use crate::model::format::{self, FormatError, Version};
use crate::model::{KeyHash, Name, Partition, Place, Record, Time, is_default};

/// How long live records wait in memory for their key's chain to drain.
pub(super) const LINGER: Duration = Duration::from_secs(2);
const WATCH_IDLE: Duration = Duration::from_secs(30);
const WATCH_KEYS: usize = 200_000;

#[derive(Debug, Default)]
pub struct Chains {
    by_key: HashMap<KeyHash, Chain>,
    /// A call may be about to overtake the places below this. That is committed before the call,
    /// because after a crash nobody could tell whether it landed.
    doubts: HashMap<KeyHash, u32>,
    /// Held records that are not yet dead letters, because an earlier offset is unfinished.
    unwritten: HashMap<KeyHash, u32>,
    drains: HashMap<KeyHash, Drain>,
    watch: Option<Watch>,
    changed: HashSet<KeyHash>,
    /// Keys that were overtaken since the last transaction, with their chain and mark.
    overtaken: Vec<(KeyHash, i64, u32)>,
    /// The consumer group that last committed for this partition, if one has.
    pub group: Option<Name>,
}

#[derive(Clone, Copy, Debug)]
struct Chain {
    id: i64,
    holds: bool,
    length: u32,
    /// Places below this are delivered or closed.
    released: u32,
    /// Places below this have a newer record in the handler.
    overtaken: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Stored {
    version: Version,
    chain: i64,
    holds: bool,
    length: u32,
    released: u32,
    overtaken: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    doubt: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Owned {
    version: Version,
    group: Name,
}

#[derive(Debug)]
struct Drain {
    since: Time,
    last: Time,
    count: u32,
}

/// The keys seen from one offset on. It covers what the worker's check of the log is too early to see.
#[derive(Debug)]
struct Watch {
    from: i64,
    seen: HashSet<KeyHash>,
    used: Time,
}

/// The owner's word on a replay.
#[derive(Debug, PartialEq)]
pub(super) enum Ruling {
    Go,
    Stale,
    OutOfTurn,
    /// We have no chain for it.
    Unknown,
}

impl Chains {
    /// The partition that a record of the holds topic belongs to, as text, if it belongs to one.
    pub fn owner_of(record: &Record) -> Option<&str> {
        let key = str::from_utf8(record.key.as_deref()?).ok()?;
        key.strip_prefix("owned/").or_else(|| Some(key.strip_prefix("key/")?.rsplit_once('/')?.0))
    }

    /// Applies one of this partition's records of the holds topic.
    pub fn load(&mut self, record: &Record) -> Result<(), FormatError> {
        let name = record.key.as_deref().and_then(|it| str::from_utf8(it).ok()).unwrap_or_default();
        if name.starts_with("owned/") {
            self.group = record.value.as_deref().map(format::decode).transpose()?.map(|it: Owned| it.group);
            return Ok(());
        }
        let key = name.rsplit('/').next().and_then(|it| it.parse().ok()).ok_or(FormatError::Foreign)?;
        if !self.doubts.is_empty() {
            self.doubts.remove(&key);
        }
        let Some(value) = &record.value else {
            self.by_key.remove(&key);
            return Ok(());
        };
        let Stored { chain: id, holds, length, released, overtaken, doubt, .. } = format::decode(value)?;
        self.by_key.insert(key, Chain { id, holds, length, released, overtaken });
        self.doubts.extend((doubt > 0).then_some((key, doubt)));
        Ok(())
    }

    /// Ends loading. What the last owner was about to send is taken to have landed.
    pub fn loaded(&mut self) {
        for (key, before) in std::mem::take(&mut self.doubts) {
            self.overtake(key, before);
        }
        self.by_key.shrink_to_fit();
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub(super) fn is_held(&self, key: KeyHash) -> bool {
        self.by_key.get(&key).is_some_and(|chain| chain.holds)
    }

    pub(super) fn rule(&self, key: KeyHash, replay: &Replay) -> Ruling {
        match self.place_of(key, replay) {
            None => Ruling::Unknown,
            Some((chain, index)) if chain.holds && index > chain.released => Ruling::OutOfTurn,
            Some((chain, index)) if index < chain.overtaken && !replay.even_if_stale => Ruling::Stale,
            Some(_) => Ruling::Go,
        }
    }

    fn place_of(&self, key: KeyHash, replay: &Replay) -> Option<(&Chain, u32)> {
        let (chain, place) = self.by_key.get(&key).zip(replay.place)?;
        (chain.id == place.chain && place.index >= chain.released).then_some((chain, place.index))
    }

    /// Joins the worker's check of the log below `clear_below` to what we have read since.
    pub(super) fn rule_by_watch(&mut self, key: KeyHash, clear_below: i64, unseen: i64, now: Time) -> Ruling {
        let watch = self.watch.get_or_insert_with(|| Watch { from: unseen, seen: HashSet::default(), used: now });
        watch.used = now;
        match (watch.seen.contains(&key), clear_below >= watch.from) {
            (true, _) => Ruling::Stale,
            (false, true) => Ruling::Go,
            (false, false) => Ruling::OutOfTurn,
        }
    }

    pub(super) fn see(&mut self, key: KeyHash, now: Time) {
        if let Some(watch) = &mut self.watch {
            watch.seen.insert(key);
            if watch.seen.len() > WATCH_KEYS || now - watch.used > WATCH_IDLE {
                self.watch = None;
            }
        }
    }

    /// The mark below which places turn stale if this record lands, where any would.
    pub(super) fn would_overtake(&self, key: KeyHash, replay: Option<&Replay>) -> Option<u32> {
        let (chain, before) = match replay {
            Some(replay) => self.place_of(key, replay)?,
            None => self.by_key.get(&key).map(|chain| (chain, chain.length))?,
        };
        (!chain.holds && before > chain.overtaken.max(chain.released)).then_some(before)
    }

    /// True if the doubt is new, and so has to be committed first.
    pub(super) fn doubt(&mut self, key: KeyHash, before: u32) -> bool {
        let is_new = self.doubts.insert(key, before) != Some(before);
        self.changed.extend(is_new.then_some(key));
        is_new
    }

    pub(super) fn drop_doubt(&mut self, key: KeyHash) {
        if !self.doubts.is_empty() && self.doubts.remove(&key).is_some() {
            self.changed.insert(key);
        }
    }

    pub(super) fn drop_doubts(&mut self) {
        self.changed.extend(self.doubts.drain().map(|(key, _)| key));
    }

    /// This record has reached the handler or the output, or may have.
    pub(super) fn landed(&mut self, key: KeyHash, replay: Option<&Replay>) {
        if let Some(before) = self.would_overtake(key, replay) {
            self.overtake(key, before);
        }
    }

    fn overtake(&mut self, key: KeyHash, before: u32) {
        if let Some(chain) = self.by_key.get_mut(&key) {
            chain.overtaken = chain.overtaken.max(before);
            self.changed.insert(key);
            self.overtaken.push((key, chain.id, before));
        }
    }

    /// Moves the chain past a delivered replay, if that was next in it.
    pub(super) fn pass(&mut self, key: KeyHash, replay: &Replay, now: Time) -> bool {
        let Some((&chain, index)) = self.place_of(key, replay).filter(|(chain, index)| *index == chain.released) else {
            return false;
        };
        if chain.holds {
            let drain = self.drains.entry(key).or_insert(Drain { since: now, last: now, count: 0 });
            if now - drain.last > LINGER {
                (drain.since, drain.count) = (now, 0);
            }
            (drain.last, drain.count) = (now, drain.count + 1);
        }
        self.release(key, chain.id, index + 1);
        true
    }

    pub(super) fn release(&mut self, key: KeyHash, id: i64, before: u32) {
        let Some(chain) = self.by_key.get_mut(&key).filter(|chain| chain.id == id) else { return };
        chain.released = chain.released.max(before.min(chain.length));
        self.changed.insert(key);
        if chain.released == chain.length && !self.unwritten.contains_key(&key) {
            self.by_key.remove(&key);
            self.drains.remove(&key);
            self.doubts.remove(&key);
        }
    }

    pub(super) fn stop_draining(&mut self, key: KeyHash) {
        self.drains.remove(&key);
    }

    /// Whether the chain is draining, and at its present pace will be gone within [`LINGER`].
    pub(super) fn is_nearly_drained(&self, key: KeyHash, now: Time) -> bool {
        const FEW: u64 = 16;
        self.drains.get(&key).zip(self.by_key.get(&key)).is_some_and(|(drain, chain)| {
            let pace = f64::from(drain.count) / (now - drain.since).max(LINGER / 8).as_secs_f64();
            let reach = FEW.max((pace * LINGER.as_secs_f64() / 2.0) as u64);
            now - drain.last <= LINGER && u64::from(chain.length - chain.released) <= reach
        })
    }

    /// Keeps the chain alive until the held record has its place in it.
    pub(super) fn reserve(&mut self, key: KeyHash) {
        *self.unwritten.entry(key).or_default() += 1;
    }

    /// The place of a new dead letter. `reserved` is for a held record.
    pub(super) fn append(&mut self, key: KeyHash, holds: bool, reserved: bool, now: Time) -> Place {
        if reserved && self.unwritten.get_mut(&key).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            self.unwritten.remove(&key);
        }
        let fresh = Chain { id: now.0, holds, length: 0, released: 0, overtaken: 0 };
        let chain = self.by_key.entry(key).or_insert(fresh);
        if holds && !chain.holds {
            // Cases from the time of `check` lose their chain, so their replays are checked against the log.
            *chain = Chain { id: now.0.max(chain.id + 1), ..fresh };
        }
        chain.length += 1;
        self.changed.insert(key);
        Place { chain: chain.id, index: chain.length - 1, holds: chain.holds }
    }

    pub(super) fn take_overtaken(&mut self) -> Vec<(KeyHash, i64, u32)> {
        std::mem::take(&mut self.overtaken)
    }

    /// The records that bring the holds topic up to date.
    pub(super) fn take_changes(&mut self, partition: &Partition, group: &Name) -> Vec<Record> {
        let mut records = Vec::with_capacity(self.changed.len());
        if self.group.as_ref() != Some(group) {
            let owned = Owned { version: Version, group: self.group.insert(group.clone()).clone() };
            records.push(Record::new(format!("owned/{partition}"), Some(format::encode(&owned))));
        }
        for key in self.changed.drain() {
            let stored = self.by_key.get(&key).filter(|chain| chain.released < chain.length).map(|chain| Stored {
                version: Version,
                chain: chain.id,
                holds: chain.holds,
                length: chain.length,
                released: chain.released,
                overtaken: chain.overtaken,
                doubt: self.doubts.get(&key).copied().unwrap_or(0),
            });
            records.push(Record::new(format!("key/{partition}/{key}"), stored.as_ref().map(format::encode)));
        }
        records
    }
}
