//! What becomes of cases without a person's hand: limits on redrives, policies, and retention.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::settings::Endpoint;
use super::{Handler, Url};
use crate::model::time::Period;
use crate::model::{Class, Code, Name};

const DAY: u64 = 86_400;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RedriveSettings {
    /// Records a second for held records that drain under no plan. The default is 500.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub drain_rate: Option<u64>,
    /// Records a second for all plans and drains together.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub max_rate: Option<u64>,
    /// Lets the author of a plan approve it, and the author of a repair review it.
    pub self_approval: bool,
    /// How long a replayed case may stay unverified before it is overdue. The default is 1d.
    pub verify_within: Option<Period>,
    /// By name, the only places that a shadow replay can go.
    pub shadows: BTreeMap<String, ShadowSettings>,
    /// Plans that are made and approved automatically.
    pub policies: Vec<PolicySettings>,
}

/// Set one of the two.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShadowSettings {
    pub topic: Option<String>,
    /// It is called in the format of the real handler.
    pub handler: Option<Endpoint>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicySettings {
    /// Shown as the approver of its plans.
    #[schemars(required)]
    pub name: Option<String>,
    /// The classes that it may replay, like `[dependency-unavailable-after-retries]`.
    #[schemars(required)]
    pub classes: Option<Vec<Class>>,
    /// The tiers that it may replay, like `[low]`.
    #[schemars(required)]
    pub tiers: Option<Vec<String>>,
    /// Only cases whose failure named this dependency.
    pub dependency: Option<Code>,
    /// A URL that answers a GET with 2xx while the dependency works. The default is `handler.health`.
    pub health: Option<String>,
    /// How long that must have passed without a break. The default is 5m.
    pub healthy_for: Option<Period>,
    /// Records a second. The default is 50.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub rate: Option<u64>,
    /// A case that has been replayed this often is left to people. The default is 2.
    #[schemars(range(min = 1, max = 10))]
    pub max_rounds: Option<u32>,
}

#[derive(Debug)]
pub struct Redrive {
    pub drain_rate: u64,
    pub max_rate: Option<u64>,
    pub self_approval: bool,
    pub verify_within: Period,
    pub shadows: BTreeMap<Name, Shadow>,
    pub policies: Vec<Policy>,
}

#[derive(Debug)]
pub enum Shadow {
    Topic(Name),
    Handler(Box<Handler>),
}

#[derive(Debug)]
pub struct Policy {
    pub name: Name,
    pub classes: Vec<Class>,
    pub tiers: Vec<String>,
    pub dependency: Option<Code>,
    pub health: Url,
    pub healthy_for: Period,
    pub rate: u64,
    pub max_rounds: u32,
}

/// Both times count from when a case closed. A legal hold stops both.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// When its payload and repairs are erased.
    pub erase_after: Period,
    /// When it leaves the case topic.
    pub remove_after: Period,
    /// A file on the controller's host, to which each case is appended before it leaves. Give a full path.
    pub archive: Option<String>,
}

impl Default for Retention {
    fn default() -> Self {
        Self { erase_after: Period::seconds(30 * DAY), remove_after: Period::seconds(365 * DAY), archive: None }
    }
}
