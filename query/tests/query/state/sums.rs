//! A sum is exact or an error that names its group, wherever the input is cut.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng as Dice;
use tranche_common::StageId;
use tranche_common::job::Mode;

use crate::cluster::Cluster;
use crate::data::{Event, event, input, sorted};

const MAX: i64 = i64::MAX;

fn values(k: &str, values: &[i64]) -> Vec<Event> {
    (0..).zip(values).map(|(id, &v)| event(id, k, v, 0)).collect()
}

/// Each query has one group for each key, and writes it last in the final batch or the drain.
#[tokio::test]
async fn a_total_may_leave_the_range_and_come_back_in_any_lane_batch_or_snapshot() {
    let sources = [
        (Mode::Complete, "t GROUP BY k"),
        (Mode::Append, "tumble(t, ts, INTERVAL '1 minute') GROUP BY window_end, k"),
        (Mode::Append, "hop(t, ts, INTERVAL '1 minute', INTERVAL '2 minutes') GROUP BY window_end, k"),
        (Mode::Append, "session(t, ts, INTERVAL '15 seconds') GROUP BY window_end, k"),
    ];
    // Each call, the greatest sum of `v` that it can give, and how it is written.
    let calls = [
        ("sum(v)", i128::from(MAX), ""),
        ("sum(DISTINCT v)", i128::from(MAX), ""),
        ("sum(CAST(v AS DECIMAL(38, 19)))", 10_i128.pow(19) - 1, ".0000000000000000000"),
    ];
    let (mut exact, mut refused) = (0, 0);
    for seed in 0..120 {
        let dice = &mut Dice::seed_from_u64(seed);
        let ((mode, from), (call, most, places)) = (sources[seed as usize % 4], calls[seed as usize % 3]);
        let mut events: Vec<Event> = (0..24)
            .map(|id| {
                let (k, v) = (["a", "b", "c"][id as usize % 3], [MAX - id, id - MAX].choose(dice).copied().unwrap());
                // Each key has rows at 0, 10 and 20 seconds, so its sessions end as one.
                Event { partition: dice.random_range(0..3), ..event(id, k, v, id / 3 * 2 % 3 * 10) }
            })
            .collect();
        let (mut expected, mut failing) = (Vec::new(), Vec::new());
        for k in ["a", "b", "c"] {
            let own = events.iter().filter(|event| event.k.as_deref() == Some(k));
            let sum: i128 = own.map(|event| i128::from(event.v.unwrap())).sum();
            for _ in 0..if from.starts_with("hop") { 2 } else { 1 } {
                match sum.abs() <= most {
                    true => expected.push(format!("{k}|{sum}{places}")),
                    false => failing.push(format!("k = '{k}'")),
                }
            }
        }
        let sql = format!("SELECT k, {call} FROM {from}");
        let mut cluster = Cluster::start(input(mode, &sql), dice.random_range(1..=3)).await;
        while !events.is_empty() {
            let batch: Vec<Event> = events.drain(..dice.random_range(1..=events.len())).collect();
            cluster.send(&batch).await;
            match dice.random_range(0..4) {
                0 => cluster.compact(dice.random_range(0..2)),
                1 => cluster.resize(dice.random_range(1..=3)),
                _ => {}
            }
            if dice.random() {
                cluster.restart(dice.random_range(1..=3));
            }
        }
        let outcome = cluster.drain().await;
        let named = outcome.rejected.iter().map(|(_, reason)| reason.rsplit(',').next().unwrap());
        let named = named.map(|key| key.trim_start_matches(" for").trim().to_owned()).collect();
        (exact, refused) = (exact + expected.len(), refused + failing.len());
        assert_eq!((sorted(outcome.lines), sorted(named)), (expected, failing), "seed {seed}: {sql}");
    }
    assert!(exact > 50 && refused > 50, "{exact} and {refused}");
}

#[tokio::test]
async fn the_error_names_the_call_the_range_and_the_group_and_the_other_groups_are_written() {
    let events = [values("a", &[MAX, 1]), values("b", &[2, 3])].concat();
    for mode in [Mode::Update, Mode::Complete, Mode::PerBatch] {
        let outcome = Cluster::of(mode, "SELECT k, count(*), sum(v) FROM t GROUP BY k").await.send(&events).await;
        let reason = "sum(v) failed: a sum is past the range of BIGINT (cast what is added up to DECIMAL(38, 0)), \
                      for k = 'a'";
        assert_eq!((outcome.lines, outcome.rejected), (vec!["b|2|5".to_owned()], vec![(None, reason.to_owned())]));
    }
    let outcome = Cluster::of(Mode::Update, "SELECT sum(CAST(v AS DECIMAL(38, 0))) FROM t").await.send(&events).await;
    assert_eq!(outcome.lines, ["9223372036854775813"]);
}

