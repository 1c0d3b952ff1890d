//! What operators write to the control topic, and the result that the controller stores.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Outcome;
use super::plan::{Destination, Rate, Stale, Stop};
use super::select::Select;
use crate::model::failure::capped;
use crate::model::format::Version;
use crate::model::time::Period;
use crate::model::{Digest, KeyHash, Name, Time, nearest};

pub const LARGEST: usize = 200 << 10;
const LONGEST_NAME: usize = 128;
const LONGEST_TEXT: usize = 2000;

/// Types of the public contract that this release does not have.
const NOT_BUILT: [&str; 12] = [
    "cases.classify",
    "cases.assign",
    "cases.fix",
    "cases.repair",
    "cases.reopen",
    "cases.erase",
    "cases.acknowledge",
    "cases.review",
    "cases.effect",
    "cases.legal_hold",
    "redrive.rate",
    "redrive.stop",
];

/// One value of the control topic.
#[derive(Debug, JsonSchema)]
#[schemars(title = "Inquest command")]
pub struct Command {
    /// Chosen by the sender. Sending an id again changes nothing.
    pub id: Name,
    /// Who asks. Only the control topic's ACL stands behind it.
    pub actor: Name,
    /// When it was sent.
    pub at: Option<Time>,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(tag = "type", !deny_unknown_fields)]
pub enum Action {
    #[serde(rename = "cases.note")]
    Note { select: Select, note: String },
    #[serde(rename = "cases.verify")]
    Verify { select: Select, evidence: String },
    #[serde(rename = "cases.close")]
    Close { select: Select, outcome: Outcome, reason: String },
    #[serde(rename = "redrive.plan")]
    Plan {
        plan: Name,
        select: Select,
        /// What has changed, so that a replay should now succeed.
        fix: String,
        /// Only replicas on this version deliver the plan.
        handler_version: Option<Name>,
        rate: Rate,
        /// How many replays must succeed before the rest go. The default is 10.
        canary: Option<u32>,
        #[serde(default)]
        stop: Stop,
        #[serde(default)]
        stale: Stale,
        #[serde(default)]
        include_uncertain: bool,
        #[serde(default)]
        destination: Destination,
    },
    #[serde(rename = "redrive.approve")]
    Approve { plan: Name, digest: Digest },
    #[serde(rename = "redrive.pause")]
    PausePlan { plan: Name, reason: Option<String> },
    #[serde(rename = "redrive.resume")]
    ResumePlan { plan: Name, reason: Option<String> },
    #[serde(rename = "redrive.cancel")]
    CancelPlan { plan: Name, reason: Option<String> },
    #[serde(rename = "consumer.pause")]
    Pause { reason: String },
    #[serde(rename = "consumer.resume")]
    Resume { reason: Option<String> },
    /// `select` takes only `ids` here, since the records are not cases yet.
    #[serde(rename = "consumer.quarantine")]
    Quarantine { select: Select, reason: String },
    #[serde(rename = "consumer.accept_gap")]
    AcceptGap { topic: Name, partition: i32, reason: String },
    #[serde(rename = "consumer.allow_flood")]
    AllowFlood {
        reason: String,
        /// How long flood control stays off. The default is 1h.
        r#for: Option<Period>,
    },
}

impl Action {
    pub const TYPES: [&str; 13] = [
        "cases.note",
        "cases.verify",
        "cases.close",
        "redrive.plan",
        "redrive.approve",
        "redrive.pause",
        "redrive.resume",
        "redrive.cancel",
        "consumer.pause",
        "consumer.resume",
        "consumer.quarantine",
        "consumer.accept_gap",
        "consumer.allow_flood",
    ];

    pub fn select(&self) -> Option<&Select> {
        match self {
            Self::Note { select, .. } | Self::Verify { select, .. } | Self::Close { select, .. } => Some(select),
            Self::Plan { select, .. } => Some(select),
            _ => None,
        }
    }
}

