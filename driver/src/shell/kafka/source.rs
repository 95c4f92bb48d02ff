//! A source of the job, and the partitions that it subscribes to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tranche_common::job::{Job, Position, Source, Subscription};
use tranche_common::{Error, Offset, Partition, Result, TopicId, warn_once};
use tranche_kafka::{Broker, Cluster, Metadata, TopicPartition};

use crate::core::{PartitionView, Site};
use crate::shell::outages::Outages;

/// Brokers learn of a new topic one by one, so its absence is believed only after this many answers.
const ANSWERS_TO_CONFIRM_ABSENCE: u32 = 4;
const ABSENCE_PAUSE: Duration = Duration::from_millis(300);
const FETCH_WAIT: Duration = Duration::from_secs(2);

/// One source and its cluster.
#[derive(Clone)]
pub(crate) struct KafkaSource {
    pub name: Arc<str>,
    pub config: Arc<Source>,
    pub cluster: Cluster,
}

/// A partition that exists and that a source reads.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SubscribedPartition {
    pub partition: Partition,
    pub topic_id: Option<TopicId>,
    pub leader: Option<Broker>,
}

impl KafkaSource {
    /// In order of name. Sources with the same settings share connections.
    pub fn all_of(job: &Job) -> Result<Vec<Self>> {
        let mut sources: Vec<Self> = Vec::new();
        for (name, config) in &job.sources {
            let cluster = match sources.iter().find(|other| other.config.kafka == config.kafka) {
                Some(other) => other.cluster.clone(),
                None => Cluster::new(&config.kafka, job.schedule.reader)?,
            };
            sources.push(Self { name: name.as_str().into(), config: Arc::new(config.clone()), cluster });
        }
        Ok(sources)
    }

    pub fn reads(&self, partition: &Partition) -> bool {
        partition.source == self.name && self.config.subscription.includes(&partition.topic, partition.index)
    }

    /// What the source reads now. A listed topic or partition that does not exist is an error.
    pub async fn partitions(&self, outages: &Outages) -> Result<Vec<SubscribedPartition>> {
        let mut answers = 0;
        loop {
            let metadata = outages.retry(&self.cluster_name(), || self.metadata()).await?;
            let Some(missing) = self.first_missing(&metadata) else {
                let partitions = self.subscribed(&metadata);
                self.warn_of_missing_ids(&partitions);
                return Ok(partitions);
            };
            answers += 1;
            if answers == ANSWERS_TO_CONFIRM_ABSENCE {
                return Err(Error::bad_job(format!("{missing} does not exist in {}", self.cluster_name()))
                    .remedy(format!("create it, or correct [source.{}]", self.name)));
            }
            tokio::time::sleep(ABSENCE_PAUSE).await;
        }
    }

    /// Where librdkafka reads, the log has said so already.
    pub(super) fn warn_of_missing_ids(&self, partitions: &[SubscribedPartition]) {
        if self.cluster.is_direct() && partitions.iter().any(|subscribed| subscribed.topic_id.is_none()) {
            warn_once(format!(
                "{} gives no topic ids, as before Kafka 2.8, so the first records of a recreated topic may be skipped \
                 unnoticed; run `tranche seek` after recreating one",
                self.cluster_name()
            ));
        }
    }

    pub(super) fn cluster_name(&self) -> String {
        format!("Kafka at {}", self.config.kafka.bootstrap())
    }

    pub(super) async fn metadata(&self) -> Result<Metadata> {
        let named: Option<Vec<Arc<str>>> = match &self.config.subscription {
            Subscription::Topics(topics) => Some(topics.iter().map(|topic| topic.as_str().into()).collect()),
            Subscription::Assign(topics) => Some(topics.keys().map(|topic| topic.as_str().into()).collect()),
            Subscription::Pattern(_) => None,
        };
        self.cluster.metadata(named.as_deref()).await
    }

