//! Mistakes in SQL, and queries that cannot run correctly in their mode.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use tranche_common::job::{Mode, Order};
use tranche_common::{Error, ErrorKind, OutputId};
use tranche_query::{Query, QueryInput};

use crate::cluster::Cluster;
use crate::data::{event, input};

pub async fn refusal(input: QueryInput) -> Error {
    let sql = input.sql.clone();
    let error = Query::plan(input).await.expect_err(&sql);
    assert!(error.kind == ErrorKind::BadJob && error.remedy.is_some(), "{sql}: {error:?}");
    error
}

/// Each case is some SQL, and words that its refusal must have.
pub async fn assert_refused(mode: Mode, cases: &[(&str, &str)]) {
    let windows =
        "(SELECT window_start, window_end, k, count(*) AS n FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY 1, 2, 3)";
    let mut wrong = Vec::new();
    for (sql, words) in cases {
        let error = refusal(input(mode, &sql.replace("WINDOWS", windows))).await.to_string();
        wrong.extend((!error.contains(words)).then(|| format!("{sql}\nlacks {words:?}:\n{error}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[tokio::test]
async fn a_mistake_is_shown_in_its_line() {
    for (sql, expected) in [
        (
            "SELECT id,\n  nope FROM t",
            "there is no column named nope\n  sql line 2 |   nope FROM t\n             |   ^",
        ),
        ("SELECT 'é', id\nFROM\ttt", "there is no table named tt\n  sql line 2 | FROM tt\n             |      ^"),
        (
            "SELECT 'é' FROM t WHERE )",
            "  sql line 1 | SELECT 'é' FROM t WHERE )\n             |                         ^",
        ),
        ("SELECT id FROM\n", "  sql line 1 | SELECT id FROM\n             |               ^"),
        ("SELECT uper(k) FROM t", "  sql line 1 | SELECT uper(k) FROM t\n             |        ^"),
        ("SELECT 'order' FROM t\nORDER BY id", "  sql line 2 | ORDER BY id\n             | ^"),
    ] {
        let error = refusal(input(Mode::Append, sql)).await;
        assert!(error.message.ends_with(expected), "{error}");
    }
}

#[tokio::test]
async fn a_mistake_inside_a_case_is_blamed_on_its_own_word() {
    let nested =
        |depth| format!("SELECT {}0{} FROM t", "CASE WHEN v = 1 THEN 1 ELSE ".repeat(depth), " END".repeat(depth));
    let cases = [
        ("SELECT CASE WHEN v = 1 THEN 'a' WHEN v = 2 'b' END AS c FROM t", "Expected: THEN, found: 'b'"),
        ("SELECT CASE WHEN v = 1 THEN 'a' AS c FROM t", "Expected: END, found: AS"),
        ("SELECT CASE v WHEN 1 THEN 'a'", "Expected: END, found: EOF"),
        ("SELECT upper(CASE WHEN v = 1 THEN CASE WHEN id = 1 'a' END END) FROM t", "Expected: THEN, found: 'a'"),
        ("SELECT CASE WHEN v = 1 THEN CASE v WHEN 1 THEN 2 END WHEN v = 2 3 END FROM t", "Expected: THEN, found: 3"),
        ("SELECT CASE WHEN v = 1 THEN 'a' END AS c d FROM t", "found: d"),
        ("SELECT t.case, id a b FROM t", "found: b"),
        (&nested(48), "nested too deeply"),
        (&nested(500), "nested too deeply"),
    ];
    assert_refused(Mode::Append, &cases).await;
}

#[tokio::test]
async fn names_keep_their_case() {
    let mut input = input(Mode::Update, "select userId, COUNT(*) AS Total from Clicks group by userId");
    input.sources[0].name = "Clicks".to_owned();
    input.sources[0].schema = Arc::new(Schema::new(vec![Field::new("userId", DataType::Int64, true)]));
    let query = Query::plan(input.clone()).await.unwrap();
    assert!(query.output_schema(OutputId::Sink).fields().iter().map(|field| field.name()).eq(["userId", "Total"]));
    input.sql = "SELECT userid FROM Clicks".to_owned();
    assert_eq!(refusal(input).await.remedy.unwrap(), "names keep their case: write userId");
}

#[tokio::test]
async fn only_one_query_over_a_source_is_allowed() {
    let (long, deep) =
        (format!("SELECT '{}' FROM t", "x".repeat(300_000)), format!("SELECT {}1 FROM t", "(".repeat(5000)));
    let cases = [
        ("CREATE TABLE x AS SELECT * FROM t", "must be a query"),
        ("CREATE EXTERNAL TABLE x STORED AS CSV LOCATION 'x.csv'", "must be a query"),
        ("SELECT * INTO x FROM t", "must be a query"),
        ("INSERT INTO t SELECT * FROM u", "must be a query"),
        ("COPY t TO 'out.csv'", "must be a query"),
        ("SET datafusion.execution.batch_size = 1", "must be a query"),
        ("EXPLAIN SELECT * FROM t", "must be a query"),
        ("SELECT * FROM 'some.csv'", "no table named some.csv"),
        ("SELECT id FROM t; SELECT id FROM u", "write one SELECT"),
        (" -- nothing", "write one SELECT"),
        ("SELECT * FROM names", "reads no source"),
        ("SELECT t.id, u.id FROM t JOIN u ON t.v = u.v", "two output columns are named id"),
        ("SELECT id FROM t WHERE v = $1", "$1"),
        (&long, "256 KiB"),
        (&deep, "nested too deeply"),
    ];
    assert_refused(Mode::PerBatch, &cases).await;
}

#[tokio::test]
async fn a_query_at_the_limits_runs_and_one_past_them_is_refused() {
    let chain = |terms: usize| format!("SELECT sum(v{}) FROM t", " + id".repeat(terms));
    let branches =
        |count: usize| format!("SELECT sum(v) FROM ({})", vec!["SELECT v FROM t"; count].join(" UNION ALL "));
    let list = format!(
        "SELECT sum(v) FROM t WHERE v IN ({})",
        (0..12_000).map(|n| n.to_string()).collect::<Vec<_>>().join(",")
    );
    for (sql, expected) in [(chain(195), "196"), (branches(99), "99"), (list, "1")] {
        assert_eq!(Cluster::of(Mode::Update, &sql).await.send(&[event(1, "a", 1, 0)]).await.lines, [expected]);
    }
    let longest_parsed = format!("SELECT 1{} FROM t", "+1".repeat(9990));
    let cases = [
        (&chain(200)[..], "limit of 200"),
        (&longest_parsed, "limit of 200"),
        (&chain(30_000), "limit of 10000"),
        (&branches(100), "limit of 100"),
    ];
    assert_refused(Mode::Update, &cases).await;
}

#[tokio::test]
async fn append_mode_refuses_what_is_never_final() {
    let cases = [
        ("SELECT k, count(*) FROM t GROUP BY k", "mode = \"update\""),
        ("SELECT count(*) FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY k", "GROUP BY window_start"),
        ("SELECT id FROM t LIMIT 5", "LIMIT needs all"),
        ("SELECT row_number() OVER (PARTITION BY k) FROM t", "per-batch"),
        ("SELECT t.id FROM t LEFT JOIN u ON t.v = u.v", "add a bound to ON"),
        ("SELECT t.id FROM t FULL JOIN u ON t.v = u.v AND u.ts <= t.ts", "left.ts <= right.ts"),
        ("SELECT t.id FROM t JOIN u ON t.v < u.v", "no equality"),
        ("SELECT id FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.v = t.v)", "the subquery's WHERE"),
        ("SELECT id FROM t WHERE v NOT IN (SELECT v FROM u)", "NOT EXISTS"),
        ("SELECT t.id FROM t ASOF JOIN u MATCH_CONDITION (t.ts <= u.ts) ON t.k = u.k", "look back"),
        (
            "SELECT (SELECT max(n) FROM names WHERE n = v GROUP BY GROUPING SETS ((n), (n))) FROM t",
            "each of its groups",
        ),
        (
            "SELECT (SELECT max(n) FROM names WHERE CAST(n AS BOOLEAN) = (v > 0) GROUP BY n) FROM t",
            "each of its groups",
        ),
        ("SELECT (SELECT count(*) FROM names GROUP BY n HAVING n > v) FROM t", "each of its groups"),
        (
            "SELECT id FROM t WHERE EXISTS (SELECT 1 FROM (SELECT count(*) AS c FROM names WHERE n = v) JOIN names ON c = n)",
            "a subquery of its own",
        ),
        ("SELECT l.* FROM t, LATERAL (SELECT name FROM names WHERE n = v LIMIT 1) l", "row_number()"),
        (
            "SELECT l.* FROM t, LATERAL (SELECT n FROM names WHERE n = v GROUP BY n HAVING n > (SELECT min(n) FROM names)) l",
            "in the outer query's WHERE",
        ),
        ("SELECT (SELECT count(*) FROM names WHERE n > v) FROM t", "only by equalities"),
        (
            "SELECT l.* FROM t, LATERAL (SELECT DISTINCT n > 0 AS is_positive FROM names WHERE n <= v) l",
            "only by equalities",
        ),
        ("SELECT lead(v) OVER (ORDER BY ts) FROM t", "use lag()"),
        ("WITH RECURSIVE r AS (SELECT v FROM t UNION ALL SELECT v - 2 FROM r WHERE v > 2) FROM r", "over a [table]"),
        ("SELECT sum(v) OVER (ORDER BY ts ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM t", "CURRENT ROW"),
        ("SELECT lag(v) OVER (ORDER BY ts DESC) FROM t", "ascending"),
        ("SELECT id FROM t WHERE v > (SELECT avg(v) FROM t)", "per-batch"),
        ("SELECT name FROM names LEFT JOIN t ON v = n", "STREAM LEFT JOIN TABLE"),
        ("SELECT id FROM t UNION ALL SELECT 1", "repeated in every batch"),
        ("SELECT DISTINCT ON (k) id FROM t ORDER BY k, ts DESC", "first_value"),
        ("SELECT * FROM WINDOWS ORDER BY n DESC LIMIT 3", "row_number() OVER (PARTITION BY window_end"),
        ("SELECT rank() OVER (PARTITION BY k ORDER BY n) FROM WINDOWS", "within a window"),
        ("SELECT k, sum(n) FROM WINDOWS GROUP BY k", "never final"),
        ("WITH w AS WINDOWS SELECT a.n FROM w AS a JOIN w AS b ON a.k = b.k", "join on window_end"),
    ];
    assert_refused(Mode::Append, &cases).await;
}

#[tokio::test]
async fn update_and_complete_modes_refuse_what_they_would_get_wrong() {
    let sessions = "SELECT count(*) FROM session(t, ts, INTERVAL '1 minute') GROUP BY window_start";
    let update = [
        ("SELECT k, count(*) AS n FROM t GROUP BY k ORDER BY n", "mode = \"complete\""),
        ("SELECT max(n) FROM (SELECT count(*) AS n FROM t GROUP BY k)", "count each update"),
        ("SELECT rank() OVER (PARTITION BY window_end ORDER BY n) FROM WINDOWS", "mode = \"append\""),
        ("SELECT count(*) FROM t GROUP BY ROLLUP (k, v)", "ROLLUP"),
        (sessions, "mode = \"append\""),
    ];
    assert_refused(Mode::Update, &update).await;
    let complete = [
        ("SELECT id FROM t", "add a GROUP BY"),
        ("SELECT count(*) FROM (SELECT id FROM t LIMIT 3)", "LIMIT"),
        (sessions, "mode = \"append\""),
    ];
    assert_refused(Mode::Complete, &complete).await;
}

#[tokio::test]
async fn a_window_must_be_well_formed_and_able_to_close() {
    let cases = [
        ("tumble(t, ts)", "wrong number"),
        ("tumble(nope, ts, INTERVAL '1 minute')", "no table named nope"),
        ("tumble(t, nope, INTERVAL '1 minute')", "no column named nope"),
        ("tumble(t, v, INTERVAL '1 minute')", "needs a TIMESTAMP"),
        ("tumble(t, ts, 60)", "constant INTERVAL"),
        ("tumble(t, ts, INTERVAL '0 seconds')", "positive"),
        ("tumble(t, ts, INTERVAL '-1 second')", "positive"),
        ("tumble(t, ts, INTERVAL '1 month')", "months"),
        ("hop(t, ts, INTERVAL '1 minute', INTERVAL '10 seconds')", "hop(table, time, slide, size)"),
        ("hop(t, ts, INTERVAL '1 millisecond', INTERVAL '1 day')", "limit of 10000"),
        ("tumble(t, ts + INTERVAL '1 hour', INTERVAL '1 minute')", "never close"),
        ("tumble((SELECT ts FROM t UNION ALL SELECT now() FROM u), ts, INTERVAL '1 minute')", "never close"),
        ("session(t, ts, INTERVAL '1 minute') WHERE window_end > ts", "not known until it closes"),
        ("tumble(WINDOWS, now(), INTERVAL '1 hour')", "one watermark"),
    ];
    let cases = cases.map(|(from, words)| (format!("SELECT count(*) FROM {from} GROUP BY window_start"), words));
    assert_refused(Mode::Append, &cases.iter().map(|(sql, words)| (sql.as_str(), *words)).collect::<Vec<_>>()).await;

    let mut no_event_time = input(Mode::Append, "SELECT 1 FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_end");
    no_event_time.sources[0].event_time = None;
    assert!(refusal(no_event_time).await.remedy.unwrap().contains("event_time"));
}

#[tokio::test]
async fn a_volatile_function_may_not_come_before_a_shuffle() {
    let cases = [
        ("SELECT count(*) FROM t WHERE random() < 0.5", "random() is volatile"),
        ("SELECT count(*) FROM t GROUP BY uuid()", "uuid() is volatile"),
        ("SELECT sum(random()) FROM t", "random() is volatile"),
    ];
    assert_refused(Mode::Update, &cases).await;
    assert_refused(Mode::PerBatch, &cases).await;
    let stateless = input(Mode::Append, "SELECT uuid() FROM t");
    assert!(Query::plan(stateless.clone()).await.unwrap().shape().keeps_order);
    refusal(QueryInput { order: Order::Key, ..stateless }).await;
}

#[tokio::test]
async fn forms_of_spark_and_flink_are_answered_with_ours() {
    let cases = [
        ("SELECT tumble(ts, INTERVAL '10' SECOND) FROM t", "FROM tumble(orders"),
        ("SELECT upper(explode([k])) FROM t", "select it alone"),
        ("SELECT k, arg_max(v, ts) FROM t GROUP BY k", "max_by(x, y)"),
        ("SELECT name FROM t JOIN names FOR SYSTEM_TIME AS OF ts ON v = n", "one version of a [table]"),
        ("SELECT id FROM t QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts DESC) = 1", "last_value"),
    ];
    assert_refused(Mode::Update, &cases).await;
}

#[tokio::test]
async fn what_the_dialect_lacks_is_said_in_a_plain_sentence() {
    let cases = [
        ("SELECT * FROM t MATCH_RECOGNIZE (PATTERN (A B) DEFINE A AS v > 1)", "MATCH_RECOGNIZE is not supported"),
        ("SELECT * FROM t PIVOT (sum(v) FOR k IN ('a'))", "FILTER"),
        ("SELECT * FROM t TABLESAMPLE (10 PERCENT)", "TABLESAMPLE is not supported"),
        ("SELECT TOP 3 * FROM t", "not supported: TOP"),
        ("SELECT ts AT TIME ZONE k FROM t", "not supported"),
        ("SELECT k COLLATE \"C\" FROM t", "not supported"),
        ("SELECT week(ts) FROM t", "weekofyear(time)"),
        ("SELECT uper(k) FROM t", "did you mean upper?"),
        ("SELECT frobnicate(k) FROM t", "no function named frobnicate"),
        ("SELECT sum(k) FROM t", "sum does not take arguments of the types"),
    ];
    assert_refused(Mode::PerBatch, &cases).await;
    for (sql, _) in cases {
        let error = refusal(input(Mode::PerBatch, sql)).await.to_string();
        assert!(error.len() < 400 && !error.contains('{'), "{error}");
        assert_eq!(error.to_lowercase().contains("did you mean"), sql.contains("uper"), "{error}");
    }
}

#[tokio::test]
async fn per_batch_mode_is_offered_only_with_its_cost() {
    for sql in [
        "SELECT t.id FROM t LEFT JOIN u ON t.v = u.v",
        "SELECT k, count(*) FROM t GROUP BY k",
        "SELECT lag(v) OVER (ORDER BY id) FROM t",
    ] {
        let remedy = refusal(input(Mode::Append, sql)).await.remedy.unwrap();
        assert!(remedy.split_once("per-batch").unwrap().1.contains("loses every pair"), "{remedy}");
    }
}

#[tokio::test]
async fn update_mode_refuses_to_wait_for_silence() {
    let having = |condition: &str| format!("SELECT k FROM t GROUP BY k HAVING {condition}");
    for sql in [
        having("max(ts) < now() - INTERVAL '5 seconds'"),
        having("max(ts) + INTERVAL '1 hour' < now() + INTERVAL '1 minute'"),
        having("max(ts) < now() + INTERVAL '-1 day'"),
        having("max(ts + INTERVAL '5 seconds') < now()"),
        having("max(ts) < current_date"),
        having("max(CAST(ts AS DATE)) < current_date"),
        having("max(ts) <= date_trunc('hour', now())"),
        having("NOT max(ts) >= current_date"),
        having("max(v) < to_unixtime(now()) * 1000 - 5 * 1000"),
        having("to_unixtime(now()) - to_unixtime(max(ts)) > max(v)"),
        having("count(*) > 1 AND now() - max(ts) >= INTERVAL '5 seconds'"),
        having("NOT to_unixtime(max(ts)) + 5 > to_unixtime(now())"),
        "SELECT k FROM (SELECT k, date_part('epoch', now() - max(ts)) AS idle FROM t GROUP BY k) WHERE idle > 5".into(),
        "SELECT k, max(ts) < now() - INTERVAL '1 hour' AS _delete FROM t GROUP BY k".into(),
    ] {
        assert_refused(Mode::Update, &[(&sql, "session(TABLE, now()")]).await;
    }
    for condition in [
        "max(ts) > now() - INTERVAL '5 seconds'",
        "date_part('hour', now()) >= min(v)",
        "max(ts) <= now()",
        "max(ts) >= current_date",
        "max(CAST(ts AS DATE)) <= current_date",
        "max(ts - INTERVAL '5 seconds') < now()",
        "max(ts) < current_date + INTERVAL '1 day'",
        "max(ts) < now() + INTERVAL '1 day'",
        "NOT max(ts) - INTERVAL '1 day' > now()",
        "max(v) <= to_unixtime(now()) * 1000",
        "CAST(max(ts) AS DATE) <= current_date",
    ] {
        let mut cluster = Cluster::of(Mode::Update, &having(condition)).await;
        assert_eq!(cluster.send(&[event(1, "a", 0, 0)]).await.lines, ["a"]);
    }

    let silences = "SELECT k FROM session(t, now(), INTERVAL '5 seconds') GROUP BY k, window_end";
    let mut cluster = Cluster::of(Mode::Append, silences).await;
    assert_eq!(cluster.send_until(&[event(1, "a", 0, 0)], 1).await.lines, [""; 0]);
    assert_eq!(cluster.send_until(&[], 6).await.lines, ["a"]);
}
