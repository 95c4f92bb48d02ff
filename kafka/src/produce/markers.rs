//! The compacted topic that holds a sink's markers: a partition for each writer, keyed by its transactional id.

use std::sync::Arc;
use std::time::Duration;

use tranche_common::{Error, ErrorKind, Offset, Partition, Result, Task};

use super::retry::Retries;
use crate::{Chunk, Cluster, NewTopic, OffsetQuery, TopicPartition};

const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// A marker is usually the last record but one, before its commit. Each further read goes back this many times as far.
const FIRST_WINDOW: i64 = 8;
/// Only full segments are compacted, and the default one is 1 GiB.
const SEGMENT_BYTES: usize = 64 << 20;

pub struct MarkerTopic {
    /// Reads only what is committed.
    cluster: Cluster,
    name: Arc<str>,
}

impl MarkerTopic {
    pub fn new(cluster: Cluster, name: &str) -> Self {
        Self { cluster, name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Zero if the topic does not exist.
    pub async fn partitions(&self) -> Result<i32> {
        let metadata = self.cluster.metadata(Some(std::slice::from_ref(&self.name))).await?;
        Ok(metadata.topics.get(&self.name).map_or(0, |topic| topic.partitions.len() as i32))
    }

    /// Creates or grows the topic, and returns once `partitions` of it have leaders that answer.
    pub async fn prepare(&self, partitions: i32) -> Result<()> {
        let partitions = partitions.max(1);
        let found = self.partitions().await?;
        let config = [("cleanup.policy", "compact".to_owned()), ("segment.bytes", SEGMENT_BYTES.to_string())];
        let config = config.map(|(key, value)| (key.to_owned(), value)).into();
        let topic = NewTopic { name: self.name.to_string(), partitions, replication: None, config };
        let is_created = found == 0 && self.cluster.create_topic(&topic).await?;
        if !is_created && found < partitions {
            self.cluster.add_partitions(&self.name, partitions).await?;
        }
        let new: Vec<_> = (found..partitions).map(|index| TopicPartition::new(self.name.clone(), index)).collect();
        let ask = || async {
            self.cluster.offsets(&new, OffsetQuery::HighWatermark).await.into_iter().try_for_each(|end| end.map(drop))
        };
        Retries::new(RETRY_TIMEOUT).run(ask).await
    }

    /// The last committed value of `key`. The value is final only if that transactional id was just taken over: all
    /// that the id ever committed then lies below the high watermark.
    pub async fn read(&self, partition: i32, key: &str) -> Result<Option<Vec<u8>>> {
        Retries::new(RETRY_TIMEOUT).run(|| self.search(partition, key, OffsetQuery::HighWatermark)).await
    }

    /// Like [`Self::read`], but does not wait for an open transaction, and so needs no take-over.
    pub async fn peek(&self, partition: i32, key: &str) -> Result<Option<Vec<u8>>> {
        Retries::new(RETRY_TIMEOUT).run(|| self.search(partition, key, OffsetQuery::End)).await
    }

    async fn search(&self, index: i32, key: &str, end: OffsetQuery) -> Result<Option<Vec<u8>>> {
        let (start, mut until) =
            futures::try_join!(self.offset(index, OffsetQuery::Earliest), self.offset(index, end))?;
        let partition = Partition { source: "markers".into(), topic: self.name.clone(), index };
        let (mut reader, mut chunk) = (self.cluster.reader(), Chunk::default());
        let (mut window, mut found) = (FIRST_WINDOW, None);
        while found.is_none() && until > start {
            let from = start.max(Offset(until.0.saturating_sub(window)));
            let partition = partition.clone();
            reader.start(&[Task { partition, topic_id: None, from, until, leader_epoch: None, sequence: 0 }]);
            while reader.next(&mut chunk).await.map_err(start_has_moved)? {
                if let Some(record) =
                    chunk.records.iter().rfind(|record| chunk.bytes(record.key) == Some(key.as_bytes()))
                {
                    found = Some(chunk.bytes(record.value).map(<[u8]>::to_vec));
                }
            }
            (until, window) = (from, window.saturating_mul(FIRST_WINDOW));
        }
        Ok(found.flatten())
    }

    async fn offset(&self, index: i32, query: OffsetQuery) -> Result<Offset> {
        let mut found = self.cluster.offsets(&[TopicPartition::new(self.name.clone(), index)], query).await;
        Ok(found.pop().ok_or_else(|| Error::bug("a look-up gave no answer"))??.offset)
    }
}

/// Markers are not the job's input: the search just starts again.
fn start_has_moved(error: Error) -> Error {
    if error.kind == ErrorKind::LostInput { Error::outage(error.message) } else { error }
}
