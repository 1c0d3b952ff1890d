//! A real Apache Kafka, and the few things that the tests ask of it.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use futures_executor::block_on;
use inquest::kafka::{Cluster, Config, Pacing, Reader};
use inquest::model::Partition;
use inquest::topology::KafkaProperties;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic};
use rdkafka::admin::{ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tempfile::TempDir;

use super::process::folder;
use super::{PATIENCE, Process, free_port, program, retry, until};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub partition: i32,
    /// 0 means now.
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Record {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self::raw(Some(key.as_ref()), Some(value.as_ref()))
    }

    pub fn raw(key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        Self { key: key.map(Bytes::copy_from_slice), value: value.map(Bytes::copy_from_slice), ..Self::default() }
    }

    pub fn on(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }

    pub fn header(mut self, name: impl AsRef<[u8]>, value: Option<&[u8]>) -> Self {
        self.headers.push((Bytes::copy_from_slice(name.as_ref()), value.map(Bytes::copy_from_slice)));
        self
    }

    pub fn key_text(&self) -> &str {
        str::from_utf8(self.key.as_deref().unwrap()).unwrap()
    }
}

pub struct Broker {
    pub address: String,
    /// The shortest session that it allows, within reason. A killed process is replaced after that.
    pub session_ms: u64,
    cluster: Cluster,
    admin: AdminClient<DefaultClientContext>,
    server: Option<Server>,
}

struct Server {
    running: Mutex<(Process, Command)>,
    data: TempDir,
}

impl Broker {
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Result<Arc<Broker>, String>> = LazyLock::new(|| match std::env::var("KAFKA_BROKERS") {
            Ok(address) => Ok(Broker::connect(address, None)),
            Err(_) => Broker::launch(free_port(), &[], ""),
        });
        SHARED.clone().unwrap_or_else(|why| panic!("{why}"))
    }

    /// For a test that disturbs its broker, or needs other properties.
    pub fn private(properties: &[&str]) -> Arc<Self> {
        Self::private_at(free_port(), properties, "")
    }

    pub fn private_at(port: u16, properties: &[&str], java_options: &str) -> Arc<Self> {
        Self::launch(port, properties, java_options).unwrap_or_else(|why| panic!("{why}"))
    }

    fn launch(port: u16, properties: &[&str], java_options: &str) -> Result<Arc<Self>, String> {
        let (data, mut command) = (folder(), program("scripts/kafka/broker"));
        command.env("JDK_JAVA_OPTIONS", java_options);
        command.arg(data.path()).arg(port.to_string()).args(properties);
        let address = format!("127.0.0.1:{port}");
        let process = boot(&mut command, &address)?;
        Ok(Self::connect(address, Some(Server { running: Mutex::new((process, command)), data })))
    }

    fn connect(address: String, server: Option<Server>) -> Arc<Self> {
        let properties = KafkaProperties([("bootstrap.servers".into(), address.clone())].into());
        let cluster = Cluster::connect(Config::new(&properties), "unused").unwrap();
        retry("the broker", || cluster.brokers("unused"));
        let (admin, session_ms) = (client(&address).create().unwrap(), if server.is_some() { 3000 } else { 6000 });
        Arc::new(Self { address, session_ms, cluster, admin, server })
    }

    pub fn signal(&self, name: &str) {
        self.server.as_ref().unwrap().running.lock().unwrap().0.signal(name);
    }

    /// Whether any log file of `topic` has `text` in it.
    pub fn has_on_disk(&self, topic: &str, text: &str) -> bool {
        let mut grep = Command::new("sh");
        grep.args(["-c", r#"find "$0" -path "*/$1-*/*" -name '*.log*' -exec cat {} + | grep -aqF "$2""#]);
        grep.arg(self.server.as_ref().unwrap().data.path()).args([topic, text]).status().unwrap().success()
    }

    pub fn kill_and_restart(&self) {
        let (process, command) = &mut *self.server.as_ref().unwrap().running.lock().unwrap();
        process.kill();
        *process = boot(command, &self.address).unwrap();
    }

    pub fn client(&self) -> ClientConfig {
        client(&self.address)
    }

    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(-1));
        let new = settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        block_on(self.admin.create_topics([&new], &options())).unwrap().remove(0).unwrap();
        until("the new topic", || self.partitions(topic) == partitions);
    }

    pub fn grow(&self, topic: &str, partitions: i32) {
        let more = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin.create_partitions([&more], &options())).unwrap().remove(0).unwrap();
        until("the new partitions", || self.partitions(topic) == partitions);
    }

    pub fn delete(&self, topic: &str) {
        self.discard(&[topic]);
        until("the topic to go", || self.partitions(topic) == 0);
    }

    /// Deletes those that exist, if the broker is well.
    pub fn discard(&self, topics: &[&str]) {
        let _ = block_on(self.admin.delete_topics(topics, &options()));
    }

    /// Deletes the records of partition 0 that come before `offset`.
    pub fn trim(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        retry("the log to be trimmed", || {
            block_on(self.admin.delete_records(&list, &options()))?.elements()[0].error()
        });
    }

    pub fn partitions(&self, topic: &str) -> i32 {
        retry("topic metadata", || self.cluster.topics(&[topic.into()])).remove(0).map_or(0, |it| it.partitions)
    }

    pub fn settings(&self, topic: &str) -> BTreeMap<String, String> {
        retry("topic settings", || self.cluster.settings(&[topic.into()])).unwrap().remove(0)
    }

    /// Every other setting returns to its default.
    pub fn configure(&self, topic: &str, settings: &[(&str, &str)]) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        let change = settings.iter().fold(change, |change, (name, value)| change.set(name, value));
        block_on(self.admin.alter_configs([&change], &options())).unwrap().remove(0).unwrap();
        until("the new settings", || settings.iter().all(|&(name, value)| self.settings(topic)[name] == value));
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        let mut config = self.client();
        config.set("max.in.flight", "1").set("message.max.bytes", "50000000").set("linger.ms", "2");
        config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        Producer(config.create_with_context(MustDeliver).unwrap())
    }

    /// A producer with its transaction open.
    pub fn begin(&self, id: &str) -> Producer {
        let producer = self.producer(&[("transactional.id", id)]);
        producer.0.init_transactions(PATIENCE).unwrap();
        producer.0.begin_transaction().unwrap();
        producer
    }

    /// What a committed reader sees once the transactions open now have ended, by partition. A missing topic is empty.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let began = Instant::now();
        retry(&format!("the end of {topic}"), || {
            let partitions: Vec<_> = (0..self.partitions(topic)).map(|number| Partition::new(topic, number)).collect();
            let mut reader = Reader::new(&self.cluster.config, Pacing::Scan)?;
            let (mut ends, mut records) = (Vec::new(), Vec::new());
            for (partition, end) in partitions.iter().zip(self.cluster.ends(&partitions)?) {
                ends.push((reader.start(partition, Reader::BEGINNING)?, end));
            }
            let go_on = || {
                ensure!(began.elapsed() < PATIENCE, "a transaction stays open");
                Ok(())
            };
            reader.read_to(&ends, go_on, |slot, it| {
                let record = Record::raw(it.key.as_deref(), it.value.as_deref()).on(slot as i32).at(it.timestamp);
                records.push(it.headers.iter().fold(record, |record, (name, value)| record.header(name, value)));
                Ok(())
            })?;
            records.sort_by_key(|record| record.partition);
            anyhow::Ok(records)
        })
    }
}

