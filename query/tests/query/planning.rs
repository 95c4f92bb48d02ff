//! Short SQL that doubles with each step is planned, or refused. If it were written out, these tests would never end.

use tranche_common::job::Mode;

use crate::cluster::Cluster;
use crate::data::event;
use crate::refusals::assert_refused;

/// `step` selects `v` from `LAST`.
fn chain(step: &str, steps: usize) -> String {
    let named = |number: usize| format!(", c{} AS ({})", number + 1, step.replace("LAST", &format!("c{number}")));
    let names: String = (0..steps).map(named).collect();
    format!("WITH c0 AS (SELECT v, ts FROM t){names} SELECT v FROM c{steps} WHERE v > 0")
}

fn nest(call: &str, depth: usize) -> String {
    format!("SELECT {} AS v FROM t", (0..depth).fold("v".to_owned(), |inner, _| call.replace("INNER", &inner)))
}

#[tokio::test]
async fn a_chain_of_names_that_use_a_column_several_times_is_planned() {
    for (step, expected) in [
        ("SELECT CASE WHEN v > 3 THEN v - 1 ELSE v END AS v FROM LAST", "76"),
        ("SELECT v + v - v AS v FROM LAST WHERE v > 1", "100"),
        ("SELECT coalesce(nullif(v, 100), 7) AS v FROM LAST", "7"),
    ] {
        let mut cluster = Cluster::of(Mode::Append, &chain(step, 24)).await;
        assert_eq!(cluster.send(&[event(1, "", 100, 0), event(2, "", -1, 0)]).await.lines, [expected], "{step}");
    }
}

#[tokio::test]
async fn what_is_too_large_once_written_out_is_refused() {
    let twice = "SELECT v FROM LAST UNION ALL SELECT v FROM LAST";
    assert_eq!(Cluster::of(Mode::Append, &chain(twice, 6)).await.send(&[event(1, "", 1, 0)]).await.lines.len(), 64);
    for sql in [
        chain(twice, 24),
        chain("SELECT a.v FROM LAST AS a JOIN LAST AS b ON a.v = b.v", 24),
        chain("SELECT v FROM LAST WHERE v IN (SELECT v FROM LAST)", 24),
        chain("SELECT a.v, a.ts FROM tumble(LAST, ts, INTERVAL '1 hour') AS a, LAST", 24),
        nest("(SELECT max(n) + INNER FROM names)", 12),
        nest("coalesce(INNER, 1)", 20),
        nest("CAST(INNER BETWEEN 1 AND 2 AS INT)", 20),
    ] {
        assert_refused(Mode::PerBatch, &[(&sql, "too large to plan")]).await;
    }
}

#[tokio::test]
async fn a_large_constant_is_not_computed_while_planning() {
    for constant in [
        "repeat('x', 2000000000)",
        "repeat(repeat('x', 100000), 10000)",
        "lpad('x', 2000000000)",
        "range(10000000000)",
        "generate_series(TIMESTAMP '2000-01-01', TIMESTAMP '2030-01-01', INTERVAL '1 second')",
        "array_repeat(1, 1000000000)",
    ] {
        assert_refused(Mode::Append, &[(&format!("SELECT {constant} FROM t"), "limit of 64 MiB")]).await;
    }
    let mut cluster = Cluster::of(Mode::Append, "SELECT length(repeat('x', 1000000)) FROM t").await;
    assert_eq!(cluster.send(&[event(1, "", 1, 0)]).await.lines, ["1000000"]);
}
