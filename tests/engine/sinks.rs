//! What the Kafka and PostgreSQL sinks write, and when they write nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use tranche_testkit::{Message, Postgres, Record, unique_name};

use crate::lab::*;

#[test]
fn a_filter_from_kafka_to_kafka_keeps_order_and_resumes() {
    each(READERS, |reader| {
        let (topic, output) = (kafka().topic(4), kafka().topic(1));
        let sql = json!({"sql": "SELECT id / 3 AS id FROM t WHERE id % 3 = 0"});
        let job = Job::reading(&topic).writing(&output).with_reader(reader).with_cap(5000).with(sql);
        for (start, executors) in [(0, "2"), (12_000, "1")] {
            kafka().send(&topic, numbered(start..start + 12_000));
            job.run(&["--executors", executors]).succeeds();
        }
        assert_once_in_order(&rows_in(kafka(), &output), 8000, 4);
        job.assert_ranges_tile(&[6000; 4]);
        assert_eq!(sorted(kafka().group_offsets(&job.name, &topic).into_values()), [6000; 4]);
        assert!(kafka().end_offsets(&output)[0] > 8000, "no transaction was used");
    });
}

#[test]
fn at_least_once_uses_no_transaction() {
    let output = kafka().topic(1);
    let job = Job::reading(&topic_of(2, 100)).writing(&output).with(json!({"sink": {"guarantee": "at-least-once"}}));
    job.run(&[]).succeeds();
    assert_once_in_order(&rows_in(kafka(), &output), 100, 2);
    assert_eq!(kafka().end_offsets(&output), [100]);
}

#[test]
fn at_least_once_runs_ahead_of_the_journal_and_repeats_only_after_a_kill() {
    each([false, true], |is_killed| {
        let (topic, output) = (kafka().topic(2), kafka().topic(1));
        let job = Job::reading(&topic).writing(&output).with(json!({"sink": {"guarantee": "at-least-once"}}));
        let feeder = Feeder::start(kafka(), &topic);
        for _ in 0..3 {
            let mut process = job.start(&[]);
            job.advance(&mut process);
            if is_killed { process.kill() } else { drop(process.stop()) }
        }
        let sent = feeder.finish();
        job.run(&[]).succeeds();

        let (mut rows, mut seen) = (rows_in(kafka(), &output), BTreeSet::new());
        rows.retain(|row| seen.insert(number(&row["id"])) || !is_killed);
        assert_once_in_order(&rows, sent, 2);
    });
}

#[test]
fn keys_headers_partitions_timestamps_and_tombstones_pass_through() {
    let (topic, producer) = (kafka().topic(2), kafka().producer(&[]));
    let plain = Record { partition: Some(1), timestamp: Some(1_700_000_000_123), ..Record::default() };
    let headers = [("h", Some(&b"1"[..])), ("h", None), ("é", Some(b""))];
    producer.queue(&topic, Record { key: Some(b"\x80k"), value: Some(b"\xff\0"), headers: &headers, ..plain });
    producer.queue(&topic, Record { value: Some(b""), ..plain });
    producer.queue(&topic, Record { key: Some(b""), partition: Some(0), ..plain });
    producer.flush();

    each(READERS, |reader| {
        let (unused, output) = (kafka().topic(1), kafka().topic(2));
        let metadata = ["partition", "timestamp", "key", "headers"];
        let source = json!({"format": "bytes", "schema": null, "metadata": metadata, "tombstones": "keep"});
        let sql = format!(
            "SELECT value, _key, _headers, '{output}' AS _to_topic, _partition AS _to_partition, \
             _timestamp AS _to_timestamp, _tombstone AS _delete FROM t"
        );
        let job = Job::reading(&topic).with_reader(reader).with_source(source).writing(&unused);
        job.with(json!({"sql": sql, "sink": {"format": "bytes"}})).run(&[]).succeeds();

        kafka().wait_for_transactions(&output);
        let parts = |topic| -> Vec<Message> {
            kafka().read_all(topic).into_iter().map(|message| Message { offset: 0, ..message }).collect()
        };
        assert_eq!(parts(&output), parts(&topic));
        assert_eq!(parts(&unused), []);
    });
}

#[test]
fn a_trickle_over_32_partitions_costs_a_transaction_a_slot_and_silence_costs_nothing() {
    let output = kafka().topic(1);
    let job = Job::reading(&topic_of(32, 32)).writing(&output).with(json!({"interval": "50ms"}));
    let mut process = job.start(&["--slots", "2"]);
    process.wait_for("the first rows", |_| job.total("output_rows") == 32);
    kafka().send(&job.topic, numbered(32..64));
    process.wait_for("the next rows", |_| job.total("output_rows") == 64);
    assert_once_in_order(&rows_in(kafka(), &output), 64, 32);
    let transactions = kafka().end_offsets(&output)[0] - 64;
    assert!(transactions <= 2 * job.batches().len() as i64, "{transactions} transactions");

    let markers = format!("_tranche-{}", job.name);
    kafka().wait_for_transactions(&markers);
    let newest_file = || files_in(&job.checkpoint()).pop_last();
    let written = || (kafka().end_offsets(&output), kafka().end_offsets(&markers), job.batches().len(), newest_file());
    let last_tick = |status: &Value| status["last_tick_seconds"].as_f64().unwrap();
    let (before, since) = (written(), last_tick(&process.wait_for_status("a status", |_| true)));
    process.wait_for_status("a second of ticks", |status| last_tick(status) > since + 1.0);
    assert!(written() == before, "an idle job wrote something");
}

