use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int8Type, IntervalMonthDayNano, i256};
use arrow_avro::reader::ReaderBuilder;
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use tranche_common::ErrorKind;
use tranche_common::job::{self, Secret};
use tranche_connectors::encode::RowEncoder;
use tranche_connectors::parse_schema;

use crate::registry_stub::Registry;
use crate::support::*;

fn single(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("v", Arc::new(array) as ArrayRef)]).unwrap()
}

fn settings(registry: &Registry) -> job::Registry {
    job::Registry { url: Secret::new(&registry.url), username: None, password: None, tape: None }
}

/// Two rows with every type that a source can give.
async fn orders() -> RecordBatch {
    let format = resolve("format = 'avro'\nschema_file = 'order.avsc'").await.unwrap();
    try_decode(&mut every_column(&format), &chunk(records("bare_avro"))).await.unwrap().batch
}

#[test]
fn json_strings_are_what_serde_json_reads_back_in_every_layout() {
    let specials = ["", "\"", "\\", "\n", "\0", "\u{1f}", "\u{7f}", "é", "😀", "\"\""];
    let mut texts = Vec::new();
    for (length, special) in (0..40).flat_map(|length| specials.map(|special| (length, special))) {
        texts.extend((0..=length).map(|at| format!("{}{special}{}", "a".repeat(at), "b".repeat(length - at))));
    }
    let name = "a \"name\" that is longer than thirty-two bytes";
    let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    for layout in [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, dictionary] {
        let column = cast(&StringArray::from(texts.clone()), &layout).unwrap();
        let batch = RecordBatch::try_from_iter([(name, column.slice(1, texts.len() - 1))]).unwrap();
        for (line, text) in json_lines(&batch).iter().zip(&texts[1..]) {
            assert_eq!(serde_json::from_str::<serde_json::Value>(line).unwrap(), serde_json::json!({ name: text }));
        }
    }
}

