//! The records behind cases, for those who may read the dead-letter topic.

use std::ops::ControlFlow;

use anyhow::Result;

use super::Casebook;
use crate::case::Case;
use crate::case::errand::Exhibit;
use crate::case::select::Select;
use crate::worker::evidence::Found;
use crate::worker::inquirer::Inquirer;

/// One fetch takes no more than this, in cases and in bytes.
const BATCH: (usize, u64) = (20_000, 32 << 20);

impl Casebook<'_> {
    pub fn inquirer(&self) -> Result<Inquirer> {
        Inquirer::new(self.operator.cluster.config.clone(), self.operator.topology.clone(), self.operator.secret()?)
    }

    /// The evidence of each of `cases`, in their order.
    pub fn evidence(inquirer: &mut Inquirer, cases: &[Case], exhibit: fn(&Case) -> Exhibit) -> Result<Vec<Found>> {
        let (erased, kept): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.erased);
        let mut found = inquirer.fetch(kept.iter().map(|case| (case.id.clone(), exhibit(case))).collect())?;
        // The bytes can be shown without their schemas.
        if let Err(error) = inquirer.learn(&found, None) {
            tracing::warn!(%error, "values are not decoded");
        }
        found.extend(erased.iter().map(|it| Found {
            id: it.id.clone(),
            exhibit: exhibit(it),
            record: None,
            envelope: None,
        }));
        let places: foldhash::HashMap<_, _> = cases.iter().map(|case| &case.id).zip(0_usize..).collect();
        found.sort_by_cached_key(|it| places[&it.id]);
        Ok(found)
    }

    /// Up to `most` selected cases, in batches whose evidence fits in memory.
    pub fn in_batches(
        &self,
        select: &Select,
        mut most: usize,
        mut take: impl FnMut(&[Case]) -> Result<()>,
    ) -> Result<()> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        self.each(select, |case| {
            let Some(left) = most.checked_sub(1) else { return Ok(ControlFlow::Break(())) };
            (most, bytes) = (left, bytes + u64::from(case.own.bytes));
            batch.push(case.join());
            if batch.len() >= BATCH.0 || bytes >= BATCH.1 {
                bytes = 0;
                take(&std::mem::take(&mut batch))?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        take(&batch)
    }
}
