//! Every look-up, through our own client and through librdkafka.

use std::time::Duration;

use tranche_common::job::ReaderChoice;
use tranche_common::{ErrorKind, Offset, Timestamp};
use tranche_kafka::{Cluster, GroupOffset, NewTopic, OffsetQuery, TopicPartition};
use tranche_testkit::{Kafka, PATIENCE, Record, unique_name, wait_for};

use crate::support::{connect, numbers, patiently, read_topic, texts};

/// The second has a setting that only librdkafka knows.
fn both_clients(kafka: &Kafka) -> [Cluster; 2] {
    let clusters =
        [&[][..], &[("broker.address.family", "v4")]].map(|settings| connect(kafka, ReaderChoice::Auto, settings));
    assert!(clusters[0].is_direct() && !clusters[1].is_direct());
    clusters
}

#[tokio::test]
async fn topics_are_created_grown_described_and_deleted() {
    let kafka = Kafka::shared();
    for cluster in both_clients(kafka) {
        let (name, absent) = (unique_name("t"), unique_name("absent"));
        let config = vec![("cleanup.policy".into(), "compact".into())];
        let new = NewTopic { name: name.clone(), partitions: 2, replication: None, config };
        assert!(cluster.create_topic(&new).await.unwrap());
        assert!(!cluster.create_topic(&new).await.unwrap());
        for total in [3, 3, 1] {
            cluster.add_partitions(&name, total).await.unwrap();
        }
        wait_for("the leaders", || kafka.leaders(&name).len() == 3);

        let metadata = cluster.metadata(Some(&[name.as_str().into(), absent.as_str().into()])).await.unwrap();
        let (broker, topic) = (&metadata.brokers[&1], &metadata.topics[name.as_str()]);
        assert_eq!(format!("{}:{}", broker.host, broker.port), kafka.bootstrap());
        assert_eq!(topic.partitions.iter().map(|partition| partition.leader).collect::<Vec<_>>(), [Some(1); 3]);
        assert_eq!((metadata.topics.len(), topic.id.is_some()), (1, cluster.is_direct()));
        assert_eq!(broker.rack.as_deref(), cluster.is_direct().then_some("r1"));
        assert!(cluster.metadata(None).await.unwrap().topics.contains_key(name.as_str()));

        cluster.delete_topics(&[&name, &absent]).await.unwrap();
        wait_for("the deletion", || kafka.partition_count(&name) == 0);
        let misnamed = NewTopic { name: "no spaces".into(), ..new };
        assert_eq!(cluster.create_topic(&misnamed).await.unwrap_err().kind, ErrorKind::BadJob);
    }
}

#[tokio::test]
async fn offsets_are_found_for_each_partition_in_order() {
    let kafka = Kafka::shared();
    let (topic, producer) = (kafka.topic_with(2, &[("retention.ms", "-1")]), kafka.producer(&[]));
    for timestamp in [1000, 2000, 3000, 4000] {
        producer.queue(
            &topic,
            Record { partition: Some(1), value: Some(b"v"), timestamp: Some(timestamp), ..Record::default() },
        );
    }
    producer.flush();
    kafka.delete_records(&topic, 1, 1);
    let partitions = [1, 7, 0, 1].map(|index| TopicPartition::new(topic.as_str(), index));
    for cluster in both_clients(kafka) {
        for (query, expected) in [
            (OffsetQuery::Earliest, 1),
            (OffsetQuery::End, 4),
            (OffsetQuery::HighWatermark, 4),
            (OffsetQuery::Time(Timestamp::from_millis(-1)), 1),
            (OffsetQuery::Time(Timestamp::from_millis(3000)), 2),
            (OffsetQuery::Time(Timestamp(3_000_001)), 3),
            (OffsetQuery::Time(Timestamp::from_millis(9000)), 4),
        ] {
            let found = cluster.offsets(&partitions, query).await.into_iter();
            let found: Vec<_> =
                found.map(|found| found.map(|found| found.offset.0).map_err(|error| error.kind)).collect();
            assert_eq!(found, [Ok(expected), Err(ErrorKind::Outage), Ok(0), Ok(expected)], "{query:?}");
        }
        let ends = cluster.end_of_epoch(&[(partitions[0].clone(), 0), (partitions[0].clone(), 9)]).await;
        assert_eq!(ends, [Ok(cluster.is_direct().then_some(Offset(4))), Ok(None)]);
    }
}

#[tokio::test]
async fn group_offsets_carry_their_metadata() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let partitions = [0, 1].map(|index| TopicPartition::new(topic.as_str(), index));
    let clusters = both_clients(kafka);
    for (writer, reader) in [(&clusters[0], &clusters[1]), (&clusters[1], &clusters[0])] {
        let group = unique_name("g");
        assert_eq!(patiently(async || reader.committed(&group, &partitions).await).await.unwrap(), [None, None]);
        writer.commit(&group, &[(partitions[1].clone(), Offset(42))], "job é").await.unwrap();
        let expected = GroupOffset { offset: Offset(42), metadata: "job é".into() };
        assert_eq!(reader.committed(&group, &partitions).await.unwrap(), [None, Some(expected)]);
        assert_eq!(kafka.group_offsets(&group, &topic), [(1, 42)].into());

        kafka.commit_group_offsets(&group, &topic, &[7]);
        let bare = GroupOffset { offset: Offset(7), metadata: String::new() };
        assert_eq!(reader.committed(&group, &partitions[..1]).await.unwrap(), [Some(bare)]);
    }
}

#[tokio::test]
async fn a_wait_ends_when_data_arrives() {
    let kafka = Kafka::shared();
    for cluster in both_clients(kafka) {
        let topic = kafka.topic(2);
        let at = |offsets: [i64; 2]| {
            [0, 1].map(|index| (TopicPartition::new(topic.as_str(), index), Offset(offsets[index as usize])))
        };
        let (start, end) = (at([0, 0]), at([0, 3]));
        assert_eq!(cluster.wait_for_data(&start, Duration::from_millis(200)).await, None);
        assert!(
            tokio::time::timeout(Duration::from_millis(200), cluster.wait_for_data(&start, PATIENCE)).await.is_err()
        );

        let written = topic.clone();
        let writer = std::thread::spawn(move || kafka.send_to(&written, 1, numbers(0..3)));
        assert!(cluster.wait_for_data(&start, PATIENCE).await.unwrap()[1].1 > Offset(0));
        writer.join().unwrap();
        assert_eq!(cluster.wait_for_data(&start, PATIENCE).await.unwrap(), end);
        assert_eq!(cluster.wait_for_data(&end, Duration::from_millis(200)).await, None);
        assert_eq!(texts(&read_topic(&cluster, &topic, 2).await), numbers(0..3));

        let missing = [(TopicPartition::new(unique_name("absent"), 0), Offset(0))];
        assert_eq!(cluster.wait_for_data(&missing, PATIENCE).await.unwrap(), []);
    }
}
