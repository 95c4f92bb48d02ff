//! What look-ups ask about, and what they find.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tranche_common::{Offset, Partition, Timestamp, TopicId};

/// A partition as brokers know it, whichever source reads it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub index: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl From<&Partition> for TopicPartition {
    fn from(partition: &Partition) -> Self {
        Self { topic: partition.topic.clone(), index: partition.index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "topic {} partition {}", self.topic, self.index)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The live brokers, by id.
    pub brokers: BTreeMap<i32, Broker>,
    /// A topic that does not exist is left out.
    pub topics: BTreeMap<Arc<str>, Arc<Topic>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: i32,
    pub host: String,
    pub port: u16,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Absent before Kafka 2.8, and where look-ups go through librdkafka.
    pub id: Option<TopicId>,
    /// Kafka's own, such as `__consumer_offsets`. A pattern should not match it.
    pub is_internal: bool,
    /// The fewest that a partition has.
    pub replicas: usize,
    /// By partition number.
    pub partitions: Vec<Leadership>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    /// The leader's broker id, if there is a leader.
    pub leader: Option<i32>,
    pub epoch: Option<i32>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<Leadership> {
        self.partitions.get(usize::try_from(index).ok()?).copied()
    }
}

/// Which offset of a partition to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    Earliest,
    /// As far as a reader can go: the last stable offset under `read_committed`, else the high watermark.
    End,
    HighWatermark,
    /// The first record at or after this time, or `End` if there is none.
    Time(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundOffset {
    pub offset: Offset,
    /// Fit for the `leader_epoch` of a task that starts at `offset`.
    pub leader_epoch: Option<i32>,
}

/// The oldest transaction that is open on a partition. It holds the last stable offset back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    pub producer_id: i64,
    pub first_offset: Offset,
    /// The timestamp of its producer's last record.
    pub last_write: Option<Timestamp>,
}

/// A consumer group's position in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupOffset {
    pub offset: Offset,
    pub metadata: String,
}

/// The settings of a topic or a broker. Empty if this user may not see them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Config(pub BTreeMap<String, String>);

impl Config {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.get(name)?.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    /// `None` takes the brokers' default.
    pub replication: Option<i16>,
    pub config: Vec<(String, String)>,
}

/// Kafka writes -1 for an id, epoch or offset that is absent.
pub(crate) fn present<T: Default + PartialOrd>(number: T) -> Option<T> {
    (number >= T::default()).then_some(number)
}
