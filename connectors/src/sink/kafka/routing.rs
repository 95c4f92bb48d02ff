//! Rows to records: each gets its topic and partition, or the reason why Kafka would refuse it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, Int64Array};
use tranche_common::{Error, Result, Timestamp};
use tranche_kafka::produce::{OutputTopic, OutputTopics, Partitioner, Record, Records};
use xxhash_rust::xxh3::xxh3_64;

use super::layout::RecordParts;
use crate::encode::EncodedRows;
use crate::registry::FRAME_BYTES;
use crate::sink::contract::{Origin, RejectedRow};

/// How soon new partitions and changed limits are noticed.
pub(super) const TOPIC_MAX_AGE: Duration = Duration::from_secs(60);
/// A row is rejected only once the topic's metadata is newer than this.
pub(super) const REJECTION_MAX_AGE: Duration = Duration::from_millis(200);
const MAX_TOPIC_NAME_BYTES: usize = 249;

pub(super) struct Router {
    pub topics: OutputTopics,
    pub default_topic: Option<String>,
    pub partitioner: Partitioner,
    pub shards: u32,
    /// Values end in `_diff`, and a row must be taken back in the partition that it was written to.
    pub has_diffs: bool,
}

/// Where rows with no key go. Each choice holds still for a whole write, which keeps record batches large.
#[derive(Clone, Copy)]
pub(super) enum Keyless<'a> {
    ByOrigin(Origin<'a>, u32),
    /// Order does not matter, so writes take turns.
    Turn(u32),
}

/// A place in [`Records::topics`], or why there is none.
type TopicChoice = Result<usize, String>;

impl Router {
    /// Fills `records`, unless it returns rejected rows.
    pub async fn route(
        &self,
        parts: &RecordParts,
        rows: usize,
        keyless: Keyless<'_>,
        max_age: Duration,
        records: &mut Records,
    ) -> Result<Vec<RejectedRow>> {
        records.clear();
        let default_topic = match &self.default_topic {
            Some(name) => {
                records.topics.push(self.topics.get(name, max_age).await?.ok_or_else(|| gone(name))?);
                Ok(0)
            }
            None => Err("column `_to_topic` is null, and the sink has no `topic`".to_owned()),
        };
        let mut named: HashMap<&str, TopicChoice> = HashMap::new();
        for name in parts.topics.iter().flatten().flatten() {
            if !named.contains_key(name) {
                let found = self.find(name, max_age).await?;
                named.insert(name, found.map(|topic| push(&mut records.topics, topic)));
            }
        }

        let keyless: Vec<i32> = records.topics.iter().map(|topic| self.place(keyless, topic.partitions)).collect();
        let now_ms = Timestamp::now().millis();
        let mut rejected = Vec::new();
        for row in 0..rows {
            let topic = match parts.topics.as_ref().filter(|names| names.is_valid(row)) {
                Some(names) => &named[names.value(row)],
                None => &default_topic,
            };
            let start = records.data.len();
            match topic.clone().and_then(|topic| self.record(parts, row, (topic, keyless[topic]), now_ms, records)) {
                Ok(record) => records.records.push(record),
                Err(reason) => {
                    records.data.truncate(start);
                    rejected.push(RejectedRow { row, reason });
                }
            }
        }
        Ok(rejected)
    }

