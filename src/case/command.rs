//! What operators write to the control topic.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Outcome;
use super::plan::{Rate, Terms};
use super::select::Select;
use super::triage::{Reach, Transform};
use crate::model::time::Period;
use crate::model::{Class, Digest, Name, Time};
use crate::topology::Topology;
use crate::topology::access::Right;
use crate::topology::settings::flat_schema;

/// One value of the control topic.
#[derive(Debug, JsonSchema)]
#[schemars(title = "Inquest command")]
pub struct Command {
    /// Chosen by the sender. Sending an id again changes nothing.
    pub id: Name,
    /// Who asks. Where the topology lists operators, the record has to be signed by them or for them.
    pub actor: Name,
    /// When it was sent. A signed command needs it, and counts for 15 minutes.
    pub at: Option<Time>,
    #[serde(flatten)]
    pub action: Action,
    #[schemars(skip)]
    pub right: Right,
}

impl Command {
    /// Why its actor may not send it, if they may not.
    pub fn allowed(&self, topology: &Topology) -> Result<(), String> {
        topology.operators.allow(&self.actor, self.right)?;
        // Whether a patch applies tells of the payload, as a match tells of a key.
        let tells =
            matches!(self.action, Action::Repair(_)) || self.action.select().is_some_and(|it| it.is_a_guess(topology));
        if tells { topology.operators.allow(&self.actor, Right::ReadPayloads) } else { Ok(()) }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(tag = "type", !deny_unknown_fields)]
pub enum Action {
    /// Say that someone has picked cases up.
    #[serde(rename = "cases.acknowledge")]
    Acknowledge { select: Select, note: Option<String> },
    /// Give cases an owner, a tier or an incident.
    #[serde(rename = "cases.assign")]
    Assign(Assignment),
    /// Say what is wrong with cases, and whose they are.
    #[serde(rename = "cases.classify")]
    Classify(Assignment),
    /// Add a note to the history of cases.
    #[serde(rename = "cases.note")]
    Note { select: Select, note: String },
    /// Record an effect that is already committed, which keeps cases out of plans.
    #[serde(rename = "cases.effect")]
    Effect {
        select: Select,
        /// What has already been committed.
        effect: Name,
    },
    /// Record that a fix is available.
    #[serde(rename = "cases.fix")]
    Fix { select: Select, fix: String },
    /// Write a corrected value beside each original.
    #[serde(rename = "cases.repair")]
    Repair(Mending),
    /// Accept or withdraw repairs.
    #[serde(rename = "cases.review")]
    Review {
        select: Select,
        /// False withdraws the repairs. The default is true.
        accept: Option<bool>,
        /// If given, the repairs must be the ones with this digest.
        digest: Option<Digest>,
        note: Option<String>,
    },
    /// Close replayed cases as recovered, on evidence.
    #[serde(rename = "cases.verify")]
    Verify { select: Select, evidence: String },
    /// Close cases by decision, which releases their followers.
    #[serde(rename = "cases.close")]
    Close { select: Select, outcome: Outcome, reason: String },
    /// Open closed or replayed cases again.
    #[serde(rename = "cases.reopen")]
    Reopen { select: Select, reason: String },
    /// Keep cases from being erased or removed.
    #[serde(rename = "cases.legal_hold")]
    LegalHold {
        select: Select,
        reason: String,
        /// Ends the hold.
        #[serde(default)]
        release: bool,
    },
    /// Delete the payloads and repairs of closed cases.
    #[serde(rename = "cases.erase")]
    Erase { select: Select, reason: String },
    /// Put on record that evidence is about to be read. It changes no case.
    #[serde(rename = "cases.read")]
    Read {
        select: Select,
        /// What is done with it, like `export`.
        purpose: Name,
        reason: Option<String>,
        /// No more than this many of the selected cases are read.
        limit: Option<u64>,
        /// Only their shape and their public fields are shown.
        #[serde(default)]
        masked: bool,
    },
    /// Freeze a set of cases, and the terms of their replay.
    #[serde(rename = "redrive.plan")]
    Plan {
        plan: Name,
        select: Select,
        /// Changes nothing, and puts the plan in the command's result.
        #[serde(default)]
        dry_run: bool,
        #[schemars(flatten)]
        terms: Box<Terms>,
    },
    /// Approve exactly this plan, which starts it.
    #[serde(rename = "redrive.approve")]
    Approve { plan: Name, digest: Digest },
    /// Pause a plan.
    #[serde(rename = "redrive.pause")]
    PausePlan { plan: Name, reason: Option<String> },
    /// Resume a plan, or with none named, the drains and policies after a stop.
    #[serde(rename = "redrive.resume")]
    ResumePlan { plan: Option<Name>, reason: Option<String> },
    /// Change a plan's rate, up to its approved ceiling.
    #[serde(rename = "redrive.rate")]
    SetRate { plan: Name, rate: Rate, reason: Option<String> },
    /// End a plan, and give its cases back.
    #[serde(rename = "redrive.cancel")]
    CancelPlan { plan: Name, reason: Option<String> },
    /// Pause every plan, and stop all drains and policies.
    #[serde(rename = "redrive.stop")]
    Stop { reason: Option<String> },
    /// Stop delivery on every replica, until it is resumed.
    #[serde(rename = "consumer.pause")]
    Pause { reason: String },
    /// End a pause.
    #[serde(rename = "consumer.resume")]
    Resume { reason: Option<String> },
    /// Move stuck records to the dead-letter topic. `select` takes only `ids`.
    #[serde(rename = "consumer.quarantine")]
    Quarantine { select: Select, reason: String },
    /// Go on from the start of a partition whose unread records have expired.
    #[serde(rename = "consumer.accept_gap")]
    AcceptGap { topic: Name, partition: i32, reason: String },
    /// Turn flood control off for a while, to let a bad batch through.
    #[serde(rename = "consumer.allow_flood")]
    AllowFlood {
        reason: String,
        /// How long flood control stays off. The default is 1h.
        r#for: Option<Period>,
    },
}

// What is left out stays as it is.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Assignment {
    pub select: Select,
    /// The class of the failure.
    pub class: Option<Class>,
    /// How far the fault goes.
    pub reach: Option<Reach>,
    /// Who fixes it.
    pub owner: Option<Name>,
    /// Who decides what becomes of it.
    pub business_owner: Option<Name>,
    /// One of the topology's tiers.
    pub tier: Option<Name>,
    /// Its id in an outside system.
    pub incident: Option<Name>,
    /// What will keep it from happening again.
    pub prevention: Option<Name>,
    pub note: Option<String>,
}

