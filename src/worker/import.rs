//! The consumer of a topology that watches: it copies other tools' dead letters into the evidence.
//!
//! It joins no group on their topics and commits nothing there. How far it has come is on the holds topic,
//! written in the transaction that writes the letters.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::standby::{self, Term};
use super::{Shared, librarian, random, topics};
use crate::case::foreign::{Foreign, Placement};
use crate::decide::consume::Tally;
use crate::kafka::{Fetched, Pacing, Reader, TopicInfo};
use crate::model::format::{self, Version};
use crate::model::letter::Writer;
use crate::model::{Name, Outgoing, Partition, Record, Side, Time};
use crate::telemetry::Clock;
use crate::topology::watch::Watched;

const KEY_PREFIX: &str = "import/";
const BATCH_BYTES: usize = 8 << 20;
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
struct Position {
    version: Version,
    /// On a topic that was made again, the offset means nothing.
    topic_id: Name,
    next: i64,
}

struct Lane<'a> {
    watched: &'a Watched,
    topic: TopicInfo,
    /// Of the last record that was imported.
    timestamp: Option<Time>,
}

pub fn run(shared: &Shared) -> Result<()> {
    standby::run(shared, "consumer", Side::Control, |term| {
        let result = lead(term);
        term.shared.metrics.import_lag.reset();
        term.shared.metrics.import_expiry_seconds.reset();
        result
    })
}

fn lead(term: &mut Term<'_>) -> Result<()> {
    let (shared, clock) = (term.shared, Clock::start());
    let (site, topology) = (&*shared.site, &shared.site.topology);
    let (mut reader, mut lanes) = open(term)?;
    let mut writer = Writer::new(topology.redact_headers.clone(), site.layout.secret, site.record_limit, random()?);
    let (mut registry, mut placement, mut surveyed) =
        (librarian::registry(topology)?, Placement::default(), None::<Instant>);
    loop {
        term.go_on()?;
        if surveyed.is_none_or(|at| at.elapsed() > SURVEY_INTERVAL) {
            survey(shared, &reader, &lanes, &mut placement, clock.now())?;
            surveyed = Some(Instant::now());
        }
        let batch = gather(&mut reader)?;
        // The evidence must not wait for a registry that is down. Its cases then open without their decoded fields.
        let questions = batch.iter().flat_map(|(_, record)| topology.payload.questions(record));
        if let Some(Err(why)) = registry.as_mut().map(|it| it.answer(questions)) {
            tracing::warn!(why, "importing without the schema registry");
        }
        for (slot, record) in &batch {
            Foreign::new(record, lanes[*slot].watched).origin().inspect(|it| placement.observe(&it.partition, record));
        }
        let (mut writes, mut moved, mut tally) = (Vec::new(), BTreeMap::new(), Tally::default());
        for (slot, record) in &batch {
            let (from, lane) = (reader.partition(*slot).case(record.offset), &mut lanes[*slot]);
            let emit = |to, it| writes.push(Outgoing::to_side(Side::Dlq, to, it));
            tally.count(Foreign::new(record, lane.watched).import(
                from,
                (site, &mut writer),
                &placement,
                clock.now(),
                emit,
            ));
            lane.timestamp = Some(Time(record.timestamp));
            moved.insert(*slot, record.offset + 1);
        }
        for (slot, next) in moved {
            let position = format::encode(&Position { version: Version, topic_id: lanes[slot].topic.id.clone(), next });
            let key = format!("{KEY_PREFIX}{}", reader.partition(slot));
            writes.push(Outgoing::to_side(Side::Holds, 0, Record::new(key, Some(position))));
        }
        if !writes.is_empty() {
            writes.iter().try_for_each(|outgoing| term.producer.send(topology, outgoing))?;
            term.commit()?;
            shared.metrics.committed(&tally);
        }
    }
}

