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
