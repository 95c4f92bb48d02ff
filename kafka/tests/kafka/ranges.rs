//! Both readers on plain, compressed and compacted logs, against what librdkafka's consumer sees.

use std::process::Stdio;
use std::time::Duration;

use tranche_common::job::ReaderChoice;
use tranche_kafka::Chunk;
use tranche_testkit::{Kafka, Record, wait_for};

use crate::heap;
use crate::support::{READERS, connect, numbers, plan, read, read_topic, task, texts};

const ONE_BATCH: (&str, &str) = ("linger.ms", "10000");

#[tokio::test]
async fn every_part_of_a_record_comes_through() {
    let kafka = Kafka::shared();
    for kind in ["CreateTime", "LogAppendTime"] {
        let (topic, producer) =
            (kafka.topic_with(1, &[("message.timestamp.type", kind)]), kafka.producer(&[ONE_BATCH]));
        let headers: &[(&str, Option<&[u8]>)] = &[("h", Some(b"1")), ("h", None), ("", Some(b""))];
        for record in [
            Record {
                key: Some(b"\x80k"),
                value: Some(b"\xff\0"),
                timestamp: Some(9_000),
                headers,
                ..Record::default()
            },
            Record { key: Some(b""), value: Some(b""), timestamp: Some(5), ..Record::default() },
            Record { timestamp: Some(1_700_000_000_000), ..Record::default() },
        ] {
            producer.queue(&topic, record);
        }
        producer.flush();
        let expected = kafka.read_all(&topic);
        assert_eq!((expected.len(), expected[0].headers.len(), &expected[2].value), (3, 3, &None));
        for choice in READERS {
            let cluster = connect(kafka, choice, &[]);
            assert_eq!(read_topic(&cluster, &topic, 2).await, expected, "{choice:?}");
            let (mut reader, mut chunk) = (cluster.reader(), Chunk::default());
            reader.start(&[task(&topic, 0, 0, 1)]);
            assert!(reader.next(&mut chunk).await.unwrap());
            assert_eq!(chunk.records[0].is_log_append_time, kind == "LogAppendTime");
        }
    }
}

#[tokio::test]
async fn every_codec_in_one_partition() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let values: Vec<_> = (0..600).map(|number| format!("{number:0>400}")).collect();
    for (codec, values) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(values.chunks(100)) {
        kafka.producer(&[("compression.type", codec), ONE_BATCH]).send(&topic, 0, values);
    }
    let mut java = kafka.java_tool("org.apache.kafka.tools.ConsoleProducer");
    java.args(["--topic", &topic, "--compression-codec", "snappy", "--batch-size", "100000"]);
    let mut java = java.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    std::io::Write::write_all(&mut java.stdin.take().unwrap(), values[500..].join("\n").as_bytes()).unwrap();
    assert!(java.wait().unwrap().success());

    for choice in READERS {
        for cap in [37, 1000] {
            assert_eq!(texts(&read_topic(&connect(kafka, choice, &[]), &topic, cap).await), values, "{choice:?}");
        }
    }
}

