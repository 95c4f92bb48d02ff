use tranche_common::job::EpochUnit;
use tranche_connectors::infer::{Inferred, infer};

use crate::support::*;

fn of<V: AsRef<[u8]>>(samples: &[V]) -> Inferred {
    infer(&Vec::from_iter(samples.iter().map(AsRef::as_ref)))
}

#[tokio::test]
async fn the_inferred_schema_reads_every_good_sample() {
    let samples = [
        r#"{"userId":1709294400,"created_at":1709294400,"price":1,"seen":"2024-03-01","o":{"x":[]},"mixed":1,"big":1}"#,
        r#"{"price":2.5,"seen":"2024-03-01T12:00:00Z","o":{"x":[true],"a b":null},"mixed":{},"big":18446744073709551616}"#,
        r#"{"cut":"#,
    ];
    let expected = concat!(
        "userId BIGINT, created_at TIMESTAMP, price DOUBLE, seen TIMESTAMP, ",
        r#"o STRUCT<x ARRAY<BOOLEAN>, "a b" TEXT>, mixed TEXT, big DECIMAL(38,0)"#
    );
    let inferred = of(&samples);
    assert_eq!((inferred.format, inferred.epoch_units["created_at"]), ("json", EpochUnit::Seconds));
    assert_eq!(inferred.schema.unwrap(), expected);
    let found = read(&(json_source(expected) + "epoch_unit = 's'"), &samples[..2]).await;
    assert!(found.iter().all(|row| row.starts_with('{')), "{found:?}");
}

#[test]
fn the_format_is_told_from_the_bytes() {
    let told = |inferred: Inferred| (inferred.format, inferred.needs_registry);
    assert_eq!(told(of(&records("avro_versions"))), ("avro", true));
    assert_eq!(told(of(&records("framed_protobuf"))), ("protobuf", true));
    assert_eq!(told(of(&records("framed_json"))), ("json", false));
    assert_eq!(told(of(&records("bare_avro"))), ("bytes", false));
    assert_eq!(told(of(&["some words", "42", r#"{"a":1}"#])), ("text", false));
    assert_eq!(told(of(&["{}"])), ("text", false));
    assert_eq!(told(infer(&[])), ("text", false));
}

#[test]
fn arrays_of_events_give_their_columns_and_each_time_its_unit() {
    let inferred = of(&[r#"[{"ts":1709294400000,"x":NaN},{"o":{"sent_at":1709294400000000},"x":-Infinity}]"#]);
    assert_eq!(inferred.schema.unwrap(), "ts TIMESTAMP, x DOUBLE, o STRUCT<sent_at TIMESTAMP>");
    assert_eq!(
        inferred.epoch_units,
        [("ts".into(), EpochUnit::Millis), ("o.sent_at".into(), EpochUnit::Micros)].into()
    );
}
