//! What the redrive worker and the controller send to the owner of each partition.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::decide::consume::Engine;
use crate::kafka::{Fetched, Pacing, Reader};
use crate::model::directive::Unparcel;
use crate::model::format::{self, FormatError};
use crate::model::steering::Steering;
use crate::model::{Partition, Record, Side, Time};
use crate::worker::Shared;

pub(super) struct Inbox {
    pub reader: Reader,
    /// By the key of a partition's parcels.
    lanes: HashMap<Vec<u8>, (usize, Unparcel)>,
}

impl Inbox {
    /// Reads from the present end. What was sent to a former owner, the worker sends again if it must.
    pub fn open(shared: &Shared, partitions: &[Partition]) -> Result<Self> {
        let sides = shared.routes(Side::Inbox, partitions);
        let mut reader = Reader::new(&shared.cluster.config, Pacing::Watch)?;
        for (side, end) in sides.iter().zip(shared.cluster.ends(&sides)?) {
            reader.start(side, end)?;
        }
        let lane = |(lane, partition): (usize, &Partition)| (partition.to_string().into(), (lane, Unparcel::default()));
        Ok(Self { reader, lanes: partitions.iter().enumerate().map(lane).collect() })
    }

    /// True if more may be waiting.
    pub fn deliver(&mut self, engine: &mut Engine, now: Time) -> Result<bool> {
        self.reader.poll(Duration::ZERO, |_, fetched| match fetched {
            Fetched::Record(record) => match apply(&mut self.lanes, &record, engine, now) {
                Err(FormatError::Foreign) => {
                    tracing::warn!(offset = record.offset, "ignored an inbox record that is not in Inquest's format");
                    Ok(())
                }
                applied => applied.context("cannot read the inbox"),
            },
            Fetched::End(_) => Ok(()),
            Fetched::OutOfRange => bail!("the inbox no longer has the next offset"),
        })
    }
}

fn apply(
    lanes: &mut HashMap<Vec<u8>, (usize, Unparcel)>,
    record: &Record,
    engine: &mut Engine,
    now: Time,
) -> Result<(), FormatError> {
    let key = record.key.as_deref().unwrap_or_default();
    if key == Steering::KEY.as_bytes() {
        engine.steer(format::decode(record.value.as_deref().unwrap_or_default())?, now);
    } else if let Some((lane, unparcel)) = lanes.get_mut(key) {
        unparcel.take(record)?.into_iter().for_each(|directive| engine.direct(*lane, directive, now));
    }
    Ok(())
}
