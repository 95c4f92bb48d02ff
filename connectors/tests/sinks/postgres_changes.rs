//! Tables that change under a running job, and sessions that change under a writer.

use arrow::array::RecordBatch;
use tranche_common::{ErrorKind, WriterId};
use tranche_connectors::sink::{LaneWriter, Origin};
use tranche_testkit::{Postgres, unique_name, wait_for};

use crate::fixture::{ATTEMPT, JOB, WRITER, assert_refused, assert_rejected, batch, commit, integers, marker, texts};
use crate::postgres::{job, job_at, query};

const APPEND_AND_UPSERT: [&str; 2] = ["", "key = ['id']"];

fn row(id: i64, v: i64) -> RecordBatch {
    batch([("id", integers([id])), ("v", integers([v]))])
}

/// A new table, and a writer that has committed the row (1, 100) to it.
async fn running(keys: &str) -> (String, Box<dyn LaneWriter>) {
    let table = unique_name("t");
    let mut writer = job(&table, keys).start(row(0, 0).schema()).await.unwrap().open(JOB, WRITER).await.unwrap();
    commit(&mut *writer, &row(1, 100), &marker(1)).await.unwrap();
    (table, writer)
}

#[tokio::test]
async fn a_writer_follows_a_table_that_still_fits() {
    for keys in APPEND_AND_UPSERT {
        for (change, expected) in [
            ("ALTER TABLE $t ALTER v TYPE numeric(12,2)", "200.00"),
            ("ALTER TABLE $t ALTER v TYPE double precision", "200"),
            ("ALTER TABLE $t ALTER v TYPE int", "200"),
            ("ALTER TABLE $t ALTER v TYPE text", "200"),
            ("ALTER TABLE $t DROP v; ALTER TABLE $t ADD v float8", "200"),
            ("ALTER TABLE $t RENAME v TO old; ALTER TABLE $t ADD v numeric", "200"),
            ("DROP TABLE $t; CREATE TABLE $t (v float8, id bigint PRIMARY KEY)", "200"),
            ("ALTER TABLE $t RENAME TO $t_old; CREATE TABLE $t (id int UNIQUE, v numeric(5,1))", "200.0"),
        ] {
            let (table, mut writer) = running(keys).await;
            writer.begin(ATTEMPT).await.unwrap();
            query(&change.replace("$t", &table));
            assert_eq!(writer.write(&row(2, 200), Origin::Mixed).await.unwrap(), []);
            writer.commit(&marker(2)).await.unwrap();
            assert_eq!(query(&format!("SELECT v FROM {table} WHERE id = 2")), [expected], "{change} {keys}");
        }
    }
}

#[tokio::test]
async fn a_writer_stops_at_a_table_that_no_longer_fits() {
    for keys in APPEND_AND_UPSERT {
        for (change, words) in [
            ("ALTER TABLE $t ALTER v TYPE timestamptz USING now()", "`v` is timestamp with time zone"),
            ("ALTER TABLE $t DROP v", "no column `v`"),
            ("ALTER TABLE $t RENAME v TO w", "no column `v`"),
            ("DROP TABLE $t", "dropped"),
        ] {
            let (table, mut writer) = running(keys).await;
            query(&change.replace("$t", &table));
            writer.begin(ATTEMPT).await.unwrap();
            assert_refused(writer.write(&row(2, 200), Origin::Mixed).await, words);
        }
    }
}

#[tokio::test]
async fn a_rule_that_is_added_rejects_only_its_rows() {
    for keys in APPEND_AND_UPSERT {
        for rule in ["ALTER TABLE $t ADD CHECK (id <> 2)", "CREATE UNIQUE INDEX ON $t (v)"] {
            let (table, mut writer) = running(keys).await;
            query(&rule.replace("$t", &table));
            writer.begin(ATTEMPT).await.unwrap();
            let rows = batch([("id", integers([2, 3])), ("v", integers([100, 300]))]);
            assert_rejected(&writer.write(&rows, Origin::Mixed).await.unwrap(), &[(0, "constraint")]);
        }
    }
}

#[tokio::test]
async fn an_alter_waits_for_a_lane_that_has_written() {
    for keys in APPEND_AND_UPSERT {
        let (table, mut writer) = running(keys).await;
        writer.begin(ATTEMPT).await.unwrap();
        writer.write(&row(2, 200), Origin::Mixed).await.unwrap();
        let alter = format!("ALTER TABLE {table} ALTER v TYPE numeric(12,2)");
        let altering = std::thread::spawn(move || query(&alter));
        let waiters = format!("SELECT count(*) FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted");
        wait_for("the ALTER to wait", || query(&waiters) == ["1"]);
        writer.commit(&marker(2)).await.unwrap();
        commit(&mut *writer, &row(3, 300), &marker(3)).await.unwrap();
        altering.join().unwrap();
        assert_eq!(query(&format!("SELECT v FROM {table} ORDER BY id")), ["100.00", "200.00", "300.00"]);
    }
}

