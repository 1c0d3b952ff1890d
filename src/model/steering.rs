//! What operators have told the consumers and the redrive worker to do. The controller writes it whole, so repeating it is harmless.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::format::Version;
use super::{CaseId, Name, Partition, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steering {
    pub version: Version,
    /// Rises with each change, so that a late copy cannot undo a newer one.
    pub sequence: u64,
    pub paused: Option<Decision>,
    /// No held record drains, and no policy makes a plan.
    pub drains_stopped: Option<Decision>,
    pub flood_allowed_until: Option<Time>,
    pub quarantined: Vec<Quarantine>,
    pub accepted_gaps: Vec<AcceptedGap>,
}

impl Steering {
    /// Its key on the case, holds and inbox topics.
    pub const KEY: &str = "steering";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub actor: Name,
    pub reason: String,
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quarantine {
    pub id: CaseId,
    pub decision: Decision,
}

impl Quarantine {
    /// After a day, the same offset may be another record.
    pub fn is_in_force(&self, now: Time) -> bool {
        now - self.decision.at < std::time::Duration::from_secs(24 * 3600)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AcceptedGap {
    pub partition: Partition,
    pub from: i64,
}

/// The group was to read offset `from` next, but the log no longer has it and now starts at `to`.
///
/// `to` is below `from` if the log was truncated or the topic re-created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub from: i64,
    pub to: i64,
}
