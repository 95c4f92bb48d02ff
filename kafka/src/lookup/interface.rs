//! What both kinds of look-up offer, and what they share.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tranche_common::{Offset, Result, Timestamp};

use crate::metadata::Config;
use crate::{FoundOffset, GroupOffset, Metadata, NewTopic, OffsetQuery, OpenTransaction, TopicPartition};

/// How long a broker may take over creating or deleting something.
pub(super) const ADMIN_WAIT: Duration = Duration::from_secs(30);

pub(crate) type Ends = Vec<(TopicPartition, Offset)>;

/// [`crate::Cluster`] documents each call.
#[async_trait]
pub(crate) trait Lookup: Send + Sync {
    async fn metadata(&self, topics: Option<&[Arc<str>]>) -> Result<Metadata>;

    /// `None` where no record is as late as the time that was asked for.
    async fn offsets(&self, partitions: &[TopicPartition], query: OffsetQuery) -> Vec<Result<Option<FoundOffset>>>;

    async fn end_of_epoch(&self, epochs: &[(TopicPartition, i32)]) -> Vec<Result<Option<Offset>>>;

    /// Returns only when there is data, or a partition has failed. The caller cancels it after `max_wait`.
    async fn wait_for_data(&self, positions: &[(TopicPartition, Offset)], max_wait: Duration) -> Ends;

    async fn open_transactions(&self, partitions: &[TopicPartition]) -> Vec<Result<Option<OpenTransaction>>>;

    async fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<Option<GroupOffset>>>;

    async fn commit(&self, group: &str, offsets: &[(TopicPartition, Offset)], metadata: &str) -> Result<()>;

    async fn topic_config(&self, topic: &str) -> Result<Config>;

    async fn create_topic(&self, topic: &NewTopic) -> Result<bool>;

    async fn add_partitions(&self, topic: &str, total: i32) -> Result<()>;

    async fn delete_topics(&self, topics: &[&str]) -> Result<()>;
}

pub(super) fn partitions_of<T>(pairs: &[(TopicPartition, T)]) -> Vec<TopicPartition> {
    pairs.iter().map(|(partition, _)| partition.clone()).collect()
}

/// The first of Kafka's timestamps that is not before `time`. Negative ones would mean other queries.
pub(super) fn search_millis(time: Timestamp) -> i64 {
    time.plus(Duration::from_micros(999)).millis().max(0)
}
