//! Subqueries that plain DataFusion gets wrong.

use tranche_common::ErrorKind;
use tranche_common::job::Mode;

use crate::cluster::Cluster;
use crate::data::{Event, batch_answer, numbered, sorted};

/// The sorted result of one batch, without a changelog's weights.
async fn rows_of(mode: Mode, sql: &str, events: &[Event]) -> Vec<String> {
    let weight = if mode == Mode::Changelog { "|1" } else { "" };
    let lines = Cluster::of(mode, sql).await.send(events).await.lines;
    sorted(lines.iter().map(|line| line.strip_suffix(weight).unwrap().to_owned()).collect())
}

#[tokio::test]
async fn a_subquery_for_one_value_fails_on_several_rows() {
    let (events, sums) = (numbered([5, 0, 2]), "WITH sums AS (SELECT k, sum(v) AS s FROM t GROUP BY k)");
    for (mode, sql) in [
        (Mode::Append, "SELECT id, (SELECT n FROM names WHERE $) FROM t".to_owned()),
        (Mode::Append, "SELECT id FROM t WHERE (SELECT n FROM names WHERE $) = 1".to_owned()),
        (Mode::Append, "SELECT id FROM t WHERE v IN (SELECT n + (SELECT n FROM names WHERE $) FROM names)".to_owned()),
        (Mode::Append, "SELECT id, (SELECT max(n) FROM names WHERE $ GROUP BY name) AS top FROM t".to_owned()),
        (Mode::Update, "SELECT k, sum(v) FROM t WHERE v >= (SELECT n FROM names WHERE $) GROUP BY k".to_owned()),
        (Mode::Complete, format!("{sums} SELECT k, (SELECT s FROM sums JOIN names ON s = 5 WHERE $) FROM sums")),
        (Mode::Changelog, format!("{sums} SELECT k FROM sums WHERE s > (SELECT n FROM names WHERE $)")),
        (Mode::Changelog, "SELECT id FROM t WHERE v > (SELECT n FROM names WHERE $)".to_owned()),
    ] {
        for none_or_one in ["n > 9", "n = 1"] {
            let sql = sql.replace('$', none_or_one);
            assert_eq!(rows_of(mode, &sql, &events).await, sorted(batch_answer(&sql, &events).await), "{sql}");
        }
        let sql = sql.replace('$', "n > 0");
        let error = Cluster::of(mode, &sql).await.batch(&events, 0, None).await.expect_err(&sql);
        assert!(error.to_string().contains("has several rows") && error.kind != ErrorKind::Retry, "{sql}: {error:?}");
    }
}

#[tokio::test]
async fn a_subquery_that_is_correlated_by_a_computed_value_has_one_result_for_it() {
    let events = numbered([1, 0, 2, 1, 7]);
    for (table, modes) in [("names", &[Mode::Append, Mode::PerBatch, Mode::Changelog][..]), ("t", &[Mode::Changelog])] {
        let of = format!("(SELECT {} AS x FROM {table}) o", if table == "t" { "id" } else { "n" });
        for (key, outer) in [("CAST(x AS BOOLEAN)", "(t.v > 0)"), ("x % 2", "t.v")] {
            let (rows, joined) = (
                format!("FROM {of} WHERE {key} = {outer}"),
                format!(
                    "t LEFT JOIN (SELECT {key} AS g, count(*) AS c, max(x) AS most FROM {of} GROUP BY 1) ON g = {outer}"
                ),
            );
            for (sql, answer) in [
                (format!("SELECT id, (SELECT max(x) {rows}) AS m FROM t"), format!("SELECT id, most FROM {joined}")),
                (
                    format!("SELECT id, (SELECT count(*) {rows}) AS m FROM t"),
                    format!("SELECT id, coalesce(c, 0) FROM {joined}"),
                ),
                (
                    format!("SELECT id FROM t WHERE v IN (SELECT max(x) {rows})"),
                    format!("SELECT id FROM {joined} WHERE v = most"),
                ),
                (
                    format!("SELECT id, m FROM t, LATERAL (SELECT max(x) AS m {rows}) l"),
                    format!("SELECT id, most FROM {joined}"),
                ),
            ] {
                for &mode in modes {
                    let found = rows_of(mode, &sql, &events).await;
                    assert_eq!(found, sorted(batch_answer(&answer, &events).await), "{mode:?}: {sql}");
                }
            }
        }
    }
}

/// In each query `$` is the rows that match. In its answer `$` is a join that has their count `c` and sum `s`.
async fn assert_as_joined(cases: &[(String, String)]) {
    let events = numbered([1, 0, 2, 1, 7, 2, 2]);
    for (table, modes) in [("names", &[Mode::Append, Mode::PerBatch, Mode::Changelog][..]), ("t", &[Mode::Changelog])] {
        let of = format!("(SELECT {} AS x FROM {table}) o", if table == "t" { "v - 1" } else { "n" });
        let sums = format!("SELECT x, count(*) AS found, sum(x) AS s FROM {of} GROUP BY x");
        let joined = format!("(SELECT id, v, coalesce(found, 0) AS c, s FROM t LEFT JOIN ({sums}) ON x = v)");
        for (sql, answer) in cases {
            let sql = sql.replace('$', &format!("FROM {of} WHERE x = t.v"));
            let answer = sorted(batch_answer(&answer.replace('$', &joined), &events).await);
            for &mode in modes {
                assert_eq!(rows_of(mode, &sql, &events).await, answer, "{mode:?}: {sql}");
            }
        }
    }
}

