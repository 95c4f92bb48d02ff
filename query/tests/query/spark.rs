//! The spark dialect, and the forms of Spark and Flink in the default one.

use tranche_common::job::{Dialect, Mode};
use tranche_query::{Query, QueryInput};

use crate::cluster::Cluster;
use crate::data::{Event, event, input, sorted};

fn spark(mode: Mode, sql: &str) -> QueryInput {
    QueryInput { dialect: Dialect::Spark, ..input(mode, sql) }
}

/// The type and the text of each value, as `bench/compare functions --record` writes Spark's.
async fn answer(case: &str) -> Result<String, String> {
    let sql = format!("SELECT typeof(q.v) AS a, CAST(q.v AS STRING) AS b FROM t, (SELECT {case}) AS q(v)");
    Query::plan(spark(Mode::Append, &sql)).await.map_err(|error| error.to_string())?;
    let mut cluster = Cluster::start(spark(Mode::Append, &sql), 1).await;
    let outcome = cluster.batch(&[event(1, "a", 1, 0)], 0, None).await.map_err(|error| error.to_string())?;
    if outcome.rejected.is_empty() {
        Ok(sorted(outcome.lines).join(" "))
    } else {
        Err(format!("{:?}", outcome.rejected))
    }
}

#[tokio::test]
async fn each_case_gives_what_spark_gave() {
    let mut differences = Vec::new();
    for line in
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/query/spark_cases.tsv")).unwrap().lines()
    {
        let (case, sparks) = line.split_once('\t').unwrap();
        let ours = answer(case).await.map(|text| text.replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t"));
        if ours.as_deref().unwrap_or("fails") != sparks {
            differences.push(format!(
                "{case}\n  Spark: {sparks}\n  ours:  {}",
                ours.unwrap_or_else(|error| error.lines().take(2).collect())
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn events() -> Vec<Event> {
    let seconds = [0, 5, 15, 20, 31, 59, 60, 61, 130, 135];
    (0..).zip(seconds).map(|(id, second)| event(id, ["a b", "c"][id as usize % 2], id * 3 % 5, second)).collect()
}

/// In batches of three, with a restart after the first.
async fn streamed(input: QueryInput) -> Vec<String> {
    let (sql, mut cluster, mut found) = (input.sql.clone(), Cluster::start(input, 2).await, Vec::new());
    for (batch, events) in events().chunks(3).enumerate() {
        if batch == 1 {
            cluster.restart(3);
        }
        let outcome = cluster.send_until(events, [15, 59, 130, 135][batch]).await;
        assert_eq!((outcome.rejected, outcome.late_rows), (Vec::new(), 0), "{sql}");
        found.extend(outcome.lines);
    }
    found.extend(cluster.drain().await.lines);
    assert!(!found.is_empty(), "{sql}");
    sorted(found)
}

const TUMBLED: &str = "SELECT window_start, window_end, k, sum(v) FROM tumble(t, ts, INTERVAL '30 seconds') GROUP BY window_start, window_end, k";
const HOPPED: &str =
    "SELECT window_start, count(*) FROM hop(t, ts, INTERVAL '10 seconds', INTERVAL '30 seconds') GROUP BY window_start";
const BY_MINUTE: &str = "SELECT window_end, count(*) FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_end";
const WORDS: &str = "SELECT id, unnest(string_to_array(k, ' ')) FROM t";
const JOINED: &str =
    "SELECT t.id, u.id AS other FROM t JOIN t AS u ON t.k = u.k AND u.ts BETWEEN t.ts AND t.ts + INTERVAL '20 seconds'";

#[tokio::test]
async fn sparks_forms_give_what_the_plain_ones_do() {
    for (sql, plain) in [
        ("SELECT window.start, window.end, K, SUM(V) FROM T GROUP BY window(TS, '30 seconds'), k", TUMBLED),
        ("SELECT window.*, k, sum(v) FROM t GROUP BY k, window(t.ts, '30 seconds')", TUMBLED),
        (
            "SELECT w.start, w.end, k, s FROM (SELECT window(ts, '30 seconds') AS w, k, sum(v) s FROM t GROUP BY 1, 2)",
            TUMBLED,
        ),
        ("SELECT window.start, window.end, k, sum(v) FROM t GROUP BY window(ts, '30 seconds'), 1, k, K", TUMBLED),
        (
            "SELECT window.start, window.end, k, sum(v) FROM (SELECT window(ts, '30 seconds'), k, v FROM t) GROUP BY window, k",
            TUMBLED,
        ),
        (
            "SELECT window.start, count(*) FROM (SELECT window(ts, '30 seconds', '10 seconds') FROM t) GROUP BY window",
            HOPPED,
        ),
        (
            "SELECT w.end, sum(n) FROM (SELECT window(ts, '1 minute') w, k, count(*) n FROM t GROUP BY w, k) GROUP BY w",
            BY_MINUTE,
        ),
        (
            "SELECT window.end, sum(n) FROM (SELECT window AS w, count(*) n FROM t GROUP BY window(ts, '5 seconds')) GROUP BY window(w, '1 minute')",
            BY_MINUTE,
        ),
        (
            "WITH c AS (SELECT window, count(*) n FROM t GROUP BY window(ts, '1 minute')) SELECT a.window.end, b.n FROM c a JOIN c b ON a.window = b.window",
            BY_MINUTE,
        ),
        (
            "SELECT DISTINCT * FROM (SELECT window.end, sum(n) OVER (PARTITION BY window) FROM (SELECT window, count(*) n FROM t GROUP BY window(ts, '1 minute'), k))",
            BY_MINUTE,
        ),
        ("SELECT window.start, count(1) FROM t GROUP BY window(ts, '30 seconds', '10 seconds')", HOPPED),
        (
            "SELECT window.end, sum(n) FROM (SELECT window, count(*) AS n FROM t GROUP BY window(ts, '10 seconds')) GROUP BY window(window, '1 minute')",
            BY_MINUTE,
        ),
        ("SELECT id, explode(split(k, ' ')) FROM t", WORDS),
        (
            "SELECT data.* FROM (SELECT from_json(to_json(struct(id, k)), 'id BIGINT, k STRING') AS data FROM t)",
            "SELECT id, k FROM t",
        ),
        ("SELECT id, word FROM t LATERAL VIEW explode(split(k, ' ')) words AS word", WORDS),
        (
            "SELECT t.id, u.id AS other FROM t JOIN t AS u ON t.k = u.k AND u.ts BETWEEN t.ts AND t.ts + INTERVAL 20 SECONDS",
            JOINED,
        ),
        ("SELECT id FROM t WHERE v <> 0 AND 6 / v > 2", "SELECT id FROM t WHERE v IN (1, 2)"),
    ] {
        assert_eq!(streamed(spark(Mode::Append, sql)).await, streamed(input(Mode::Append, plain)).await, "{sql}");
    }
}

#[tokio::test]
async fn flinks_forms_and_sparks_free_names_run_in_the_default_dialect() {
    for (sql, plain) in [
        ("SELECT window_start, window_end, k, sum(v) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND)) GROUP BY window_start, window_end, k", TUMBLED),
        ("SELECT TUMBLE_START(ts, INTERVAL '30' SECOND), TUMBLE_END(ts, INTERVAL '30' SECOND), k, sum(v) FROM t GROUP BY TUMBLE(ts, INTERVAL '30' SECOND), k", TUMBLED),
        ("SELECT window.start, window.end, k, sum(v) FROM t GROUP BY window(ts, '30 seconds'), k", TUMBLED),
        ("SELECT window_start, count(*) FROM TABLE(HOP(DATA => TABLE t, TIMECOL => DESCRIPTOR(ts), SIZE => INTERVAL '30' SECONDS, SLIDE => INTERVAL '10' SECONDS)) GROUP BY window_start, window_end", HOPPED),
        ("WITH fine AS (SELECT window_time AS at, count(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, window_time)
          SELECT window_end, sum(n) FROM TABLE(TUMBLE(TABLE fine, DESCRIPTOR(at), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end", BY_MINUTE),
        ("SELECT id, word FROM t CROSS JOIN UNNEST(string_to_array(k, ' ')) AS w(word)", WORDS),
        ("SELECT id, explode(split(k, ' ')) FROM t", WORDS),
        ("SELECT id, name FROM t JOIN names FOR SYSTEM_TIME AS OF PROCTIME() ON v = n", "SELECT id, name FROM t JOIN names ON v = n"),
        ("SELECT max_by(id, v * 100 + id), count_if(v > 2) FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_end",
         "SELECT last_value(id ORDER BY v, id), count(*) FILTER (WHERE v > 2) FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_end"),
        ("SELECT date_format(ts, 'HH:mm:ss'), second(ts), id DIV 2, k RLIKE '^c', if(v > 1, 1.5, v * 1.1) FROM t",
         "SELECT to_char(ts, '%H:%M:%S'), date_part('second', ts), id / 2, k = 'c', CASE WHEN v > 1 THEN 1.5 ELSE v * 1.1 END FROM t"),
        ("SELECT exists(make_array(v, id), x -> x > 4) FROM t", "SELECT id > 4 FROM t"),
("SELECT pmod(CAST(v AS DECIMAL(5, 2)) + 1, 0.05) = 0 FROM t", "SELECT id >= 0 FROM t"),
("SELECT filter(make_array(v, id), x -> x > 4) FROM t", "SELECT CASE WHEN id > 4 THEN make_array(id) ELSE make_array() END FROM t"),
    ] {
        assert_eq!(streamed(input(Mode::Append, sql)).await, streamed(input(Mode::Append, plain)).await, "{sql}");
    }
}

/// The rows at 5 and 15 seconds, and those at 20 and 31, are one gap apart and a little more.
#[tokio::test]
async fn a_row_just_at_the_end_of_a_session_of_spark_or_flink_extends_it() {
    let sessions = ["@0|@30|4", "@130|@145|2", "@31|@41|1", "@59|@71|3"];
    let of_spark =
        "SELECT session_window.start, session_window.end, count(*) FROM t GROUP BY session_window(ts, '10 seconds')";
    let of_flink = "SELECT window_start, window_end, count(*) FROM TABLE(SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end";
    assert_eq!(streamed(spark(Mode::Append, of_spark)).await, sessions);
    assert_eq!(streamed(input(Mode::Append, of_flink)).await, sessions);
}

#[tokio::test]
async fn a_key_that_is_written_twice_counts_once() {
    for mode in [Mode::Update, Mode::Complete, Mode::Changelog] {
        let twice = streamed(input(mode, "SELECT k, count(*) AS n FROM t GROUP BY k, 1")).await;
        assert_eq!(twice, streamed(input(mode, "SELECT k, count(*) AS n FROM t GROUP BY k")).await);
    }
}

#[tokio::test]
async fn state_knows_the_types_that_a_function_of_spark_was_given() {
    let state =
        async |sql| Query::plan(spark(Mode::Update, sql)).await.unwrap().shape().stages[1].state.clone().unwrap();
    assert_ne!(
        state("SELECT count(*) FROM t GROUP BY hash(k, 1)").await,
        state("SELECT count(*) FROM t GROUP BY hash(k, 1L)").await
    );
}

#[tokio::test]
async fn what_cannot_match_is_refused_by_name() {
    for (input, words) in [
        (spark(Mode::Append, "SELECT parse_json(k) FROM t"), "parse_json is not supported"),
        (spark(Mode::Append, "SELECT to_unixtime(ts) FROM t"), "to_unixtime is not supported"),
        (spark(Mode::Append, "SELECT date_format(ts, 'YYYY-MM') FROM t"), "has YYYY"),
        (spark(Mode::Append, "SELECT from_utc_timestamp(ts, 'Mars/Base') FROM t"), "'Mars/Base' is no time zone"),
        (spark(Mode::Append, "SELECT regexp_extract(k, 'a') FROM t"), "has no group 1"),
        (spark(Mode::Append, "SELECT from_json(k, 'a INT', map('mode', 'FAILFAST')) FROM t"), "the option mode"),
        (spark(Mode::Append, "SELECT xxhash64(CAST(v AS DECIMAL(30, 2))) FROM t"), "xxhash64 does not take"),
        (spark(Mode::Append, "SELECT from_json(k, 'a INT, _corrupt_record STRING') FROM t"), "_corrupt_record"),
        (spark(Mode::Append, "SELECT convert_timezone('UTC', 'Asia/Kolkata', ts) AS at FROM t"), "TIMESTAMP_NTZ"),
        (
            input(
                Mode::Changelog,
                "SELECT id FROM (SELECT *, row_number() OVER (PARTITION BY k ORDER BY PROCTIME() DESC) AS n FROM t) WHERE n = 1",
            ),
            "same processing time",
        ),
        (spark(Mode::Append, "SELECT size(k) FROM t"), "size does not take arguments of the types (string)"),
        (input(Mode::Append, "SELECT split(k, '|') FROM t"), "plain text in Flink"),
        (
            input(Mode::Append, "SELECT id FROM t JOIN names FOR SYSTEM_TIME AS OF t.ts ON v = n"),
            "FOR SYSTEM_TIME AS OF",
        ),
        (
            input(
                Mode::Append,
                "SELECT count(*) FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '1' SECOND)) GROUP BY window_end",
            ),
            "partitioned by",
        ),
        (
            input(
                Mode::Append,
                "SELECT 1 FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '2' SECOND))",
            ),
            "CUMULATE",
        ),
    ] {
        let error = Query::plan(input.clone()).await.expect_err(&input.sql).to_string();
        assert!(error.contains(words), "{}: {error}", input.sql);
    }
}
