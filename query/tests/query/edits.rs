//! State that outlives an edit of its query, and state as `tranche state` shows it.

use tranche_common::job::Mode;
use tranche_common::{ErrorKind, StateEdit};
use tranche_query::Query;

use crate::cluster::Cluster;
use crate::data::{event, input, sorted};

async fn edited(from: Cluster, mode: Mode, sql: &str) -> Cluster {
    let mut cluster = Cluster::of(mode, sql).await;
    cluster.keep_state_of(from);
    cluster
}

#[tokio::test]
async fn an_added_aggregate_gives_what_it_would_over_the_later_rows_alone() {
    let forms = [
        (Mode::Update, "SELECT k, # FROM t GROUP BY k"),
        (Mode::Append, "SELECT k, # FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_end, k"),
        (Mode::Append, "SELECT k, # FROM hop(t, ts, INTERVAL '1 minute', INTERVAL '9 minutes') GROUP BY window_end, k"),
        (Mode::Append, "SELECT k, # FROM session(t, ts, INTERVAL '1 minute') GROUP BY window_end, k"),
    ];
    let calls = "count(v), sum(v) AS s, avg(v), min(k), max(v), count(DISTINCT v), array_agg(v ORDER BY id), first_value(v), \
                 last_value(k ORDER BY id), median(v), approx_distinct(v), approx_median(v), stddev(v), corr(v, id), \
                 bool_and(v > 0), bit_xor(v), string_agg(k, '-'), avg(CAST(v AS DECIMAL(10, 2))), sum(DISTINCT v)";
    let later = [event(3, "a", 4, 2), event(4, "a", 6, 3)];
    for (mode, form) in forms {
        let mut before = Cluster::of(mode, &form.replace('#', "count(*)")).await;
        before.send(&[event(1, "a", 100, 1), event(2, "a", 200, 1)]).await;
        let mut after = edited(before, mode, &form.replace('#', &format!("count(*), {calls}"))).await;
        let mut alone = Cluster::of(mode, &form.replace('#', &format!("count(*) + 2, {calls}"))).await;
        after.compact(0);
        let found = [after.send(&later).await.lines, after.drain().await.lines].concat();
        let expected = [alone.send(&later).await.lines, alone.drain().await.lines].concat();
        assert!(!found.is_empty());
        assert_eq!(found, expected, "{form}");
    }
}

#[tokio::test]
async fn an_aggregate_that_comes_back_starts_empty() {
    let both = "SELECT count(*), sum(v) FROM t";
    let mut cluster = Cluster::of(Mode::Update, both).await;
    cluster.send(&[event(1, "a", 5, 0)]).await;
    let mut cluster = edited(cluster, Mode::Update, "SELECT count(*) FROM t").await;
    assert_eq!(cluster.send(&[event(2, "a", 6, 0)]).await.lines, ["2"]);
    let mut cluster = edited(cluster, Mode::Update, both).await;
    assert_eq!(cluster.send(&[event(3, "a", 7, 0)]).await.lines, ["3|7"]);
}

#[tokio::test]
async fn operators_are_matched_by_meaning_and_not_by_stage() {
    let windows = "SELECT count(*) FROM tumble(#, ts, INTERVAL '1 minute') GROUP BY window_end";
    let distinct = "(SELECT DISTINCT ON (id) * FROM t)";
    for (mode, was, now, expected) in [
        (
            Mode::Update,
            "SELECT count(*) FROM t GROUP BY k".to_owned(),
            format!("SELECT count(*) FROM {distinct} GROUP BY k"),
            [1, 0, 1],
        ),
        (
            Mode::Update,
            "SELECT count(*) FROM t GROUP BY k".to_owned(),
            "SELECT count(*) FROM t GROUP BY v".to_owned(),
            [0, 1, 1],
        ),
        (Mode::Append, format!("SELECT id FROM {distinct}"), windows.replace('#', distinct), [1, 0, 1]),
        // Another operator before a window may move its time.
        (Mode::Append, windows.replace('#', "t"), windows.replace('#', distinct), [0, 1, 2]),
    ] {
        let plan = async |sql| Query::plan(input(mode, sql)).await.unwrap();
        let StateEdit { kept, dropped, started } =
            StateEdit::between(plan(&was).await.shape(), plan(&now).await.shape());
        assert_eq!([kept.len(), dropped.len(), started.len()], expected, "{now}");
    }
}

#[tokio::test]
async fn each_operator_is_a_table_under_the_querys_names() {
    for (mode, sql, table, expected) in [
        (
            Mode::Update,
            "SELECT k AS word, sum(v) AS total FROM t GROUP BY k HAVING count(*) > 5",
            "word, total FROM aggregate_1",
            vec!["a|3", "b|4"],
        ),
        (
            Mode::Append,
            "SELECT window_end AS until, count(*) AS n FROM tumble(t, ts, INTERVAL '30 seconds') GROUP BY 1, window_start",
            "window_start, until, n FROM aggregate_1",
            vec!["@30|@60|1"],
        ),
        (
            Mode::Append,
            "SELECT k, count(*) AS n FROM session(t, ts, INTERVAL '25 seconds') GROUP BY k, window_end",
            "k, n FROM aggregate_1",
            vec!["b|1"],
        ),
        (
            Mode::Append,
            "SELECT a.id FROM t a JOIN t b ON a.k = b.k",
            "side, count(*) FROM inner_join_1 GROUP BY side",
            vec!["left|3", "right|3"],
        ),
    ] {
        let mut cluster = Cluster::of(mode, sql).await;
        cluster.send(&[event(1, "a", 1, 1)]).await;
        cluster.send_until(&[event(2, "a", 2, 2), event(3, "b", 4, 40)], 35).await;
        let found =
            cluster.query_state(&format!("SELECT {table}")).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!(sorted(found), expected, "{sql}");
        assert_eq!(cluster.query_state("SELECT * FROM nowhere").await.unwrap_err().kind, ErrorKind::BadJob);
    }
}

#[tokio::test]
async fn an_aggregate_of_one_branch_is_dropped_alone() {
    let branch =
        |call, size| format!("SELECT {call} FROM tumble(t, ts, INTERVAL '{size} minutes') GROUP BY window_end");
    let plan = async |call| {
        Query::plan(input(Mode::Append, &format!("{} UNION ALL {}", branch(call, 1), branch("count(*)", 2))))
            .await
            .unwrap()
    };
    let edit = StateEdit::between(plan("count(*) + sum(v)").await.shape(), plan("count(*)").await.shape());
    assert!(edit.only_drops_aggregates() && edit.kept.len() == 2, "{edit:?}");
}
