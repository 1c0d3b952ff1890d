//! Kafka, as far as the promises lean on it: atomic commits that turn visible one partition at a time.

use std::collections::HashMap;

use inquest::model::status::Status;
use inquest::model::{Outgoing, Record, Side, Time, Topic};

pub const TOPIC: &str = "orders";
pub const PARTITIONS: i32 = 2;

pub type LogName = (Topic, i32);

pub fn side(side: Side, number: i32) -> LogName {
    (Topic::Side(side), number)
}

pub fn source(number: i32) -> LogName {
    (Topic::Named(TOPIC.into()), number)
}

#[derive(Default)]
pub struct Kafka {
    /// Each offset's time of turning visible, and its record. A marker has none.
    logs: HashMap<LogName, Vec<(Time, Option<Record>)>>,
    pub offsets: HashMap<i32, (i64, Status)>,
    /// The consumer group's.
    pub generation: u64,
}

impl Kafka {
    pub fn append(&mut self, name: LogName, mut record: Record, visible: Time) {
        let log = self.logs.entry(name).or_default();
        record.offset = log.len() as i64;
        record.timestamp = if record.timestamp > 0 { record.timestamp } else { visible.0 };
        log.push((visible, Some(record)));
    }

    pub fn commit(&mut self, writes: Vec<Outgoing>, dice: &mut fastrand::Rng, now: Time) {
        let mut touched: Vec<(LogName, Time)> = Vec::new();
        for Outgoing { topic, partition, record } in writes {
            let name = (topic, partition.unwrap());
            if !touched.iter().any(|it| it.0 == name) {
                touched.push((name.clone(), Time(now.0 + if dice.u8(..10) == 0 { dice.i64(0..900) } else { 0 })));
            }
            let visible = touched.iter().find(|it| it.0 == name).unwrap().1;
            self.append(name, record, visible);
        }
        for (name, visible) in touched {
            self.logs.get_mut(&name).unwrap().push((visible, None));
        }
    }

    /// The high watermark.
    pub fn end(&self, name: &LogName) -> i64 {
        self.logs.get(name).map_or(0, Vec::len) as i64
    }

    /// Up to `most` offsets from `position` on, stopping at the first that is not visible yet.
    pub fn read(&self, name: &LogName, position: &mut i64, most: usize, now: Time) -> Vec<Record> {
        let log = self.logs.get(name).map_or(&[][..], |log| &log[*position as usize..]);
        let visible = log.iter().take(most).take_while(|(at, _)| *at <= now);
        visible.inspect(|_| *position += 1).filter_map(|(_, record)| record.clone()).collect()
    }

    pub fn is_visible(&self, name: &LogName, now: Time) -> bool {
        self.logs.get(name).is_none_or(|log| log.iter().all(|(at, _)| *at <= now))
    }

    pub fn all(&self, name: &LogName) -> Vec<Record> {
        self.read(name, &mut 0, usize::MAX, Time(i64::MAX))
    }

    /// What compaction would leave: the last record of each key.
    pub fn compacted(&self, name: &LogName) -> Vec<Record> {
        let mut records = self.all(name);
        let last: HashMap<_, _> = records.iter().map(|it| (it.key.clone(), it.offset)).collect();
        records.retain(|it| last[&it.key] == it.offset);
        records
    }
}
