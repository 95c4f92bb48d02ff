//! Arithmetic is exact, or fails its row. The expected values were worked out in decimal arithmetic.

use arrow::datatypes::DataType;
use tranche_common::OutputId;
use tranche_common::job::Mode;

use crate::cluster::{Cluster, Outcome};
use crate::data::event;

const ROWS: &str =
    "(SELECT *, CAST(k AS DECIMAL(12,2)) AS price, CAST(k AS DECIMAL(38,18)) AS fine, CAST(v AS INT) AS i FROM t)";

async fn of_one_row(expr: &str, k: &str, v: i64) -> Outcome {
    Cluster::of(Mode::Append, &format!("SELECT {expr} FROM {ROWS}")).await.send(&[event(1, k, v, 0)]).await
}

#[tokio::test]
async fn a_literal_that_meets_a_decimal_is_exact() {
    for (number, expr, expected) in [
        ("1.15", "CAST(price * 100.0 AS BIGINT)", "115"),
        ("1.15", "CAST(price / 0.01 AS BIGINT)", "115"),
        ("1.15", "round(price * 1.1, 2)", "1.27"),
        ("1.15", "round(-1.1 * price * v, 2)", "-3.8"),
        ("1.15", "round(price * CASE WHEN v > 0 THEN 1.1 ELSE 1 END, 2)", "1.27"),
        ("1.15", "round(coalesce(price * 1.1, 0), 2)", "1.27"),
        ("1.15", "price * (1 - 0.07)", "1.0695"),
        ("1.15", "floor(price * 100.0)", "115.0"),
        ("1.15", "price % 0.1", "0.05"),
        ("1.15", "price / 3.0", "0.38333333333333336"),
        ("0.10", "price + 0.2 = 0.3", "true"),
        ("1234567.89", "price = 1234567.89", "true"),
        ("1234567.89", "price IN (1.15, 1234567.89) AND price BETWEEN 1234567.89 AND 1234567.89", "true"),
        ("1234567.89", "nullif(price, 1234567.89)", "NULL"),
        ("1.15", "greatest(price, 1234567.88)", "1234567.880000000000000"),
        ("1.15", "CASE WHEN v < 0 THEN price ELSE 1234567.89 END", "1234567.890000000000000"),
        ("0.123456789012345678", "fine = 0.123456789012345678", "true"),
        ("0.123456789012345679", "fine * 1.0 = 0.123456789012345678", "false"),
        ("0.123456789012345678", "nullif(fine, 0.123456789012345678)", "NULL"),
        ("99999999999999999999", "fine * 2.5", "2.5e20"),
        ("1.15", "CAST(price AS DOUBLE) * 100.0", "114.99999999999999"),
        ("20", "CAST(CASE WHEN v > 0 THEN CAST(price / i AS DECIMAL(18,6)) END * 3000000 AS BIGINT)", "20000001"),
        ("20", "CAST(coalesce(CAST(price / i AS DECIMAL(18,6)), price) * 3000000 AS BIGINT)", "20000001"),
        ("1.15", "v * 0.1", "0.30000000000000004"),
    ] {
        assert_eq!(of_one_row(expr, number, 3).await.lines, [expected], "{expr}");
    }
}

#[tokio::test]
async fn a_quotient_is_rounded_once() {
    for (number, expr, expected) in [
        ("100", "round(price * (1 / FX), 2)", "92.28"),
        ("100", "round(1 / FX * 1000000, 2)", "922764.60"),
        ("100", "1 / FX", "0.9228"),
        ("100", "CAST(1 / FX AS DECIMAL(12,8))", "0.92276460"),
        ("1.15", "round(price / 7, 6)", "0.164286"),
        ("-1.15", "price / 7", "-0.164286"),
        ("1.15", "trunc(price / 7, 6) = 0.164285", "true"),
        ("49999.99", "round(price / 10000000, 2)", "0.00"),
        ("49999.99", "round(coalesce(price / 10000000, 0), 2)", "0.00"),
        ("49999.99", "round(CASE WHEN v > 0 THEN abs(price / 10000000) ELSE price / 0 END, 2)", "0.00"),
        ("9999999.99", "CAST(price / 10000000 AS BIGINT)", "0"),
        ("1.15", "price = '1.150'", "true"),
    ] {
        let expr = expr.replace("FX", "CAST(price * 0 + 1.0837 AS DECIMAL(10,4))");
        assert_eq!(of_one_row(&expr, number, 3).await.lines, [expected], "{expr}");
    }
}

#[tokio::test]
async fn whole_cents_times_a_literal_are_rounded_exactly() {
    for (expr, expected) in [
        ("CAST(v * 0.57 AS BIGINT)", "57"),
        ("floor(v * 0.57)", "57.0"),
        ("ceil(v * 0.07)", "7.0"),
        ("round(v * 0.145)", "15.0"),
        ("CAST(v * 0.145 AS DECIMAL(12,0))", "15"),
        ("CAST(v * CASE WHEN v > 0 THEN 0.57 ELSE 1 END AS INT)", "57"),
    ] {
        assert_eq!(of_one_row(expr, "0", 100).await.lines, [expected], "{expr}");
    }
}