/// A value of the control topic that has an id, and so gets a result.
#[derive(Debug)]
pub struct Received {
    pub id: Name,
    pub command: Result<Command, String>,
    fields: Map<String, Value>,
}

impl Received {
    /// `None` if there is no id to answer under.
    pub fn parse(value: &[u8]) -> Option<Self> {
        let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
        let fields: Map<String, Value> = serde_json::from_slice(value).ok()?;
        let id: Name = fields.get("id")?.as_str().filter(|it| is_name(it))?.into();
        let command = if value.len() > LARGEST {
            Err(format!("the command is larger than {LARGEST} bytes; split its list of ids, or use `ranges`"))
        } else {
            command(id.clone(), fields.clone()).map_err(|why| capped(why, LONGEST_TEXT))
        };
        Some(Self { id, command, fields })
    }

    /// The command as it may be stored: a key gives way to its hash.
    pub fn stored(mut self, key: Option<KeyHash>) -> Map<String, Value> {
        if let Some(Value::Object(select)) = self.fields.get_mut("select") {
            select.retain(|name, _| !Select::KEY_FIELDS.contains(&&**name));
            select.extend(key.map(|hash| ("key_hash".to_owned(), hash.to_string().into())));
        }
        self.fields
    }
}

fn command(id: Name, mut fields: Map<String, Value>) -> Result<Command, String> {
    fields.remove("id");
    let Some(Value::String(kind)) = fields.remove("type") else {
        return Err(format!("`type` is missing; use one of {}", Action::TYPES.join(", ")));
    };
    if !Action::TYPES.contains(&&*kind) {
        return Err(match nearest(&kind, Action::TYPES) {
            _ if NOT_BUILT.contains(&&*kind) => format!("this release does not have `{kind}`"),
            Some(meant) => format!("unknown type {kind:?}; did you mean `{meant}`?"),
            None => format!("unknown type {kind:?}; use one of {}", Action::TYPES.join(", ")),
        });
    }
    let actor =
        fields.remove("actor").and_then(|it| it.as_str().map(str::trim).filter(|it| is_name(it)).map(Name::from));
    let actor = actor.ok_or(format!("`actor` must name the sender, in up to {LONGEST_NAME} bytes"))?;
    let at = fields.remove("at").map(Time::deserialize).transpose().map_err(|why| format!("at: {why}"))?;
    for (name, text) in fields.iter().filter_map(|(name, value)| Some((name, value.as_str()?))) {
        if text.trim().is_empty() || text.len() > LONGEST_TEXT {
            return Err(format!("{name:?} needs 1 to {LONGEST_TEXT} bytes of text"));
        }
    }

    let tagged = Value::Object(Map::from_iter([(kind, Value::Object(fields))]));
    let action = serde_path_to_error::deserialize(tagged).map_err(|error| {
        let path: Vec<_> = error.path().iter().skip(1).map(ToString::to_string).collect();
        match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => error.inner().to_string(),
            // serde would quote what it found, which may be a record's key.
            ["select"] => "select: expected an object, like {\"code\": \"UNKNOWN_CURRENCY\"}".to_owned(),
            ["select", field] if Select::KEY_FIELDS.contains(&field) => {
                format!("select.{field}: expected text in quotes")
            }
            _ => format!("{}: {}", path.join("."), error.inner()),
        }
    })?;
    Ok(Command { id, actor, at, action })
}

fn is_name(text: &str) -> bool {
    (1..=LONGEST_NAME).contains(&text.len()) && !text.contains(char::is_control)
}

/// What became of a command. It is written after the command's effects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub version: Version,
    pub id: Name,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub at: Time,
    /// How many cases it changed.
    pub cases: u64,
    /// Always false: Kafka does not say who wrote a record.
    pub actor_verified: bool,
    /// The command itself, if it could be understood.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Applied,
    Refused,
}
