//! The `inquest.envelope` header of a dead letter.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::format::Version;
use super::{CaseId, Digest, Failure, KeyHash, Name, Place, Time, is_default, spelled_as_text};

/// Where a dead letter came from, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Envelope {
    pub version: Version,
    pub dead_letter_id: CaseId,
    pub source: Source,
    /// Absent for a record that never failed and was only held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
    /// How the case topic knows the key. Absent for a null key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_hash: Option<KeyHash>,
    /// Absent for a null key, and under `ordering: none`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    pub runtime: Runtime,
    /// Present on a repair, whose value stands in for the original's. `source` then has the new value's digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Box<Amendment>>,
    /// Present on a record that was copied from another tool's dead-letter topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Box<Imported>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// The credential headers that were removed, in lower case.
    pub redacted_headers: Vec<Name>,
    /// Present when the dead letter is split over several records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunk: Option<Chunk>,
    /// The key and headers were too large to be headers, so the value holds the whole record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub packed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub topic: Name,
    pub partition: i32,
    pub offset: i64,
    /// The record's own timestamp, in milliseconds since 1970; -1 if it had none.
    pub timestamp: i64,
    pub payload_sha256: Digest,
    pub value_null: bool,
    /// How many partitions the topic had, or 0 if that is not known. More of them means that keys have moved.
    pub partitions: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Amendment {
    /// Counts a case's repairs from 1.
    pub number: u32,
    pub original_sha256: Digest,
    /// JSON Pointers. The empty one means that the whole value is new.
    pub changed: Vec<String>,
    /// Absent for a replacement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Held {
    pub at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Runtime {
    /// The consumer group.
    pub consumer: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler_version: Option<Name>,
    /// The handler's URL without its query, or the output topic.
    pub destination: Name,
    /// The registry's id for the value's schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<SchemaId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_version: Option<u32>,
    /// The registry did not have the schema of the key or of the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema_unknown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum SchemaId {
    Number(u32),
    Guid(Guid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub [u8; 16]);

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        uuid::Uuid::from_bytes(self.0).fmt(f)
    }
}

impl std::str::FromStr for Guid {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(|it: uuid::Uuid| Self(it.into_bytes()))
    }
}

spelled_as_text!(Guid, "A UUID.");

/// Where another tool had put the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    pub from: CaseId,
    /// Whose headers it had. Absent if they were nobody's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<Name>,
    /// If not, `source` is the place that it was imported from, and it cannot be replayed.
    pub origin_known: bool,
    /// Present on a replay of ours that has failed again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub returned: Option<Returned>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Returned {
    pub id: CaseId,
    pub round: u32,
    pub plan: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    pub index: u32,
    pub count: u32,
}
