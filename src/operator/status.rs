//! The state of each source partition, from the group's offsets and the notes beside them.

use anyhow::Result;
use serde::Serialize;

use super::{Operator, PATIENCE};
use crate::model::status::Status;
use crate::model::{Name, Partition, format};
use crate::worker::prepare;

#[derive(Debug, Serialize)]
pub struct PartitionStatus {
    pub topic: Name,
    pub partition: i32,
    /// The member id of its owner, and the host that the broker sees it at.
    pub owner: Option<Name>,
    pub host: Option<String>,
    pub handler_version: Option<Name>,
    pub committed: Option<i64>,
    pub lag: i64,
    pub state: &'static str,
    pub why: String,
}

impl Operator<'_> {
    pub fn status(&self) -> Result<Vec<PartitionStatus>> {
        let partitions = prepare::partitions(self.cluster, &self.topology.source.topics)?;
        let committed = self.cluster.committed(&partitions, PATIENCE)?;
        let members = self.cluster.members(&self.topology.source.group)?;
        let bounds = self.cluster.starts(&partitions)?.into_iter().zip(self.cluster.ends(&partitions)?);

        let mut rows = Vec::new();
        for ((partition, committed), (start, end)) in partitions.into_iter().zip(committed).zip(bounds) {
            let status = committed.as_ref().and_then(|it| format::decode::<Status>(&it.note).ok());
            let owned = status.as_ref().filter(|it| members.contains_key(&*it.owner));
            let (state, why) = match (owned, &status) {
                (Some(status), _) => (status.flow.word(), status.flow.why(&partition)),
                (None, Some(last)) if last.flow.pause().is_some() => (
                    "unowned",
                    format!("no consumer has it; it was {}: {}", last.flow.word(), last.flow.why(&partition)),
                ),
                (None, _) => ("unowned", "no Inquest consumer has it".to_owned()),
            };
            let (Partition { topic, number }, committed) = (partition, committed.map(|it| it.offset));
            rows.push(PartitionStatus {
                topic,
                partition: number,
                owner: owned.map(|it| it.owner.clone()),
                host: owned.and_then(|it| members.get(&*it.owner).cloned()),
                handler_version: owned.and_then(|it| it.handler_version.clone()),
                committed,
                lag: (end - committed.unwrap_or(start)).max(0),
                state,
                why,
            });
        }
        Ok(rows)
    }
}
