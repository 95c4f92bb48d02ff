use std::collections::BTreeMap;

use serde_json::{Value, json};
use tranche_connectors::schema::to_sql;

use crate::registry_stub::Registry;
use crate::support::*;

const SOURCE: &str = "format = 'avro'\nschema_file = 'order.avsc'\n";
const ROWS: [&str; 2] = [
    concat!(
        r#"{"id":9007199254740993,"note":"größer than twelve bytes","paid":true,"count":7,"weight":0.1,"score":2.5e300,"#,
        r#""blob":"/wA=","code":"REU=","state":"SENT","amount":0.123456789012345678,"fee":1234567.89,"day":"2024-03-01","#,
        r#""opens":"09:30:00.005","placed":"2024-03-01T12:00:00.123Z","shipped":"2024-03-01T12:00:00.123456Z","#,
        r#""lines":[{"sku":"a","n":1},{"sku":"b","n":2}],"best":{"sku":"c","n":3},"labels":{"x":1,"y":-2},"#,
        r#""either":{"long":null,"string":"five"},"last":"end"}"#
    ),
    concat!(
        r#"{"id":-9223372036854775808,"note":null,"paid":false,"count":-1,"weight":0.0,"score":0.0,"blob":"","#,
        r#""code":"AAA=","state":"NEW","amount":-1.000000000000000000,"fee":-0.01,"day":"1969-12-31","opens":"00:00:00","#,
        r#""placed":"1969-12-31T23:59:59.999Z","shipped":null,"lines":[],"best":null,"labels":{},"either":null,"last":""}"#
    ),
];

fn record_schema(fields: Value) -> Value {
    json!({ "schema": json!({"type": "record", "name": "R", "fields": fields}).to_string() })
}

#[tokio::test]
async fn every_type_as_fastavro_writes_it() {
    assert_outcomes(&read(SOURCE, records("bare_avro")).await, &ROWS);
}

#[tokio::test]
async fn each_column_alone_skips_all_the_others() {
    let format = resolve(SOURCE).await.unwrap();
    let chunk = chunk(records("bare_avro"));
    let whole = try_decode(&mut every_column(&format), &chunk).await.unwrap().batch;
    for column in 0..whole.num_columns() {
        let alone = try_decode(&mut format.decoder(&[column]), &chunk).await.unwrap().batch;
        assert_eq!(alone, whole.project(&[column]).unwrap());
    }
}