/// Has no time limit, because the first run downloads Kafka. The error is what the script said.
pub fn boot(command: &mut Command, address: &str) -> Result<Process, String> {
    let process = Process::spawn(command);
    while TcpStream::connect(address).is_err() {
        if !process.is_running() {
            return Err(process.log());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(process)
}

fn client(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("retry.backoff.ms", "20").set("reconnect.backoff.max.ms", "200");
    config.set_log_level(RDKafkaLogLevel::Emerg);
    config
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(Duration::from_secs(15))).operation_timeout(Some(Duration::from_secs(10)))
}

pub struct Producer(BaseProducer<MustDeliver>);

impl Producer {
    /// Returns once the broker has them all.
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        for record in records {
            let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
                headers.insert(Header { key: str::from_utf8(name).unwrap(), value: value.as_deref() })
            });
            let mut message = BaseRecord::to(topic).partition(record.partition).timestamp(record.timestamp);
            (message.key, message.payload) = (record.key.as_deref(), record.value.as_deref());
            self.0.send(message.headers(headers)).map_err(|(why, _)| why).unwrap();
        }
        let began = Instant::now();
        while self.0.in_flight_count() > 0 {
            assert!(began.elapsed() < PATIENCE, "the broker does not take records for {topic}");
            self.0.poll(Duration::from_millis(2));
        }
    }

    pub fn commit(self) {
        self.0.commit_transaction(PATIENCE).unwrap();
    }

    pub fn abort(self) {
        self.0.abort_transaction(PATIENCE).unwrap();
    }
}

struct MustDeliver;

impl ClientContext for MustDeliver {}

impl ProducerContext for MustDeliver {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        result.as_ref().map_err(|(why, _)| why).expect("a test record was refused");
    }
}
