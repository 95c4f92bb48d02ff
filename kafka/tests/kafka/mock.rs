//! librdkafka's mock cluster: the demo's broker, and the only way here to meet the protocol of old brokers.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Code};
use tranche_common::job::ReaderChoice;
use tranche_common::{ErrorKind, Offset};
use tranche_kafka::{EmbeddedBroker, TopicPartition};
use tranche_testkit::PATIENCE;

use crate::support::{READERS, connect_to, numbers, read, read_topic, task, texts};

#[tokio::test]
async fn the_embedded_broker_serves_a_job() {
    let broker = EmbeddedBroker::start(&[("lines", 3)]).unwrap();
    let values = numbers(0..90);
    for round in 0..3 {
        let fed: Vec<_> = (0..90).filter(|n| n % 30 / 10 == round).map(|n| (n as i32 / 30, &values[n])).collect();
        broker.feed("lines", &fed).await.unwrap();
    }
    let partitions = [TopicPartition::new("lines", 2)];
    let at = |offset| [(partitions[0].clone(), Offset(offset))];
    for choice in READERS {
        let cluster = connect_to(broker.bootstrap(), choice, &[]);
        assert_eq!(texts(&read_topic(&cluster, "lines", 7).await), values, "{choice:?}");
        assert!(cluster.metadata(Some(&["absent".into()])).await.unwrap().topics.is_empty());
        assert_eq!(cluster.wait_for_data(&at(29), PATIENCE).await.unwrap(), at(30));
        assert_eq!(cluster.wait_for_data(&at(30), Duration::from_millis(100)).await, None);
        assert_eq!(cluster.open_transactions(&partitions).await, [Ok(None)]);
        cluster.commit("demo", &at(30), "id").await.unwrap();
        assert_eq!(cluster.committed("demo", &partitions).await.unwrap()[0].as_ref().unwrap().offset, Offset(30));
    }
}

#[tokio::test]
async fn the_versions_of_kafka_1_are_enough_and_passing_errors_are_retried() {
    let mock = MockCluster::new(2).unwrap();
    mock.create_topic("t", 1, 2).unwrap();
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", mock.bootstrap_servers()).create().unwrap();
    for value in numbers(0..20) {
        producer.send(BaseRecord::<(), _>::to("t").payload(&value)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    for (api, newest) in
        [(Api::Fetch, 6), (Api::Metadata, 5), (Api::ListOffsets, 2), (Api::OffsetCommit, 3), (Api::OffsetFetch, 3)]
    {
        mock.apiversion(api, Some(0), Some(newest)).unwrap();
    }
    let cluster = connect_to(&mock.bootstrap_servers(), ReaderChoice::Direct, &[]);
    let passing = [
        Code::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        Code::RD_KAFKA_RESP_ERR__TRANSPORT,
        Code::RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE,
    ];
    mock.request_errors(Api::Fetch, &passing);
    assert_eq!(texts(&read_topic(&cluster, "t", 7).await), numbers(0..20));
    cluster.commit("g", &[(TopicPartition::new("t", 0), Offset(20))], "").await.unwrap();
    assert!(cluster.committed("g", &[TopicPartition::new("t", 0)]).await.unwrap()[0].is_some());

    mock.request_errors(Api::Fetch, &[Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    assert_eq!(read(&mut *cluster.reader(), &[task("t", 0, 0, 1)]).await.unwrap_err().kind, ErrorKind::Fatal);

    mock.apiversion(Api::Fetch, Some(0), Some(3)).unwrap();
    let ancient = connect_to(&mock.bootstrap_servers(), ReaderChoice::Direct, &[]);
    let error = read(&mut *ancient.reader(), &[task("t", 0, 0, 1)]).await.unwrap_err();
    assert!(error.kind == ErrorKind::Fatal && error.message.contains("no version of Fetch"), "{error}");
}

#[tokio::test]
async fn a_brokers_own_failure_on_a_fetch_passes_and_a_corrupt_log_fails_the_attempt() {
    let mock = MockCluster::new(1).unwrap();
    mock.create_topic("t", 1, 1).unwrap();
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", mock.bootstrap_servers()).create().unwrap();
    producer.send(BaseRecord::<(), _>::to("t").payload("0")).unwrap();
    producer.flush(PATIENCE).unwrap();
    let cluster = connect_to(&mock.bootstrap_servers(), ReaderChoice::Direct, &[]);

    mock.request_errors(Api::Fetch, &[Code::RD_KAFKA_RESP_ERR_UNKNOWN; 100]);
    let error = read(&mut *cluster.reader(), &[task("t", 0, 0, 1)]).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Outage, "{error}");
    mock.clear_request_errors(Api::Fetch);
    mock.request_errors(Api::Fetch, &[Code::RD_KAFKA_RESP_ERR_INVALID_MSG; 100]);
    let error = read(&mut *cluster.reader(), &[task("t", 0, 0, 1)]).await.unwrap_err();
    assert!(error.kind == ErrorKind::Retry && error.to_string().contains("log is corrupt"), "{error}");
}
