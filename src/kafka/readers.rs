//! Which consumer groups read a topic.

use std::time::Duration;

use rdkafka::bindings as rd;

use super::native::{self, NO_ERROR, Owned};
use super::{Cluster, Error, Result, cluster};
use crate::model::Partition;

const PATIENCE: Duration = Duration::from_secs(10);

impl Cluster {
    /// The groups that have an offset on any of `partitions`, running or not, as far as we may describe them. Sorted.
    pub fn readers(&self, partitions: &[Partition]) -> Result<Vec<String>> {
        let (client, list, mut readers) = (self.native(), cluster::list(partitions), Vec::new());
        let failed = || Error::new("list the consumer groups", "the broker did not answer");
        // SAFETY: each object is freed before the client, requests are copied, and all that is read belongs to its event.
        unsafe {
            let queue = Owned::new(rd::rd_kafka_queue_new(client), rd::rd_kafka_queue_destroy).ok_or_else(failed)?;
            let next = || {
                Owned::new(rd::rd_kafka_queue_poll(queue.get(), native::millis(PATIENCE)), rd::rd_kafka_event_destroy)
                    .ok_or_else(failed)
            };
            rd::rd_kafka_ListConsumerGroups(client, std::ptr::null(), queue.get());
            let (listing, mut count) = (next()?, 0);
            if rd::rd_kafka_event_error(listing.get()) != NO_ERROR {
                return Err(failed());
            }
            let result = rd::rd_kafka_event_ListConsumerGroups_result(listing.get());
            let groups = rd::rd_kafka_ListConsumerGroups_result_valid(result, &mut count);
            for group in (0..count).map(|index| rd::rd_kafka_ConsumerGroupListing_group_id(*groups.add(index))) {
                let mut request = rd::rd_kafka_ListConsumerGroupOffsets_new(group, list.ptr());
                rd::rd_kafka_ListConsumerGroupOffsets(client, &mut request, 1, std::ptr::null(), queue.get());
                rd::rd_kafka_ListConsumerGroupOffsets_destroy(request);
            }
            for _ in 0..count {
                let (answer, mut found) = (next()?, 0);
                if rd::rd_kafka_event_error(answer.get()) != NO_ERROR {
                    continue;
                }
                let result = rd::rd_kafka_event_ListConsumerGroupOffsets_result(answer.get());
                let groups = rd::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut found);
                for group in (0..found).map(|index| *groups.add(index)) {
                    let Some(offsets) = rd::rd_kafka_group_result_partitions(group).as_ref() else { continue };
                    if (0..offsets.cnt as usize).any(|index| (*offsets.elems.add(index)).offset >= 0) {
                        readers.push(native::text(rd::rd_kafka_group_result_name(group)));
                    }
                }
            }
        }
        readers.sort_unstable();
        Ok(readers)
    }
}
