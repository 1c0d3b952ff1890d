//! Work on evidence that the controller cannot do by itself, and what comes of it.

use super::Case;
use crate::model::directive::Replay;
use crate::model::{CaseId, Code, Digest, KeyHash, Name, Record, Secret};

/// What it takes to fetch a case's record, and to know it for the right one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exhibit {
    /// A partition and an offset of the dead-letter topic.
    pub at: (i32, i64),
    pub key: Option<KeyHash>,
    pub timestamp: i64,
    /// The number of the repair. 0 is the original.
    pub repair: u32,
    payload_sha256: Digest,
}

impl Exhibit {
    pub fn original(case: &Case) -> Self {
        let (timestamp, payload_sha256) = (case.origin.timestamp, case.origin.payload_sha256);
        Self {
            at: (case.evidence.partition, case.evidence.offset),
            key: case.key_hash,
            timestamp,
            repair: 0,
            payload_sha256,
        }
    }

    /// What a replay would send.
    pub fn current(case: &Case) -> Self {
        let original = Self::original(case);
        case.repair().filter(|it| !it.erased).map_or(original, |it| Self {
            at: (it.evidence.partition, it.evidence.offset),
            repair: it.number,
            payload_sha256: it.payload_sha256,
            ..original
        })
    }

    pub fn is(&self, record: &Record, secret: &Secret) -> bool {
        Digest::of(record.value.as_deref().unwrap_or_default()) == self.payload_sha256
            && record.key.as_deref().map(|key| secret.hash(key)) == self.key
    }

    /// A send that is no part of any claim.
    pub fn replay(&self, id: CaseId, plan: Option<Name>) -> Replay {
        Replay {
            id,
            round: 0,
            send: 0,
            plan,
            handler_version: None,
            timestamp: self.timestamp,
            place: None,
            repair: self.repair,
            even_if_stale: false,
            clear_below: None,
        }
    }
}

#[derive(Debug)]
pub struct Errand {
    pub purpose: Purpose,
    pub exhibits: Vec<(CaseId, Exhibit)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    /// Bring the records for a repair, and the schema that it names.
    Fetch {
        schema_id: Option<u32>,
    },
    /// Hold them against the schema, and ask the probe, for a plan.
    Examine {
        probe: bool,
    },
    /// Ask the probe about replayed ones.
    Verify,
    Shadow {
        plan: Name,
        target: Name,
    },
    /// Check the health URL of the policy with this index.
    Health(usize),
}

/// What an errand learned of one case. Nothing is said where there is nothing to say.
#[derive(Debug)]
pub enum Finding {
    Record(Record),
    Unreadable,
    Invalid(Code),
    Achieved,
    /// The shadow accepted it.
    Passed,
    /// The shadow did not.
    Failed(Code),
}

/// The error says why the whole errand could not be done. It holds no payload.
pub type Findings = Result<Vec<(CaseId, Finding)>, String>;
