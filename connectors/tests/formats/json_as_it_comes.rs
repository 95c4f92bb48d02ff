//! JSON as Python, Kafka Connect and older systems write it.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::json::assert_converts;
use crate::registry_stub::Registry;
use crate::support::*;

#[tokio::test]
async fn bare_nan_and_infinity_are_numbers_and_harmless_where_unused() {
    let cases = [("NaN", r#""NaN""#), ("Infinity", r#""Infinity""#), (" -Infinity", r#""-Infinity""#)];
    for sql_type in ["DOUBLE", "REAL", "TEXT"] {
        assert_converts(sql_type, "", &cases).await;
    }
    assert_converts("BIGINT", "", &[("NaN", "bad: expected BIGINT"), ("-Infinity", "bad: expected BIGINT")]).await;
    assert_converts("DOUBLE", "", &["NaNa", "-NaN", "Inf", "-"].map(|value| (value, "bad: invalid JSON"))).await;
    assert_outcomes(&read(&json_source("a INT"), [r#"{"x":[NaN,-Infinity],"a":1}"#]).await, &[r#"{"a":1}"#]);
}

#[tokio::test]
async fn one_and_zero_are_booleans() {
    let cases = [("1", "true"), ("0", "false"), ("1.0", "true"), ("-1", "bad: BOOLEAN"), ("0.5", "bad: BOOLEAN")];
    assert_converts("BOOLEAN", "", &cases).await;
}

#[tokio::test]
async fn digits_in_text_that_look_like_a_date_or_a_clock_are_never_an_epoch() {
    let (noon, unclear) = (r#""2024-03-01T12:00:00Z""#, "bad: name the column in epoch_unit");
    let read = [
        (r#""20240301""#, r#""2024-03-01T00:00:00Z""#),
        (r#""20240301120000""#, noon),
        (r#""20240301T140000+0200""#, noon),
        (r#""20240301T120000.5Z""#, r#""2024-03-01T12:00:00.500Z""#),
    ];
    let refused =
        ["20240230", "01032024", "31122024", "99991231", "202403", "240301", "202403011200", "20240301120000123"];
    let refused = refused.map(|digits| format!("{digits:?}"));
    for unit in ["", "epoch_unit = 's'"] {
        assert_converts("TIMESTAMP", unit, &read).await;
        assert_converts("TIMESTAMP", unit, &refused.each_ref().map(|text| (text.as_str(), unclear))).await;
        let clocks = [r#""0930""#, r#""930""#, r#""1430""#, r#""143000""#, r#""143000.5""#, r#""093000123""#];
        assert_converts("TIME", unit, &clocks.map(|text| (text, unclear))).await;
    }
    assert_converts("DATE", "", &[(r#""20240301""#, r#""2024-03-01""#), (r#""20240301120000""#, "bad: DATE")]).await;
    assert_converts("TIMESTAMP", "", &[(r#""2000""#, r#""1970-01-01T00:00:02Z""#)]).await;
    assert_converts("TIME", "epoch_unit = 's'", &[(r#""34200""#, r#""09:30:00""#)]).await;
    assert_converts("TIMESTAMP", "epoch_unit = { v = 's' }", &[(r#""20240301""#, r#""1970-08-23T06:18:21Z""#)]).await;
}

/// 1234 is `BNI=`, -1 is `/w==`, and -2658824 is `1234`.
#[tokio::test]
async fn connects_decimals_are_read_only_with_a_stated_scale() {
    let cases = [
        (r#""BNI=""#, "bad: decimal.handling.mode"),
        (r#"{"scale":3,"value":"BNI="}"#, "1.23"),
        (r#"{"scale":-2,"value":"/w=="}"#, "-100.00"),
        (r#"{"value":"BNI="}"#, "bad: found an object"),
    ];
    assert_converts("DECIMAL(12,2)", "", &cases).await;
    let cases = [(r#""BNI=""#, "123.40"), (r#""1234""#, "-265882.40"), ("1.5", "1.50"), (r#""1.5""#, "bad: base64")];
    assert_converts("DECIMAL(12,2)", "base64_scale = { v = 1 }", &cases).await;
    assert!(refusal(&(json_source("v TEXT") + "base64_scale = { v = 1 }")).await.contains("not a numeric column"));
}

#[tokio::test]
async fn each_wrapper_or_registered_schema_states_its_own_scale() {
    let name = "org.apache.kafka.connect.data.Decimal";
    let wrapped = |scale: &str| {
        let field = json!({"type": "bytes", "name": name, "parameters": {"scale": scale}, "field": "v"});
        json!({"schema": {"type": "struct", "fields": [field]}, "payload": {"v": "BNI="}}).to_string()
    };
    let records = [wrapped("2"), wrapped("1"), r#"{"payload":{"v":"1234"}}"#.to_owned(), wrapped("1")];
    let expected = ["12.34", "123.40", "1234.00", "123.40"].map(|value| format!(r#"{{"payload":{{"v":{value}}}}}"#));
    assert_eq!(read(&json_source("payload STRUCT<v DECIMAL(12,2)>"), records).await, expected);

    let registry = Registry::start().await;
    let framed = ["2", "1"].map(|scale| {
        let decimal = json!({"type": "number", "title": name, "connect.parameters": {"scale": scale}});
        let schema = json!({"properties": {"v": {"oneOf": [{"type": "null"}, decimal]}}});
        let frame = registry.add("t-value", json!({"schemaType": "JSON", "schema": schema.to_string()}));
        [&frame[..], br#"{"v":"BNI="}"#].concat()
    });
    assert_outcomes(
        &read(&registry.source("t", "format = 'json'"), framed).await,
        &[r#"{"v":12.34}"#, r#"{"v":123.4}"#],
    );
}

#[tokio::test]
async fn of_a_repeated_map_key_the_last_value_counts_as_in_serde_json() {
    let mut dice = rand_chacha::ChaCha8Rng::seed_from_u64(3);
    let records = Vec::from_iter((0..300).map(|_| {
        let entries = (0..dice.random_range(0..40)).map(|value| {
            let padding = ["", "a key that is not inline "][dice.random_range(0..2)];
            format!(r#""{padding}{}":[{value}]"#, dice.random_range(0..15))
        });
        format!(r#"{{"m":{{{}}}}}"#, Vec::from_iter(entries).join(","))
    }));
    for (record, found) in records.iter().zip(read(&json_source("m MAP<TEXT, ARRAY<INT>>"), &records).await) {
        let expected: BTreeMap<String, BTreeMap<String, Value>> = serde_json::from_str(record).unwrap();
        assert_eq!(found.matches('[').count(), expected["m"].len(), "{found}");
        assert_eq!(serde_json::from_str::<Value>(&found).unwrap(), json!(expected));
    }
    assert_converts("MAP<INT, INT>", "", &[(r#"{"1":1,"1.0":2}"#, r#"{"1":2}"#), ("null", "null")]).await;
}
