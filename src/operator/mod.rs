//! What an operator can ask and do from outside. Questions need no running Inquest.

mod status;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

pub use self::status::PartitionStatus;
use crate::case::Case;
use crate::case::command::Receipt;
use crate::case::journal::Entry;
use crate::case::select::Select;
use crate::kafka::{Cluster, Fetched, Pacing, Producer, Reader};
use crate::model::{Outgoing, Partition, Record, Side, format};
use crate::topology::Topology;
use crate::worker::{Stop, prepare};

/// How long a question waits for Kafka, and a command for a controller.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Operator<'a> {
    pub cluster: &'a Cluster,
    pub topology: &'a Topology,
}

impl Operator<'_> {
    /// Writes `command` to the control topic and waits for its result. `slow` is called once if that takes a while.
    pub fn submit(&self, command: &Value, slow: impl FnOnce()) -> Result<Receipt> {
        let cases = self.case_topic()?;
        let mut reader = Reader::new(&self.cluster.config, Pacing::Tail)?;
        reader.start(&cases, self.cluster.ends(std::slice::from_ref(&cases))?[0])?;
        let mut producer = Producer::plain(&self.cluster.config)?;
        let record = Record { value: Some(format::encode(command)), ..Record::default() };
        producer.send(self.topology, &Outgoing::to_side(Side::Control, 0, record))?;
        producer.flush()?;

        let key = format!("command/{}", command["id"].as_str().unwrap_or_default());
        let (began, mut slow, mut receipt) = (Instant::now(), Some(slow), None);
        while receipt.is_none() && began.elapsed() < PATIENCE {
            reader.poll(Duration::from_millis(100), |_, fetched| -> Result<()> {
                if let Fetched::Record(Record { key: Some(found), value: Some(json), .. }) = fetched
                    && found == key
                {
                    receipt = Some(format::decode(&json)?);
                }
                Ok(())
            })?;
            slow.take_if(|_| began.elapsed() > Duration::from_secs(2)).into_iter().for_each(|tell| tell());
        }
        receipt.with_context(|| {
            format!("no controller answered; the command stays queued, and its result will be {key} on {}", cases.topic)
        })
    }

    /// The cases of the one key that `select` names, in source order.
    pub fn cases_of_key(&self, select: &Select) -> Result<Vec<Case>> {
        let cases = self.case_topic()?;
        let layout = prepare::find_layout(self.cluster, self.topology, &Stop::default())?;
        let Some(layout) = layout else { return Ok(Vec::new()) };
        let key = select.filter(&layout.secret).map_err(anyhow::Error::msg)?.key.context("no key was given")?;
        // Most records are of other keys, and this spares parsing them.
        let mention = regex::bytes::Regex::new(&key.to_string())?;

        let mut reader = Reader::new(&self.cluster.config, Pacing::Scan)?;
        let ends = [(reader.start(&cases, Reader::BEGINNING)?, self.cluster.ends(std::slice::from_ref(&cases))?[0])];
        let mut found = BTreeMap::new();
        let heard = std::cell::Cell::new(Instant::now());
        let go_on = || {
            if heard.get().elapsed() > PATIENCE * 3 {
                bail!("{} cannot be read to its end; a controller's transaction may be hanging", cases.topic);
            }
            Ok(())
        };
        reader.read_to(&ends, go_on, |_, record| {
            heard.set(Instant::now());
            if record.value.as_ref().is_some_and(|json| mention.is_match(json))
                && let Entry::Case(case) = Entry::read(&record)?
                && case.key_hash == Some(key)
            {
                found.insert(case.id.clone(), *case);
            }
            Ok(())
        })?;
        let mut cases: Vec<_> = found.into_values().collect();
        cases.sort_by_key(|case| case.opened_offset);
        Ok(cases)
    }

    fn case_topic(&self) -> Result<Partition> {
        let name = self.topology.side(Side::Cases);
        if self.cluster.topics(std::slice::from_ref(&name))?[0].is_none() {
            bail!("{name} does not exist; `inquest run` creates it");
        }
        Ok(Partition::new(name, 0))
    }
}