#[tokio::test]
async fn a_lane_is_retried_if_the_name_passes_to_another_table() {
    let (first, second) = (unique_name("s"), unique_name("s"));
    query(&format!("CREATE SCHEMA {first}; CREATE SCHEMA {second}"));
    let url = format!("{}?options=-csearch_path%3D{first},{second}", Postgres::shared().url());
    query(&format!("CREATE TABLE {second}.t (id bigint PRIMARY KEY, v bigint)"));
    let sink = job_at(&url, "t", "key = ['id']").start(row(0, 0).schema()).await.unwrap();
    let mut writer = sink.open(JOB, WRITER).await.unwrap();
    writer.begin(ATTEMPT).await.unwrap();
    writer.write(&row(1, 200), Origin::Mixed).await.unwrap();
    query(&format!("CREATE TABLE {first}.t (id bigint PRIMARY KEY, v numeric(12,2))"));
    assert_eq!(writer.commit(&marker(1)).await.unwrap_err().kind, ErrorKind::Retry);
    writer.abort().await;
    assert_eq!(query(&format!("SELECT count(*) FROM {first}.t")), ["0"]);
}

#[tokio::test]
async fn an_enum_can_be_replaced_under_an_upsert() {
    let (table, mood) = (unique_name("t"), unique_name("mood"));
    query(&format!("CREATE TYPE {mood} AS ENUM ('glad'); CREATE TABLE {table} (id bigint PRIMARY KEY, m {mood})"));
    let row = |id: i64, text: &str| batch([("id", integers([id])), ("m", texts([text]))]);
    let sink = job(&table, "key = ['id']").start(row(0, "").schema()).await.unwrap();
    let mut writer = sink.open(JOB, WRITER).await.unwrap();
    commit(&mut *writer, &row(1, "glad"), &marker(1)).await.unwrap();
    query(&format!(
        "ALTER TYPE {mood} RENAME TO {mood}_old; CREATE TYPE {mood} AS ENUM ('sad', 'glad');
         ALTER TABLE {table} ALTER m TYPE {mood} USING m::text::{mood}; DROP TYPE {mood}_old"
    ));
    commit(&mut *writer, &row(2, "sad"), &marker(2)).await.unwrap();
    assert_eq!(query(&format!("SELECT m FROM {table} ORDER BY id")), ["glad", "sad"]);
}

#[tokio::test]
async fn a_pooler_in_transaction_mode_takes_each_row_once() {
    let pooler = Postgres::shared().pooler("transaction");
    for keys in APPEND_AND_UPSERT {
        let (table, mood) = (unique_name("t"), unique_name("mood"));
        query(&format!("CREATE TYPE {mood} AS ENUM ('glad'); CREATE TABLE {table} (id bigint UNIQUE, m {mood})"));
        let row = |id: i64| batch([("id", integers([id])), ("m", texts(["glad"]))]);
        let sink = job_at(&pooler.url, &table, keys).start(row(0).schema()).await.unwrap();
        let lane = async |number: u32| {
            let mut writer = sink.open(JOB, WriterId(number)).await.unwrap();
            for id in 0..20 {
                commit(&mut *writer, &row(i64::from(number) * 20 + id), &marker(id as u64 + 1)).await.unwrap();
            }
            writer
        };
        let (mut stalled, ..) = tokio::join!(lane(0), lane(1), lane(2));

        stalled.begin(ATTEMPT).await.unwrap();
        stalled.write(&row(1000), Origin::Mixed).await.unwrap();
        let mut successor = sink.open(JOB, WRITER).await.unwrap();
        assert_eq!(successor.marker(), Some(&marker(20)));
        assert!(stalled.commit(&marker(21)).await.unwrap_err().kind.is_transient());
        commit(&mut *successor, &row(60), &marker(21)).await.unwrap();
        assert_eq!(query(&format!("SELECT count(*), max(id) FROM {table}")), ["61|60"]);
    }
    let by_statement = Postgres::shared().pooler("statement");
    assert_refused(job_at(&by_statement.url, "t", "").start(row(0, 0).schema()).await, "statement pooling");
}
