//! The records of the case topic. The last value of each key is the controller's whole state.

use serde::{Deserialize, Serialize};

use super::command::Receipt;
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
    Release(Release),
    Gap(GapReport),
    Steering(Steering),
    /// The last record of every transaction.
    Checkpoint(Checkpoint),
}

/// Some of the cases of a plan that awaits approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Members {
    pub version: Version,
    pub plan: Name,
    pub part: usize,
    /// Empty once the plan is approved or cancelled.
    pub ids: Vec<CaseId>,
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

pub fn members_key(plan: &str, part: usize) -> String {
    format!("members/{plan}/{part}")
}

pub fn release_key(chain: &ChainId) -> String {
    format!("release/{}/{}/{}", chain.partition, chain.key, chain.chain)
}

impl Entry {
    pub fn key(&self) -> String {
        match self {
            Self::Case(case) => case_key(&case.id),
            Self::Plan(plan) => format!("plan/{}", plan.plan),
            Self::Members(members) => members_key(&members.plan, members.part),
            Self::Receipt(receipt) => format!("command/{}", receipt.id),
            Self::Release(release) => release_key(&release.chain),
            Self::Gap(report) => format!("gap/{}/{}", report.partition, report.gap.from),
            Self::Steering(_) => Steering::KEY.to_owned(),
            Self::Checkpoint(_) => "checkpoint".to_owned(),
        }
    }

    pub fn record(&self) -> Record {
        Record::new(self.key(), Some(format::encode(self)))
    }

    /// A deleted release reads as one of no places, and deleted members as an empty list.
    pub fn read(record: &Record) -> Result<Self, FormatError> {
        let key = record.key.as_deref().and_then(|it| str::from_utf8(it).ok()).ok_or(FormatError::Foreign)?;
        let (kind, name) = key.split_once('/').unwrap_or((key, ""));
        let Some(json) = record.value.as_deref() else { return Self::deleted(kind, name).ok_or(FormatError::Foreign) };
        match kind {
            "case" => format::decode(json).map(Self::Case),
            "plan" => format::decode(json).map(Self::Plan),
            "members" => format::decode(json).map(Self::Members),
            "command" => format::decode(json).map(Self::Receipt),
            "release" => format::decode(json).map(Self::Release),
            "gap" => format::decode(json).map(Self::Gap),
            Steering::KEY => format::decode(json).map(Self::Steering),
            "checkpoint" => format::decode(json).map(Self::Checkpoint),
            _ => Err(FormatError::Foreign),
        }
    }

    fn deleted(kind: &str, name: &str) -> Option<Self> {
        let (rest, last) = name.rsplit_once('/')?;
        match kind {
            "members" => Some(Self::Members(Members {
                version: Version,
                plan: rest.into(),
                part: last.parse().ok()?,
                ids: Vec::new(),
            })),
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