#[tokio::test]
async fn a_sum_of_rounded_amounts_has_their_places() {
    let events = vec![event(1, "4998515.51", 0, 0); 20_000];
    let sql = format!("SELECT sum(round(price * 1.19, 2)), sum(CAST(price * 1.19 AS DECIMAL(18,2))) FROM {ROWS}");
    let line = Cluster::of(Mode::Update, &sql).await.send(&events).await.lines.concat();
    let (double, decimal) = line.split_once('|').unwrap();
    assert!(double.split_once('.').unwrap().1.len() <= 2, "{double}");
    // 20,000 times 5948233.46
    assert_eq!(decimal, "118964669200.00");
}

#[tokio::test]
async fn a_quoted_number_is_not_rounded_to_be_compared() {
    for test in ["price = '1.154'", "'1.145' < price", "price IN ('1', '1.154')", "price BETWEEN '1.154' AND '2'"] {
        let sql = format!("SELECT id FROM {ROWS} WHERE {test}");
        crate::refusals::assert_refused(Mode::Append, &[(&sql, "without quotes")]).await;
    }
}

#[tokio::test]
async fn a_value_stays_exact_through_names_and_joins() {
    for sql in [
        format!("SELECT round(gross, 2) FROM (SELECT price * 1.1 AS gross FROM {ROWS})"),
        format!("SELECT round(price * rate, 2) FROM {ROWS} JOIN (VALUES (1, 1.1), (2, 0.25)) AS r(n, rate) ON id = n"),
        format!("SELECT round(price * (SELECT 1.1), 2) FROM {ROWS}"),
        format!("SELECT round(max(price * 1.1), 2) FROM {ROWS}"),
    ] {
        assert_eq!(
            Cluster::of(Mode::Update, &sql).await.send(&[event(1, "1.15", 0, 0)]).await.lines,
            ["1.27"],
            "{sql}"
        );
    }
}

#[tokio::test]
async fn an_exact_value_is_still_a_double_to_sinks_and_state() {
    let sql = format!("SELECT sum(price * 1.1) AS total, round(sum(price * 1.1), 2) AS cents FROM {ROWS}");
    let mut cluster = Cluster::of(Mode::Update, &sql).await;
    assert!(
        cluster
            .query
            .output_schema(OutputId::Sink)
            .fields()
            .iter()
            .all(|field| *field.data_type() == DataType::Float64)
    );
    // As 0.1.0 stored it.
    let stored = "sum(CAST(CAST(k AS Decimal128(12, 2)) AS Float64) * 1.1) Float64";
    assert_eq!(cluster.query.shape().stages[1].state.as_ref().unwrap().values, [stored]);
    assert_eq!(cluster.send(&vec![event(1, "1.15", 0, 0); 1001]).await.lines, ["1266.265|1266.27"]);
}

#[tokio::test]
async fn an_overflow_fails_its_row_and_no_other() {
    let nines = "9".repeat(20);
    for (expr, k, v) in [
        ("i * i", "1", 50_000),
        ("i + i", "1", 2_000_000_000),
        ("v + 1", "1", i64::MAX),
        ("-2 - v", "1", i64::MAX),
        ("-v", "1", i64::MIN),
        ("abs(v)", "1", i64::MIN),
        ("pow(v, 100)", "1", 50_000),
        ("CAST(v AS SMALLINT)", "1", 50_000),
        ("CAST(price AS DECIMAL(4,2))", "100", 1),
        ("fine + v", &nines, 1),
        ("fine * fine", "1000", 1),
        ("CASE WHEN v > 1 THEN v * v END", "1", i64::MAX),
    ] {
        let mut cluster = Cluster::of(Mode::Append, &format!("SELECT {expr} FROM {ROWS}")).await;
        let outcome = cluster.send(&[event(1, "1", 1, 0), event(2, k, v, 0), event(3, "1", 1, 0)]).await;
        assert!(outcome.lines.len() == 2 && matches!(outcome.rejected[..], [(Some(2), _)]), "{expr}: {outcome:?}");
    }
    assert_eq!(of_one_row("CAST(i AS BIGINT) * i", "1", 50_000).await.lines, ["2500000000"]);
    assert_eq!(of_one_row("v << 40", "1", 1 << 23).await.lines, [i64::MIN.to_string()]);
    assert_eq!(of_one_row("i << 40", "1", -3).await.lines, ["-3298534883328"]);

    let mut gathered = Cluster::of(Mode::PerBatch, "SELECT rank() OVER (ORDER BY v * v) FROM t").await;
    let error = gathered.batch(&[event(1, "", i64::MAX, 0)], 0, None).await.unwrap_err();
    assert!(error.message.contains("overflow"), "{error}");
}

#[tokio::test]
async fn the_constants_in_an_aggregates_argument_are_exact() {
    let mut cluster = Cluster::of(Mode::Update, &format!("SELECT max(price * (1 - 0.07)) FROM {ROWS}")).await;
    assert_eq!(cluster.send(&[event(1, "100", 0, 0)]).await.lines, ["93.0"]);
    crate::refusals::assert_refused(Mode::Update, &[("SELECT sum(9223372036854775807 + 1) FROM t", "overflow")]).await;
}
