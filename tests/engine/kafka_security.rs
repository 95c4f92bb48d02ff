//! TLS and SASL to a real broker, and secrets that stay where they are.

use std::fs;

use tranche_testkit::{Access, Certificates, Postgres, Resource, Right, unique_name};

use crate::lab::*;

/// A job that takes its password from a variable.
pub fn secured_job(topic: &str, access: Access) -> Job {
    let mut settings = Kafka::secured().client_settings(access);
    settings.entry("sasl.password".into()).and_modify(|password| *password = "${KAFKA_PASSWORD}".into());
    let mut job = Job::on(Kafka::secured(), topic).with(json!({"kafka": settings}));
    job.variables.insert("KAFKA_PASSWORD", Kafka::PASSWORD.into());
    job
}

pub fn secured_topic(count: i64) -> String {
    let topic = Kafka::secured().topic(2);
    Kafka::secured().send(&topic, numbered(0..count));
    topic
}

#[test]
fn both_readers_read_and_write_over_tls_client_certificates_plain_and_scram() {
    let (kafka, topic) = (Kafka::secured(), secured_topic(100));
    // The Kafka crate's tests read and write by every way in.
    for access in [Access::MutualTls, Access::Plain, Access::Scram512OverTls] {
        each(READERS.map(|reader| (access, reader)), |(access, reader)| {
            let output = kafka.topic(1);
            let job = secured_job(&topic, access).with_reader(reader).writing(&output);
            job.run(&["--slots", "1"]).succeeds();
            assert_once_in_order(&rows_in(kafka, &output), 100, 2);
            assert_eq!(sorted(kafka.group_offsets(&job.name, &topic).into_values()), [50, 50]);
        });
    }
}

#[test]
fn a_wrong_password_an_unknown_authority_and_a_missing_certificate_are_named() {
    let (topic, strangers) = (secured_topic(2), Certificates::generate());
    let cases = [
        (Access::Plain, json!({"sasl.password": "wr0ng-w0rd"}), "authentication failed"),
        (Access::Scram512OverTls, json!({"sasl.password": "wr0ng-w0rd"}), "authentication failed"),
        (Access::Tls, json!({"ssl.ca.location": strangers.ca}), "certificate"),
        (Access::MutualTls, json!({"ssl.certificate.location": null, "ssl.key.location": null}), "certificate"),
    ];
    each(
        READERS.iter().flat_map(|reader| cases.iter().map(move |case| (reader, case))),
        |(reader, (access, change, cause))| {
            let job = secured_job(&topic, *access).with_reader(reader).with(json!({"kafka": change}));
            let refusal = job.run(&[]).gets_refused();
            assert!(refusal.stderr.to_lowercase().contains(cause), "{}", refusal.stderr);
            assert!(refusal.stdout.is_empty() && !refusal.stderr.contains("wr0ng-w0rd"));
        },
    );
}

#[test]
fn each_missing_right_stops_the_job_and_the_documented_ones_are_enough() {
    let kafka = Kafka::secured();
    each(READERS, |reader| {
        let (topic, output) = (secured_topic(10), kafka.topic(1));
        let job = secured_job(&topic, Access::Plain).with(json!({"kafka": {"sasl.username": Kafka::GUEST}}));
        let job = job.with_reader(reader).writing(&output);
        let (markers, ids) = (format!("_tranche-{}", job.name), format!("tranche-{}-", job.name));
        // A topic that may be seen but not used is refused only once a batch runs, so those rights come last.
        for (rights, resource, name) in [
            (&[Right::Describe][..], Resource::Topic, &topic),
            (&[Right::Describe], Resource::Topic, &output),
            (&[Right::Read, Right::Write, Right::Create, Right::Alter], Resource::Topic, &markers),
            (&[Right::Write], Resource::TransactionalId, &ids),
            (&[Right::Read], Resource::Topic, &topic),
            (&[Right::Write], Resource::Topic, &output),
        ] {
            job.run(&["--slots", "1"]).exits(1).says(&[name, "denied", "grant"]);
            kafka.grant(rights, resource, name);
        }
        job.run(&["--slots", "1"]).succeeds().says(&["cannot mirror"]);
        assert_once_in_order(&rows_in(kafka, &output), 10, 2);

        kafka.grant(&[Right::Read], Resource::Group, &job.name);
        job.run(&["--slots", "1"]).succeeds();
        assert_eq!(sorted(kafka.group_offsets(&job.name, &topic).into_values()), [5, 5]);
    });
}

#[test]
fn secrets_reach_no_log_checkpoint_marker_or_page() {
    let (postgres, topic) = (Postgres::shared(), secured_topic(10));
    let secrets = [Kafka::PASSWORD, Postgres::PASSWORD, "the-t0ken-s3cr3t"];
    each(READERS, |reader| {
        let table = unique_name("t");
        // One secret comes from a variable, one from a file, and the token from its own variable.
        let sink = json!({"type": "postgres", "url": "${file:database.url}", "table": table});
        let mut job = secured_job(&topic, Access::Scram256).with_reader(reader).with_sink(sink);
        fs::write(job.folder.join("database.url"), postgres.secured_url() + "?sslmode=require\n").unwrap();
        job.variables.extend([("TRANCHE_TOKEN", secrets[2].to_owned()), ("TRANCHE_LOG", "trace".to_owned())]);

        let check = job.call("check", &[]).succeeds();
        let (executor, mut driver) = (job.executor("e", &[]), job.driver(0, &[]));
        driver.wait_for("the rows", |_| job.total("output_rows") == 10);
        assert_eq!(postgres.query(&format!("SELECT count(*) FROM {table}")), [["10"]]);

        let mut traces =
            vec![check.stdout, check.stderr, postgres.query("SELECT * FROM tranche_markers").concat().concat()];
        traces.extend(["/", "/metrics", "/api/v1/status", "/api/v1/batches"].map(|path| driver.get(path).unwrap()));
        traces.extend([driver.stop().stderr, executor.stop().stderr]);
        traces.extend(files_in(&job.checkpoint()).values().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
        for secret in secrets {
            let leak = traces.iter().flat_map(|trace| trace.lines()).find(|line| line.contains(secret));
            assert_eq!(leak, None);
        }
    });
}

#[test]
fn a_mistake_beside_a_password_does_not_show_it() {
    let job = Job::reading("unused");
    let mistakes = [
        json!({"kafka": {"sasl.pasword": "hunter2"}}),
        json!({"kafka": {"sasl.pasword": null}, "sink": {"format": null, "type": "postgres", "table": "t", "url": "postgres//u:hunter2@h"}}),
    ];
    mistakes.into_iter().fold(job, |job, mistake| {
        let job = job.with(mistake);
        let refusal = job.call("check", &["--offline"]).exits(2);
        assert!(!refusal.stderr.contains("hunter2"), "{}", refusal.stderr);
        job
    });
}
