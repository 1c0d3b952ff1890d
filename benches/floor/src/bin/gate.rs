//! The least that librdkafka needs to validate and forward exactly once: a yardstick, not a design.
//! It ignores rebalances, errors, headers and ordering, and its dead letters carry only a hash and a reason.
//!
//! `gate BROKERS SOURCE NAME SCHEMA_FILE [PROPERTY=VALUE ...]`

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jsonschema::json::JsonText;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use sha2::{Digest, Sha256};

const TRANSACTION: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().collect();
    let (source, name) = (&args[2], &args[3]);
    let (output, dead_letters) = (format!("{name}.out"), format!("{name}.dlq"));
    let schema = serde_json::from_slice(&std::fs::read(&args[4])?)?;
    let validator = jsonschema::options_for::<JsonText>().build(&schema)?;

    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &args[1])
        .set("group.id", name)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("fetch.queue.backoff.ms", "5")
        .set("queued.max.messages.kbytes", "8192")
        .set("retry.backoff.ms", "10")
        .set("compression.type", "lz4")
        .set("linger.ms", "20")
        .set("queue.buffering.max.messages", "1000000");
    for (key, value) in args[5..].iter().filter_map(|setting| setting.split_once('=')) {
        config.set(key, value);
    }
    let consumer: BaseConsumer = config.create()?;
    let producer: ThreadedProducer<DefaultProducerContext> = config.set("transactional.id", name).create()?;
    producer.init_transactions(PATIENCE)?;
    consumer.subscribe(&[source])?;

    loop {
        producer.begin_transaction()?;
        let mut next = HashMap::new();
        let start = Instant::now();
        while start.elapsed() < TRANSACTION {
            let Some(record) = consumer.poll(Duration::from_millis(10)).transpose()? else {
                continue;
            };
            let value = record.payload().unwrap_or_default();
            let fault = match JsonText::parse(value) {
                Ok(document) if validator.is_valid(document.root()) => None,
                Ok(document) => validator.validate(document.root()).err().map(|error| error.to_string()),
                Err(malformed) => Some(malformed.to_string()),
            };
            let mut copy = BaseRecord::to(&output)
                .partition(record.partition())
                .key(record.key().unwrap_or_default())
                .payload(value);
            if let Some(fault) = fault {
                let evidence =
                    format!("{source}/{}/{} {:x} {fault}", record.partition(), record.offset(), Sha256::digest(value));
                copy.topic = &dead_letters;
                copy = copy.headers(OwnedHeaders::new().insert(Header { key: "error", value: Some(&evidence) }));
            }
            producer.send(copy).map_err(|(error, _)| error)?;
            next.insert(record.partition(), record.offset() + 1);
        }

        let mut offsets = TopicPartitionList::new();
        for (partition, offset) in next {
            offsets.add_partition_offset(source, partition, Offset::Offset(offset))?;
        }
        producer.send_offsets_to_transaction(&offsets, &consumer.group_metadata().ok_or("no group")?, PATIENCE)?;
        // SAFETY: the client outlives the call. The wrapper's own flush would wait in steps of 100 ms.
        unsafe { rdkafka::bindings::rd_kafka_flush(producer.client().native_ptr(), 30_000) };
        producer.commit_transaction(PATIENCE)?;
    }
}
