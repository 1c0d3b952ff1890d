//! One case, as it is stored on the case topic.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::format::Version;
use crate::model::report::{ChainId, Refusal};
use crate::model::{CaseId, Cause, Code, Digest, KeyHash, Name, Place, Time, is_default};

const MOST_STEPS: usize = 32;
const MOST_COPIES: usize = 100;

/// A dead letter on its way to an outcome. It holds no payload, key or error text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    pub version: Version,
    pub id: CaseId,
    pub state: State,
    /// Null for a record that was only held.
    pub code: Option<Code>,
    /// The latest failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Arc<Cause>>,
    /// A newer record of its key has been delivered.
    pub overtaken: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// Why its last replay was not sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    pub opened_at: Time,
    /// The offset of its first record on the case topic.
    pub opened_offset: i64,
    pub key_hash: Option<KeyHash>,
    pub origin: Origin,
    pub evidence: Evidence,
    /// Further dead letters of the same record, after offset resets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<Evidence>,
    /// Its place in its key's chain, until the chain has moved past it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// The places of its copies, which the chain skips.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spare_places: Vec<Place>,
    /// While this is set the case may be on its way to the handler.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// How many times it has been claimed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub round: u32,
    /// Oldest first. Past 32 steps, the first and the latest are kept.
    pub history: Vec<Arc<Step>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps_dropped: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Classified,
    FixAvailable,
    ReplayApproved,
    Replayed,
    Verified,
    Closed,
    /// It never failed, and waits behind a case of its key.
    Held,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::Open,
        Self::Classified,
        Self::FixAvailable,
        Self::ReplayApproved,
        Self::Replayed,
        Self::Verified,
        Self::Closed,
        Self::Held,
    ];

    /// The steps that a plan takes a case through, or `None` if no plan can take it.
    pub fn steps_to_fix(self) -> Option<&'static [Self]> {
        match self {
            Self::Open => Some(&[Self::Classified, Self::FixAvailable]),
            Self::Classified | Self::FixAvailable => Some(&[Self::FixAvailable]),
            Self::ReplayApproved | Self::Replayed | Self::Verified | Self::Closed | Self::Held => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Replayed and verified.
    Recovered,
    /// It was only held, and was delivered in its turn.
    Delivered,
    Replaced,
    Compensated,
    CompletedManually,
    Superseded,
    AcceptedLoss,
    NotReplayable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub state: State,
    pub at: Time,
    pub actor: Name,
    /// The command that caused it. Its record has the reason, the note or the evidence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub timestamp: i64,
    pub payload_sha256: Digest,
    /// How many partitions the source had.
    pub partitions: i32,
}

/// Where a dead letter begins on the dead-letter topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    /// Null for a held record that drains under no plan.
    pub plan: Option<Name>,
    /// It has been written to the source topic, and cannot be called back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written: bool,
}

impl Case {
    pub fn step(&mut self, step: Arc<Step>) {
        if self.history.len() >= MOST_STEPS {
            self.history.remove(1);
            self.steps_dropped = self.steps_dropped.saturating_add(1);
        }
        self.state = step.state;
        self.history.push(step);
    }

    pub fn fail(&mut self, cause: Option<Arc<Cause>>) {
        self.code = cause.as_ref().map(|cause| cause.code.clone());
        self.cause = cause;
    }

    pub fn add_copy(&mut self, evidence: Evidence) {
        self.copies.extend((self.copies.len() < MOST_COPIES).then_some(evidence));
    }

    /// Nothing more will be sent for it.
    pub fn is_settled(&self) -> bool {
        self.claim.is_none() && matches!(self.state, State::Replayed | State::Verified | State::Closed)
    }

    /// It holds its key, and nothing will move it until a person does.
    pub fn blocks_its_key(&self) -> bool {
        self.place.is_some_and(|place| place.holds) && self.claim.is_none() && self.state.steps_to_fix().is_some()
    }

    pub fn waits_behind(&self, other: &Self) -> bool {
        let is_later = |(own, other): (Place, Place)| own.chain == other.chain && own.index > other.index;
        !self.is_settled()
            && self.id.partition == other.id.partition
            && self.place.zip(other.place).is_some_and(is_later)
    }

    pub fn chain(&self, place: Place) -> Option<ChainId> {
        Some(ChainId { partition: self.id.partition.clone(), key: self.key_hash?, chain: place.chain })
    }
}
