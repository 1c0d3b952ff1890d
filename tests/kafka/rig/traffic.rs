//! Keeps a source of four partitions busy, so that a fault lands inside a transaction.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{GOOD, POISON, Pipeline, Record, retry};

/// A record's key is its number, and one in 50 is poison.
pub struct Traffic<'a> {
    pipeline: &'a Pipeline,
    stop: Sender<()>,
    thread: JoinHandle<i32>,
}

impl<'a> Traffic<'a> {
    pub fn start(pipeline: &'a Pipeline) -> Self {
        Self::resume(pipeline, 0)
    }

    pub fn resume(pipeline: &'a Pipeline, mut sent: i32) -> Self {
        let (producer, source) = (pipeline.broker.producer(&[("enable.idempotence", "true")]), pipeline.source.clone());
        let record = |n: i32| Record::new(n.to_string(), if n % 50 == 0 { POISON } else { GOOD }).on(n % 4);
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(40)) == Err(RecvTimeoutError::Timeout) {
                producer.send(&source, (sent..sent + 25).map(record));
                sent += 25;
            }
            sent
        });
        Self { pipeline, stop, thread }
    }

    /// Waits until every partition has moved on.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let before = self.pipeline.offsets();
        retry(&format!("progress from {before:?}"), || match self.pipeline.offsets() {
            now if now.iter().zip(&before).all(|(now, then)| *now > then + 25) => Ok(()),
            now => Err(format!("{now:?}")),
        });
    }

    /// Returns how many records were sent, once all are committed.
    #[track_caller]
    pub fn finish(self) -> i32 {
        drop(self.stop);
        let sent = self.thread.join().unwrap();
        self.pipeline.wait_committed(sent.into());
        sent
    }

    /// For a gate: each record was forwarded in order, or has one dead letter and one case.
    #[track_caller]
    pub fn assert_each_record_once(self) {
        let (pipeline, sent) = (self.pipeline, self.finish());
        let (mut poison, mut good): (Vec<_>, Vec<_>) = (0..sent).map(|n| (n % 4, n)).partition(|(_, n)| n % 50 == 0);
        poison.sort_unstable();
        good.sort_unstable();
        let place = |record: &Record| (record.partition, record.key_text().parse().unwrap());
        let (forwarded, letters) = (pipeline.read("valid"), pipeline.dead_letters());
        assert!(forwarded.iter().map(place).eq(good.iter().copied()), "{} of {}", forwarded.len(), good.len());
        assert_eq!(letters.iter().map(|it| place(&it.original)).collect::<Vec<_>>(), poison);
        let cases = pipeline.wait_cases(letters.len(), "open");
        assert!(letters.iter().all(|letter| cases.contains_key(&letter.id)));
    }
}