#[tokio::test]
async fn an_aggregate_with_no_group_by_has_a_row_even_if_nothing_matches() {
    let tests = [
        ("EXISTS (SELECT count(*) $)", "true"),
        ("v IN (SELECT count(*) $)", "v = c"),
        ("v NOT IN (SELECT count(*) $)", "v <> c"),
        ("v IN (SELECT sum(x) $)", "v = s"),
        ("(v IN (SELECT sum(x) $)) IS NULL", "s IS NULL"),
        ("v > ALL (SELECT count(*) $)", "v > c"),
        ("v >= ANY (SELECT count(*) $)", "v >= c"),
    ];
    let case = |(test, same)| (format!("SELECT id FROM t WHERE {test}"), format!("SELECT id FROM $ WHERE {same}"));
    assert_as_joined(&tests.map(case)).await;
}

#[tokio::test]
async fn having_decides_whether_that_row_is_there() {
    for having in
        ["count(*) > 1", "count(*) < 2", "count(*) < t.v", "sum(x) > t.v", "count(*) < (SELECT max(n) FROM names)"]
    {
        let row = format!("(SELECT count(*) AS m $ HAVING {having})");
        let holds = having.replace("count(*)", "c").replace("sum(x)", "s").replace("t.v", "v");
        let or_null = format!("SELECT id, CASE WHEN {holds} THEN c END FROM $");
        let cases = [
            (format!("SELECT id, {row} AS m FROM t"), or_null.clone()),
            (format!("SELECT id FROM t WHERE EXISTS {row}"), format!("SELECT id FROM $ WHERE {holds}")),
            (
                format!("SELECT id FROM t WHERE NOT EXISTS {row}"),
                format!("SELECT id FROM $ WHERE ({holds}) IS NOT TRUE"),
            ),
            (format!("SELECT id FROM t WHERE v IN {row}"), format!("SELECT id FROM $ WHERE {holds} AND v = c")),
            (format!("SELECT id, m FROM t, LATERAL {row} l"), format!("SELECT id, c FROM $ WHERE {holds}")),
            (format!("SELECT id, m FROM t LEFT JOIN LATERAL {row} l ON true"), or_null),
        ];
        assert_as_joined(&cases).await;
    }
}

#[tokio::test]
async fn a_computed_key_is_found_however_it_is_worded_and_only_for_rows_that_pass() {
    let events = numbered([1, 0, 2]);
    let answer = batch_answer("SELECT id, CASE WHEN v > 0 THEN 4 ELSE 0 END FROM t", &events).await;
    for rows in [
        "names WHERE CAST(n AS BOOLEAN) IN (t.v > 0)",
        "names WHERE 1 = 0 OR CAST(n AS BOOLEAN) = (t.v > 0)",
        "names JOIN (SELECT DISTINCT name AS same FROM names) ON same = name AND CAST(n AS BOOLEAN) = (t.v > 0)",
        "(SELECT name, coalesce(n, 0) AS n FROM names) o \
         WHERE CAST(6 / n AS BOOLEAN) = (t.v > 0) AND name IN (SELECT name FROM names WHERE n <> 0)",
    ] {
        let sql = format!("SELECT id, (SELECT count(*) FROM {rows}) AS c FROM t");
        for mode in [Mode::Append, Mode::PerBatch, Mode::Changelog] {
            assert_eq!(rows_of(mode, &sql, &events).await, answer, "{mode:?}: {sql}");
        }
    }
}

#[tokio::test]
async fn each_condition_holds_wherever_it_is_written() {
    let events = numbered([1, 0, 2, 7]);
    let pairs = "names a JOIN names b ON a.n = b.n + 1";
    let counted = "SELECT count(*) AS c FROM names WHERE";
    for (sql, answer) in [
        (format!("SELECT id FROM t WHERE EXISTS (SELECT * FROM {pairs} WHERE b.n = v)"), "SELECT 0"),
        (format!("SELECT id FROM t WHERE EXISTS (SELECT 1 FROM {pairs} WHERE a.n = v AND b.n = v - 1)"), "SELECT 2"),
        (format!("SELECT id FROM t WHERE v + 1 IN (SELECT a.n FROM {pairs} WHERE b.n = v)"), "SELECT 0"),
        (format!("SELECT id, l.n FROM t, LATERAL (SELECT a.n FROM {pairs} WHERE b.n = v) l"), "VALUES (0, 2), (0, 2)"),
        (
            "SELECT id, (SELECT count(*) FROM (SELECT * FROM names WHERE n = v) a JOIN names b ON a.n >= b.n) AS c FROM t"
                .to_owned(),
            "VALUES (0, 2), (1, 0), (2, 8), (3, 0)",
        ),
        (
            "SELECT id FROM t JOIN LATERAL (SELECT 2 AS v FROM names WHERE n = t.v) l USING (v)".to_owned(),
            "VALUES (2), (2)",
        ),
        (
            format!("SELECT id, c FROM t, LATERAL ({counted} CAST(n AS BOOLEAN) = (v > 0) HAVING count(*) > 2) l"),
            "VALUES (0, 4), (2, 4), (3, 4)",
        ),
        (
            format!("SELECT id, (SELECT c FROM ({counted} n = v HAVING count(*) < 2) x WHERE c > 0) AS c FROM t"),
            "VALUES (0, 1), (1, NULL), (2, NULL), (3, NULL)",
        ),
    ] {
        for mode in [Mode::Append, Mode::PerBatch, Mode::Changelog] {
            assert_eq!(rows_of(mode, &sql, &events).await, batch_answer(answer, &events).await, "{mode:?}: {sql}");
        }
    }
    let sql = format!("SELECT id FROM t JOIN names m ON m.n = v AND v > ALL ({counted} n = t.v - 1)");
    assert_eq!(rows_of(Mode::Append, &sql, &events).await, ["0", "2", "2"]);
}
