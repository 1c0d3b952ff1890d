//! A redrive plan: a frozen set of cases, and the terms on which they may be replayed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::format::Version;
use crate::model::{CaseId, Digest, Name, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub version: Version,
    pub plan: Name,
    pub state: PlanState,
    /// Covers the terms and every case. It is what an approval names.
    pub digest: Digest,
    /// Held followers are not counted.
    pub cases: u64,
    #[serde(flatten)]
    pub terms: Terms,
    /// What an approver should know.
    pub warnings: Vec<String>,
    pub left_out: LeftOut,
    pub planner: Name,
    pub planned_at: Time,
    pub approver: Option<Name>,
    pub progress: Progress,
    pub paused_because: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanState {
    Planned,
    Running,
    Paused,
    Completed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub fix: String,
    pub handler_version: Option<Name>,
    pub rate: Rate,
    pub canary: u32,
    pub stop: Stop,
    pub stale: Stale,
    pub include_uncertain: bool,
    pub destination: Destination,
}

/// A second's worth, over all replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub records: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// The plan pauses when more than this share of its last 100 replays have failed.
    pub failure_ratio: f64,
}

impl Default for Stop {
    fn default() -> Self {
        Self { failure_ratio: 0.05 }
    }
}

/// What to do with a case that a newer record has, or may have, overtaken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stale {
    #[default]
    Skip,
    Replay,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    /// This group's handler or output, and no other.
    #[default]
    Consumer,
    /// The recorded source partition, which every group reads.
    Source,
}

/// Selected cases that are not in the plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    /// Their effect may already have happened, in whole or in part.
    pub uncertain: u64,
    /// Another plan has them, or they are already replayed or closed.
    pub taken: u64,
    /// They wait behind a case that the plan does not have.
    pub blocked: u64,
    /// The first few of those cases.
    pub blocked_by: Vec<CaseId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Its own cases that are still claimed.
    pub remaining: u64,
    /// Held followers that it has claimed and not yet delivered.
    pub followers: u64,
    pub delivered: u64,
    pub failed: u64,
    pub refused: u64,
    /// Successes still needed before the rest may go.
    pub canary_left: u32,
}

impl Progress {
    pub fn has_claims(&self) -> bool {
        self.remaining + self.followers > 0
    }
}
