//! Looks at the source now and then, off the consumer's thread, and keeps the gauges of a tenure.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::decide::consume::Engine;
use crate::kafka::TopicInfo;
use crate::model::status::{Flow, Pause};
use crate::model::{Partition, Time};
use crate::telemetry::NO_LABELS;
use crate::worker::{Shared, Stop, topics};

const INTERVAL: Duration = Duration::from_secs(2);

/// Retention is looked up that seldom.
const ROUNDS_A_MINUTE: u64 = 60 / INTERVAL.as_secs();
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

struct Finding {
    topics: Vec<Option<TopicInfo>>,
    ends: Vec<i64>,
    retention: Option<Vec<Option<u64>>>,
}

pub(super) struct Survey<'a> {
    shared: &'a Shared,
    topics: Vec<TopicInfo>,
    findings: mpsc::Receiver<Finding>,
    /// The `retention.ms` of each source.
    retention: Vec<Option<u64>>,
    next_warning: Time,
    ends: Vec<i64>,
    /// For each lane: its position, since when it has had work there, and its pause.
    seen: Vec<(i64, Time, Option<Pause>)>,
    done: Stop,
}

impl<'a> Survey<'a> {
    pub fn start(shared: &'a Shared, engine: &Engine, topics: Vec<TopicInfo>, now: Time) -> Result<Self> {
        for (name, topic) in shared.site.topology.source.topics.iter().zip(&topics) {
            shared.metrics.source_partitions.with_label_values(&[name]).set(topic.partitions.into());
        }
        let partitions: Vec<Partition> = engine.lanes().map(|lane| lane.partition.clone()).collect();
        let seen = engine.lanes().map(|lane| (lane.position, now, None)).collect();
        let ((report, findings), done) = (mpsc::channel(), Stop::default());
        let (cluster, site, stop) = (shared.cluster.clone(), shared.site.clone(), done.clone());
        std::thread::Builder::new().name("survey".into()).spawn(move || {
            let sources = &site.topology.source.topics;
            for round in (0_u64..).take_while(|_| !stop.is_requested()) {
                // The consumer meets any outage itself, and reports it.
                if let Ok(topics) = cluster.topics(sources) {
                    let retention = round
                        .is_multiple_of(ROUNDS_A_MINUTE)
                        .then(|| topics::limit(&cluster, sources, "retention.ms").ok())
                        .flatten();
                    let _ =
                        report.send(Finding { topics, ends: cluster.ends(&partitions).unwrap_or_default(), retention });
                }
                stop.wait(INTERVAL);
            }
        })?;
        Ok(Self { shared, topics, findings, retention: Vec::new(), next_warning: now, ends: Vec::new(), seen, done })
    }

    /// True if a source has grown, so that the tenure should end. Fails if one was made again.
    pub fn update(&mut self, engine: &Engine, now: Time) -> Result<bool> {
        let mut has_grown = false;
        for Finding { topics: found, ends, retention } in self.findings.try_iter() {
            self.ends = ends;
            retention.into_iter().for_each(|it| self.retention = it);
            for ((name, known), found) in self.shared.site.topology.source.topics.iter().zip(&self.topics).zip(found) {
                let Some(found) = found.filter(|it| it.id == known.id) else {
                    bail!("the source topic {name} was deleted")
                };
                if found.partitions > known.partitions {
                    tracing::warn!(
                        topic = &**name,
                        "the source has gained partitions; keys that move are no longer in order"
                    );
                    has_grown = true;
                }
            }
        }

        let (metrics, mut keys) = (&self.shared.metrics, 0);
        for (index, (lane, (position, since, pause))) in engine.lanes().zip(&mut self.seen).enumerate() {
            if std::mem::replace(position, lane.position) != lane.position || !lane.has_work {
                *since = now;
            }
            if std::mem::replace(pause, lane.flow.pause()) != *pause {
                log(lane.partition, &lane.flow);
            }
            let labels = [&*lane.partition.topic, &lane.partition.number.to_string()];
            metrics.stalled_seconds.with_label_values(&labels).set((now - *since).as_secs_f64());
            self.ends
                .get(index)
                .inspect(|&end| metrics.lag.with_label_values(&labels).set((end - lane.position).max(0) as f64));
            keys += lane.keys;
            let mut limits = self.shared.site.topology.source.topics.iter().zip(&self.retention);
            let limit = limits.find(|it| *it.0 == lane.partition.topic).and_then(|it| *it.1).map(Duration::from_millis);
            if let Some((limit, left)) = limit.map(|it| (it, lane.oldest.unwrap_or(now) + it - now)) {
                metrics.expiry_seconds.with_label_values(&labels).set(left.as_secs_f64());
                if left < limit / 4 && pause.is_some() && now >= self.next_warning {
                    self.next_warning = now + WARNING_INTERVAL;
                    tracing::warn!(partition = %lane.partition, seconds = left.as_secs(), "retention will soon delete unread records");
                }
            }
        }
        metrics.tracked_keys.with_label_values(NO_LABELS).set(keys as f64);
        metrics.paused(&self.seen.iter().filter_map(|it| it.2).collect::<Vec<_>>());
        Ok(has_grown)
    }
}

impl Drop for Survey<'_> {
    fn drop(&mut self) {
        self.done.request();
        let metrics = &self.shared.metrics;
        metrics.lag.reset();
        metrics.stalled_seconds.reset();
        metrics.expiry_seconds.reset();
        metrics.tracked_keys.reset();
        metrics.paused(&[]);
    }
}

fn log(partition: &Partition, flow: &Flow) {
    match flow {
        Flow::Flowing | Flow::BackingOff { .. } => tracing::info!(%partition, "delivery goes on"),
        Flow::Halted { .. } => tracing::error!(%partition, "{}: {}", flow.word(), flow.why(partition)),
        Flow::Paused { .. } | Flow::Stuck { .. } | Flow::Blocked { .. } => {
            tracing::warn!(%partition, "{}: {}", flow.word(), flow.why(partition));
        }
    }
}
