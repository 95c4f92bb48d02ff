//! A range is read exactly, whatever the log holds and wherever the range is cut. Each case runs on both readers.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::iter::repeat_n;

use tranche_testkit::{Producer, Record, Scratch, output_of, unique_name};

use crate::lab::*;

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
/// Until a flush, so that one `send` makes one record batch.
const LINGER: (&str, &str) = ("linger.ms", "30000");

fn transactional(id: &str, codec: &str) -> Producer {
    kafka().producer(&[("transactional.id", id), ("compression.type", codec), LINGER])
}

/// librdkafka sends a batch uncompressed unless that makes it smaller.
fn compressible(numbers: impl IntoIterator<Item = i64>) -> impl Iterator<Item = String> {
    numbers.into_iter().map(|id| json!({"id": id, "padding": "x".repeat(200)}).to_string())
}

fn with_fetch_size(job: Job, bytes: u32) -> Job {
    job.with(json!({"kafka": {"max.partition.fetch.bytes": bytes.to_string()}}))
}

#[test]
fn a_log_that_ends_in_a_transaction_marker_is_finished() {
    let (topic, producer) = (kafka().topic(1), transactional(&unique_name("x"), "none"));
    producer.begin();
    producer.send(&topic, 0, numbered(0..3));
    producer.commit();
    kafka().wait_for_transactions(&topic);

    each(READERS, |reader| {
        let job = Job::reading(&topic).with_reader(reader);
        assert_eq!(job.printed_ids(), [0, 1, 2]);
        assert_eq!(job.offsets(), [4]);
        assert_eq!(job.batches().last().unwrap()["lag"], 0);
    });
}

#[test]
fn commit_abort_commit_gives_the_same_rows_under_every_cap() {
    let (topic, producer) = (kafka().topic(1), transactional(&unique_name("x"), "none"));
    for (numbers, end) in [(0..2, Producer::commit as fn(&_)), (-3..0, Producer::abort), (2..4, Producer::commit)] {
        producer.begin();
        producer.send(&topic, 0, numbered(numbers));
        end(&producer);
    }
    kafka().wait_for_transactions(&topic);

    each(READERS, |reader| {
        for cap in 1..=5 {
            let job = Job::reading(&topic).with_reader(reader).with_cap(cap);
            assert_eq!(job.printed_ids(), [0, 1, 2, 3], "cap {cap}");
            job.assert_ranges_tile(&[10]);
            assert!(cap > 3 || job.tasks().iter().any(|task| task["rows"] == 0), "no range was without rows");
        }
    });
}

#[test]
fn interleaved_transactions_read_as_the_java_consumer_reads_them() {
    let topic = kafka().topic(CODECS.len() as i32);
    each((0..).zip(CODECS), |(partition, codec)| {
        let connect = |name| transactional(&format!("{topic}-{codec}-{name}"), codec);
        let (first, second) = (connect("first"), connect("second"));
        let send = |producer: &Producer, numbers: std::ops::Range<i64>| {
            producer.send(&topic, partition, compressible(numbers.map(|id| 100 * i64::from(partition) + id)));
        };
        first.begin();
        second.begin();
        send(&first, 0..4);
        send(&second, 50..55);
        send(&first, 4..6);
        send(&second, 55..58);
        second.abort();
        second.begin();
        send(&second, 6..9);
        first.commit();
        first.begin();
        send(&first, 60..65);
        second.commit();
        first.abort();

        // 22 records and four markers so far. The next marker ends a transaction that has no records.
        let end = || kafka().end_offsets(&topic)[partition as usize];
        wait_for("the markers", || end() == 26);
        wait_for("an empty abort", || {
            connect("first").abort_unsent(&topic, partition);
            end() > 26
        });
        let first = connect("first");
        first.begin();
        send(&first, 9..12);
        first.commit();
    });
    kafka().wait_for_transactions(&topic);

    let mut consumer = kafka().java_tool("org.apache.kafka.tools.consumer.ConsoleConsumer");
    consumer.args(["--topic", &topic, "--from-beginning", "--isolation-level", "read_committed"]);
    let by_partition = |mut ids: Vec<i64>| {
        ids.sort_by_key(|id| id / 100);
        ids
    };
    // Each partition ends in a committed record, so nothing can follow the 60th.
    let expected = by_partition(ids(&json_lines(&output_of(consumer.args(["--max-messages", "60"])))));
    assert_eq!(expected, (0..5).flat_map(|partition| 100 * partition..100 * partition + 12).collect::<Vec<_>>());

    each(READERS, |reader| {
        for cap in [5, 15, 35, 1000] {
            let job = Job::reading(&topic).with_reader(reader).with_cap(cap);
            assert_eq!(by_partition(job.printed_ids()), expected, "cap {cap}");
            let starts_in_abort = |task: &Value| (5..9).contains(&number(&task["from"]));
            assert!(cap > 15 || job.tasks().iter().any(starts_in_abort), "no range started inside an abort");
        }
    });
}

