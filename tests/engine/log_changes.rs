//! The log changes under the job. The case of a partition with no leader is in `three_brokers.rs`.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::lab::*;

/// A job that stopped at 100, on a topic that now holds `[150, 200)`.
fn job_behind_expiry(reader: &str) -> Job {
    let job = Job::reading(&topic_of(1, 100)).with_reader(reader);
    assert_eq!(job.printed_ids().len(), 100);
    kafka().send(&job.topic, numbered(100..200));
    kafka().delete_records(&job.topic, 0, 150);
    job
}

#[test]
fn expired_records_stop_the_job_or_are_skipped_and_recorded() {
    each(READERS, |reader| {
        let job = job_behind_expiry(reader);
        let refusal = job.run(&[]).exits(3).says(&[&job.topic, "[100, 150)", "on_data_loss"]);
        assert_eq!((refusal.rows().len(), job.offsets()), (0, vec![100]));

        let job = job.with_source(json!({"on_data_loss": "skip"}));
        assert_eq!(job.printed_ids(), sorted(150..200));
        let status = job.start(&[]).ready().wait_for_status("a status", |_| true);
        assert_eq!(status["totals"]["lost_records"], 50, "the loss outlives the run that found it");
    });
}

#[test]
fn seeking_to_available_steps_over_expired_records_only() {
    let job = job_behind_expiry("direct");
    job.call("seek", &["--to", "available"]).succeeds();
    assert_eq!(job.offsets(), [100]);
    job.call("seek", &["--to", "available", "--yes"]).succeeds();
    assert_eq!(job.printed_ids(), sorted(150..200));
}

#[test]
fn a_half_committed_batch_whose_input_expired_is_settled() {
    let (topic, output, proxy) = (topic_of(2, 200), kafka().topic(1), Proxy::start());
    let job = Job::reading(&topic).writing(&output).connecting_to(&proxy.address).unthrottled();
    proxy.hold(Request::EndTxn);
    let mut process = job.start(&["--slots", "2"]);
    process.wait_for("both lanes to commit", |_| proxy.waiting() == 2);
    process.kill();
    proxy.deliver_one();
    proxy.lose_all();
    kafka().delete_records(&topic, 0, 40);
    kafka().delete_records(&topic, 1, 40);

    job.run(&[]).exits(3).says(&["[0, 40)"]);
    let job = job.with_source(json!({"on_data_loss": "skip"}));
    job.run(&[]).succeeds();
    let found = sorted(ids(&rows_in(kafka(), &output)));
    let committed_partition = found[0];
    assert_eq!(found, sorted((0..200).filter(|id| *id >= 80 || id % 2 == committed_partition)));
}

#[test]
fn a_recreated_topic_is_detected_by_its_id_whatever_its_size() {
    each([("fewer records", 2, 4), ("more records", 2, 100), ("fewer partitions", 1, 10)], |(_, partitions, count)| {
        let job = Job::reading(&topic_of(2, 20));
        job.run(&[]).succeeds();
        kafka().delete_topic(&job.topic);
        kafka().create_topic(&job.topic, partitions, &[]);
        kafka().send(&job.topic, numbered(0..count));

        assert!(job.run(&[]).exits(3).says(&[&job.topic, "seek"]).rows().is_empty());
        job.call("seek", &["--to", "earliest", "--yes"]).succeeds();
        assert_eq!(sorted(job.printed_ids()), sorted(0..count));
    });
}

#[test]
fn a_topic_recreated_under_a_running_job_stops_it() {
    let job = Job::reading(&topic_of(1, 5));
    let mut process = job.start(&[]);
    process.wait_for("the first batch", |_| job.total("input_rows") == 5);
    kafka().delete_topic(&job.topic);
    kafka().create_topic(&job.topic, 1, &[]);
    kafka().send(&job.topic, numbered(100..150));
    assert_eq!(ids(&process.finish().exits(3).says(&["seek"]).rows()), sorted(0..5));
}

#[test]
fn partitions_added_after_a_start_at_latest_are_read_from_their_beginning() {
    each(READERS, |reader| {
        let job = Job::reading(&topic_of(1, 5)).with_reader(reader).with_source(json!({"start": "latest"}));
        let mut process = job.start(&[]).ready();
        // Paused, the job cannot find the partitions while they are still empty.
        process.signal(Signal::SIGSTOP);
        kafka().add_partitions(&job.topic, 3);
        kafka().send(&job.topic, numbered(100..130));
        process.signal(Signal::SIGCONT);
        process.wait_for("the new records", |process| process.rows().len() >= 30);
        assert_eq!(sorted(ids(&process.stop().rows())), sorted(100..130));
    });
}

#[test]
fn a_start_at_latest_survives_a_kill_before_the_first_batch() {
    let job = Job::reading(&topic_of(2, 6)).with_source(json!({"start": "latest"}));
    job.start(&[]).ready().kill();
    assert!(job.batches().is_empty());
    kafka().send(&job.topic, numbered(100..110));
    assert_eq!(sorted(job.printed_ids()), sorted(100..110));
}

#[test]
fn deleting_the_consumer_group_changes_nothing() {
    let job = Job::reading(&topic_of(1, 10));
    let mirrored = || kafka().group_offsets(&job.name, &job.topic).get(&0).copied();
    job.run(&[]).succeeds();
    assert_eq!(mirrored(), Some(10));
    kafka().delete_group(&job.name);
    assert_eq!(mirrored(), None);

    kafka().send(&job.topic, numbered(10..15));
    assert_eq!(job.printed_ids(), sorted(10..15));
    assert_eq!(mirrored(), Some(15));
}

#[test]
fn a_mirror_that_the_broker_rejects_is_not_fatal() {
    let job = Job::reading(&topic_of(1, 10));
    // While a group has a member, Kafka takes its offsets from members only.
    let config = kafka().client_config(&[("group.id", &job.name), ("enable.auto.commit", "false")]);
    let member: BaseConsumer = config.create().unwrap();
    member.subscribe(&[&job.topic]).unwrap();
    wait_for("the member to join", || {
        member.poll(Duration::from_millis(50));
        member.assignment().unwrap().count() > 0
    });

    assert_eq!(job.printed_ids(), sorted(0..10));
    assert!(kafka().group_offsets(&job.name, &job.topic).is_empty(), "the mirror was not rejected");
}

#[test]
fn a_dead_advertised_address_is_named_with_its_broker_and_the_bootstrap_address() {
    let kafka = Kafka::secured();
    let (topic, (bootstrap, advertised)) = (kafka.topic(1), kafka.misadvertised());
    each(READERS, |reader| {
        let job = Job::on(kafka, &topic).with_reader(reader).connecting_to(bootstrap);
        job.run(&[]).exits(1).says(&[bootstrap, "broker 1", advertised, "no address that it advertises"]);
    });
}
