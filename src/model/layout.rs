//! A topology's side topics, and which of their partitions a record goes to.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::format::Version;
use super::{Name, Partition, Record, Secret, Time};

/// The topics that Inquest keeps its own state in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Dlq,
    Cases,
    Control,
    Holds,
    Inbox,
    Reports,
}

impl Side {
    pub const ALL: [Self; 6] = [Self::Dlq, Self::Cases, Self::Control, Self::Holds, Self::Inbox, Self::Reports];

    pub fn topic(self, topology: &str) -> Name {
        format!("{topology}.{}", self.suffix()).into()
    }

    pub fn suffix(self) -> &'static str {
        match self {
            Self::Dlq => "dlq",
            Self::Cases => "cases",
            Self::Control => "control",
            Self::Holds => "holds",
            Self::Inbox => "inbox",
            Self::Reports => "reports",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Side(Side),
    Output,
    /// A source, or a shadow.
    Named(Name),
}

/// A record to be written.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub topic: Topic,
    /// `None` leaves it to the key, hashed as the Java client would.
    pub partition: Option<i32>,
    pub record: Record,
}

impl Outgoing {
    pub fn to_side(side: Side, partition: i32, record: Record) -> Self {
        Self { topic: Topic::Side(side), partition: Some(partition), record }
    }
}

/// What is fixed when a topology first starts. The first such record on the holds topic counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub version: Version,
    pub secret: Secret,
    /// The partitions in use on the dead-letter, holds and inbox topics. Growing one moves nothing.
    pub width: i32,
    /// Where each source partition ended, which is what `start: latest` means from then on.
    pub source_ends: BTreeMap<Partition, i64>,
}

impl Layout {
    pub const KEY_PREFIX: &str = "layout/";

    /// The partition of a side topic that serves `source`.
    pub fn route(&self, source: &Partition) -> i32 {
        source.number % self.width.max(1)
    }
}

/// What a topic's settings mean for those who write to it or check it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicFacts {
    pub partitions: i32,
    pub max_bytes: usize,
    pub is_compacted: bool,
    pub most_ahead: Duration,
    pub most_behind: Duration,
}

impl TopicFacts {
    /// A topic with Kafka's default size limit and no other rule.
    pub fn plain(partitions: i32) -> Self {
        Self {
            partitions,
            max_bytes: 1_048_588,
            is_compacted: false,
            most_ahead: Duration::MAX,
            most_behind: Duration::MAX,
        }
    }

    /// A code and a reason, if the broker would refuse `record` and so fail its whole transaction.
    pub fn objection(&self, record: &Record) -> Option<(&'static str, String)> {
        if record.size() > self.max_bytes {
            let why =
                format!("the record needs up to {} bytes, and max.message.bytes is {}", record.size(), self.max_bytes);
            return Some(("RECORD_TOO_LARGE", why));
        }
        (self.is_compacted && record.key.is_none())
            .then(|| ("KEY_REQUIRED", "the topic is compacted, and the record has no key".to_owned()))
    }

    /// `timestamp`, or 0 for now if the broker might refuse it by the time it arrives.
    pub fn acceptable_timestamp(&self, timestamp: i64, now: Time) -> i64 {
        const MARGIN: Duration = Duration::from_secs(60);
        let (distance, most) = if timestamp > now.0 {
            (Time(timestamp) - now, self.most_ahead)
        } else {
            (now - Time(timestamp), self.most_behind)
        };
        if distance + MARGIN.min(most / 2) <= most { timestamp } else { 0 }
    }
}
