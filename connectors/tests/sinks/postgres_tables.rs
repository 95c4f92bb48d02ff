//! Tables that were there before the job.

use std::sync::Arc;

use arrow::array::{BooleanArray, Float64Array, RecordBatch};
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
