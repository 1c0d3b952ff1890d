//! Reads committed records from given offsets, outside any group.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rdkafka::bindings as rd;
use tokio::sync::Notify;

use super::native::{self, Client, Code, NO_ERROR, Owned};
use super::{Config, Error, Result, message};
use crate::model::{Name, Partition, Record};

const BATCH: usize = 512;
/// Longer than Kafka takes to abort the transaction of a process that was killed.
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(25);

/// How long the broker holds a fetch that has nothing to return. The end of a log shows only after that.
#[derive(Clone, Copy, Debug)]
pub enum Pacing {
    /// Cheapest at idle, for a reader that never seeks and has no use for the end.
    Watch,
    /// Cheap at idle. Records still arrive at once.
    Tail,
    /// Quick to seek and to find the end.
    Scan,
    /// The same with larger fetches, for a process that does nothing else.
    Bulk,
}

#[derive(Debug)]
pub enum Fetched {
    Record(Record),
    /// Everything committed below this offset has been read, markers included.
    End(i64),
    /// The log does not have the next offset. The partition is stopped.
    OutOfRange,
}

#[derive(Debug)]
pub struct Reader {
    slots: Vec<Slot>,
    /// By topic handle and partition number.
    index: HashMap<(usize, i32), usize>,
    topics: HashMap<Name, Owned<rd::rd_kafka_topic_t>>,
    queue: Owned<rd::rd_kafka_queue_t>,
    client: Client,
    /// Outlives the client, whose threads use it.
    bell: Option<Arc<Notify>>,
}

#[derive(Debug)]
struct Slot {
    partition: Partition,
    /// The next offset, once known.
    position: i64,
    is_started: bool,
    /// It wants the first record, and has guessed that that is at 0.
    is_guessing: bool,
}

impl Reader {
    /// The first offset that the log still has.
    pub const BEGINNING: i64 = -2;

    pub fn new(config: &Config, pacing: Pacing) -> Result<Self> {
        let wait = match pacing {
            Pacing::Watch => "500",
            Pacing::Tail => "100",
            Pacing::Scan | Pacing::Bulk => "5",
        };
        let (queued_kib, fetch_bytes) =
            if matches!(pacing, Pacing::Bulk) { ("32768", "8388608") } else { ("3072", "1048576") };
        let tuning = [
            ("fetch.wait.max.ms", wait),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.error.backoff.ms", "20"),
            ("queued.max.messages.kbytes", queued_kib),
            ("queued.min.messages", "16384"),
            ("fetch.max.bytes", fetch_bytes),
        ];
        let config = config.client(&tuning, &[("enable.partition.eof", "true")]);
        let client = Client::new(rd::rd_kafka_type_t::RD_KAFKA_CONSUMER, &config, 0)?;
        // SAFETY: the queue's field comes before the client's.
        let queue = unsafe { Owned::new(rd::rd_kafka_queue_new(client.get()), rd::rd_kafka_queue_destroy) };
        let queue = queue.ok_or_else(|| Error::new("make a reader", "no queue"))?;
        Ok(Self { slots: Vec::new(), index: HashMap::default(), topics: HashMap::default(), queue, client, bell: None })
    }

    /// Rings `bell` whenever there is something to poll after there was nothing.
    pub fn ring(&mut self, bell: Arc<Notify>) {
        unsafe extern "C" fn ring(_: *mut rd::rd_kafka_t, bell: *mut c_void) {
            // SAFETY: the reader keeps the bell until its client is gone.
            unsafe { &*bell.cast::<Notify>() }.notify_one();
        }
        // SAFETY: as above.
        unsafe {
            rd::rd_kafka_queue_cb_event_enable(self.queue.get(), Some(ring), Arc::as_ptr(&bell).cast_mut().cast())
        };
        self.bell = Some(bell);
    }

    /// Reads `partition` from `offset`, and returns its slot. Slots count up in order of first use.
    pub fn start(&mut self, partition: &Partition, offset: i64) -> Result<usize> {
        if !self.topics.contains_key(&partition.topic) {
            self.topics.insert(partition.topic.clone(), self.client.topic(&partition.topic)?);
        }
        let topic = self.topics[&partition.topic].get();
        let slot = *self.index.entry((topic as usize, partition.number)).or_insert(self.slots.len());
        if slot == self.slots.len() {
            self.slots.push(Slot { partition: partition.clone(), position: 0, is_started: false, is_guessing: false });
        }
        // Asked for the beginning before it knows the leader, the client would wait half a second.
        self.seek(slot, offset.max(0))?;
        self.slots[slot].is_guessing = offset == Self::BEGINNING;
        Ok(slot)
    }

    fn seek(&mut self, slot: usize, offset: i64) -> Result<()> {
        self.stop(slot);
        let Slot { partition, position, is_started, is_guessing } = &mut self.slots[slot];
        let topic = self.topics[&partition.topic].get();
        // SAFETY: both handles are alive.
        if unsafe { rd::rd_kafka_consume_start_queue(topic, partition.number, offset, self.queue.get()) } != 0 {
            return Err(Error::new(format!("read {partition}"), native::last_error()));
        }
        (*position, *is_started, *is_guessing) = (offset.max(0), true, false);
        Ok(())
    }

