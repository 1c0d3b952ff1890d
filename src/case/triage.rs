//! What people and rules have said about a case.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Evidence;
use crate::model::{Class, Digest, Name, Time, is_default};
use crate::topology::business::Labels;

/// [`Findings`], shared by the cases that have the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Triage(Arc<Findings>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Findings {
    /// In place of the failure's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    /// Who fixes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
    /// Who decides what becomes of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub business_owner: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<Name>,
    /// Its id in an outside system.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<Name>,
    /// What will keep it from happening again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prevention: Option<Name>,
    /// A person has picked it up.
    #[serde(skip_serializing_if = "is_default")]
    pub acknowledged: bool,
    /// Why a rule closed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss_reason: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
}

/// How far a fault goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// One record is wrong.
    Payload,
    /// All records of some kind are.
    Population,
    /// Something that the handler needs was.
    Environment,
    /// One version of the handler or the producer was.
    Release,
}

impl Triage {
    pub fn edit(&mut self) -> &mut Findings {
        Arc::make_mut(&mut self.0)
    }
}

impl Default for Triage {
    fn default() -> Self {
        static NOTHING: LazyLock<Arc<Findings>> = LazyLock::new(Arc::default);
        Self(NOTHING.clone())
    }
}

impl Deref for Triage {
    type Target = Findings;

    fn deref(&self) -> &Findings {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Effect {
    pub effect: Name,
    pub actor: Name,
    pub at: Time,
}

/// A new record beside the original. Its value, its patch and the names of the changed fields are with the evidence.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Repair {
    /// Like `orders/3/88210+r1`.
    pub id: Name,
    pub number: u32,
    pub original_sha256: Digest,
    pub payload_sha256: Digest,
    /// How many fields differ.
    pub changed: u32,
    pub transform: Transform,
    pub reason: Name,
    pub author: Name,
    pub at: Time,
    pub review: Option<Review>,
    /// Its offset is -1 until the controller has read it back.
    pub evidence: Evidence,
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: bool,
}

/// What made a repair, so that others made by it can be found.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transform {
    pub name: Name,
    pub version: Name,
}

impl Default for Transform {
    fn default() -> Self {
        Self { name: "manual".into(), version: "1".into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    pub reviewer: Name,
    pub accepted: bool,
    pub at: Time,
}
