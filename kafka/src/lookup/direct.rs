//! Look-ups through our own client, which sees topic ids and leader epochs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{
    BrokerId, DescribeProducersRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest, TopicName,
};
use tranche_common::{Error, Offset, Result, Timestamp};

use super::admin;
use super::group::GroupOffsets;
use super::interface::{Ends, Lookup, partitions_of, search_millis};
use super::waiting::DataWatcher;
use crate::metadata::{Config, present};
use crate::wire::{Address, Client, Request, RequestError, topic_name};
use crate::{FoundOffset, GroupOffset, Metadata, NewTopic, OffsetQuery, OpenTransaction, TopicPartition};

const CONSUMER: BrokerId = BrokerId(-1);

pub(crate) struct DirectLookup {
    client: Client,
    groups: GroupOffsets,
    watcher: DataWatcher,
}

/// One partition in a request to its leader.
struct RequestedPartition {
    /// The partition's place in the caller's list.
    place: usize,
    index: i32,
    leader_epoch: i32,
}

type ByTopic<'a> = BTreeMap<&'a str, Vec<RequestedPartition>>;

/// Topic, partition, error code and what was found.
type PartitionResponse<T> = (TopicName, i32, i16, T);

impl DirectLookup {
    pub fn new(client: Client) -> Self {
        Self { groups: GroupOffsets::new(client.clone()), watcher: DataWatcher::new(client.clone()), client }
    }

    /// Sends all leaders a request at once, and puts their answers in the order of `partitions`.
    async fn ask_leaders<R: Request, T>(
        &self,
        partitions: &[TopicPartition],
        newest: i16,
        build: impl Fn(&ByTopic, i16) -> R,
        read: impl Fn(R::Response) -> Vec<PartitionResponse<T>>,
    ) -> Vec<Result<T, RequestError>> {
        let mut results: Vec<Option<Result<T, RequestError>>> = partitions.iter().map(|_| None).collect();
        // Brokers refuse a partition that is named twice, as when two sources read it, so a repeat goes separately.
        let mut repeats = HashMap::<&TopicPartition, usize>::new();
        let mut requests = HashMap::<(Address, usize), ByTopic>::new();
        for (place, (partition, route)) in partitions.iter().zip(self.client.routes(partitions).await).enumerate() {
            match route {
                Ok(route) => {
                    let repeat = *repeats.entry(partition).and_modify(|count| *count += 1).or_default();
                    let asked = RequestedPartition {
                        place,
                        index: partition.index,
                        leader_epoch: route.leader_epoch.unwrap_or(-1),
                    };
                    requests
                        .entry((route.leader, repeat))
                        .or_default()
                        .entry(&partition.topic)
                        .or_default()
                        .push(asked);
                }
                Err(error) => results[place] = Some(Err(error.into())),
            }
        }
        let mut calls = Vec::new();
        for ((leader, _), topics) in &requests {
            calls.push(self.client.try_call(leader, newest, Duration::ZERO, |version| build(topics, version)));
        }
        for (topics, response) in requests.values().zip(join_all(calls).await) {
            let keyed = |(topic, index, code, found): PartitionResponse<T>| ((topic, index), (code, found));
            let mut answers = response.map(|response| read(response).into_iter().map(keyed).collect::<HashMap<_, _>>());
            for (topic, asked) in topics {
                let name = topic_name(topic);
                for &RequestedPartition { place, index, .. } in asked {
                    let partition = &partitions[place];
                    let result = match answers.as_mut().map(|answers| answers.remove(&(name.clone(), index))) {
                        Ok(Some((0, found))) => Ok(found),
                        Ok(Some((code, _))) => Err(RequestError::from_code(code, partition)),
                        Ok(None) => {
                            Err(Error::outage(format!("the leader of {partition} left it out of its answer")).into())
                        }
                        Err(error) => Err(error.clone()),
                    };
                    results[place] = Some(result.inspect_err(|_| self.client.forget(topic)));
                }
            }
        }
        results.into_iter().map(|result| result.expect("a partition is either routed or not")).collect()
    }
}

#[async_trait]
impl Lookup for DirectLookup {
    async fn metadata(&self, topics: Option<&[Arc<str>]>) -> Result<Metadata> {
        self.client.metadata(topics).await
    }

