//! The records of the case topic. The last value of each key is the controller's whole state.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use serde::{Deserialize, Serialize};

use super::receipt::Receipt;
use super::signature::Rejection;
use super::{Case, Plan};
use crate::model::format::{self, FormatError, Version};
use crate::model::report::ChainId;
use crate::model::steering::{Decision, Gap, Steering};
use crate::model::{CaseId, KeyHash, Name, Partition, Record, Time};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Entry {
    Case(Box<Case>),
    Plan(Box<Plan>),
    Members(Members),
    Receipt(Box<Receipt>),
    Rejection(Rejection),
    Release(Release),
    Gap(GapReport),
    Steering(Steering),
    /// The last record of every transaction.
    Checkpoint(Checkpoint),
    /// The deletion of a closed case.
    Removed(CaseId),
    /// The deletion of a plan's part.
    MembersGone(Name, usize),
}

/// Some of a plan's cases that it has not claimed yet, in source order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Members {
    pub version: Version,
    pub plan: Name,
    pub part: usize,
    pub partition: Partition,
    pub generation: u32,
    pub offsets: Vec<i64>,
}

impl Members {
    pub fn id(&self, offset: i64) -> CaseId {
        CaseId { generation: self.generation, ..self.partition.case(offset) }
    }
}

/// Asks the redrive worker to tell a chain's owner that its first places are settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub version: Version,
    pub chain: ChainId,
    pub before: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GapReport {
    pub version: Version,
    pub partition: Partition,
    #[serde(flatten)]
    pub gap: Gap,
    pub found_at: Time,
    pub accepted: Option<Decision>,
}

/// The next offset to apply on each of the controller's inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: Version,
    pub dead_letters: Vec<i64>,
    pub reports: i64,
    pub control: i64,
    /// The ids of those three topics. An offset means nothing on a topic that was made again.
    pub topic_ids: [Name; 3],
    /// Shows whether the secret behind the key hashes is still the same.
    pub secret_check: Option<KeyHash>,
    /// How many cases have ever opened, and how many of those have left the topic.
    pub opened: u64,
    pub removed: u64,
    /// When each dead-letter partition last got a tombstone that may still lie in its active segment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub erased_at: BTreeMap<i32, Time>,
}

impl Checkpoint {
    /// Starts again on each input whose id has changed. `ids` are in the order of the fields.
    pub fn follow_topics(&mut self, ids: [Name; 3]) {
        let [dead_letters, reports, control] = std::array::from_fn(|index| self.topic_ids[index] == ids[index]);
        self.dead_letters.iter_mut().for_each(|offset| *offset *= i64::from(dead_letters));
        self.reports *= i64::from(reports);
        self.control *= i64::from(control);
        self.topic_ids = ids;
    }
}

pub fn case_key(id: &CaseId) -> String {
    format!("case/{id}")
}

fn members_key(plan: &str, part: usize) -> String {
    format!("members/{plan}/{part}")
}

fn release_key(chain: &ChainId) -> String {
    format!("release/{}/{}/{}", chain.partition, chain.key, chain.chain)
}

impl Entry {
    pub fn key(&self) -> String {
        match self {
            Self::Case(case) => case_key(&case.id),
            Self::Plan(plan) => format!("plan/{}", plan.plan),
            Self::Members(members) => members_key(&members.plan, members.part),
            Self::Receipt(receipt) => format!("command/{}", receipt.id),
            Self::Rejection(rejection) => rejection.key(),
            Self::Release(release) => release_key(&release.chain),
            Self::Gap(report) => format!("gap/{}/{}", report.partition, report.gap.from),
            Self::Steering(_) => Steering::KEY.to_owned(),
            Self::Checkpoint(_) => "checkpoint".to_owned(),
            Self::Removed(id) => case_key(id),
            Self::MembersGone(plan, part) => members_key(plan, *part),
        }
    }

    pub fn record(&self) -> Record {
        let is_deletion =
            matches!(self, Self::Removed(_) | Self::MembersGone(..) | Self::Release(Release { before: 0, .. }));
        Record::new(self.key(), (!is_deletion).then(|| format::encode(self)))
    }

    /// A deleted release reads as one of no places.
    pub fn read(record: &Record) -> Result<Self, FormatError> {
        let key = record.key.as_deref().and_then(|it| str::from_utf8(it).ok()).ok_or(FormatError::Foreign)?;
        let (kind, name) = key.split_once('/').unwrap_or((key, ""));
        let Some(json) = record.value.as_deref() else { return Self::deleted(kind, name).ok_or(FormatError::Foreign) };
        match kind {
            "case" => format::decode(json).map(Self::Case),
            "plan" => format::decode(json).map(Self::Plan),
            "members" => format::decode(json).map(Self::Members),
            "command" => format::decode(json).map(Self::Receipt),
            "rejected" => format::decode(json).map(Self::Rejection),
            "release" => format::decode(json).map(Self::Release),
            "gap" => format::decode(json).map(Self::Gap),
            Steering::KEY => format::decode(json).map(Self::Steering),
            "checkpoint" => format::decode(json).map(Self::Checkpoint),
            _ => Err(FormatError::Foreign),
        }
    }

    /// Like [`Self::read`], for one who cares only for claims: a case with none reads as removed, and no case has a history.
    ///
    /// Inside JSON text a quote is escaped, so only the fields themselves can match.
    pub fn read_claims(record: &Record) -> Result<Self, FormatError> {
        static FIELDS: LazyLock<[Finder<'_>; 2]> = LazyLock::new(|| [r#""claim":"#, r#""history":"#].map(Finder::new));
        let id = record.key.as_deref().and_then(|key| str::from_utf8(key).ok()?.strip_prefix("case/"));
        let Some((id, json)) = id.zip(record.value.as_deref()) else { return Self::read(record) };
        let Some(claim) = FIELDS[0].find(json) else {
            return id.parse().map(Self::Removed).map_err(|_| FormatError::Foreign);
        };
        match FIELDS[1].find(&json[claim..]) {
            Some(history) => format::decode(&[&json[..claim + history], br#""history":[]}"#].concat()).map(Self::Case),
            None => Self::read(record),
        }
    }

    fn deleted(kind: &str, name: &str) -> Option<Self> {
        let (rest, last) = name.rsplit_once('/')?;
        match kind {
            "case" => name.parse().ok().map(Self::Removed),
            "members" => Some(Self::MembersGone(rest.into(), last.parse().ok()?)),
            "release" => {
                let (partition, key) = rest.rsplit_once('/')?;
                let chain =
                    ChainId { partition: partition.parse().ok()?, key: key.parse().ok()?, chain: last.parse().ok()? };
                Some(Self::Release(Release { version: Version, chain, before: 0 }))
            }
            _ => None,
        }
    }
}
