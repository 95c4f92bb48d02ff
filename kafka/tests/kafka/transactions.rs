//! Both readers among commits, aborts and open transactions.

use std::time::Duration;

use tranche_common::Offset;
use tranche_kafka::{OffsetQuery, TopicPartition};
use tranche_testkit::{Kafka, Producer, output_of, unique_name};

use crate::support::{READERS, connect, plan, read, read_topic, task, texts};

fn transactional(kafka: &Kafka, codec: &str) -> Producer {
    kafka.producer(&[("transactional.id", &unique_name("x")), ("compression.type", codec), ("linger.ms", "10000")])
}

#[tokio::test]
async fn ranges_may_hold_only_markers_or_aborted_records() {
    let kafka = Kafka::shared();
    let (topic, producer) = (kafka.topic(1), transactional(kafka, "none"));
    for (values, end) in [
        (&["a", "b"][..], Producer::commit as fn(&Producer)),
        (&["x"; 3], Producer::abort),
        (&["c", "d"], Producer::commit),
    ] {
        producer.begin();
        producer.send(&topic, 0, values);
        end(&producer);
    }
    kafka.wait_for_transactions(&topic);
    for choice in READERS {
        let cluster = connect(kafka, choice, &[]);
        assert_eq!(plan(&cluster, &topic).await[0].until, Offset(10));
        for cap in [1, 2, 3, 4, 5, 100] {
            assert_eq!(texts(&read_topic(&cluster, &topic, cap).await), ["a", "b", "c", "d"], "{choice:?}, cap {cap}");
        }
        let uncommitted = connect(kafka, choice, &[("isolation.level", "read_uncommitted")]);
        assert_eq!(texts(&read_topic(&uncommitted, &topic, 4).await), ["a", "b", "x", "x", "x", "c", "d"]);
    }
}

#[tokio::test]
async fn interleaved_producers_read_as_the_java_consumer_reads_them() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let mut serial = 0..;
    let mut write =
        |producer: &Producer| producer.send(&topic, 0, serial.by_ref().take(2).map(|n| format!("{n:0>200}")));
    for [a, b] in [["gzip", "snappy"], ["lz4", "zstd"]].map(|codecs| codecs.map(|codec| transactional(kafka, codec))) {
        for (winner, loser) in [(&a, &b), (&b, &a)] {
            winner.begin();
            loser.begin();
            [loser, winner, loser, winner].into_iter().for_each(&mut write);
            loser.abort();
            // This abort has no records in the partition that is read.
            loser.begin();
            loser.send(&topic, 1, ["elsewhere"]);
            loser.abort();
            write(winner);
            winner.commit();
        }
    }
    kafka.wait_for_transactions(&topic);
    let mut java = kafka.java_tool("org.apache.kafka.tools.consumer.ConsoleConsumer");
    java.args(["--topic", &topic, "--partition", "0", "--offset", "earliest", "--isolation-level", "read_committed"]);
    let printed = output_of(java.args(["--max-messages", "24", "--timeout-ms", "120000"]));
    let expected: Vec<_> = printed.lines().filter(|line| line.starts_with('0')).collect();
    assert_eq!((expected.len(), kafka.read_uncommitted(&topic).len()), (24, 44));

    for choice in READERS {
        for (bytes, cap) in [("1000000", 1), ("1000000", 3), ("1", 7), ("300", 1000)] {
            let cluster = connect(kafka, choice, &[("max.partition.fetch.bytes", bytes)]);
            assert_eq!(texts(&read_topic(&cluster, &topic, cap).await), expected, "{choice:?}, cap {cap}");
        }
    }
}

#[tokio::test]
async fn an_open_transaction_holds_back_only_its_partition() {
    let kafka = Kafka::shared();
    for choice in READERS {
        let (topic, aborting, open) = (kafka.topic(2), transactional(kafka, "none"), transactional(kafka, "none"));
        aborting.begin();
        aborting.send(&topic, 0, ["aborted"]);
        open.begin();
        open.send(&topic, 0, ["held"]);
        // The abort's marker lies beyond the last stable offset, so no reader gets to see it yet.
        aborting.abort();
        tranche_testkit::wait_for("the abort", || kafka.stable_offsets(&topic)[0] == 1);
        kafka.send_to(&topic, 1, ["free"]);

        let cluster = connect(kafka, choice, &[]);
        assert_eq!(texts(&read_topic(&cluster, &topic, 10).await), ["free"], "{choice:?}");
        let partitions = [0, 1].map(|index| TopicPartition::new(topic.as_str(), index));
        let found = cluster.open_transactions(&partitions).await.into_iter();
        let firsts: Vec<_> = found.map(|open| open.unwrap().map(|open| open.first_offset)).collect();
        assert_eq!(firsts, [Some(Offset(1)), None]);
        assert_eq!(cluster.offsets(&partitions, OffsetQuery::HighWatermark).await.remove(0).unwrap().offset, Offset(3));
        assert_eq!(
            cluster.wait_for_data(&[(partitions[0].clone(), Offset(1))], Duration::from_millis(300)).await,
            None
        );

        // A range that reaches into the open transaction waits for it.
        let (mut reader, tasks) = (cluster.reader(), [task(&topic, 0, 0, 3)]);
        let mut reading = std::pin::pin!(read(&mut *reader, &tasks));
        assert!(tokio::time::timeout(Duration::from_millis(500), &mut reading).await.is_err());
        open.commit();
        assert_eq!(texts(&reading.await.unwrap()[0].messages), ["held"]);
    }
}