#[test]
fn json_of_the_types_that_only_a_query_makes() {
    let lists = [Some([Some(1), None]), None, Some([Some(3), Some(4)])];
    for (batch, expected) in [
        (single(NullArray::new(1)), "null"),
        (single(UInt32Array::from(vec![u32::MAX])), "4294967295"),
        (
            single(TimestampNanosecondArray::from(vec![-1]).with_timezone("+02:00")),
            r#""1969-12-31T23:59:59.999999999Z""#,
        ),
        (single(TimestampSecondArray::from(vec![i64::MAX])), r#""+292277026596-12-04T15:30:07Z""#),
        (single(Date32Array::from(vec![-719_529])), r#""-0001-12-31""#),
        (single(Decimal128Array::from(vec![12]).with_precision_and_scale(5, -2).unwrap()), "1200"),
        (single(Decimal256Array::from(vec![i256::from(-5)]).with_precision_and_scale(50, 2).unwrap()), "-0.05"),
        (single(DurationSecondArray::from(vec![90])), r#""PT90S""#),
        (single(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(1, 2, 0)])), r#""1 mons 2 days""#),
        (single(FixedSizeListArray::from_iter_primitive::<Int8Type, _, _>(lists, 2).slice(2, 1)), "[3,4]"),
        (single(ListArray::from_iter_primitive::<Int8Type, _, _>(lists).slice(0, 1)), "[1,null]"),
    ] {
        assert_eq!(json_lines(&batch), [format!(r#"{{"v":{expected}}}"#)]);
    }
}

#[tokio::test]
async fn json_reads_back_as_the_same_rows() {
    let orders = orders().await;
    let source = json_source(&tranche_connectors::schema::to_sql(&orders.schema()));
    let mut decoder = every_column(&resolve(&source).await.unwrap());
    assert_eq!(try_decode(&mut decoder, &chunk(json_lines(&orders))).await.unwrap().batch, orders);
    assert_eq!(json_lines(&orders.slice(1, 1)), json_lines(&orders)[1..]);
}

#[test]
fn csv_is_what_the_csv_crate_reads_back() {
    let texts = ["plain", "a,b", "\"", "say \"hi\"", "two\r\nlines", ""];
    let columns: [(_, ArrayRef); 2] =
        [("a,\"b\"", Arc::new(StringArray::from(texts.to_vec()))), ("n", Arc::new(Int64Array::new_null(texts.len())))];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let encoder = RowEncoder::csv(&batch.schema()).unwrap();
    let lines: Vec<_> = encoded(&encoder, &batch).into_iter().flatten().collect();
    assert_eq!(lines[5], b"\"\",", "the empty string differs from null");
    let file = [encoder.header(), &lines.join(&b'\n')].concat();
    let mut reader = ::csv::Reader::from_reader(&file[..]);
    assert_eq!(reader.headers().unwrap(), vec!["a,\"b\"", "n"]);
    assert_eq!(Vec::from_iter(reader.records().map(Result::unwrap)), texts.map(|text| vec![text, ""]));
}

#[test]
fn text_takes_any_one_column_and_bytes_only_bytes_or_text() {
    let numbers = single(Int64Array::from(vec![Some(-7), None]));
    assert_eq!(encoded(&RowEncoder::text(&numbers.schema()).unwrap(), &numbers), [Some(b"-7".to_vec()), None]);
    let bytes = single(BinaryViewArray::from(vec![&b"\xFF\0"[..]]));
    assert_eq!(encoded(&RowEncoder::bytes(&bytes.schema()).unwrap(), &bytes), [Some(b"\xFF\0".to_vec())]);
    assert!(RowEncoder::bytes(&numbers.schema()).err().unwrap().message.contains("not BIGINT"));
    assert!(RowEncoder::text(&parse_schema("a INT, b INT").unwrap()).err().unwrap().message.contains("one column"));
}

#[tokio::test]
async fn avro_registers_its_schema_once_and_arrow_avro_reads_it_back() {
    let (registry, orders) = (Registry::start().await, orders().await);
    let subject = "odd/subject?name";
    let encoder = RowEncoder::avro(&orders.schema(), subject, &settings(&registry)).unwrap();
    encoder.register().await.unwrap();
    encoder.register().await.unwrap();
    assert_eq!(registry.contents().requests, 1);
    let entry = registry.contents().versions.last().unwrap().clone();
    assert_eq!(entry["subject"], subject);

    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    let id = Fingerprint::Id(entry["id"].as_u64().unwrap() as u32);
    store.set(id, AvroSchema::new(entry["schema"].as_str().unwrap().to_owned())).unwrap();
    let mut decoder =
        ReaderBuilder::new().with_writer_schema_store(store).with_active_fingerprint(id).build_decoder().unwrap();
    for record in encoded(&encoder, &orders).into_iter().flatten() {
        assert_eq!(decoder.decode(&record).unwrap(), record.len());
    }
    assert_eq!(json_lines(&decoder.flush().unwrap().unwrap()), json_lines(&orders));
}

#[tokio::test]
async fn avro_that_cannot_be_registered_says_why() {
    let registry = Registry::start().await;
    let misnamed = RowEncoder::avro(&parse_schema("\"count(*)\" INT").unwrap(), "s", &settings(&registry));
    assert!(misnamed.err().unwrap().to_string().contains("rename it with AS"));

    let encoder = RowEncoder::avro(&parse_schema("a INT").unwrap(), "s", &settings(&registry)).unwrap();
    registry.contents().failure = Some((409, r#"{"error_code":409,"message":"Incompatible schema"}"#));
    let error = encoder.register().await.unwrap_err();
    assert!(error.kind == ErrorKind::BadJob && error.message.contains("Incompatible schema"), "{error}");
    registry.contents().failure = Some((500, r#"{"error_code":50003}"#));
    assert_eq!(encoder.register().await.unwrap_err().kind, ErrorKind::Outage);
    registry.contents().failure = None;
    encoder.register().await.unwrap();
}

#[test]
fn a_local_time_is_its_clocks_reading_with_no_zone() {
    // Midnight in Berlin, in winter and in summer.
    let instants = single(TimestampSecondArray::from(vec![1_709_247_600, 1_719_784_800]));
    let mut field = instants.schema().field(0).clone();
    field.metadata_mut().insert(tranche_common::LOCAL_TIME_ZONE.to_owned(), "Europe/Berlin".to_owned());
    let schema = Arc::new(arrow::datatypes::Schema::new(vec![field]));
    let batch = RecordBatch::try_new(schema.clone(), instants.columns().to_vec()).unwrap();
    let mut written = Vec::new();
    RowEncoder::json(&schema).unwrap().bind(&batch).unwrap().write(0, &mut written);
    RowEncoder::csv(&schema).unwrap().bind(&batch).unwrap().write(1, &mut written);
    assert_eq!(String::from_utf8(written).unwrap(), r#"{"v":"2024-03-01T00:00:00"}2024-07-01T00:00:00"#);
}
