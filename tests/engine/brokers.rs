//! Brokers under a quota, or with answers that are false or empty.

use tranche_testkit::{output_of, unique_name};

use crate::lab::*;

#[test]
fn under_a_quota_a_batch_that_outlasts_its_transaction_gives_way_to_smaller_ones() {
    let (topic, output, client) = (kafka().topic(1), kafka().topic(1), unique_name("client"));
    kafka().send(&topic, (0..2000).map(|id| json!({"id": id, "pad": "x".repeat(1000)}).to_string()));
    let quota =
        ["--alter", "--add-config", "producer_byte_rate=100000", "--entity-type", "clients", "--entity-name", &client];
    output_of(kafka().java_tool("org.apache.kafka.tools.ConfigCommand").args(quota));

    let producer = json!({"client.id": client, "transaction.timeout.ms": "3000", "batch.size": "20000"});
    let job = Job::reading(&topic).with_source(json!({"schema": "id BIGINT, pad TEXT"})).unthrottled();
    let job = job.with_sink(json!({"type": "kafka", "topic": output, "kafka": producer}));
    job.run(&[]).succeeds().says(&["transaction.timeout.ms", "smaller batches follow", "throttles Produce"]);
    assert_once_in_order(&rows_in(kafka(), &output), 2000, 1);
}

#[test]
fn one_false_end_offset_neither_rewinds_a_job_nor_ends_it() {
    let (proxy, topic) = (Proxy::start(), topic_of(1, 333));
    let job = Job::reading(&topic).connecting_to(&proxy.address).with_source(json!({"on_data_loss": "skip"}));
    assert_eq!(job.printed_ids().len(), 333);
    for end in 334..340 {
        kafka().send(&topic, numbered([end - 1]));
        proxy.falsify_once(end);
        assert_eq!(job.printed_ids(), [end - 1]);
        assert!(proxy.has_falsified());
    }
}

#[test]
fn a_range_whose_end_brings_nothing_ends_if_its_topic_is_compacted_and_fails_if_not() {
    each([("direct", "compact"), ("rdkafka", "compact"), ("direct", "delete")], |(reader, policy)| {
        let (proxy, topic) = (Proxy::start(), kafka().topic_with(1, &[("cleanup.policy", policy)]));
        let producer = kafka().producer(&[]);
        for value in numbered(0..340) {
            let value = Some(value.as_bytes());
            producer.queue(&topic, tranche_testkit::Record { key: value, value, ..Default::default() });
        }
        producer.flush();
        proxy.hide_records(333, 340);
        let job = Job::reading(&topic).connecting_to(&proxy.address).with_reader(reader).with_cap(333);
        if policy == "compact" {
            assert_eq!((job.printed_ids(), job.offsets()), (Vec::from_iter(0..333), vec![340]));
        } else {
            job.run(&[]).exits(1).says(&["[333, 340)", "tranche seek"]);
        }
    });
}
