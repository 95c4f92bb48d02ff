use std::time::Duration;

use futures::future::join_all;
use tranche_common::ErrorKind;
use tranche_testkit::{Access, Kafka, KafkaOptions, free_address};

use super::{CLIENTS, Client, Setup, assert_holds, commit, numbered};

#[tokio::test]
async fn a_leader_that_dies_mid_transaction_loses_and_repeats_nothing() {
    let kafka = Kafka::three();
    let mut lanes = Vec::new();
    for (client, is_transactional) in CLIENTS.map(|client| (client, true)).into_iter().chain([(Client::Direct, false)])
    {
        let setup = Setup::new(&kafka, client, &[("batch.size", "3000"), ("transaction.timeout.ms", "300000")]);
        let topic = setup.topic(&kafka.topic_on(&[&[1, 2, 3], &[2, 3, 1]])).await;
        let mut producer = setup.producer(is_transactional.then_some(&topic.name)).await;
        producer.begin().unwrap();
        lanes.push((client, topic, producer));
    }
    kafka.wait_until_in_sync();
    for (_, topic, producer) in &mut lanes {
        producer.send(&numbered(topic, 0..2000)).await.unwrap();
        assert_eq!(kafka.leaders(&topic.name)[&0], 1);
    }

    // Its answers to the last requests are never read, so batches that it has already stored are sent again.
    kafka.kill_broker(1);
    let finish = lanes.iter_mut().map(async |(client, topic, producer)| {
        producer.send(&numbered(topic, 2000..4000)).await.unwrap_or_else(|error| panic!("{client:?}: {error}"));
        producer.commit().await.unwrap_or_else(|error| panic!("{client:?}: {error}"));
    });
    join_all(finish).await;
    for (client, topic, producer) in &lanes {
        assert_ne!(kafka.leaders(&topic.name)[&0], 1);
        assert!(!producer.is_reusable(), "{client:?}");
        assert_holds(&kafka, topic, 0..4000, *client);
    }
}

/// The broker runs transactions as those before Kafka 4.0 do.
#[tokio::test]
async fn a_commit_that_timed_out_once_succeeds_and_ends_the_producer() {
    let kafka = Kafka::start(KafkaOptions::default());
    let downgrade = ["--bootstrap-server", kafka.bootstrap(), "downgrade", "--feature", "transaction.version=1"];
    tranche_testkit::output_of(kafka.java_tool("org.apache.kafka.tools.FeatureCommand").args(downgrade));

    let mut lanes = Vec::new();
    for client in CLIENTS {
        let setup = Setup::new(&kafka, client, &[("socket.timeout.ms", "1000")]);
        let topic = setup.topic(&kafka.topic(1)).await;
        let mut producer = setup.producer(Some(&topic.name)).await;
        commit(&mut *producer, &numbered(&topic, 0..5)).await.unwrap();
        lanes.push((client, topic, producer));
    }
    kafka.pause_broker(1);
    let resume = async {
        tokio::time::sleep(Duration::from_secs(4)).await;
        kafka.resume_broker(1);
    };
    let commits =
        lanes.iter_mut().map(async |(_, topic, producer)| commit(&mut **producer, &numbered(topic, 5..9)).await);
    let (outcomes, ()) = tokio::join!(join_all(commits), resume);
    for ((client, topic, producer), outcome) in lanes.iter().zip(outcomes) {
        assert_eq!(outcome, Ok(()), "{client:?}");
        assert!(!producer.is_reusable(), "{client:?}");
        assert_holds(&kafka, topic, 0..9, *client);
    }
}

#[tokio::test]
async fn brokers_that_stay_away_are_an_outage() {
    for client in CLIENTS {
        let nobody = free_address();
        let setup =
            Setup::new(Kafka::shared(), client, &[("bootstrap.servers", &nobody), ("message.timeout.ms", "300")]);
        let error =
            tranche_kafka::produce::open(&setup.cluster, &setup.options, Some("id")).await.map(drop).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Outage, "{client:?}: {error}");
    }
}

#[tokio::test]
async fn every_kind_of_access_can_write() {
    let kafka = Kafka::secured();
    for client in CLIENTS {
        let name = kafka.topic(1);
        let topic = Setup::new(kafka, client, &[]).topic(&name).await;
        for (number, access) in (0..).zip(Access::ALL) {
            let settings = kafka.client_settings(access);
            let overrides: Vec<_> = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            let mut producer = Setup::new(kafka, client, &overrides).producer(Some(&name)).await;
            commit(&mut *producer, &numbered(&topic, number..number + 1)).await.unwrap();
        }
        assert_holds(kafka, &topic, 0..Access::ALL.len() as i32, client);
    }
}
