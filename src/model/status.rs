//! What a partition's owner notes beside its committed offset.
//!
//! It commits with the offset and passes with it to the next owner. An offset reset clears it.

use serde::{Deserialize, Serialize};

use super::format::Version;
use super::steering::Gap;
use super::{Code, Name, Partition, Time, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: Version,
    /// The owner's member id in the consumer group.
    pub owner: Name,
    /// The topic's id. If that has changed, the offset counts records of a topic that is gone.
    pub topic_id: Name,
    pub handler_version: Option<Name>,
    #[serde(flatten)]
    pub flow: Flow,
    /// The oldest records that are being retried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retries: Vec<Retry>,
}

impl Status {
    /// Keeps the note under the broker's `offset.metadata.max.bytes`, 4096 by default.
    pub const MOST_RETRIES: usize = 16;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Flow {
    Flowing,
    /// The oldest unfinished record waits for its next attempt.
    BackingOff {
        offset: i64,
        code: Code,
    },
    Paused {
        reason: Pause,
        /// The operator, or in an outage the code of the last failure.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<Name>,
    },
    /// The oldest unfinished record keeps failing, and nothing shows that the handler works.
    Stuck {
        offset: i64,
        code: Code,
    },
    /// Kafka will not take what has to be written.
    Blocked {
        why: String,
    },
    /// Unread records have left the source.
    Halted {
        gap: Gap,
    },
}

impl Flow {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Flowing => "flowing",
            Self::BackingOff { .. } => "backing_off",
            Self::Paused { .. } => "paused",
            Self::Stuck { .. } => "stuck",
            Self::Blocked { .. } => "blocked",
            Self::Halted { .. } => "halted",
        }
    }

    /// The cause, and the way out where it takes a person.
    pub fn why(&self, partition: &Partition) -> String {
        match self {
            Self::Flowing => String::new(),
            Self::BackingOff { offset, code } => format!("{} failed with {code}", partition.case(*offset)),
            Self::Stuck { offset, code } => format!(
                "{} keeps failing with {code}, and nothing shows that the handler works; `inquest consumer quarantine` moves it",
                partition.case(*offset)
            ),
            Self::Paused { reason: Pause::Flood, .. } => {
                "flood: nearly every record fails, so only a few go; `inquest consumer allow-flood` lets them through"
                    .into()
            }
            Self::Paused { reason: Pause::Operator, by } => {
                format!("operator {} paused it; `inquest consumer resume` ends that", by.as_deref().unwrap_or("?"))
            }
            Self::Paused { reason: Pause::Registry, by } => {
                format!("outage: records wait for the schema registry: {}", by.as_deref().unwrap_or("?"))
            }
            Self::Paused { by, .. } => {
                format!("outage: the handler is probed, and last failed with {}", by.as_deref().unwrap_or("?"))
            }
            Self::Blocked { why } => why.clone(),
            Self::Halted { gap: Gap { from, to } } => format!(
                "gap: offset {from} is no longer in the log, which starts at {to}; `inquest consumer accept-gap` goes on from there"
            ),
        }
    }

    pub fn pause(&self) -> Option<Pause> {
        match self {
            Self::Flowing | Self::BackingOff { .. } => None,
            Self::Paused { reason, .. } => Some(*reason),
            Self::Stuck { .. } => Some(Pause::Outage),
            Self::Blocked { .. } => Some(Pause::Kafka),
            Self::Halted { .. } => Some(Pause::Gap),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Outage,
    /// The schema registry is down, or refuses us.
    Registry,
    Flood,
    Operator,
    Gap,
    /// Transactions fail, so nothing can be committed.
    Kafka,
}

impl Pause {
    pub const ALL: [Self; 6] = [Self::Outage, Self::Registry, Self::Flood, Self::Operator, Self::Gap, Self::Kafka];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub offset: i64,
    pub calls: u32,
    pub spent: u32,
    pub age_ms: u64,
    pub since: Time,
    pub due: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncertain: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspect: bool,
}
