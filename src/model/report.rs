//! What partition owners and the redrive worker tell the controller, on the reports topic.
//!
//! That topic has one partition, so whoever reads a report has read all that led to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::format::{self, Version};
use super::steering::Gap;
use super::{CaseId, Cause, KeyHash, Name, Outgoing, Partition, Record, Side, Time, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// What became of one send of a claimed case.
    Replay {
        id: CaseId,
        round: u32,
        send: u64,
        result: Replayed,
    },
    /// A newer record of the key was delivered, so the places before `before` are stale.
    Overtaken {
        chain: ChainId,
        before: u32,
    },
    /// The owner has applied a release.
    Released {
        chain: ChainId,
        before: u32,
    },
    /// Of the sends before this sync, each has been reported, is in `working`, or is lost.
    Synced {
        partition: Partition,
        token: u64,
        working: Vec<u64>,
    },
    /// The worker has none of this cancelled plan's cases in flight, and will send no more.
    Withdrawn {
        plan: Name,
    },
    /// The same for the drains under no plan, which were stopped at this time.
    DrainsWithdrawn {
        stopped_at: Time,
    },
    Gap {
        partition: Partition,
        gap: Gap,
    },
    /// How one owner's handler has fared since its last transaction, while it had replays.
    Strain(Strain),
    /// One of the plan's stop rules has tripped.
    Tripped {
        plan: Name,
        why: String,
    },
}

/// Calls to the handler, live ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Strain {
    pub calls: u64,
    /// Those that it turned away as too many, or for being unavailable.
    pub saturated: u64,
    /// The time that they took together.
    pub millis: u64,
}

impl Strain {
    pub fn add(&mut self, more: Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.saturated = self.saturated.saturating_add(more.saturated);
        self.millis = self.millis.saturating_add(more.millis);
    }

    pub fn share_saturated(self) -> f64 {
        self.saturated as f64 / self.calls.max(1) as f64
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChainId {
    pub partition: Partition,
    pub key: KeyHash,
    pub chain: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replayed {
    Delivered {
        /// The owner has moved its chain past the case, so no release is needed.
        #[serde(default, skip_serializing_if = "is_default")]
        released: bool,
    },
    Failed(Cause),
    Refused(Refusal),
    /// Written to the source topic. The owner reports again when it gets there.
    Written,
    /// Not tried. The worker sends it again.
    Deferred,
    /// The owner knows nothing of the key. The worker checks the live partition, then sends it again.
    Unchecked,
}

impl Replayed {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Delivered { .. } => "delivered",
            Self::Failed(_) => "failed",
            Self::Refused(_) => "refused",
            Self::Written => "written",
            Self::Deferred | Self::Unchecked => "deferred",
        }
    }
}

/// Why a case was left out of a plan, or was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// A newer record of the key came first.
    Stale,
    /// Nothing can show that no newer record came first.
    OrderUnknown,
    /// A call got no answer, so its effect may have happened.
    Uncertain,
    /// Some of its effects are already committed.
    Effects,
    /// Its business deadline has passed.
    PastDeadline,
    /// It fails today's schema.
    Invalid,
    /// Another message of its operation is sent, or was.
    Duplicate,
    /// The downstream says that its work is done.
    Achieved,
    /// Its repair awaits review.
    Unreviewed,
    /// Its payload is erased.
    Erased,
    /// Another plan has it.
    Claimed,
    /// It is already replayed or closed.
    Settled,
    /// It waits behind a case of its key that is not sent, or that failed again.
    Blocked,
    /// The dead letter is missing, damaged or altered.
    Unreadable,
    /// It was imported, and did not come from a known place in one of the sources.
    OriginUnknown,
    /// The source topic would not accept the record.
    Unwritable,
}

/// One record of the reports topic.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reports {
    pub version: Version,
    pub reports: Vec<Report>,
}

/// Gathers reports into records of at most `limit` bytes.
pub fn batched(mut reports: Vec<Report>, limit: usize, out: &mut Vec<Outgoing>) {
    const MOST_IN_A_RECORD: usize = 1024;
    if reports.is_empty() {
        return;
    }
    if reports.len() <= MOST_IN_A_RECORD {
        let batch = Reports { version: Version, reports };
        let record = Record { value: Some(format::encode(&batch)), ..Record::default() };
        reports = batch.reports;
        if record.size() <= limit || reports.len() == 1 {
            return out.push(Outgoing::to_side(Side::Reports, 0, record));
        }
    }
    let second_half = reports.split_off(reports.len() / 2);
    batched(reports, limit, out);
    batched(second_half, limit, out);
}
