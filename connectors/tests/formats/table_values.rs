//! A table file's values are read as their writer meant, or the file is refused.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::{ArrayRef, BinaryArray, Float64Array, Int64Array, RecordBatch, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int64Type, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tranche_common::Result;
use tranche_common::job::{Notation, TableOrigin};
use tranche_common::store::Location;
use tranche_common::text::Encoding;

use crate::tables::{file, file_in, loaded};

/// The type and the values of the last column, `v`.
fn summary(loaded: Result<(String, Vec<String>)>) -> String {
    let (columns, rows) = loaded.unwrap();
    let values = rows.iter().map(|row| row.split_once(r#""v":"#).unwrap().1.strip_suffix('}').unwrap());
    format!("{}: {}", columns.rsplit_once("v ").unwrap().1, values.collect::<Vec<_>>().join(" "))
}

#[track_caller]
fn assert_refused(loaded: Result<(String, Vec<String>)>, words: &[&str]) {
    let error = loaded.unwrap_err();
    assert!(words.iter().all(|word| error.message.contains(word)) && error.remedy.is_some(), "{error}");
}

fn column(values: &[&str]) -> String {
    values.iter().fold("id;v\n".to_owned(), |text, value| format!("{text}1;{value}\n"))
}

#[tokio::test]
async fn missing_values_are_null_but_namibia_is_a_country() {
    let read = async |null: Option<&[&str]>, values: &[&str]| {
        let null = null.map(|texts| texts.iter().map(|text| text.to_string()).collect());
        file_in(Notation { null, ..Notation::default() }, "t.csv", column(values), None).await
    };
    assert_eq!(summary(read(None, &["5", "NA", "#N/A", "NULL"]).await), "BIGINT: 5 null null null");
    assert_eq!(summary(read(None, &["NO", "NA"]).await), r#"TEXT: "NO" "NA""#);
    assert_eq!(summary(read(Some(&["NA"]), &["NO", "NA"]).await), r#"TEXT: "NO" null"#);
    assert_eq!(summary(read(Some(&["-", "-999"]), &["5", "-", "-999"]).await), "BIGINT: 5 null null");
    assert_refused(read(None, &["5", "6", "-"]).await, &["line 4", "`null`"]);
    assert_refused(read(Some(&[]), &["5", "6", "NA"]).await, &["line 4", "`null`"]);
    assert_refused(file("t.csv", column(&["NA"]), Some("v INT NOT NULL")).await, &["line 2", "NOT NULL"]);
}

#[tokio::test]
async fn an_unnamed_first_column_is_kept_if_it_has_values() {
    assert_eq!(file("t.csv", ",city\n0,Oslo\n", None).await.unwrap().1, [r#"{"column1":0,"city":"Oslo"}"#]);
    assert_eq!(file("t.csv", "\"\",\"n\"\n\"Fiat\",4\n", None).await.unwrap().0, "column1 TEXT, n BIGINT");
    assert_eq!(file("t.csv", ",city\n,Oslo\n", None).await.unwrap().0, "city TEXT");
}

#[tokio::test]
async fn a_point_that_may_part_thousands_needs_decimal() {
    let text = column(&["1.200", "950"]);
    for schema in [None, Some("v DOUBLE"), Some("v DECIMAL(9,3)"), Some("v INT")] {
        assert_refused(file("t.csv", &text, schema).await, &["line 2", "1.200", "`decimal`"]);
    }
    assert_refused(file("t.csv", column(&["1.000"]), Some("v INT")).await, &["1.000", "`decimal`"]);
    assert_refused(file("t.csv", text.replace(';', "\t"), None).await, &["1.200", "`decimal`"]);
    assert_eq!(summary(file("t.csv", text.replace(';', ","), None).await), "DOUBLE: 1.2 950.0");
    assert_eq!(summary(file("t.csv", column(&["1.200", "0.950"]), None).await), "DOUBLE: 1.2 0.95");
    assert_eq!(summary(file("t.csv", &text, Some("v TEXT")).await), r#"TEXT: "1.200" "950""#);

    let read = async |point, values: &[&str], schema| {
        file_in(Notation { decimal: Some(point), ..Notation::default() }, "t.csv", column(values), schema).await
    };
    assert_eq!(summary(read(',', &["1.200", "950"], None).await), "BIGINT: 1200 950");
    assert_eq!(summary(read('.', &["1.200", "1,200.5", "1'000"], None).await), "DOUBLE: 1.2 1200.5 1000.0");
    assert_eq!(summary(read(',', &["-1.234,5", "1 234,5", "1,5E+03"], None).await), "DOUBLE: -1234.5 1234.5 1500.0");
    assert_eq!(summary(read(',', &["1,15", "1 200"], Some("v DECIMAL(6,2)")).await), "DECIMAL(6,2): 1.15 1200.00");
    assert_eq!(summary(read(',', &["1,5", "01067", "a.b"], None).await), r#"TEXT: "1,5" "01067" "a.b""#);
    assert_eq!(summary(read(',', &["(1.200)", "−5", "7-"], None).await), "BIGINT: -1200 -5 -7");
    assert_eq!(summary(read(',', &["555 123 456"], None).await), r#"TEXT: "555 123 456""#);
    for schema in [None, Some("v DOUBLE")] {
        assert_refused(read(',', &["1,5", "2.5"], schema).await, &["line 3", "2.5", "`decimal`"]);
        assert_refused(read('.', &["1.5", "2,5"], schema).await, &["line 3", "2,5", "`decimal`"]);
    }
}

#[tokio::test]
async fn dates_follow_date_format() {
    let read = async |pattern: &str, values: &[&str]| {
        let notation = Notation { date_format: Some(pattern.to_owned()), ..Notation::default() };
        file_in(notation, "t.csv", column(values), None).await
    };
    assert_refused(file("t.csv", column(&["01/02/2024"]), None).await, &["01/02/2024", "`date_format`"]);
    assert_refused(file("t.csv", column(&["1.2.24"]), Some("v DATE")).await, &["1.2.24", "`date_format`"]);
    assert_eq!(summary(read("%d/%m/%Y", &["01/02/2024", "2024-03-04"]).await), r#"DATE: "2024-02-01" "2024-03-04""#);
    assert_eq!(summary(read("%m/%d/%Y", &["1/2/2024 09:30"]).await), r#"TIMESTAMP: "2024-01-02T09:30:00Z""#);
    let zoned = read("%d %b %y %I:%M %p %z", &["1 Mar 24 2:00 PM +0200"]).await;
    assert_eq!(summary(zoned), r#"TIMESTAMP: "2024-03-01T12:00:00Z""#);
    assert_eq!(summary(read("%Y%m%d", &["20240301"]).await), r#"DATE: "2024-03-01""#);
    assert_eq!(summary(read("%Y%m%d", &["20240301", "7"]).await), "BIGINT: 20240301 7");
    assert_refused(read("%d/%m/%Y", &["01/02/2024", "12/31/2024"]).await, &["line 3", "`date_format`"]);
    assert_refused(read("%d/%m/%Y", &["01/02/2024", "01/02/24"]).await, &["line 3", "`date_format`"]);
    assert_refused(read("%d/%m/%Y %H:%M %Z", &["01/03/2024 14:00 CET"]).await, &["%Z"]);
    assert_refused(read("%d/%m/%Y %T:%f", &["01/03/2024 14:00:00:123"]).await, &["nanoseconds"]);
    assert!(summary(read("%d/%m/%Y %T.%f", &["01/03/2024 14:00:00.123"]).await).contains("14:00:00.123"));
    assert_refused(file("t.csv", column(&["45352.5"]), Some("v TIMESTAMP")).await, &["line 2", "45352.5"]);
    assert_refused(read("%d/%m/%Y %H", &["01/03/2024 14"]).await, &["part of a time"]);
    assert_refused(read("%d/%m/%Y %I:%M", &["01/03/2024 02:00"]).await, &["part of a time"]);
    let fraction = read("%d/%m/%Y %T%.f", &["01/03/2024 14:00:00.123"]).await;
    assert!(summary(fraction).contains("2024-03-01T14:00:00.123"));
    for (pattern, value) in [("%d%m%Y", "1012024"), ("%d%m%y", "10124"), ("%d/%m/%Y", "1709294400000")] {
        let notation = Notation { date_format: Some(pattern.to_owned()), ..Notation::default() };
        let loaded = file_in(notation, "t.csv", column(&["2024-03-01", value]), Some("v TIMESTAMP")).await;
        assert_refused(loaded, &["line 3", value, "`date_format`"]);
    }
}

#[tokio::test]
async fn encoding_is_the_only_key_for_json_too() {
    let western = || Notation { encoding: Encoding::for_label(b"windows-1252"), ..Notation::default() };
    assert_refused(file("t.csv", b"v\nK\xF6ln \x80\n", None).await, &["line 2", "`encoding`"]);
    for (name, bytes) in [("t.csv", &b"v\nK\xF6ln \x80\n"[..]), ("t.json", b"{\"v\":\"K\xF6ln \x80\"}")] {
        assert_eq!(summary(file_in(western(), name, bytes, None).await), r#"TEXT: "Köln €""#);
    }
    assert_eq!(summary(file_in(western(), "t.csv", "\u{FEFF}v\nKöln\n", None).await), r#"TEXT: "Köln""#);
    let commas = Notation { decimal: Some(','), ..Notation::default() };
    assert_refused(file_in(commas, "t.json", "[]", Some("v INT")).await, &["`decimal` is only for CSV"]);
}

#[tokio::test]
async fn json_keys_must_meet_the_schema() {
    let read = async |text: &str, schema| file("t.json", text, Some(schema)).await;
    assert_eq!(read(r#"[{"Id":1}]"#, "id INT, note TEXT").await.unwrap().1, [r#"{"id":1,"note":null}"#]);
    assert_refused(read(r#"{"data":[{"id":1}]}"#, "id INT").await, &["\"id\"", "\"data\""]);
    assert_refused(read(r#"{"id":1,"shopName":"a"}"#, "id INT, shop_name TEXT").await, &["shop_name", "shopName"]);
    assert_refused(read(r#"{"at":[{"X":1}]}"#, "at ARRAY<STRUCT<x INT>>").await, &["at.x", "\"X\""]);
    for cut in ["", " \n", "[", r#"[{"id":1}"#, r#"[{"id":1},"#, "{\"id\":1}\n{\"i"] {
        assert!(read(cut, "id INT").await.is_err(), "{cut}");
    }
}

#[tokio::test]
async fn a_file_is_not_read_while_it_grows() {
    let mut growing = tempfile::NamedTempFile::with_suffix(".csv").unwrap();
    let origin = TableOrigin::File(Location::Local(growing.path().into()));
    let is_done = Arc::new(AtomicBool::new(false));
    writeln!(growing, "v").unwrap();
    // Dated ahead, so that the wait does not depend on how soon the load starts.
    let ahead = std::time::SystemTime::now() + Duration::from_secs(3600);
    growing.as_file().set_modified(ahead).unwrap();
    let write = async {
        while !is_done.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            writeln!(growing, "1").unwrap();
        }
    };
    let read = async {
        let outcome = loaded(origin.clone(), None).await;
        is_done.store(true, Ordering::Relaxed);
        outcome
    };
    assert_refused(tokio::join!(write, read).1, &["still being written"]);
    let lines = std::fs::read_to_string(growing.path()).unwrap().lines().count();
    assert_eq!(loaded(origin, None).await.unwrap().1.len(), lines - 1);
}

async fn parquet(values: ArrayRef, kind: &str) -> Result<(String, Vec<String>)> {
    let batch = RecordBatch::try_from_iter([("v", values)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    file("t.parquet", writer.into_inner().unwrap(), Some(&format!("v {kind}"))).await
}

#[tokio::test]
async fn parquet_is_converted_only_where_nothing_is_lost() {
    let typed = |text: &str, data_type| cast(&StringArray::from(vec![Some(text), None]), &data_type).unwrap();
    let noon = || typed("2024-03-01T12:00:00", DataType::Timestamp(TimeUnit::Millisecond, None));
    let nested = |value: f64| -> ArrayRef {
        Arc::new(StructArray::try_from(vec![("X", Arc::new(Float64Array::from(vec![value])) as ArrayRef)]).unwrap())
    };
    for (values, kind, expected) in [
        (typed("2", DataType::Float64), "INT", "2 null"),
        (typed("1.005", DataType::Float64), "DECIMAL(5,2)", "1.01 null"),
        (typed("0.1", DataType::Float32), "DOUBLE", "0.1 null"),
        (typed("1709294400000000", DataType::Int64), "TIMESTAMP", r#""2024-03-01T12:00:00Z" null"#),
        (typed("19783", DataType::Int32), "DATE", r#""2024-03-01" null"#),
        (typed("20240301", DataType::Int32), "DATE", r#""2024-03-01" null"#),
        (typed("1", DataType::Float64), "BOOLEAN", "true null"),
        (typed("true", DataType::Boolean), "DOUBLE", "1.0 null"),
        (typed("2024-03-01", DataType::Date32), "TIMESTAMP", r#""2024-03-01T00:00:00Z" null"#),
        (Arc::new(BinaryArray::from_vec(vec![b"Oslo"])), "TEXT", r#""Oslo""#),
        (nested(2.0), "STRUCT<x INT>", r#"{"x":2}"#),
    ] {
        assert_eq!(summary(parquet(values, kind).await), format!("{kind}: {expected}"));
    }
    for (values, kind, words) in [
        (typed("1.5", DataType::Float64), "INT", "1.5"),
        (typed("1.50", DataType::Decimal128(5, 2)), "BIGINT", "1.50"),
        (typed("1e300", DataType::Float64), "REAL", "out of range"),
        (Arc::new(Int64Array::from(vec![7])), "BOOLEAN", "7"),
        (typed("0.5", DataType::Float64), "BOOLEAN", "0.5"),
        (typed("1709294400", DataType::Int64), "TIMESTAMP", "microseconds"),
        (typed("1709294400000", DataType::Int64), "TIMESTAMP", "to_timestamp_millis"),
        (noon(), "DATE", "12:00"),
        (nested(1.5), "STRUCT<x INT>", "1.5"),
        (nested(1.0), "STRUCT<y INT>", "no column \"y\""),
    ] {
        assert_refused(parquet(values, kind).await, &["column v", words]);
    }
}

#[tokio::test]
async fn int96_times_keep_their_year() {
    let schema = "message m { required int64 n (TIMESTAMP(NANOS,false)); required group s { required int96 first; } \
                  required int96 last; }";
    let mut writer =
        SerializedFileWriter::new(Vec::new(), parse_message_type(schema).unwrap().into(), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut nanos = group.next_column().unwrap().unwrap();
    nanos.typed::<Int64Type>().write_batch(&[1_000_000_000], None, None).unwrap();
    nanos.close().unwrap();
    for julian_day in [1_721_426, 5_373_484] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, julian_day])], None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let expected = r#"{"n":"1970-01-01T00:00:01Z","s":{"first":"0001-01-01T00:00:00Z"},"last":"9999-12-31T00:00:00Z"}"#;
    assert_eq!(file("t.parquet", writer.into_inner().unwrap(), None).await.unwrap().1, [expected]);
}
