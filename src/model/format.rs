//! Reading and writing the JSON that Inquest stores in Kafka.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const CURRENT: u32 = 1;

/// The format version in every stored record. Only the current one can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "u32", into = "u32")]
pub struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        CURRENT
    }
}

impl TryFrom<u32> for Version {
    type Error = &'static str;

    fn try_from(version: u32) -> Result<Self, Self::Error> {
        (version == CURRENT).then_some(Self).ok_or("unknown format version")
    }
}

/// Carries no text from the record, which may be a payload that someone wrote to the wrong topic.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("a newer release wrote format version {0}, and this one reads version {CURRENT}: upgrade Inquest")]
    Newer(u32),
    #[error("the record is not in Inquest's format")]
    Foreign,
}

pub fn encode(value: &impl Serialize) -> Bytes {
    let mut json = Vec::with_capacity(768);
    encode_into(&mut json, value);
    json.into()
}

pub fn encode_into(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("stored types have only text for keys");
}

pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, FormatError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    // Checking the whole text once is quicker than checking each string in it.
    let text = str::from_utf8(json).map_err(|_| FormatError::Foreign)?;
    serde_json::from_str(text).map_err(|_| match serde_json::from_slice(json) {
        Ok(Versioned { version }) if version > CURRENT => FormatError::Newer(version),
        _ => FormatError::Foreign,
    })
}
