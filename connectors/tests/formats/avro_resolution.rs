//! A writer's schema against a pinned one that differs from it.

use serde_json::{Value, json};

use crate::registry_stub::Registry;
use crate::support::*;

/// `fields` has each field's type, by its name.
pub fn record(name: &str, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter().map(|(name, kind)| json!({"name": name, "type": kind}));
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
}

async fn read_as(writer: Value, pinned: Value, settings: &str, bodies: &[&[u8]]) -> Vec<String> {
    let registry = Registry::start().await;
    let frame = registry.add("t-value", json!({"schema": writer.to_string()}));
    registry.add("t-value", json!({"schema": pinned.to_string()}));
    let source = registry.source("t", &format!("format = 'avro'\n{settings}"));
    read(&source, bodies.iter().map(|body| [&frame, *body].concat())).await
}

/// One field, `v`, whose type has changed.
async fn assert_resolves(writer: Value, pinned: Value, settings: &str, body: &[u8], expected: &str) {
    let found = read_as(record("R", json!({"v": writer})), record("R", json!({"v": pinned})), settings, &[body]).await;
    let row = format!(r#"{{"v":{expected}}}"#);
    assert_outcomes(&found, &[if expected.starts_with("bad: ") { expected } else { &row }]);
}

#[tokio::test]
async fn a_value_goes_to_the_branch_of_its_type_or_else_is_promoted_or_bad() {
    for (writer, pinned, body, expected) in [
        (
            json!("int"),
            json!(["null", "string", "double", "long"]),
            &[10][..],
            r#"{"string":null,"double":5.0,"long":null}"#,
        ),
        (json!("int"), json!(["double", "string", "int"]), &[10], r#"{"double":null,"string":null,"int":5}"#),
        (json!(["null", "string"]), json!(["int", "bytes"]), &[2, 2, b'a'], r#"{"int":null,"bytes":"YQ=="}"#),
        (json!(["int", "boolean"]), json!(["int", "string"]), &[2, 1], "bad: Avro's boolean, which is no branch"),
        (json!("long"), json!(["int", "string"]), &[10], "bad: Avro's long, which is no branch"),
    ] {
        assert_resolves(writer, pinned, "", body, expected).await;
    }
}

#[tokio::test]
async fn named_branches_match_by_full_name_alias_or_a_moved_namespace() {
    let named = |name| record(name, json!({"n": "int"}));
    let mut renamed = named("a.New");
    renamed["aliases"] = json!(["Old"]);
    for (writer, pinned, expected) in [
        (named("a.Old"), json!(["int", renamed]), r#"{"int":null,"New":{"n":1}}"#),
        (renamed.clone(), json!(["int", named("a.Old")]), r#"{"int":null,"Old":{"n":1}}"#),
        (named("b.E"), json!(["int", named("a.E")]), r#"{"int":null,"E":{"n":1}}"#),
        (named("b.E"), json!([named("a.E"), named("b.E")]), r#"{"a.E":null,"b.E":{"n":1}}"#),
        (named("a.Old"), json!(["int", named("a.New")]), "bad: Avro's a.Old, which is no branch"),
        (record("b.E", json!({"m": "int"})), json!(["int", named("a.E")]), "bad: it is a b.E"),
    ] {
        assert_resolves(writer, pinned, "", &[2], expected).await;
    }
}

#[tokio::test]
async fn a_record_of_another_type_gets_neither_nulls_nor_defaults() {
    let mut order = record("Order", json!({"id": "int", "state": "string"}));
    order["fields"][1]["default"] = json!("new");
    let refund = record("Refund", json!({"id": "int", "sum": "int"}));
    let alike = record("EuOrder", json!({"state": "string", "id": "int"}));
    for (writer, settings, body, expected) in [
        (&refund, "", &[2, 4][..], "bad: it is a Refund, which is not the pinned type and has no field state"),
        (&refund, "schema = 'state TEXT'", &[2, 4], "bad: it is a Refund"),
        (&refund, "schema = 'state TEXT, sum INT'", &[2, 4], r#"{"state":null,"sum":2}"#),
        (&alike, "", &[2, b'a', 2], r#"{"id":1,"state":"a"}"#),
    ] {
        assert_outcomes(&read_as(writer.clone(), order.clone(), settings, &[body]).await, &[expected]);
    }
    assert_resolves(refund, json!(["null", order]), "", &[2, 4], "bad: column v: it is a Refund").await;
}

#[tokio::test]
async fn a_struct_that_connect_has_renumbered_is_the_same_type() {
    let mut pinned = record("ConnectDefault3", json!({"city": "int", "zip": "int"}));
    pinned["fields"][1]["default"] = json!(7);
    assert_resolves(record("ConnectDefault2", json!({"city": "int"})), pinned, "", &[2], r#"{"city":1,"zip":7}"#).await;
}

#[tokio::test]
async fn a_logical_type_that_was_added_later_holds_for_older_records() {
    let logical = |kind, name| json!({"type": kind, "logicalType": name, "precision": 9, "scale": 2});
    let micros = logical("long", "timestamp-micros");
    for (writer, pinned, body, expected) in [
        (json!("long"), micros.clone(), &[2][..], r#""1970-01-01T00:00:00.000001Z""#),
        (logical("long", "timestamp-millis"), json!(["null", micros]), &[2], r#""1970-01-01T00:00:00.001Z""#),
        (json!("long"), logical("long", "time-micros"), &[2], r#""00:00:00.000001""#),
        (json!("bytes"), logical("bytes", "decimal"), &[4, b'1', b'2'], "125.94"),
        (micros.clone(), logical("int", "date"), &[2], "bad: found a timestamp"),
    ] {
        assert_resolves(writer, pinned, "", body, expected).await;
    }
}

#[tokio::test]
async fn decimals_wider_than_any_column_fit_those_that_hold_their_value() {
    let wide = record("R", json!({"v": {"type": "bytes", "logicalType": "decimal", "precision": 65, "scale": 30}}));
    let values = records("wide_decimals");
    let values = Vec::from_iter(values.iter().map(Vec::as_slice));
    let found = read_as(wide.clone(), wide.clone(), "schema = 'v DECIMAL(20,2)'", &values).await;
    assert_outcomes(&found, &[r#"{"v":-123456789012.35}"#, r#"{"v":0.00}"#, "bad: out of range"]);
    let found = read_as(wide.clone(), wide, "schema = 'v TEXT'", &values[..1]).await;
    assert_outcomes(&found, &[r#"{"v":"-123456789012.345000000000000000000000000000"}"#]);
}

#[tokio::test]
async fn debeziums_types_and_a_repeated_map_key() {
    let variable =
        json!(["null", record("io.debezium.data.VariableScaleDecimal", json!({"scale": "int", "value": "bytes"}))]);
    let zoned = json!({"type": "string", "connect.name": "io.debezium.time.ZonedTimestamp"});
    for (kind, settings, body, expected) in [
        (&variable, "schema = 'v DECIMAL(9,3)'", &[2, 2, 2, 0xFB][..], "-0.500"),
        (&variable, "schema = 'v BIGINT'", &[2, 3, 2, 7], "700"),
        (&zoned, "", b"\x2c2024-03-01T09:00-03:00", r#""2024-03-01T12:00:00Z""#),
        (&json!({"type": "map", "values": "int"}), "", &[4, 2, b'k', 2, 2, b'k', 4, 0], r#"{"k":2}"#),
    ] {
        assert_resolves(kind.clone(), kind.clone(), settings, body, expected).await;
    }
}

#[tokio::test]
async fn single_object_encoding_is_read_if_its_fingerprint_is_the_files() {
    let source = "format = 'avro'\nschema_file = 'order.avsc'";
    let (mut header, bare) = (records("single_object_header").remove(0), records("bare_avro"));
    assert_eq!(read(source, bare.iter().map(|body| [&header[..], body].concat())).await, read(source, &bare).await);
    header[9] ^= 1;
    assert_outcomes(&read(source, [[&header[..], &bare[0]].concat()]).await, &["bad: single-object"]);
}
