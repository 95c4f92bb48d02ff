use futures::future::join_all;
use tranche_common::ErrorKind;
use tranche_testkit::{Kafka, unique_name, wait_for};

use super::{CLIENTS, Setup, assert_holds, commit, numbered};

#[tokio::test]
async fn transactions_follow_each_other_with_changing_partitions() {
    let kafka = Kafka::shared();
    for client in CLIENTS {
        let setup = Setup::new(kafka, client, &[]);
        let topic = setup.topic(&kafka.topic(5)).await;
        let mut producer = setup.producer(Some(&topic.name)).await;
        let mut next = 0;
        for size in (0..40).map(|round| round % 7) {
            commit(&mut *producer, &numbered(&topic, next..next + size)).await.unwrap();
            next += size;
            assert!(producer.is_reusable(), "{client:?}");
        }
        assert_holds(kafka, &topic, 0..next, client);
    }
}

#[tokio::test]
async fn an_abort_frees_readers_and_shows_nothing() {
    let kafka = Kafka::shared();
    for client in CLIENTS {
        let setup = Setup::new(kafka, client, &[("batch.size", "2000")]);
        let topic = setup.topic(&kafka.topic(2)).await;
        let mut producer = setup.producer(Some(&topic.name)).await;
        commit(&mut *producer, &numbered(&topic, 0..10)).await.unwrap();
        producer.begin().unwrap();
        producer.send(&numbered(&topic, 10..500)).await.unwrap();
        wait_for("the records to reach the log", || kafka.end_offsets(&topic.name).iter().sum::<i64>() > 100);
        producer.abort().await;
        assert!(!producer.is_reusable());
        // Far sooner than the transaction's own time-out.
        let aborted = std::time::Instant::now();
        assert_holds(kafka, &topic, 0..10, client);
        assert!(aborted.elapsed() < setup.options.transaction_timeout / 2, "{client:?}");
    }
}

#[tokio::test]
async fn a_producer_that_is_taken_over_is_fenced_at_any_step() {
    let kafka = Kafka::shared();
    for (client, is_mid_transaction) in CLIENTS.into_iter().flat_map(|client| [(client, false), (client, true)]) {
        let setup = Setup::new(kafka, client, &[("batch.size", "2000")]);
        let topic = setup.topic(&kafka.topic(2)).await;
        let mut old = setup.producer(Some(&topic.name)).await;
        commit(&mut *old, &numbered(&topic, 0..10)).await.unwrap();
        if is_mid_transaction {
            old.begin().unwrap();
            old.send(&numbered(&topic, 1000..1500)).await.unwrap();
            wait_for("the records to reach the log", || kafka.end_offsets(&topic.name).iter().sum::<i64>() > 100);
        }

        let mut new = setup.producer(Some(&topic.name)).await;
        assert!(!kafka.has_open_transaction(&topic.name), "{client:?}");
        new.begin().unwrap();
        new.send(&numbered(&topic, 10..200)).await.unwrap();
        let resumed =
            if is_mid_transaction { old.commit().await } else { commit(&mut *old, &numbered(&topic, 0..1)).await };
        let error = resumed.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Fenced, "{client:?}, mid-transaction {is_mid_transaction}: {error}");
        old.abort().await;
        new.commit().await.unwrap();
        assert_holds(kafka, &topic, 0..200, client);
    }
}

#[tokio::test]
async fn a_transaction_that_outlasts_its_time_out_says_so() {
    let kafka = Kafka::shared();
    let start = async |client| {
        let setup = Setup::new(kafka, client, &[("transaction.timeout.ms", "5000"), ("batch.size", "2000")]);
        let topic = setup.topic(&kafka.topic(1)).await;
        let mut producer = setup.producer(Some(&topic.name)).await;
        producer.begin().unwrap();
        producer.send(&numbered(&topic, 0..100)).await.unwrap();
        (client, topic, producer)
    };
    for (client, topic, mut producer) in join_all(CLIENTS.map(start)).await {
        wait_for("the records to reach the log", || kafka.end_offsets(&topic.name)[0] > 0);
        kafka.wait_for_transactions(&topic.name);
        let error = producer.commit().await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::TooSlow, "{client:?}: {error}");
        assert!(error.message.contains("transaction.timeout.ms of 5000"), "{client:?}: {error}");
        assert_holds(kafka, &topic, [], client);
    }
}

#[tokio::test]
async fn a_time_out_above_the_brokers_limit_is_a_mistake_in_the_job() {
    for client in CLIENTS {
        let setup = Setup::new(Kafka::shared(), client, &[("transaction.timeout.ms", "2000000000")]);
        let opened = tranche_kafka::produce::open(&setup.cluster, &setup.options, Some(&unique_name("id"))).await;
        let error = opened.map(drop).unwrap_err();
        assert_eq!(error.kind, ErrorKind::BadJob, "{client:?}: {error}");
        assert!(error.to_string().contains("transaction.max.timeout.ms"), "{error}");
    }
}
