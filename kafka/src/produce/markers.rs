//! The compacted topic that holds a sink's markers: a partition for each writer, keyed by its transactional id.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tranche_common::{Error, ErrorKind, Offset, Partition, Result, Task};

use super::retry::Retries;
use super::topics::OutputTopic;
use crate::{Chunk, Cluster, NewTopic, OffsetQuery, TopicPartition};

const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// Brokers learn of new partitions one by one.
const GROWTH_TIMEOUT: Duration = Duration::from_secs(10);
/// For a sink whose rows name their topics.
const USUAL_REPLICAS: usize = 3;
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

    /// Creates or grows the topic, and returns once its new partitions have leaders that answer. It is made as durable as
    /// `sink`, since a marker that is lost while its records are not lets them be written again.
    ///
    /// `partitions` includes spare ones, so a topic that may not be grown is left for a writer to find too small.
    pub async fn prepare(&self, partitions: i32, sink: Option<&OutputTopic>) -> Result<()> {
        let partitions = partitions.max(1);
        let found = self.partitions().await?;
        let is_created = found == 0 && self.create(partitions, sink).await?;
        if !is_created && found < partitions {
            match self.cluster.add_partitions(&self.name, partitions).await {
                Err(error) if error.kind == ErrorKind::Fatal => {
                    tracing::info!(cause = error.message, "the marker topic keeps its {found} partitions");
                    return Ok(());
                }
                grown => grown?,
            }
        }
        let new: Vec<_> = (found..partitions).map(|index| TopicPartition::new(self.name.clone(), index)).collect();
        let ask = || async {
            self.cluster.offsets(&new, OffsetQuery::HighWatermark).await.into_iter().try_for_each(|end| end.map(drop))
        };
        Retries::new(RETRY_TIMEOUT).run(ask).await
    }

    /// Services forbid some settings, so each refusal is followed by a plainer request.
    async fn create(&self, partitions: i32, sink: Option<&OutputTopic>) -> Result<bool> {
        let replicas = match sink {
            Some(sink) => sink.replicas,
            None => self.cluster.metadata(Some(&[])).await?.brokers.len().min(USUAL_REPLICAS),
        };
        let setting = |name: &str, value: &dyn ToString| (name.to_owned(), value.to_string());
        let mut config = vec![setting("cleanup.policy", &"compact")];
        config.extend(sink.and_then(|sink| sink.min_in_sync).map(|count| setting("min.insync.replicas", &count)));
        config.push(setting("segment.bytes", &SEGMENT_BYTES));
        let mut refusal = None;
        for replication in [Some(replicas as i16).filter(|&count| sink.is_some() || count > 1), None] {
            for kept in (1..=config.len()).rev() {
                let topic =
                    NewTopic { name: self.name.to_string(), partitions, replication, config: config[..kept].to_vec() };
                match (self.cluster.create_topic(&topic).await, &refusal) {
                    (Err(error), _) if matches!(error.kind, ErrorKind::Fatal | ErrorKind::Retry) => {
                        refusal = Some(error)
                    }
                    (Ok(true), Some(Error { message, .. })) => {
                        tracing::info!(refused = message, ?replication, config = ?topic.config, "made a plainer marker topic");
                        return Ok(true);
                    }
                    (created, _) => return created,
                }
            }
        }
        Err(refusal.expect("each request was refused"))
    }

    /// Fails if the topic is there and stays too small for this writer.
    async fn require(&self, partition: i32) -> Result<()> {
        let give_up = Instant::now() + GROWTH_TIMEOUT;
        loop {
            let found = self.partitions().await?;
            if found == 0 || found > partition {
                return Ok(());
            }
            if Instant::now() > give_up {
                let (name, needed) = (&self.name, partition + 1);
                return Err(Error::fatal(format!(
                    "the marker topic {name} has {found} partitions, and the job needs {needed}"
                ))
                .remedy("add partitions to it, or grant this Kafka user Alter on it"));
            }
            tokio::time::sleep(GROWTH_TIMEOUT / 20).await;
        }
    }

    /// The last committed value of `key`. The value is final only if that transactional id was just taken over: all
    /// that the id ever committed then lies below the high watermark.
    pub async fn read(&self, partition: i32, key: &str) -> Result<Option<Vec<u8>>> {
        self.require(partition).await?;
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
        let mut found = self.cluster.confirmed_offsets(&[TopicPartition::new(self.name.clone(), index)], query).await;
        Ok(found.pop().ok_or_else(|| Error::bug("a look-up gave no answer"))??.offset)
    }
}

/// Markers are not the job's input: the search just starts again.
fn start_has_moved(error: Error) -> Error {
    if error.kind == ErrorKind::LostInput { Error::outage(error.message) } else { error }
}
