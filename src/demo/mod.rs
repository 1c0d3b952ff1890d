//! `inquest demo`: the real roles, a small billing application, and one incident from start to end.

mod billing;
mod drill;
mod screen;
mod story;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use self::billing::Billing;
pub use self::drill::drill;
use crate::app::{self, Role};
use crate::kafka::{Cluster, Config, Embedded, NewTopic};
use crate::model::Name;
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
business:
  fields:
    operation_id: {payload: /order_id}
    amount: {payload: /total_cents, scale: 2, public: true}
    currency: {payload: /currency, public: true}
tiers: [{name: revenue, acknowledge: 15m, restore: 4h}]
rules: [{name: billing, owner: billing-team, business_owner: finance, tier: revenue}]
redrive: {self_approval: '${ALONE}'}
";

/// `in_a_browser` leaves the incident to the visitor, who is then both planner and approver.
pub fn play(brokers: Option<String>, in_a_browser: bool) -> Result<()> {
    screen::title()?;
    let billing = Billing::start(billing::is_in_francs)?;
    let embedded = brokers.is_none().then(Embedded::start).transpose()?;
    let address = brokers.or(embedded.as_ref().map(Embedded::address)).unwrap_or_default();
    // On a real cluster the names must not meet anyone else's.
    let prefix = if embedded.is_some() { String::new() } else { format!("demo-{:04x}-", fastrand::u16(..)) };
    let (name, source) = (format!("{prefix}billing"), format!("{prefix}orders"));
    let variables = &[
        ("NAME", &*name),
        ("BROKERS", &address),
        ("SOURCE", &source),
        ("URL", &billing.url),
        ("ALONE", &in_a_browser.to_string()),
    ];
    let topology = Topology::parse(TOPOLOGY, &Provided { variables, files: &[] });
    let topology = topology.map_err(|_| anyhow!("--brokers needs an address, like localhost:9092"))?;

    let (topology, source) = (Arc::new(topology), Name::from(source));
    let config = Config::new(&topology.kafka);
    let (cluster, broker) = match &embedded {
        Some(broker) => {
            broker.create(&source, PARTITIONS)?;
            topics::sides(&topology, PARTITIONS).iter().try_for_each(|it| broker.create(&it.name, it.partitions))?;
            (Cluster::embedded(config, &name)?, "An embedded broker".to_owned())
        }
        None => {
            let cluster = Cluster::connect(config, &name)?;
            create_source(&cluster, source, PARTITIONS)?;
            (cluster, format!("Kafka at {address}"))
        }
    };
    with_roles(cluster.into(), topology, |shared| story::tell(shared, &billing, &broker, in_a_browser))?;
    screen::farewell(embedded.is_none().then_some(&prefix))
}

fn create_source(cluster: &Cluster, name: Name, partitions: i32) -> Result<()> {
    let (replicas, names) = (cluster.brokers(&name)?.min(3) as i32, [name.clone()]);
    cluster.create(&[NewTopic { name, partitions, settings: Vec::new() }], replicas)?;
    while cluster.topics(&names)?[0].is_none() {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Runs the real roles for as long as `work` takes.
fn with_roles(cluster: Arc<Cluster>, topology: Arc<Topology>, work: impl FnOnce(&Shared) -> Result<()>) -> Result<()> {
    let (stop, metrics) = (Stop::default(), Arc::new(Metrics::new(&topology.name)?));
    let shared = Shared { site: Arc::new(prepare::site(&cluster, topology, &stop)?), cluster, metrics, stop };
    std::thread::scope(|scope| {
        let roles = scope.spawn(|| app::serve(&shared, &Role::ALL));
        let worked = work(&shared);
        shared.stop.request();
        roles.join().map_err(|_| anyhow!("a role panicked"))?.and(worked)
    })
}
