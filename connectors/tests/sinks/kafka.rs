use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, ListBuilder, MapBuilder, StringBuilder, StructBuilder,
    TimestampMicrosecondArray,
};
use arrow::array::{BinaryBuilder, StringViewBuilder};
use arrow::datatypes::{DataType, Field};
use tranche_common::{Partition, ShardId, SinkKind, Timestamp, WriterId};
use tranche_connectors::sink::Origin;
use tranche_testkit::{Kafka, Message, Record, unique_name};

use crate::fixture::{
    ATTEMPT, JOB, JobFile, WRITER, assert_refused, assert_rejected, batch, commit, integers, marker, texts,
};

pub fn job(keys: &str) -> JobFile {
    JobFile::new(format!("type = 'kafka'\nkafka.'bootstrap.servers' = '{}'\n{keys}", Kafka::shared().bootstrap()))
}

fn read(topic: &str) -> Vec<Message> {
    Kafka::shared().wait_for_transactions(topic);
    Kafka::shared().read_all(topic)
}

fn headers(rows: &[&[(Option<&str>, Option<&str>)]]) -> ArrayRef {
    let fields = vec![Field::new("key", DataType::Utf8View, true), Field::new("value", DataType::Binary, true)];
    let parts = StructBuilder::new(fields, vec![Box::new(StringViewBuilder::new()), Box::new(BinaryBuilder::new())]);
    let mut lists = ListBuilder::new(parts);
    for row in rows {
        for (name, value) in *row {
            lists.values().field_builder::<StringViewBuilder>(0).unwrap().append_option(*name);
            lists.values().field_builder::<BinaryBuilder>(1).unwrap().append_option(*value);
            lists.values().append(true);
        }
        lists.append(!row.is_empty());
    }
    Arc::new(lists.finish())
}

