//! The records behind cases, for those who may read the dead-letter topic.

use std::fmt;
use std::ops::ControlFlow;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::{Casebook, Change, Chosen, Sender, Usage};
use crate::case::Case;
use crate::case::errand::Exhibit;
use crate::case::mask::mask;
use crate::case::select::Select;
use crate::model::Record;
use crate::model::business::Values;
use crate::model::envelope::Imported;
use crate::payload::Shape;
use crate::topology::Topology;
use crate::worker::evidence::Found;
use crate::worker::inquirer::Inquirer;

/// One fetch takes no more than this, in cases and in bytes.
const BATCH: (usize, u64) = (20_000, 32 << 20);

/// What goes on the record of a read.
pub struct Reading<'a> {
    pub purpose: &'a str,
    pub reason: Option<&'a str>,
    pub limit: Option<usize>,
    pub masked: bool,
}

impl Casebook<'_> {
    /// The only way to the evidence. The read is on the control topic before this returns.
    pub fn open_evidence(&self, chosen: &Chosen, sender: &Sender, reading: Reading<'_>) -> Result<Inquirer> {
        let (Reading { purpose, reason, limit, masked }, operator) = (reading, self.operator);
        if reason.is_none() && operator.topology.operators.are_listed() {
            bail!(Usage("evidence is read on the record; say why, with --reason".into()));
        }
        let command =
            json!({"type": "cases.read", "purpose": purpose, "reason": reason, "limit": limit, "masked": masked});
        for command in Change::new(self, command, chosen.clone())?.commands()? {
            operator.put_on_record(command, sender)?;
        }
        Inquirer::new(operator.cluster.config.clone(), operator.topology.clone(), operator.secret()?)
    }

    /// What the dead letter of one case holds. `None` if it is erased, missing, damaged or altered.
    pub fn disclose(&self, case: &Case, sender: &Sender, reason: Option<&str>) -> Result<Option<Disclosed>> {
        let reading = Reading { purpose: "show", reason, limit: None, masked: false };
        let mut inquirer = self.open_evidence(&Chosen::new(json!({"ids": [case.id]}))?, sender, reading)?;
        let found = Self::evidence(&mut inquirer, std::slice::from_ref(case), Exhibit::original)?;
        Ok(found.into_iter().find_map(|it| Disclosed::new(it, &self.operator.topology, false)))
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

/// Bytes, as text where they are UTF-8.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Content {
    Null,
    Text(String),
    Binary { base64: String },
}

#[derive(Serialize, JsonSchema)]
pub struct Header {
    pub name: Content,
    pub value: Content,
}

/// What the evidence adds to a case.
#[derive(Serialize, JsonSchema)]
pub struct Disclosed {
    pub key: Content,
    pub value: Content,
    /// These two are as their schemas read them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_key: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_value: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported: Option<Box<Imported>>,
    pub headers: Vec<Header>,
    timestamp: i64,
    pub business: Values,
    pub message: Option<String>,
    pub exception: Option<String>,
    pub stack: Option<String>,
    /// For a repair, the fields that differ from the original.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<Vec<String>>,
    #[serde(skip)]
    pub bytes: Record,
}

impl Disclosed {
    pub fn new(found: Found, topology: &Topology, is_masked: bool) -> Option<Self> {
        let (record, context, payload) = (found.record?, &topology.business, &topology.payload);
        let mut business = topology.business_of(&record);
        business.retain(|&field, _| !is_masked || context.is_public(field));
        let (record, envelope) =
            if is_masked { (mask(&record, context, payload), None) } else { (record, found.envelope) };
        let decoded = (payload.is_encoded() && !is_masked).then(|| payload.document(&record, Shape::Written));
        let (failure, repair, imported) = envelope.map(|it| (it.failure, it.repair, it.imported)).unwrap_or_default();
        let (message, exception, stack) =
            failure.map(|it| (Some(it.fault.message), it.fault.exception, it.fault.stack)).unwrap_or_default();
        Some(Self {
            decoded_key: payload.key(&record).filter(|_| !is_masked),
            decoded_value: decoded.filter(|it| !it.is_null()),
            imported,
            key: Content::of(record.key.as_deref()),
            value: Content::of(record.value.as_deref()),
            headers: record
                .headers
                .iter()
                .map(|(name, it)| Header { name: Content::of(Some(name)), value: Content::of(it) })
                .collect(),
            timestamp: record.timestamp,
            business,
            message,
            exception,
            stack,
            changed: repair.map(|it| it.changed),
            bytes: record,
        })
    }
}

impl Content {
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    fn of(bytes: Option<&[u8]>) -> Self {
        bytes.map_or(Self::Null, |bytes| match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        })
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Text(text) => f.write_str(text),
            Self::Binary { base64 } => write!(f, "base64:{base64}"),
        }
    }
}
