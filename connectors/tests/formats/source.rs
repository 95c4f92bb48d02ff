//! What every format shares: metadata, keys, tombstones, event time and dead letters.

use tranche_common::{Offset, Timestamp};
use tranche_connectors::dead_letter::{self, DeadLetters};
use tranche_kafka::Chunk;

use crate::registry_stub::Registry;
use crate::support::*;

fn keyed(records: &[(Option<&[u8]>, Option<&str>)]) -> Chunk {
    let mut chunk = Chunk::default();
    for (offset, (key, value)) in (0..).zip(records) {
        chunk.push(Offset(offset), NOON_MS, *key, value.map(str::as_bytes), [].into_iter());
    }
    chunk
}

fn with_headers() -> Chunk {
    let mut chunk = Chunk::default();
    let headers: [(&[u8], Option<&[u8]>); 2] = [(b"h", Some(b"1")), (b"h", None)];
    chunk.push(Offset(10), NOON_MS, Some(b"\x80k"), Some("né".as_bytes()), headers.into_iter());
    chunk.push(Offset(11), NOON_MS, None, Some(b"\xFF"), headers.into_iter());
    chunk.push(Offset(12), NOON_MS, None, None, headers.into_iter());
    chunk.push(Offset(14), -1, None, Some(b""), [].into_iter()).is_log_append_time = true;
    chunk
}

