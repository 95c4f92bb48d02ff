//! Chosen cases of results that change: what Debezium sends, large keys, windows, tables and bad rows.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng as Dice;
use tranche_common::job::{Envelope, Mode};
use tranche_query::Query;

use crate::changes::{Sink, changing, deleted};
use crate::cluster::{Cluster, Outcome};
use crate::data::{Change, Event, batch_answer, event, input, names, sorted};

/// A job over Debezium's changes of `t`, and its sink.
struct Followed(Cluster, Sink);

impl Followed {
    async fn new(sql: &str) -> Self {
        Self(Cluster::start(changing(sql, [Some(Envelope::Debezium), None], &[]), 2).await, Sink::default())
    }

    async fn send(&mut self, events: &[Event]) -> Outcome {
        let outcome = self.0.send(events).await;
        self.1.take(&outcome.lines).unwrap();
        outcome
    }
}

#[tokio::test]
async fn adding_one_to_every_id_moves_every_row_however_it_is_cut_and_repeated() {
    let at = |position: i64, transaction: i64, row: Event| Event {
        change: Change { is_create: !row.change.is_delete, origin: Some((position, transaction)), ..row.change },
        ..row
    };
    let mut records = Vec::from_iter((1..=3).map(|id| at(id, 1, event(id, "k", id, 0))));
    for id in 1..=3 {
        let (delete, tombstone) = (at(10 + id, 2, deleted(&event(id, "", 0, 0))), deleted(&event(id, "", 0, 0)));
        records.extend([delete, tombstone, at(10 + id, 2, event(id + 1, "k", id, 0))]);
    }
    for (size, repeated_from) in [(1, 12), (2, 3), (5, 0), (12, 6), (1, 9), (30, 3)] {
        let mut job = Followed::new("SELECT id, v FROM t").await;
        for batch in [&records[..], &records[repeated_from..]].concat().chunks(size) {
            job.send(batch).await;
            job.0.restart(2);
        }
        assert_eq!(job.1.rows(), ["2|1", "3|2", "4|3"], "batches of {size}, again from {repeated_from}");
    }
}

#[tokio::test]
async fn a_placeholder_keeps_the_value_or_is_a_bad_row() {
    let (mut job, placeholder) = (Followed::new("SELECT id, k, v FROM t").await, "__debezium_unavailable_value");
    job.send(&[event(1, "large", 1, 0), event(1, placeholder, 2, 0)]).await;
    job.0.restart(1);
    let outcome = job.send(&[event(1, placeholder, 3, 0), event(2, placeholder, 1, 0)]).await;
    assert_eq!(job.1.rows(), ["1|large|3"]);
    assert!(matches!(&outcome.rejected[..], [(_, why)] if why.contains("REPLICA IDENTITY FULL")), "{outcome:?}");

    // A row that moves onto the key has not got that key's value.
    let moved = Event { change: Change { is_create: true, ..Change::default() }, ..event(1, placeholder, 4, 0) };
    assert_eq!(job.send(&[moved]).await.rejected.len(), 1);

    job.send(&[deleted(&event(1, "", 0, 0))]).await;
    job.0.compact(0);
    job.0.restart(1);
    let repeat = job.send(&[event(1, placeholder, 3, 0)]).await;
    assert_eq!((repeat.rejected.len(), job.1.rows().len()), (0, 0));
}

#[tokio::test]
async fn a_row_that_fails_is_rejected_once_and_never_taken_back() {
    let mut job = Followed::new("SELECT k, sum(10 / v) FROM t GROUP BY k").await;
    assert_eq!(job.send(&[event(1, "a", 0, 0), event(2, "a", 5, 0)]).await.rejected.len(), 1);
    assert_eq!(job.send(&[event(1, "a", 2, 0)]).await.rejected, []);
    assert_eq!(job.1.rows(), ["a|7"]);
}

#[tokio::test]
async fn a_sum_of_doubles_keeps_no_trace_of_a_row_that_left() {
    let mut job = Followed::new("SELECT sum(pow(10.0, v)), max(ln(v + 0.0) * 0) FROM t").await;
    job.send(&[event(1, "", 1, 0), event(2, "", 200, 0), event(3, "", 400, 0)]).await;
    job.send(&[deleted(&event(2, "", 0, 0)), deleted(&event(3, "", 0, 0))]).await;
    assert_eq!(job.1.rows(), ["10.0|0.0"]);
}

