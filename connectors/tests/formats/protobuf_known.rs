//! Protobuf's well-known types, options and later fields.

use crate::protobuf::proto;
use crate::registry_stub::Registry;
use crate::support::*;

const SOURCE: &str = "format = 'protobuf'\nschema_file = 'known.proto'\n";

#[tokio::test]
async fn googles_types_are_values_under_columns_of_those_types() {
    let columns = "day DATE, opens TIME, starts TIMESTAMP, ends TIMESTAMP, rate DECIMAL(4,2), refund DECIMAL(9,2), \
                   weekday TEXT, notice DOUBLE, seats MAP<TEXT, INT>";
    let row = concat!(
        r#"{"day":"2024-03-01","opens":"09:30:00.005","starts":"2024-03-01T12:00:00Z","ends":"2024-03-01T13:00:00Z","#,
        r#""rate":0.25,"refund":-1.75,"weekday":"FRIDAY","notice":90.5,"seats":{"a":1}}"#
    );
    let expected = [row, &row.replace(r#""a":1"#, r#""a":2"#), "bad: column day: expected DATE"];
    assert_outcomes(&read(&format!("{SOURCE}schema = '{columns}'"), records("bookings")).await, &expected);
}

#[tokio::test]
async fn a_struct_is_json() {
    let first = &records("bookings")[..1];
    let row: serde_json::Value = serde_json::from_str(&read(SOURCE, first).await[0]).unwrap();
    assert_eq!(row["extra"], r#"{"guest":{"bags":[2,0.5,null,true,{"tag":"é"}]}}"#);
    assert_eq!(row["day"].to_string(), r#"{"year":2024,"month":3,"day":1}"#);
    let found = read(&format!("{SOURCE}schema = 'extra STRUCT<guest MAP<TEXT, ARRAY<TEXT>>>'"), first).await;
    assert_outcomes(&found, &[r#"{"extra":{"guest":{"bags":["2","0.5",null,"true","{\"tag\":\"é\"}"]}}}"#]);
    assert_damage_stays_in_its_record(SOURCE, &records("bookings")).await;
}

#[tokio::test]
async fn custom_options_need_no_definition_and_built_in_imports_no_reference() {
    let registry = Registry::start().await;
    let google = "calendar_period color expr fraction interval latlng localized_text month phone_number postal_address quaternion";
    let files = google.split(' ').map(|file| format!("google/type/{file}"));
    let files = files.chain(["meta", "type/variant", "types/decimal"].map(|file| format!("confluent/{file}")));
    let imports = String::from_iter(files.map(|file| format!("import '{file}.proto';")));
    let text = format!(
        "syntax = 'proto3'; {imports} option (a.file) = 1;
         message M {{
           option (confluent.message_meta) = {{ doc: 'm' }};
           enum E {{ option (a.enum) = 1; X = 0 [(confluent.enum_value_meta).doc = 'x']; }}
           oneof one {{ option (a.oneof) = true; E e = 1 [(a.field).min = 1, deprecated = true]; }}
           confluent.type.Decimal d = 2;
         }}"
    );
    let frame = registry.add("t-value", proto(&text));
    let minus_three = [0xFD, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 1];
    let value = [&frame[..], &[0, 8, 0, 18, 14, 10, 1, 7, 24], &minus_three].concat();
    assert_outcomes(&read(&registry.source("t", "format = 'protobuf'"), [value]).await, &[r#"{"e":"X","d":"7000"}"#]);
}

#[tokio::test]
async fn a_field_that_the_writers_version_lacks_is_absent_at_every_level() {
    let registry = Registry::start().await;
    let old = registry.add("t-value", proto("syntax = 'proto3'; message M { I i = 1; message I {} }"));
    let new = "syntax = 'proto3';
        message M { I i = 1; string s = 2; map<int32, int32> m = 3; optional int32 o = 4; E e = 5; message I { sint64 n = 1; } }
        enum E { NONE = 0; }";
    registry.add("t-value", proto(new));
    let found = read(&registry.source("t", "format = 'protobuf'"), [[&old[..], &[0, 10, 0]].concat()]).await;
    assert_outcomes(&found, &[r#"{"i":{"n":0},"s":"","m":{},"o":null,"e":"NONE"}"#]);
}