    /// What was prefetched for the slot is dropped.
    pub fn stop(&mut self, slot: usize) {
        let Slot { partition, is_started, .. } = &mut self.slots[slot];
        if std::mem::take(is_started) {
            // SAFETY: the partition was started on this topic handle.
            unsafe { rd::rd_kafka_consume_stop(self.topics[&partition.topic].get(), partition.number) };
        }
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    /// The slot of a partition that is being read.
    pub fn slot(&self, partition: &Partition) -> Option<usize> {
        self.slots.iter().position(|slot| slot.is_started && slot.partition == *partition)
    }

    pub fn partition(&self, slot: usize) -> &Partition {
        &self.slots[slot].partition
    }

    pub fn position(&self, slot: usize) -> i64 {
        self.slots[slot].position
    }

    /// Passes on one batch, waiting up to `wait` for its first record. True if more may be ready.
    pub fn poll<E: From<Error>>(
        &mut self,
        wait: Duration,
        take: impl FnMut(usize, Fetched) -> Result<(), E>,
    ) -> Result<bool, E> {
        self.poll_some(BATCH, wait, take)
    }

    /// Like [`Self::poll`], for a batch of 1 to `most`.
    pub fn poll_some<E: From<Error>>(
        &mut self,
        most: usize,
        wait: Duration,
        mut take: impl FnMut(usize, Fetched) -> Result<(), E>,
    ) -> Result<bool, E> {
        let (mut batch, most) = ([std::ptr::null_mut(); BATCH], most.clamp(1, BATCH));
        let mut fill = |from: usize, room: usize, wait| {
            // SAFETY: `room` messages fit from `from` on.
            let count =
                unsafe { rd::rd_kafka_consume_batch_queue(self.queue.get(), wait, batch[from..].as_mut_ptr(), room) };
            usize::try_from(count).unwrap_or(0)
        };
        // Asked for a whole batch, the call would wait for all of it.
        let mut count = if wait.is_zero() { 0 } else { fill(0, 1, native::millis(wait)) };
        count += fill(count, most - count, 0);
        // SAFETY: serves connection errors, which would otherwise pile up.
        unsafe { rd::rd_kafka_poll(self.client.get(), 0) };

        let mut result = Ok(());
        for &pointer in &batch[..count] {
            // SAFETY: each message is ours, and is destroyed once, also after a failure.
            unsafe {
                result = result.and_then(|()| self.unwrap(&*pointer)?.map_or(Ok(()), |(slot, it)| take(slot, it)));
                rd::rd_kafka_message_destroy(pointer);
            }
        }
        result.map(|()| count == most)
    }

    /// # Safety
    /// `message` is alive.
    unsafe fn unwrap(&mut self, message: &rd::rd_kafka_message_t) -> Result<Option<(usize, Fetched)>> {
        let found = self.index.get(&(message.rkt as usize, message.partition)).copied();
        let Some(number) = found.filter(|&slot| self.slots[slot].is_started) else {
            return match message.err {
                NO_ERROR => Ok(None),
                _ if found.is_some() => Ok(None),
                code => Err(Error::new("read from Kafka", native::describe(code))),
            };
        };
        let slot = &mut self.slots[number];
        let fetched = match message.err {
            NO_ERROR => {
                slot.position = message.offset + 1;
                // SAFETY: promised by the caller.
                Fetched::Record(unsafe { message::record(message) })
            }
            Code::RD_KAFKA_RESP_ERR__PARTITION_EOF => {
                slot.position = slot.position.max(message.offset);
                Fetched::End(message.offset)
            }
            Code::RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET if slot.is_guessing && slot.position == 0 => {
                return self.seek(number, Self::BEGINNING).map(|()| None);
            }
            Code::RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET | Code::RD_KAFKA_RESP_ERR__LOG_TRUNCATION => {
                self.stop(number);
                Fetched::OutOfRange
            }
            // Going on after a bad batch would skip its records.
            code => return Err(Error::new(format!("read {}", slot.partition), native::describe(code))),
        };
        Ok(Some((number, fetched)))
    }

    /// Reads until each slot has reached its end, which must be a high watermark: committed records
    /// can lie behind someone's open transaction. `go_on` is asked between batches, and can give up.
    pub fn read_to<E: From<Error>>(
        &mut self,
        ends: &[(usize, i64)],
        mut go_on: impl FnMut() -> Result<(), E>,
        mut take: impl FnMut(usize, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut standing = (0, Instant::now());
        while let Some(&(behind, _)) = ends.iter().find(|&&(slot, end)| self.position(slot) < end) {
            go_on()?;
            let reached = ends.iter().map(|&(slot, _)| self.position(slot)).sum();
            if reached != standing.0 {
                standing = (reached, Instant::now());
            } else if standing.1.elapsed() > SUSPICIOUS_WAIT {
                standing.1 = Instant::now();
                tracing::warn!(
                    partition = %self.slots[behind].partition,
                    "waiting behind an open transaction, or for a broker; if it lasts, run `kafka-transactions find-hanging`"
                );
            }
            self.poll(Duration::from_millis(50), |slot, fetched| match fetched {
                Fetched::Record(record) => take(slot, record),
                Fetched::End(_) => Ok(()),
                Fetched::OutOfRange => Err(Error::new("read a topic to its end", "it was cut short meanwhile").into()),
            })?;
        }
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        (0..self.slots.len()).for_each(|slot| self.stop(slot));
    }
}
