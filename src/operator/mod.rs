//! What an operator can ask and do from outside. Questions need no running Inquest.

mod evidence;
mod index;
mod query;
mod reconcile;
pub mod scan;
mod status;

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

pub use self::index::Index;
pub use self::query::{Casebook, listed};
pub use self::reconcile::Reconciliation;
pub use self::status::{Expiry, PartitionStatus};
use crate::case::receipt::Receipt;
use crate::kafka::{Cluster, Fetched, Pacing, Producer, Reader, TopicInfo};
use crate::model::{Outgoing, Partition, Record, Secret, Side, format};
use crate::topology::Topology;
use crate::worker::{Stop, prepare};

/// How long a question waits for Kafka, and a command for a controller that is not at work.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Operator<'a> {
    pub cluster: &'a Cluster,
    pub topology: Arc<Topology>,
    secret: OnceCell<Secret>,
}

/// Hears how far some long work has come, and how far it has to go.
pub type Progress<'a> = &'a dyn Fn(u64, u64);

impl<'a> Operator<'a> {
    pub fn new(cluster: &'a Cluster, topology: Arc<Topology>) -> Self {
        Self { cluster, topology, secret: OnceCell::new() }
    }

    /// Writes `command` to the control topic and waits for its result. `slow` is called once if that takes a while.
    pub fn submit(&self, command: &Value, slow: impl FnOnce()) -> Result<Receipt> {
        let cases = self.case_topic()?.0;
        let end = || anyhow::Ok(self.cluster.ends(std::slice::from_ref(&cases))?[0]);
        let (mut reader, mut seen) = (Reader::new(&self.cluster.config, Pacing::Tail)?, end()?);
        reader.start(&cases, seen)?;
        let mut producer = Producer::plain(&self.cluster.config)?;
        let record = Record { value: Some(format::encode(command)), ..Record::default() };
        producer.send(&self.topology, &Outgoing::to_side(Side::Control, 0, record))?;
        producer.flush()?;
        let key = format!("command/{}", command["id"].as_str().unwrap_or_default());
        let (mut began, mut slow, mut receipt) = (Instant::now(), Some(slow), None);
        while receipt.is_none() {
            reader.poll(Duration::from_millis(100), |_, fetched| -> Result<()> {
                if let Fetched::Record(Record { key: Some(found), value: Some(json), .. }) = fetched
                    && found == key
                {
                    receipt = Some(format::decode(&json)?);
                }
                Ok(())
            })?;
            slow.take_if(|_| began.elapsed() > Duration::from_secs(2)).into_iter().for_each(|tell| tell());
            if began.elapsed() > PATIENCE {
                // A command on millions of cases takes longer, and the topic grows meanwhile.
                if std::mem::replace(&mut seen, end()?) == seen {
                    break;
                }
                began = Instant::now();
            }
        }
        receipt.with_context(|| {
            format!("no controller answered; the command stays queued, and its result will be {key} on {}", cases.topic)
        })
    }

    /// Reading it takes the right to read the holds topic.
    pub fn secret(&self) -> Result<Secret> {
        if self.secret.get().is_none() {
            let layout = prepare::find_layout(self.cluster, &self.topology, &Stop::default())?;
            let layout = layout.context("this topology has never run; `inquest run` starts it")?;
            self.secret.get_or_init(|| layout.secret);
        }
        self.secret.get().copied().context("there is no secret")
    }

    fn case_topic(&self) -> Result<(Partition, TopicInfo)> {
        let name = self.topology.side(Side::Cases);
        let Some(info) = self.cluster.topics(std::slice::from_ref(&name))?.remove(0) else {
            bail!("{name} does not exist; `inquest run` creates it");
        };
        Ok((Partition::new(name, 0), info))
    }
}
