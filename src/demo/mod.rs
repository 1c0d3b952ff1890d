//! `inquest demo`: the real roles, a small billing application, and one incident from start to end.

mod billing;
mod screen;
mod story;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use self::billing::Billing;
use crate::app::{self, Role};
use crate::kafka::{Cluster, Config, Embedded, NewTopic};
use crate::telemetry::Metrics;
use crate::topology::{Provided, Topology};
use crate::worker::{Shared, Stop, prepare, topics};

const PARTITIONS: i32 = 3;

const TOPOLOGY: &str = "
name: ${NAME}
kafka: {bootstrap.servers: '${BROKERS}'}
source: {topics: ['${SOURCE}'], start: earliest}
ordering: check
payload: {format: json}
handler: {url: '${URL}'}
";

pub fn play(brokers: Option<String>) -> Result<()> {
    screen::title()?;
    let billing = Billing::start()?;
    let embedded = brokers.is_none().then(Embedded::start).transpose()?;
    let address = brokers.or(embedded.as_ref().map(Embedded::address)).unwrap_or_default();
    // On a real cluster the names must not meet anyone else's.
    let prefix = if embedded.is_some() { String::new() } else { format!("demo-{:04x}-", fastrand::u16(..)) };
    let (name, source) = (format!("{prefix}billing"), format!("{prefix}orders"));
    let variables = &[("NAME", &*name), ("BROKERS", &address), ("SOURCE", &source), ("URL", &billing.url)];
    let topology = Topology::parse(TOPOLOGY, &Provided { variables, files: &[] });
    let topology = topology.map_err(|_| anyhow!("--brokers needs an address, like localhost:9092"))?;

    let (config, source) =
        (Config::new(&topology.kafka), NewTopic { name: source.into(), partitions: PARTITIONS, settings: Vec::new() });
    let cluster = match &embedded {
        Some(broker) => {
            for topic in topics::sides(&topology, PARTITIONS).iter().chain([&source]) {
                broker.create(&topic.name, topic.partitions)?;
            }
            Cluster::embedded(config, &name)?
        }
        None => {
            let (cluster, names) = (Cluster::connect(config, &name)?, [source.name.clone()]);
            cluster.create(&[source], cluster.brokers(&names[0])?.min(3) as i32)?;
            while cluster.topics(&names)?[0].is_none() {
                std::thread::sleep(Duration::from_millis(20));
            }
            cluster
        }
    };
    let stop = Stop::default();
    let site = Arc::new(prepare::site(&cluster, topology, &stop)?);
    let shared = Shared { site, cluster: Arc::new(cluster), metrics: Arc::new(Metrics::new(&name)?), stop };

    let broker = if embedded.is_some() { "An embedded broker".to_owned() } else { format!("Kafka at {address}") };
    std::thread::scope(|scope| {
        let roles = scope.spawn(|| app::serve(&shared, &Role::ALL));
        let told = story::tell(&shared, &billing, &broker);
        shared.stop.request();
        roles.join().map_err(|_| anyhow!("a role panicked"))?.and(told)
    })?;
    screen::farewell(embedded.is_none().then_some(&prefix))
}
