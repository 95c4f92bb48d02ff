use chrono::{DateTime, FixedOffset, SecondsFormat};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tranche_connectors::limits::{MAX_RECORD_BYTES, MAX_RECORD_DEPTH};

use crate::registry_stub::Registry;
use crate::support::*;

/// Pairs of a JSON value and what it becomes in a column of `sql_type`.
pub async fn assert_converts(sql_type: &str, settings: &str, cases: &[(&str, &str)]) {
    let source = json_source(&format!("v {sql_type}")) + settings;
    let found = read(&source, cases.iter().map(|(value, _)| format!(r#"{{"v":{value}}}"#))).await;
    let row = |value: &str| if value.starts_with("bad: ") { value.to_owned() } else { format!(r#"{{"v":{value}}}"#) };
    let expected: Vec<_> = cases.iter().map(|(_, value)| row(value)).collect();
    assert_outcomes(&found, &Vec::from_iter(expected.iter().map(String::as_str)));
}

#[tokio::test]
async fn integers_take_only_whole_numbers_in_range() {
    let (min, max, range) = ("-9223372036854775808", "9223372036854775807", "bad: out of range");
    let spellings =
        [("-0", "0"), ("12.000", "12"), ("1.5e3", "1500"), ("100e-2", "1"), ("0e999999999999", "0"), (r#"" 7 ""#, "7")];
    assert_converts("BIGINT", "", &spellings).await;
    assert_converts(
        "BIGINT",
        "",
        &[(min, min), (max, max), ("-9223372036854775809", range), ("1e999999999999", range)],
    )
    .await;
    let wrong =
        ["1.5", "1e-999", "true", "[1]", "{}", r#""""#, r#""1,000""#].map(|value| (value, "bad: expected BIGINT"));
    assert_converts("BIGINT", "", &wrong).await;
    assert_converts("TINYINT", "", &[("127", "127"), ("-128", "-128"), ("128", range), ("-129", range)]).await;
    let largest = "18446744073709551615";
    assert_converts("BIGINT UNSIGNED", "", &[(largest, largest), ("18446744073709551616", range), ("-1", range)]).await;
}

#[tokio::test]
async fn decimals_round_as_sql_does_and_floats_do_not_overflow() {
    let rounded = [
        ("1", "1.00"),
        ("0.005", "0.01"),
        ("-0.005", "-0.01"),
        ("0.00499", "0.00"),
        ("5e-4", "0.00"),
        (r#""99.99""#, "99.99"),
    ];
    assert_converts("DECIMAL(4,2)", "", &rounded).await;
    assert_converts(
        "DECIMAL(4,2)",
        "",
        &[("99.995", "bad: out of range for DECIMAL(4,2)"), ("1e40", "bad: out of range")],
    )
    .await;
    let nines = "9".repeat(38);
    assert_converts("DECIMAL(38,0)", "", &[(&nines, &nines), (&"9".repeat(39), "bad: out of range")]).await;
    let special = [r#""NaN""#, r#""Infinity""#, r#""-Infinity""#].map(|text| (text, text));
    assert_converts("DOUBLE", "", &special).await;
    assert_converts("DOUBLE", "", &[("3", "3.0"), ("1e999", "bad: out of range"), ("nan", "bad: invalid JSON")]).await;
    assert_converts("REAL", "", &[("0.1", "0.1"), ("1e39", "bad: out of range")]).await;
}

#[tokio::test]
async fn epoch_unit_says_what_a_number_means() {
    let instant = r#""2024-03-01T12:00:00.123Z""#;
    for (unit, number) in
        [("s", "1709294400.123"), ("ms", "1709294400123"), ("us", "1.709294400123e15"), ("ns", "1709294400123000999")]
    {
        let quoted = format!("\"{number}\"");
        assert_converts("TIMESTAMP", &format!("epoch_unit = '{unit}'"), &[(number, instant), (&quoted, instant)]).await;
    }
    assert_converts("TIMESTAMP", "epoch_unit = 'ns'", &[("-1", r#""1969-12-31T23:59:59.999999Z""#)]).await;
    assert_converts("TIMESTAMP", "", &[("1709294400123000", "bad: check epoch_unit")]).await;
}

#[tokio::test]
async fn times_agree_with_chrono_in_both_directions() {
    let mut dice = ChaCha8Rng::seed_from_u64(1);
    let mut cases = Vec::new();
    for _ in 0..2000 {
        let step = [1, 1000, 1_000_000][dice.random_range(0..3)];
        let micros = dice.random_range(-62_000_000_000_000_000..253_000_000_000_000_000i64) / step * step;
        let time = DateTime::from_timestamp_micros(micros).unwrap();
        let local = time.with_timezone(&FixedOffset::east_opt(dice.random_range(-1439..1440) * 60).unwrap());
        cases.push(
            [local.to_rfc3339(), time.to_rfc3339_opts(SecondsFormat::AutoSi, true)].map(|text| format!("{text:?}")),
        );
    }
    assert_converts("TIMESTAMP", "", &Vec::from_iter(cases.iter().map(|[local, utc]| (&**local, &**utc)))).await;
}

#[tokio::test]
async fn the_other_types() {
    let day = r#""2024-03-01""#;
    let wrong = "bad: expected DATE";
    assert_converts("DATE", "", &[(day, day), ("19783", day), (r#""19783""#, wrong), (r#""2024-03-01 10:00""#, wrong)])
        .await;
    assert_converts("TIME", "", &[(r#""9:30""#, r#""09:30:00""#), ("1500", r#""00:00:01.500""#), ("-1", "bad: range")])
        .await;
    assert_converts("BOOLEAN", "", &[("true", "true"), (r#""FALSE""#, "false"), ("2", "bad: range for BOOLEAN")]).await;
    assert_converts("BYTEA", "", &[(r#""/wA=""#, r#""/wA=""#), (r#""_wA""#, r#""/wA=""#), (r#""!""#, "bad: base64")])
        .await;
    assert_converts("MAP<INT, INT>", "", &[(r#"{"1":2,"3":null}"#, r#"{"1":2,"3":null}"#), (r#"{"x":1}"#, "bad: INT")])
        .await;
    let texts = [
        (r#"{"a": [1.10, "\n"]}"#, r#""{\"a\": [1.10, \"\\n\"]}""#),
        ("1.10", r#""1.10""#),
        (r#""\ud83d\ude00\u00e9\/\u0000""#, r#""😀é/\u0000""#),
        (r#""\ud83d""#, "bad: half of a surrogate pair"),
    ];
    assert_converts("TEXT", "", &texts).await;
}

#[tokio::test]
async fn not_null_holds_at_every_level_and_for_unread_columns() {
    let format = resolve(&json_source("id INT NOT NULL, s STRUCT<x INT NOT NULL>")).await.unwrap();
    let records = [r#"{"id":1}"#, r#"{"id":null}"#, "{}", "null", r#"{"id":1,"s":{}}"#, r#"{"s":{"x":2},"id":1}"#];
    let missing = "bad: column id: it is NOT NULL";
    let expected = [r#"{"s":null}"#, missing, missing, missing, "bad: column s.x: it is NOT NULL", r#"{"s":{"x":2}}"#];
    assert_outcomes(&outcomes(&mut format.decoder(&[1]), &chunk(records)).await, &expected);
}

#[tokio::test]
async fn records_as_people_save_them() {
    let utf16: Vec<u8> = "\u{FEFF}{\"a\":1}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let same: [&[u8]; 4] =
        [b"\xEF\xBB\xBF{\"a\":1}", b" {\r\n\t\"a\" : 1\r\n}\r\n", br#"{"\u0061":1}"#, br#"{"A":3,"a":2,"a":1}"#];
    assert_outcomes(&read(&json_source("a INT"), same).await, &[r#"{"a":1}"#; 4]);
    let wrong: [&[u8]; 5] = [&utf16, br#"[[{"a":1}]]"#, br#""{\"a\":1}""#, b"{'a':1}", br#"{"a":1,}"#];
    let expected =
        ["bad: UTF-16", "bad: a JSON object", "bad: a JSON object", "bad: double quotes", "bad: double quotes"];
    assert_outcomes(&read(&json_source("a INT"), wrong).await, &expected);
}

#[tokio::test]
async fn nesting_and_size_have_limits() {
    let nested = |depth: usize| format!(r#"{{"x":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    let records =
        [nested(MAX_RECORD_DEPTH), nested(MAX_RECORD_DEPTH + 1), nested(1_000_000), " ".repeat(MAX_RECORD_BYTES + 1)];
    for schema in ["a INT", "x TEXT", "x ARRAY<ARRAY<TEXT>>"] {
        let found = read(&json_source(schema), &records).await;
        assert!(found[0].starts_with('{'));
        assert_outcomes(&found[1..], &["bad: limit of 128 levels", "bad: limit of 128 levels", "bad: limit of 64 MiB"]);
    }
}

#[tokio::test]
async fn more_field_names_than_are_remembered() {
    let records = (0..3000).map(|n| format!(r#"{{"k{n}":1,"k{}":2,"{}":3,"a":{n}}}"#, n / 2, "long".repeat(30)));
    assert_eq!(
        read(&json_source("a INT"), records).await,
        Vec::from_iter((0..3000).map(|n| format!(r#"{{"a":{n}}}"#)))
    );
}

#[tokio::test]
async fn a_registrys_framing_and_its_json_schema() {
    let registry = Registry::start().await;
    let mut values = records("framed_json");
    assert_outcomes(&read(&json_source("id INT"), &values).await, &[r#"{"id":1}"#]);

    values.extend([br#"{"id":2}"#.to_vec(), b"\0\0\0\0\x63{}".to_vec(), b"\0\0\0\0\x01{}".to_vec()]);
    let expected = [
        r#"{"id":1,"at":"2024-03-01T12:00:00.123Z","line":{"prices":[1.5]},"free":"{\"é\":null}"}"#,
        r#"{"id":2,"at":null,"line":null,"free":null}"#,
        "bad: no schema with id 99",
        r#"bad: is "AVRO" and not JSON"#,
    ];
    assert_outcomes(&read(&registry.source("clicks", "format = 'json'"), values).await, &expected);
}
