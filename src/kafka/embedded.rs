//! librdkafka's in-process broker, for the demo. It forgets transactional offsets, so it proves nothing.

use rdkafka::{ClientConfig, bindings as rd};

use super::native::{self, Client, NO_ERROR, Owned};
use super::{Error, Result};

#[derive(Debug)]
pub struct Embedded {
    cluster: Owned<rd::rd_kafka_mock_cluster_t>,
    _client: Client,
}

impl Embedded {
    pub fn start() -> Result<Self> {
        let client = Client::new(rd::rd_kafka_type_t::RD_KAFKA_PRODUCER, &ClientConfig::new(), 0)?;
        // SAFETY: the cluster's field comes before the client's.
        unsafe {
            let cluster = Owned::new(rd::rd_kafka_mock_cluster_new(client.get(), 1), rd::rd_kafka_mock_cluster_destroy);
            let cluster = cluster.ok_or_else(|| Error::new("start the embedded broker", "no loopback port"))?;
            rd::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster.get(), 0);
            Ok(Self { cluster, _client: client })
        }
    }

    pub fn address(&self) -> String {
        // SAFETY: the cluster owns the string.
        unsafe { native::text(rd::rd_kafka_mock_cluster_bootstraps(self.cluster.get())) }
    }

    pub fn create(&self, topic: &str, partitions: i32) -> Result<()> {
        let name = native::c_string(topic)?;
        // SAFETY: the name is copied.
        match unsafe { rd::rd_kafka_mock_topic_create(self.cluster.get(), name.as_ptr(), partitions, 1) } {
            NO_ERROR => Ok(()),
            code => Err(Error::new(format!("create {topic}"), native::describe(code))),
        }
    }
}
