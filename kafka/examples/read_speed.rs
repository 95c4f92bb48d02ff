//! Reads a topic with each reader and says how fast that was:
//! `cargo run --release -p tranche-kafka --example read_speed -- BOOTSTRAP TOPIC [OFFSETS_PER_RANGE]`.

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tranche_common::job::{KafkaSettings, ReaderChoice};
use tranche_common::{Error, Partition, Result, Task};
use tranche_kafka::{Chunk, Cluster, OffsetQuery, TopicPartition};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let usage = || Error::bad_job("usage: read_speed BOOTSTRAP TOPIC [OFFSETS_PER_RANGE]");
    let [bootstrap, topic, rest @ ..] = &arguments[..] else { return Err(usage()) };
    let cap = rest.first().map_or(Some(u64::MAX), |cap| cap.parse().ok()).filter(|cap| *cap > 0).ok_or_else(usage)?;
    for choice in [ReaderChoice::Direct, ReaderChoice::Rdkafka] {
        let cluster = Cluster::new(&KafkaSettings::for_bootstrap(bootstrap), choice)?;
        let mut left = whole_topic(&cluster, topic).await?;
        let (mut reader, mut chunk) = (cluster.reader(), Chunk::default());
        let (began, cpu_before) = (Instant::now(), cpu_time());
        let (mut records, mut batches) = (0, 0);
        while left.iter().any(|task| task.from < task.until) {
            let take = |task: &mut Task| {
                let range = Task { until: task.until.min(task.from.plus(cap)), ..task.clone() };
                task.from = range.until;
                range
            };
            reader.start(&left.iter_mut().map(take).collect::<Vec<_>>());
            while reader.next(&mut chunk).await? {
                records += chunk.records.len();
            }
            batches += 1;
        }
        let rate = records as f64 / (cpu_time() - cpu_before).as_secs_f64() / 1e6;
        println!("{choice:?}: {records} records, {batches} batches, {:.2?}, {rate:.2} M a CPU second", began.elapsed());
    }
    Ok(())
}

async fn whole_topic(cluster: &Cluster, name: &str) -> Result<Vec<Task>> {
    let metadata = cluster.metadata(Some(&[name.into()])).await?;
    let topic = metadata.topics.get(name).ok_or_else(|| Error::bad_job(format!("there is no topic {name}")))?;
    let partitions: Vec<_> = (0..topic.partitions.len() as i32).map(|index| TopicPartition::new(name, index)).collect();
    let starts = cluster.offsets(&partitions, OffsetQuery::Earliest).await;
    let ends = cluster.offsets(&partitions, OffsetQuery::End).await;
    let tasks = (0..).zip(starts).zip(ends).map(|((index, start), end)| {
        let partition = Partition { source: "speed".into(), topic: name.into(), index };
        Ok(Task {
            partition,
            topic_id: topic.id,
            from: start?.offset,
            until: end?.offset,
            leader_epoch: None,
            sequence: 0,
        })
    });
    tasks.collect()
}

fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process may ask about itself");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}
