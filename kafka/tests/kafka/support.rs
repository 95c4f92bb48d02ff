//! Planning and reading ranges the way a driver and a lane do.

use tranche_common::job::{KafkaSettings, ReaderChoice};
use tranche_common::{Error, ErrorKind, Offset, Partition, Result, Task};
use tranche_kafka::{Chunk, Cluster, OffsetQuery, RangeReader, TopicPartition};
use tranche_testkit::{Kafka, Message, PATIENCE, properties};

pub const READERS: [ReaderChoice; 2] = [ReaderChoice::Direct, ReaderChoice::Rdkafka];

pub fn connect(kafka: &Kafka, choice: ReaderChoice, overrides: &[(&str, &str)]) -> Cluster {
    connect_to(kafka.bootstrap(), choice, overrides)
}

pub fn connect_to(bootstrap: &str, choice: ReaderChoice, overrides: &[(&str, &str)]) -> Cluster {
    let mut settings = KafkaSettings::for_bootstrap(bootstrap);
    settings.0.extend(properties(overrides));
    Cluster::new(&settings, choice).unwrap()
}

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(Message::text).collect()
}

pub fn task(topic: &str, index: i32, from: i64, until: i64) -> Task {
    let partition = Partition { source: "s".into(), topic: topic.into(), index };
    Task { partition, topic_id: None, from: Offset(from), until: Offset(until), leader_epoch: None, sequence: 0 }
}

/// Asks again for as long as the answer is an outage.
pub async fn patiently<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let give_up = std::time::Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(error) if error.kind == ErrorKind::Outage && std::time::Instant::now() < give_up => {}
            outcome => return outcome,
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

/// A task for all that each partition holds now.
pub async fn plan(cluster: &Cluster, topic: &str) -> Vec<Task> {
    let look = async || {
        let metadata = cluster.metadata(Some(&[topic.into()])).await?;
        let found = metadata.topics.get(topic).ok_or_else(|| Error::outage("no such topic"))?;
        let partitions: Vec<_> =
            (0..found.partitions.len() as i32).map(|index| TopicPartition::new(topic, index)).collect();
        let starts = cluster.offsets(&partitions, OffsetQuery::Earliest).await;
        let ends = cluster.offsets(&partitions, OffsetQuery::End).await;
        let tasks = (0..).zip(starts).zip(ends).map(|((index, start), end)| {
            let start = start?;
            let task = task(topic, index, start.offset.0, end?.offset.0);
            Ok(Task { topic_id: found.id, leader_epoch: start.leader_epoch, ..task })
        });
        tasks.collect()
    };
    patiently(look).await.unwrap()
}

/// What one task gave.
#[derive(Clone, Debug, Default)]
pub struct Read {
    pub messages: Vec<Message>,
    pub leader_epoch: Option<i32>,
}

pub fn messages(chunk: &Chunk, partition: i32) -> impl Iterator<Item = Message> {
    chunk.records.iter().map(move |record| Message {
        partition,
        offset: record.offset.0,
        timestamp: record.timestamp_ms,
        key: chunk.bytes(record.key).map(<[u8]>::to_vec),
        value: chunk.bytes(record.value).map(<[u8]>::to_vec),
        headers: chunk
            .headers(record)
            .map(|(key, value)| (String::from_utf8_lossy(key).into(), value.map(<[u8]>::to_vec)))
            .collect(),
    })
}

pub async fn read(reader: &mut dyn RangeReader, tasks: &[Task]) -> Result<Vec<Read>> {
    let (mut chunk, mut reads) = (Chunk::default(), vec![Read::default(); tasks.len()]);
    reader.start(tasks);
    while reader.next(&mut chunk).await? {
        let (task, read) = (&tasks[chunk.task], &mut reads[chunk.task]);
        assert!(chunk.records.iter().all(|record| (task.from..task.until).contains(&record.offset)));
        read.messages.extend(messages(&chunk, task.partition.index));
        read.leader_epoch = chunk.leader_epoch;
    }
    Ok(reads)
}

/// Reads a topic in batches of at most `cap` offsets a partition, and gives it by partition and then by offset.
pub async fn read_topic(cluster: &Cluster, topic: &str, cap: u64) -> Vec<Message> {
    let (mut left, mut reader, mut all) = (plan(cluster, topic).await, cluster.reader(), Vec::new());
    while left.iter().any(|task| task.from < task.until) {
        let capped = |task: &Task| Task { until: task.until.min(task.from.plus(cap)), ..task.clone() };
        let batch: Vec<_> = left.iter().map(capped).collect();
        for ((task, done), read) in left.iter_mut().zip(&batch).zip(read(&mut *reader, &batch).await.unwrap()) {
            (task.from, task.leader_epoch) = (done.until, read.leader_epoch);
            all.extend(read.messages);
        }
    }
    all.sort_by_key(|message| message.partition);
    all
}

/// The text of the error with which reading `task` must fail.
pub async fn lost(cluster: &Cluster, task: &Task) -> String {
    let attempt = async || read(&mut *cluster.reader(), std::slice::from_ref(task)).await;
    let error = patiently(attempt).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::LostInput, "{error}");
    error.to_string()
}
