//! The breadth of DataFusion's SQL: every aggregate function, and forms that the generator does not write.

use datafusion::functions_aggregate::all_default_aggregate_functions;
use tranche_common::OutputId;
use tranche_common::job::Mode;
use tranche_query::Query;

use crate::cluster::Cluster;
use crate::data::{Event, batch_answer, event, input, sorted};

fn events() -> Vec<Event> {
    let keys = ["a", "b c", "longer than twelve bytes"];
    (0..30).map(|id| event(id, keys[id as usize % 3], id * id % 7 - 2, id)).collect()
}

/// The rows of all batches, or in `complete` mode of the last, with a snapshot and a restart between them.
async fn streamed(mode: Mode, sql: &str) -> Vec<String> {
    let (mut cluster, mut found) = (Cluster::of(mode, sql).await, Vec::new());
    for (batch, events) in events().chunks(8).enumerate() {
        if batch == 2 {
            cluster.compact(0);
            cluster.restart(3);
        }
        let outcome = cluster.send(events).await;
        assert_eq!(outcome.rejected, [], "{sql}");
        if mode == Mode::Complete {
            found.clear();
        }
        found.extend(outcome.lines);
    }
    if cluster.query.shape().waits_for_watermark {
        found.extend(cluster.drain().await.lines);
    }
    sorted(found)
}

#[tokio::test]
async fn every_aggregate_function_of_datafusion_merges_across_batches() {
    for function in all_default_aggregate_functions() {
        let name = function.name();
        let call = match name {
            "grouping" => "grouping(k)".to_owned(),
            "approx_percentile_cont" | "percentile_cont" => format!("{name}(0.5) WITHIN GROUP (ORDER BY v)"),
            "approx_percentile_cont_with_weight" => format!("{name}(1, 0.5) WITHIN GROUP (ORDER BY v)"),
            "bool_and" | "bool_or" => format!("{name}(v > 0)"),
            "nth_value" => "nth_value(v, 9)".to_owned(),
            "string_agg" => "string_agg(k, '+')".to_owned(),
            _ if Query::plan(input(Mode::Complete, &format!("SELECT {name}(v) FROM t"))).await.is_ok() => {
                format!("{name}(v)")
            }
            _ => format!("{name}(id, v)"),
        };
        let exact = format!("SELECT k, {call} AS result FROM t GROUP BY k");
        let output =
            Query::plan(input(Mode::Complete, &exact)).await.expect(&exact).output_schema(OutputId::Sink).clone();
        let is_float = output.field(1).data_type().is_floating();
        let sql = if is_float { format!("SELECT k, round(result, 7) + 0 FROM ({exact})") } else { exact };
        assert_eq!(streamed(Mode::Complete, &sql).await, sorted(batch_answer(&sql, &events()).await), "{sql}");
    }
}

#[tokio::test]
async fn other_forms_of_query_give_the_batch_engines_answer() {
    let queries = [
        (Mode::Append, "SELECT id, k, v, ts FROM t"),
        (Mode::Append, "SELECT 1, NULL AS nothing FROM t"),
        (Mode::Append, "SELECT id FROM t WHERE false"),
        (Mode::Append, "WITH s AS (SELECT id FROM t) SELECT * FROM s UNION ALL SELECT * FROM s"),
        (Mode::Append, "SELECT k FROM t UNION SELECT upper(k) FROM t"),
        (Mode::Append, "SELECT k FROM t GROUP BY k"),
        (Mode::Append, "SELECT s.a, s['b'], m['x'] FROM (SELECT {a: id, b: [k]} AS s, map(['x'], [v]) AS m FROM t)"),
        (Mode::Append, "SELECT DISTINCT named_struct('k', k, 'v', [v]) AS s FROM t"),
        (Mode::Append, "SELECT id, unnest(CASE WHEN v > 0 THEN string_to_array(k, ' ') END) FROM t"),
        (Mode::Append, "SELECT id, name FROM t JOIN (SELECT n AS v, name FROM names) AS x USING (v)"),
        (Mode::Append, "SELECT id, name FROM t JOIN names ON nullif(v, 0) IS NOT DISTINCT FROM n"),
        (Mode::Append, "SELECT id, x.name FROM t JOIN names AS x ON v = x.n JOIN names AS y ON x.name = y.name"),
        (Mode::Append, "SELECT id, (SELECT count(*) FROM names WHERE n = v) FROM t"),
        (Mode::Append, "SELECT id, word FROM t JOIN (VALUES (0, 'zero'), (2, 'two')) AS x(n, word) ON v = n"),
        (Mode::Append, "SELECT id FROM t WHERE v NOT IN (SELECT n FROM names)"),
        (Mode::Append, "SELECT id FROM t WHERE v > ANY (SELECT n FROM names)"),
        (Mode::Append, "SELECT id FROM t WHERE ts >= TIMESTAMP '1970-01-01 00:00:20' AND ts < '1970-01-01T00:00:25Z'"),
        (Mode::Append, "SELECT date_trunc('minute', ts), date_part('second', ts), to_unixtime(ts) FROM t"),
        (Mode::Complete, "SELECT k, count(*) FROM t WHERE 1 = 0 GROUP BY k"),
        (Mode::Complete, "SELECT count(*), sum(1), max('x'), min(NULL) FROM t"),
        (Mode::Complete, "SELECT DISTINCT v FROM t ORDER BY v LIMIT 2 OFFSET 1"),
        (Mode::Complete, "SELECT 'all', k, sum(v) FROM t GROUP BY ALL"),
        (Mode::Complete, "SELECT date_bin(INTERVAL '10 seconds', ts), count(DISTINCT k) FROM t GROUP BY 1"),
        (Mode::Complete, "SELECT arrow_cast(k, 'Dictionary(Int32, Utf8)') AS d, count(*) FROM t GROUP BY 1"),
        (Mode::Complete, "SELECT name, n2 FROM names LEFT JOIN (SELECT v, count(*) AS n2 FROM t GROUP BY v) ON v = n"),
        (Mode::Complete, "SELECT k, sum(n) FROM (SELECT k, v, count(*) AS n FROM t GROUP BY k, v) GROUP BY ROLLUP (k)"),
        (Mode::Complete, "SELECT count(*) FROM (SELECT DISTINCT ON (k) k, v FROM (SELECT k, v FROM t))"),
        (
            Mode::Complete,
            "WITH c AS (SELECT k, sum(v) AS n FROM t GROUP BY k) SELECT k FROM c WHERE n = (SELECT max(n) FROM c)",
        ),
    ];
    assert_batch_answers(queries).await;
}

