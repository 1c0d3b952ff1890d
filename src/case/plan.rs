//! A redrive plan: a frozen set of cases, and the terms on which they may be replayed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Case;
use super::errand::Finding;
use crate::model::format::Version;
use crate::model::report::Refusal;
use crate::model::time::Period;
use crate::model::{CaseId, Digest, Name, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub version: Version,
    pub plan: Name,
    pub state: PlanState,
    /// Covers the terms, every case and every repair. It is what an approval names.
    pub digest: Digest,
    /// Held followers are not counted.
    pub cases: u64,
    #[serde(flatten)]
    pub terms: Terms,
    pub size: Size,
    /// What an approver should know.
    pub warnings: Vec<String>,
    /// Selected cases that are not in it.
    pub left_out: BTreeMap<Refusal, Sample>,
    /// The cases that those left out as `blocked` wait behind.
    pub blocked_by: Sample,
    pub planner: Name,
    pub planned_at: Time,
    /// It cannot be approved, or go on running, after this.
    pub expires_at: Time,
    pub approval: Option<Approval>,
    pub progress: Progress,
    /// The canary's cases that were delivered.
    pub canary_cases: Vec<CaseId>,
    /// It cannot go on until those are verified.
    pub awaits_verification: bool,
    pub paused_because: Option<String>,
    /// For a shadow replay: by the code that each case had.
    pub report: BTreeMap<Name, Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanState {
    Planned,
    Running,
    Paused,
    Completed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub approver: Name,
    pub command: Name,
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Terms {
    /// What has changed, so that a replay should now succeed.
    pub fix: String,
    /// Only replicas on this version deliver the plan.
    pub handler_version: Option<Name>,
    /// How much to send each second, over all replicas.
    pub rate: Rate,
    /// How far `redrive.rate` may raise the rate. The default is `rate`.
    pub ceiling: Option<Rate>,
    /// Each start and resumption begins at a tenth of the rate, and takes this long to reach it.
    pub ramp: Option<Period>,
    /// How many whole keys go first.
    #[serde(default = "Terms::canary")]
    pub canary: u32,
    #[serde(default)]
    pub after_canary: AfterCanary,
    #[serde(default)]
    pub stop: Stop,
    #[serde(default)]
    pub stale: Stale,
    /// Also sends cases whose call got no answer.
    #[serde(default)]
    pub include_uncertain: bool,
    /// Other exclusions to lift.
    #[serde(default)]
    pub include: Vec<Lifted>,
    /// Where the records go.
    #[serde(default)]
    pub destination: Destination,
    /// For the destination `shadow`: one of the topology's `redrive.shadows`.
    pub shadow: Option<Name>,
    /// A shadow plan that must have passed before this one can be approved.
    pub after_shadow: Option<Name>,
    /// How long it may await approval, and then how long the approval lasts.
    #[serde(default = "Terms::valid_for")]
    pub valid_for: Period,
    /// What keeps a replay from having its effect twice.
    #[serde(default = "Terms::protection")]
    pub protection: String,
}

/// A second's worth, over all replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    /// Records a second.
    pub records: u64,
    /// Bytes of keys and values a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

/// What lets the rest go, once the handler has accepted the canary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AfterCanary {
    /// Nothing more.
    #[default]
    Accepted,
    /// The verification of its cases.
    Verified,
    /// `redrive.resume`.
    Resumed,
}

/// What pauses the plan. Saturation and growing lag slow it in any case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stop {
    /// More than this share of its last 100 replays have failed.
    pub failure_ratio: f64,
    /// One second's calls took longer than this, on average.
    pub latency: Option<Period>,
    /// More than this share of one second's calls were turned away.
    pub saturation: Option<f64>,
    /// The group is more than this many records behind its sources.
    pub lag: Option<u64>,
}

impl Stop {
    /// The failure ratio is of this many of the latest results.
    pub const WINDOW: usize = 100;

    pub fn is_tripped_by(self, failures: usize) -> bool {
        failures as f64 > self.failure_ratio * Self::WINDOW as f64
    }
}

impl Default for Stop {
    fn default() -> Self {
        Self { failure_ratio: 0.05, latency: None, saturation: None, lag: None }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lifted {
    Effects,
    PastDeadline,
    Invalid,
    Duplicate,
    Achieved,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    /// This group's handler or output, and no other.
    #[default]
    Consumer,
    /// The recorded source partition, which every group reads.
    Source,
    /// A place on the topology's list. No case changes.
    Shadow,
}

/// What the plan would send, as it stood when it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Size {
    /// Of keys and values, followers included.
    pub bytes: u64,
    pub keys: u64,
    /// Held records that come along.
    pub followers: u64,
    /// How many more of those were arriving each second.
    pub arrivals: f64,
    /// At its rate. Null if followers arrive faster than that.
    pub seconds: Option<u64>,
    pub repaired: u64,
    /// They are sent without their credential headers.
    pub redacted: u64,
    /// Only the live partition can tell whether these are stale. It is read before they are sent.
    pub to_check: u64,
}

/// A count, and the first few.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub cases: u64,
    pub ids: Vec<CaseId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// Its own cases that it has not claimed yet.
    pub queued: u64,
    /// Its own cases that are claimed.
    pub remaining: u64,
    /// Held followers that it has claimed and not yet delivered.
    pub followers: u64,
    pub delivered: u64,
    pub failed: u64,
    pub refused: u64,
    /// Held followers that it has delivered.
    pub drained: u64,
    /// Successes still needed before the rest may go.
    pub canary_left: u32,
    /// The cases chosen as its canary that have no result yet.
    pub canary_out: u32,
    /// What `redrive.rate` last set.
    pub rate: Option<Rate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    pub passed: u64,
    /// By the code that the shadow gave.
    pub failed: BTreeMap<Name, u64>,
}

