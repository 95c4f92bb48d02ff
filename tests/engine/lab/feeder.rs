//! Input that keeps flowing while a test throws faults.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tranche_testkit::{Kafka, Record};

use super::numbered;

/// Writes `{"id": N}` to partition N modulo the topic's count, until it is finished or dropped.
pub struct Feeder {
    stop: Sender<()>,
    thread: JoinHandle<i64>,
}

impl Feeder {
    pub fn start(kafka: &Kafka, topic: &str) -> Self {
        let (producer, partitions, topic) = (kafka.producer(&[]), kafka.partition_count(topic), topic.to_owned());
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut sent = 0;
            while stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                for (partition, value) in (0..partitions).cycle().zip(numbered(sent..sent + 2 * i64::from(partitions)))
                {
                    let record =
                        Record { partition: Some(partition), value: Some(value.as_bytes()), ..Record::default() };
                    producer.queue(&topic, record);
                    sent += 1;
                }
                producer.flush();
            }
            sent
        });
        Self { stop, thread }
    }

    /// How many records it wrote.
    pub fn finish(self) -> i64 {
        drop(self.stop);
        self.thread.join().unwrap()
    }
}