    async fn offsets(&self, partitions: &[TopicPartition], query: OffsetQuery) -> Vec<Result<Option<FoundOffset>>> {
        let timestamp = match query {
            OffsetQuery::Earliest => -2,
            OffsetQuery::End | OffsetQuery::HighWatermark => -1,
            OffsetQuery::Time(time) => search_millis(time),
        };
        let read_committed = self.client.config().read_committed && query != OffsetQuery::HighWatermark;
        let partition = |asked: &RequestedPartition| {
            ListOffsetsPartition::default()
                .with_partition_index(asked.index)
                .with_current_leader_epoch(asked.leader_epoch)
                .with_timestamp(timestamp)
        };
        let build = |topics: &ByTopic, _| {
            let topics = topics.iter().map(|(name, asked)| {
                ListOffsetsTopic::default()
                    .with_name(topic_name(name))
                    .with_partitions(asked.iter().map(partition).collect())
            });
            ListOffsetsRequest::default()
                .with_replica_id(CONSUMER)
                .with_isolation_level(read_committed.into())
                .with_topics(topics.collect())
        };
        let found = self.ask_leaders(partitions, 7, build, |response| {
            let mut answers = Vec::new();
            for topic in response.topics {
                answers.extend(topic.partitions.iter().map(|found| {
                    let leader_epoch = present(found.leader_epoch);
                    let offset =
                        present(found.offset).map(|offset| FoundOffset { offset: Offset(offset), leader_epoch });
                    (topic.name.clone(), found.partition_index, found.error_code, offset)
                }));
            }
            answers
        });
        found.await.into_iter().map(|found| found.map_err(Error::from)).collect()
    }

    async fn end_of_epoch(&self, epochs: &[(TopicPartition, i32)]) -> Vec<Result<Option<Offset>>> {
        let partition = |asked: &RequestedPartition| {
            OffsetForLeaderPartition::default()
                .with_partition(asked.index)
                .with_current_leader_epoch(asked.leader_epoch)
                .with_leader_epoch(epochs[asked.place].1)
        };
        let build = |topics: &ByTopic, _| {
            let topics = topics.iter().map(|(name, asked)| {
                let partitions = asked.iter().map(partition).collect();
                OffsetForLeaderTopic::default().with_topic(topic_name(name)).with_partitions(partitions)
            });
            OffsetForLeaderEpochRequest::default().with_replica_id(CONSUMER).with_topics(topics.collect())
        };
        let partitions = partitions_of(epochs);
        let ends = self.ask_leaders(&partitions, 4, build, |response| {
            let mut answers = Vec::new();
            for topic in response.topics {
                answers.extend(topic.partitions.iter().map(|end| {
                    (topic.topic.clone(), end.partition, end.error_code, present(end.end_offset).map(Offset))
                }));
            }
            answers
        });
        ends.await.into_iter().map(none_if_unsupported).collect()
    }

    async fn wait_for_data(&self, positions: &[(TopicPartition, Offset)], max_wait: Duration) -> Ends {
        self.watcher.wait(positions, max_wait).await
    }

    async fn open_transactions(&self, partitions: &[TopicPartition]) -> Vec<Result<Option<OpenTransaction>>> {
        let build = |topics: &ByTopic, _| {
            let topics = topics.iter().map(|(name, asked)| {
                let indexes = asked.iter().map(|asked| asked.index).collect();
                TopicRequest::default().with_name(topic_name(name)).with_partition_indexes(indexes)
            });
            DescribeProducersRequest::default().with_topics(topics.collect())
        };
        let open = self.ask_leaders(partitions, 0, build, |response| {
            let mut answers = Vec::new();
            for topic in response.topics {
                answers.extend(topic.partitions.iter().map(|found| {
                    (topic.name.clone(), found.partition_index, found.error_code, oldest_open(&found.active_producers))
                }));
            }
            answers
        });
        open.await.into_iter().map(none_if_unsupported).collect()
    }

    async fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<Option<GroupOffset>>> {
        self.groups.committed(group, partitions).await
    }

    async fn commit(&self, group: &str, offsets: &[(TopicPartition, Offset)], metadata: &str) -> Result<()> {
        self.groups.commit(group, offsets, metadata).await
    }

    async fn topic_config(&self, topic: &str) -> Result<Config> {
        admin::topic_config(&self.client, topic).await
    }

    async fn create_topic(&self, topic: &NewTopic) -> Result<bool> {
        admin::create_topic(&self.client, topic).await
    }

    async fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        admin::add_partitions(&self.client, topic, total).await
    }

    async fn delete_topics(&self, topics: &[&str]) -> Result<()> {
        admin::delete_topics(&self.client, topics).await
    }
}

fn oldest_open(producers: &[ProducerState]) -> Option<OpenTransaction> {
    let open = producers.iter().filter_map(|producer| {
        Some(OpenTransaction {
            producer_id: producer.producer_id.0,
            first_offset: Offset(present(producer.current_txn_start_offset)?),
            last_write: present(producer.last_timestamp).map(Timestamp::from_millis),
        })
    });
    open.min_by_key(|transaction| transaction.first_offset)
}

fn none_if_unsupported<T>(result: Result<Option<T>, RequestError>) -> Result<Option<T>> {
    match result {
        Ok(found) => Ok(found),
        Err(RequestError::Unsupported(_)) => Ok(None),
        Err(RequestError::Failed(error)) => Err(error),
    }
}