    async fn find(&self, name: &str, max_age: Duration) -> Result<Result<Arc<OutputTopic>, String>> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if matches!(name, "" | "." | "..") || name.len() > MAX_TOPIC_NAME_BYTES || !name.bytes().all(is_allowed) {
            return Ok(Err("column `_to_topic` is not a valid topic name".to_owned()));
        }
        let found = self.topics.get(name, max_age).await?;
        Ok(found.ok_or_else(|| format!("column `_to_topic` names the topic {name}, which does not exist")))
    }

    /// A source partition keeps to one partition whichever lane reads it, so its rows stay in order.
    fn place(&self, keyless: Keyless<'_>, partitions: i32) -> i32 {
        let partitions = u64::from(partitions.cast_unsigned());
        let number = match keyless {
            Keyless::ByOrigin(Origin::Partition(partition), _) => partition.index.cast_unsigned().into(),
            Keyless::ByOrigin(Origin::Shard(shard), _) => u64::from(shard.0) * partitions / u64::from(self.shards),
            Keyless::ByOrigin(Origin::Mixed, number) | Keyless::Turn(number) => number.into(),
        };
        (number % partitions) as i32
    }

    #[inline]
    fn record(
        &self,
        parts: &RecordParts,
        row: usize,
        (topic_place, keyless_partition): (usize, i32),
        now_ms: i64,
        records: &mut Records,
    ) -> Result<Record, String> {
        let key = parts.keys.iter().find_map(|key| encode(key, row, records));
        let is_delete = parts.deletes.as_ref().is_some_and(|deletes| deletes.value(row));
        let value = if is_delete { None } else { encode(&parts.values, row, records) };
        let headers = match &parts.headers {
            Some(headers) => {
                records.push_headers(headers.of(row).ok_or("column `_headers` has a header with no name")?)
            }
            None => 0..0,
        };

        let topic = &records.topics[topic_place];
        let partition = match (number(&parts.partitions, row), records.bytes(&key)) {
            (Some(wanted), _) if (0..topic.partitions.into()).contains(&wanted) => wanted as i32,
            (Some(wanted), _) => {
                let (name, count) = (&topic.name, topic.partitions);
                return Err(format!("column `_to_partition` is {wanted}, and topic {name} has {count} partitions"));
            }
            (None, Some(key)) => self.partitioner.partition(key, topic.partitions),
            (None, None) if self.has_diffs && topic.partitions > 1 => {
                let row = without_diff(records.bytes(&value).unwrap_or_default());
                (xxh3_64(row) % u64::from(topic.partitions.cast_unsigned())) as i32
            }
            (None, None) => keyless_partition,
        };
        let timestamp_ms = match number(&parts.timestamps_ms, row) {
            Some(..0) => return Err("column `_to_timestamp` is before 1970".to_owned()),
            Some(wanted) if !topic.clock_skew_ms.contains(&(wanted - now_ms)) => {
                let limit = if wanted > now_ms { "after" } else { "before" };
                return Err(format!(
                    "column `_to_timestamp` is further from now than message.timestamp.{limit}.max.ms of topic {}",
                    topic.name
                ));
            }
            wanted => wanted.unwrap_or(now_ms),
        };
        if key.is_none() && topic.needs_key() {
            return Err(format!("the key is null, and topic {} is compacted", topic.name));
        }
        let record = Record { topic: topic_place, partition, timestamp_ms, key, value, headers };
        if record.size_alone() > topic.max_batch_bytes {
            return Err(format!(
                "the record takes {} bytes, and the limit for topic {} is {} (its max.message.bytes, or the sink's \
                 message.max.bytes)",
                record.size_alone(),
                topic.name,
                topic.max_batch_bytes
            ));
        }
        Ok(record)
    }
}

/// An outage, because a broker that has just started may not know of the topic yet, and the topic can be created again.
pub(super) fn gone(topic: &str) -> Error {
    Error::outage(format!("the sink's topic {topic} does not exist")).remedy("create the topic")
}

/// What a value has in common with the one that takes it back. `_diff` ends JSON as `1}` or `-1}`, and Avro as one byte.
/// An Avro value begins with its schema's id, which is left out.
fn without_diff(value: &[u8]) -> &[u8] {
    match value.strip_suffix(b"1}") {
        Some(json) => json.strip_suffix(b"-").unwrap_or(json),
        None => value.get(FRAME_BYTES..value.len().saturating_sub(1)).unwrap_or_default(),
    }
}

fn push(topics: &mut Vec<Arc<OutputTopic>>, topic: Arc<OutputTopic>) -> usize {
    topics.push(topic);
    topics.len() - 1
}

#[inline]
fn encode(rows: &EncodedRows, row: usize, records: &mut Records) -> Option<Range<usize>> {
    let start = records.data.len();
    rows.write(row, &mut records.data).then_some(start..records.data.len())
}

#[inline]
fn number(column: &Option<Int64Array>, row: usize) -> Option<i64> {
    column.as_ref().filter(|column| column.is_valid(row)).map(|column| column.value(row))
}
