//! The `inquest.envelope` header of a dead letter.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::format::Version;
use super::{CaseId, Digest, Failure, KeyHash, Name, Place, Time, is_default};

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
    /// How many partitions the topic had. More of them means that keys have moved.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Runtime {
    /// The consumer group.
    pub consumer: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler_version: Option<Name>,
    /// The handler's URL without its query, or the output topic.
    pub destination: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    pub index: u32,
    pub count: u32,
}
