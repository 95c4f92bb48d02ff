//! The newest records of a source, for the commands that look at a sample.

use std::sync::Arc;

use tranche_common::job::Subscription;
use tranche_common::{Error, ErrorKind, Offset, Partition, Result, Task};
use tranche_kafka::{Cluster, OffsetQuery, TopicPartition};

/// A transaction's marker takes an offset and is no record, so a short range can be empty.
const MIN_OFFSETS: u64 = 20;

/// Ranges that cover about the last `offsets` offsets, shared among the partitions that have any.
pub async fn ranges(cluster: &Cluster, source: &str, subscription: &Subscription, offsets: u64) -> Result<Vec<Task>> {
    let partitions = partitions(cluster, subscription).await?;
    let firsts = cluster.offsets(&partitions, OffsetQuery::Earliest).await;
    let ends = cluster.offsets(&partitions, OffsetQuery::End).await;
    let mut tasks = Vec::new();
    for ((partition, first), end) in partitions.into_iter().zip(firsts).zip(ends) {
        let (from, until) = (first?.offset, end?.offset);
        if from < until {
            let partition = Partition { source: source.into(), topic: partition.topic, index: partition.index };
            tasks.push(Task {
                partition,
                topic_id: None,
                from,
                until,
                leader_epoch: None,
                sequence: tasks.len() as u32,
            });
        }
    }
    let share = offsets.div_ceil(tasks.len().max(1) as u64).max(MIN_OFFSETS);
    for task in &mut tasks {
        task.from = task.from.max(Offset(task.until.0.saturating_sub_unsigned(share)));
    }
    Ok(tasks)
}

async fn partitions(cluster: &Cluster, subscription: &Subscription) -> Result<Vec<TopicPartition>> {
    let listed: Option<Vec<Arc<str>>> = match subscription {
        Subscription::Topics(topics) => Some(topics.iter().map(|topic| topic.as_str().into()).collect()),
        Subscription::Assign(topics) => Some(topics.keys().map(|topic| topic.as_str().into()).collect()),
        Subscription::Pattern(_) => None,
    };
    let metadata = cluster.metadata(listed.as_deref()).await.map_err(|error| match error {
        Error { kind: ErrorKind::Outage, remedy: None, .. } => {
            error.remedy("check the brokers' address, and that they run")
        }
        error => error,
    })?;
    if let Some(missing) = listed.iter().flatten().find(|&topic| !metadata.topics.contains_key(topic)) {
        return Err(Error::fatal(format!("the topic {missing} does not exist")).remedy("check its name, or create it"));
    }
    let topics = metadata.topics.iter().filter(|(_, topic)| listed.is_some() || !topic.is_internal);
    let all = topics.flat_map(|(name, topic)| {
        (0..topic.partitions.len() as i32).map(|index| TopicPartition::new(name.clone(), index))
    });
    Ok(all.filter(|partition| subscription.includes(&partition.topic, partition.index)).collect())
}
