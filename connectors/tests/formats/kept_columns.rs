//! A job that began under 0.1.0 keeps the columns that 0.1.0 gave it.

use std::collections::BTreeMap;

use serde_json::json;
use tranche_connectors::schema::to_sql;

use crate::avro_resolution::record;
use crate::registry_stub::Registry;
use crate::support::*;

const PROTO: &str =
    "syntax = 'proto3'; import 'google/protobuf/struct.proto'; message M { google.protobuf.Struct v = 1; }";
const STRUCT: &str =
    "v STRUCT<fields MAP<TEXT, STRUCT<null_value TEXT, number_value DOUBLE, string_value TEXT, bool_value BOOLEAN>>>";

#[tokio::test]
async fn a_pin_keeps_its_columns() {
    let zoned = json!({"type": "string", "connect.name": "io.debezium.time.ZonedTimestamp"});
    let twins = json!([record("a.E", json!({"x": "int"})), record("b.E", json!({"y": "int"}))]);
    let avro = record("R", json!({"at": zoned, "e": twins})).to_string();
    let combined = json!({"properties": {"a": {}}, "allOf": [{"properties": {"b": {}}}]}).to_string();
    for (kind, schema, earlier, today) in [
        (
            "AVRO",
            &*avro,
            "at TEXT, e STRUCT<E STRUCT<x INT>>",
            r#"at TIMESTAMP, e STRUCT<"a.E" STRUCT<x INT>, "b.E" STRUCT<y INT>>"#,
        ),
        ("PROTOBUF", PROTO, STRUCT, "v TEXT"),
        ("JSON", &combined, "a TEXT", "a TEXT, b TEXT"),
    ] {
        let registry = Registry::start().await;
        registry.add("t-value", json!({"schemaType": kind, "schema": schema}));
        let source = registry.source("t", &format!("format = '{}'", kind.to_lowercase()));
        let stored =
            BTreeMap::from([("t-value".to_owned(), json!({"schema_type": kind, "schema": schema}).to_string())]);
        let mut pinned = stored.clone();
        assert_eq!(to_sql(&resolve_for(&source, &mut pinned, true).await.unwrap().schema()), earlier);
        assert_eq!(pinned, stored);

        pinned.clear();
        for is_resumed in [false, true] {
            assert_eq!(to_sql(&resolve_for(&source, &mut pinned, is_resumed).await.unwrap().schema()), today);
        }
    }
}

#[tokio::test]
async fn a_schema_file_keeps_its_columns_and_says_what_they_leave_out() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.proto"), PROTO).unwrap();
    let source = format!("format = 'protobuf'\nschema_file = '{}/m.proto'", folder.path().display());
    let mut pinned = BTreeMap::new();
    let earlier = resolve_for(&source, &mut pinned, true).await.unwrap();
    assert_eq!((to_sql(&earlier.schema()).as_str(), pinned.len()), (STRUCT, 0));
    let warnings = try_decode(&mut every_column(&earlier), &chunk([[10, 0]])).await.unwrap().warnings;
    assert!(warnings[0].contains("column v leaves out values") && warnings[0].ends_with("as TEXT"), "{warnings:?}");

    for is_resumed in [false, true] {
        assert_eq!(to_sql(&resolve_for(&source, &mut pinned, is_resumed).await.unwrap().schema()), "v TEXT");
    }
}

#[tokio::test]
async fn only_a_new_job_is_refused_a_column_that_its_schema_file_lacks() {
    for (file, columns, remedy) in [
        ("format = 'avro'\nschema_file = 'order.avsc'", "ID BIGINT", "as the file does: id"),
        ("format = 'avro'\nschema_file = 'order.avsc'", "lines ARRAY<STRUCT<size INT>>", "lists lines.size"),
        (
            "format = 'protobuf'\nschema_file = 'shop.proto'\nmessage = 'Order'",
            "best STRUCT<SKU TEXT>",
            "does: best.sku",
        ),
    ] {
        let source = format!("{file}\nschema = '{columns}'");
        let message = refusal(&source).await;
        assert!(message.contains(remedy), "{message}");
        assert_eq!(to_sql(&resolve_for(&source, &mut BTreeMap::new(), true).await.unwrap().schema()), columns);
    }
}

#[tokio::test]
async fn a_branch_that_the_kept_columns_cannot_hold_is_a_bad_record() {
    let registry = Registry::start().await;
    let schema = json!([record("a.E", json!({"x": "int"})), record("b.E", json!({"y": "int"}))]).to_string();
    let frame = registry.add("t-value", json!({"schema": schema}));
    let mut pinned = [("t-value".to_owned(), json!({"schema_type": "AVRO", "schema": schema}).to_string())].into();
    let format = resolve_for(&registry.source("t", "format = 'avro'"), &mut pinned, true).await.unwrap();
    let values = chunk([[0, 2], [2, 4]].map(|body| [&frame[..], &body].concat()));
    assert_outcomes(&outcomes(&mut every_column(&format), &values).await, &[r#"{"E":{"x":1}}"#, "bad: it is a b.E"]);
}
