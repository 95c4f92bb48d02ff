//! Tables that were there before the job.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use tranche_testkit::{Postgres, unique_name};

use crate::fixture::{ATTEMPT, JOB, JobFile, WRITER, assert_refused, assert_rejected, batch, integers, texts};
use crate::postgres::{job, job_at, query};

fn table(columns: &str) -> String {
    let name = unique_name("t");
    query(&format!("CREATE TABLE {name} ({columns})"));
    name
}

#[tokio::test]
async fn columns_are_matched_by_name_and_converted() {
    let mood = unique_name("mood");
    query(&format!("CREATE TYPE {mood} AS ENUM ('glad')"));
    let name =
        table(&format!("serial bigserial, m {mood}, u uuid, j jsonb, exact numeric, label text, small smallint"));
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let rows = batch([
        ("small", integers([7, -32_768, 0, 0])),
        ("label", integers([7, 8, 9, 10])),
        ("exact", Arc::new(Float64Array::from(vec![0.1, -1.5e20, f64::NAN, -2.5e-7]))),
        ("j", texts([Some(r#"{"a":1}"#), None, None, None])),
        ("u", texts([Some(uuid), None, None, None])),
        ("m", texts([Some("glad"), None, None, None])),
    ]);
    assert_eq!(job(&name, "").write(&rows).await, []);
    let expected = [
        &format!(r#"1|glad|{uuid}|{{"a": 1}}|0.1|7|7"#),
        r"2|\N|\N|\N|-150000000000000000000|8|-32768",
        r"3|\N|\N|\N|NaN|9|0",
        r"4|\N|\N|\N|-0.00000025|10|0",
    ];
    assert_eq!(query(&format!("SELECT * FROM {name} ORDER BY serial")), expected);
}

#[tokio::test]
async fn rows_that_break_the_tables_rules_are_found_one_by_one() {
    let parent = table("id bigint PRIMARY KEY");
    query(&format!("INSERT INTO {parent} VALUES (1)"));
    for keys in ["", "key = ['id']"] {
        let name = table(&format!(
            "id int PRIMARY KEY CHECK (id <> 2), code varchar(3) UNIQUE, j json, \
             parent bigint REFERENCES {parent} DEFERRABLE INITIALLY DEFERRED"
        ));
        let rows = batch([
            ("id", integers(0..8)),
            ("code", texts(["a", "long", "b", "c", "a", "d", "e", "f"])),
            ("j", texts(["1", "1", "1", "1", "1", "{", "1", "1"])),
            ("parent", integers([1, 1, 1, 1, 1, 1, 9, 1])),
        ]);
        let rejected = job(&name, keys).write(&rows).await;
        let expected =
            [(1, "column `code`"), (2, "check constraint"), (4, "unique"), (5, "column `j`"), (6, "foreign key")];
        assert_rejected(&rejected, &expected);
        assert_eq!(query(&format!("SELECT id FROM {name} ORDER BY id")), ["0", "3", "7"]);
    }

    let name = table("small smallint NOT NULL, u uuid");
    let rows = batch([
        ("small", integers([Some(40_000), None, Some(1), Some(2)])),
        ("u", texts([None, None, Some("x"), None])),
    ]);
    assert_rejected(&job(&name, "").write(&rows).await, &[(0, "out of range"), (1, "is null"), (2, "not a UUID")]);
    assert_eq!(query(&format!("SELECT small FROM {name}")), ["2"]);
}

#[tokio::test]
async fn a_table_in_a_schema_has_its_markers_there_and_needs_no_superuser() {
    let postgres = Postgres::start();
    postgres.query("ALTER ROLE secured NOSUPERUSER; CREATE SCHEMA app AUTHORIZATION secured");
    postgres.query("CREATE TABLE public.theirs (id bigint)");
    let url = postgres.secured_url();
    let (job, rows) = (job_at(&url, "app.out", "key = ['id']"), batch([("id", integers([1]))]));

    let mut stalled = job.start(rows.schema()).await.unwrap().open(JOB, WRITER).await.unwrap();
    stalled.begin(ATTEMPT).await.unwrap();
    job.write(&rows).await;
    assert_eq!(postgres.query("SELECT count(marker) FROM app.tranche_markers"), [["1"]]);
    assert_refused(job_at(&url, "theirs", "").start(rows.schema()).await, "grant INSERT");
}

#[tokio::test]
async fn a_table_that_does_not_fit_is_reported_and_nothing_is_created() {
    let rows = batch([("id", integers([1])), ("Name", texts(["a"]))]);
    let verify = async |job: JobFile, rows: &RecordBatch| job.build(rows.schema())?.committer().verify().await;
    for (columns, keys, words) in [
        ("id bigint, name text", "", "no column `Name`, only id, name"),
        (r#"id date, "Name" text"#, "", "`id` is date, and the query gives bigint"),
        (r#"id bigint, "Name" text, needed int NOT NULL"#, "", "`needed` is NOT NULL"),
        (r#"id bigint GENERATED ALWAYS AS (1) STORED, "Name" text"#, "", "`id` is generated"),
        (r#"id bigint, "Name" text, PRIMARY KEY (id, "Name")"#, "key = ['id']", "CREATE UNIQUE INDEX"),
    ] {
        assert_refused(verify(job(&table(columns), keys), &rows).await, words);
    }
    assert_refused(verify(job("no_such_schema.t", ""), &rows).await, "schema");
    assert_refused(verify(job("t", "key = ['nope']"), &rows).await, "`nope`");
    assert_refused(verify(job(&"t".repeat(64), ""), &rows).await, "63 bytes");
    assert_refused(verify(JobFile { top: "mode = 'update'".into(), ..job("t", "") }, &rows).await, "key");
    assert_refused(verify(JobFile { top: "order = 'none'".into(), ..job("t", "key = ['id']") }, &rows).await, "order");
    let deletes = batch([("id", integers([1])), ("_delete", Arc::new(BooleanArray::from(vec![true])))]);
    assert_refused(verify(job("t", ""), &deletes).await, "needs `key`");

    let missing = unique_name("t");
    verify(job(&missing, ""), &rows).await.unwrap();
    assert_eq!(query(&format!("SELECT to_regclass('{missing}')")), [r"\N"]);
}

#[tokio::test]
async fn a_delete_needs_no_value_for_a_domain_that_forbids_nulls() {
    let label = unique_name("label");
    query(&format!("CREATE DOMAIN {label} AS text NOT NULL"));
    let name = table(&format!("id bigint PRIMARY KEY, label {label}"));
    query(&format!("INSERT INTO {name} VALUES (1, 'a')"));
    let deletes = Arc::new(BooleanArray::from(vec![true, false]));
    let rows = batch([("id", integers([1, 2])), ("label", texts([None, Some("b")])), ("_delete", deletes)]);
    job(&name, "key = ['id']").write(&rows).await;
    assert_eq!(query(&format!("SELECT * FROM {name}")), ["2|b"]);
}

fn typed<const N: usize>(values: [&str; N], data_type: DataType) -> ArrayRef {
    cast(&texts(values), &data_type).unwrap()
}

/// A list for each item.
fn wrapped(items: ArrayRef) -> ArrayRef {
    let field = Field::new_list_field(items.data_type().clone(), true);
    Arc::new(ListArray::new(field.into(), OffsetBuffer::from_lengths(vec![1; items.len()]), items, None))
}

#[tokio::test]
async fn text_reaches_any_type_that_the_server_can_parse() {
    let (mood, address, pair) = (unique_name("mood"), unique_name("address"), unique_name("pair"));
    query(&format!(
        "CREATE TYPE {mood} AS ENUM ('glad'); CREATE TYPE {pair} AS (a int, b text);
         CREATE DOMAIN {address}_base AS inet; CREATE DOMAIN {address} AS {address}_base"
    ));
    let plain = [
        ("inet", "10.0.0.1", "10.0.0", "10.0.0.1"),
        (&address, "::1", "x", "::1"),
        ("macaddr", "08-00-2B-01-02-03", "x", "08:00:2b:01:02:03"),
        ("numeric", "0.123456789012345678901", "1,5", "0.123456789012345678901"),
        ("bigint", "9007199254740993", "1.5", "9007199254740993"),
        ("boolean", "yes", "maybe", "t"),
        ("bit(3)", "101", "1011", "101"),
        ("interval", "PT90M", "soon", "01:30:00"),
        ("int4range", "[1,3]", "[3,1]", "[1,4)"),
        ("tsvector", "b a", "'a", "'a' 'b'"),
        ("int[]", "{1,2}", "{1", "{1,2}"),
        ("varchar(2)[]", "{ab}", "{abc}", "{ab}"),
        (&mood, "glad", "sad", "glad"),
        (&pair, "(1,x)", "(x,1)", "(1,x)"),
        ("date", "2024-03-01", "01/02/2024", "2024-03-01"),
        ("time", "09:30", "25:00", "09:30:00"),
        ("timestamp", "2024-03-01T14:00:00+02:00", "today", "2024-03-01 12:00:00"),
    ];
    let plain = plain.map(|(kind, good, bad, stored)| (kind.to_owned(), texts([good, bad]), stored));
    let lists = [
        ("inet[]".to_owned(), wrapped(texts(["::1", "x"])), "{::1}"),
        (format!("{mood}[]"), wrapped(texts(["glad", "sad"])), "{glad}"),
        ("date[]".to_owned(), wrapped(texts(["2024-03-01", "01/02/2024"])), "{2024-03-01}"),
    ];
    for (kind, values, stored) in plain.into_iter().chain(lists) {
        for (id, keys) in [("id int", ""), ("id int PRIMARY KEY", "key = ['id']")] {
            let name = table(&format!("{id}, v {kind}"));
            let rejected = job(&name, keys).write(&batch([("id", integers([1, 2])), ("v", values.clone())])).await;
            // A length is checked as the row is stored, where the server names only the type.
            assert_rejected(&rejected, &[(1, if kind.contains('(') { "type" } else { "column `v`" })]);
            assert_eq!(query(&format!("SELECT v FROM {name}")), [stored], "{kind} {keys}");
        }
    }

    let name = table("v inet PRIMARY KEY, n int");
    job(&name, "key = ['v']").write(&batch([("v", texts(["::1", "0::1/128"])), ("n", integers([1, 2]))])).await;
    assert_eq!(query(&format!("SELECT * FROM {name}")), ["::1|2"]);
}

#[tokio::test]
async fn a_number_keeps_its_digits_in_a_wider_type() {
    let written = ["0.1", "19.99", "-1234.567", "16777216"];
    for source in [DataType::Float32, DataType::Decimal128(38, 18)] {
        for kind in ["numeric", "double precision"] {
            let name = table(&format!("v {kind}, s text"));
            job(&name, "").write(&batch([("v", typed(written, source.clone())), ("s", texts(written))])).await;
            assert_eq!(query(&format!("SELECT count(*) FROM {name} WHERE v = s::{kind}")), ["4"], "{source} {kind}");
        }
    }
    let name = table("v numeric");
    job(&name, "").write(&batch([("v", typed(["NaN", "-inf"], DataType::Float32))])).await;
    assert_eq!(query(&format!("SELECT v FROM {name} ORDER BY v")), ["-Infinity", "NaN"]);
    let rejected = job(&table("v real"), "").write(&batch([("v", typed(["1e-60", "0"], DataType::Float64))])).await;
    assert_rejected(&rejected, &[(0, "out of range")]);
}

#[tokio::test]
async fn a_key_that_would_be_rounded_is_rejected() {
    let micros = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    for (kind, values) in [
        ("numeric(12,2)", typed(["1.15", "1.151"], DataType::Decimal128(12, 4))),
        ("numeric(12,2)", typed(["1.15", "1.151"], DataType::Float64)),
        ("numeric(12,2)", typed(["1.15", "1.151"], DataType::Float32)),
        ("numeric(12,2)", texts(["1.15", "1.151"])),
        ("numeric(5,-2)", integers([100, 101])),
        ("numeric(12,2)[]", wrapped(typed(["1.15", "1.151"], DataType::Float64))),
        ("real", integers([-16_777_216, -16_777_217])),
        ("double precision", integers([1 << 60, (1 << 60) + 1])),
        ("timestamptz(0)", typed(["2024-03-01T12:00:00Z", "2024-03-01T12:00:00.2Z"], micros)),
        ("time(1)", texts(["12:00:00.1", "12:00:00.12"])),
    ] {
        let name = table(&format!("k {kind} PRIMARY KEY, n int"));
        let rejected = job(&name, "key = ['k']").write(&batch([("k", values), ("n", integers([1, 2]))])).await;
        assert_rejected(&rejected, &[(1, "would round it")]);
        assert_eq!(query(&format!("SELECT n FROM {name}")), ["1"], "{kind}");
    }
}

#[tokio::test]
async fn an_identity_column_outside_the_key_is_written_and_never_goes_stale() {
    let name = table("n int GENERATED ALWAYS AS IDENTITY, id int PRIMARY KEY, note text");
    let write = async |numbers: [i64; 2], note: &str| {
        let rows = batch([("n", integers(numbers)), ("id", integers([1, 2])), ("note", texts([note, note]))]);
        job(&name, "key = ['id']").write(&rows).await
    };
    assert_eq!(write([5, 6], "first").await, []);
    assert_rejected(&write([5, 7], "second").await, &[(1, "column `n` differs")]);
    assert_eq!(query(&format!("SELECT * FROM {name} ORDER BY id")), ["5|1|second", "6|2|first"]);
}
