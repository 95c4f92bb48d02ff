//! The driver's dealings with the Kafka clusters that a job reads.

mod errand;
mod leader;
mod mirror;
mod positions;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tranche_common::job::{Job, Source, Subscription};
use tranche_common::{Error, Offset, Partition, Result, TopicId};
use tranche_kafka::{Broker, Cluster, Metadata, TopicPartition};

pub(crate) use self::mirror::Mirror;
pub(crate) use self::survey::Survey;
use crate::waits::Waits;

/// Brokers learn of a new topic one by one, so its absence is believed only after this many answers.
const ANSWERS_TO_CONFIRM_ABSENCE: u32 = 4;
const ABSENCE_PAUSE: Duration = Duration::from_millis(300);
const FETCH_WAIT: Duration = Duration::from_secs(2);

/// One source and its cluster.
#[derive(Clone)]
pub(crate) struct Input {
    pub name: Arc<str>,
    pub source: Arc<Source>,
    pub cluster: Cluster,
}

/// A partition that exists and that a source reads.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subscribed {
    pub partition: Partition,
    pub topic_id: Option<TopicId>,
    pub leader: Option<Broker>,
}

impl Input {
    /// In order of name. Sources with the same settings share connections.
    pub fn all_of(job: &Job) -> Result<Vec<Self>> {
        let mut inputs: Vec<Self> = Vec::new();
        for (name, source) in &job.sources {
            let cluster = match inputs.iter().find(|other| other.source.kafka == source.kafka) {
                Some(other) => other.cluster.clone(),
                None => Cluster::new(&source.kafka, job.schedule.reader)?,
            };
            inputs.push(Self { name: name.as_str().into(), source: Arc::new(source.clone()), cluster });
        }
        Ok(inputs)
    }

    pub fn reads(&self, partition: &Partition) -> bool {
        partition.source == self.name && self.source.subscription.includes(&partition.topic, partition.index)
    }

    /// What the source reads now. A listed topic or partition that does not exist is an error.
    pub async fn partitions(&self, waits: &Waits) -> Result<Vec<Subscribed>> {
        let mut answers = 0;
        loop {
            let metadata = waits.outlast(&self.kafka(), || self.metadata()).await?;
            let Some(missing) = self.first_missing(&metadata) else { return Ok(self.subscribed(&metadata)) };
            answers += 1;
            if answers == ANSWERS_TO_CONFIRM_ABSENCE {
                return Err(Error::bad_job(format!("{missing} does not exist in {}", self.kafka()))
                    .remedy(format!("create it, or correct [source.{}]", self.name)));
            }
            tokio::time::sleep(ABSENCE_PAUSE).await;
        }
    }

    fn kafka(&self) -> String {
        format!("Kafka at {}", self.source.kafka.bootstrap())
    }

    async fn metadata(&self) -> Result<Metadata> {
        let named: Option<Vec<Arc<str>>> = match &self.source.subscription {
            Subscription::Topics(topics) => Some(topics.iter().map(|topic| topic.as_str().into()).collect()),
            Subscription::Assign(topics) => Some(topics.keys().map(|topic| topic.as_str().into()).collect()),
            Subscription::Pattern(_) => None,
        };
        self.cluster.metadata(named.as_deref()).await
    }

    /// In order of partition.
    fn subscribed(&self, metadata: &Metadata) -> Vec<Subscribed> {
        let subscription = &self.source.subscription;
        let mut subscribed = Vec::new();
        for (name, topic) in &metadata.topics {
            let is_bookkeeping = topic.is_internal || name.starts_with("_tranche-");
            if is_bookkeeping && matches!(subscription, Subscription::Pattern(_)) || !subscription.includes_topic(name)
            {
                continue;
            }
            let partitions = (0..).zip(&topic.partitions).filter(|(index, _)| subscription.includes(name, *index));
            subscribed.extend(partitions.map(|(index, leadership)| Subscribed {
                partition: Partition { source: self.name.clone(), topic: name.clone(), index },
                topic_id: topic.id,
                leader: leadership.leader.and_then(|id| metadata.brokers.get(&id)).cloned(),
            }));
        }
        subscribed
    }

    fn first_missing(&self, metadata: &Metadata) -> Option<String> {
        let missing = |name: &String, indices: &[i32]| match metadata.topics.get(name.as_str()) {
            None => Some(format!("topic {name}")),
            Some(topic) => {
                let index = indices.iter().find(|&&index| topic.partition(index).is_none())?;
                Some(format!("topic {name} partition {index}"))
            }
        };
        match &self.source.subscription {
            Subscription::Topics(topics) => topics.iter().find_map(|name| missing(name, &[])),
            Subscription::Assign(topics) => topics.iter().find_map(|(name, indices)| missing(name, indices)),
            Subscription::Pattern(_) => None,
        }
    }
}

/// Returns when a look is worthwhile, because one of these positions can be read.
pub(crate) async fn wait_for_data(inputs: &[Input], positions: Vec<(Partition, Offset)>) {
    let mut clusters: Vec<(&Cluster, Vec<(TopicPartition, Offset)>)> = Vec::new();
    for input in inputs {
        let own = positions.iter().filter(|(partition, _)| partition.source == input.name);
        let own = own.map(|(partition, offset)| (partition.into(), *offset));
        match clusters.iter_mut().find(|(cluster, _)| cluster.settings() == input.cluster.settings()) {
            Some((_, shared)) => shared.extend(own),
            None => clusters.push((&input.cluster, own.collect())),
        }
    }
    let mut waiting = FuturesUnordered::new();
    for (cluster, mut positions) in clusters {
        positions.sort_unstable();
        positions.dedup_by(|later, earlier| later.0 == earlier.0);
        if !positions.is_empty() {
            waiting.push(async move { while !cluster.wait_for_data(&positions, FETCH_WAIT).await {} });
        }
    }
    if waiting.next().await.is_none() {
        std::future::pending().await
    }
}

fn addresses(partitions: &[Subscribed]) -> Vec<TopicPartition> {
    partitions.iter().map(|subscribed| (&subscribed.partition).into()).collect()
}
