//! Getting in, by each way, and what is said when that fails.

use std::io::{Read, Write};
use std::net::TcpListener;

use tranche_common::job::{KafkaSettings, ReaderChoice};
use tranche_common::{Error, ErrorKind};
use tranche_kafka::{Cluster, OffsetQuery, TopicPartition};
use tranche_testkit::{Access, Certificates, Kafka, free_address, properties};

use crate::support::{READERS, connect_to, numbers, patiently, read, read_topic, task, texts};

/// An empty value removes the property.
fn settings(access: Access, changes: &[(&str, &str)]) -> KafkaSettings {
    let mut settings = Kafka::secured().client_settings(access);
    settings.extend(properties(changes));
    settings.retain(|_, value| !value.is_empty());
    KafkaSettings(settings)
}

async fn refusal(settings: &KafkaSettings) -> Error {
    let cluster = Cluster::new(settings, ReaderChoice::Auto).unwrap();
    patiently(async || cluster.metadata(None).await).await.unwrap_err()
}

#[tokio::test]
async fn both_readers_get_in_by_every_way() {
    let kafka = Kafka::secured();
    let topic = kafka.topic(2);
    let values: Vec<_> = (0..200).map(|number| format!("{number:0>5000}")).collect();
    kafka.send_to(&topic, 1, &values);
    for access in Access::ALL {
        for choice in READERS {
            let cluster = Cluster::new(&settings(access, &[]), choice).unwrap();
            assert!(texts(&read_topic(&cluster, &topic, 150).await) == values, "{access:?}, {choice:?}");
        }
    }
}

#[tokio::test]
async fn certificates_may_be_inline_unchecked_or_left_to_openssl() {
    let kafka = Kafka::secured();
    let topic = kafka.topic(1);
    kafka.send(&topic, numbers(0..3));
    let Certificates { ca, client_cert, client_key, .. } = kafka.certificates();
    let [ca, certificate, key] = [ca, client_cert, client_key].map(|path| std::fs::read_to_string(path).unwrap());
    let inline = [
        ("ssl.ca.location", ""),
        ("ssl.certificate.location", ""),
        ("ssl.key.location", ""),
        ("ssl.ca.pem", &ca),
        ("ssl.certificate.pem", &certificate),
        ("ssl.key.pem", &key),
    ];
    let unchecked = [("ssl.ca.location", ""), ("enable.ssl.certificate.verification", "false")];
    let openssl = [("ssl.providers", "default")];
    for (changes, is_direct) in [(&inline[..], true), (&unchecked, true), (&openssl, false)] {
        let cluster = Cluster::new(&settings(Access::MutualTls, changes), ReaderChoice::Auto).unwrap();
        assert_eq!(cluster.is_direct(), is_direct);
        assert_eq!(texts(&read_topic(&cluster, &topic, 10).await), numbers(0..3));
    }
    let error = Cluster::new(&settings(Access::Tls, &openssl), ReaderChoice::Direct).unwrap_err();
    assert!(error.kind == ErrorKind::BadJob && error.message.contains("ssl.providers"), "{error}");
}

#[tokio::test]
async fn a_refusal_is_fatal_and_names_its_remedy() {
    let strangers = Certificates::generate();
    let stranger = strangers.ca.to_str().unwrap();
    let wrong_password = ("sasl.password", "hunter2");
    let by_librdkafka = ("broker.address.family", "v4");
    for (access, changes, remedy) in [
        (Access::Plain, &[wrong_password][..], "sasl.password"),
        (Access::Scram512OverTls, &[wrong_password], "sasl.password"),
        (Access::Scram256, &[wrong_password, by_librdkafka], "sasl.*"),
        (Access::Tls, &[("ssl.ca.location", stranger)], "ssl.ca.location"),
        (Access::Tls, &[("ssl.ca.location", stranger), by_librdkafka], "ssl.*"),
        (Access::MutualTls, &[("ssl.certificate.location", ""), ("ssl.key.location", "")], "ssl.certificate.location"),
        (Access::Tls, &[("security.protocol", "plaintext")], "security.protocol"),
        (Access::Plain, &[("bootstrap.servers", Kafka::secured().bootstrap())], "security.protocol"),
    ] {
        let error = refusal(&settings(access, changes)).await;
        assert_eq!(error.kind, ErrorKind::Fatal, "{changes:?}: {error}");
        assert!(error.remedy.as_ref().unwrap().contains(remedy) && !error.to_string().contains("hunter2"), "{error}");
    }
    let cluster =
        Cluster::new(&settings(Access::Plain, &[("security.protocol", "plaintext")]), ReaderChoice::Auto).unwrap();
    assert!(cluster.metadata(None).await.unwrap_err().to_string().contains("SASL"));

    let cluster = Cluster::new(&settings(Access::Plain, &[wrong_password]), ReaderChoice::Rdkafka).unwrap();
    assert_eq!(read(&mut *cluster.reader(), &[task("t", 0, 0, 1)]).await.unwrap_err().kind, ErrorKind::Fatal);
}