#[test]
fn a_full_producer_queue_is_backpressure_and_no_failure() {
    let topic = topic_of(1, 3000);
    each(READERS, |reader| {
        let (output, proxy) = (kafka().topic(1), Proxy::start());
        let job = Job::reading(&topic).with_reader(reader).writing(&output).connecting_to(&proxy.address);
        // The output is about 25 times this queue.
        let queue = json!({"queue.buffering.max.kbytes": "16", "batch.size": "4096", "linger.ms": "0"});
        let job = job.with(json!({"sql": "SELECT id, repeat('x', 120) AS padding FROM t", "sink": {"kafka": queue}}));
        proxy.hold(Request::Produce);
        let job = job.unthrottled();
        let mut process = job.start(&["--until-caught-up"]);
        process.wait_for("the first write", |_| proxy.waiting() > 0);
        std::thread::sleep(Duration::from_secs(1));
        proxy.deliver_all();

        process.finish().succeeds();
        assert!(job.tasks().iter().all(|task| task["attempts"] == 1));
        assert_once_in_order(&rows_in(kafka(), &output), 3000, 1);
    });
}

fn upserting(changes: &[(i64, &str)]) -> (Job, String) {
    let (topic, table) = (kafka().topic(1), unique_name("t"));
    kafka().send(&topic, changes.iter().map(|(id, note)| json!({"id": id, "note": note}).to_string()));
    let sink = json!({"type": "postgres", "url": Postgres::shared().url(), "table": table, "key": ["id"]});
    (Job::reading(&topic).with_source(json!({"schema": "id BIGINT, note TEXT"})).with_sink(sink).unthrottled(), table)
}

#[test]
fn a_nul_in_postgres_text_is_a_bad_record_that_names_its_offset_and_column() {
    let changes: Vec<_> = (0..50).map(|id| (id, if id == 37 { "a\0b" } else { "fine" })).collect();
    let (job, table) = upserting(&changes);
    let count = || Postgres::shared().query(&format!("SELECT count(*) FROM {table}"));
    job.run(&[]).exits(3).says(&[&job.topic, "offset 37", "note"]);
    assert_eq!(count(), [["0"]]);

    let job = job.with_source(json!({"on_bad_record": "skip"}));
    job.run(&[]).succeeds();
    assert_eq!(count(), [["49"]]);
    assert_eq!(job.total("bad_rows"), 1);
}

#[test]
fn one_key_twice_in_a_batch_leaves_its_last_row_in_postgres() {
    let (job, table) = upserting(&[(1, "first"), (2, "only"), (1, "second"), (1, "'); DROP TABLE t; --")]);
    job.run(&[]).succeeds();
    assert_eq!(job.batches().len(), 1);
    let rows = Postgres::shared().query(&format!("SELECT id, note FROM {table} ORDER BY id"));
    assert_eq!(rows, [["1", "'); DROP TABLE t; --"], ["2", "only"]]);
}

#[test]
fn a_postgres_column_that_is_altered_under_a_job_gets_the_right_values_and_rounds_aloud() {
    let (topic, table, postgres) = (kafka().topic(1), unique_name("t"), Postgres::shared());
    let pooler = postgres.pooler("transaction");
    let sink = json!({"type": "postgres", "url": pooler.url, "table": table});
    let job = Job::reading(&topic).with_source(json!({"schema": "id BIGINT, v DOUBLE"})).with_sink(sink);
    let mut process = job.start(&[]);
    kafka().send(&topic, [json!({"id": 1, "v": 100}).to_string()]);
    process.wait_for("the first row", |_| job.total("output_rows") == 1);
    postgres.query(&format!("ALTER TABLE {table} ALTER v TYPE numeric(12,2)"));
    kafka().send(&topic, [json!({"id": 2, "v": 200}), json!({"id": 3, "v": 1.005})].map(|row| row.to_string()));
    process.wait_for("the next rows", |_| job.total("output_rows") == 3);
    assert_eq!(postgres.query(&format!("SELECT v FROM {table} ORDER BY id")), [["100.00"], ["200.00"], ["1.01"]]);
    assert_eq!(process.log().matches("rounds values of its column `v`").count(), 1, "{}", process.log());
}

#[test]
fn a_first_batch_that_the_broker_refuses_is_not_lost_behind_a_second() {
    let cases = READERS.into_iter().flat_map(|reader| [(reader, "exactly-once"), (reader, "at-least-once")]);
    each(cases, |(reader, guarantee)| {
        let (topic, output, proxy) = (topic_of(1, 20), kafka().topic(1), Proxy::start());
        let job = Job::reading(&topic).writing(&output).connecting_to(&proxy.address).with_reader(reader);
        // librdkafka sends a second batch only while under five records await an answer.
        let job = job.unthrottled().with(json!({"sink": {"guarantee": guarantee, "kafka": {"batch.size": "1"}}}));
        proxy.refuse_once(&output);
        proxy.hold(Request::Produce);
        let mut process = job.start(&["--until-caught-up"]);
        process.wait_for("the first batch", |_| proxy.has_refused());
        // A client that does not wait for the answer sends the second meanwhile.
        std::thread::sleep(std::time::Duration::from_secs(1));
        proxy.deliver_all();
        process.finish().succeeds();
        let mut found = sorted(ids(&rows_in(kafka(), &output)));
        if guarantee == "at-least-once" {
            found.dedup();
        }
        assert!(found.iter().copied().eq(0..20), "{} rows, from id {:?}", found.len(), found.first());
    });
}