impl Plan {
    /// Why it is paused, if nothing but its canary's verification holds it.
    pub const UNVERIFIED: &str = "its canary was accepted, and awaits verification";

    pub fn rate(&self) -> Rate {
        self.progress.rate.unwrap_or(self.terms.rate)
    }

    pub fn is_shadow(&self) -> bool {
        self.terms.destination == Destination::Shadow
    }

    /// Whether no other plan may take its members.
    pub fn reserves(&self) -> bool {
        self.approval.is_some() && !self.is_shadow()
    }

    /// For a shadow replay: it ran to its end, and no more failed than its stop rule allows.
    pub fn has_passed(&self) -> bool {
        let Progress { delivered, failed, .. } = self.progress;
        let is_clean = failed as f64 <= self.terms.stop.failure_ratio * (delivered + failed) as f64;
        self.state == PlanState::Completed && delivered > 0 && is_clean
    }

    /// Adds what a shadow made of one case with this code.
    pub fn note_trial(&mut self, code: Name, finding: &Finding) {
        /// The plan's record has to stay small, whatever codes the handlers make up.
        fn entry<T: Default>(counts: &mut BTreeMap<Name, T>, name: Name) -> &mut T {
            let has_room = counts.len() < 25 || counts.contains_key(&name);
            counts.entry(if has_room { name } else { "other".into() }).or_default()
        }
        let trial = entry(&mut self.report, code);
        match finding {
            Finding::Passed => {
                (trial.passed, self.progress.delivered) = (trial.passed + 1, self.progress.delivered + 1)
            }
            Finding::Failed(code) | Finding::Invalid(code) => {
                *entry(&mut trial.failed, code.as_str().into()) += 1;
                self.progress.failed += 1;
            }
            Finding::Unreadable | Finding::Record(_) | Finding::Achieved => self.progress.refused += 1,
        }
    }

    pub fn pause(&mut self, why: String) {
        (self.state, self.paused_because) = (PlanState::Paused, Some(why));
    }

    /// It is running, or its followers still drain.
    pub fn is_moving(&self) -> bool {
        self.state == PlanState::Running || self.state == PlanState::Completed && self.progress.has_claims()
    }
}

impl Terms {
    fn canary() -> u32 {
        10
    }

    fn valid_for() -> Period {
        Period::seconds(86_400)
    }

    fn protection() -> String {
        "the idempotency key".into()
    }

    /// Whether these terms keep back a case with this against it.
    pub fn excludes(&self, refusal: Refusal) -> bool {
        let lifted = match refusal {
            Refusal::Erased | Refusal::Unreadable => return true,
            _ if self.destination == Destination::Shadow => return false,
            Refusal::Stale | Refusal::OrderUnknown => return self.stale == Stale::Skip,
            Refusal::Uncertain => return !self.include_uncertain,
            Refusal::Effects => Lifted::Effects,
            Refusal::PastDeadline => Lifted::PastDeadline,
            Refusal::Invalid => Lifted::Invalid,
            Refusal::Duplicate => Lifted::Duplicate,
            Refusal::Achieved => Lifted::Achieved,
            Refusal::Unreviewed | Refusal::Claimed | Refusal::Settled | Refusal::Blocked => return true,
            Refusal::OriginUnknown | Refusal::Unwritable => return true,
        };
        !self.include.contains(&lifted)
    }

    /// The first objection that these terms do not lift.
    pub fn objection(&self, doubts: Doubts, now: Time) -> Option<Refusal> {
        let Doubts { erased, unreviewed, overtaken, uncertain, effects, deadline } = doubts;
        let objections = [
            (erased, Refusal::Erased),
            (unreviewed, Refusal::Unreviewed),
            (overtaken, Refusal::Stale),
            (uncertain, Refusal::Uncertain),
            (effects, Refusal::Effects),
            (deadline < now, Refusal::PastDeadline),
        ];
        objections.into_iter().find(|&(is_so, refusal)| is_so && self.excludes(refusal)).map(|it| it.1)
    }
}

/// What a case's own record holds against replaying it. It is weighed when planning, claiming and sending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Doubts {
    erased: bool,
    unreviewed: bool,
    pub overtaken: bool,
    uncertain: bool,
    effects: bool,
    deadline: Time,
}

impl Doubts {
    pub fn of(common: &Case, deadline: Option<Time>) -> Self {
        Self {
            erased: common.erased,
            unreviewed: common.awaits_review(),
            overtaken: common.overtaken,
            uncertain: common.is_uncertain(),
            effects: common.has_effects(),
            deadline: deadline.unwrap_or(Time(i64::MAX)),
        }
    }
}

impl Rate {
    pub fn is_zero(self) -> bool {
        self.records == 0 || self.bytes == Some(0)
    }

    pub fn exceeds(self, ceiling: Self) -> bool {
        self.records > ceiling.records || self.bytes.unwrap_or(u64::MAX) > ceiling.bytes.unwrap_or(u64::MAX)
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} record{}", self.records, if self.records == 1 { "" } else { "s" })?;
        self.bytes.iter().try_for_each(|bytes| write!(f, " and {bytes} bytes"))?;
        f.write_str(" a second")
    }
}

impl Sample {
    pub fn add(&mut self, id: impl FnOnce() -> CaseId) {
        const MOST: usize = 10;
        self.cases += 1;
        self.ids.extend((self.ids.len() < MOST).then(id));
    }
}

impl Progress {
    pub fn has_own_cases(&self) -> bool {
        self.queued + self.remaining > 0
    }

    pub fn has_claims(&self) -> bool {
        self.has_own_cases() || self.followers > 0
    }
}
