//! `[source.NAME]`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;

use super::secret::KafkaSettings;
use crate::Timestamp;

/// By topic, then by partition.
pub type PerPartition<T> = BTreeMap<String, BTreeMap<i32, T>>;

#[derive(Clone, Debug)]
pub struct Source {
    /// The table's name in SQL.
    pub name: String,
    pub subscription: Subscription,
    pub start: Position,
    /// Exclusive.
    pub end: Option<Position>,
    pub value: Encoding,
    /// How to decode `_key`. Without it, `_key` is bytes.
    pub key: Option<Encoding>,
    /// Absent if each record is a new row.
    pub changes: Option<Changes>,
    /// Without repeats, in the order of [`Metadata`].
    pub metadata: Vec<Metadata>,
    /// The unit of each column that `column_units` does not name.
    pub epoch_unit: EpochUnit,
    /// By a column's path, such as `order.placed` or `_key.day`.
    pub column_units: BTreeMap<String, EpochUnit>,
    /// The scales of the decimals that Kafka Connect wrote as base64, by the same paths.
    pub base64_scales: BTreeMap<String, i32>,
    pub event_time: Option<EventTime>,
    pub on_bad_record: OnBadRecord,
    pub on_late: OnLate,
    pub on_data_loss: OnDataLoss,
    pub tombstones: Tombstones,
    pub max_rates: PerPartition<u64>,
    pub hosts: PerPartition<String>,
    /// `[kafka]` with this source's overrides. `isolation.level` is always set.
    pub kafka: KafkaSettings,
}

#[derive(Clone, Debug)]
pub enum Subscription {
    Topics(Vec<String>),
    /// Anchored at both ends.
    Pattern(Regex),
    Assign(BTreeMap<String, Vec<i32>>),
}

impl Subscription {
    pub fn includes_topic(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.iter().any(|listed| listed == topic),
            Self::Pattern(pattern) => pattern.is_match(topic),
            Self::Assign(topics) => topics.contains_key(topic),
        }
    }

    pub fn includes(&self, topic: &str, partition: i32) -> bool {
        match self {
            Self::Assign(topics) => topics.get(topic).is_some_and(|partitions| partitions.contains(&partition)),
            _ => partition >= 0 && self.includes_topic(topic),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    Earliest,
    Latest,
    Group,
    Time(Timestamp),
    Table(PerPartition<PartitionPosition>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionPosition {
    Earliest,
    Latest,
    Offset(crate::Offset),
}

/// How the bytes of a value or a key become columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    /// As the job file names it.
    pub format: &'static str,
    /// SQL columns.
    pub schema: Option<String>,
    /// An `.avsc` or `.proto`, absolute.
    pub schema_file: Option<PathBuf>,
    /// The keys that only this format takes, such as CSV's `delimiter`.
    pub options: BTreeMap<&'static str, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metadata {
    Topic,
    Partition,
    Offset,
    Timestamp,
    TimestampType,
    Key,
    Headers,
    /// When the database made a change that Debezium reports.
    ChangeTime,
}

/// How the records of a change source change the rows of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    pub envelope: Envelope,
    /// The columns that identify a row, if they are known.
    pub primary_key: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope {
    Debezium,
    /// A value replaces the row of its Kafka key, and a tombstone deletes it.
    Upsert,
    /// Another job's changelog.
    Diff,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EpochUnit {
    #[default]
    Millis,
    Seconds,
    Micros,
    Nanos,
}

impl EpochUnit {
    /// As the job file spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Millis => "ms",
            Self::Seconds => "s",
            Self::Micros => "us",
            Self::Nanos => "ns",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventTime {
    /// A column's name, or the path of a member of a STRUCT.
    pub column: String,
    pub lateness: Duration,
    pub idle_after: Duration,
    pub max_future: Duration,
    pub follow_clock: Option<Duration>,
    pub max_drift: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnBadRecord {
    #[default]
    Fail,
    Skip,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLate {
    #[default]
    Drop,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDataLoss {
    #[default]
    Fail,
    Skip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tombstones {
    #[default]
    Skip,
    Keep,
}
