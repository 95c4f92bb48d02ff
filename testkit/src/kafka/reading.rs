//! What other clients see in Kafka.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers, Message as _};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::Value;

use super::Kafka;
use super::admin::ONE_TRY;
use crate::{PATIENCE, wait_for, wait_for_some};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Message {
    pub fn text(&self) -> &str {
        str::from_utf8(self.value.as_deref().expect("a value")).expect("a value in UTF-8")
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap_or_else(|error| panic!("{:?} is not JSON: {error}", self.text()))
    }

    fn copy_of(message: &BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis().unwrap_or(-1),
            key: message.key().map(<[u8]>::to_vec),
            value: message.payload().map(<[u8]>::to_vec),
            headers: headers.map(|header| (header.key.to_owned(), header.value.map(<[u8]>::to_vec))).collect(),
        }
    }
}

impl Kafka {
    /// All that a `read_committed` consumer can see now, by partition and then by offset.
    pub fn read_all(&self, topic: &str) -> Vec<Message> {
        self.read(topic, "read_committed")
    }

    /// Reads a topic, including the records of aborted and open transactions.
    pub fn read_uncommitted(&self, topic: &str) -> Vec<Message> {
        self.read(topic, "read_uncommitted")
    }

    /// Each partition's high watermark.
    pub fn end_offsets(&self, topic: &str) -> Vec<i64> {
        self.ends(&self.consumer(&[("isolation.level", "read_uncommitted")]), topic)
    }

    /// Each partition's last stable offset, where a `read_committed` consumer stops.
    pub fn stable_offsets(&self, topic: &str) -> Vec<i64> {
        self.ends(&self.consumer(&[]), topic)
    }

    /// Only meaningful while nobody writes to the topic.
    pub fn has_open_transaction(&self, topic: &str) -> bool {
        let ends = self.end_offsets(topic);
        self.stable_offsets(topic).iter().zip(ends).any(|(stable, end)| *stable < end)
    }

    /// Returns once no transaction is open on the topic. A commit returns a moment before that.
    pub fn wait_for_transactions(&self, topic: &str) {
        wait_for("the open transactions to end", || !self.has_open_transaction(topic));
    }

    /// The offsets that a consumer group has committed, by partition.
    pub fn group_offsets(&self, group: &str, topic: &str) -> BTreeMap<i32, i64> {
        let consumer = self.consumer(&[("group.id", group)]);
        let committed =
            wait_for_some("the group's offsets", || consumer.committed_offsets(self.whole_of(topic), ONE_TRY).ok());
        let number = |offset| if let Offset::Offset(number) = offset { Some(number) } else { None };
        committed.elements().iter().filter_map(|found| Some((found.partition(), number(found.offset())?))).collect()
    }

    /// Commits `offsets[N]` for partition N, as another application would.
    pub fn commit_group_offsets(&self, group: &str, topic: &str, offsets: &[i64]) {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(offsets) {
            list.add_partition_offset(topic, partition, Offset::Offset(*offset)).unwrap();
        }
        let consumer = self.consumer(&[("group.id", group)]);
        wait_for("the group's coordinator", || consumer.commit(&list, CommitMode::Sync).is_ok());
    }

    fn consumer(&self, overrides: &[(&str, &str)]) -> BaseConsumer {
        self.client_config(&[&[("enable.auto.commit", "false")], overrides].concat()).create().unwrap()
    }

    fn whole_of(&self, topic: &str) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in 0..self.partition_count(topic) {
            list.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        assert!(list.count() > 0, "there is no topic {topic}");
        list
    }

    fn ends(&self, consumer: &BaseConsumer, topic: &str) -> Vec<i64> {
        let end =
            |partition| wait_for_some("an end offset", || consumer.fetch_watermarks(topic, partition, ONE_TRY).ok()).1;
        (0..self.partition_count(topic)).map(end).collect()
    }

    fn read(&self, topic: &str, isolation: &str) -> Vec<Message> {
        let consumer = self.consumer(&[
            ("group.id", "tranche-testkit"),
            ("isolation.level", isolation),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "10"),
        ]);
        let partitions = self.whole_of(topic);
        consumer.assign(&partitions).unwrap();

        let mut unfinished: BTreeSet<i32> = (0..partitions.count() as i32).collect();
        let (mut messages, mut last_error) = (Vec::new(), None);
        let deadline = Instant::now() + PATIENCE;
        while !unfinished.is_empty() {
            assert!(Instant::now() < deadline, "cannot read {topic} to its end: {last_error:?}");
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => messages.push(Message::copy_of(&message)),
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(unfinished.remove(&partition)),
                Some(Err(error)) => last_error = Some(error),
                None => {}
            }
        }
        // A stable sort, so each partition stays in the order in which it was read.
        messages.sort_by_key(|message| message.partition);
        messages
    }
}