/// A reader at the stored positions, and a lane for each of its slots.
fn open<'a>(term: &mut Term<'a>) -> Result<(Reader, Vec<Lane<'a>>)> {
    let (shared, mut positions) = (term.shared, BTreeMap::new());
    term.read_up(Side::Holds, 0, |record| {
        let partition = record
            .key
            .as_deref()
            .and_then(|it| str::from_utf8(it).ok()?.strip_prefix(KEY_PREFIX)?.parse::<Partition>().ok());
        if let Some((partition, json)) = partition.zip(record.value) {
            positions.insert(partition, format::decode::<Position>(&json)?);
        }
        Ok(())
    })?;
    let (mut reader, mut lanes) = (Reader::new(&shared.cluster.config, Pacing::Tail)?, Vec::new());
    for watched in shared.site.topology.destination.watched() {
        let topic = shared.cluster.existing(std::slice::from_ref(&watched.topic))?.remove(0);
        for partition in (0..topic.partitions).map(|number| Partition::new(watched.topic.clone(), number)) {
            let stored = positions.get(&partition).filter(|it| it.topic_id == topic.id);
            reader.start(&partition, stored.map_or(Reader::BEGINNING, |it| it.next))?;
            lanes.push(Lane { watched, topic: topic.clone(), timestamp: None });
        }
    }
    Ok((reader, lanes))
}

fn gather(reader: &mut Reader) -> Result<Vec<(usize, Record)>> {
    let (mut batch, mut bytes, mut lost, mut wait) = (Vec::new(), 0, Vec::new(), Duration::from_millis(200));
    while reader.poll(std::mem::replace(&mut wait, Duration::from_millis(5)), |slot, fetched| -> Result<()> {
        match fetched {
            Fetched::Record(record) => {
                bytes += record.size();
                batch.push((slot, record));
            }
            Fetched::End(_) => {}
            Fetched::OutOfRange => lost.push(slot),
        }
        Ok(())
    })? && bytes < BATCH_BYTES
    {}
    for slot in lost {
        let (partition, from) = (reader.partition(slot).clone(), reader.position(slot));
        tracing::error!(%partition, from, "retention took dead letters before they were imported");
        reader.start(&partition, Reader::BEGINNING)?;
    }
    Ok(batch)
}

/// Keeps the gauges, and notes how many partitions each source has. Fails if a watched topic has changed.
fn survey(shared: &Shared, reader: &Reader, lanes: &[Lane<'_>], placement: &mut Placement, now: Time) -> Result<()> {
    let (cluster, topology) = (&shared.cluster, &shared.site.topology);
    let names: Vec<_> = topology.destination.watched().iter().map(|it| it.topic.clone()).collect();
    let limits = topics::limit(cluster, &names, "retention.ms")?;
    let found: BTreeMap<_, _> = names.iter().zip(cluster.existing(&names)?.into_iter().zip(limits)).collect();
    let partitions: Vec<_> = (0..lanes.len()).map(|slot| reader.partition(slot).clone()).collect();
    for (slot, (lane, end)) in lanes.iter().zip(cluster.ends(&partitions)?).enumerate() {
        let (Partition { topic: name, number }, (topic, retention)) = (&partitions[slot], &found[&lane.watched.topic]);
        if *topic != lane.topic {
            bail!("{name} has grown, or was made again");
        }
        let (labels, lag) = ([&**name, &number.to_string()], (end - reader.position(slot)).max(0));
        shared.metrics.import_lag.with_label_values(&labels).set(lag as f64);
        if let Some(retention) = retention.map(Duration::from_millis) {
            let left = lane.timestamp.filter(|_| lag > 0).unwrap_or(now) + retention - now;
            shared.metrics.import_expiry_seconds.with_label_values(&labels).set(left.as_secs_f64());
        }
    }
    let sources = &topology.source.topics;
    sources
        .iter()
        .zip(cluster.topics(sources)?)
        .for_each(|(name, it)| placement.set(name.clone(), it.map_or(0, |it| it.partitions)));
    Ok(())
}