#[tokio::test]
async fn batches_are_trimmed_cut_and_oversized() {
    let kafka = Kafka::shared();
    let (topic, producer) = (kafka.topic(3), kafka.producer(&[("compression.type", "lz4"), ONE_BATCH]));
    let noise = |number: usize| {
        format!("{:032x}", (number as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
    };
    for batch in 0..9 {
        producer.send(&topic, batch as i32 % 3, (100 * batch..100 * batch + 100).map(noise));
    }
    let expected = kafka.read_all(&topic);
    // A batch takes about 4,000 bytes.
    for (bytes, cap) in [("2000", 7), ("2000", 1000), ("6000", 1000)] {
        for choice in READERS {
            let cluster = connect(kafka, choice, &[("max.partition.fetch.bytes", bytes), ("fetch.max.bytes", bytes)]);
            assert_eq!(read_topic(&cluster, &topic, cap).await, expected, "{choice:?}, {bytes} bytes");
        }
    }
}

#[tokio::test]
async fn each_survivor_of_compaction_is_read_once() {
    let kafka = Kafka::shared();
    let config = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.001")];
    let (topic, producer) = (kafka.topic_with(1, &config), kafka.producer(&[ONE_BATCH]));
    let write = |keys: &[&str]| {
        for key in keys {
            producer.queue(&topic, Record { key: Some(key.as_bytes()), value: Some(b"v"), ..Record::default() });
        }
        producer.flush();
        std::thread::sleep(Duration::from_millis(150));
    };
    // The first batch loses its last records, the second all, and the third its first.
    for keys in [&["first", "a", "b"][..], &["a"; 30], &["b", "a", "middle"], &["a", "b"], &["last"]] {
        write(keys);
    }
    wait_for("compaction", || kafka.read_all(&topic).len() == 5);
    let expected = kafka.read_all(&topic);
    assert_eq!(expected.iter().map(|message| message.offset).collect::<Vec<_>>(), [0, 35, 36, 37, 38]);
    for choice in READERS {
        for (bytes, cap) in [("1", 2), ("1", 100), ("1000000", 7)] {
            let cluster = connect(kafka, choice, &[("max.partition.fetch.bytes", bytes)]);
            assert_eq!(read_topic(&cluster, &topic, cap).await, expected, "{choice:?}, cap {cap}");
        }
    }
}

#[tokio::test]
async fn a_lane_has_any_mix_of_tasks_and_may_be_abandoned() {
    let kafka = Kafka::shared();
    let (one, other) = (kafka.topic(2), kafka.topic(1));
    kafka.send_to(&one, 0, numbers(0..30_000));
    kafka.send_to(&other, 0, numbers(0..10));
    let ranges = [(&one, 0, 5, 9), (&other, 0, 2, 10), (&one, 1, 0, 0), (&one, 0, 9, 20_000), (&one, 0, 1, 7)];
    let tasks = ranges.map(|(topic, index, from, until)| task(topic, index, from, until));
    for choice in READERS {
        let mut reader = connect(kafka, choice, &[]).reader();
        reader.start(&[task(&one, 0, 0, 30_000)]);
        assert!(reader.next(&mut Chunk::default()).await.unwrap());
        for (read, (_, _, from, until)) in read(&mut *reader, &tasks).await.unwrap().iter().zip(ranges) {
            assert_eq!(texts(&read.messages), numbers(from as usize..until as usize), "{choice:?}");
        }
        assert!(read(&mut *reader, &[]).await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn a_large_backlog_streams_in_bounded_memory() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(32);
    let producer = kafka.producer(&[("linger.ms", "100")]);
    producer.send(&topic, 0, std::iter::repeat_n([b'x'; 100], 300_000));
    let large = vec![b'y'; 900_000];
    (1..32).for_each(|partition| producer.send(&topic, partition, [&large, &large]));

    for choice in READERS {
        let cluster = connect(kafka, choice, &[]);
        let (tasks, mut reader, mut chunk) = (plan(&cluster, &topic).await, cluster.reader(), Chunk::default());
        let mut positions = vec![0; 32];
        heap::take();
        reader.start(&tasks);
        while reader.next(&mut chunk).await.unwrap() {
            assert!(chunk.data.len() < 2 << 20 && chunk.records.len() <= Chunk::FULL_RECORDS);
            for record in &chunk.records {
                let size = if chunk.task == 0 { 100 } else { large.len() };
                assert_eq!((record.offset.0, record.value.length as usize), (positions[chunk.task], size));
                positions[chunk.task] += 1;
            }
        }
        let usage = heap::take();
        assert_eq!(positions, kafka.end_offsets(&topic));
        if choice == ReaderChoice::Direct {
            assert!(usage.peak_bytes < 16 << 20 && usage.allocations < 20_000, "{usage:?}");
            // Each response is one allocation, so this also bounds what was fetched and thrown away.
            assert!(usage.total_bytes < 130_000_000, "{usage:?}");
        }
    }
}

#[tokio::test]
async fn a_small_range_fetches_little_past_its_end() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.producer(&[("batch.size", "16000")]).send(&topic, 0, std::iter::repeat_n([b'x'; 100], 50_000));
    let mut reader = connect(kafka, ReaderChoice::Direct, &[]).reader();
    heap::take();
    for from in [0, 20_000] {
        assert_eq!(read(&mut *reader, &[task(&topic, 0, from, from + 10)]).await.unwrap()[0].messages.len(), 10);
    }
    let usage = heap::take();
    assert!(usage.total_bytes < 300_000, "{usage:?}");
}

#[tokio::test]
async fn small_ranges_of_many_backlogs_fetch_about_a_batch_each() {
    const PARTITIONS: i32 = 100;
    const BATCH_BYTES: usize = 20_000;
    let kafka = Kafka::shared();
    let (topic, producer) = (kafka.topic(PARTITIONS), kafka.producer(&[("batch.num.messages", "1")]));
    (0..PARTITIONS).for_each(|partition| producer.send(&topic, partition, [[b'x'; BATCH_BYTES]; 10]));
    let tasks: Vec<_> = (0..PARTITIONS).map(|partition| task(&topic, partition, 0, 1)).collect();
    let mut reader = connect(kafka, ReaderChoice::Direct, &[("fetch.max.bytes", "500000")]).reader();
    let (mut chunk, mut records) = (Chunk::default(), 0);
    heap::take();
    reader.start(&tasks);
    while reader.next(&mut chunk).await.unwrap() {
        records += chunk.records.len();
    }
    let usage = heap::take();
    assert_eq!(records, tasks.len());
    assert!(usage.total_bytes < 3 * BATCH_BYTES * tasks.len(), "{usage:?}");
}

#[tokio::test]
async fn a_reader_with_little_memory_gives_each_record_once_as_they_grow() {
    let kafka = Kafka::shared();
    let (topic, producer) = (kafka.topic(2), kafka.producer(&[("compression.type", "zstd")]));
    let sizes = || [(10, 9000), (5000, 400), (300_000, 20)].into_iter().flat_map(|(size, count)| vec![size; count]);
    let values = Vec::from_iter(sizes().enumerate().map(|(n, size)| format!("{n}{}", "x".repeat(size))));
    (0..2).for_each(|partition| producer.send(&topic, partition, &values));
    for choice in READERS {
        let cluster = connect(kafka, choice, &[]);
        for read in read(&mut *cluster.reader_for(0, None), &plan(&cluster, &topic).await).await.unwrap() {
            assert!(texts(&read.messages) == values, "{choice:?}");
        }
    }
}

#[tokio::test]
async fn a_thousand_partitions_share_one_lane() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1000);
    kafka.send(&topic, numbers(0..3000));
    let expected: Vec<_> =
        (0..1000).flat_map(|first| [first, first + 1000, first + 2000]).map(|n| n.to_string()).collect();
    for choice in READERS {
        heap::take();
        assert_eq!(texts(&read_topic(&connect(kafka, choice, &[]), &topic, 2).await), expected, "{choice:?}");
        assert!(heap::take().peak_bytes < 16 << 20);
    }
    kafka.delete_topic(&topic);
}