#[tokio::test]
async fn one_change_to_a_large_key_gives_and_logs_only_what_it_changes() {
    for sql in [
        "SELECT k, min(v), max(v), count(DISTINCT v), sum(v) FROM t GROUP BY k",
        "SELECT id FROM t ORDER BY v DESC, id LIMIT 3",
        "SELECT id, sum(v) OVER w, lead(v, 2) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY v, id ROWS 3 PRECEDING)",
        "SELECT id, max(v) OVER (PARTITION BY k ORDER BY v RANGE BETWEEN 4 PRECEDING AND 4 FOLLOWING) FROM t",
        "SELECT id, lead(v) OVER w, count(*) OVER (w RANGE 3 PRECEDING) FROM t WINDOW w AS (PARTITION BY k ORDER BY v * 10000 + id)",
        "SELECT a.id, b.id AS other FROM t a LEFT JOIN t b ON a.v = b.id",
    ] {
        let (dice, mut job) = (&mut Dice::seed_from_u64(1), Followed::new(sql).await);
        let mut rows = Vec::from_iter((0..10_000).map(|id| event(id, "k", dice.random_range(0..20_000), 0)));
        job.0.chunk_rows = 4000;
        job.send(&rows).await;
        for _ in 0..10 {
            let row = &mut rows[dice.random_range(0..10_000)];
            row.v = Some(dice.random_range(-5000..25_000));
            let outcome = job.send(std::slice::from_ref(row)).await;
            assert!(outcome.rows.max(outcome.logged_rows) < 40, "{sql}: {outcome:?}");
        }
        assert_eq!(job.1.rows(), sorted(batch_answer(sql, &rows).await), "{sql}");
    }
}

#[tokio::test]
async fn running_totals_and_ranks_of_a_large_key_follow_changes_in_mid_order() {
    let sql = "SELECT id, sum(v) OVER w, rank() OVER w, dense_rank() OVER w, min(id) OVER w FROM t \
               WINDOW w AS (PARTITION BY k ORDER BY v)";
    let (dice, mut job) = (&mut Dice::seed_from_u64(1), Followed::new(sql).await);
    let mut rows = Vec::from_iter((0..9000).map(|id| event(id, "k", dice.random_range(0..3000), 0)));
    job.0.chunk_rows = 4000;
    job.send(&rows).await;
    for round in 0..3 {
        let gone = rows.swap_remove(dice.random_range(0..rows.len()));
        rows.push(event(9000 + round, "k", dice.random_range(0..3000), 0));
        job.send(&[deleted(&gone), rows.last().unwrap().clone()]).await;
        assert_eq!(job.1.rows(), sorted(batch_answer(sql, &rows).await));
    }
}

#[tokio::test]
async fn a_window_is_written_as_it_changes_and_stays_when_it_closes() {
    let sql = "SELECT window_start, count(*) AS n FROM tumble(t, ts, INTERVAL '10 seconds') GROUP BY window_start";
    let mut cluster = Cluster::of(Mode::Changelog, sql).await;
    assert_eq!(cluster.send_until(&[event(1, "", 0, 1)], 0).await.lines, ["@0|1|1"]);
    assert_eq!(sorted(cluster.send_until(&[event(2, "", 0, 2)], 10).await.lines), ["@0|1|-1", "@0|2|1"]);
    cluster.compact(0);
    cluster.restart(1);
    let outcome = cluster.send_until(&[event(3, "", 0, 3)], 10).await;
    assert_eq!((outcome.rows, outcome.late_rows, cluster.keys()), (0, 1, 0));
}

#[tokio::test]
async fn a_new_version_of_a_table_changes_the_rows_that_were_joined_to_it() {
    let mut job = Followed::new("SELECT id, name FROM t LEFT JOIN names ON n = v").await;
    job.send(&[event(1, "", 1, 0), event(2, "", -3, 0)]).await;
    job.0.tables.insert("names".to_owned(), Arc::new(vec![names().slice(0, 3)]));
    job.send(&[deleted(&event(1, "", 0, 0))]).await;
    assert_eq!(job.1.rows(), ["2|NULL"]);
}