#[test]
fn compaction_that_cuts_or_empties_batches_leaves_each_survivor_once() {
    let config = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.001")];
    let (topic, producer) = (kafka().topic_with(1, &config), kafka().producer(&[LINGER]));
    let send_batch = |producer: &Producer, batch: i64, survivors: i64| {
        for (place, value) in (0..).zip(numbered(10 * batch..10 * batch + 10)) {
            let key = if place < survivors { format!("{batch}-{place}") } else { "overwritten".to_owned() };
            // A second between batches, so that each one starts a segment.
            let (key, timestamp) = (Some(key.as_bytes()), Some(1_700_000_000_000 + 1000 * batch));
            producer.queue(&topic, Record { key, value: Some(value.as_bytes()), timestamp, ..Record::default() });
        }
        producer.flush();
    };
    for (batch, survivors) in (0..).zip([3, 0, 0, 9, 0, 1]) {
        send_batch(&producer, batch, survivors);
    }
    // The cleaner keeps a producer's last batch as a bare header, with no records in it.
    send_batch(&kafka().producer(&[LINGER]), 6, 0);
    send_batch(&producer, 7, 9);
    send_batch(&producer, 8, 10);
    let survivors: Vec<i64> = [0..3, 30..39, 50..51, 70..90].into_iter().flatten().collect();
    wait_for("compaction", || ids(&rows_in(kafka(), &topic)) == survivors);

    each(READERS, |reader| {
        for (cap, fetch_size) in [(4, 64), (1000, 64), (25, 1 << 20)] {
            let job = with_fetch_size(Job::reading(&topic).with_reader(reader).with_cap(cap), fetch_size);
            assert_eq!(job.printed_ids(), survivors, "cap {cap}, fetches of {fetch_size} bytes");
            job.assert_ranges_tile(&[90]);
        }
    });
}

#[test]
fn an_open_transaction_holds_back_only_its_partition_and_is_named() {
    each(READERS, |reader| {
        let topic = kafka().topic(2);
        let settings = [("transactional.id", &*unique_name("x")), ("transaction.timeout.ms", "600000")];
        let producer = kafka().producer(&settings);
        producer.begin();
        producer.send(&topic, 0, numbered([0, 2]));
        kafka().send_to(&topic, 0, numbered([4]));
        kafka().send_to(&topic, 1, numbered([1, 3, 5]));

        let job = Job::reading(&topic).with_reader(reader).with(json!({"interval": "100ms"}));
        let mut process = job.start(&[]);
        process.wait_for("partition 1's rows", |process| process.rows().len() >= 3);
        let status = process.wait_for_status("the open transaction to be named", |status| {
            status["partitions"][0]["open_transaction"].is_string()
        });
        assert!(status["partitions"][1]["open_transaction"].is_null(), "{status}");
        let shown = Running::spawn(job.command("status").args(["--http", &process.http])).finish().succeeds().stdout;
        assert!(shown.contains("transaction"), "{shown}");
        assert_eq!(ids(&process.rows()), [1, 3, 5]);

        producer.commit();
        process.wait_for("partition 0's rows", |process| process.rows().len() >= 6);
        assert_eq!(ids(&process.stop().rows()), [1, 3, 5, 0, 2, 4]);
    });
}

#[test]
fn compressed_batches_are_trimmed_at_both_ends_even_when_larger_than_a_fetch() {
    let (topic, producer) = (kafka().topic(1), kafka().producer(&[("compression.type", "gzip"), LINGER]));
    for batch in 0..3 {
        producer.send(&topic, 0, compressible(100 * batch..100 * batch + 100));
    }
    // A batch is about 900 bytes: the first size is half of one, and the second cuts the next one short.
    each(READERS, |reader| {
        for (cap, fetch_size) in [(7, 450), (1000, 1300)] {
            let job = with_fetch_size(Job::reading(&topic).with_reader(reader).with_cap(cap), fetch_size);
            assert_eq!(job.printed_ids(), sorted(0..300), "cap {cap}, fetches of {fetch_size} bytes");
            job.assert_ranges_tile(&[300]);
            assert!(job.tasks().iter().all(|task| number(&task["rows"]) <= cap));
        }
    });
}