#[test]
fn incomplete_credentials_are_a_bad_job() {
    let key = std::fs::read_to_string(&Kafka::secured().certificates().client_key).unwrap();
    for (access, change, named) in [
        (Access::Plain, ("sasl.password", ""), "sasl.password"),
        (Access::MutualTls, ("ssl.key.location", ""), "ssl.key.location"),
        (Access::MutualTls, ("ssl.key.location", &key), "ssl.key.pem"),
        (Access::Tls, ("ssl.ca.location", "no-such.pem"), "no-such.pem"),
        (Access::Tls, ("ssl.ca.pem", &key), "ssl.ca"),
    ] {
        let error = Cluster::new(&settings(access, &[change]), ReaderChoice::Auto).unwrap_err();
        let text = error.to_string();
        assert!(error.kind == ErrorKind::BadJob && text.contains(named) && !text.contains("PRIVATE KEY"), "{text}");
    }
}

#[tokio::test]
async fn a_dead_advertised_address_is_named_with_its_broker_and_bootstrap() {
    let kafka = Kafka::secured();
    let ((bootstrap, nowhere), topic) = (kafka.misadvertised(), kafka.topic(1));
    let cluster = connect_to(bootstrap, ReaderChoice::Auto, &[]);
    let asked = cluster.offsets(&[TopicPartition::new(topic, 0)], OffsetQuery::End).await.remove(0).unwrap_err();
    for error in [asked, cluster.check_advertised().await.unwrap_err()] {
        assert_eq!(error.kind, ErrorKind::Outage);
        let parts = [bootstrap, "broker 1", nowhere, "advertised.listeners"];
        assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
    }
    assert_eq!(connect_to(kafka.bootstrap(), ReaderChoice::Auto, &[]).check_advertised().await, Ok(()));
}

#[tokio::test]
async fn a_greeting_with_an_impossible_count_or_an_echo_is_not_kafka() {
    // Length 11, correlation id 1, no error, and four billion APIs.
    const BOAST: [u8; 15] = [0, 0, 0, 11, 0, 0, 0, 1, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f];
    for is_echo in [false, true] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = std::thread::spawn(move || {
            let ((mut socket, _), mut request) = (listener.accept().unwrap(), [0; 1000]);
            let length = socket.read(&mut request).unwrap();
            socket.write_all(if is_echo { &request[..length] } else { &BOAST }).unwrap();
            socket
        });
        let error = connect_to(&address, ReaderChoice::Auto, &[]).metadata(None).await.unwrap_err();
        assert!(error.kind == ErrorKind::Outage && error.message.contains("does not speak Kafka"), "{error}");
        server.join().unwrap();
    }
}

#[tokio::test]
async fn peers_that_are_not_brokers_are_outages_and_are_passed_over() {
    let [silent, web] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [silent_address, web_address] = [&silent, &web].map(|listener| listener.local_addr().unwrap().to_string());
    let server = std::thread::spawn(move || {
        let (mut socket, _) = web.accept().unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        socket
    });
    let closed = free_address();
    for (address, cause) in [(&closed, "refused"), (&silent_address, "no answer"), (&web_address, "does not speak")] {
        let cluster = connect_to(address, ReaderChoice::Auto, &[("socket.connection.setup.timeout.ms", "2000")]);
        let error = cluster.metadata(None).await.unwrap_err();
        assert!(
            error.kind == ErrorKind::Outage && error.message.contains(address) && error.message.contains(cause),
            "{error}"
        );
    }
    server.join().unwrap();
    let list = format!("{silent_address},{closed},{}", Kafka::shared().bootstrap());
    assert_eq!(connect_to(&list, ReaderChoice::Auto, &[]).metadata(Some(&[])).await.unwrap().brokers.len(), 1);
}
