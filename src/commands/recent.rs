//! The newest records of a source, for the commands that look at a sample.

use std::sync::Arc;

use tranche_common::job::Subscription;
use tranche_common::{Error, ErrorKind, Offset, Partition, Result, Task};
use tranche_kafka::{Chunk, Cluster, OffsetQuery, TopicPartition};

/// A transaction's marker takes an offset and is no record, so a short range can be empty.
const MIN_OFFSETS: u64 = 20;
/// A sample is held in memory whole.
const MAX_BYTES: usize = 32 << 20;

/// Ranges that cover about the last `offsets` offsets, shared among the partitions that have any, or fewer if the
/// records are large.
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
    keep_newest(&mut tasks, offsets, MIN_OFFSETS);
    while let Some(affordable) = records_that_fit(cluster, &tasks).await? {
        let before: u64 = tasks.iter().map(|task| task.from.distance_to(task.until)).sum();
        if before <= 2 {
            break;
        }
        // One record and its marker are the least that a range is worth.
        let offsets = affordable.min(before / 2).max(2);
        tasks.truncate(offsets as usize / 2);
        keep_newest(&mut tasks, offsets, 2);
    }
    Ok(tasks)
}

fn keep_newest(tasks: &mut [Task], offsets: u64, least_each: u64) {
    let share = (offsets / tasks.len().max(1) as u64).max(least_each);
    for task in tasks {
        task.from = task.from.max(Offset(task.until.0.saturating_sub_unsigned(share)));
    }
}

/// How many records of `tasks` were read within [`MAX_BYTES`], or `None` if all were.
async fn records_that_fit(cluster: &Cluster, tasks: &[Task]) -> Result<Option<u64>> {
    let (mut reader, mut chunk) = (cluster.reader(), Chunk::default());
    let (mut records, mut bytes) = (0, 0);
    reader.start(tasks);
    while reader.next(&mut chunk).await? {
        bytes += chunk.data.len();
        if bytes > MAX_BYTES {
            return Ok(Some(records));
        }
        records += chunk.records.len() as u64;
    }
    Ok(None)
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
