//! Debezium's envelopes in the forms that the test with a real one does not meet.

use serde_json::json;
use tranche_common::Offset;
use tranche_kafka::Chunk;

use crate::avro_resolution::record;
use crate::registry_stub::Registry;
use crate::support::*;

const SETTINGS: &str = "envelope = 'debezium'\nprimary_key = ['id']";

type Parts = (Vec<u8>, Option<Vec<u8>>);

/// The row's two columns and whether it is a delete, and the warnings.
async fn changes(source: &str, records: &[Parts]) -> (Vec<String>, Vec<String>) {
    let (mut decoder, mut chunk) = (resolve(source).await.unwrap().decoder(&[0, 1, 2]), Chunk::default());
    for (offset, (key, value)) in (0..).zip(records) {
        chunk.push(Offset(offset), NOON_MS, Some(key), value.as_deref(), [].into_iter());
    }
    let warnings = try_decode(&mut decoder, &chunk).await.unwrap().warnings;
    let rows = outcomes(&mut decoder, &chunk).await;
    (rows.iter().map(|row| row.replace("change is a delete", "gone")).collect(), warnings)
}

#[tokio::test]
async fn avro_gives_the_columns_of_a_row_and_the_key_of_a_tombstone() {
    let registry = Registry::start().await;
    let price = json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2});
    let (row, source) =
        (record("Value", json!({"id": "int", "price": price})), json!({"ts_ms": "long", "lsn": ["null", "long"]}));
    let envelope = json!({"before": ["null", row], "after": ["null", "Value"], "source": record("Source", source), "op": "string"});
    let value = registry.add("t-value", json!({"schema": record("Envelope", envelope).to_string()}));
    let key = registry.add("t-key", json!({"schema": record("Key", json!({"id": "int"})).to_string()}));
    let (key, framed) = ([&key, &[14][..]].concat(), |body: &[u8]| Some([&value, body].concat()));
    let (create, delete) = ([0, 2, 14, 4, 4, 0xd2, 2, 2, 8, 2, b'c'], [2, 14, 2, 0, 0, 2, 0, 2, b'd']);
    let records = [(key.clone(), framed(&create)), (key.clone(), framed(&delete)), (key, None)];
    for schema in ["", "schema = 'id INT, price DECIMAL(9,2)'"] {
        let (rows, warnings) =
            changes(&registry.source("t", &format!("format = 'avro'\n{SETTINGS}\n{schema}")), &records).await;
        let gone = r#"{"id":7,"price":null,"gone":true}"#;
        assert_eq!(
            (rows, warnings),
            (vec![r#"{"id":7,"price":12.34,"gone":false}"#.to_owned(), gone.into(), gone.into()], vec![])
        );
    }
}

#[tokio::test]
async fn a_key_that_changes_in_an_update_is_deleted_and_what_is_no_change_is_bad() {
    let values = [
        r#"{"op":"u","before":{"id":1},"after":{"id":2,"v":5}}"#,
        r#"{"id":1,"v":5}"#,
        r#"{"op":"c","after":{"v":5}}"#,
    ];
    let mut records = Vec::from_iter(values.map(|value| (b"{\"id\":1}".to_vec(), Some(value.into()))));
    records.push((b"Struct{id=1}".to_vec(), None));
    let (rows, warnings) = changes(&(json_source("id INT, v INT") + SETTINGS), &records).await;
    let expected =
        [r#"{"id":1,"v":5,"gone":true}"#, r#"{"id":2,"v":5,"gone":false}"#, "bad: \"upsert\"", "bad: primary_key"];
    assert_outcomes(&rows, &expected);
    assert!(warnings.iter().any(|warning| warning.contains("a tombstone deletes nothing")), "{warnings:?}");
}

#[tokio::test]
async fn a_wider_kafka_key_and_flagged_deletes_are_warned_of() {
    let (source, wrapped) = (json_source("id INT, v INT"), r#"{"schema":{"type":"struct"},"payload":{"id":1}}"#);
    let record = |key: &str, value: &str| [(key.into(), Some(value.into()))];
    let change = r#"{"op":"c","after":{"id":1,"v":5}}"#;
    for (key, is_wider) in [(r#"{"tenant":"a","id":1}"#, true), (r#"{"id":1}"#, false), (wrapped, false)] {
        let (_, warnings) = changes(&(source.clone() + SETTINGS), &record(key, change)).await;
        assert_eq!(
            warnings.iter().map(|text| text.contains("tenant")).collect::<Vec<_>>(),
            vec![true; is_wider.into()]
        );
    }
    let flagged = record("1", r#"{"id":1,"v":null,"__deleted":"true"}"#);
    let (_, warnings) = changes(&(source + "envelope = 'upsert'"), &flagged).await;
    assert!(warnings.iter().any(|warning| warning.contains("WHERE __deleted")), "{warnings:?}");
}
