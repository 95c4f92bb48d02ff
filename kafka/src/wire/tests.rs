//! A broker that limits sessions and grants its SASL user nothing.

use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;
use tranche_common::job::{KafkaSettings, ReaderChoice};
use tranche_common::{ErrorKind, Offset, Partition, Task};
use tranche_testkit::{Access, Kafka, KafkaOptions, properties};

use super::{Client, WireConfig};
use crate::{Chunk, Cluster, TopicPartition};

const SESSION: Duration = Duration::from_secs(3);

#[tokio::test]
async fn sessions_are_renewed_and_denied_access_is_fatal() {
    let settings = properties(&[
        ("connections.max.reauth.ms", &SESSION.as_millis().to_string()),
        ("super.users", "User:ANONYMOUS"),
    ]);
    let kafka = Kafka::start(KafkaOptions { is_secured: true, settings, ..KafkaOptions::default() });
    futures::join!(outlives_its_session(&kafka, Access::Plain), outlives_its_session(&kafka, Access::Scram512OverTls));

    let topic = kafka.topic(1);
    kafka.send(&topic, ["secret"]);
    let partition = Partition { source: "s".into(), topic: topic.as_str().into(), index: 0 };
    let task =
        Task { partition, topic_id: None, from: Offset(0), until: Offset(1), leader_epoch: Some(0), sequence: 0 };
    for choice in [ReaderChoice::Direct, ReaderChoice::Rdkafka] {
        let cluster = Cluster::new(&KafkaSettings(kafka.client_settings(Access::Plain)), choice).unwrap();
        let mut reader = cluster.reader();
        reader.start(std::slice::from_ref(&task));
        let errors = [
            reader.next(&mut Chunk::default()).await.unwrap_err(),
            cluster.metadata(Some(&[topic.as_str().into()])).await.unwrap_err(),
            cluster.commit("g", &[(TopicPartition::from(&task.partition), Offset(1))], "").await.unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind, ErrorKind::Fatal, "{choice:?}: {error}");
            assert!(error.remedy.is_some_and(|remedy| remedy.contains("grant")));
        }
    }
}

/// A broker hangs up on the first request after a session's end, and nothing here would connect again.
async fn outlives_its_session(kafka: &Kafka, access: Access) {
    let client = Client::new(WireConfig::new(&KafkaSettings(kafka.client_settings(access))).unwrap());
    let mut connection = client.connect(&client.config().bootstrap[0]).await.unwrap();
    let (began, mut renewals) = (Instant::now(), 0);
    while renewals < 2 {
        assert!(began.elapsed() < 20 * SESSION, "the broker did not limit the session");
        tokio::time::sleep(SESSION / 3).await;
        renewals += u32::from(connection.must_reauthenticate());
        let answer = connection.call(&MetadataRequest::default(), 4).await.unwrap();
        assert_eq!(answer.brokers.len(), 1);
    }
}
