use tranche_kafka::produce::MarkerTopic;
use tranche_testkit::{Kafka, Record, unique_name};

use super::{CLIENTS, Client, Setup};

#[tokio::test]
async fn the_topic_is_compacted_and_only_grows() {
    let kafka = Kafka::shared();
    for client in CLIENTS {
        let setup = Setup::new(kafka, client, &[]);
        let markers = MarkerTopic::new(setup.cluster.clone(), &unique_name("_markers"));
        assert_eq!(markers.partitions().await.unwrap(), 0);
        for (wanted, expected) in [(2, 2), (5, 5), (3, 5)] {
            markers.prepare(wanted, None).await.unwrap();
            assert_eq!(kafka.partition_count(markers.name()), expected);
        }
        assert_eq!(setup.topic(markers.name()).await.cleanup_policy.as_deref(), Some("compact"));
        assert_eq!(markers.read(4, "id").await.unwrap(), None);
    }
}

#[tokio::test]
async fn the_last_committed_marker_is_found_behind_whatever_follows_it() {
    let kafka = Kafka::shared();
    let name = kafka.topic(1);
    let producer = kafka.producer(&[("transactional.id", &name)]);
    let write = |key: &str, value: &str, count: usize| {
        producer.begin();
        let record = || Record { key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Record::default() };
        (0..count).for_each(|_| producer.queue(&name, record()));
        producer.flush();
    };
    for (key, value, count) in [("ours", "old", 3000), ("ours", "last", 1), ("theirs", "other", 20)] {
        write(key, value, count);
        producer.commit();
    }
    for count in [1, 5000, 2] {
        write("ours", "aborted", count);
        producer.abort();
    }
    write("ours", "open", 1);

    let topics = CLIENTS.map(|client| MarkerTopic::new(Setup::new(kafka, client, &[]).cluster, &name));
    for markers in &topics {
        assert_eq!(markers.peek(0, "ours").await.unwrap().as_deref(), Some(&b"last"[..]));
    }
    Setup::new(kafka, Client::Direct, &[]).producer(Some(&name)).await;
    for markers in &topics {
        assert_eq!(markers.read(0, "ours").await.unwrap().as_deref(), Some(&b"last"[..]));
        assert_eq!(markers.read(0, "nobody's").await.unwrap(), None);
    }
}