    /// In order of partition.
    pub(super) fn subscribed(&self, metadata: &Metadata) -> Vec<SubscribedPartition> {
        let subscription = &self.config.subscription;
        let mut subscribed = Vec::new();
        for (name, topic) in &metadata.topics {
            let is_bookkeeping = topic.is_internal || name.starts_with("_tranche-");
            if is_bookkeeping && matches!(subscription, Subscription::Pattern(_)) || !subscription.includes_topic(name)
            {
                continue;
            }
            let partitions = (0..).zip(&topic.partitions).filter(|(index, _)| subscription.includes(name, *index));
            subscribed.extend(partitions.map(|(index, leadership)| SubscribedPartition {
                partition: Partition { source: self.name.clone(), topic: name.clone(), index },
                topic_id: topic.id,
                leader: leadership.leader.and_then(|id| metadata.brokers.get(&id)).cloned(),
            }));
        }
        subscribed
    }

    pub(super) fn first_missing(&self, metadata: &Metadata) -> Option<String> {
        let missing = |name: &String, indices: &[i32]| match metadata.topics.get(name.as_str()) {
            None => Some(format!("topic {name}")),
            Some(topic) => {
                let index = indices.iter().find(|&&index| topic.partition(index).is_none())?;
                Some(format!("topic {name} partition {index}"))
            }
        };
        match &self.config.subscription {
            Subscription::Topics(topics) => topics.iter().find_map(|name| missing(name, &[])),
            Subscription::Assign(topics) => topics.iter().find_map(|(name, indices)| missing(name, indices)),
            Subscription::Pattern(_) => None,
        }
    }
}

impl SubscribedPartition {
    /// The partition with no offsets, for the reason `cause`.
    pub(super) fn view(&self, leader: Option<Arc<Site>>, stop_at: Option<Offset>, cause: Error) -> PartitionView {
        let Self { partition, topic_id, .. } = self;
        PartitionView {
            partition: partition.clone(),
            topic_id: *topic_id,
            leader,
            offsets: Err(cause),
            epoch_end: None,
            stop_at,
            open_transaction: None,
        }
    }
}

/// Returns once there is a record to read at one of `positions`, with the ends that the wait has shown.
pub(crate) async fn wait_for_data(
    sources: &[KafkaSource],
    positions: Vec<(Partition, Offset)>,
) -> Vec<(Partition, Offset)> {
    let mut clusters: Vec<(&Cluster, Vec<(TopicPartition, Offset)>)> = Vec::new();
    for source in sources {
        let own = positions.iter().filter(|(partition, _)| partition.source == source.name);
        let own = own.map(|(partition, offset)| (partition.into(), *offset));
        match clusters.iter_mut().find(|(cluster, _)| cluster.settings() == source.cluster.settings()) {
            Some((_, shared)) => shared.extend(own),
            None => clusters.push((&source.cluster, own.collect())),
        }
    }
    let mut waiting = FuturesUnordered::new();
    for (cluster, mut positions) in clusters {
        positions.sort_unstable();
        positions.dedup_by(|later, earlier| later.0 == earlier.0);
        if !positions.is_empty() {
            waiting.push(async move {
                loop {
                    if let Some(ends) = cluster.wait_for_data(&positions, FETCH_WAIT).await {
                        return (cluster, BTreeMap::from_iter(ends));
                    }
                }
            });
        }
    }
    let Some((cluster, ends)) = waiting.next().await else { return std::future::pending().await };
    // Only a poll finds where a time given as `end` falls.
    if sources.iter().any(|source| matches!(source.config.end, Some(Position::Time(_)))) {
        return Vec::new();
    }
    let is_there = |partition: &Partition| {
        sources.iter().any(|source| source.name == partition.source && source.cluster.settings() == cluster.settings())
    };
    let awaited = positions.into_iter().map(|(partition, _)| partition).filter(is_there);
    awaited.filter_map(|partition| ends.get(&(&partition).into()).map(|&end| (partition, end))).collect()
}

pub(super) fn topic_partitions(partitions: &[SubscribedPartition]) -> Vec<TopicPartition> {
    partitions.iter().map(|subscribed| (&subscribed.partition).into()).collect()
}