#[tokio::test]
async fn keys_and_aggregates_that_trace_back_alike_stay_apart() {
    let queries = [
        "SELECT k, sum(clicks), sum(views) FROM (SELECT k, 1 AS clicks, 0 AS views FROM t WHERE v > 0 \
         UNION ALL SELECT k, 0 AS clicks, 1 AS views FROM t WHERE v < 0) GROUP BY k",
        "SELECT a, b, count(*) FROM (SELECT id % 2 AS a, v AS b FROM t UNION ALL SELECT v, id % 2 FROM t) GROUP BY a, b",
        "SELECT x.name AS origin, y.name AS goal, min(x.n), min(y.n) FROM t \
         JOIN names AS x ON v = x.n JOIN names AS y ON id % 3 = y.n GROUP BY x.name, y.name",
        "SELECT a, b, count(*) FROM (SELECT a, unnest(words) AS b FROM (SELECT unnest(words) AS a, words \
         FROM (SELECT string_to_array(k, ' ') AS words FROM t))) GROUP BY a, b",
        "SELECT sum(a), sum(b) FROM (SELECT id - (v - 1) AS a, id - v - 1 AS b FROM t)",
    ];
    assert_batch_answers(queries.map(|sql| (Mode::Complete, sql))).await;
    let pairs = "SELECT DISTINCT a, b FROM (SELECT id % 2 AS a, v AS b FROM t UNION ALL SELECT v, id % 2 FROM t)";
    assert_batch_answers([(Mode::Append, pairs)]).await;
}

#[tokio::test]
async fn calls_that_differ_only_by_a_cast_or_parentheses_both_run() {
    let renamed = "(SELECT *, CAST(v AS DECIMAL(12,2)) AS d, v * (id + 1) AS x, CAST(v AS TEXT) AS s FROM t)";
    for (mode, ours, theirs) in [
        (Mode::Complete, "sum(v) a, sum(CAST(v AS DECIMAL(12,2))) b FROM t", "sum(v), sum(d) FROM t"),
        (Mode::Complete, "sum(v * (id + 1)) a, sum(v * id + 1) b FROM t", "sum(x), sum(v * id + 1) FROM t"),
        (Mode::Append, "unnest([v]) a, unnest([CAST(v AS DECIMAL(12,2))]) b FROM t", "v, d FROM t"),
        (Mode::Complete, "v, v::TEXT AS s, count(*) FROM t GROUP BY 1, 2", "v, s, count(*) FROM t GROUP BY 1, 2"),
        (
            Mode::Complete,
            "sum(v) OVER () a, sum(CAST(v AS DECIMAL(12,2))) OVER () b FROM (SELECT v FROM t GROUP BY v)",
            "sum(v) OVER (), sum(d) OVER () FROM (SELECT v, d FROM t GROUP BY v, d)",
        ),
    ] {
        let theirs = format!("SELECT {}", theirs.replace("FROM t", &format!("FROM {renamed}")));
        assert_eq!(streamed(mode, &format!("SELECT {ours}")).await, sorted(batch_answer(&theirs, &events()).await));
    }
}

/// Each query is a task, so that one failure does not hide the others.
async fn assert_batch_answers(queries: impl IntoIterator<Item = (Mode, &'static str)>) {
    let mut failed = Vec::new();
    for (mode, sql) in queries {
        let check = async move { assert_eq!(streamed(mode, sql).await, sorted(batch_answer(sql, &events()).await)) };
        failed.extend(tokio::spawn(check).await.err().map(|_| sql));
    }
    assert_eq!(failed, [""; 0]);
}

#[tokio::test]
async fn a_window_can_be_aliased_joined_and_filtered() {
    let plain = "SELECT date_bin(INTERVAL '10 seconds', ts), name, count(*) FROM t JOIN names ON v = n \
                 WHERE id >= 10 GROUP BY 1, 2";
    for sql in [
        "SELECT w.window_start, name, count(*) FROM TUMBLE(t, t.ts, INTERVAL '10' SECOND) AS w JOIN names ON w.v = n \
         WHERE window_start > TIMESTAMP '1970-01-01' GROUP BY w.window_start, name",
        "SELECT t.window_start, name, count(*) FROM names JOIN tumble(t, ts, INTERVAL '4s' + INTERVAL '6s') \
         ON t.v = n GROUP BY ALL HAVING window_start > TIMESTAMP '1970-01-01'",
    ] {
        assert_eq!(streamed(Mode::Append, sql).await, sorted(batch_answer(plain, &events()).await), "{sql}");
    }
}