#[tokio::test]
async fn steering_columns_set_their_parts_and_stay_out_of_the_value() {
    let (topic, other) = (Kafka::shared().topic(1), Kafka::shared().topic(3));
    let began = Timestamp::now().millis();
    let rows = batch([
        ("id", integers([1, 2, 3])),
        ("_key", Arc::new(BinaryArray::from(vec![Some(&b"\x80k"[..]), None, None]))),
        ("_headers", headers(&[&[(Some("h"), Some("1")), (Some("h"), None)], &[], &[]])),
        ("_to_topic", texts([Some(&*other), None, None])),
        ("_to_partition", integers([Some(2), None, None])),
        (
            "_to_timestamp",
            Arc::new(TimestampMicrosecondArray::from(vec![Some(1_234_567), None, None]).with_timezone("UTC")),
        ),
        ("_delete", Arc::new(BooleanArray::from(vec![Some(false), None, Some(true)]))),
    ]);
    assert_eq!(job(&format!("topic = '{topic}'\nkey = 'id'")).write(&rows).await, []);

    let [steered] = &read(&other)[..] else { panic!("one record was steered") };
    assert_eq!((steered.partition, steered.timestamp, steered.text()), (2, 1234, r#"{"id":1}"#));
    assert_eq!(steered.key.as_deref(), Some(&b"\x80k"[..]));
    assert_eq!(steered.headers, [("h".to_owned(), Some(b"1".to_vec())), ("h".to_owned(), None)]);
    let [plain, deleted] = &read(&topic)[..] else { panic!("two records were not") };
    assert_eq!((plain.key.as_deref(), plain.text()), (Some(&b"2"[..]), r#"{"id":2}"#));
    assert!(plain.headers.is_empty() && plain.timestamp >= began);
    assert_eq!((deleted.key.as_deref(), &deleted.value), (Some(&b"3"[..]), &None));
}

#[tokio::test]
async fn text_and_bytes_keep_null_apart_from_empty_and_a_map_gives_headers() {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for _ in 0..3 {
        maps.keys().append_value("from");
        maps.values().append_value("tranche");
        maps.append(true).unwrap();
    }
    let rows = batch([("value", texts([None, Some(""), Some("null")])), ("_headers", Arc::new(maps.finish()))]);
    for format in ["text", "bytes"] {
        let topic = Kafka::shared().topic(1);
        assert_eq!(job(&format!("topic = '{topic}'\nformat = '{format}'")).write(&rows).await, []);
        let found = read(&topic);
        assert_eq!(found[2].headers, [("from".to_owned(), Some(b"tranche".to_vec()))]);
        let values: Vec<_> = found.into_iter().map(|message| message.value).collect();
        assert_eq!(values, [None, Some(Vec::new()), Some(b"null".to_vec())]);
    }
}

#[tokio::test]
async fn a_key_goes_where_another_client_sends_it() {
    let (ours, theirs) = (Kafka::shared().topic(5), Kafka::shared().topic(5));
    job(&format!("topic = '{ours}'\nkey = 'id'")).write(&batch([("id", integers(0..100))])).await;
    let producer = Kafka::shared().producer(&[("partitioner", "murmur2")]);
    (0..100)
        .for_each(|id| producer.queue(&theirs, Record { key: Some(id.to_string().as_bytes()), ..Record::default() }));
    producer.flush();
    let places = |topic| read(topic).into_iter().map(|message| (message.partition, message.key)).collect::<Vec<_>>();
    assert_eq!(places(&ours), places(&theirs));
}

#[tokio::test]
async fn rows_with_no_key_stay_with_their_origin_whichever_lane_writes_them() {
    let topic = Kafka::shared().topic(4);
    let sink = job(&format!("topic = '{topic}'")).start(batch([("id", integers([0]))]).schema()).await.unwrap();
    let source = Partition { source: "t".into(), topic: "in".into(), index: 5 };
    for lane in 0..3 {
        let mut writer = sink.open(JOB, WriterId(lane)).await.unwrap();
        writer.begin(ATTEMPT).await.unwrap();
        for (id, origin) in [(lane, Origin::Partition(&source)), (10 + lane, Origin::Shard(ShardId(64)))] {
            writer.write(&batch([("id", integers([i64::from(id)]))]), origin).await.unwrap();
        }
        writer.commit(&marker(1)).await.unwrap();
    }
    let found: Vec<_> = read(&topic).iter().map(|one| (one.partition, one.json()["id"].as_i64().unwrap())).collect();
    assert_eq!(found, [(1, 0), (1, 1), (1, 2), (2, 10), (2, 11), (2, 12)]);
}

#[tokio::test]
async fn rows_that_kafka_would_refuse_are_rejected_and_spare_their_neighbours() {
    let topic = Kafka::shared().topic_with(2, &[("max.message.bytes", "2000")]);
    let compacted = Kafka::shared().topic_with(1, &[("cleanup.policy", "compact")]);
    let (fits, too_large, missing) = ("x".repeat(1900), "x".repeat(2000), unique_name("missing"));
    let tomorrow = Timestamp::now().millis() + 86_400_000;
    let rows = [
        ("first", None, Some(0), None),
        (&too_large, None, None, None),
        ("", None, Some(2), None),
        ("", None, Some(-1), None),
        ("", Some(missing.as_str()), None, None),
        ("", Some("no spaces"), None, None),
        ("", Some(&compacted), None, None),
        ("", None, None, Some(-5)),
        ("", None, None, Some(tomorrow)),
        ("", None, None, None),
        (&fits, None, Some(0), None),
    ];
    let mut header_rows: [&[_]; 11] = [&[]; 11];
    header_rows[9] = &[(None, Some("nameless"))];
    let rows = batch([
        ("value", texts(rows.map(|row| row.0))),
        ("_to_topic", texts(rows.map(|row| row.1))),
        ("_to_partition", integers(rows.map(|row| row.2))),
        ("_to_timestamp", integers(rows.map(|row| row.3))),
        ("_headers", headers(&header_rows)),
    ]);
    let rejected = job(&format!("topic = '{topic}'\nformat = 'text'")).write(&rows).await;
    let reasons = [
        "max.message.bytes",
        "has 2 partitions",
        "is -1",
        "does not exist",
        "not a valid topic name",
        "compacted",
        "before 1970",
        "message.timestamp.after.max.ms",
        "no name",
    ];
    assert_rejected(&rejected, &(1..).zip(reasons).collect::<Vec<_>>());
    assert_eq!(read(&topic).iter().map(Message::text).collect::<Vec<_>>(), ["first", &fits]);
}

#[tokio::test]
async fn a_partition_that_was_added_meanwhile_is_not_rejected() {
    let topic = Kafka::shared().topic(1);
    let to = |partition: i64| batch([("id", integers([partition])), ("_to_partition", integers([partition]))]);
    let sink = job(&format!("topic = '{topic}'")).start(to(0).schema()).await.unwrap();
    let mut writer = sink.open(JOB, WRITER).await.unwrap();
    commit(&mut *writer, &to(0), &marker(1)).await.unwrap();
    Kafka::shared().add_partitions(&topic, 2);
    tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    commit(&mut *writer, &to(1), &marker(2)).await.unwrap();
    assert_eq!(read(&topic).iter().map(|message| message.partition).collect::<Vec<_>>(), [0, 1]);
}

#[tokio::test]
async fn a_marker_that_the_first_read_missed_stops_the_commit() {
    let topic = Kafka::shared().topic(1);
    let (job, rows) = (job(&format!("topic = '{topic}'")), batch([("id", integers([1]))]));
    let mut writer = job.start(rows.schema()).await.unwrap().open(JOB, WRITER).await.unwrap();
    assert_eq!(writer.marker(), None);

    let (key, value) = (format!("tranche-{}-0", job.name), serde_json::to_vec(&marker(1)).unwrap());
    let missed = Record { partition: Some(0), key: Some(key.as_bytes()), value: Some(&value), ..Record::default() };
    let producer = Kafka::shared().producer(&[]);
    producer.queue(&format!("_tranche-{}", job.name), missed);
    producer.flush();

    let error = commit(&mut *writer, &rows, &marker(1)).await.unwrap_err();
    assert!(error.message.contains("already committed batch 1"), "{error}");
    writer.abort().await;
    assert_eq!((read(&topic).len(), Kafka::shared().read_uncommitted(&topic).len()), (0, 1));
}

#[tokio::test]
async fn at_least_once_uses_no_transaction_and_no_marker() {
    let topic = Kafka::shared().topic(1);
    let (job, rows) =
        (job(&format!("topic = '{topic}'\nguarantee = 'at-least-once'")), batch([("id", integers(0..5))]));
    job.write(&rows).await;
    let sink = job.build(rows.schema()).unwrap();
    assert_eq!(sink.committer().kind(), SinkKind::AtLeastOnce);
    assert_eq!(sink.open(JOB, WRITER).await.unwrap().marker(), None);
    assert_eq!(Kafka::shared().end_offsets(&topic), [5]);
    assert_eq!(Kafka::shared().partition_count(&format!("_tranche-{}", job.name)), 0);
}

#[tokio::test]
async fn a_sink_that_does_not_fit_is_refused_before_the_first_batch() {
    let (plain, compacted) =
        (Kafka::shared().topic(1), Kafka::shared().topic_with(1, &[("cleanup.policy", "compact")]));
    let id = || ("id", integers([1]));
    let start = async |keys: String, rows: arrow::array::RecordBatch| job(&keys).start(rows.schema()).await;
    assert_refused(start("topic = 'no-such-topic'".into(), batch([id()])).await, "no-such-topic does not exist");
    assert_refused(start(format!("topic = '{compacted}'"), batch([id()])).await, "no key");
    let expiring_markers = format!("topic = '{compacted}'\nkey = 'id'\nmarker_topic = '{plain}'");
    assert_refused(start(expiring_markers, batch([id()])).await, "cleanup.policy=delete");

    let with = |keys: &str| format!("topic = '{plain}'\n{keys}");
    assert_refused(start(String::new(), batch([id()])).await, "_to_topic");
    assert_refused(start(with("key = 'ID'"), batch([id()])).await, "use one of: id");
    assert_refused(start(with("kafka.acks = '1'"), batch([id()])).await, "acks");
    assert_refused(start(with(""), batch([id(), ("_to_partition", texts(["0"]))])).await, "must be an integer");
    assert_refused(start(with(""), batch([id(), ("_headers", texts(["h"]))])).await, "_headers");
    assert_refused(start(with(""), batch([("_key", texts(["k"]))])).await, "none to write");
    assert_refused(start(with("format = 'text'"), batch([id(), ("s", texts(["s"]))])).await, "one column");
}

#[tokio::test]
async fn avro_registers_its_schema_and_frames_each_record() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let registry = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let topic = Kafka::shared().topic(1);
    let mut job = job(&format!("topic = '{topic}'\nformat = 'avro'\nsubject = 'out-value'"));
    job.top = format!("[registry]\nurl = 'http://{}'", registry.local_addr().unwrap());
    let serve = async {
        let (mut socket, mut request) = (registry.accept().await.unwrap().0, Vec::new());
        while !request.ends_with(b"}") {
            assert_ne!(socket.read_buf(&mut request).await.unwrap(), 0);
        }
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{\"id\":42}").await.unwrap();
        String::from_utf8(request).unwrap()
    };
    let rows = batch([("id", integers([3])), ("_key", texts(["k"]))]);
    let (request, _) = tokio::join!(serve, job.write(&rows));
    assert!(request.starts_with("POST /subjects/out-value") && !request.contains("_key"), "{request}");
    // The frame, the second branch of a union with null, and 3.
    assert_eq!(read(&topic)[0].value.as_deref(), Some(&[0, 0, 0, 0, 42, 2, 6][..]));
}
