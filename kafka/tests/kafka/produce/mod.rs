//! One suite over both producers, on real brokers. What they wrote is read back with librdkafka.

mod faults;
mod markers;
mod records;
mod transactions;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::Timestamp;
use tranche_common::job::{KafkaSettings, ReaderChoice};
use tranche_kafka::Cluster;
use tranche_kafka::produce::{self, OutputTopic, OutputTopics, Producer, ProducerOptions, Record, Records};
use tranche_testkit::{Kafka, properties};

type Client = ReaderChoice;

const CLIENTS: [Client; 2] = [Client::Direct, Client::Rdkafka];

struct Setup {
    cluster: Cluster,
    options: ProducerOptions,
}

impl Setup {
    fn new(kafka: &Kafka, client: Client, overrides: &[(&str, &str)]) -> Self {
        let mut settings = KafkaSettings::for_bootstrap(kafka.bootstrap());
        settings.0.extend(properties(&[("isolation.level", "read_committed"), ("message.timeout.ms", "120000")]));
        settings.0.extend(properties(overrides));
        Self { cluster: Cluster::new(&settings, client).unwrap(), options: ProducerOptions::new(&settings).unwrap() }
    }

    async fn producer(&self, transactional_id: Option<&str>) -> Box<dyn Producer> {
        produce::open(&self.cluster, &self.options, transactional_id).await.unwrap()
    }

    async fn topic(&self, name: &str) -> Arc<OutputTopic> {
        let topics = OutputTopics::new(self.cluster.clone(), None);
        let found = async {
            loop {
                match topics.get(name, Duration::ZERO).await {
                    Ok(Some(topic)) => return topic,
                    _ => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        };
        tokio::time::timeout(tranche_testkit::PATIENCE, found).await.expect("the topic never appeared")
    }
}

/// Number N goes to partition N modulo the topic's count, padded to 100 bytes.
fn numbered(topic: &Arc<OutputTopic>, numbers: Range<i32>) -> Records {
    let mut records = Records { topics: vec![topic.clone()], ..Records::default() };
    for number in numbers {
        let value = Some(records.push_bytes(format!("{number:100}").as_bytes()));
        let (partition, timestamp_ms) = (number % topic.partitions, Timestamp::now().millis());
        records.records.push(Record { partition, timestamp_ms, value, ..Record::default() });
    }
    records
}

async fn commit(producer: &mut dyn Producer, records: &Records) -> tranche_common::Result<()> {
    producer.begin()?;
    producer.send(records).await?;
    producer.commit().await
}

/// Each of `numbers` is committed once, where [`numbered`] put it, in order, and nothing else is.
#[track_caller]
fn assert_holds(kafka: &Kafka, topic: &OutputTopic, numbers: impl IntoIterator<Item = i32>, client: Client) {
    kafka.wait_for_transactions(&topic.name);
    let found = kafka.read_all(&topic.name);
    let found: Vec<_> =
        found.iter().map(|message| (message.partition, message.text().trim().parse().unwrap())).collect();
    let mut expected: Vec<(i32, i32)> = numbers.into_iter().map(|number| (number % topic.partitions, number)).collect();
    expected.sort_by_key(|&(partition, _)| partition);
    assert!(found == expected, "{client:?}: {} records differ from the {} expected", found.len(), expected.len());
}
