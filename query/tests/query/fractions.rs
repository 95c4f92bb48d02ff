//! A formula of DECIMALs is rounded only at its end. The expected values come from arithmetic on whole cents.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tranche_common::job::Mode;
use tranche_query::QueryInput;

use crate::cluster::Cluster;
use crate::data::{event, input};

fn rows(decimal: &str) -> String {
    let columns = format!("id, CAST(k AS {decimal}) AS p, CAST(v AS {decimal}) AS q");
    format!("(SELECT *, p / 30.0 AS daily FROM (SELECT {columns} FROM t))")
}

/// `above / below`, with a half rounded away from zero.
fn nearest(above: i64, below: i64) -> i64 {
    (2 * above + above.signum() * below) / (2 * below)
}

#[tokio::test]
async fn random_prices_lose_no_cent() {
    let mut dice = ChaCha8Rng::seed_from_u64(12);
    let mut pairs = vec![(33_433, 1), (17_612, 3), (1000, 3), (115, 1)];
    pairs.extend((0..1500).map(|_| (dice.random_range(-99_999..9_999_999i64), dice.random_range(1..40i64))));
    let events: Vec<_> =
        pairs.iter().map(|&(cents, q)| event(0, &format!("{:.2}", cents as f64 / 100.0), q, 0)).collect();
    type Answer = fn(i64, i64) -> i64;
    let cases: [(&str, Answer); 16] = [
        ("round(p / 30.0 * 15, 2) * 100", |p, _| nearest(p, 2)),
        ("round(p / 12.0 * 3, 2) * 100", |p, _| nearest(p, 4)),
        ("round(daily * 15, 2) * 100", |p, _| nearest(p, 2)),
        ("p / 1.2 * 120", |p, _| p),
        ("floor(p / 3.0 * 3.0)", |p, _| p.div_euclid(100)),
        ("ceil(p / 3.0 + p / 1.5)", |p, _| -(-p).div_euclid(100)),
        ("p / 7.0 * 7 = p * 1.0", |_, _| 1),
        ("round(coalesce(CASE WHEN q > 0 THEN p / 6.0 END, 0) * 3, 2) * 100", |p, _| nearest(p, 2)),
        ("round(greatest(abs(p / 6.0), 0.001) * 3, 2) * 100", |p, _| nearest(p.abs(), 2)),
        ("round(p * 1.1 * q, 2) * 100", |p, q| nearest(p * 11 * q, 10)),
        ("round(p * 1.1 / q, 2) * 100", |p, q| nearest(p * 11, 10 * q)),
        ("p * 1.0 / q * 100", |p, q| p / q),
        ("p * 1.0 * q * q * q * q * q * q * q * q / q / q / q / q / q / q / q * 100", |p, q| p * q),
        ("round(p / 30 * 15, 2) * 100", |p, _| nearest(p, 2)),
        ("round(p / q * 1.5, 2) * 100", |p, q| nearest(p * 3, 2 * q)),
        ("round(p / q, 2) * 100", nearest),
    ];
    for decimal in ["DECIMAL(12,2)", "DECIMAL"] {
        for (expr, answer) in cases {
            let sql = format!("SELECT CAST({expr} AS BIGINT) FROM {}", rows(decimal));
            let outcome = Cluster::of(Mode::Append, &sql).await.send(&events).await;
            assert_eq!(outcome.lines.len(), pairs.len(), "{sql}: {:?}", outcome.rejected.first());
            for (found, &(cents, q)) in outcome.lines.iter().zip(&pairs) {
                assert_eq!(*found, answer(cents, q).to_string(), "{sql} of {cents} cents and {q}");
            }
        }
    }
}

#[tokio::test]
async fn the_edges_of_a_formula_are_those_of_its_type() {
    let large = "9".repeat(27);
    for (expr, p, q, expected) in [
        ("q * 1.1 * q = 9.9", "0", 3, "true"),
        ("p * 1.0 / q", "1", 3, "0.3333333333333333"),
        ("round(p * 1.0, -2)", "1250", 1, "1300.0"),
        ("nullif(p / 3.0 * 3, 1.0)", "1", 1, "NULL"),
        ("CAST(p * 1.0 / (q - id) AS BIGINT)", "4", 3, "2"),
        ("100.0 * p / q", "1", 0, "inf"),
        ("round(100.0 * p / q, 2) + 1", "-1", 0, "-inf"),
        ("100.0 * p / q", "0", 0, "NaN"),
        ("100.0 * p / q > 5", "1", 0, "true"),
        ("TRY_CAST(100.0 * p / q AS BIGINT)", "1", 0, "NULL"),
        ("CAST(100.0 * p / q AS BIGINT)", "1", 0, "Divide by zero"),
        ("p / q * 100.0", "1", 0, "Divide by zero"),
        ("p * 1.1 * p * p", &large, 0, "more than 76 digits"),
    ] {
        let sql = format!("SELECT {expr} FROM {}", rows("DECIMAL"));
        let outcome = Cluster::of(Mode::Append, &sql).await.send(&[event(1, p, q, 0)]).await;
        let is_rejected = matches!(&outcome.rejected[..], [(_, reason)] if reason.contains(expected));
        assert!(outcome.lines == [expected] || (expected.contains(' ') && is_rejected), "{expr}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_job_of_the_first_release_keeps_its_float_keys() {
    let from = rows("DECIMAL(12,2)");
    for (sql, old, new) in [
        (format!("SELECT p * 1.1, count(*) FROM {from} GROUP BY 1"), "3.3000000000000003|1", "3.3|1"),
        (format!("SELECT DISTINCT g FROM (SELECT p * 1.1 AS g FROM {from})"), "3.3000000000000003", "3.3"),
        (format!("SELECT DISTINCT ON (p / 9 * 3) p / 9 * 3 FROM {from}"), "0.999999", "1.000000"),
        (format!("SELECT sum(DISTINCT p * 1.1) FROM {from}"), "3.3000000000000003", "3.3"),
        (format!("SELECT max(p * 1.1) FROM {from} WHERE p * 1.1 > 1 GROUP BY id, p > 1.5"), "3.3", "3.3"),
    ] {
        for (may_have_float_keys, expected) in [(true, old), (false, new)] {
            let mut cluster = Cluster::start(QueryInput { may_have_float_keys, ..input(Mode::Update, &sql) }, 2).await;
            assert_eq!(cluster.send(&[event(1, "3", 1, 0)]).await.lines, [expected], "{sql}");
        }
    }
}
