//! Names for partitions, cases and places in a key's chain.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spelled_as_text;

/// Short text that many values share.
pub type Name = Arc<str>;

/// One partition of one topic, written `orders/3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: Name,
    pub number: i32,
}

impl Partition {
    pub fn new(topic: impl Into<Name>, number: i32) -> Self {
        Self { topic: topic.into(), number }
    }

    pub fn case(&self, offset: i64) -> CaseId {
        CaseId { partition: self.clone(), offset, generation: 1 }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.topic)?;
        f.write_str("/")?;
        f.write_str(itoa::Buffer::new().format(self.number))
    }
}

impl FromStr for Partition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text.split_once('/'))
            .and_then(|(topic, number)| Some(Self::new(topic, number.parse().ok()?)))
            .filter(|it| !it.topic.is_empty() && it.number >= 0)
            .ok_or("not a partition; write it as topic/number, like orders/3")
    }
}

spelled_as_text!(Partition, "A topic and a partition number, like orders/3.");

/// A record's position in its source, written `orders/3/88210`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CaseId {
    pub partition: Partition,
    pub offset: i64,
    /// Above 1, and written `~2`, for another record at the same position of a re-created topic.
    pub generation: u32,
}

/// Few ids differ only in their topic, and it is the slowest part to hash.
impl std::hash::Hash for CaseId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.partition.number, self.offset).hash(state);
    }
}

impl fmt::Display for CaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.partition.fmt(f)?;
        f.write_str("/")?;
        f.write_str(itoa::Buffer::new().format(self.offset))?;
        if self.generation > 1 {
            write!(f, "~{}", self.generation)?;
        }
        Ok(())
    }
}

impl FromStr for CaseId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (partition, rest) = text.rsplit_once('/')?;
            let (offset, generation) = rest.split_once('~').unwrap_or((rest, "1"));
            let (offset, generation) = (offset.parse().ok()?, generation.parse().ok()?);
            let partition = partition.parse().ok()?;
            (offset >= 0 && generation >= 1).then_some(Self { partition, offset, generation })
        };
        parse().ok_or("not a case id; write it as topic/partition/offset, like orders/3/88210")
    }
}

spelled_as_text!(CaseId, "A topic, partition and offset, like orders/3/88210.");

/// Where a case stands in its chain: the dead letters of one key, in source order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    /// Tells this chain from the key's earlier and later ones.
    pub chain: i64,
    /// Counts from 0. Offsets would not do, because a reset takes them backwards.
    pub index: u32,
    /// Whether the key's later records wait behind this one.
    pub holds: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_as_written() {
        for text in ["orders/3/88210", "a.b-c/0/0~2"] {
            assert_eq!(text.parse::<CaseId>().unwrap().to_string(), text);
        }
        for text in ["", "orders/3", "orders/x/1", "/1/1", "orders/1/-1", "orders/1/1~0"] {
            assert!(text.parse::<CaseId>().is_err(), "{text}");
        }
    }
}