#[tokio::test]
async fn what_would_be_taken_back_wrongly_is_refused() {
    let as_of = "FROM u JOIN t FOR SYSTEM_TIME AS OF u.ts ON u.v = t.id";
    for (sql, key, words) in [
        ("SELECT sum(v * (SELECT max(n) FROM names)) FROM t", &[][..], "must become a join"),
        ("SELECT a.id FROM t a JOIN t b ON a.k = b.k AND a.v IN (SELECT n FROM names)", &[], "must become a join"),
        (
            "SELECT coalesce(a.id, b.id) AS id FROM t a FULL JOIN t b ON a.id = b.id AND a.v < b.v",
            &["id"],
            "several rows",
        ),
        ("SELECT DISTINCT ON (k) k, v FROM u", &["k"], "several rows"),
        (&format!("SELECT t.id, t.k, sum(u.v) {as_of} GROUP BY t.id, t.k"), &["id"], "several rows"),
        (&format!("SELECT t.v {as_of} AND u.k = t.k"), &[], "compares more"),
    ] {
        let mut input = changing(sql, [Some(Envelope::Debezium), None], key);
        input.sources.iter_mut().for_each(|source| source.event_time = Some("ts".to_owned()));
        let error = Query::plan(input).await.err().unwrap_or_else(|| panic!("{sql} was taken")).to_string();
        assert!(error.contains(words), "{sql}: {error}");
    }
    let error =
        Query::plan(input(Mode::Append, "SELECT k FROM t EXCEPT ALL SELECT name FROM names")).await.unwrap_err();
    assert!(error.to_string().contains("count the copies"), "{error}");
}

#[tokio::test]
async fn distinct_on_gives_the_selected_columns_of_closed_sessions() {
    let sql = "SELECT DISTINCT ON (window_end) n FROM (SELECT k, window_end, count(*) AS n \
               FROM session(t, ts, INTERVAL '5 seconds') GROUP BY k, window_start, window_end)";
    let mut cluster = Cluster::of(Mode::Changelog, sql).await;
    cluster.send(&[event(1, "a", 0, 1), event(2, "b", 0, 1)]).await;
    assert_eq!(cluster.drain().await.lines, ["1|1"]);
}

/// The batch engine gets these columns wrong, so the answers are written out.
#[tokio::test]
async fn the_column_of_using_comes_from_whichever_side_has_the_row() {
    let sides = "WITH a AS (SELECT id, v AS x FROM t WHERE k = 'a'), b AS (SELECT id, v AS y FROM t WHERE k = 'b'), \
                 c AS (SELECT id, v AS z FROM t WHERE k = 'c')";
    let events = [(1, "a"), (2, "a"), (2, "b"), (3, "b"), (3, "c"), (4, "c")].map(|(id, k)| event(id, k, id * 10, 0));
    for (sql, expected) in [
        ("SELECT * FROM b LEFT JOIN a USING (id)", &["20|2|20", "30|3|NULL"][..]),
        ("SELECT * FROM a NATURAL FULL JOIN b", &["1|10|NULL", "2|20|20", "3|NULL|30"]),
        ("SELECT id, a.id AS own FROM a RIGHT JOIN b USING (id) WHERE id > 1", &["2|2", "3|NULL"]),
        ("SELECT a.*, y FROM a RIGHT JOIN b USING (id)", &["2|20|20", "NULL|NULL|30"]),
        ("SELECT * FROM b LEFT JOIN a USING (id) WHERE a.id IS NULL", &["30|3|NULL"]),
        ("SELECT id, count(*) AS n FROM a FULL JOIN b USING (id) GROUP BY id", &["1|1", "2|1", "3|1"]),
        ("SELECT id, y, z FROM a FULL JOIN b USING (id) JOIN c USING (id)", &["3|30|30"]),
        ("SELECT q.id FROM (SELECT * FROM a FULL JOIN b USING (id) FULL JOIN c USING (id)) q", &["1", "2", "3", "4"]),
        ("SELECT * FROM b LEFT JOIN a USING (id) EXCEPT SELECT * FROM b JOIN a USING (id)", &["30|3|NULL"]),
        (
            "SELECT a.id, count(*) AS n FROM a RIGHT JOIN b USING (id) GROUP BY a.id HAVING count(id) = 1",
            &["2|1", "NULL|1"],
        ),
        ("SELECT id FROM c WHERE id IN (SELECT id FROM a FULL JOIN b USING (id))", &["3"]),
        (
            "SELECT id FROM (a FULL JOIN b USING (id)) FULL JOIN (c FULL JOIN c d USING (id)) USING (id) WHERE id > 2",
            &["3", "4"],
        ),
        ("SELECT y FROM a JOIN b USING (id) WHERE id = 2", &["20"]),
        ("SELECT a.id FROM a JOIN b ON a.id = b.id WHERE 1 = 0", &[]),
    ] {
        let (mut job, mut sink) = (Cluster::of(Mode::Changelog, &format!("{sides} {sql}")).await, Sink::default());
        for batch in events.chunks(2) {
            sink.take(&job.send(batch).await.lines).unwrap();
        }
        assert_eq!(sink.rows(), expected, "{sql}");
        let mut job = Cluster::of(Mode::PerBatch, &format!("{sides} {sql}")).await;
        assert_eq!(sorted(job.send(&events).await.lines), expected, "{sql}");
    }
}