#[test]
fn every_codec_in_one_partition_is_read_with_default_settings() {
    let (topic, folder) = (kafka().topic(1), Scratch::new("input"));
    for (batch, codec) in (0..).zip(CODECS) {
        let producer = kafka().producer(&[("compression.type", codec), ("enable.idempotence", "false"), LINGER]);
        producer.send(&topic, 0, compressible(100 * batch..100 * batch + 100));
    }
    // librdkafka writes raw snappy. Java frames it, here in several blocks.
    fs::write(folder.join("lines"), compressible(500..1000).map(|line| line + "\n").collect::<String>()).unwrap();
    let mut java = kafka().java_tool("org.apache.kafka.tools.ConsoleProducer");
    java.args(["--topic", &topic, "--compression-codec", "snappy", "--batch-size", "500000", "--timeout", "30000"]);
    output_of(java.stdin(File::open(folder.join("lines")).unwrap()));

    each(READERS, |reader| assert_eq!(Job::reading(&topic).with_reader(reader).printed_ids(), sorted(0..1000)));
}

#[cfg(target_os = "linux")]
#[test]
fn ten_times_the_memory_limit_is_read_within_it() {
    const LIMIT: usize = 100_000_000;
    const SMALL: usize = 400_000;
    const LARGE: usize = (10 * LIMIT - 100 * SMALL).div_ceil(900_000);
    let topic = kafka().topic(2);
    // The small ones come first, so that what is learnt from them is wrong for the rest.
    kafka().send(&topic, repeat_n([b's'; 100], SMALL));
    kafka().send(&topic, repeat_n(&vec![b'l'; 900_000], LARGE));

    for reader in READERS {
        let job = Job::reading(&topic).with_reader(reader).discarding();
        let job = job.with_source(json!({"format": "bytes", "schema": null}));
        let mut process = job.start(&["--until-caught-up", "--slots", "1", "--memory", &format!("{LIMIT}B")]);
        // The pages of a debug build's code would drown what the job allocates, so only anonymous memory counts.
        let mut peak = 0;
        while process.is_running() {
            let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
            let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap_or("0");
            peak = peak.max(1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap());
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        process.finish().succeeds();

        assert!((1..=LIMIT).contains(&peak), "the {reader} reader's job used {peak} bytes");
        assert_eq!(job.total("output_rows") as usize, SMALL + LARGE);
        let batches = job.batches();
        assert!(batches.len() > 1 && (number(&batches[0]["input_rows"]) as usize) < SMALL, "{}", batches[0]);
    }
    kafka().delete_topic(&topic);
}

#[test]
fn one_huge_partition_neither_breaks_the_cap_nor_starves_31_small_ones() {
    let topic = kafka().topic(32);
    kafka().send(&topic, repeat_n("x", 320));
    kafka().send_to(&topic, 0, repeat_n("x", 999_990));
    let job_with_cap =
        |cap| Job::reading(&topic).with_source(json!({"format": "text", "schema": null})).discarding().with_cap(cap);
    let partitions_of = |batches: &[Value]| -> BTreeSet<i64> {
        batches
            .iter()
            .flat_map(|batch| batch["tasks"].as_array().unwrap())
            .map(|task| number(&task["partition"]))
            .collect()
    };
    let largest_batch = |job: &Job| job.batches().iter().map(|batch| number(&batch["input_rows"])).max().unwrap();

    let roomy = job_with_cap(10_000);
    roomy.run(&[]).succeeds();
    assert!(largest_batch(&roomy) <= 10_000);
    assert_eq!(partitions_of(&roomy.batches()[..1]).len(), 32);
    assert_eq!(roomy.total("input_rows"), 1_000_310);

    // With fewer offsets a batch than partitions, they must take turns.
    let tight = job_with_cap(8);
    let mut process = tight.start(&[]);
    process.wait_for("100 batches", |_| tight.batches().len() >= 100);
    process.stop();
    assert!(largest_batch(&tight) <= 8);
    assert_eq!(partitions_of(&tight.batches()[..12]).len(), 32);
    assert_eq!(tight.offsets()[1..], [10; 31]);
}
