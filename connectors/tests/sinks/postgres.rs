use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, IntervalMonthDayNano, TimeUnit};
use tranche_common::ErrorKind;
use tranche_connectors::sink::Origin;
use tranche_testkit::{Certificates, Postgres, free_port, unique_name};

use crate::fixture::{
    ATTEMPT, JOB, JobFile, WRITER, assert_refused, assert_rejected, batch, commit, integers, marker, texts,
};

pub fn job(table: &str, keys: &str) -> JobFile {
    job_at(&Postgres::shared().url(), table, keys)
}

pub fn job_at(url: &str, table: &str, keys: &str) -> JobFile {
    JobFile::new(format!("type = 'postgres'\nurl = '{url}'\ntable = {table:?}\n{keys}"))
}

/// Each row's columns, joined by `|`.
pub fn query(sql: &str) -> Vec<String> {
    Postgres::shared().query(sql).iter().map(|row| row.join("|")).collect()
}

/// A value and a null.
fn parsed(text: &str, data_type: DataType) -> ArrayRef {
    cast(&StringArray::from(vec![Some(text), None]), &data_type).unwrap()
}

#[tokio::test]
async fn every_type_gets_a_column_and_keeps_its_value() {
    let nested = {
        let fields = vec![Field::new("n", DataType::Int64, true), Field::new("s", DataType::Utf8View, true)];
        let children = vec![integers([1, 0]), texts([r"é\u0000", ""])];
        Arc::new(StructArray::new(fields.into(), children, Some(vec![true, false].into())))
    };
    let list_of = |items: ArrayRef| -> ArrayRef {
        let (field, offsets) = (Field::new_list_field(items.data_type().clone(), true), [items.len(), 0]);
        let offsets = arrow::buffer::OffsetBuffer::from_lengths(offsets);
        Arc::new(ListArray::new(field.into(), offsets, items, Some(vec![true, false].into())))
    };
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
    maps.keys().append_value("a");
    maps.values().append_value(1);
    [true, false].into_iter().for_each(|is_valid| maps.append(is_valid).unwrap());
    let utc = |unit| DataType::Timestamp(unit, Some("UTC".into()));
    let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let wide = "-1234567890123456789012345678901234567890123.4567";

    let columns: Vec<(ArrayRef, &str, &str)> = vec![
        (parsed("true", DataType::Boolean), "boolean", "true"),
        (parsed("-128", DataType::Int8), "smallint", "-128"),
        (parsed("65535", DataType::UInt16), "integer", "65535"),
        (parsed("9007199254740993", DataType::Int64), "bigint", "9007199254740993"),
        (parsed("18446744073709551615", DataType::UInt64), "numeric(20,0)", "18446744073709551615"),
        (parsed("0.1", DataType::Float32), "real", "0.1"),
        (parsed("NaN", DataType::Float64), "double precision", "NaN"),
        (parsed("0.123456789012345678", DataType::Decimal128(38, 18)), "numeric(38,18)", "0.123456789012345678"),
        (parsed(wide, DataType::Decimal256(50, 4)), "numeric(50,4)", wide),
        (parsed("tab\t'é'\\", DataType::Utf8View), "text", "tab\t'é'\\"),
        (parsed("coded", dictionary), "text", "coded"),
        (parsed("a\0", DataType::Binary), "bytea", r"\x6100"),
        (parsed("1969-12-31", DataType::Date32), "date", "1969-12-31"),
        (
            parsed("23:59:59.000001", DataType::Time64(TimeUnit::Microsecond)),
            "time without time zone",
            "23:59:59.000001",
        ),
        (
            parsed("2024-03-01T14:00:00.5+02:00", utc(TimeUnit::Microsecond)),
            "timestamp with time zone",
            "2024-03-01 12:00:00.5+00",
        ),
        (
            parsed("1960-01-01T00:00:00Z", utc(TimeUnit::Nanosecond)),
            "timestamp with time zone",
            "1960-01-01 00:00:00+00",
        ),
        (
            Arc::new(IntervalMonthDayNanoArray::from(vec![
                Some(IntervalMonthDayNano::new(14, 3, 1_500_000_000)),
                None,
            ])),
            "interval",
            "1 year 2 mons 3 days 00:00:01.5",
        ),
        (Arc::new(DurationSecondArray::from(vec![Some(90), None])), "interval", "00:01:30"),
        (list_of(texts([Some("a,b"), None])), "text[]", r#"{"a,b",NULL}"#),
        (list_of(parsed("1.50", DataType::Decimal128(5, 2))), "numeric(5,2)[]", "{1.50,NULL}"),
        (
            Arc::new(ListArray::from_iter_primitive::<Int64Type, [Option<i64>; 0], _>([Some([]), None])),
            "bigint[]",
            "{}",
        ),
        (list_of(list_of(integers([1, 2]))), "jsonb", "[[1, 2], null]"),
        (nested, "jsonb", r#"{"n": 1, "s": "é\\u0000"}"#),
        (Arc::new(maps.finish()), "jsonb", r#"{"a": 1}"#),
        (Arc::new(NullArray::new(2)), "text", r"\N"),
    ];
    let named = columns.iter().enumerate().map(|(place, column)| (format!("c{place}"), column.0.clone()));
    let rows = RecordBatch::try_from_iter(named.chain([("id".to_owned(), integers([1, 2]))])).unwrap();
    for keys in ["", "key = ['id']"] {
        let table = unique_name("t");
        assert_eq!(job(&table, keys).write(&rows).await, []);
        let types = format!(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attname ~ '^c[0-9]' ORDER BY attnum"
        );
        assert_eq!(query(&types), columns.iter().map(|column| column.1).collect::<Vec<_>>());
        let as_text: Vec<_> = (0..columns.len()).map(|place| format!("c{place}::text")).collect();
        let found = Postgres::shared()
            .query(&format!("SET timezone = 'UTC'; SELECT {} FROM {table} ORDER BY id", as_text.join(",")));
        assert_eq!(found, [columns.iter().map(|column| column.2).collect(), vec![r"\N"; columns.len()]]);
    }
}

#[tokio::test]
async fn decimals_of_every_scale_equal_their_text() {
    let values = [0, 1, -1, 9999, 10_000, -123_456_789, 10_i128.pow(37), 10_i128.pow(38) - 1];
    for scale in [-5, 0, 1, 2, 3, 4, 5, 18, 38] {
        let decimals = Decimal128Array::from_iter_values(values).with_precision_and_scale(38, scale).unwrap();
        let spelled = values.map(|value| format!("{value}e{}", -scale));
        let table = unique_name("t");
        job(&table, "")
            .write(&batch([("d", Arc::new(decimals)), ("s", texts(spelled.iter().map(String::as_str)))]))
            .await;
        assert_eq!(query(&format!("SELECT count(*) FROM {table} WHERE d = s::numeric")), ["8"], "scale {scale}");
    }
}

#[tokio::test]
async fn the_last_row_of_a_key_wins_and_names_stay_names() {
    let table = format!("{}\"; DROP TABLE x; --", unique_name("Odd"));
    let changes = |rows: &[(i64, Option<&str>)]| {
        let deletes = rows.iter().map(|row| Some(row.1.is_none())).collect::<BooleanArray>();
        let (ids, values) = (integers(rows.iter().map(|row| row.0)), texts(rows.iter().map(|row| row.1)));
        batch([("rank", ids), ("select \"s\"", values), ("_delete", Arc::new(deletes))])
    };
    let read = || query(&format!("SELECT * FROM \"{}\" ORDER BY 1", table.replace('"', "\"\"")));
    let sink = job(&table, "key = ['rank']").start(changes(&[]).schema()).await.unwrap();
    let mut writer = sink.open(JOB, WRITER).await.unwrap();

    writer.begin(ATTEMPT).await.unwrap();
    for rows in [[(1, Some("a")), (2, Some("b")), (3, None)], [(2, None), (1, Some("x');--")), (3, Some("c"))]] {
        assert_eq!(writer.write(&changes(&rows), Origin::Mixed).await.unwrap(), []);
    }
    writer.commit(&marker(1)).await.unwrap();
    assert_eq!(read(), ["1|x');--", "3|c"]);

    commit(&mut *writer, &changes(&[(1, None), (3, Some("d")), (9, None)]), &marker(2)).await.unwrap();
    assert_eq!(read(), ["3|d"]);
    commit(&mut *writer, &changes(&[(1, Some("back"))]), &marker(3)).await.unwrap();
    assert_eq!(read(), ["1|back", "3|d"]);
}

#[tokio::test]
async fn a_key_that_is_deleted_and_comes_back_in_one_lane_starts_afresh() {
    let table = unique_name("t");
    query(&format!("CREATE TABLE {table} (id bigint PRIMARY KEY, note text DEFAULT 'new')"));
    query(&format!("INSERT INTO {table} VALUES (1, 'old'), (2, 'old')"));
    let rows =
        batch([("id", integers([1, 1, 2])), ("_delete", Arc::new(BooleanArray::from(vec![true, false, false])))]);
    assert_eq!(job(&table, "key = ['id']").write(&rows).await, []);
    assert_eq!(query(&format!("SELECT * FROM {table} ORDER BY 1")), ["1|new", "2|old"]);
}

#[tokio::test]
async fn lanes_with_keys_in_common_both_commit() {
    let (table, ids) = (unique_name("t"), 0..3000);
    let (up, down) = (batch([("id", integers(ids.clone()))]), batch([("id", integers(ids.rev()))]));
    let sink = job(&table, "key = ['id']").start(up.schema()).await.unwrap();
    let lane = async |writer, rows| {
        commit(&mut *sink.open(JOB, tranche_common::WriterId(writer)).await?, rows, &marker(1)).await
    };
    tokio::try_join!(lane(0, &up), lane(1, &down)).unwrap();
    assert_eq!(query(&format!("SELECT count(*) FROM {table}")), ["3000"]);
}

#[tokio::test]
async fn values_that_postgres_cannot_store_are_rejected_by_column() {
    let table = unique_name("t");
    let nested = StructArray::from(vec![(
        Arc::new(Field::new("s", DataType::Utf8View, true)),
        texts(["", "", "", "\0", "", ""]),
    )]);
    let times = TimestampMicrosecondArray::from(vec![0, 0, 0, 0, i64::MIN, 0]).with_timezone("UTC");
    let rows = batch([
        ("id", integers([Some(0), Some(1), None, Some(3), Some(4), Some(5)])),
        ("Name", texts(["a", "a\0b", "", "", "", "b"])),
        ("nested", Arc::new(nested)),
        ("at", Arc::new(times)),
    ]);
    let rejected = job(&table, "key = ['id']").write(&rows).await;
    let expected =
        [(1, "`Name` holds a NUL"), (2, "`id` is null"), (3, "`nested` holds a NUL"), (4, "`at` is out of range")];
    assert_rejected(&rejected, &expected);
    assert_eq!(query(&format!("SELECT id FROM {table} ORDER BY id")), ["0", "5"]);
}

#[tokio::test]
async fn a_key_too_long_for_its_index_is_rejected() {
    let table = unique_name("t");
    let noise: String = (0..400).map(|_| unique_name("")).collect();
    let rejected = job(&table, "key = ['k']").write(&batch([("k", texts(["a", &noise, "b"]))])).await;
    assert_rejected(&rejected, &[(1, "index row size")]);
    assert_eq!(query(&format!("SELECT k FROM {table} ORDER BY k")), ["a", "b"]);
}

#[tokio::test]
async fn tls_is_checked_as_sslmode_says() {
    let (postgres, rows) = (Postgres::shared(), batch([("id", integers([1]))]));
    let (url, ca, stranger) = (postgres.secured_url(), postgres.certificates().ca.display(), Certificates::generate());
    let table = unique_name("t");
    let accepted = [
        "",
        "sslmode=require",
        &format!("sslmode=verify-ca&sslrootcert={ca}"),
        &format!("sslmode=verify-full&sslrootcert={ca}"),
    ];
    for parameters in accepted {
        job_at(&format!("{url}?{parameters}"), &table, "").write(&rows).await;
    }
    assert_eq!(query(&format!("SELECT count(*) FROM {table}")), ["4"]);

    let refused = [
        (format!("{url}?sslmode=disable"), "pg_hba.conf"),
        (format!("{url}?sslmode=verify-full"), "certificate"),
        (format!("{url}?sslmode=require&sslrootcert={}", stranger.ca.display()), "certificate"),
        (
            format!(
                "{}?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={ca}",
                url.replace("localhost", "db.invalid")
            ),
            "not valid for name",
        ),
        (url.replace("@", "x@"), "password authentication failed"),
    ];
    for (url, words) in refused {
        let outcome = job_at(&url, &table, "").start(rows.schema()).await.map(drop);
        assert!(!format!("{outcome:?}").contains(Postgres::PASSWORD), "{outcome:?}");
        assert_refused(outcome, words);
    }
}

#[tokio::test]
async fn a_server_that_is_away_is_an_outage_and_keeps_only_what_was_committed() {
    let rows = |id: i64| batch([("id", integers([id]))]);
    let nobody = format!("127.0.0.1:{}", free_port());
    let error = job_at(&format!("postgres://u:hunter2@{nobody}/db"), "t", "")
        .start(rows(0).schema())
        .await
        .map(drop)
        .unwrap_err();
    assert!(
        error.kind == ErrorKind::Outage && error.message.contains(&nobody) && !error.message.contains("hunter2"),
        "{error}"
    );

    let postgres = Postgres::start();
    postgres.query("ALTER DATABASE postgres SET synchronous_commit = off");
    let sink = job_at(&postgres.url(), "t", "").start(rows(0).schema()).await.unwrap();
    let mut writer = sink.open(JOB, WRITER).await.unwrap();
    commit(&mut *writer, &rows(1), &marker(1)).await.unwrap();
    writer.begin(ATTEMPT).await.unwrap();
    writer.write(&rows(2), Origin::Mixed).await.unwrap();
    postgres.kill();
    assert_eq!(writer.commit(&marker(2)).await.unwrap_err().kind, ErrorKind::Outage);
    postgres.restart();
    assert_eq!(sink.open(JOB, WRITER).await.unwrap().marker(), Some(&marker(1)));
    assert_eq!(postgres.query("SELECT id FROM t"), [["1"]]);
}
