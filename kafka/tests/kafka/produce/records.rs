use tranche_common::Timestamp;
use tranche_kafka::produce::{OutputTopic, Partitioner, Record, Records};
use tranche_testkit::Kafka;

use super::{CLIENTS, Client, Setup, assert_holds, commit, numbered};

#[tokio::test]
async fn every_part_of_a_record_survives_every_codec() {
    let kafka = Kafka::shared();
    let now = Timestamp::now().millis();
    let long = b"compresses well ".repeat(20_000);
    let fields: [Option<&[u8]>; 4] = [None, Some(b""), Some(b"\xff\x00"), Some(&long)];
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for client in CLIENTS {
        let name = kafka.topic(codecs.len() as i32);
        let mut expected = Vec::new();
        for (partition, codec) in (0..).zip(codecs) {
            let setup = Setup::new(kafka, client, &[("compression.type", codec), ("batch.size", "1000000")]);
            let mut records = Records { topics: vec![setup.topic(&name).await], ..Records::default() };
            for (index, timestamp_ms) in [now, 1, now + 5, now - 100_000].into_iter().enumerate() {
                let (key, value) = (fields[index % 3], fields[3 - index]);
                let headers = &[("h", Some(&b"1"[..])), ("h", None), ("", Some(&b""[..]))][..index];
                let record = Record {
                    topic: 0,
                    partition,
                    timestamp_ms,
                    key: key.map(|key| records.push_bytes(key)),
                    value: value.map(|value| records.push_bytes(value)),
                    headers: records.push_headers(headers.iter().copied()),
                };
                records.records.push(record);
                let headers: Vec<_> =
                    headers.iter().map(|(name, value)| (name.to_string(), value.map(Vec::from))).collect();
                expected.push((partition, timestamp_ms, key.map(Vec::from), value.map(Vec::from), headers));
            }
            commit(&mut *setup.producer(None).await, &records).await.unwrap();
        }
        let found = kafka.read_all(&name).into_iter();
        let found: Vec<_> = found.map(|one| (one.partition, one.timestamp, one.key, one.value, one.headers)).collect();
        assert!(found == expected, "{client:?}");
    }
}

#[test]
fn keys_go_where_librdkafka_sends_them() {
    let kafka = Kafka::shared();
    let keys: Vec<Vec<u8>> =
        (1..200_u8).map(|seed| (0..=seed % 13).map(|n| seed.wrapping_mul(n + 91)).collect()).collect();
    for (name, ours) in
        [("murmur2", Partitioner::Murmur2), ("consistent", Partitioner::Crc32), ("fnv1a", Partitioner::Fnv1a)]
    {
        let (topic, producer) = (kafka.topic(7), kafka.producer(&[("partitioner", name)]));
        for key in &keys {
            producer.queue(&topic, tranche_testkit::Record { key: Some(key), ..Default::default() });
        }
        producer.flush();
        let found = kafka.read_all(&topic);
        assert_eq!(found.len(), keys.len());
        for message in found {
            assert_eq!(
                ours.partition(message.key.as_ref().unwrap(), 7),
                message.partition,
                "{name} of {:?}",
                message.key
            );
        }
    }
}

#[tokio::test]
async fn a_full_buffer_makes_the_caller_wait_and_batches_fit_the_topic() {
    let kafka = Kafka::shared();
    for client in CLIENTS {
        let mut setup = Setup::new(kafka, client, &[("queue.buffering.max.kbytes", "64")]);
        let topic = setup.topic(&kafka.topic_with(3, &[("max.message.bytes", "4000")])).await;
        assert_eq!(topic.max_batch_bytes, 4000);
        if client == Client::Rdkafka {
            setup.options.batch_bytes = topic.max_batch_bytes;
        }
        let mut producer = setup.producer(Some(&topic.name)).await;
        producer.begin().unwrap();
        for start in (0..20_000).step_by(2000) {
            producer.send(&numbered(&topic, start..start + 2000)).await.unwrap();
        }
        let stored: i64 = kafka.end_offsets(&topic.name).iter().sum();
        assert!(stored > 19_000, "{client:?} holds {} records of 100 bytes", 20_000 - stored);
        producer.commit().await.unwrap();
        assert_holds(kafka, &topic, 0..20_000, client);
    }
}

#[tokio::test]
async fn a_record_that_the_broker_refuses_is_fatal() {
    let kafka = Kafka::shared();
    for client in CLIENTS {
        let setup = Setup::new(kafka, client, &[]);
        let topic = setup.topic(&kafka.topic_with(1, &[("cleanup.policy", "compact")])).await;
        assert!(topic.needs_key());
        let error = commit(&mut *setup.producer(Some(&topic.name)).await, &numbered(&topic, 0..1)).await.unwrap_err();
        assert!(!error.kind.is_transient() && error.to_string().contains("needs a key"), "{client:?}: {error}");
    }
}

#[tokio::test]
async fn a_batch_that_its_topic_refuses_as_too_large_is_split() {
    let kafka = Kafka::shared();
    for codec in ["none", "lz4"] {
        let setup = Setup::new(kafka, Client::Direct, &[("compression.type", codec)]);
        let seen = setup.topic(&kafka.topic_with(2, &[("max.message.bytes", "3000")])).await;
        // As without the right to see the topic's limit.
        let topic = OutputTopic { max_batch_bytes: 1 << 20, ..seen.as_ref().clone() }.into();
        let mut producer = setup.producer(Some(&seen.name)).await;
        for numbers in [0..20_000, 20_000..21_000] {
            commit(&mut *producer, &numbered(&topic, numbers)).await.unwrap();
        }
        assert_holds(kafka, &topic, 0..21_000, Client::Direct);
    }
}