#[tokio::test]
async fn sql_columns_pick_convert_and_reach_into_recursion() {
    let source = format!("{SOURCE}schema = 'either TEXT, fee DOUBLE, day TIMESTAMP, parent STRUCT<either INT>'");
    let expected = [
        r#"{"either":"five","fee":1234567.89,"day":"2024-03-01T00:00:00Z","parent":{"either":5}}"#,
        r#"{"either":null,"fee":-0.01,"day":"1969-12-31T00:00:00Z","parent":null}"#,
    ];
    assert_outcomes(&read(&source, records("bare_avro")).await, &expected);
    let misfit = read(&format!("{SOURCE}schema = 'best INT'"), records("bare_avro")).await;
    assert_outcomes(&misfit, &["bad: column best: expected INT, found Avro's Line", r#"{"best":null}"#]);
}

#[tokio::test]
async fn an_older_pin_reads_newer_records_with_no_registry_at_the_start() {
    let registry = Registry::start().await;
    let source = registry.source("events", "format = 'avro'");
    let all = registry.contents().versions.clone();
    registry.contents().versions.retain(|entry| entry["version"] == 1);
    let mut pinned = BTreeMap::new();
    resolve_pinned(&source, &mut pinned).await.unwrap();

    registry.contents().versions = all;
    registry.contents().failure = Some((503, ""));
    let format = resolve_pinned(&source, &mut pinned).await.unwrap();
    registry.contents().failure = None;
    let expected = [r#"{"id":1,"store":"a"}"#, "bad: 1099511627776 is out of range for INT", r#"{"id":3,"store":"c"}"#];
    assert_outcomes(&outcomes(&mut every_column(&format), &chunk(records("avro_versions"))).await, &expected);
    let only_new_names = outcomes(&mut format.decoder(&[1]), &chunk(records("avro_versions"))).await;
    assert_eq!(only_new_names[1], r#"{"store":"b"}"#);
}

#[tokio::test]
async fn listed_columns_keep_the_subjects_aliases_and_defaults() {
    let registry = Registry::start().await;
    let source = registry.source("events", "format = 'avro'\nschema = 'shop TEXT, tags ARRAY<TEXT>'");
    assert_eq!(read(&source, records("avro_versions")).await[0], r#"{"shop":"a","tags":["none"]}"#);
}

#[tokio::test]
async fn defaults_of_every_shape_fill_what_the_writer_lacks() {
    let registry = Registry::start().await;
    let old = registry.add("t-value", record_schema(json!([])));
    let inner = json!({"type": "record", "name": "I", "fields": [{"name": "x", "type": "int", "default": 4}]});
    let fields = json!([
        {"name": "u", "type": ["string", "null"], "default": "s"},
        {"name": "w", "type": ["long", "string"], "default": 1},
        {"name": "d", "type": {"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 1}, "default": "\u{FF}"},
        {"name": "t", "type": {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}, "default": 1},
        {"name": "m", "type": {"type": "map", "values": inner}, "default": {"k": {}}},
        {"name": "none", "type": "double"},
    ]);
    registry.add("t-value", record_schema(fields));
    let expected = r#"{"u":"s","w":{"long":1,"string":null},"d":-0.1,"t":"1970-01-01T00:00:00.000001Z","m":{"k":{"x":4}},"none":null}"#;
    assert_outcomes(&read(&registry.source("t", "format = 'avro'"), [old]).await, &[expected]);
}

#[tokio::test]
async fn a_union_of_referenced_records_has_a_column_for_each() {
    let registry = Registry::start().await;
    let named =
        |name| json!({"type": "record", "name": name, "namespace": "n", "fields": [{"name": "id", "type": "int"}]});
    let frames = ["Made", "Sold"].map(|name| registry.add(name, json!({ "schema": named(name).to_string() })));
    let references = ["Made", "Sold"].map(|name| json!({"name": format!("n.{name}"), "subject": name, "version": 1}));
    let either = registry.add("t-value", json!({"schema": r#"["n.Made", "n.Sold"]"#, "references": references}));
    let values = [[&either[..], &[0, 2]].concat(), [&either[..], &[2, 4]].concat(), [&frames[1][..], &[6]].concat()];
    let expected =
        [r#"{"Made":{"id":1},"Sold":null}"#, r#"{"Made":null,"Sold":{"id":2}}"#, r#"{"Made":null,"Sold":{"id":3}}"#];
    assert_outcomes(&read(&registry.source("t", "format = 'avro'"), &values).await, &expected);
    let flat = read(&registry.source("t", "format = 'avro'\nschema = 'id INT'"), &values).await;
    assert_outcomes(&flat, &[r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#]);
}

#[tokio::test]
async fn with_a_file_and_a_registry_the_subject_decides_whether_records_are_framed() {
    let registry = Registry::start().await;
    assert_outcomes(&read(&registry.source("t", SOURCE), records("bare_avro")).await, &ROWS);

    let frame = registry.add("shop.Order", json!({ "schema": include_str!("fixtures/order.avsc") }));
    let framed = Vec::from_iter(records("bare_avro").iter().map(|record| [&frame[..], record].concat()));
    assert_outcomes(&read(&registry.source("t", SOURCE), &framed).await, &ROWS);
    assert_outcomes(&read(&registry.source("t", SOURCE), records("bare_avro")).await, &["bad: a zero byte"; 2]);
    assert_outcomes(&read(SOURCE, &framed).await, &["bad: needs [registry]"; 2]);
}

#[tokio::test]
async fn a_job_that_starts_before_the_subject_exists_still_reads_framed_records() {
    let registry = Registry::start().await;
    let format = resolve(&registry.source("t", SOURCE)).await.unwrap();
    let frame = registry.add("t-value", json!({ "schema": include_str!("fixtures/order.avsc") }));
    let unframed = records("bare_avro").remove(1);
    // The id takes ten bytes. With an id of 0 the record starts as a frame does.
    let values = [[&frame[..], &unframed].concat(), [&[0], &unframed[10..]].concat()];
    let found = outcomes(&mut format.decoder(&[0]), &chunk(values)).await;
    assert_outcomes(&found, &[r#"{"id":-9223372036854775808}"#, r#"{"id":0}"#]);
}

#[tokio::test]
async fn blocks_with_sizes_are_read_and_empty_claims_are_refused() {
    let registry = Registry::start().await;
    let fields =
        json!([{"name": "a", "type": {"type": "array", "items": "null"}}, {"name": "next", "type": ["null", "R"]}]);
    let frame = registry.add("t-value", record_schema(fields));
    let endless = [0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x01, 0, 0];
    let values = [&[3, 0, 2, 0, 0][..], &endless, &[0, 2].repeat(100_000), &[0, 4], &[0, 0, 0], &[0xFF; 11]]
        .map(|body| [&frame, body].concat());
    let expected = [
        r#"{"a":[null,null,null]}"#,
        "bad: more items",
        "bad: limit of 128",
        "bad: no choice 2",
        "bad: 1 bytes are left",
        "bad: 64 bits",
    ];
    assert_outcomes(&read(&registry.source("t", "format = 'avro'"), values).await, &expected);
}

#[tokio::test]
async fn schema_files_as_people_save_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.avsc");
    let source = format!("format = 'avro'\nschema_file = '{}'", path.display());
    let clean = include_str!("fixtures/order.avsc");
    let expected = to_sql(&resolve(SOURCE).await.unwrap().schema());
    let same = [
        format!("\u{FEFF}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("\u{FEFF}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("/* a \"licence\"\n */ {}", clean.replacen(",\n", ", // é\n \"doc\": \"http://x\",", 1)).into_bytes(),
        clean
            .replace(r#""precision": 9"#, r#""precision": "9""#)
            .replace(r#""scale": 2"#, r#""scale": 2.0"#)
            .into_bytes(),
        json!({"id": 1, "schema": clean}).to_string().into_bytes(),
    ];
    for bytes in same {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(to_sql(&resolve(&source).await.unwrap().schema()), expected);
    }
    let doubling = (0..40).fold(json!("int"), |inner, n| {
        let again = inner.get("name").unwrap_or(&inner).clone();
        json!({"type": "record", "name": format!("R{n}"), "fields": [{"name": "a", "type": inner}, {"name": "b", "type": again}]})
    });
    for (text, cause) in [
        (clean.replace("\"boolean\"", "\"bool\""), "the type shop.bool is not defined"),
        (clean.replace("\"last\", ", "\"last\" "), "line 28"),
        (clean.replace("\"fields\"", "\"feilds\""), "has no \"fields\""),
        (doubling.to_string(), "over 10000 fields"),
    ] {
        std::fs::write(&path, text).unwrap();
        let message = refusal(&source).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn damage_stays_in_its_record() {
    assert_damage_stays_in_its_record(SOURCE, &records("bare_avro")).await;
}