// It has one of `patch`, `payload` and `payload_base64`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Mending {
    pub select: Select,
    /// A JSON Patch (RFC 6902) for each original value.
    pub patch: Option<Value>,
    /// The new value: text is taken as it is, and anything else as JSON. Avro and Protobuf are given as JSON.
    pub payload: Option<Value>,
    /// The new value's exact bytes.
    pub payload_base64: Option<String>,
    /// Encode with this schema of the registry, in place of the record's own.
    pub schema_id: Option<u32>,
    #[serde(default)]
    pub transform: Transform,
    pub reason: Name,
}

impl Mending {
    /// The fields that hold a payload, which must not be stored or quoted.
    pub const FIELDS: [&str; 3] = ["patch", "payload", "payload_base64"];
}

impl Action {
    /// Each type of command, and the right that it takes.
    pub const TYPES: [(&str, Right); 26] = [
        ("cases.acknowledge", Right::View),
        ("cases.note", Right::View),
        ("cases.assign", Right::Plan),
        ("cases.classify", Right::Plan),
        ("cases.effect", Right::Plan),
        ("cases.fix", Right::Plan),
        ("cases.read", Right::ReadPayloads),
        ("cases.repair", Right::Repair),
        ("cases.review", Right::Approve),
        ("cases.verify", Right::Close),
        ("cases.close", Right::Close),
        ("cases.reopen", Right::Close),
        ("cases.legal_hold", Right::Erase),
        ("cases.erase", Right::Erase),
        ("redrive.plan", Right::Plan),
        ("redrive.approve", Right::Approve),
        ("redrive.pause", Right::Stop),
        ("redrive.resume", Right::Plan),
        ("redrive.rate", Right::Plan),
        ("redrive.cancel", Right::Stop),
        ("redrive.stop", Right::Stop),
        ("consumer.pause", Right::Stop),
        ("consumer.resume", Right::Stop),
        ("consumer.quarantine", Right::Stop),
        ("consumer.accept_gap", Right::Close),
        ("consumer.allow_flood", Right::Stop),
    ];

    pub fn right_to(kind: &str) -> Option<Right> {
        Self::TYPES.iter().find(|it| it.0 == kind).map(|it| it.1)
    }

    /// The JSON Schema of the command of this type. Flags and forms are made from it.
    pub fn schema(kind: &str) -> &'static Value {
        static ALL: LazyLock<schemars::Schema> = LazyLock::new(flat_schema::<Action>);
        let mut variants = ALL.get("oneOf").and_then(Value::as_array).into_iter().flatten();
        variants.find(|it| it["properties"]["type"]["const"] == kind).unwrap_or(&Value::Null)
    }

    /// The cases that it is about.
    pub fn select(&self) -> Option<&Select> {
        match self {
            Self::Acknowledge { select, .. }
            | Self::Assign(Assignment { select, .. })
            | Self::Classify(Assignment { select, .. })
            | Self::Note { select, .. }
            | Self::Effect { select, .. }
            | Self::Fix { select, .. }
            | Self::Repair(Mending { select, .. })
            | Self::Review { select, .. }
            | Self::Verify { select, .. }
            | Self::Close { select, .. }
            | Self::Reopen { select, .. }
            | Self::LegalHold { select, .. }
            | Self::Erase { select, .. }
            | Self::Read { select, .. }
            | Self::Plan { select, .. } => Some(select),
            _ => None,
        }
    }
}
