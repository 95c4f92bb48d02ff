//! The log and its leaders change under both readers.

use tranche_common::{ErrorKind, Offset, Task};
use tranche_kafka::{Chunk, OffsetQuery, TopicPartition};
use tranche_testkit::{Kafka, KafkaOptions, properties, wait_for};

use crate::support::{READERS, connect, lost, messages, numbers, patiently, plan, read, task, texts};

#[tokio::test]
async fn expired_offsets_are_named() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, numbers(0..200));
    kafka.delete_records(&topic, 0, 150);
    for choice in READERS {
        let cluster = connect(kafka, choice, &[]);
        let resumed = plan(&cluster, &topic).await.remove(0);
        for task in [task(&topic, 0, 100, 200), Task { from: Offset(100), ..resumed.clone() }] {
            let text = lost(&cluster, &task).await;
            assert!(text.contains("[100, 150)") && text.contains(&format!("{topic} partition 0")), "{text}");
        }
        assert_eq!(texts(&read(&mut *cluster.reader(), &[resumed]).await.unwrap()[0].messages), numbers(150..200));
    }
}

#[tokio::test]
async fn a_recreated_or_deleted_topic_and_a_short_log_are_lost_input() {
    let kafka = Kafka::shared();
    let (recreated, deleted) = (kafka.topic(2), kafka.topic(1));
    kafka.send(&recreated, numbers(0..20));
    kafka.send(&deleted, numbers(0..5));
    let clusters = READERS.map(|choice| connect(kafka, choice, &[]));
    let mut planned = Vec::new();
    for cluster in &clusters {
        planned.push([plan(cluster, &recreated).await, plan(cluster, &deleted).await].concat());
    }
    kafka.delete_topic(&deleted);
    kafka.delete_topic(&recreated);
    kafka.create_topic(&recreated, 1, &[]);
    kafka.send(&recreated, numbers(0..50));

    let checks = clusters.iter().zip(planned).flat_map(|(cluster, mut tasks)| {
        tasks.push(task(&recreated, 0, 60, 70));
        tasks.into_iter().zip(["was recreated", "was recreated", "was deleted", "[50, 70)"]).map(
            move |(task, cause)| async move {
                let text = lost(cluster, &task).await;
                assert!(text.contains(cause) && text.contains("seek"), "{text}");
            },
        )
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn a_leader_moves_is_absent_and_comes_back_with_another_log() {
    let hosts = vec!["127.0.0.11".into(), "127.0.0.12".into()];
    let settings =
        properties(&[("unclean.leader.election.enable", "true"), ("unclean.leader.election.interval.ms", "500")]);
    let kafka = Kafka::start(KafkaOptions { hosts, settings, ..KafkaOptions::default() });
    let (topic, unreplicated) = (kafka.topic_on(&[&[1, 2]]), kafka.topic_on(&[&[1], &[2]]));
    let values: Vec<_> = (0..3000).map(|number| format!("{number:0>10000}")).collect();
    kafka.producer(&[("batch.size", "100000")]).send(&topic, 0, &values);
    kafka.wait_until_in_sync();

    // Each reader is part way through its range when the leader dies.
    let clusters =
        READERS.map(|choice| connect(&kafka, choice, &[("fetch.max.bytes", "200000"), ("queued.min.messages", "10")]));
    let (mut chunk, mut midway) = (Chunk::default(), Vec::new());
    for cluster in &clusters {
        let (whole, mut reader) = (plan(cluster, &topic).await.remove(0), cluster.reader());
        reader.start(std::slice::from_ref(&whole));
        assert!(reader.next(&mut chunk).await.unwrap());
        midway.push((whole, reader, messages(&chunk, 0).collect::<Vec<_>>()));
    }
    kafka.kill_broker(1);
    wait_for("a new leader", || kafka.leaders(&topic).get(&0) == Some(&2));
    for (_, reader, seen) in &mut midway {
        while reader.next(&mut chunk).await.unwrap() {
            seen.extend(messages(&chunk, 0));
        }
        assert!(texts(seen) == values);
    }

    let partitions = [0, 1].map(|index| TopicPartition::new(unreplicated.as_str(), index));
    let ends = clusters[0].offsets(&partitions, OffsetQuery::End).await;
    assert!(
        ends[0].as_ref().is_err_and(|error| error.kind == ErrorKind::Outage && error.message.contains("no leader"))
    );
    assert_eq!(ends[1].as_ref().unwrap().offset, Offset(0));

    // Broker 2 alone takes ten records, which are read. Then broker 1 alone takes twenty others.
    kafka.send_to(&topic, 0, numbers(0..10));
    let mut resumed = Vec::new();
    for (whole, reader, _) in &mut midway {
        let tail = Task { from: Offset(3000), until: Offset(3010), ..whole.clone() };
        let read = read(&mut **reader, std::slice::from_ref(&tail)).await.unwrap().remove(0);
        assert!(read.leader_epoch > whole.leader_epoch);
        resumed.push(Task { from: Offset(3010), until: Offset(3020), leader_epoch: read.leader_epoch, ..tail });
    }
    kafka.kill_broker(2);
    kafka.start_broker(1);
    wait_for("an unclean election", || kafka.leaders(&topic).get(&0) == Some(&1));
    kafka.send_to(&topic, 0, numbers(100..120));
    for (cluster, task) in clusters.iter().zip(resumed) {
        let text = lost(cluster, &task).await;
        assert!(text.contains("rewritten") && text.contains("[3000, 3010)"), "{text}");
        // A position at the fork has lost nothing, even under an epoch that this log never had.
        let at_fork = [Task { from: Offset(3000), ..task }];
        let read = patiently(async || read(&mut *cluster.reader(), &at_fork).await).await.unwrap();
        assert_eq!(texts(&read[0].messages), numbers(100..120));
    }
}
