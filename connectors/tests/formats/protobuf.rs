use serde_json::{Value, json};

use crate::registry_stub::Registry;
use crate::support::*;

const SOURCE: &str = "format = 'protobuf'\nschema_file = 'shop.proto'\nmessage = 'Order'\n";
const FULL: &str = concat!(
    r#"{"id":-5,"note":"größer than twelve bytes","count":0,"paid":true,"weight":0.1,"score":2.5e300,"blob":"/wA=","#,
    r#""state":"SENT","huge":18446744073709551615,"delta":-2147483648,"fixed":-2,"small":4294967295,"#,
    r#""packed":[1,-1,4611686018427387904],"lines":[{"sku":"a","n":1},{"sku":"","n":0}],"best":{"sku":"c","n":0},"#,
    r#""by_number":{"-7":{"sku":"","n":2}},"placed":"2024-03-01T12:00:00.123Z","coupon":"","card":"visa","points":null,"#,
    r#""history":["SENT","NEW","9"]}"#
);
const EMPTY: &str = concat!(
    r#"{"id":0,"note":"","count":null,"paid":false,"weight":0.0,"score":0.0,"blob":"","state":"NEW","huge":0,"delta":0,"#,
    r#""fixed":0,"small":0,"packed":[],"lines":[],"best":null,"by_number":{},"placed":null,"coupon":null,"card":null,"#,
    r#""points":null,"history":[]}"#
);

pub fn proto(text: &str) -> Value {
    json!({"schemaType": "PROTOBUF", "schema": text})
}

#[tokio::test]
async fn every_type_as_googles_library_writes_it_and_two_messages_merge() {
    let merged = FULL
        .replace(r#""id":-5"#, r#""id":6"#)
        .replace("904]", "904,8]")
        .replace(r#""c","n":0"#, r#""c","n":4"#)
        .replace(r#""card":"visa","points":null"#, r#""card":null,"points":3"#);
    assert_outcomes(&read(SOURCE, records("bare_protobuf")).await, &[FULL, EMPTY, &merged]);
}

#[tokio::test]
async fn each_column_alone_skips_all_the_others() {
    let format = resolve(SOURCE).await.unwrap();
    let chunk = chunk(records("bare_protobuf"));
    let whole = try_decode(&mut every_column(&format), &chunk).await.unwrap().batch;
    for column in 0..whole.num_columns() {
        let alone = try_decode(&mut format.decoder(&[column]), &chunk).await.unwrap().batch;
        assert_eq!(alone, whole.project(&[column]).unwrap());
    }
}

#[tokio::test]
async fn sql_columns_pick_convert_and_reach_into_recursion() {
    let source = format!("{SOURCE}schema = 'state INT, parent STRUCT<parent STRUCT<id TEXT>>'");
    let expected = [r#"{"state":1,"parent":{"parent":{"id":"1"}}}"#, r#"{"state":0,"parent":null}"#];
    assert_outcomes(&read(&source, &records("bare_protobuf")[..2]).await, &expected);
    let misfit = read(&format!("{SOURCE}schema = 'lines TEXT'"), &records("bare_protobuf")[..1]).await;
    assert_outcomes(&misfit, &["bad: column lines: expected TEXT, found a repeated field"]);
}

#[tokio::test]
async fn versions_match_by_number_and_other_messages_need_a_common_field() {
    let registry = Registry::start().await;
    let old = registry
        .add("t-value", proto("syntax = 'proto3'; message M { int32 old = 1; } message Other { int32 x = 1; }"));
    let new = "syntax = 'proto3'; import 'confluent/meta.proto'; import 'confluent/type/decimal.proto';
        message M { int64 new = 1; confluent.type.Decimal price = 2 [(confluent.field_meta) = { doc: 'net' }]; }";
    let new = registry.add("t-value", proto(new));
    let values = [
        (&old, &[0, 8, 1][..]),
        (&new, &[0, 8, 2, 18, 5, 10, 1, 0xFB, 24, 2]),
        (&old, &[2, 2, 8, 3]),
        (&old, &[2, 4]),
        (&old, &[]),
    ];
    let found =
        read(&registry.source("t", "format = 'protobuf'"), values.map(|(frame, body)| [frame, body].concat())).await;
    let expected = [
        r#"{"new":1,"price":null}"#,
        r#"{"new":2,"price":"-0.05"}"#,
        "bad: has no field of M",
        "bad: no message at index [2]",
        "bad: ends",
    ];
    assert_outcomes(&found, &expected);
}

#[tokio::test]
async fn with_no_registry_a_frame_must_name_the_files_message() {
    let found = read(&format!("{SOURCE}schema = 'id INT'"), records("framed_protobuf")).await;
    assert_outcomes(
        &found,
        &[r#"{"id":1}"#, "bad: names shop.Refund, not shop.Order", "bad: names shop.Refund.Reason"],
    );
}

#[tokio::test]
async fn proto2_groups_unpacked_lists_and_malformed_messages() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("old.proto");
    let text =
        "\u{FEFF}message M {\r\n repeated int32 list = 1;\r\n optional group G = 2 { optional int32 x = 3; }\r\n}";
    std::fs::write(&path, text).unwrap();
    let source = format!("format = 'protobuf'\nschema_file = '{}'", path.display());
    let values = [
        &[8, 1, 0x13, 24, 7, 0x14, 8, 2][..],
        &[0x23; 100_000],
        &[0x13, 24, 7],
        &[13, 0, 0, 0, 0],
        &[10, 0x7F],
        b"{\"a\":1}",
    ];
    let expected =
        [r#"{"list":[1,2],"g":{"x":7}}"#, "bad: limit of 128", "bad: ends", "bad: another type", "bad: ends", "bad: "];
    assert_outcomes(&read(&source, values).await, &expected);

    std::fs::write(&path, "syntax = 'proto3';\nmessage M { int32 a = 1 }").unwrap();
    assert!(refusal(&source).await.contains("old.proto:2:"));
    std::fs::write(&path, "syntax = 'proto3';\nimport 'not/there.proto';").unwrap();
    assert!(refusal(&source).await.contains("not/there.proto"));
}

#[tokio::test]
async fn the_message_must_be_clear() {
    for source in [SOURCE.replace("message = 'Order'", ""), SOURCE.replace("Order", "order")] {
        assert!(refusal(&source).await.contains("one of: shop.Order, shop.Refund"));
    }
}

#[tokio::test]
async fn damage_stays_in_its_record() {
    assert_damage_stays_in_its_record(SOURCE, &records("bare_protobuf")).await;
}
