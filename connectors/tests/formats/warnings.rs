use serde_json::json;

use crate::avro_resolution::record;
use crate::protobuf::proto;
use crate::registry_stub::Registry;
use crate::support::*;

/// The warnings about `values`. The same records again, and more of them, must give the same words.
async fn warnings<V: AsRef<[u8]>>(source: &str, values: &[V]) -> Vec<String> {
    let mut decoder = every_column(&resolve(source).await.unwrap());
    let first = try_decode(&mut decoder, &chunk(values)).await.unwrap().warnings;
    assert_eq!(try_decode(&mut decoder, &chunk(values.iter().chain(values))).await.unwrap().warnings, first);
    first
}

#[track_caller]
fn assert_one(warnings: &[String], parts: &[&str]) {
    let [warning] = warnings else { panic!("{warnings:#?}") };
    assert!(warning.starts_with("source t: ") && parts.iter().all(|part| warning.contains(part)), "{warning}");
}

#[tokio::test]
async fn a_column_that_is_null_for_a_plain_reason_gives_one_warning() {
    for (columns, value, parts) in [
        ("USERID INT, n INT", r#"{"userId":1,"n":1}"#, ["column USERID", "userId"]),
        ("user_id INT NOT NULL", r#"[{"userId":1}]"#, ["column user_id", "userId"]),
        ("a ARRAY<STRUCT<SKU TEXT>>", r#"{"a":[{"sku":"x"}]}"#, ["column a.SKU", "a.sku"]),
        ("id INT, n INT", r#"{"schema":{},"payload":{"id":1}}"#, ["such as id", "schemas.enable"]),
        ("id INT, n INT", r#"{"op":"c","after":{"id":1}}"#, ["such as id", "Debezium"]),
        ("id INT, n INT", r#"{"other":1}"#, ["such as id", "no field"]),
    ] {
        assert_one(&warnings(&json_source(columns), &[value]).await, &parts);
    }
    let found = read(&(json_source("TS TIMESTAMP") + "event_time = 'TS'"), [r#"{"ts":1}"#]).await;
    assert_outcomes(&found, &["bad: the records' field is ts"]);
}

#[tokio::test]
async fn a_writers_schema_shows_a_misspelled_column_too() {
    let registry = Registry::start().await;
    let avro = registry.add("a-value", json!({"schema": record("R", json!({"userId": "int"})).to_string()}));
    let source = registry.source("a", "format = 'avro'\nschema = 'userid INT'");
    assert_one(&warnings(&source, &[[avro, vec![2]].concat()]).await, &["column userid", "userId"]);
    let protobuf = registry.add("p-value", proto("syntax = 'proto3'; message M { int32 user_id = 1; }"));
    let source = registry.source("p", "format = 'protobuf'\nschema = 'other INT'");
    assert_one(&warnings(&source, &[[protobuf, vec![0, 8, 1]].concat()]).await, &["such as other", "no field"]);
}

#[tokio::test]
async fn numbers_in_a_plainly_wrong_unit_give_one_warning() {
    for (settings, number, parts) in [
        ("", "1709294400", ["column ts", r#"epoch_unit = { "ts" = "s" }"#]),
        ("", r#""1709294400.5""#, ["1970", "like seconds"]),
        ("epoch_unit = 'ns'", "1709294400000", ["like milliseconds", "as nanoseconds"]),
        ("", "20240301", ["look like dates", "TEXT"]),
    ] {
        let values = ["null", "0", number].map(|value| format!(r#"{{"ts":{value}}}"#));
        assert_one(&warnings(&(json_source("ts TIMESTAMP") + settings), &values).await, &parts);
    }
}

#[tokio::test]
async fn ordinary_nulls_and_early_times_give_none() {
    let source = json_source("id INT, ID INT, note TEXT, ts TIMESTAMP");
    for values in [
        &[r#"{"id":1,"other":2}"#][..],
        &[r#"{"note":null,"other":2}"#, "{}", "null"],
        &[r#"{"ts":5000}"#],
        &[r#"{"ts":"1970-01-20T18:48:14Z"}"#],
        &[r#"{"ts":1709294400}"#, r#"{"ts":1709294400000}"#],
    ] {
        assert_eq!(warnings(&source, values).await, [""; 0], "{values:?}");
    }
    let mut only_note = resolve(&source).await.unwrap().decoder(&[2]);
    assert_eq!(try_decode(&mut only_note, &chunk([r#"{"id":1}"#])).await.unwrap().warnings, [""; 0]);
}