#[tokio::test]
async fn no_type_wraps_or_passes_its_digits() {
    let duration = "arrow_cast(v, 'Duration(Microsecond)')";
    for (call, terms, range) in [
        ("sum(v)", &[i64::MIN, -1][..], "BIGINT"),
        ("sum(CAST(v AS BIGINT UNSIGNED))", &[MAX; 3], "BIGINT UNSIGNED"),
        ("sum(CAST(v AS DECIMAL(38, 19)))", &[MAX; 2], "DECIMAL(38, 19)"),
        ("sum(CAST(v AS DECIMAL(38, 37)))", &[-9, -1], "DECIMAL(38, 37)"),
        ("sum(DISTINCT CAST(v AS DECIMAL(38, 37)))", &[9, 8, 7, 6, 5], "DECIMAL(38, 37)"),
        ("sum(CAST(v AS DECIMAL(76, 57)))", &[MAX; 13], "DECIMAL(76, 57)"),
        ("avg(CAST(v AS DECIMAL(76, 76)) + CAST('0.9' AS DECIMAL(76, 76)))", &[0; 13], "DECIMAL(76, 76)"),
        (&format!("sum({duration})"), &[MAX; 2], "INTERVAL"),
        ("sum(INTERVAL '2000000 hours')", &[0; 2], "INTERVAL"),
    ] {
        let sql = format!("SELECT {call} FROM t");
        let outcome = Cluster::of(Mode::Update, &sql).await.send(&values("a", terms)).await;
        assert!(outcome.lines.is_empty() && outcome.rejected[0].1.contains(range), "{call}: {outcome:?}");
    }
    for from in ["t", "session(t, ts, INTERVAL '1 second') GROUP BY window_end"] {
        let sql = format!("SELECT CAST(avg({duration}) AS BIGINT), avg(CAST(v AS DECIMAL(70, 1))) FROM {from}");
        let outcome = Cluster::of(Mode::PerBatch, &sql).await.send(&values("a", &[MAX, MAX - 1, MAX - 5])).await;
        assert_eq!(outcome.lines, ["9223372036854775805|9223372036854775805.00000"]);
    }
}

#[tokio::test]
async fn sums_that_one_lane_computes_do_not_wrap_either() {
    let run =
        async |sql, terms: &[i64]| Cluster::of(Mode::PerBatch, sql).await.batch(&values("a", terms), 0, None).await;
    for sql in [
        "SELECT sum(v) OVER () FROM t",
        "SELECT sum(v) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t",
        "SELECT sum(DISTINCT v) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t",
        "SELECT sum(v) FROM t GROUP BY ROLLUP (k)",
        "SELECT sum(most) FROM (SELECT max(v) AS most FROM t GROUP BY id)",
        "SELECT id FROM t WHERE v > (SELECT sum(v) FROM t)",
        "SELECT total FROM t, (SELECT sum(abs(n) * 3000000000000000000) AS total FROM names)",
    ] {
        let error = run(sql, &[MAX, 1]).await.unwrap_err();
        assert!(error.message.contains("past the range of BIGINT"), "{sql}: {error}");
    }
    let sliding = "SELECT sum(v) OVER w AS every, sum(DISTINCT v) OVER w AS once FROM t \
                   WINDOW w AS (ORDER BY id ROWS 1 PRECEDING) ORDER BY id";
    let found = run(sliding, &[MAX, -7, -7, MAX, -MAX]).await.unwrap().lines;
    let pairs = [(MAX, MAX), (MAX - 7, MAX - 7), (-14, -7), (MAX - 7, MAX - 7), (0, 0)];
    assert_eq!(found, pairs.map(|(every, once)| format!("{every}|{once}")));
}

#[tokio::test]
async fn only_a_partial_result_past_the_range_is_logged_with_its_carry() {
    let mut cluster = Cluster::start(input(Mode::Update, "SELECT sum(v) FROM t"), 1).await;
    cluster.send(&values("a", &[MAX, MAX])).await;
    assert_eq!(cluster.send(&values("a", &[-MAX])).await.lines, [MAX.to_string()]);
    let widths = |cluster: &Cluster| cluster.log(StageId(1)).iter().map(|rows| rows.num_columns()).collect::<Vec<_>>();
    assert_eq!(widths(&cluster), [4, 3]);
    cluster.compact(0);
    assert_eq!(widths(&cluster), [3]);
}
