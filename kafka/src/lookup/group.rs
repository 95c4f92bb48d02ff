//! A consumer group's offsets, read and written from outside the group.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};
use parking_lot::Mutex;
use tranche_common::{Backoff, ErrorKind, Offset, Result};

use crate::metadata::present;
use crate::wire::{Address, Client, CoordinatorKind, Request, check, text, topic_name};
use crate::{GroupOffset, TopicPartition};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(100));

pub(super) struct GroupOffsets {
    client: Client,
    coordinators: Mutex<HashMap<String, Address>>,
}

impl GroupOffsets {
    pub fn new(client: Client) -> Self {
        Self { client, coordinators: Mutex::default() }
    }

    pub async fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<Option<GroupOffset>>> {
        let mut topics = BTreeMap::<&str, Vec<i32>>::new();
        for partition in partitions {
            topics.entry(&partition.topic).or_default().push(partition.index);
        }
        let topics = topics.into_iter().map(|(name, indexes)| {
            OffsetFetchRequestTopic::default().with_name(topic_name(name)).with_partition_indexes(indexes)
        });
        let request =
            OffsetFetchRequest::default().with_group_id(GroupId(text(group))).with_topics(Some(topics.collect()));
        self.call(group, 7, request, |response| {
            check(response.error_code, format_args!("group {group}"))?;
            let mut offsets = HashMap::new();
            for topic in &response.topics {
                for found in &topic.partitions {
                    check(found.error_code, format_args!("group {group}, topic {}", topic.name.as_str()))?;
                    let metadata = found.metadata.as_deref().unwrap_or_default().to_owned();
                    let offset =
                        present(found.committed_offset).map(|offset| GroupOffset { offset: Offset(offset), metadata });
                    offsets.insert((topic.name.as_str(), found.partition_index), offset);
                }
            }
            Ok(partitions.iter().map(|partition| offsets.get(&(&*partition.topic, partition.index))?.clone()).collect())
        })
        .await
    }

    pub async fn commit(&self, group: &str, offsets: &[(TopicPartition, Offset)], metadata: &str) -> Result<()> {
        let metadata = text(metadata);
        let mut topics = BTreeMap::<&str, Vec<_>>::new();
        for (partition, offset) in offsets {
            let entry = OffsetCommitRequestPartition::default()
                .with_partition_index(partition.index)
                .with_committed_offset(offset.0)
                .with_committed_metadata(Some(metadata.clone()));
            topics.entry(&partition.topic).or_default().push(entry);
        }
        let topics = topics.into_iter().map(|(name, partitions)| {
            OffsetCommitRequestTopic::default().with_name(topic_name(name)).with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default().with_group_id(GroupId(text(group))).with_topics(topics.collect());
        self.call(group, 8, request, |response| {
            response.topics.iter().try_for_each(|topic| {
                let mut codes = topic.partitions.iter().map(|partition| partition.error_code);
                codes.try_for_each(|code| check(code, format_args!("group {group}, topic {}", topic.name.as_str())))
            })
        })
        .await
    }

    /// Coordinators move and load their state, and a cluster has none until first asked, so outages are retried.
    async fn call<R: Request + Clone, T>(
        &self,
        group: &str,
        newest: i16,
        request: R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        let give_up = Instant::now() + self.client.config().timeout;
        let mut failures = 0;
        loop {
            let attempt = async {
                let cached = self.coordinators.lock().remove(group);
                let coordinator = match cached {
                    Some(coordinator) => coordinator,
                    None => self.client.coordinator(CoordinatorKind::Group, group).await?,
                };
                let found = read(self.client.call(&coordinator, newest, |_| request.clone()).await?)?;
                self.coordinators.lock().insert(group.to_owned(), coordinator);
                Result::<T>::Ok(found)
            };
            match attempt.await {
                Err(error) if error.kind == ErrorKind::Outage && Instant::now() < give_up => {}
                outcome => return outcome,
            }
            failures += 1;
            tokio::time::sleep(BACKOFF.wait(failures)).await;
        }
    }
}
