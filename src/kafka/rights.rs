//! What the broker says that this principal may do. Asking changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::bindings as rd;

use super::native::{self, Code, NO_ERROR, Owned};
use super::{Cluster, Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);

/// The names of the operations, in any letter case. Empty if it may not even describe the resource.
pub type Operations = Vec<String>;

impl Cluster {
    /// `None` for a topic that it may describe, and that does not exist.
    pub fn topic_rights(&self, names: &[&str]) -> Result<BTreeMap<String, Option<Operations>>> {
        let names = names.iter().map(|name| native::c_string(name)).collect::<Result<Vec<_>>>()?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the request is copied, and all that is read belongs to the event.
        unsafe {
            let event =
                self.describe(rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |options, queue| {
                    let wanted = rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
                    rd::rd_kafka_DescribeTopics(self.native(), wanted, options, queue);
                    rd::rd_kafka_TopicCollection_destroy(wanted);
                })?;
            let mut count = 0;
            let topics = rd::rd_kafka_DescribeTopics_result_topics(
                rd::rd_kafka_event_DescribeTopics_result(event.get()),
                &mut count,
            );
            let rights = |topic: *const rd::rd_kafka_TopicDescription_t| {
                let is_missing = rd::rd_kafka_error_code(rd::rd_kafka_TopicDescription_error(topic))
                    == Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
                let allowed = (!is_missing)
                    .then(|| operations(|count| rd::rd_kafka_TopicDescription_authorized_operations(topic, count)));
                (native::text(rd::rd_kafka_TopicDescription_name(topic)), allowed)
            };
            Ok((0..count).map(|index| rights(*topics.add(index))).collect())
        }
    }

    pub fn group_rights(&self, group: &str) -> Result<Operations> {
        let name = native::c_string(group)?;
        // SAFETY: as above.
        unsafe {
            let event =
                self.describe(rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, |options, queue| {
                    rd::rd_kafka_DescribeConsumerGroups(self.native(), &mut name.as_ptr(), 1, options, queue);
                })?;
            let mut count = 0;
            let result = rd::rd_kafka_event_DescribeConsumerGroups_result(event.get());
            let groups = rd::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            let rights = |index| {
                operations(|count| {
                    rd::rd_kafka_ConsumerGroupDescription_authorized_operations(*groups.add(index), count)
                })
            };
            Ok((0..count).flat_map(rights).collect())
        }
    }

    /// # Safety
    /// `ask` sends one request, with these options and to this queue.
    unsafe fn describe(
        &self,
        what: rd::rd_kafka_admin_op_t,
        ask: impl FnOnce(*mut rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t),
    ) -> Result<Owned<rd::rd_kafka_event_t>> {
        let failed = |why: String| Error::new("ask for our rights", why);
        let no_answer = || failed("the broker did not answer".into());
        // SAFETY: each object is freed before the client.
        unsafe {
            let queue =
                Owned::new(rd::rd_kafka_queue_new(self.native()), rd::rd_kafka_queue_destroy).ok_or_else(no_answer)?;
            let options =
                Owned::new(rd::rd_kafka_AdminOptions_new(self.native(), what), rd::rd_kafka_AdminOptions_destroy)
                    .ok_or_else(no_answer)?;
            native::check(
                "ask for our rights",
                rd::rd_kafka_AdminOptions_set_include_authorized_operations(options.get(), 1),
            )?;
            ask(options.get(), queue.get());
            let event = rd::rd_kafka_queue_poll(queue.get(), native::millis(PATIENCE));
            let event = Owned::new(event, rd::rd_kafka_event_destroy).ok_or_else(no_answer)?;
            match rd::rd_kafka_event_error(event.get()) {
                NO_ERROR => Ok(event),
                _ => Err(failed(native::text(rd::rd_kafka_event_error_string(event.get())))),
            }
        }
    }
}

/// # Safety
/// `list` gives null, or as many operations as it counts.
unsafe fn operations(list: impl FnOnce(&mut usize) -> *const rd::rd_kafka_AclOperation_t) -> Operations {
    let mut count = 0;
    let first = list(&mut count);
    // SAFETY: promised by the caller.
    (0..count)
        .map(|index| unsafe { native::text(rd::rd_kafka_AclOperation_name(*first.add(index))) }.replace('_', ""))
        .collect()
}