#[tokio::test]
async fn metadata_follows_the_rows_past_bad_records_and_tombstones() {
    let all = "metadata = ['headers', 'topic', 'partition', 'offset', 'timestamp', 'timestamp_type', 'key']";
    let format = resolve(all).await.unwrap();
    let expected = [
        concat!(
            r#"{"value":"né","_topic":"topic","_partition":3,"_offset":10,"_timestamp":"2024-03-01T12:00:00Z","#,
            r#""_timestamp_type":"CreateTime","_key":"gGs=","_headers":[{"key":"h","value":"MQ=="},{"key":"h","value":null}]}"#
        ),
        "bad: not valid UTF-8",
        concat!(
            r#"{"value":"","_topic":"topic","_partition":3,"_offset":14,"_timestamp":null,"#,
            r#""_timestamp_type":"LogAppendTime","_key":null,"_headers":[]}"#
        ),
    ];
    assert_outcomes(&outcomes(&mut every_column(&format), &with_headers()).await, &expected);
    let reordered = [r#"{"_offset":10,"value":"né"}"#, "bad: UTF-8", r#"{"_offset":14,"value":""}"#];
    assert_outcomes(&outcomes(&mut format.decoder(&[3, 0]), &with_headers()).await, &reordered);
    assert_outcomes(&outcomes(&mut format.decoder(&[]), &with_headers()).await, &["{}", "bad: UTF-8", "{}"]);
    assert!(outcomes(&mut every_column(&format), &Chunk::default()).await.is_empty());
}

#[tokio::test]
async fn a_dead_letter_keeps_its_bytes_origin_and_reason() {
    let mut letters = DeadLetters::default();
    letters.push(&partition(), &with_headers(), 0, "a\0b");
    letters.push_origin("t", None, None, "late");
    assert_eq!(letters.len(), 2);
    let batch = letters.finish();
    assert_eq!(batch.schema(), dead_letter::schema());
    let expected = [
        concat!(
            r#"{"source":"t","topic":"topic","partition":3,"offset":10,"timestamp":"2024-03-01T12:00:00Z","key":"gGs=","#,
            r#""value":"bsOp","headers":[{"key":"h","value":"MQ=="},{"key":"h","value":null}],"reason":"a\\0b"}"#
        ),
        concat!(
            r#"{"source":"t","topic":null,"partition":null,"offset":null,"timestamp":null,"key":null,"value":null,"#,
            r#""headers":null,"reason":"late"}"#
        ),
    ];
    assert_outcomes(&json_lines(&batch), &expected);
    assert!(letters.is_empty() && letters.bytes() == 0);
}

#[tokio::test]
async fn a_kept_tombstone_has_its_decoded_key_and_null_columns() {
    let settings = "tombstones = 'keep'\nevent_time = 'ts'\nkey = { format = 'json', schema = 'id INT NOT NULL' }";
    let format = resolve(&(json_source("ts TIMESTAMP NOT NULL") + settings)).await.unwrap();
    let (key, value) = (Some(&br#"{"id":1}"#[..]), Some(r#"{"ts":0}"#));
    let chunk = keyed(&[(key, None), (Some(b"{}"), value), (key, Some("{}")), (None, value)]);
    let expected = [
        r#"{"ts":null,"_key":{"id":1},"_tombstone":true}"#,
        "bad: column _key.id: it is NOT NULL",
        "bad: column ts: it is NOT NULL",
        r#"{"ts":"1970-01-01T00:00:00Z","_key":null,"_tombstone":false}"#,
    ];
    assert_outcomes(&outcomes(&mut every_column(&format), &chunk).await, &expected);
}

#[tokio::test]
async fn a_key_that_is_one_value_is_not_a_struct() {
    let registry = Registry::start().await;
    for (format, key) in [("text", b"k1".to_vec()), ("avro", records("avro_keys").remove(0))] {
        let source = resolve(&registry.source("events", &format!("key = {{ format = '{format}' }}"))).await.unwrap();
        let found = outcomes(&mut every_column(&source), &keyed(&[(Some(&key), Some("a")), (None, Some("b"))])).await;
        assert_outcomes(&found, &[r#"{"value":"a","_key":"k1"}"#, r#"{"value":"b","_key":null}"#]);
    }
}

#[tokio::test]
async fn a_null_or_distant_event_time_is_bad_and_moves_nothing() {
    let format = resolve(&(json_source("id INT, ts TIMESTAMP") + "event_time = 'ts'")).await.unwrap();
    let hour = 3_600_000;
    let times = [
        (NOON_MS + hour).to_string(),
        (NOON_MS + hour + 1).to_string(),
        r#""9999-01-01""#.into(),
        "null".into(),
        "5".into(),
    ];
    let chunk = chunk(times.iter().enumerate().map(|(id, time)| format!(r#"{{"id":{id},"ts":{time}}}"#)));
    let mut decoder = format.decoder(&[0]);
    let expected =
        [r#"{"id":0}"#, "bad: max_future", "bad: max_future", "bad: column ts: the event time is null", r#"{"id":4}"#];
    assert_outcomes(&outcomes(&mut decoder, &chunk).await, &expected);
    assert_eq!(
        try_decode(&mut decoder, &chunk).await.unwrap().max_event_time,
        Some(Timestamp::from_millis(NOON_MS + hour))
    );
}

#[tokio::test]
async fn kafkas_timestamp_can_be_the_event_time() {
    let format = resolve("format = 'bytes'\nmetadata = ['timestamp']\nevent_time = '_timestamp'").await.unwrap();
    assert_eq!(format.event_time_column(), Some(1));
    let decoded = try_decode(&mut format.decoder(&[0]), &with_headers()).await.unwrap();
    assert_eq!((decoded.records, decoded.bad[0].record), (vec![0, 1], 3));
    assert_eq!(decoded.max_event_time, Some(Timestamp::from_millis(NOON_MS)));
}

#[tokio::test]
async fn a_source_that_cannot_work_is_refused_with_the_remedy() {
    for (source, cause) in [
        (json_source("Ts TIMESTAMP") + "event_time = 'ts'", "in the same case: Ts"),
        (json_source("ts BIGINT") + "event_time = 'ts'", "BIGINT and not TIMESTAMP"),
        (json_source("_offset INT") + "metadata = ['offset']", "_offset is both"),
        (json_source("a WHAT"), r#"source t: schema: column "a""#),
        ("format = 'avro'\nschema_file = 'absent.avsc'".into(), "absent.avsc"),
    ] {
        let message = refusal(&source).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn javas_integer_keys() {
    let (long, int) = (i64::MIN.to_be_bytes(), (-7i32).to_be_bytes());
    let chunk = keyed(&[(Some(&long), Some("")), (Some(&int), Some("")), (None, Some(""))]);
    for (format, expected) in [
        ("long", [r#"{"_key":-9223372036854775808}"#, r#"bad: format = "int""#, r#"{"_key":null}"#]),
        ("int", [r#"bad: format = "long""#, r#"{"_key":-7}"#, r#"{"_key":null}"#]),
    ] {
        let source = resolve(&format!("key = {{ format = '{format}' }}")).await.unwrap();
        assert_outcomes(&outcomes(&mut source.decoder(&[1]), &chunk).await, &expected);
    }
}

#[tokio::test]
async fn an_array_of_events_is_read_whole_or_not_at_all() {
    let settings = "event_time = 'ts'\nmetadata = ['offset']\nkey = { format = 'text' }";
    let format = resolve(&(json_source("n INT, ts TIMESTAMP") + settings)).await.unwrap();
    let chunk = keyed(&[
        (Some(b"a"), Some(r#" [ {"n":1,"ts":7}, {"ts":5,"n":2} ] "#)),
        (Some(b"b"), Some("[]")),
        (Some(b"c"), Some(r#"[{"n":3,"ts":99},{"n":"x","ts":1}]"#)),
        (Some(b"d"), Some(r#"[{"n":4},{"n":5,"ts":99}]"#)),
        (Some(b"e"), Some(r#"[{"n":6,"ts":99},7]"#)),
        (Some(b"f"), Some(r#"[{"n":8,"ts":1}]"#)),
        (Some(b"g"), Some(r#"{"n":9,"ts":1}"#)),
    ]);
    let mut decoder = format.decoder(&[0, 2, 3]);
    let expected = [
        r#"{"n":1,"_offset":0,"_key":"a"}"#,
        r#"{"n":2,"_offset":0,"_key":"a"}"#,
        "bad: column n: expected INT",
        "bad: the event time is null",
        "bad: a JSON object for each event",
        r#"{"n":8,"_offset":5,"_key":"f"}"#,
        r#"{"n":9,"_offset":6,"_key":"g"}"#,
    ];
    assert_outcomes(&outcomes(&mut decoder, &chunk).await, &expected);
    assert_eq!(try_decode(&mut decoder, &chunk).await.unwrap().max_event_time, Some(Timestamp::from_millis(7)));
    // With no column read, the wrong value of `n` does no harm.
    assert_eq!(try_decode(&mut format.decoder(&[]), &chunk).await.unwrap().records, [0, 0, 2, 2, 5, 6]);

    let (key, events) = (vec![b'k'; 1 << 20], format!("[{}]", [r#"{"ts":1}"#; 65].join(",")));
    assert_outcomes(&outcomes(&mut decoder, &keyed(&[(Some(&key), Some(&events))])).await, &["bad: limit of 64 MiB"]);
}

#[tokio::test]
async fn each_column_may_have_its_own_epoch_unit() {
    let columns = "a TIMESTAMP, b TIMESTAMP, o STRUCT<c ARRAY<TIMESTAMP>>";
    let units = "epoch_unit = { b = 'us', o.c = 's', '_key.d' = 's' }\nkey = { format = 'json', schema = 'd TIME' }";
    let format = resolve(&(json_source(columns) + units)).await.unwrap();
    let chunk = keyed(&[(
        Some(br#"{"d":"1430"}"#),
        Some(r#"{"a":1709294400000,"b":1709294400000000,"o":{"c":[1709294400]}}"#),
    )]);
    let row =
        r#"{"a":NOON,"b":NOON,"o":{"c":[NOON]},"_key":{"d":"00:23:50"}}"#.replace("NOON", r#""2024-03-01T12:00:00Z""#);
    assert_outcomes(&outcomes(&mut every_column(&format), &chunk).await, &[&row]);
    let message = refusal(&(json_source(columns) + "epoch_unit = { B = 'us' }")).await;
    assert!(message.contains(r#"epoch_unit names "B""#) && message.contains("a, b, o.c"), "{message}");
}
